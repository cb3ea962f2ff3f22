"""Power spectra against abacusutils, text against Arrow, and the Euclid size: python benchmarks/measure.py [PART ...]

The parts are peer, text, commands and euclid; by default all run. The last writes 2.4 GB to the temporary folder.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from watch import command

import urfeld
from urfeld.machine import thread_count

BOX = 1000.0


def side_by_side(*jobs, rounds=5):
    """The median seconds of each job, run in turn after one round to warm up."""
    times = [[] for _ in jobs]
    for _ in range(rounds + 1):
        for job, own in zip(jobs, times, strict=True):
            start = time.perf_counter()
            job()
            own.append(time.perf_counter() - start)
    return [statistics.median(own[1:]) for own in times]


def points(count, clustered=False, seed=0):
    """Unsorted. Clustered ones lie in clumps whose richness is a power law, up to a tenth of them all."""
    generator = np.random.default_rng(seed)
    positions = generator.random((count, 3), np.float32) * np.float32(BOX)
    if clustered:
        clumps = (10 ** (5 * generator.random(count)) - 1).astype(int)
        positions = positions[clumps] + generator.standard_normal((count, 3), np.float32)
    return positions % np.float32(BOX) % np.float32(BOX)


def peer(_):
    from abacusnbody.analysis.power_spectrum import calc_power

    cases = [(10**7, 256, False), (10**7, 256, True), (10**5, 256, False), (10**7, 512, False), (3 * 10**6, 210, True)]
    for count, n, clustered in cases:
        positions, grid = points(count, clustered), urfeld.Grid(BOX, n)
        edges = grid.k_fundamental * (np.arange(n // 2) + 0.5)

        def ours(positions=positions, grid=grid, window="pcs"):
            return urfeld.measure_power(positions, grid, window)

        def theirs(positions=positions, n=n, edges=edges):
            return calc_power(positions, BOX, edges, nmesh=n, nthread=thread_count())

        first, second = side_by_side(ours, theirs)
        found, reference = ours(window="tsc"), theirs()
        difference = abs(found.power / reference["power"] - 1)[: n // 3].max()  # up to 2/3 of Nyquist
        print(
            f"{count:.0e} {'clustered' if clustered else 'uniform'} points on {n}^3: {first:.3f} s against "
            f"{second:.3f} s ({second / first:.1f}x); with TSC the same modes: "
            f"{np.array_equal(found.modes, reference['N_mode'])}, and the power within {difference:.0e}",
            flush=True,
        )


def text(folder):
    from pyarrow import csv

    table, path = np.column_stack([points(10**6), np.full(10**6, 1.234e13)]), folder / "halos.txt"
    spellings = {
        "commas": "%.5f,%.5f,%.5f,%.4e",
        "spaces": "%.5f %.5f %.5f %.4e",
        "aligned": "%11.5f %11.5f %11.5f %12.4e",
    }
    for name, spelling in spellings.items():
        np.savetxt(path, table, spelling)
        path.write_bytes(path.read_bytes() * 10)
        if name == "commas":
            (folder / "plain.csv").write_bytes(path.read_bytes())
        first, second = side_by_side(
            lambda: list(urfeld.open_catalogue(path, BOX).rows()),
            lambda: [
                c.to_numpy() for c in csv.read_csv(folder / "plain.csv", csv.ReadOptions(column_names=list("xyzm")))
            ],
        )
        (whole,) = side_by_side(lambda: urfeld.read_catalogue(path, BOX), rounds=3)
        print(f"1e7 rows, {name}: {first:.2f} s, and {whole:.2f} s checked and joined; Arrow on commas: {second:.2f} s")


def commands(folder):
    for count, options in ((10**4, "--mesh=64"), (10**7, "--mesh=256"), (10**7, "--mesh=256 --bispectrum=0.2")):
        np.save(folder / "points.npy", points(count))
        arguments = ("measure", folder / "points.npy", f"--box={BOX}", *options.split(), "--out", folder / "out")
        cache = {"NUMBA_CACHE_DIR": str(folder / f"numba {count} {options}")}
        first, *later = (command(*arguments, environment=cache) for _ in range(4))
        seconds = statistics.median(run[0] for run in later)
        print(f"{count:.0e} points, {options}: first {first[0]:.1f} s, later {seconds:.2f} s, {later[0][1]:.2f} GB")


def euclid(folder):
    # The first run also waits for a virtual machine's host to supply the memory.
    for count in (10**7, 5 * 10**7, 10**8, 2 * 10**8):
        with (folder / "points.npy").open("wb") as stream:
            np.lib.format.write_array_header_1_0(stream, {"descr": "<f4", "fortran_order": False, "shape": (count, 3)})
            for seed in range(count // 10**7):
                points(10**7, seed=seed).tofile(stream)
        seconds, peak = command(
            "measure", folder / "points.npy", f"--box={BOX}", "--mesh=1024", "--out", folder / "out"
        )
        table = np.loadtxt(folder / "out/power.txt")
        level = np.average(table[:340, 1], weights=table[:340, 2]) * count / BOX**3
        print(f"{count:.0e} points on 1024^3: {seconds:.1f} s, {peak:.1f} GB; P nbar = {level:.4f}", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (peer, text, commands, euclid)}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch))
