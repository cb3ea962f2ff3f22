"""What release 0.4.0 wrote from the configs in stored/0.4.0 still opens, and its unfinished runs go on.

Those files are never written again. A new version of a format gets a new folder beside them.
"""

import csv
import shutil
from dataclasses import asdict
from pathlib import Path

import h5py
import numpy as np
import pytest

import urfeld
from urfeld.app.config import load_config
from urfeld.app.mock_checkpoint import load_state
from urfeld.app.mock_config import MockConfig
from urfeld.io.mocks import read_array
from urfeld.spectrum.hybrid.checks import table_4_errors
from urfeld.spectrum.hybrid.design import Training
from urfeld.store.checkpoints import load_checkpoint

STORED = Path(__file__).parent / "stored/0.4.0"


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(STORED, tmp_path / "copy")


def test_a_sample_run_is_resumed_from_its_checkpoint(copy, monkeypatch):
    """It has used up its gradients. validation/stress.py gives it more."""
    monkeypatch.setattr("urfeld.app.sample_report.sample_report", lambda *_: "")
    for path in copy.glob("sample/chain*"):
        path.unlink()
    result = urfeld.run_sample(copy / "sample.toml", copy / "sample", resume=True)
    assert result["diagnostics"]["gradients"] == 3391 and not any("damaged" in line for line in result["warnings"])
    for name in ("chain_1.txt", "chain_2.txt"):
        before, after = (np.loadtxt(folder / "sample" / name) for folder in (STORED, copy))
        np.testing.assert_allclose(after, before, rtol=1e-6)


def test_a_sample_runs_chains_and_fields_open():
    with h5py.File(STORED / "sample/chains.nc") as file:
        assert file["posterior/alpha"][1] == pytest.approx(np.loadtxt(STORED / "sample/chain_2.txt")[:, 2])
    field = urfeld.read_mesh(STORED / "sample/fields-000001.h5", dataset="evolved_2")
    assert field.box == 200 and field.values.std() > 0


def test_a_mocks_checkpoint_opens_and_belongs_to_its_config():
    """validation/stress.py goes on from it."""
    folder, settings = STORED / "mock-unfinished", load_config(STORED / "mock.toml", MockConfig).settings()
    step, state = load_state(folder, 16)
    assert step == 2 and (np.asarray(state.velocity[2]) == read_array(folder / "checkpoint.h5", "velocity_z")).all()
    assert settings == urfeld.read_result(STORED / "mock")["settings"]


def test_a_mocks_checkpoint_from_two_hosts_opens():
    folder = STORED / "mock-unfinished-on-two-hosts"
    step, state = load_state(folder, 16)
    halves = [read_array(folder / f"checkpoint-1-{host}.h5", f"velocity_z_{8 * host}") for host in (0, 1)]
    assert step == 1 and (np.asarray(state.velocity[2]) == np.concatenate(halves)).all()


def test_a_mocks_galaxies_open_with_their_spectrum():
    truth = urfeld.read_result(STORED / "mock")["outputs"][0]["galaxies"]
    galaxies = urfeld.read_catalogue(STORED / "mock/galaxies_z0.h5", velocities=True)
    assert (galaxies.box, galaxies.redshift, len(galaxies.velocities)) == (40, 0, truth["count"])
    assert urfeld.read_spectrum(STORED / "mock/power_z0.txt").nbar == pytest.approx(truth["nbar"])


def test_a_finished_training_is_known_again_with_its_emulator_and_its_runs(copy):
    """validation/stress.py makes the emulator again from these runs."""
    result = urfeld.run_train(copy / "train.toml", copy / "train", resume=True)
    assert result == urfeld.read_result(STORED / "train")
    training = Training(result["settings"]["ranges"], **result["settings"]["training"])
    assert len(load_checkpoint(STORED / "train", asdict(training))[0]) == 21
    errors = table_4_errors(urfeld.hybrid_emulator(STORED / "train/emulator.npz"), training.k_max)
    assert np.sqrt(np.mean(np.square(errors))) == pytest.approx(result["metrics"]["held_out_error"], rel=1e-3)


def test_a_finished_fit_is_known_again_and_getdist_opens_it(copy):
    import getdist

    result = urfeld.run_fit(copy / "fit.toml", copy / "fit", resume=True)
    assert result == urfeld.read_result(STORED / "fit")
    samples = getdist.loadMCSamples(str(copy / "fit/chain"), no_cache=True)
    assert samples.mean("b1") == pytest.approx(result["parameters"]["b1"]["mean"], rel=1e-3)


def test_a_scans_table_leads_to_its_fits():
    with (STORED / "scan/scan.csv").open(newline="", encoding="utf-8") as stream:
        (row,) = csv.DictReader(stream)
    assert urfeld.read_result(STORED / "scan" / row["fit"])["parameters"]["b1"]["mean"] == float(row["b1_mean"])
    assert urfeld.read_result(STORED / "scan")["diagnostics"]["fits"] == 1


def test_a_model_table_opens_as_a_spectrum():
    table = urfeld.read_spectrum(STORED / "theory/theory.txt").table
    assert np.column_stack([table["k"], table["P"]]) == pytest.approx(np.loadtxt(STORED / "theory/theory.txt")[:, :2])
