import h5py
import numpy as np
import pytest

import urfeld
from urfeld import InputError

NAMES = ["x", "y", "z", "mass"]


@pytest.fixture
def table(rng):
    return np.column_stack([rng.uniform(0, 100, (200, 3)).round(3), 10 ** rng.uniform(12, 15, 200).round(3)])


def assert_reads(path, table, **options):
    catalogue = urfeld.read_catalogue(path, 100.0, **options)
    np.testing.assert_allclose(catalogue.positions, table[:, :3], rtol=1e-6)
    np.testing.assert_allclose(catalogue.mass, table[:, 3], rtol=1e-6)


def write_bigfile(folder, values, parts=1, **attributes):
    block = folder / "Field"
    block.mkdir(parents=True)
    lines = [f"DTYPE: {values.dtype.str}", "NMEMB: 1", f"NFILE: {parts}"]
    for index, part in enumerate(np.array_split(values.ravel(), parts)):
        part.tofile(block / f"{index:06X}")
        lines.append(f"{index:06X}: {part.size} : 0 : 0")
    (block / "header").write_text("\n".join(lines) + "\n")
    arrays = {name: np.atleast_1d(value) for name, value in (attributes | {"ndarray.shape": values.shape}).items()}
    rows = [f"{name} {a.dtype.str} {a.size} {a.tobytes().hex().upper()} #HUMANE [ ]" for name, a in arrays.items()]
    (block / "attr-v2").write_text("\n".join(rows) + "\n")


def test_npy_layouts(table, tmp_path):
    path = tmp_path / "halos.npy"
    vector = np.zeros(200, [("ID", "i8"), ("Position", ">f4", 3), ("log10M", "f8")])
    vector["Position"], vector["log10M"] = table[:, :3], np.log10(table[:, 3])
    for array in (table, np.asfortranarray(table), np.rec.fromarrays(table.T[::-1], names="MASS,Z,Y,X"), vector):
        np.save(path, array)
        assert_reads(path, table)
    np.save(path, table[:, ::-1])
    assert_reads(path, table, columns={"x": 3, "y": 2, "z": 1, "mass": 0})
    np.save(path, table[:, :3].T * 1000)
    np.testing.assert_allclose(urfeld.read_catalogue(path, 100.0, length_unit="kpc/h").positions, table[:, :3])


def test_hdf5_layouts(table, tmp_path):
    path = tmp_path / "halos.h5"
    with h5py.File(path, "w") as file:
        file["compound"] = np.rec.fromarrays(table.T, names=NAMES)
        file["matrix"] = table
        file["vector/Coordinates"], file["vector/Masses"] = table[:, :3], table[:, 3]
        file["odd/where"], file["odd/weight"] = table[:, :3], table[:, 3]
        for name, column in zip(NAMES, table.T, strict=True):
            file[f"columns/{name}"] = column
    for dataset in ("compound", "matrix", "vector", "columns"):
        assert_reads(path, table, dataset=dataset)
    assert_reads(path, table, dataset="odd", columns={"position": "where", "mass": "weight"})
    with pytest.raises(InputError, match="Choose with `dataset`"):
        urfeld.read_catalogue(path, 100.0)


