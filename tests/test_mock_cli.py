import errno
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

import urfeld
from urfeld.mesh import backend

MANUAL = (Path(__file__).parents[1] / "docs/mocks.md").read_text()
N_BODY, IN_HALOS, BIASED = re.findall(r"```toml\n(.*?)```", MANUAL, re.DOTALL)
SMALL = ["mock.box=150.0", "gravity.particles=64", "gravity.steps=6"]
KILLED = """
import os, signal, sys, urfeld
from urfeld.app import mock_stages

def track(items, description):
    for item in items:
        if item == 6:
            os.kill(os.getpid(), signal.SIGKILL)
        yield item

mock_stages.CHECKPOINT_SECONDS = 0
urfeld.run_mock(*sys.argv[1:3], sys.argv[3:], track=track)
"""


def arrays(folder):
    found = {}
    for path in folder.glob("*.h5"):
        with h5py.File(path) as file:
            found |= {(path.name, name): values[...] for name, values in file.items()}
    return found


def assert_same_run(*folders):
    """Bit for bit on a CPU. A GPU adds particles to a mesh in no fixed order, so a halo may gain or lose a member."""
    found, expected = map(arrays, folders)
    if backend.on_cpu():
        np.testing.assert_equal(found, expected)
    assert found.keys() == expected.keys()
    for key in (key for key in expected if key[1] == "delta"):
        assert abs(found[key] - expected[key]).max() < 1e-3 * expected[key].max()


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mock")
    (folder / "box.toml").write_text(N_BODY)
    urfeld.run_mock(folder / "box.toml", folder / "box", SMALL)
    return folder


@pytest.fixture
def mock(command, tmp_path):
    def run(config, *settings, options=""):
        (tmp_path / "mock.toml").write_text(config)
        words = [f"--set={setting}" for setting in settings] + shlex.split(options)
        return command("mock", tmp_path / "mock.toml", "--out", tmp_path / "out", *words)

    return run


def test_the_other_commands_read_a_mock_with_no_options(finished, command, tmp_path):
    box, result = finished / "box", urfeld.read_result(finished / "box")
    assert sorted({*result["files"], "result.json", "report.html"}) == sorted(path.name for path in box.iterdir())
    truth, galaxies = result["outputs"][1]["galaxies"], urfeld.read_catalogue(box / "galaxies_z0.h5", velocities=True)
    assert (galaxies.box, galaxies.redshift, len(galaxies)) == (150, 0, truth["count"])
    assert truth["nbar"] == pytest.approx(result["settings"]["galaxies"]["nbar"], rel=4 / len(galaxies) ** 0.5)
    assert command("measure", box / "galaxies_z0.h5", "--mesh", 32, "--out", tmp_path / "measure")[0] == 0
    fixed = ["parameters.h=0.7", "parameters.omega_c=0.12495", "sampler.ess=500"]
    assert urfeld.run_fit(box / "fit_z0.toml", tmp_path / "fit", fixed)["converged"]
    sigma8 = urfeld.run_field(box / "field_z0.toml", tmp_path / "field", ["model.cutoff=0.25"])["parameters"]["sigma8"]
    assert abs(sigma8["mean"] - result["truth"]["sigma8"]) < 3 * sigma8["sigma"] < 0.35


def test_a_killed_run_resumes_to_the_same_bytes(finished, mock, tmp_path):
    out = tmp_path / "out"
    line = [sys.executable, "-c", KILLED, finished / "box.toml", out, *SMALL]
    assert subprocess.run(line).returncode == -signal.SIGKILL
    left = {path: path.stat().st_mtime_ns for path in out.glob("[!.]*")}
    assert out / "checkpoint.h5" in left and out / "result.json" not in left
    assert "--resume" in mock(N_BODY, *SMALL)[2]
    assert "other settings" in mock(N_BODY, *SMALL, "initial.seed=9", options="--resume")[2]
    assert left == {path: path.stat().st_mtime_ns for path in out.iterdir()}

    damaged = shutil.copytree(out, tmp_path / "damaged")
    assert mock(N_BODY, *SMALL, options="--resume")[0] == 0
    assert (out / "initial.h5").stat().st_mtime_ns == left[out / "initial.h5"]
    assert_same_run(out, finished / "box")
    with (damaged / "checkpoint.h5").open("r+b") as stream:
        stream.seek(500_000)
        stream.write(b"damage")
    assert "damaged" in urfeld.run_mock(finished / "box.toml", damaged, SMALL, resume=True)["warnings"][0]
    assert_same_run(damaged, finished / "box")


def test_a_full_disk_leaves_only_whole_files(finished, mock, tmp_path, monkeypatch):
    def until_full(descriptor):
        if (tmp_path / "out/matter_z1.h5").exists():
            os.ftruncate(descriptor, 100)
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", until_full)
        status, _, errors = mock(N_BODY, *SMALL)
    assert status == 1 and "No space" in errors
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"initial.h5", "matter_z1.h5"}
    assert mock(N_BODY, *SMALL, options="--resume")[0] == 0
    assert_same_run(tmp_path / "out", finished / "box")


def test_a_failed_calibration_keeps_the_simulation(mock, tmp_path):
    status, _, errors = mock(N_BODY, *SMALL, "galaxies.b1=0.3")
    assert status == 2 and "mass resolution" in errors and "--resume" in errors
    made = (tmp_path / "out/halos_z0.h5").stat().st_mtime_ns
    assert mock(N_BODY, *SMALL, options="--resume")[0] == 0
    assert (tmp_path / "out/halos_z0.h5").stat().st_mtime_ns == made


