"""The loops against FAST-PT, and whole fits against nautilus: python benchmarks/spectrum.py SHARED"""

import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import fastpt
import numpy as np
from scipy.interpolate import CubicSpline
from watch import command

import urfeld
from urfeld.app.config import load_config
from urfeld.app.fit_config import FitConfig

FLAGSHIP = urfeld.Cosmology.preset("pezzotta2024")


def timed(function, *arguments, **options):
    start = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start, result


def loops(shared, size, low, high):
    """Both codes take and give `size` points, and each call has another spectrum. Errors are without resummation."""
    table, reference = (np.loadtxt(shared / f"reference/{name}.txt") for name in ("linear_camb", "loops_z0_quadrature"))
    k = np.geomspace(low, high, size)
    power = urfeld.LinearPower(table[:, 0], table[:, 1])(k)
    ours, theirs = urfeld.OneLoop(k, k, FLAGSHIP), fastpt.FASTPT(k, n_pad=size // 2)
    inputs = [power * k ** (1e-5 * call) for call in range(1, 601)]
    times = [[], []]
    for batch in np.split(np.array(inputs), 6):
        times[0] += [timed(ours.terms, p)[0] for p in batch]
        times[1] += [timed(theirs.one_loop_dd_bias_b3nl, p, C_window=0.75)[0] for p in batch]
    first, second = map(statistics.median, times)

    plain = urfeld.OneLoop(k, k, FLAGSHIP, wiggles="none").terms(power)
    peer = theirs.one_loop_dd_bias_b3nl(power, C_window=0.75)
    expected = [reference[:, 2] + reference[:, 3], reference[:, 4], reference[:, 7], reference[:, 8], reference[:, 9]]
    found = (
        [plain[name] for name in ("b1b1", "b1b2", "b1bGamma3", "b2b2", "b2bG2")],
        [peer[0], peer[2], -6 * peer[8], (peer[3] - 2 * peer[7]) / 4, peer[5] - 2 / 3 * peer[3]],
    )
    sizes = [np.convolve(abs(values), np.ones(3) / 3, "same") for values in expected]
    errors = [np.max(abs(CubicSpline(k, terms, axis=1)(reference[:, 0]) - expected) / sizes, axis=1) for terms in found]
    print(
        f"{size} points from {low:g} to {high:g}: {1e6 * first:.0f} us against FAST-PT's {1e6 * second:.0f} us "
        f"({second / first:.1f}x); errors of b1b1, b1b2, b1bGamma3, b2b2, b2bG2:",
        " against ".join(" ".join(f"{error:.0e}" for error in row) for row in errors),
        flush=True,
    )


def fits(shared, folder):
    os.environ["URFELD_CACHE"] = str(folder / "cache")
    ring, out = shared / "cases/fit_ring.toml", ("--out", folder / "out")
    runs = {
        "fit_ring": ("fit", ring),
        "fit_abacus": ("fit", shared / "cases/fit_abacus.toml"),
        "fit_abacus, k_max = 0.05": ("fit", shared / "cases/fit_abacus.toml", "--set=data.k_max=0.05"),
        "fit_ring, size 100,000": ("fit", ring, "--set=sampler.ess=1e5"),
        "theory_flagship": ("theory", shared / "cases/theory_flagship.toml"),
    }
    seconds = {}
    for name, arguments in runs.items():
        before = len(list(folder.glob("cache/camb-*/*")))
        first, *later = (command(*arguments, *out) for _ in range(6))
        seconds[name], calls = (
            statistics.median(run[0] for run in later),
            len(list(folder.glob("cache/camb-*/*"))) - before,
        )
        peak = max(run[1] for run in (first, *later))
        print(
            f"{name}: first {first[0]:.1f} s with {calls} CAMB calls, later {seconds[name]:.2f} s, {peak:.2f} GB",
            flush=True,
        )

    data = load_config(ring, FitConfig).read_data()
    in_python = statistics.median(timed(urfeld.fit_spectrum, data, FLAGSHIP)[0] for _ in range(5))
    print(f"fit_spectrum on fit_ring: {in_python:.2f} s")
    likelihood = urfeld.spectrum_likelihood(data, FLAGSHIP)
    took, samples = timed(urfeld.Sampler("nautilus").run, likelihood.problem, likelihood.peaks)
    print(
        f"nautilus alone, on the marginalised likelihood: {took:.1f} s for size {samples.ess:,.0f} from "
        f"{samples.diagnostics['calls']:,} calls; {took / seconds['fit_ring']:.1f}x the whole command"
    )


if __name__ == "__main__":
    for grid in ((512, 1e-5, 100), (512, 1e-4, 10), (300, 1e-4, 10), (2000, 1e-5, 100)):
        loops(Path(sys.argv[1]), *grid)
    with tempfile.TemporaryDirectory() as scratch:
        fits(Path(sys.argv[1]), Path(scratch))
