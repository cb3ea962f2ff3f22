"""Value and gradient of a loss on the 2LPT + CIC density in float32: python benchmarks/gradient.py [N ...]

Times urfeld, JaxPM, and pmwd where it can be imported. Each runs in a process of its own, so that peak memory
is its own, and the codes take turns, so that a drift of the machine falls on all alike.
"""

import importlib.util
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

BOX, ROUNDS = 1000.0, 3


def urfeld_density(n):
    import urfeld

    return lambda linear: urfeld.lpt_density(linear, urfeld.Grid(BOX, n), order=2, window="cic")


def pmwd_density(n):
    import jax.numpy as jnp
    import pmwd

    settings = pmwd.Configuration(BOX / n, (n, n, n), mesh_shape=1, a_start=1.0, lpt_order=2)
    cosmology = pmwd.boltzmann(pmwd.SimpleLCDM(settings), settings)
    scale = settings.ptcl_cell_vol / float(pmwd.growth(1.0, cosmology, settings))

    def density(linear):
        particles, _ = pmwd.lpt(jnp.fft.rfftn(linear) * scale, cosmology, settings)
        return pmwd.scatter(particles, settings) - 1

    return density


def jaxpm_density(n):
    import jax.numpy as jnp
    import jax_cosmo
    from jaxpm.painting import cic_paint
    from jaxpm.pm import lpt

    lattice = jnp.stack(jnp.meshgrid(*[jnp.arange(n, dtype=jnp.float32)] * 3, indexing="ij"), axis=-1)

    def density(linear):
        displacement, _, _ = lpt(jax_cosmo.Planck15(), linear, particles=lattice, a=1.0, order=2)
        return cic_paint(jnp.zeros((n, n, n)), lattice + displacement) - 1

    return density


CODES = {"urfeld": urfeld_density, "pmwd": pmwd_density, "jaxpm": jaxpm_density}


def peak_memory():
    """GB. Unlike getrusage, this does not count the parent's memory before the exec."""
    return (
        next(int(line.split()[1]) for line in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in line)
        * 1024e-9
    )


def work(code, path):
    import jax

    linear = jax.numpy.asarray(np.load(path))
    density = CODES[code](len(linear))
    step = jax.jit(jax.value_and_grad(lambda field: (density(field) ** 2).mean()))
    times = []
    while len(times) < 4 or sum(times[1:]) < 3:
        start = time.perf_counter()
        loss = float(jax.block_until_ready(step(linear))[0])
        times.append(time.perf_counter() - start)
    print(json.dumps({"first": times[0], "times": times[1:], "memory": peak_memory(), "loss": loss}))


def measure(codes, n):
    """For each code: the median time [s] over all rounds, the first call's, the peak memory and the loss."""
    import urfeld

    runs = {code: [] for code in codes}
    with tempfile.TemporaryDirectory() as folder:
        power, path = urfeld.linear_power(urfeld.Cosmology.preset("schmidt2019"), 1.0), f"{folder}/linear.npy"
        np.save(path, urfeld.gaussian_field(power, urfeld.Grid(BOX, n)))
        for code in codes * ROUNDS:
            output = subprocess.check_output([sys.executable, __file__, "--work", code, path], text=True)
            runs[code].append(json.loads(output.splitlines()[-1]))
    return {
        code: {"time": statistics.median(t for run in found for t in run["times"])}
        | {key: statistics.median(run[key] for run in found) for key in ("first", "memory", "loss")}
        for code, found in runs.items()
    }


def main(sizes):
    codes = [code for code in CODES if code != "pmwd" or importlib.util.find_spec(code)]
    print(f"{'n':>4} {'code':7} {'time [ms]':>10} {'/ urfeld':>9} {'first [s]':>10} {'peak [GB]':>10} {'loss':>8}")
    for n in sizes:
        results = measure(codes, n)
        for code, found in results.items():
            print(
                f"{n:4} {code:7} {1e3 * found['time']:10.1f} {found['time'] / results['urfeld']['time']:9.1f} "
                f"{found['first']:10.2f} {found['memory']:10.2f} {found['loss']:8.4f}",
                flush=True,
            )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--work"]:
        work(*sys.argv[2:])
    else:
        main([int(n) for n in sys.argv[1:]] or [64, 128, 256])