@pytest.mark.parametrize("seed", range(60))
@pytest.mark.parametrize("large", [False, True], ids=["numpy", "arrow"])
def test_text_reads_alike_however_it_is_saved(seed, large, table, tmp_path, monkeypatch):
    if large:
        monkeypatch.setattr("urfeld.io.text._WORTH_ARROW", 0)
        monkeypatch.setattr("urfeld.io.text._BLOCK", 3000)
    random = np.random.default_rng(seed)

    def pick(*options):
        return options[random.integers(len(options))]

    separator, quote = pick(" ", "   ", "\t", ",", ", ", ";", "|"), pick("", "", '"')
    quote *= separator != ", "
    spelling = pick({}, {"e": "E"}, {"e": "D"}, {} if "," in separator else {".": ","})
    order = pick(None, random.permutation(4))
    rows = [
        separator.join(quote + f"{value:.9e}".translate(str.maketrans(spelling)) + quote for value in row)
        for row in (table if order is None else table[:, order])
    ]
    rows.insert(random.integers(200), pick("", "  ", separator * 3, "# a remark"))
    if order is not None:
        names = pick(NAMES, ["X", "Y", "Z", "Mass"], ["x [Mpc/h]", "y [Mpc/h]", "z [Mpc/h]", "M [Msun/h]"])
        rows.insert(0, pick("", "#", "# ") + separator.join(names[i] for i in order))
    lines = pick([], ["Halos of run 12 at z = 0.5", ""], ["# box 100"]) + rows + pick([], [""], ["", ""])
    path = tmp_path / pick("halos.txt", "halos.CSV")
    path.write_bytes(pick("\n", "\r\n").join(lines).encode(pick("utf-8", "utf-8-sig")))
    assert_reads(path, table)


def test_a_unit_in_the_header_is_followed(table, tmp_path):
    np.savetxt(tmp_path / "a.txt", table * [1e3, 1e3, 1e3, 1], header="x[kpc/h] y[kpc/h] z[kpc/h] mass")
    assert_reads(tmp_path / "a.txt", table)
    np.savetxt(tmp_path / "b.txt", table / [0.7, 0.7, 0.7, 1], header="x_Mpc y_Mpc z_Mpc mass")
    assert_reads(tmp_path / "b.txt", table, h=0.7)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("x y z\n", "no rows of numbers"),
        ("x y z\n1 2 3\n4 5", "line 3 has 2 fields"),
        ("1 oops 3 4\n4 5 6 7\n", "line 1 has 'oops' in column 2"),
        ("x,y,z\n1,2,3\n4,,6\n", "line 3 has '' in column 2"),
        ("x,y,z\n#REF!,2.5,3.5\n4,5,6\n", "line 2 has 'REF!' in column 1"),
        ("x,y,z\n1,2,3\n#N/A,5,6\n", "line 3 has 'N/A' in column 1"),
        ("1,234.5 2 3\n", "commas"),
        ("x y z\n1 2 3\n4 nan 6\n", "NaN or infinite in 1 row.*row 2"),
        ("x y mass\n1 2 3\n", "no column holds z"),
    ],
)
def test_bad_text_is_explained(text, message, tmp_path):
    (tmp_path / "halos.txt").write_text(text)
    with pytest.raises(InputError, match=f"halos.txt.*{message}"):
        urfeld.read_catalogue(tmp_path / "halos.txt", 100.0)


def test_raw_numbers_and_a_missing_box_are_explained(rng, tmp_path):
    path = tmp_path / "field.bin"
    for values in (rng.normal(size=512), np.ones(512, np.float32)):
        values.tofile(path)
        with pytest.raises(InputError, match=r"binary.*npy"):
            urfeld.describe(path)
    path.write_text("1 2 3\n4 5 6\n", "utf-16")
    with pytest.raises(InputError, match="Save it as UTF-8"):
        urfeld.describe(path)
    path.write_text("1 2 3\n4 5 6\n")
    with pytest.raises(InputError, match=r"--box.*tracers\.box"):
        urfeld.read_catalogue(path)


def test_pickles_are_refused(tmp_path):
    np.save(tmp_path / "halos.npy", np.array([{"x": 1}]))
    with pytest.raises(InputError, match="pickled"):
        urfeld.read_catalogue(tmp_path / "halos.npy", 100.0)


