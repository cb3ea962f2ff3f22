import html
import json
import pkgutil
import re
import shutil
import subprocess
import sys
import tomllib
from importlib import resources
from pathlib import Path

import h5py
import numpy as np
import pytest

import urfeld
from urfeld.app import cli
from urfeld.app.config import validated
from urfeld.app.options import SCHEMAS
from urfeld.app.scan.config import load_scan
from urfeld.store import atomic

DATA = Path(str(resources.files("urfeld.app") / "data"))
QUICK = ("model.cutoff=0.08", "estimator.bootstrap=0")


@pytest.fixture
def folder(tmp_path):
    """The demo's config and files."""
    return shutil.copytree(DATA, tmp_path / "case")


@pytest.fixture
def run(monkeypatch, capsys, folder):
    def field(*settings, flags=()):
        arguments = ["field", str(folder / "demo.toml"), "--out", str(folder / "out"), *flags]
        monkeypatch.setattr(sys, "argv", ["urfeld", *arguments, *(f"--set={entry}" for entry in QUICK + settings)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, *capsys.readouterr()

    return field


@pytest.fixture
def refusal(run, folder):
    def message(*settings):
        status, out, error = run(*settings)
        assert (status, out, len(error.splitlines())) == (2, "", 1), error
        assert not (folder / "out").exists()
        return error

    return message


def test_the_demo_recovers_sigma8_in_a_process_of_its_own(tmp_path):
    (tmp_path / "urfeld-demo").mkdir()
    done = subprocess.run([sys.executable, "-m", "urfeld", "demo"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    sigma8 = urfeld.read_result(tmp_path / "urfeld-demo-2")["parameters"]["sigma8"]
    assert sigma8["mean"] == pytest.approx(0.85, rel=0.02)
    assert sigma8["sigma"] < 0.006 * 0.85
    assert f"{sigma8['mean']:.4f} +- {sigma8['sigma']:.4f}   (true: 0.85)" in done.stdout
    of_spectrum, page = (
        urfeld.read_result(tmp_path / "urfeld-demo-2/fit"),
        (tmp_path / "urfeld-demo-2/report.html").read_text(),
    )
    assert of_spectrum["metrics"]["fob"] < of_spectrum["metrics"]["fob_thresholds"][1]
    assert (page.count("<h1>"), page.count("<main>")) == (3, 1)
    assert sum(path.stat().st_size for path in DATA.iterdir()) < 3e6


@pytest.mark.parametrize(
    ("case", "alpha", "sigma"), [("cola", 1.007, 0.006), ("gadget", 1.005, 0.032), ("paper", 1.12, 0.06)]
)
def test_the_reference_cases(shared, tmp_path, case, alpha, sigma):
    result = urfeld.run_field(shared / f"cases/field_{case}.toml", tmp_path)
    assert result["parameters"]["alpha"]["mean"] == pytest.approx(alpha, abs=0.3 * sigma)
    assert result["parameters"]["alpha"]["sigma"] == pytest.approx(sigma, rel=0.2)
    assert ("5-15 %" in (tmp_path / "report.html").read_text()) == (case == "paper")
    assert len(result["warnings"]) == (case == "paper")


def test_a_run_with_several_fits_is_stored_whole_and_reproduces_itself(run, folder):
    name = "<b>halos&.h5"
    (folder / "halos.h5").rename(folder / name)
    status, out, _ = run(f'tracers.file="{name}"', "tracers.log_mass=[13, 13.8, 16]", "model.k_max=[0.07, 0.08]")
    result, page = urfeld.read_result(folder / "out"), (folder / "out/report.html").read_text()
    assert (status, out.count("sigma8 ="), len(result["fits"])) == (0, 4, 4)
    assert sum(fit["diagnostics"]["tracers"] for fit in result["fits"][:2]) == 139_664
    assert result["parameters"] == result["fits"][0]["parameters"]
    assert "<b>" not in page
    assert html.escape(name) in page
    assert all(link.startswith(("data:", "#")) for link in re.findall(r'(?:src|href)="([^"]*)', page))

    (folder / "empty.toml").write_text("\n")
    settings = [
        f"{section}.{key}={json.dumps(value)}"
        for section, table in result["settings"].items()
        for key, value in table.items()
    ]
    again = urfeld.run_field(folder / "empty.toml", folder / "again", settings)
    assert again == result


def test_results_are_never_replaced_unasked(run, folder):
    assert run(flags=["--resume"])[0] == 0
    stored = (folder / "out/result.json").read_bytes()
    status, _, error = run()
    assert (status, "--overwrite" in error) == (2, True)
    assert run(flags=["--resume"])[0] == 0
    assert run("likelihood.noise_order=2", flags=["--resume"])[0] == 2
    assert (folder / "out/result.json").read_bytes() == stored
    assert run("likelihood.noise_order=2", flags=["--overwrite"])[0] == 0
    assert "V4" not in urfeld.read_result(folder / "out")["parameters"]


def test_a_full_disk_leaves_the_old_files(tmp_path, monkeypatch):
    files = {tmp_path / "a": b"old", tmp_path / "b": b"old"}
    atomic.write_atomically(files)
    outcomes = iter([None, OSError("No space left on device")])

    def sync(_):
        if error := next(outcomes):
            raise error

    monkeypatch.setattr(atomic.os, "fsync", sync)
    with pytest.raises(OSError, match="No space"):
        atomic.write_atomically(dict.fromkeys(files, b"new"))
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == files


def test_a_run_that_did_not_converge_says_so_and_fails(run, folder):
    status, out, error = run("parameters.alpha={uniform=[0.5, 0.8]}")
    assert (status, "alpha  =" in out, "edge of its prior" in error) == (1, False, True)
    assert not urfeld.read_result(folder / "out")["converged"]


def test_a_table_replaces_camb(run, refusal, folder, power, cosmology):
    np.savetxt(folder / "pk.txt", np.column_stack([power.k, power.power * urfeld.growth_factor(cosmology, 1.0) ** 2]))
    assert "linear_power_redshift" in refusal("cosmology.linear_power=pk.txt")
    config = folder / "demo.toml"
    config.write_text(config.read_text().replace("sigma8 = 0.85", "linear_power_redshift = 1.0"))
    assert run("cosmology.linear_power=pk.txt")[0] == 0
    found = urfeld.read_result(folder / "out")["parameters"]
    assert found["sigma8"]["mean"] / found["alpha"]["mean"] == pytest.approx(0.85, rel=1e-3)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("tracers.file=gone.npy", "gone.npy does not exist"),
        ("model.cutof=0.1", "unknown key 'model.cutof'. Did you mean 'cutoff'"),
        ("modle.cutoff=0.1", "Did you mean 'model'"),
        ("cutoff=0.1", r"It belongs in \[model\]"),
        ("parameters.alpha.unifrom=[0,1]", "Did you mean 'uniform'"),
        ("parameters.b_sigma=0", "unknown parameter 'b_sigma'"),
        ("parameters.alpha={uniform=[2,1]}", "low < high"),
        ("tracers.box=big", "tracers.box = 'big' is not valid"),
        ("tracers.box=nan", "finite"),
        ("tracers.box=-1", "above 0"),
        ("tracers.box=500", "2 times the size of the box"),
        ("tracers.redshift=-1", "redshift"),
        ("tracers.length_unit=parsec", "unknown length unit"),
        ("tracers.log_mass=[10,11]", "mass bin .* is empty. The masses run from 2.94"),
        ("tracers.log_mass=[14,13]", "increasing edges"),
        ("model.k_max=0.1", "k_max = 0.1 is above the cutoff"),
        ("model.cutoff=0.25", "holds only k < 0.201"),
        ("model.cutoff=0.01", "leaves 18 modes"),
        ("model.particles=20000", "GB of memory"),
        ("model.particles=91", "even"),
        ("model.bias_order=5", "1 to 4"),
        ("model.preset=schmidt", "Did you mean 'schmidt2019'"),
        ("cosmology.A_s=2e-9", "both A_s and sigma8"),
        ("initial.axes=xxy", "not an order of axes"),
        ("nonsense", "section.key=VALUE"),
    ],
)
def test_bad_settings_are_refused(refusal, setting, message):
    assert re.search(message, refusal(setting))


def test_an_initial_field_that_cannot_be_right_is_refused(refusal, folder, power):
    grid, linear = urfeld.Grid(1000.0, 64), np.load(DATA / "linear_field.npy")
    holed = linear.copy()
    holed[3, 4, 5] = np.nan
    for field, message in [
        (holed, "NaN"),
        (linear[:32], "cubic grid"),
        (0 * linear, "no power"),
        (urfeld.sharp_k(linear, grid, 0.06), "no power above k = 0.0599"),
        (linear / 78, "initial.redshift"),
        (-linear, "sign is reversed"),
        (urfeld.gaussian_field(lambda k: 1e4, grid), "white noise"),
        (urfeld.gaussian_field(power, grid), "same seed"),
    ]:
        np.save(folder / "linear_field.npy", field)
        assert message in refusal()


@pytest.mark.parametrize(
    "damage",
    [
        lambda field: field.transpose(2, 1, 0),
        lambda field: field.transpose(1, 2, 0),
        lambda field: np.flip(field, 1).transpose(1, 0, 2),
        lambda field: np.roll(field, 32, (0, 1, 2)),
        lambda field: np.roll(field, 1, 0),
        lambda field: np.roll(urfeld.resize(field, urfeld.Grid(1000.0, 64), 256), 1, (0, 1, 2))[::4, ::4, ::4],
    ],
    ids=["swapped", "cycled", "mirrored", "centred", "one cell", "quarter cell"],
)
def test_the_remedy_for_a_misplaced_initial_field_works(run, refusal, folder, damage, cosmology):
    linear = np.load(DATA / "linear_field.npy")
    np.save(folder / "linear_field.npy", damage(linear))
    message = refusal()
    remedies = [f"initial.axes={axes}" for axes in re.findall(r'initial\.axes = ("[^"]+")', message)]
    remedies += [f"initial.shift={shift}" for shift in re.findall(r"initial\.shift = (\[[^]]+\])", message)]
    assert run(*remedies)[0] == 0, message
    with h5py.File(DATA / "halos.h5") as file:
        positions = np.column_stack([file[axis] for axis in "xyz"])
    options = urfeld.FitOptions(bootstrap=0)
    model = urfeld.ForwardModel(0.08)
    expected = urfeld.fit_field(
        positions, linear, cosmology, box=1000.0, redshift=0, model=model, options=options
    ).alpha
    found = urfeld.read_result(folder / "out")["parameters"]["alpha"]["mean"]
    assert found == pytest.approx(expected.mean, abs=0.2 * expected.sigma)


def test_the_remedy_for_wrongly_stated_axes_is_absolute(refusal):
    assert 'initial.axes = "xyz"' in refusal("initial.axes=zxy")


def test_a_window_left_in_the_initial_field_is_not_taken_for_a_rescaling(run, folder):
    k = np.meshgrid(*[np.fft.fftfreq(64)] * 3, sparse=True)
    spectrum = np.fft.fftn(np.load(DATA / "linear_field.npy")) * np.sinc(k[0]) * np.sinc(k[1]) * np.sinc(k[2])
    np.save(folder / "linear_field.npy", np.fft.ifftn(spectrum).real)
    status, _, error = run()
    found = urfeld.read_result(folder / "out")["parameters"]
    assert (status, "initial.window" in error) == (0, True)
    assert found["sigma8"]["mean"] == pytest.approx(0.85 * found["alpha"]["mean"])
    assert run("initial.window=ngp", flags=["--overwrite"])[::2] == (0, "")


def test_a_table_of_unknown_redshift_is_not_grown_by_guess(command, tmp_path, power):
    np.savetxt(tmp_path / "pk.txt", np.column_stack([power.k, power.power]))
    config = tmp_path / "theory.toml"
    config.write_text(command("theory", "--starter")[1].replace("sigma8 = 0.85", 'linear_power = "pk.txt"'))
    status, _, errors = command("theory", config, "--out", tmp_path)
    assert (status, "Set cosmology.linear_power_redshift" in errors) == (2, True)
    assert command("theory", config, "--out", tmp_path, "--set", "cosmology.linear_power_redshift=0")[0] == 0


def test_a_non_linear_table_is_refused(refusal, folder, power):
    np.savetxt(folder / "pk.txt", np.column_stack([power.k, power.power * (1 + np.minimum(power.k / 0.3, 1) ** 2)]))
    config = folder / "demo.toml"
    config.write_text(config.read_text().replace("sigma8 = 0.85", ""))
    assert "tabulated spectrum is linear" in refusal("cosmology.linear_power=pk.txt")


def test_redshift_space_positions_are_refused(shared, refusal, folder):
    halos = np.load(shared / "data/cola/halos_z0.npy")
    halos["y"] += halos["vy"] / 100
    np.save(folder / "halos.npy", halos)
    assert "along y, as in redshift space" in refusal("tracers.file=halos.npy")


def test_a_wrong_redshift_is_pointed_out(run):
    assert "tracers.redshift" in run("tracers.redshift=0.5")[2]


def test_an_incomplete_catalogue_gives_no_constraint(run, refusal, folder):
    positions = urfeld.read_catalogue(DATA / "halos.h5", 1000.0).positions
    np.save(folder / "halos.npy", positions[abs(positions[:, 0] - 400) > 15])
    assert "thick in x has no points" in refusal("tracers.file=halos.npy")
    np.save(folder / "halos.npy", positions[(positions[:, :2] > 300).any(axis=1)])
    status, _, error = run("tracers.file=halos.npy")
    assert (status, "catalogue is complete" in error) == (1, True)


def test_a_small_shift_is_refused_under_a_low_k_max_too(refusal):
    assert "is shifted" in refusal("model.preset=schmidt2019", "model.cutoff=0.1", "initial.shift=[0, 3.9, 0]")


def test_a_catalogue_of_another_cosmology_is_refused(refusal, folder):
    with h5py.File(folder / "halos.h5", "a") as file:
        file.attrs["Omega_m"] = 0.27
    assert "states Omega_m = 0.27, not 0.3" in refusal()


def test_help_has_examples_and_imports_nothing_slow():
    script = """
import sys, typer.main, urfeld.app.cli as cli
cli.app(["--help"], prog_name="urfeld", standalone_mode=False)
assert "pydantic" not in sys.modules  # Typer itself imports it on the way to a command
for name in typer.main.get_command(cli.app).commands:
    cli.app([name, "--help"], prog_name="urfeld", standalone_mode=False)
assert not {"numpy", "jax"} & sys.modules.keys()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    overview, *pages = done.stdout.split("Usage: urfeld ")[1:]
    assert len(pages) == 10 and "..." not in overview.partition("Commands:")[2]
    for page in pages:
        name = page.split()[0]
        assert f"    urfeld {name}" in page.partition("Example:")[2]
        assert ("CONFIG" in page) == ("--starter " in page) == (name in SCHEMAS)


@pytest.mark.parametrize("name", SCHEMAS)
def test_a_starter_is_valid_and_so_is_all_that_it_comments_out(name, command):
    status, text, _ = command(name, "--starter")
    whole = re.sub(r"^# (?=\[|[\w.]+ = )", "", text, flags=re.MULTILINE)
    least, most = (
        validated(tomllib.loads(each), pkgutil.resolve_name(SCHEMAS[name]), Path()) for each in (text, whole)
    )
    assert status == 0 and least != most


def test_the_starters_run_once_their_files_exist(command, folder, monkeypatch):
    """The slow ones run in validation/install.py."""
    monkeypatch.chdir(folder)
    for name in ("field", "theory", "fit", "scan"):
        text = command(name, "--starter")[1].replace("initial.h5", "linear_field.npy")
        Path(f"{name}.toml").write_text(re.sub("# (box =|redshift =)", r"\1", text))
    for line in (
        f"field field.toml --out field --set {QUICK[0]} --set {QUICK[1]}",
        "theory theory.toml --out theory",
        "measure halos.h5 --box 1000 --redshift 0 --mesh 64 --out spectrum",
        "fit fit.toml --out fit --set parameters={h=0.7,omega_c=0.125,b2=0,bG2=0,bGamma3=0} --set sampler.ess=300",
    ):
        status, _, errors = command(*line.split())
        assert status == 0, errors
    assert urfeld.read_result("field")["parameters"]["sigma8"]["mean"] == pytest.approx(0.85, rel=0.1)
    scan = load_scan(Path("scan.toml"), ())
    assert len({str(scan.config_of(case)) for case in scan.chosen_cases(())}) == 9


def test_a_loop_runs_where_it_cannot_be_cached(monkeypatch):
    from numba.core.caching import CacheImpl, IndexDataCacheFile

    from urfeld.mesh.compiled import compiled

    def on_a_full_disk(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(IndexDataCacheFile, "save", on_a_full_disk)
    assert compiled(lambda x: x + 1)(1) == 2
    monkeypatch.setattr(CacheImpl, "_locator_classes", [])  # no folder can be written
    assert compiled(lambda x: x + 2)(1) == 3
