"""Limits, kills, full disks and runs that share a folder: python validation/stress.py ../shared [PART ...]

The inputs are the tiny configs of tests/stored. Every run is a process of its own. It needs Linux.
"""

import functools
import itertools
import json
import multiprocessing
import os
import resource
import shutil
import signal
import socket
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from checks import run_parts

import urfeld
from urfeld.app import cli
from urfeld.app.output import REPLACEMENT

STORED = Path(__file__).parents[1] / "tests/stored/0.4.0"
MEMORY, SECONDS = 8e9, 20  # of address space and of processor time, for a refusal
PATIENCE = 600  # seconds, after which a run is taken to hang
PROCESSES = multiprocessing.get_context("forkserver")  # so that the imports are paid once
PROCESSES.set_forkserver_preload(  # without BlackJAX, whose import starts JAX's threads
    [f"urfeld.app.{name}" for name in ("field_run", "mock_run", "fit_run", "measure_run", "train_run", "scan.run")]
)
FIELD = """cosmology.preset = "schmidt2019"
tracers.file = "big/tracers_z1.h5"
initial.file = "big/initial.h5"
model = { cutoff = 0.1, lpt_order = 1, bias_order = 1 }
estimator.bootstrap = 0
"""
TRACERS = """cosmology.preset = "schmidt2019"
mock = { box = 400.0, redshifts = [1.0] }
tracers = { bias = { b1 = 1.2 }, nbar = 5e-4, noise = "poisson", cutoff = 0.1 }
"""
LINES = {
    **{name: f"{name} {name}.toml" for name in ("field", "sample", "mock", "train", "fit", "theory")},
    "tracers": "mock tracers.toml",
    "quadrature": "theory theory.toml --set model.loops=quadrature",
    "hybrid": "theory hybrid.toml",
    "scan": "scan scan.toml --workers 2 --set scan.data.k_max=[0.15,0.2]",
    "measure": "measure big/tracers_z1.h5",
}
# What tells the second run of a command from the first, and the flag with which it goes on after a failure.
SECOND = {
    "measure": ("--mesh 64 --bispectrum 0.1", "--overwrite"),
    "fit": ("--set sampler.seed=1", "--overwrite"),
    "field": ("--set likelihood.noise_order=0", "--overwrite"),
    "mock": ("--set initial.seed=1 --set halos.min_members=2", "--resume"),
    "scan": ("--set sampler.seed=1", "--resume"),
    "sample": ("--set sampler.seed=1 --set sampler.processes=2", "--resume"),
    "train": ("--set training.seed=1", "--resume"),
}
BILLION = 10**9
PAST_LIMITS = {
    "field": [
        *(f"model.{key}={BILLION}" for key in ("particles", "mesh", "lpt_order", "bias_order", "derivative_order")),
        "model.particles=4096", "model.mesh=4096", "model.lpt_order=9", "model.bias_order=5", "model.cutoff=50",
        "model.derivative_order=3", "model.cutoff=1e300", "model.cutoff=1e-300", "model.k_max=1e9",
        f"model={{gravity='pm',steps={BILLION}}}", f"estimator.bootstrap={BILLION}", "likelihood.noise_order=6",
        f"model.cutoff={[0.1 + i / 1e4 for i in range(201)]}", "tracers.box=1e12", "tracers.redshift=1e9",
        "tracers.others=[" + "{file='big/tracers_z1.h5'}," * 8 + "]", "tracers.mask='huge.h5'",
        "initial.file='huge.h5'", "parameters.omega_c={uniform=[1e-9,1e9]}",
        "parameters.bao_scale={uniform=[1e-6,1e6]}",
    ],
    "sample": [
        *(f"sampler.{key}={BILLION}" for key in ("chains", "ess", "processes")), "sampler.ess=10001",
        "sampler.chains=65", "model.cutoff=5", "model.cutoff=1e300", "model.particles=4096", "model.mesh=4096",
        f"sampler.max_gradients={10**13}", f"model={{gravity='pm',steps={BILLION}}}",
    ],
    "mock": [
        *(f"gravity.{key}={BILLION}" for key in ("particles", "mesh_factor", "steps", "lpt_order")),
        "gravity.particles=4096", "gravity.steps=1001", "gravity.start=1e300", "mock.box=1e300", "mock.box=1e-300",
        "mock.box=1e7", "mock.box=1e-3", f"mock.redshifts={[i / 100 for i in range(101)]}", "galaxies.nbar=1e9",
        "initial.f_NL=1e5", "halos.b=100", "initial.file='huge.h5'",
    ],
    "tracers": [
        "output.mesh=4096", f"output.mesh={BILLION}", "tracers.nbar=1e9", "tracers.nbar=1e300", "tracers.cutoff=50",
        "mock.box=1e6", "mock.box=1e300", "mock.redshifts=[1e300]",
    ],
    "train": [
        *(f"training.{key}={BILLION}" for key in ("particles", "pairs", "checks", "k_max")),
        "training.particles=2048", "training.k_max=1e-9", "ranges.redshift=[0,11]", "ranges.h=[0.01,100]",
    ],
    "fit": [
        "data.k_max=1e9", "data.k_max=2.5", "data.box=1e9", "data.box=1e300", "data.box=1e5", "data.box=1e-9",
        "data.bin_edges={start=1,step=1e-9}", "data.bin_edges={start=1,step=1e9}", "sampler.ess=1e12",
        "data.redshift=1e9", "parameters.h={uniform=[1e-3,1e3]}", "data.covariance='huge.npy'",
        "data={file='many_bins.txt',shot_noise='included'}",
        "data.bispectrum={file='many_triangles.txt',k_max=0.2}", "model={name='hybrid',emulator='huge.npy'}",
    ],
    "theory": [
        f"data.k={{min=0.01,max=0.3,points={BILLION}}}", "data.k={min=0.01,max=0.3,step=1e-300}", "data.k=[1e9]",
        "data.k={min=0.01,max=0.3,points=100001}", "data.redshift=1e300", "parameters.b1=1e300",
    ],
    "quadrature": ["data.k={min=0.01,max=0.3,points=5001}"],
    "hybrid": ["data.k=[5.0]", "data.redshift=5", "cosmology.h=0.9"],
    "scan": [
        "scan={" + ",".join(f"parameters.{name}={list(range(count))}" for name, count in axes) + "}"
        for axes in ([("b2", 250), ("c0", 101)], [(name, 1000) for name in ("b1", "b2", "c0", "bG2")])
    ],
    "measure": [
        "--mesh 4098", "--mesh 4096", f"--mesh {BILLION}", "--mesh 2", "--k-step 1e-12", "--edges 0,1e9",
        "--bispectrum 1e9", "--bispectrum 0.5 --bispectrum-step 1e-9", "--bispectrum 1.2 --bispectrum-step 0.016",
        "--box 1e300", "--cross huge.h5",
    ],
}  # fmt: skip


