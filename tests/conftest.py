import os
import sys
from pathlib import Path

import numpy as np
import pytest

import urfeld
from urfeld.app import cli
from urfeld.mesh import backend


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["URFELD_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).parents[2] / "shared"
    if not (folder / "data/cola").is_dir():
        pytest.skip("the simulations and reference tables in ../shared are absent")
    return folder


@pytest.fixture(scope="session")
def cosmology():
    return urfeld.Cosmology.preset("schmidt2019")


@pytest.fixture(scope="session")
def power(cosmology):
    return urfeld.linear_power(cosmology)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=["cpu", "accelerator"])
def platform(request, monkeypatch):
    """Runs a test on the CPU's own paths, and again on those that a GPU takes."""
    import jax

    if request.param == "cpu":
        yield
        return
    monkeypatch.setattr(backend, "on_cpu", lambda: False)
    jax.clear_caches()
    yield
    jax.clear_caches()


@pytest.fixture
def repeatable():
    """For a test that wants the same bits from two runs."""
    if not backend.on_cpu():
        pytest.skip("a GPU adds particles to a mesh in no fixed order")


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs urfeld in this process, and gives its status, its output and its errors."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["urfeld", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, *capsys.readouterr()

    return run
