"""Whole runs of `urfeld field`, and `fit_field` from Python: python benchmarks/field.py SHARED

SHARED holds cases/ and data/. Times are also given in units of JaxPM's 128^3 gradient, timed here too.
"""

import multiprocessing
import statistics
import sys
import tempfile
import time
from pathlib import Path

import gradient
import numpy as np
from watch import command

import urfeld


def write_paper_size(folder):
    """The size of Schmidt et al. (2019): 2000 Mpc/h, a 512^3 initial field, 3 million unsorted tracers."""
    cosmology = urfeld.Cosmology.preset("schmidt2019")
    bias = {"b1": 1.0, "b_sigma2": 0.2}
    mock = urfeld.biased_mock(cosmology, box=2000.0, redshift=1.0, bias=bias, nbar=3.75e-4, noise="poisson", n=512)
    np.save(folder / "initial.npy", mock.initial.values)
    np.save(folder / "halos.npy", np.random.default_rng(0).permutation(mock.tracers.positions).astype(np.float32))
    (folder / "paper_size.toml").write_text(
        'cosmology.preset = "schmidt2019"\ninitial.file = "initial.npy"\nmodel.cutoff = 0.14\n'
        'tracers = { file = "halos.npy", box = 2000.0, redshift = 1.0 }\n'
    )


def main(shared, folder):
    unit = gradient.measure(["jaxpm"], 128)["jaxpm"]["time"]
    print(f"JaxPM's 128^3 gradient: {unit:.2f} s")
    writer = multiprocessing.get_context("spawn").Process(target=write_paper_size, args=(folder,))
    writer.start()
    writer.join()
    configs = [shared / f"cases/field_{name}.toml" for name in ("cola", "gadget", "paper")] + [
        folder / "paper_size.toml"
    ]
    for config in configs:
        cache = {name: str(folder / config.stem / name) for name in ("URFELD_CACHE", "NUMBA_CACHE_DIR")}
        first, *later = (command("field", config, "--out", folder / "out", environment=cache) for _ in range(4))
        seconds = statistics.median(run[0] for run in later)
        alpha = urfeld.read_result(folder / "out")["parameters"]["alpha"]
        print(
            f"{config.stem:13} first {first[0]:5.1f} s, later {seconds:5.1f} s = {seconds / unit:4.1f} gradients, "
            f"peak {max(run[1] for run in (first, *later)):.2f} GB, "
            f"alpha = {alpha['mean']:.4f} +- {alpha['sigma']:.4f}",
            flush=True,
        )

    halos = urfeld.read_catalogue(shared / "data/cola/halos_z0.npy", 1000.0)
    initial, times = urfeld.read_mesh(shared / "data/cola/linear_field.npy", 1000.0), []
    for _ in range(4):
        start = time.perf_counter()
        urfeld.fit_field(halos, initial, urfeld.Cosmology.preset("schmidt2019"), redshift=0.0)
        times.append(time.perf_counter() - start)
    print(f"fit_field on the cola halos: first {times[0]:.1f} s, later {statistics.median(times[1:]):.1f} s")


def redshift_space(shared):
    """The same halos and model, in turns."""
    config, free = shared / "cases/field_cola.toml", "parameters.f={uniform=[-0.5, 2]}"
    shifted = ["tracers.line_of_sight=z", "tracers.redshift_space=true", free]
    with tempfile.TemporaryDirectory() as out:
        times = [
            [command("field", config, "--out", out, *(f"--set={each}" for each in given))[0] for given in ([], shifted)]
            for _ in range(3)
        ]
    real, moved = np.median(times, axis=0)
    print(f"the command in redshift space, with f free: {moved:.1f} s against {real:.1f} s ({moved / real:.2f}x)")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(scratch))
    redshift_space(Path(sys.argv[1]))