def stop_at(function, count, wanted=lambda *_: True, how=signal.SIGKILL):
    """Send this process a signal just before the `count`-th `wanted` call of a function of os."""
    original, calls = getattr(os, function), itertools.count(1)

    def stopping(*arguments):
        if wanted(*arguments) and next(calls) == count:
            os.kill(os.getpid(), how)
        return original(*arguments)

    setattr(os, function, stopping)


def is_below(folder, descriptor):
    return Path(f"/proc/self/fd/{descriptor}").resolve().is_relative_to(folder)


def is_moved_to(folder, source, target):
    return Path(target).absolute().parent == folder != Path(source).absolute().parent


def cap(kind, size):
    resource.setrlimit(kind, (int(size),) * 2)


def cap_memory_and_time():
    cap(resource.RLIMIT_AS, MEMORY)
    cap(resource.RLIMIT_CPU, SECONDS)
    cap(resource.RLIMIT_CORE, 0)


def _main(words, folder, log, prepare):
    from urfeld.app import mock_stages

    os.setsid()  # by which its workers are known
    os.chdir(folder)
    with log.open("w") as stream:
        for descriptor in (1, 2):
            os.dup2(stream.fileno(), descriptor)
    mock_stages.CHECKPOINT_SECONDS, sys.argv = 0, ["urfeld", *words]
    if prepare:
        prepare()
    cli.main()


class Run:
    """A command, started in the folder of `inputs` once `prepare()` has been called in its process."""

    numbers = itertools.count()

    def __init__(self, line, out, *words, prepare=None):
        self.log = inputs() / f"log-{next(self.numbers)}"
        words = [*line.split(), *words, "--out", str(out)]
        self.process = PROCESSES.Process(target=_main, args=(words, inputs(), self.log, prepare))
        self.process.start()

    def wait(self):
        self.process.join(PATIENCE)
        self.process.kill()
        self.process.join()
        self.status, self.text = self.process.exitcode, self.log.read_text()
        self.last_line = (self.text.strip().splitlines() or [""])[-1][:230]
        return self

    def says(self, status, words="error: "):
        return self.status == status and words in self.text and "Traceback" not in self.text

    def orphans(self):
        """Those of its session that still live ten seconds after it. They are ended."""
        found = []
        for process in psutil.process_iter():
            try:
                found += [process] * (os.getsid(process.pid) == self.process.pid)
            except ProcessLookupError:
                continue
        alive = [each for each in psutil.wait_procs(found, 10)[1] if each.status() != psutil.STATUS_ZOMBIE]
        for process in alive:
            process.kill()
        return len(alive)


