"""Installing as users do: python validation/install.py [PART ...]

PYTHONS lists the interpreters, by default this one. The parts that install on them need Linux's `unshare`.
"""

import contextlib
import os
import re
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from pathlib import Path

from checks import run_parts

PYTHONS = os.environ.get("PYTHONS", sys.executable).split()
# No network, and no privileges: root would write to read-only folders.
CONFINED = ["unshare", "--map-user=65534", "--net"]
HYBRID = """
cosmology.preset = "pezzotta2024"
data = { redshift = 0.9, k = [0.1, 0.2] }
model.name = "hybrid"
parameters.b1L = 1.0
"""
CHAIN = "import numpy, urfeld; x = numpy.arange(80.0).reshape(2, 40); urfeld.Chain({'h': x}, -x, (), {})"
USES = {
    "arviz": f"{CHAIN}.to_arviz()",
    "cobaya": "import urfeld.cobaya",
    "dask": """
import contextlib
from urfeld.workers import dask_cluster
address = "inproc://none"
with contextlib.suppress(ImportError):  # then the message must be urfeld's own
    import distributed
    cluster = distributed.LocalCluster(processes=False, dashboard_address=None)
    address = cluster.scheduler_address
with dask_cluster(address) as run:
    assert list(run([int])) == [(0, 0)]
""",
    "getdist": f"{CHAIN}.to_getdist()",
}
ONLY_RESOLVED = ("cuda", "cuda13", "bench")  # gigabytes, or for other codes' timings


def _run(folder, *command, **variables):
    """Outside the checkout, and with nothing that leads back to it or to the user's caches."""
    hidden = ("PYTHON", "URFELD_", "XDG_", "NUMBA_", "MPL")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(hidden)} | variables
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def _verdict(text, done, passed=True):
    passed = passed and done.returncode == 0
    return text + ("" if passed else f"\n{done.stdout[-1000:]}{done.stderr[-2000:]}"), passed


def _pip(python, *arguments):
    done = _run(None, python, "-m", "pip", "-q", *arguments)
    if done.returncode:
        sys.exit(done.stderr)


@contextlib.contextmanager
def _built(checkout):
    """A scratch folder, and the wheel."""
    with tempfile.TemporaryDirectory() as scratch:
        _pip(sys.executable, "wheel", "--no-deps", "--wheel-dir", scratch, checkout)
        yield Path(scratch), next(Path(scratch).glob("*.whl"))


@contextlib.contextmanager
def _installed(python, requirement):
    """A clean environment, with the newest dependencies."""
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run([python, "-m", "venv", scratch], check=True)
        _pip(Path(scratch, "bin/python"), "install", requirement)
        yield Path(scratch)


def _versions(environment):
    script = "import sys, jax, numba; print(sys.version.split()[0], jax.__version__, numba.__version__)"
    return "Python {}, JAX {}, Numba {}".format(*_run(environment, "bin/python", "-c", script).stdout.split())


def _confined_demo(environment):
    (home := environment / "home").mkdir()
    subprocess.run(["chmod", "-R", "a-w", environment], check=True)
    with tempfile.TemporaryDirectory() as out:
        is_read_only = _run(out, *CONFINED, "touch", home / "file").returncode != 0
        done = _run(out, *CONFINED, environment / "bin/urfeld", "demo", HOME=str(home))
    found = re.search(r"sigma8 = (\S+) .*", done.stdout)
    passed = is_read_only and found and abs(float(found[1]) / 0.85 - 1) < 0.02
    return _verdict(f"{_versions(environment)}; offline and read-only: {found and found[0]}", done, passed)


def wheel(checkout):
    """The quick part: the wheel is complete, and runs on this environment's dependencies."""
    with _built(checkout) as (scratch, built):
        files = (path for path in (checkout / "src/urfeld").rglob("*") if path.is_file())
        sources = {path.relative_to(checkout / "src").as_posix() for path in files if "__pycache__" not in path.parts}
        with zipfile.ZipFile(built) as archive:
            packed = {name for name in archive.namelist() if ".dist-info/" not in name}
        yield f"{built.name} has {len(packed)} files; missing or stray: {sorted(sources ^ packed)}", sources == packed

        site = scratch / "site"
        _pip(sys.executable, "install", "--no-deps", "--no-compile", "--target", site, built)
        done = _run(scratch, sys.executable, "-c", "import urfeld; print(urfeld.__file__)", PYTHONPATH=str(site))
        yield _verdict("it is imported in place of the checkout", done, done.stdout.startswith(str(site)))
        (scratch / "model.toml").write_text(HYBRID)
        for command in (
            ["info", site / "urfeld/app/data/halos.h5", "--box", "1000"],
            ["theory", "model.toml", "--out", "model"],
        ):
            done = _run(scratch, site / "bin/urfeld", *command, PYTHONPATH=str(site), URFELD_CACHE="cache")
            yield _verdict(f"urfeld {command[0]} runs on its data", done)


def starters(checkout):
    """Every starter config runs as it is printed, but for the sizes of the two longest runs."""
    small = "training={particles=32, pairs=2, checks=1, k_max=0.4}"
    short = "sampler={chains=2, ess=20, processes=1}"
    steps = {
        "mock": [],
        "field": [],
        "measure": ["halos.h5", "--out", "spectrum"],
        "fit": [],
        "scan": [],
        "theory": [],
        "sample": ["--set", short],
        "train": ["--set", small],
    }
    with tempfile.TemporaryDirectory() as scratch:
        for link, target in (("halos.h5", "mock/halos_z0.h5"), ("initial.h5", "mock/initial.h5")):
            Path(scratch, link).symlink_to(target)
        for name, arguments in steps.items():
            urfeld, source = [sys.executable, "-m", "urfeld", name], {"PYTHONPATH": str(checkout / "src")}
            if name != "measure":
                Path(scratch, f"{name}.toml").write_text(_run(scratch, *urfeld, "--starter", **source).stdout)
                arguments = [f"{name}.toml", "--out", name, *arguments]
            done = _run(scratch, *urfeld, *arguments, **source)
            yield _verdict(f"urfeld {name}\n{done.stdout.rstrip()}", done)


def from_wheel(checkout):
    with _built(checkout) as (_, built):
        for python in PYTHONS:
            with _installed(python, built) as environment:
                yield _confined_demo(environment)


def from_git(checkout):
    """Of the last commit."""
    for python in PYTHONS:
        with _installed(python, f"git+{checkout.as_uri()}") as environment:
            yield _confined_demo(environment)


def extras(checkout):
    offered = tomllib.loads((checkout / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    with _built(checkout) as (_, built):
        for python in PYTHONS:
            with _installed(python, built) as environment:
                title = _versions(environment).partition(",")[0]
                for extra, use in USES.items():
                    message = _run(environment, "bin/python", "-c", use).stderr.strip().rpartition("\n")[2]
                    yield f"{title} without {extra}: {message}", f"urfeld[{extra}]" in message
                for extra in sorted(offered, key=lambda name: name == "dev"):  # that one holds the others
                    dry = ["--dry-run"] * (extra in ONLY_RESOLVED)
                    done = _run(environment, "bin/pip", "install", "-q", *dry, f"{built}[{extra}]")
                    if extra in USES and done.returncode == 0:
                        done = _run(environment, *CONFINED, "bin/python", "-c", USES[extra])
                    what = "resolves" if dry else "installs and works" if extra in USES else "installs"
                    yield _verdict(f"{title}: {extra} {what}", done)


if __name__ == "__main__":
    sys.exit(run_parts([wheel, starters, from_wheel, from_git, extras], Path(__file__).parents[1], *sys.argv[1:]))
