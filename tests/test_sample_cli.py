import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

import urfeld
from urfeld.field.free.history import from_arrays
from urfeld.store.checkpoints import load_checkpoint

ROOT = Path(__file__).parents[1]
CONFIG = re.search(r"```toml\n(.*?)```", (ROOT / "docs/sample.md").read_text(), re.DOTALL)[1]
MOCK = """
cosmology.preset = "schmidt2019"
mock = { box = 300.0, redshifts = [1.0] }
tracers = { bias = { b1 = 1.2 }, nbar = 1e-3, noise = "poisson", cutoff = 0.1 }
"""
SMALL = [
    "tracers={ file = 'mock/tracers_z1.h5', box = 300.0, redshift = 1.0 }",
    "initial.file='mock/initial.h5'",
    "model={ cutoff = 0.1, lpt_order = 1, bias_order = 1, derivative_order = 0 }",
    "parameters.bao_scale={ normal = [1.0, 0.02] }",
    "sampler={ chains = 2, ess = 40, processes = 1, fields_every = 2 }",
]
KILLED = """
import os, signal, sys, urfeld
from urfeld.field.free import chains

def track(items, description):
    for item in items:
        if description == "Sampling" and item == 60:
            os.kill(os.getpid(), signal.SIGKILL)
        yield item

chains.CHECKPOINT_SECONDS = 0
urfeld.run_sample(*sys.argv[1:3], sys.argv[3:], track=track)
"""


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sample")
    (folder / "mock.toml").write_text(MOCK)
    (folder / "halos.toml").write_text(CONFIG)
    urfeld.run_mock(folder / "mock.toml", folder / "mock")
    urfeld.run_sample(folder / "halos.toml", folder / "run", SMALL)
    return folder


@pytest.fixture
def sample(case, command, tmp_path):
    def run(*settings, flag=None):
        words = [f"--set={setting}" for setting in (*SMALL, *settings)] + [flag] * bool(flag)
        return command("sample", case / "halos.toml", "--out", tmp_path, *words)

    return run


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def outcome(folder):
    with h5py.File(folder / "fields.h5") as file:
        return [(folder / f"chain_{i}.txt").read_text() for i in (1, 2)], file["initial_variance"][...].tobytes()


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_run_opens_in_getdist_and_arviz(case):
    import arviz
    import getdist

    out, result = case / "run", urfeld.read_result(case / "run")
    assert result["converged"] and result["diagnostics"]["ess"] >= 40 and result["metrics"]["correlation"] > 0.7
    samples, posterior = (
        getdist.loadMCSamples(str(out / "chain"), no_cache=True),
        arviz.from_netcdf(out / "chains.nc").posterior,
    )
    for name in ("alpha", "sigma8", "bao_scale", "b1"):
        means = [samples.mean(name), float(posterior[name].mean())]
        assert means == pytest.approx([result["parameters"][name]["mean"]] * 2, rel=1e-6)
    assert samples.ranges.getLower("alpha") == 0.4
    assert (out / "report.html").read_text().count("<img") == 4
    mean, draw = (
        urfeld.read_mesh(out / "fields.h5", dataset="initial"),
        urfeld.read_mesh(out / "fields-000002.h5", dataset="initial_2"),
    )
    assert mean.box == 300 and mean.values.std() < draw.values.std() < 2.5 * mean.values.std()


@pytest.mark.long
def test_a_killed_run_in_two_processes_resumes_to_the_same_chains(case, sample, tmp_path):
    line = [sys.executable, "-c", KILLED, case / "halos.toml", tmp_path, *SMALL, "sampler.processes=2"]
    assert subprocess.run(line, env=os.environ, capture_output=True).returncode == -signal.SIGKILL
    assert not (tmp_path / "result.json").exists()
    status, _, error = sample()
    assert (status, "--resume" in error) == (2, True)
    assert sample(flag="--resume")[0] == 0
    assert outcome(tmp_path) == outcome(case / "run")


