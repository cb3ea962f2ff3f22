import ast
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import urfeld

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
LAYERS = [
    "errors",
    "progress",
    "machine",
    "workers",
    "store",
    "interpolation",
    "cosmology",
    "mesh",
    "inference",
    "gravity",
    "bias",
    "measure",
    "mocks",
    "spectrum",
    "field",
    "io",
    "app",
    "cobaya",
]


def test_a_folder_imports_only_from_those_before_it():
    for path in (ROOT / "src/urfeld").rglob("[!_]*.py"):
        own = path.relative_to(ROOT / "src/urfeld").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("urfeld."):
                assert LAYERS.index(node.module.split(".")[1]) <= LAYERS.index(own), (path, node.module)


def test_jax_is_imported_late_and_left_as_it_was():
    script = """
import sys, urfeld, urfeld.app.cli
urfeld.growth_factor(urfeld.Cosmology.preset("quijote"), 1.0), urfeld.ModeSet(100.0, 0.5).size, urfeld.linear_power
assert "jax" not in sys.modules
import jax
before = dict(jax.config.values)
for name in urfeld.__all__:
    getattr(urfeld, name)
assert before.items() <= jax.config.values.items()
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr == ""


def test_every_public_name_is_in_the_manual():
    manual = (ROOT / "docs/python.md").read_text()
    assert [name for name in urfeld.__all__ if f"`{name}" not in manual] == []


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda page: page.name
)
def test_the_python_examples_run(page):
    namespace = {}
    for block in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        exec(compile(block, page.name, "exec"), namespace)
    assert namespace["urfeld"] is urfeld


def test_the_example_config_runs(tmp_path):
    manual = (ROOT / "docs/field.md").read_text()
    folder = shutil.copytree(ROOT / "src/urfeld/app/data", tmp_path / "case")
    (folder / "halos.toml").write_text(re.search(r"```toml\n(.*?)```", manual, re.DOTALL)[1])
    command = re.search(r"```sh\n(urfeld field .*)\n", manual)[1]
    subprocess.run([sys.executable, "-m", *shlex.split(command)], cwd=folder, check=True)
    assert urfeld.read_result(folder / "run")["converged"]


def test_a_result_stored_in_format_1_opens_whole(tmp_path):
    result = urfeld.read_result(ROOT / "tests/stored/result-1.json")
    assert set(result["parameters"]["sigma8"]) == {"mean", "sigma", "best"}
    assert result["fits"][0]["cumulative"]["values"]["alpha"]
    (tmp_path / "result.json").write_text('{"format": "urfeld-result/99"}')
    with pytest.raises(urfeld.InputError, match="upgrade"):
        urfeld.read_result(tmp_path)


def test_the_other_stored_formats_open_whole():
    stored = ROOT / "tests/stored"
    fit, mock = (urfeld.read_result(stored / f"result-1-{command}.json") for command in ("fit", "mock"))
    assert fit["parameters"]["h"]["sigma"] > 0 and len(fit["k"]) == fit["metrics"]["n_bins"]
    halos, truth = urfeld.read_catalogue(stored / "mock-1-halos.h5", velocities=True), mock["outputs"][0]["halos"]
    assert (halos.box, halos.redshift, len(halos.mass), len(halos.velocities)) == (60, 0, *[truth["count"]] * 2)
    assert urfeld.read_mesh(stored / "mock-1-initial.h5").grid == urfeld.Grid(60.0, 16)
    assert urfeld.read_result(stored / "result-1-scan.json")["verdicts"][0]["holds"] == [0.15, 0.25]
    triangles = urfeld.read_bispectrum(stored / "bispectrum-1.txt")
    assert triangles.bins.box == 1000 and triangles.triangles[0] == 3798 and not triangles.subtracted
    spectrum = urfeld.read_spectrum(stored / "power-1.txt")
    expected = urfeld.measure_power(halos, urfeld.Grid(60.0, 32))
    assert spectrum.table["P"] == pytest.approx(expected.power, rel=1e-4)
    assert (spectrum.box, spectrum.redshift, spectrum.nbar) == pytest.approx((60, 0, truth["nbar"]))


def test_runs_that_share_a_cache_entry_leave_it_whole(tmp_path):
    script = """
import numpy as np
from urfeld.store.cache import cached_arrays
for key in range(40):
    assert (cached_arrays("test-1", {"key": key}, lambda: {"a": np.full(10**5, key)})["a"] == key).all()
"""
    environment = os.environ | {"URFELD_CACHE": str(tmp_path)}
    runs = [subprocess.Popen([sys.executable, "-c", script], env=environment) for _ in range(3)]
    assert [run.wait() for run in runs] == [0, 0, 0]
    assert sorted(np.load(path)["a"].mean() for path in tmp_path.glob("test-1/*")) == list(range(40))
