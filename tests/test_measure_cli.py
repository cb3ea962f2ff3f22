import json
import re
import shlex
import shutil
import subprocess
import sys
from importlib import resources
from pathlib import Path

import numpy as np
import pytest

import urfeld
from urfeld.measure import points

HALOS = Path(str(resources.files("urfeld.app") / "data/halos.h5"))
FIT = """
cosmology.preset = "schmidt2019"
sampler.ess = 500
data = {{ file = "{}", k_max = {} }}
parameters = {{ h = 0.7, omega_c = 0.12495 }}
"""


@pytest.fixture
def measure(command, tmp_path, rng):
    table = np.column_stack(
        [rng.uniform(0, 100, (3000, 3)), rng.normal(0, 300, (3000, 3)), 10 ** rng.uniform(12, 14, 3000)]
    )
    np.savetxt(tmp_path / "<b>halos.txt", table, header="x y z vx vy vz mass")

    def run(options=""):
        words = [word.replace("HERE", str(tmp_path)) for word in shlex.split(f"--box 100 --mesh 16 {options}")]
        return command("measure", tmp_path / "<b>halos.txt", "--out", tmp_path / "out", *words)

    run.table = table
    return run


def test_the_table_is_what_python_measures_and_is_kept(measure, tmp_path, monkeypatch):
    monkeypatch.setattr(points, "_MOST_KEPT", 0)
    options = "--log-mass 12.5 14 --column weight=mass --redshift-space --redshift 0 --omega-m 0.3 --bispectrum 0.3"
    assert measure(options)[0] == 0
    chosen, out = measure.table[measure.table[:, 6] >= 10**12.5], tmp_path / "out"
    arguments = chosen[:, :3] + chosen[:, 3:6] * [0, 0, 0.01], urfeld.Grid(100.0, 16)
    expected = urfeld.measure_power(*arguments, weights=chosen[:, 6], line_of_sight="z")
    columns = [expected.k, expected.power, expected.modes, expected.multipoles[2]]
    np.testing.assert_allclose(np.loadtxt(out / "power.txt")[:, [0, 1, 2, 6]].T, columns, 1e-4)
    bispectrum = urfeld.measure_bispectrum(*arguments, weights=chosen[:, 6], k_max=0.3).bispectrum
    np.testing.assert_allclose(np.loadtxt(out / "bispectrum.txt")[:, 3], bispectrum, 1e-3)
    assert "<b>halos" not in (out / "report.html").read_text()

    stored = {path: path.read_bytes() for path in out.iterdir()}
    assert [measure(extra)[0] for extra in (options, "--resume", f"{options} --resume")] == [2, 2, 0]
    assert stored == {path: path.read_bytes() for path in out.iterdir()}
    (tmp_path / "fit.toml").write_text(FIT.format("out/power.txt", 0.5))
    with pytest.raises(urfeld.InputError, match="line of sight"):
        urfeld.run_fit(tmp_path / "fit.toml", tmp_path / "fit")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--mesh 4000", r"needs about .* GB"),
        ("--mesh 15", "even"),
        ("--length-unit furlong", "unknown length unit 'furlong'"),
        ("--column mass=M200c", "no single column 'M200c'"),
        ("--column mass", "ROLE=NAME"),
        ("--box 50", "reach 2 times"),
        ("--log-mass 15 16", "is empty"),
        ("--redshift-space", "needs the redshift"),
        ("--edges 0.2,0.1", "increasing"),
        ("--bispectrum 2", "Nyquist"),
        ("--cross HERE/none.npy", "none.npy does not exist"),
    ],
)
def test_bad_input_is_refused_with_its_cause(measure, tmp_path, options, message):
    status, out, error = measure(options)
    assert (status, out, len(error.splitlines()), (tmp_path / "out").exists()) == (2, "", 1, False), error
    assert re.search(message, error), error