def test_an_unconverged_run_says_so_and_can_be_extended(case, sample, tmp_path):
    status, out, error = sample("sampler.max_gradients=1")
    assert (status, "Not converged" in error, "sigma8" in out) == (1, True, False)
    assert not urfeld.read_result(tmp_path)["converged"]
    assert sample(flag="--resume")[0] == 0
    assert outcome(tmp_path) == outcome(case / "run")
    assert sample("sampler.ess=150", flag="--resume")[0] == 0
    shorter, longer = (np.loadtxt(folder / "chain_1.txt") for folder in (case / "run", tmp_path))
    assert len(longer) > len(shorter) and (longer[: len(shorter)] == shorter).all()


def test_a_damaged_checkpoint_falls_back_to_the_one_before(case, sample, tmp_path):
    shutil.copytree(case / "run", tmp_path, dirs_exist_ok=True)
    last = max(tmp_path.glob("checkpoint-*"))
    content = bytearray(last.read_bytes())
    content[len(content) // 2] ^= 1
    last.write_bytes(content)
    status, _, error = sample(flag="--resume")
    assert (status, f"{last.name} was damaged" in error) == (0, True)
    assert outcome(tmp_path) == outcome(case / "run")
    for path in tmp_path.glob("checkpoint-*"):
        path.write_bytes(path.read_bytes()[:1000])
    status, _, error = sample(flag="--resume")
    assert (status, "every checkpoint" in error) == (2, True)


@pytest.mark.parametrize(
    ("setting", "flag", "message"),
    [
        ("sampler.seed=1", "--resume", "other seed"),
        ("model.k_max=0.09", "--resume", "other model"),
        ("parameters.b1=1.2", "--resume", "other priors"),
        ("cosmology.sigma8=0.8", "--resume", "other cosmology"),
        ("tracers.file='fewer.npy'", "--resume", "other tracers"),
        ("sampler.name='map'", "--resume", "--overwrite"),
        ("sampler.ess=50", None, "--overwrite"),
        ("parameters.b7=1", "--overwrite", "b7"),
        ("model.cutoff=[0.09, 0.1]", "--overwrite", "one cutoff"),
        ("sampler.chain=3", "--overwrite", "chains"),
    ],
)
def test_a_refused_run_changes_nothing(case, sample, tmp_path, setting, flag, message):
    np.save(case / "fewer.npy", urfeld.read_catalogue(case / "mock/tracers_z1.h5").positions[1:])
    shutil.copytree(case / "run", tmp_path, dirs_exist_ok=True)
    status, _, error = sample(setting, flag=flag)
    assert (status, message in error) == (2, True), error
    assert contents(tmp_path) == contents(case / "run")


def test_the_most_probable_field_gives_no_amplitude(case, command, tmp_path):
    shutil.copytree(case / "run", tmp_path, dirs_exist_ok=True)
    (tmp_path / "notes.txt").write_text("mine")
    status, out, _ = command(
        "sample", case / "mock/sample_z1.toml", "--out", tmp_path, "--overwrite", "--set", "sampler.name='map'"
    )
    result = urfeld.read_result(tmp_path)
    assert (status, result["parameters"], "no estimate of sigma8" in out) == (0, {}, True)
    assert result["metrics"]["correlation"] > 0.7
    assert sorted(contents(tmp_path)) == ["fields.h5", "notes.txt", "report.html", "result.json"]


def test_the_result_of_another_command_is_not_resumed_over(case, sample, tmp_path):
    shutil.copytree(case / "run", tmp_path, dirs_exist_ok=True)
    shutil.copy(ROOT / "tests/stored/result-1.json", tmp_path / "result.json")
    before = contents(tmp_path)
    assert sample(flag="--resume")[0] == 2
    assert contents(tmp_path) == before


def test_a_run_stored_in_format_1_opens_whole():
    stored = ROOT / "tests/stored"
    result, identity = urfeld.read_result(stored / "result-1-sample.json"), {"chains": 2, "sampler": "adjusted"}
    history = from_arrays(load_checkpoint(stored, identity)[0])
    assert history.rows[..., 0].mean() == pytest.approx(result["parameters"]["alpha"]["mean"])
    assert sum(chain.gradients for chain in history.chains) == result["diagnostics"]["gradients"]
    evolved = urfeld.read_mesh(stored / "fields-1.h5", dataset="evolved").values
    assert evolved == pytest.approx(history.moments[0, 1] / history.rounds, abs=1e-6)