@functools.cache
def scratch():
    return tempfile.TemporaryDirectory()


@functools.cache
def inputs():
    import h5py

    folder = shutil.copytree(STORED, Path(scratch().name).resolve() / "inputs")
    (folder / "field.toml").write_text(FIELD)
    (folder / "tracers.toml").write_text(TRACERS)
    (folder / "hybrid.toml").write_text(
        (STORED / "theory.toml").read_text().replace("b1", "b1L") + "model.name='hybrid'"
    )
    triangles = (STORED.parent / "bispectrum-1.txt").read_text()
    (folder / "many_triangles.txt").write_text(triangles + triangles.splitlines(keepends=True)[-1] * 4000)
    urfeld.run_mock(folder / "tracers.toml", folder / "big")
    with h5py.File(folder / "huge.h5", "w") as file:  # neither takes room on the disk
        file.create_dataset("delta", (4096,) * 3, "f4", chunks=True)
    np.lib.format.open_memmap(folder / "huge.npy", "w+", "f4", (25_000, 25_000))
    np.savetxt(folder / "many_bins.txt", np.c_[np.linspace(0.01, 0.19, 10_001), np.full(10_001, 1e4)])
    return folder


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


def outcome(folder):
    """What does not depend on where a run was interrupted."""
    found = {name: data for name, data in contents(folder).items() if not name.startswith(("checkpoint", "report"))}
    if b'"command": "scan"' in found.get("result.json", b""):  # it counts the fits that were kept
        found["result.json"] = json.loads(found["result.json"]) | {"diagnostics": None}
    return found


def litter(folder):
    return [path.name for pattern in (".*", REPLACEMENT) for path in folder.rglob(pattern)]


def limits(shared):
    for name, settings in PAST_LIMITS.items():
        for setting in settings:
            words, out = setting.split() if name == "measure" else ["--set", setting], inputs() / "refused"
            run = Run(LINES[name], out, *words, prepare=cap_memory_and_time).wait()
            yield f"{name} {setting[:50]}: {run.status}, {run.last_line}", run.says(2) and not out.exists()
            shutil.rmtree(out, ignore_errors=True)


def interrupted(name):
    """A finished run is overwritten by one that meets a full disk twice and is killed twice."""
    (change, going_on), out, unbroken = SECOND[name], inputs() / f"{name}-out", inputs() / f"{name}-unbroken"
    line, mark = f"{LINES[name]} {change}", "power.txt" if name == "measure" else "result.json"
    if name == "train":
        shutil.copytree(STORED / name, out)
    else:
        Run(LINES[name], out, *["--mesh", "32"] * (name == "measure")).wait()
    status, earlier = Run(line, unbroken).wait().status, contents(out)
    yield "two unbroken runs differ", earlier[mark] != contents(unbroken)[mark]

    largest = max(map(len, contents(unbroken).values()))
    writing, moving = functools.partial(is_below, out), functools.partial(is_moved_to, out)
    for what, flag, expected, prepare in (
        ("a disk that is full at once", "--overwrite", 1, (cap, resource.RLIMIT_FSIZE, 4000)),
        ("a kill within a file", "--overwrite", -9, (stop_at, "fsync", 3 if going_on == "--resume" else 1, writing)),
        ("a disk that is full at the end", going_on, 1, (cap, resource.RLIMIT_FSIZE, 0.9 * largest)),
    ):
        run = Run(line, out, flag, prepare=functools.partial(*prepare)).wait()
        is_kept, orphans = earlier.items() <= contents(out).items(), run.orphans()
        is_clear = run.says(1, "free some space") and not list(out.rglob(".*")) if expected == 1 else run.status == -9
        yield (
            f"{what}: status {run.status}, earlier run kept: {is_kept}, {orphans} orphans. {run.last_line}",
            is_clear and is_kept and not orphans,
        )
    run = Run(line, out, going_on, prepare=functools.partial(stop_at, "replace", 2, moving)).wait()
    yield f"a kill between two renames leaves no {mark}", run.status == -9 and not (out / mark).exists()
    run, expected = Run(line, out, "--resume").wait(), outcome(unbroken)
    found = {key: data for key, data in outcome(out).items() if key in expected or not key.startswith("fits")}
    differing = sorted(key for key in found.keys() | expected.keys() if found.get(key) != expected.get(key))
    yield (
        f"--resume: status {run.status}, files unlike the unbroken run's: {differing}, litter: {litter(out)}",
        run.status == status and not differing and not litter(out),
    )