def test_a_fit_needs_nothing_retyped(command, tmp_path):
    results = []
    for name, flags in (("included", []), ("subtracted", ["--subtract-shot-noise"])):
        options = ["--box", 1000, "--mesh", 64, "--redshift", 0, "--out", tmp_path / name, *flags]
        assert command("measure", HALOS, *options)[0] == 0
        (config := tmp_path / "fit.toml").write_text(FIT.format(f"{name}/power.txt", 0.15))
        results.append(urfeld.run_fit(config, tmp_path / name / "fit"))
    first, second = (result["spectra"]["gg"] for result in results)
    np.testing.assert_allclose(*([block["measured"], block["sigma"]] for block in (first, second)), 1e-4)
    assert results[0]["parameters"]["b1"]["mean"] == pytest.approx(1.65, abs=0.2)
    for setting in ("data.nbar=1e-3", "data.shot_noise=included", "data.box=500", "data.redshift=1"):
        with pytest.raises(urfeld.InputError, match=r"in the file, but .* was given"):
            urfeld.run_fit(config, tmp_path / "refused", [setting])


def test_halos_and_matter_are_fitted_jointly_from_one_table(command, shared, tmp_path):
    matter = ["--cross", shared / "data/cola/matter_z1.npy"]
    assert (
        command("measure", shared / "data/cola/halos_z1.npy", "--box=1000", "--redshift=1", *matter, "--out", tmp_path)[
            0
        ]
        == 0
    )
    (tmp_path / "fit.toml").write_text(FIT.format("power.txt", 0.08))
    joint = urfeld.run_fit(tmp_path / "fit.toml", tmp_path / "joint", ["data.gm={}", "data.mm={}"])
    ratio = urfeld.run_fit(tmp_path / "fit.toml", tmp_path / "ratio", ["data.mm={}", "model.name=ratio"])
    assert joint["metrics"]["chi2_min_percentile"] < 99.9
    assert joint["parameters"]["b1"]["mean"] == pytest.approx(ratio["parameters"]["b1"]["mean"], rel=0.07)


def test_info_prints_text_or_strict_json(measure, command, tmp_path):
    status, out, _ = command("info", tmp_path / "<b>halos.txt", "--json", "--box", 50)
    found = json.loads(out)
    assert (status, found["rows"], found["redshift"], "reach 2 times" in found["warnings"][0]) == (0, 3000, None, True)
    assert [*found["first"]["position"], found["first"]["mass"]] == pytest.approx(measure.table[0, [0, 1, 2, 6]])
    assert re.search(r"rows +3000\nbox +not stated", command("info", tmp_path / "<b>halos.txt")[1])
    assert command("info", tmp_path / "none")[0] == 2


def test_the_manuals_commands_run_without_jax(tmp_path):
    manual = (Path(__file__).parents[1] / "docs/measure.md").read_text()
    shutil.copy(HALOS, tmp_path)
    script = "import sys, urfeld.app.cli as cli\ntry: cli.main()\nfinally: assert 'jax' not in sys.modules"
    for line in re.search(r"```sh\n(.*?)```", manual, re.DOTALL)[1].splitlines():
        subprocess.run([sys.executable, "-c", script, *shlex.split(line)[1:]], cwd=tmp_path, check=True)
    assert urfeld.read_spectrum(tmp_path / "spectrum/power.txt").box == 1000


@pytest.mark.parametrize("axis", [None, "x", "z"])
def test_redshift_space_is_recognised_where_it_is_not_stated(tmp_path, power, axis):
    grid = urfeld.Grid(1000.0, 64)
    spectrum, k = np.fft.fftn(urfeld.gaussian_field(power, grid)), np.fft.fftfreq(grid.n)
    squares = dict(zip("xyz", np.meshgrid(k**2, k**2, k**2, indexing="ij"), strict=True))
    kaiser = 1 + 0.25 * squares.get(axis, 0) / (sum(squares.values()) + 1e-30)
    np.save(tmp_path / "mesh.npy", np.fft.ifftn(spectrum * kaiser).real / 10)
    found = urfeld.run_measure(tmp_path / "mesh.npy", tmp_path / "out", urfeld.MeasureOptions(box=1000.0))
    assert found.power.line_of_sight == urfeld.read_spectrum(tmp_path / "out/power.txt").line_of_sight == axis
