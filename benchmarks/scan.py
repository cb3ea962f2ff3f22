"""The 256 fits of Figs. 9 and 10 against nautilus on ten of them: python benchmarks/scan.py [PART ...]"""

import csv
import os
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import psutil
from watch import command

import urfeld
from urfeld.app.scan.config import load_scan
from urfeld.workers import Workers

SCAN = ("scan", "--example", "flagship", "--study", "cosmology")


def by_nautilus(config):
    """Seconds of the sampler alone. It has our emulator, and the linear parameters integrated out."""
    likelihood = urfeld.spectrum_likelihood(config.read_data(), config.cosmology.build(), config.priors())
    start = time.perf_counter()
    samples = urfeld.Sampler("nautilus", ess=5000).run(likelihood.problem, likelihood.peaks)
    return time.perf_counter() - start, samples.mean[0], samples.sigma[0]


def nautilus(out):
    seconds, peak = command(*SCAN, "--out", out)
    print(f"256 fits and their report, with an empty cache: {seconds:.0f} s, {peak:.2f} GB", flush=True)
    with (out / "scan.csv").open() as stream:
        rows = list(csv.DictReader(stream))
    print(f"  the least effective size is {min(float(row['ess']) for row in rows):,.0f}")
    scan = load_scan(urfeld.example_config("flagship"), [])
    cases, chosen = scan.chosen_cases(["cosmology"]), np.random.default_rng(0).choice(256, 10, replace=False)
    with Workers(os.cpu_count()) as workers:
        found = dict(workers.as_finished([partial(by_nautilus, scan.config_of(cases[place])) for place in chosen]))
    times, means, sigmas = np.array([found[place] for place in range(10)]).T
    ours = np.array([[float(rows[place][key]) for key in ("h_mean", "h_sigma")] for place in chosen]).T
    print(f"nautilus on ten: {times.sum():.0f} s of one core, so {times.sum() / os.cpu_count():.0f} s on all")
    shift, ratio = max(abs(means - ours[0]) / sigmas), max(abs(ours[1] / sigmas - 1))
    print(f"  h differs by at most {shift:.2f} sigma, and its error by {ratio:.0%}")


def workers(out):
    """One sample's 32 fits, twice over, with as many cores as workers."""
    part = ("--set=studies.cosmology.samples='Model 3, z = 1.2'", "--set=scan.sampler.seed=[0, 1]", "--out", out)
    process, cores = psutil.Process(), psutil.Process().cpu_affinity()
    command(*SCAN, *part, "--set=scan.sampler.seed=0")  # fills the cache
    for count in (1, 2):
        process.cpu_affinity(cores[:count])
        print(f"{count} workers: {command(*SCAN, *part, '--workers', count)[0]:.1f} s", flush=True)
    process.cpu_affinity(cores)


def memory(out):
    part = (
        "scan",
        "--example",
        "flagship",
        "--study",
        "noisy",
        "--set=studies.noisy.models='both tied'",
        "--workers=1",
    )
    for seeds in (2, 32):
        peak = command(*part, f"--set=studies.noisy.data.noise_seed={list(range(seeds))}", "--out", out)[1]
        print(f"{32 * seeds} fits in one process: {1e3 * peak:.0f} MB", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["URFELD_CACHE"] = f"{scratch}/cache"
        for name in sys.argv[1:] or ("nautilus", "workers", "memory"):
            globals()[name](Path(scratch) / name)