def one_folder(shared):
    """The first run is held still while it writes."""
    out = inputs() / "contested"
    pause = functools.partial(stop_at, "fsync", 1, functools.partial(is_below, out), signal.SIGSTOP)
    first = Run(LINES["mock"], out, prepare=pause)
    while first.process.is_alive() and psutil.Process(first.process.pid).status() != psutil.STATUS_STOPPED:
        time.sleep(0.1)
    for name in (*SECOND, "theory"):
        second = Run(LINES[name], out, "--overwrite").wait()
        yield f"{name}: {second.last_line}", second.says(2, "another run")
    ranks = among_two_hosts(out, "--resume")
    yield "both processes of a distributed run are refused", all(run.says(2, "another run") for run in ranks)
    os.kill(first.process.pid, signal.SIGCONT)
    yield "the first run ends well", first.wait().status == 0 and not litter(out)
    ranks = among_two_hosts(out, "--overwrite", "--set", "gravity.steps=5")
    steps = urfeld.read_result(out)["settings"]["gravity"]["steps"]
    yield "a distributed run replaces it", [run.status for run in ranks] == [0, 0] and steps == 5 and not litter(out)


def among_two_hosts(out, *words):
    with socket.create_server(("127.0.0.1", 0)) as server:
        line = f"{LINES['mock']} --distributed --processes 2 --coordinator 127.0.0.1:{server.getsockname()[1]}"
    return [run.wait() for run in [Run(line, out, *words, "--rank", rank) for rank in "01"]]


def use_cache(folder):
    os.environ["URFELD_CACHE"] = str(folder)


def one_cache(shared):
    line, folder = f"{LINES['fit']} --set parameters.h={{uniform=[0.66,0.68]}}", inputs()

    def started(out, cache):
        return Run(line, folder / out, prepare=functools.partial(use_cache, folder / cache))

    runs = [run.wait() for run in (started("a", "common"), started("b", "common"), started("alone", "own"))]
    runs.append(started("warm", "common").wait())
    yield (
        "two fits that fill one cache, and one that reads it, equal a fit with its own",
        all(run.status == 0 for run in runs)
        and all(outcome(folder / name) == outcome(folder / "alone") for name in ("a", "b", "warm"))
        and contents(folder / "common").keys() == contents(folder / "own").keys() != set()
        and not litter(folder / "common"),
    )


def stored(shared):
    """The runs that release 0.4.0 left unfinished."""
    theirs = urfeld.read_mesh(STORED / "mock/matter_z0.h5").values
    for name in ("mock-unfinished", "mock-unfinished-on-two-hosts"):
        run = Run(LINES["mock"], inputs() / name, "--resume").wait()
        error = abs(urfeld.read_mesh(inputs() / name / "matter_z0.h5").values - theirs).max() / theirs.max()
        yield f"{name}: the matter differs by {error:.1e} of its peak", error < 1e-3 and "afresh" not in run.text
    Run(LINES["sample"], inputs() / "sample", "--resume", "--set", "sampler.max_gradients=3400").wait()
    before, after = (np.loadtxt(at / "sample/chain_1.txt") for at in (STORED, inputs()))
    is_continued = len(after) > len(before) and np.allclose(after[: len(before)], before, 1e-6)
    yield f"sample: {len(before)} draws become {len(after)}", is_continued and np.isfinite(after).all()
    for name in ("result.json", "emulator.npz"):
        (inputs() / "train" / name).unlink()
    Run(LINES["train"], inputs() / "train", "--resume").wait()
    ours, theirs = (urfeld.read_result(at / "train")["metrics"]["held_out_error"] for at in (inputs(), STORED))
    yield f"train: a held-out error of {ours:.4%}, where it was {theirs:.4%}", abs(ours / theirs - 1) < 0.01


def part_for(name):
    def part(shared):
        return interrupted(name)

    part.__name__ = name
    return part


if __name__ == "__main__":
    sys.exit(run_parts([limits, *map(part_for, SECOND), one_folder, one_cache, stored], *sys.argv[1:]))