@pytest.mark.parametrize("share", [0.001, 0.01, 0.5, 0.99])
def test_truncated_binary_files_are_refused(share, table, tmp_path):
    np.save(tmp_path / "a.npy", table)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["halos"] = table
    write_bigfile(tmp_path / "mesh", np.ones((4, 4, 4)))
    for name, reader in [("a.npy", urfeld.read_catalogue), ("a.h5", urfeld.read_catalogue), ("mesh", urfeld.read_mesh)]:
        path = tmp_path / name / "Field/000000" if name == "mesh" else tmp_path / name
        path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
        with pytest.raises(InputError, match=f"{name} is truncated"):
            reader(tmp_path / name, 100.0)


@pytest.mark.parametrize(
    ("factor", "message"),
    [(1000, 'length_unit = "kpc/h"'), (0.01, 'length_unit = "box"'), (0.7, "fill only 69%|70%"), (1 / 0.7, "1.4")],
)
def test_positions_that_contradict_the_box_are_refused(table, factor, message):
    with pytest.raises(InputError, match=message):
        urfeld.Catalogue(table[:, :3] * factor, 100.0)


def test_positions_wrap_periodically(table):
    modes, grid = urfeld.ModeSet(100.0, 0.2), urfeld.Grid(100.0, 16)
    positions = table[:, :3]
    expected = urfeld.Catalogue(positions, 100.0).modes(modes, grid)
    for moved in (
        np.where(positions > 50, positions - 100, positions),
        np.where(positions < 1, positions + 100, positions),
    ):
        np.testing.assert_allclose(urfeld.Catalogue(moved, 100.0).modes(modes, grid), expected, atol=1e-6)


def test_meshes_read_alike_from_every_format(rng, tmp_path):
    field = rng.normal(size=(6, 6, 6)).astype(np.float32)
    np.save(tmp_path / "field.npy", field)
    with h5py.File(tmp_path / "field.hdf5", "w") as file:
        file["grids/delta"], file["k"] = field, np.arange(5)
    write_bigfile(tmp_path / "real", field, parts=11, BoxSize=[50.0] * 3)
    write_bigfile(tmp_path / "complex", np.fft.rfftn(field, norm="forward"))
    for name in ("field.npy", "field.hdf5", "real", "real/Field", "complex"):
        np.testing.assert_allclose(urfeld.read_mesh(tmp_path / name, 50.0).values, field, atol=1e-6)
    with pytest.raises(InputError, match="BoxSize is 50"):
        urfeld.read_mesh(tmp_path / "real", 60.0)


def test_files_of_another_code(shared):
    folder = shared / "data/fields/ms_gadget_403"
    halos = urfeld.read_catalogue(next(folder.glob("fof_*")), 500.0, length_unit="box")
    assert halos.positions[0] == pytest.approx([384.5686, 336.6401, 354.7092], abs=1e-3)
    assert (len(halos), np.log10(halos.mass[0])) == pytest.approx((3303, 15.051472))
    linear = urfeld.read_mesh(folder / "IC_LinearMesh_z0_Ng64", 500.0)
    assert (linear.values[0, 0, 0], linear.window) == (pytest.approx(0.8621018), None)
    assert urfeld.read_mesh(folder / "snap_0.6250_PtcleDensity_Ng64", 500.0).window == "cic"
    assert urfeld.read_mesh(shared / "data/formats/bigfile_gridk", 384.0).values.mean() == pytest.approx(1)
    assert urfeld.read_linear_power(next(folder.glob("planck*"))).sigma8 == pytest.approx(0.8159, rel=1e-3)


def test_a_linear_spectrum_is_found_by_name_and_loses_no_row(power, tmp_path):
    path = tmp_path / "pk.csv"
    np.savetxt(path, np.column_stack([power.power, power.k]), delimiter=",", header="P(k),k [h/Mpc]", comments="")
    np.testing.assert_allclose(urfeld.read_linear_power(path).power, power.power)
    path.write_text("k,P\nn/a,4.5\n" + "".join(f"{k},1.5\n" for k in power.k))
    with pytest.raises(InputError, match="line 2 has 'n/a'"):
        urfeld.read_linear_power(path)
