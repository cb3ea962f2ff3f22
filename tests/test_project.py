import ast
import importlib.util
import os
import pkgutil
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
SOURCE = ROOT / "src/urfeld"


def table_rows(page, heading):
    """The cells of the first table under a heading of the manual."""
    table = re.search(r"(^\|.*\n)+", (ROOT / "docs" / page).read_text().split(f"# {heading}\n")[1], re.MULTILINE)[0]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()[2:]]


def in_code(text):
    return re.findall(r"`([^`]+)`", text)


LAYERS = [name.rstrip("/") for row in table_rows("architecture.md", "Layers") for name in in_code(row[0])]


def imported_modules(code, package):
    """At any depth of the `code`, and also where a module is named by a string."""
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{parent}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Call) and re.search("import_module|__import__", ast.unparse(node.func)):
            yield from (argument.value for argument in node.args[:1] if isinstance(argument, ast.Constant))


def imports_from_below(code, path):
    """For a file at `path` within the package. The package's own namespace reaches as far down as `app`."""

    def depth(module):
        folder = [*module.split("."), ""][1]
        return LAYERS.index(folder if folder in LAYERS else "app")

    own, package = LAYERS.index(path.parts[0].removesuffix(".py")), ".".join(("urfeld", *path.parent.parts))
    return [name for name in imported_modules(code, package) if name.split(".")[0] == "urfeld" and depth(name) > own]


def test_a_folder_imports_only_from_those_before_it():
    files = {path.relative_to(SOURCE) for path in SOURCE.rglob("*.py")} - {Path("__init__.py"), Path("__main__.py")}
    assert {path.parts[0].removesuffix(".py") for path in files} == set(LAYERS)
    assert [(path, name) for path in files for name in imports_from_below((SOURCE / path).read_text(), path)] == []


@pytest.mark.parametrize(
    "line",
    [
        "from urfeld.field.fit import fit_field",
        "import urfeld.field.fit",
        "from urfeld import field",
        "from urfeld import fit_field",
        "import urfeld",
        "from ..field import fit",
        "importlib.import_module('urfeld.field.fit')",
    ],
)
def test_the_layers_check_sees_each_way_to_import(line):
    lazy = f"def late():\n    {line}"
    assert imports_from_below(lazy, Path("mesh/grid.py")) and not imports_from_below(lazy, Path("app/cli.py"))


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


def test_the_manual_lists_the_public_names():
    listed = [name for row in table_rows("python.md", "The Python interface") for name in in_code(row[1])]
    assert sorted(listed) == sorted([*urfeld.__all__, "urfeld.cobaya"])


def test_every_public_name_has_a_docstring():
    """From the source, since a dataclass makes up a docstring where it has none."""
    missing = []
    for module, names in urfeld._PUBLIC.items():
        tree = ast.parse((SOURCE / f"{module.replace('.', '/')}.py").read_text())
        defined = {node.name: node for node in tree.body if hasattr(node, "name")}
        missing += [name for name in names if not ast.get_docstring(defined[name])]
    assert missing == []


def equation_numbers(text):
    """Such as "1, 3-5" or "A.1-A.3"."""
    for part in text.split(", "):
        section, first, last = re.fullmatch(r"(\w\.|)(\d+)(?:-\1(\d+))?", part).groups()
        yield from (f"{section}{number}" for number in range(int(first), int(last or first) + 1))


@pytest.mark.parametrize(
    ("paper", "numbers"),
    [
        (
            "The field level",
            "1.1-1.10, 2.1-2.7, 3.1-3.2, 3.5-3.26, 4.1-4.18, 5.1-5.7, 6.1-6.7, A.1-A.5, B.1-B.10, C.1-C.10, D.1-D.4",
        ),
        ("The power spectrum", "1-71"),
    ],
)
def test_each_equation_is_mapped_once_to_code_that_exists(paper, numbers):
    rows = table_rows("equations.md", paper)
    assert sorted(equation_numbers(", ".join(row[0] for row in rows))) == sorted(equation_numbers(numbers))
    for number, _, code, note in rows:
        assert [pkgutil.resolve_name(f"urfeld.{name}") for name in in_code(code)] or note, number


def test_the_validation_page_has_every_script_and_names_real_checks():
    scripts = {in_code(row[2])[0]: in_code(row[3]) for row in table_rows("validation.md", "Validation")}
    for path in set(ROOT.glob("validation/*.py")) - {ROOT / "validation/checks.py"}:
        assert [part for part in scripts[path.name] if f"\ndef {part}(" not in path.read_text()] == []
    for row in table_rows("validation.md", "In the tests"):
        assert all((ROOT / "tests" / name).exists() for name in in_code(row[2]))


def test_the_manual_builds_with_whole_links_and_fetches_nothing(tmp_path):
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "--strict", "-d", tmp_path], cwd=ROOT, check=True)
    for page in PAGES[1:]:
        html = (tmp_path / f"{page.stem}.html").read_text()
        assert not re.search(r'<(script|link|img)[^>]*="(https?:)?//', html)
        assert not re.search(r"```|\|---", html), f"a code block or a table of {page.name} stayed text"


def test_the_readme_links_to_every_page_and_to_nothing_missing():
    links = re.findall(r"\]\((?!https:)([^)#]+)#?([^)]*)\)", PAGES[0].read_text())
    assert set(PAGES[1:]) <= {ROOT / file for file, _ in links}
    for file, anchor in links:
        assert (ROOT / file).exists()
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in (ROOT / file).read_text().lower()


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
