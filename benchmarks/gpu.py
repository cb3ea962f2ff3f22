"""The gradient and a particle-mesh step on JAX's first device: python benchmarks/gpu.py [N ...]

Each is checked against the CPU, and timed beside JaxPM and beside the floor that the memory's bandwidth sets. The floor
reads and writes each float32 grid once for every FFT, assignment and read-out.
"""

import os
import subprocess
import sys
import tempfile

import gradient
import numpy as np

GRIDS_MOVED = {
    "gradient": 2 * (2 * 10 + 4),  # forward and back: ten FFTs, and three positions to one mesh
    "step": 2 * 4 + 4 + 6 + 12,  # four FFTs, assignment, read-out, and the state read and written
}


def results(path):
    import jax

    import urfeld

    cosmology, grid = urfeld.Cosmology.preset("schmidt2019"), urfeld.Grid(gradient.BOX, 128)
    linear = urfeld.gaussian_field(urfeld.linear_power(cosmology), grid)
    slope = jax.jit(jax.grad(lambda field: (urfeld.lpt_density(field, grid, window="pcs") ** 2).mean()))(linear / 2)
    np.savez(path, gradient=slope, density=urfeld.pm_density(linear, grid, cosmology, stepping=urfeld.Stepping(3)))


def agrees_with_cpu():
    with tempfile.TemporaryDirectory() as folder:
        for name, platform in (("own", {}), ("cpu", {"JAX_PLATFORMS": "cpu"})):
            subprocess.run(
                [sys.executable, __file__, "--results", f"{folder}/{name}"], env=os.environ | platform, check=True
            )
        own, cpu = (np.load(f"{folder}/{name}.npz") for name in ("own", "cpu"))
        errors = {name: abs(own[name] - cpu[name]).max() / abs(cpu[name]).max() for name in cpu}
    print("against the CPU:", ", ".join(f"{name} {error:.0e}" for name, error in errors.items()), flush=True)
    return max(errors.values()) < 1e-4


def bandwidth():
    """In bytes a second, from scaling 1 GB in place."""
    import jax
    from mocks import medians, stepper

    scale = stepper(jax.jit(lambda values: values * 0.5, donate_argnums=0), jax.numpy.ones(2**28))
    return 2 * 2**30 / medians([scale], 9)[0][0]


def main(sizes):
    os.environ["XLA_PYTHON_CLIENT_ALLOCATOR"] = "platform"  # the processes take turns on one device
    is_right = agrees_with_cpu()
    import jax
    from mocks import one_step

    speed = bandwidth()
    print(f"{jax.devices()[0].device_kind}: {speed / 1e9:,.0f} GB/s", flush=True)
    for n in sizes:
        floors = {name: 1e3 * count * 4 * n**3 / speed for name, count in GRIDS_MOVED.items()}
        ours, theirs = (1e3 * found["time"] for found in gradient.measure(["urfeld", "jaxpm"], n).values())
        print(f"gradient, floor {floors['gradient']:.2f} ms: ", end="")
        print(f"{n}^3: {ours:.2f} ms against JaxPM's {theirs:.2f} ms ({theirs / ours:.1f}x)")
        print(f"step, floor {floors['step']:.2f} ms: ", end="")
        one_step(n)
    return 0 if is_right else 1


if __name__ == "__main__":
    sys.exit(
        results(sys.argv[2])
        if sys.argv[1:2] == ["--results"]
        else main([int(n) for n in sys.argv[1:]] or [128, 256, 512])
    )
