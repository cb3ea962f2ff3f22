"""The gradient and a particle-mesh step on JAX's first device: python benchmarks/gpu.py [N ...]

Each is checked against the CPU, and timed beside JaxPM, pmwd where it can be imported, and the floor that the memory's
bandwidth sets. The floor reads and writes each float32 grid once for every FFT, assignment and read-out. Each code has
a process of its own, since pmwd switches JAX to float64.
"""

import functools
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import gradient
import jax
import numpy as np
import steps
from mocks import medians

import urfeld

FINE = "step, mesh twice as fine"
GRIDS_MOVED = {
    "gradient": 2 * (2 * 10 + 4),  # forward and back: ten FFTs, and three positions to one mesh
    "step": 8 + 3 + 3 + 12,  # a mesh that is written, transformed twice and read; positions, forces, and the state
    FINE: 8 * 8 + 3 + 3 + 12,
}
STEPS = {"urfeld": steps.urfeld_step, "pmwd": steps.pmwd_step, "jaxpm": steps.jaxpm_step}


def results(folder):
    grid = urfeld.Grid(gradient.BOX, 128)
    linear = urfeld.gaussian_field(urfeld.linear_power(steps.COSMOLOGY), grid)
    slope = jax.jit(jax.grad(lambda field: (urfeld.lpt_density(field, grid, window="pcs") ** 2).mean()))(linear / 2)
    density = urfeld.pm_density(linear, grid, steps.COSMOLOGY, stepping=urfeld.Stepping(3))
    np.savez(folder / jax.default_backend(), gradient=slope, density=density)


def prepare(folder, *sizes):
    """Writes the inputs, and gives the platform, the device and its bytes a second in scaling 1 GB in place."""
    results(folder)
    for n in sizes:
        linear = urfeld.gaussian_field(urfeld.linear_power(steps.COSMOLOGY, 1.0), urfeld.Grid(gradient.BOX, int(n)))
        np.save(folder / f"linear{n}", linear)
        np.save(folder / f"moved{n}", steps.displacements(int(n)))
    halve = jax.jit(lambda values: values * 0.5, donate_argnums=0)
    scale = steps.stepper(
        lambda values: functools.reduce(lambda x, _: halve(x), range(10), values), jax.numpy.ones(2**28)
    )
    return jax.default_backend(), jax.devices()[0].device_kind, 10 * 2 * 2**30 / medians([scale], 5)[0][0]


def _task(name, code, folder, n):
    if name != "gradient":
        return STEPS[code](np.load(folder / f"moved{n}.npy"), *[2] * (name == FINE))
    linear, density = jax.numpy.asarray(np.load(folder / f"linear{n}.npy")), gradient.CODES[code](int(n))
    slope = jax.jit(jax.value_and_grad(lambda field: (density(field) ** 2).mean()))
    return lambda: jax.block_until_ready(slope(linear))


def times(folder, code, *sizes):
    """The median ms of each task and size that the code can do in the device's memory."""
    found = {}
    for n in sizes:
        for name in [name for name in GRIDS_MOVED if (name, code) != (FINE, "jaxpm")]:
            try:
                found[f"{name} {n}"] = 1e3 * medians([_task(name, code, folder, n)], 15)[0][0]
            except jax.errors.JaxRuntimeError as error:
                if "RESOURCE_EXHAUSTED" not in str(error):
                    raise
    return found


def _in_process(function, *arguments, **environment):
    line = [sys.executable, __file__, function.__name__, *map(str, arguments)]
    return json.loads(subprocess.check_output(line, env=os.environ | environment).splitlines()[-1])


def main(sizes):
    codes = [code for code in STEPS if code != "pmwd" or importlib.util.find_spec(code)]
    with tempfile.TemporaryDirectory() as folder:
        platform, device, speed = _in_process(prepare, folder, *sizes)
        _in_process(results, folder, JAX_PLATFORMS="cpu")
        own, cpu = (np.load(f"{folder}/{name}.npz") for name in (platform, "cpu"))
        errors = {name: abs(own[name] - cpu[name]).max() / abs(cpu[name]).max() for name in cpu}
        print(f"{device}, {speed / 1e9:,.0f} GB/s. Against the CPU:", *(f"{k} {v:.0e}" for k, v in errors.items()))
        found = {code: _in_process(times, folder, code, *sizes) for code in codes}
    for name, count in GRIDS_MOVED.items():
        for n in sizes:
            taken = {code: each[f"{name} {n}"] for code, each in found.items() if f"{name} {n}" in each}
            cells = (f"{code} {ms:.2f} ms ({ms / taken.get('urfeld', np.nan):.1f}x)" for code, ms in taken.items())
            print(f"{name}, {n}^3: floor {1e3 * count * 4 * n**3 / speed:.2f} ms,", ", ".join(cells))
    return 0 if max(errors.values()) < 1e-4 else 1


if __name__ == "__main__":
    parts = {function.__name__: function for function in (results, prepare, times)}
    if sys.argv[1:] and sys.argv[1] in parts:
        print(json.dumps(parts[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])))
    else:
        sys.exit(main([int(n) for n in sys.argv[1:]] or [128, 256, 512]))
