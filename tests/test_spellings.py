"""Seeded properties of the readers: however a file is saved, it reads alike; however it is cut, it is not taken whole.

test_readers.py has those of catalogues.
"""

import json
import re
from pathlib import Path

import h5py
import numpy as np
import pytest

import urfeld
from urfeld import InputError
from urfeld.app.config import load_config
from urfeld.app.fit_config import FitConfig, WindowSection
from urfeld.io.boltzmann import stated_redshift
from urfeld.io.meshes import read_mask

STORED = Path(__file__).parent / "stored"
K = np.geomspace(0.005, 2, 24)


class Saver:
    """One person's habits, drawn from a seed."""

    def __init__(self, seed, folder):
        self.random, self.folder = np.random.default_rng(seed), folder

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def lines(self, name, lines):
        text = self.pick("\n", "\r\n").join([*lines, *self.pick([], [""], ["", ""])])
        (self.folder / name).write_bytes(text.encode(self.pick("utf-8", "utf-8-sig")))
        return self.folder / name

    def table(self, name, values, names=None):
        separator = self.pick(" ", "   ", "\t", ",", ", ", ";")
        may_have_commas = "," not in separator and values.shape[1] > 1
        spelling = str.maketrans(self.pick({}, {"e": "E"}, {"e": "D"}, {".": ","} if may_have_commas else {}))
        rows = [separator.join(f"{value:.10e}".translate(spelling) for value in row) for row in values]
        rows.insert(self.random.integers(1, len(rows) + 1), self.pick("", "  ", "# a remark"))
        header = [self.pick("", "#", "# ") + separator.join(names)] if names else []
        return self.lines(name, [*self.pick([], ["Measured in run 12", ""], ["# box 100"]), *header, *rows])

    def array(self, values):
        stored = np.asarray(values, values.dtype.newbyteorder(self.pick("<", ">")), order=self.pick("C", "F"))
        path = self.folder / self.pick("a.npy", "a.npz", "a.h5", "a.HDF5")
        if path.suffix == ".npy":
            np.save(path, stored)
        elif path.suffix == ".npz":
            self.pick(np.savez, np.savez_compressed)(path, stored)
        else:
            with h5py.File(path, "w") as file:
                file.create_dataset(self.pick("delta", "run/Field"), data=stored, compression=self.pick(None, "gzip"))
        return path


@pytest.fixture(params=range(20))
def saver(request, tmp_path):
    return Saver(request.param, tmp_path)


def test_spectra_and_multipoles(saver):
    columns = {saver.pick("k", "K", "k [h/Mpc]", "k_eff"): K}
    poles = {f"P{order}": saver.random.normal(0, 1e4, len(K)) for order in (0, 2, 4)}
    columns |= {saver.pick("P{}", "p_{}", "Pk{}", "power_{}").format(name[1]): poles[name] for name in poles}
    names = list(saver.random.permutation(list(columns)))
    path = saver.table("poles.txt", np.column_stack([columns[name] for name in names]), names)
    for name, power in poles.items():
        found = urfeld.read_spectrum(path, spectrum=name)
        np.testing.assert_allclose([found.k, found.power], [K, power], rtol=1e-9)


def test_linear_spectra(saver):
    power = 4e6 * K / (1 + (K / 0.02) ** 2.4)
    names = saver.pick(None, ["k", "P"], ["k [h/Mpc]", "P(k)"], ["k/h", "P_lin"])
    found = urfeld.read_linear_power(saver.table("linear.dat", np.c_[K, power], names))
    np.testing.assert_allclose([found.k, found.power], [K, power], rtol=1e-9)


def test_covariances_and_windows(saver):
    root = saver.random.normal(size=(6, 2 * len(K)))
    np.testing.assert_allclose(urfeld.read_covariance(saver.table("c.txt", root @ root.T)), root @ root.T, rtol=1e-9)
    k = saver.table("k.txt", *saver.pick((K[:, None],), (K[:, None], ["k"]), (K[None],)))
    window = WindowSection(file=saver.table("w.txt", root), k=k, multipoles=[0, 2]).read()
    np.testing.assert_allclose(np.vstack([window.matrix, np.tile(window.k, 2)]), [*root, np.tile(K, 2)], rtol=1e-9)


