"""Gravity against JaxPM, halos against SciPy and kdcount, whole runs: python benchmarks/mocks.py [step fof commands]"""

import resource
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from steps import ALPHA, SPACING, displacements, evolved, jaxpm_step, urfeld_step
from watch import command

import urfeld


def medians(functions, rounds):
    """Each one's median time and its result. They take turns, after one call that compiles."""
    results, times = [function() for function in functions], []
    for function in functions * rounds:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return [statistics.median(times[index :: len(functions)]) for index in range(len(functions))], results


def one_step(n):
    moved = displacements(n)
    calls = [urfeld_step(moved), jaxpm_step(moved)]
    found, expected = np.array(calls[0]().velocity[0]), np.array(calls[1]()[1][..., 0]) * SPACING
    difference = np.std(found - expected) / np.std(found - ALPHA * moved[0])
    (first, second, finer), _ = medians([*calls, urfeld_step(moved, 2)], 9 if n < 200 else 3)
    print(
        f"{n}^3: {1e3 * first:.1f} ms against JaxPM's {1e3 * second:.1f} ms ({second / first:.1f}x), with forces that "
        f"differ by {difference:.0e}; {1e3 * finer:.1f} ms on a mesh twice as fine",
        flush=True,
    )


def step():
    for n in (64, 100, 128, 210, 256):
        one_step(n)


def one_set(name, positions, box, peers=("SciPy", "kdcount")):
    from kdcount import cluster, models
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components
    from scipy.spatial import KDTree

    length, wrapped = 0.2 * box / len(positions) ** (1 / 3), positions.astype(float) % box

    def scipy():
        pairs = KDTree(wrapped, boxsize=box).query_pairs(length, output_type="ndarray")
        graph = coo_array((np.ones(len(pairs), bool), pairs.T), (len(wrapped),) * 2)
        return np.bincount(connected_components(graph, directed=False)[1])

    codes = {
        "urfeld": lambda: urfeld.find_halos(positions, box, length).members,
        "kdcount": lambda: cluster.fof(models.dataset(wrapped, boxsize=box), length).length,
        "SciPy": scipy,
    }
    codes = {code: codes[code] for code in ("urfeld", *peers)}
    times, sizes = medians(list(codes.values()), 3)
    same = all(np.array_equal(np.sort(found[found >= 20])[::-1], sizes[0]) for found in sizes)
    ratios = (
        f"{code} {took:.2f} s ({took / times[0]:.1f}x)" for code, took in list(zip(codes, times, strict=True))[1:]
    )
    print(f"{name}: {times[0]:.3f} s;", ", ".join(ratios), f"; {len(sizes[0])} halos, the same: {same}", flush=True)


def fof():
    rng, (grid, positions) = np.random.default_rng(0), evolved(128, 0.0)
    one_set("128^3 particles at z = 0", positions, grid.box)
    one_set("the same, shuffled", rng.permutation(positions), grid.box)
    for count in (100_000, 2_000_000):
        centres = rng.uniform(0, 256, (count // 200, 3))
        clumps = np.repeat(centres, 100, axis=0) + rng.normal(0, 60 / count ** (1 / 3), (count // 2, 3))
        points = rng.permutation(np.concatenate([clumps, rng.uniform(0, 256, (count // 2, 3))]))
        one_set(f"{count:,} points, half of them in clumps", points.astype(np.float32), 256.0)
    for count, peers in ((200_000, ["kdcount"]), (2_000_000, [])):  # SciPy's pairs would not fit in memory
        one_set(f"{count:,} points in one clump", rng.normal(0, 1, (count, 3)).astype(np.float32), 256.0, peers)


def commands():
    runs = {
        "64^3": "mock.box = 250.0\ngravity.particles = 64",
        "128^3": "mock.box = 500.0",
        "210^3, galaxies": "mock.box = 500.0\ngravity.particles = 210\ngalaxies.nbar = 1e-4",
        "bias and noise": "mock.box = 1000.0\ntracers = { nbar = 1e-3, bias = { b1 = 2.0 } }",
        "384^3": "mock = { box = 1000.0, redshifts = [1.0, 0.0] }\ngravity = { particles = 384, steps = 12 }",
    }
    with tempfile.TemporaryDirectory() as scratch:
        config = Path(scratch) / "mock.toml"
        for name, text in runs.items():
            config.write_text(f'cosmology.preset = "schmidt2019"\n{text}')
            for _ in range(1 if name.startswith("384") else 2):
                before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
                seconds, peak = command("mock", config, "--out", Path(scratch) / "out")
            used = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
            print(f"{name}: {seconds:.1f} s, {used:.0f} CPU-seconds, {peak:.2f} GB", flush=True)


if __name__ == "__main__":
    for part in sys.argv[1:] or ["step", "fof", "commands"]:
        {"step": step, "fof": fof, "commands": commands}[part]()