def test_galaxies_in_given_halos(finished, mock, tmp_path):
    shutil.copytree(finished / "box", tmp_path / "box")
    assert "Omega_m = 0.3" in mock(IN_HALOS, "cosmology.Omega_m=0.4")[2]
    assert mock(IN_HALOS)[0] == 0
    galaxies, halos = (urfeld.read_catalogue(tmp_path / name) for name in ("out/galaxies_z0.h5", "box/halos_z0.h5"))
    with h5py.File(tmp_path / "out/galaxies_z0.h5") as file:
        central, host = file["is_central"][...] == 1, file["host"][...]
    np.testing.assert_allclose(galaxies.positions[central], halos.positions[host[central]], atol=1e-4)


@pytest.mark.parametrize("noise, gravity", [("gaussian", "pm"), ("poisson", "lpt")])
def test_biased_tracers_give_back_their_truth(mock, command, tmp_path, noise, gravity):
    assert "too few modes for urfeld fit" in mock(BIASED, f'tracers.noise="{noise}"', "mock.box=400.0")[2]
    field = tmp_path / "field"
    assert command("field", tmp_path / "out/field_z1.toml", "--out", field, f'--set=model.gravity="{gravity}"')[0] == 0
    found = urfeld.read_result(field)["parameters"]
    for name, truth in {"alpha": 1.0, "b1": 1.5}.items():
        assert abs(found[name]["mean"] - truth) < 3 * found[name]["sigma"] < 0.3


def test_a_bias_mock_is_fitted_and_has_its_own_noise_at_each_redshift(mock, command, tmp_path):
    assert mock(BIASED, "mock.redshifts=[1.0, 2.0]")[0] == 0
    fixed = ["--set=parameters.h=0.7", "--set=parameters.omega_c=0.12495", "--set=sampler.ess=500"]
    assert command("fit", tmp_path / "out/fit_z1.toml", "--out", tmp_path / "fit", *fixed)[0] == 0
    first, second = (urfeld.read_mesh(tmp_path / f"out/tracers_z{z}.h5") for z in (1, 2))
    noise = urfeld.measure_power(first, first.grid, cross=second, edges=[0.16, 0.25])
    assert noise.autos[0].power == pytest.approx(1000, rel=0.02) and abs(noise.power) < 20


def test_other_galaxies_keep_the_simulation_and_a_failure_keeps_all(finished, mock, tmp_path):
    out = shutil.copytree(finished / "box", tmp_path / "out")
    before = {path: path.stat().st_mtime_ns for path in out.iterdir()}
    assert "both --resume and --overwrite" in mock(N_BODY, *SMALL, "galaxies.seed=1", options="--resume")[2]
    assert mock(N_BODY, *SMALL, "galaxies.b1=0.3", options="--resume --overwrite")[0] == 2
    assert before == {path: path.stat().st_mtime_ns for path in out.iterdir()}
    assert mock(N_BODY, *SMALL, "galaxies.nbar=[5e-5, 1e-4]", options="--resume --overwrite")[0] == 0
    assert len(urfeld.read_catalogue(out / "galaxies_z0.h5")) / 150**3 == pytest.approx(1e-4, rel=0.2)
    plain = N_BODY[: N_BODY.index("[galaxies]")]
    assert mock(plain, *SMALL, options="--resume --overwrite")[0] == 0 and not list(out.glob("galaxies*"))
    assert (out / "halos_z0.h5").stat().st_mtime_ns == before[out / "halos_z0.h5"]
    (out / "matter_z1.h5").unlink()
    assert "is missing" in mock(plain, *SMALL, options="--resume")[2]


@pytest.mark.parametrize("name", ["halos_z0.5.h5", "power_z1.txt", "fit_z1.toml"])
def test_a_users_file_of_the_same_name_is_never_replaced(mock, tmp_path, name):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / name).write_text("mine")
    assert name in mock(BIASED, options="--overwrite")[2] and (tmp_path / "out" / name).read_text() == "mine"


def test_a_users_field_is_kept_and_completed(finished, mock, tmp_path, cosmology):
    given = urfeld.read_mesh(finished / "box/initial.h5").resized(16)
    np.save(tmp_path / "mine.npy", given * urfeld.growth_factor(cosmology, 9.0))
    config = 'cosmology.preset = "schmidt2019"\nmock.box = 150.0\ngravity.particles = 32\ninitial.file = "mine.npy"'
    assert "times the amplitude" in mock(config)[2]
    assert "times the amplitude" in mock(config, "initial.redshift=9.0", "cosmology.sigma8=0.72")[2]
    assert mock(config, "initial.redshift=9.0", "initial.seed=5")[0] == 0
    stored = urfeld.read_mesh(tmp_path / "out/initial.h5")
    np.testing.assert_allclose(stored.resized(16), given, atol=1e-5)
    assert stored.values.std() > 1.3 * given.std()


@pytest.mark.parametrize(
    "setting, message",
    [
        ("galaxies.f_max=1.5", "f_max <= 1"),
        ("mock.redshifts=[30.0]", "before the start"),
        ("gravity.particles=4096", r"gravity.particles = \d+ would fit"),
        ("galaxies.nbar=0.01", "mass resolution"),
        ("galaxies.nbar=[1e-5]", "each redshift"),
        ("initial.redshift=49.0", "gravity.start"),
        ("gravity.step=3", "steps"),
        ("tracers={ nbar = 1e-3, bias = { b1 = 2.0 } }", "no use beside"),
    ],
)
def test_bad_settings_are_refused_before_any_work(mock, tmp_path, setting, message):
    status, _, errors = mock(N_BODY, setting)
    assert status == 2 and re.search(message, errors) and not (tmp_path / "out").exists()