def test_meshes_and_masks(saver):
    field = saver.random.normal(0, 0.1, (8, 8, 8)).astype(saver.pick("f4", "f8"))
    field -= field.mean()
    modes = urfeld.ModeSet(100.0, 0.2)
    found, expected = urfeld.read_mesh(saver.array(field), 100.0), urfeld.MeshField(field, 100.0)
    np.testing.assert_allclose(found.modes(modes), expected.modes(modes), atol=1e-7)
    mask = (field > 0).astype(saver.pick("?", "u1", "i8", "f2", "f8"))
    assert (read_mask(saver.array(mask)).on_grid(8) == (field > 0)).all()
    path = saver.array(field)
    path.write_bytes(path.read_bytes()[: saver.random.integers(path.stat().st_size)])
    for read in (read_mask, lambda path: urfeld.read_mesh(path, 100.0)):
        with pytest.raises(InputError, match=r"truncated|empty|known format"):
            read(path)


def test_urfelds_own_files_after_an_editor(saver):
    for name, read in {
        "power-1.txt": lambda path: urfeld.read_spectrum(path).table,
        "bispectrum-1.txt": lambda path: urfeld.read_bispectrum(path).bispectrum,
        "result-1-mock.json": urfeld.read_result,
    }.items():
        lines = [line + saver.pick("", " ") for line in (STORED / name).read_text().splitlines()]
        np.testing.assert_equal(read(saver.lines(name, lines)), read(STORED / name))


@pytest.mark.parametrize(
    ("name", "read"), [("power-1.txt", urfeld.read_spectrum), ("result-1-mock.json", urfeld.read_result)]
)
def test_urfelds_own_files_are_refused_when_cut_short(saver, name, read):
    text = (STORED / name).read_text()
    (saver.folder / name).write_text(text[: saver.random.integers(text.rindex("\n", 0, -1))])
    with pytest.raises(InputError):
        read(saver.folder / name)


def test_configs(saver):
    tables = {
        "cosmology": {"preset": "pezzotta2024"},
        "data": {"file": "Messung für p.txt", "k_max": 0.2, "box": 1000.0},
        "sampler": {"ess": 2000.0},
    }
    spellings = {0.2: ["0.2", "2e-1", "+0.20"], 1000.0: ["1000", "1e3", "1_000.0"], 2000.0: ["2000", "2E3"]}

    def entry(key, value):
        written = saver.pick(*spellings.get(value, [f"'{value}'", json.dumps(value)]))
        return saver.pick(key, f'"{key}"') + saver.pick("=", " = ", "\t= ") + written

    top, sections = [], []
    for name, table in tables.items():
        entries, style = [entry(*item) for item in table.items()], saver.pick("section", "dotted", "inline")
        top += {"dotted": [f"{name}.{each}" for each in entries], "inline": [f"{name} = {{{','.join(entries)}}}"]}.get(
            style, []
        )
        sections += [f"[{name}]  # σ₈", *(f"  {each}" for each in entries)] * (style == "section")
    expected = FitConfig.model_validate(tables, context={"folder": saver.folder})
    assert load_config(saver.lines("fit.toml", top + sections), FitConfig) == expected


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("data.file = \N{LEFT DOUBLE QUOTATION MARK}p.txt\N{RIGHT DOUBLE QUOTATION MARK}", "straight quotes"),
        ("data.k_max =\N{NO-BREAK SPACE}0.2", "no-break"),
        ("data.k_max = 0,2", "point"),
        (r'data.file = "C:\data\p.txt"', "slashes"),
    ],
)
def test_a_config_from_a_word_processor_is_explained(tmp_path, line, advice):
    (tmp_path / "fit.toml").write_text(f"# mine\n{line}\n", encoding="utf-8")
    with pytest.raises(InputError, match=f"line 2.*{advice}"):
        load_config(tmp_path / "fit.toml", FitConfig)


def test_a_pasted_header_of_class_keeps_its_redshift(tmp_path):
    header = f"Matter power spectrum P(k) at redshift z=1\nnumber of wavenumbers equal to {len(K)}"
    np.savetxt(tmp_path / "pk.dat", np.c_[K, 1 / K], header=re.sub(" ", "\xa0", header), encoding="utf-8")
    assert stated_redshift(tmp_path / "pk.dat") == 1
