"""The particle-mesh force: cloud-in-cell assignment, Poisson's equation by FFT, and four-point differences.

A spectral gradient would turn the particles' lattice, which lies at the Nyquist frequency of a mesh twice as fine,
into noise on all scales. The differences vanish there. For the same reason the windows are not divided out.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numba.extending import register_jitable

from urfeld.machine import split_over_threads
from urfeld.mesh import backend, fft_host, slabs
from urfeld.mesh.callbacks import on_host
from urfeld.mesh.compiled import compiled
from urfeld.mesh.exchange import gathered, scattered
from urfeld.mesh.fourier import to_fourier, to_real
from urfeld.mesh.lanes import add_scaled, dot, filled, load
from urfeld.mesh.loops_numba import BLOCK, TABLE, scatter_loop_for, slot, stencils
from urfeld.mesh.particles import Cells, gather, scatter
from urfeld.mesh.spectra import wave_indices

_CIC = 2
_NEAR, _FAR = 2 / 3, -1 / 12  # f' = near (f[1] - f[-1]) + far (f[2] - f[-2])
_LANES = 8  # six nodes along z, and the spare cells of a row that let them wrap


def _green(n: int, like: Any, rows: slice = slice(None)) -> Any:
    """-phi(k) / delta(k) in cells^2, in the array library and the precision of `like`. 0 at k = 0."""
    xp, (x, y, z) = like.__array_namespace__(), wave_indices(n)
    squares = [xp.asarray((2 * np.pi / n * index) ** 2, like.dtype) for index in (x, y[:, rows], z)]
    squared = squares[0] + squares[1] + squares[2]
    return 1 / xp.where(squared > 0, squared, np.inf)


def _from_parts(cells: Cells, n: int, halo: float = 0.0) -> Cells:
    density = scattered(scatter, cells, None, n, _CIC, halo)[..., 0] * (n**3 / len(cells[0]))
    potential = to_real(to_fourier(density) * _green(n, cells[0]))

    def difference(axis: int, step: int) -> jax.Array:
        return jnp.roll(potential, -step, axis) - jnp.roll(potential, step, axis)

    slopes = [_NEAR * difference(axis, 1) + _FAR * difference(axis, 2) for axis in range(3)]
    # The barrier keeps XLA from taking the differences anew for each node of each particle.
    return tuple(
        gathered(gather, jax.lax.optimization_barrier(slope)[..., None], cells, _CIC, halo)[:, 0] for slope in slopes
    )


@register_jitable(forceinline=True)
def _pair(mesh: Any, first: Any, second: Any, s: Any, t: Any) -> Any:
    zero = filled(mesh, 0, _LANES)
    return add_scaled(add_scaled(zero, s, load(mesh, first, _LANES)), t, load(mesh, second, _LANES))


@compiled
def _read_slopes(mesh: Any, x: Any, y: Any, z: Any, along_x: Any, along_y: Any, along_z: Any) -> None:
    """The differences of `mesh` at the particles. Its rows go on periodically into their spare cells."""
    n, pitch = mesh.shape[:2]
    zero = filled(mesh, 0, _LANES)
    # A particle's six weights are s times the first of these plus t times the second: for values, then for slopes.
    taps, near, far = np.zeros((4, _LANES), mesh.dtype), mesh.dtype.type(_NEAR), mesh.dtype.type(_FAR)
    taps[0, 2] = taps[1, 3] = 1
    taps[2, :5] = taps[3, 1:6] = np.array((-_FAR, -_NEAR, 0.0, _NEAR, _FAR))
    wrapped = (np.arange(-2, n + 4) % n).astype(np.uint64)
    planes, rows = wrapped * np.uint64(pitch * pitch), wrapped * np.uint64(pitch)
    nodes, shares = np.zeros(TABLE, np.uint32), np.zeros(TABLE, mesh.dtype)
    for start in range(0, x.size, BLOCK):
        stop = min(start + BLOCK, x.size)
        stencils(_CIC, x[start:stop], 0, n, 0, nodes, shares)
        stencils(_CIC, y[start:stop], 0, n, 1, nodes, shares)
        stencils(_CIC, z[start:stop], 0, n, 2, nodes, shares)
        for p in range(stop - start):
            i, j, k = nodes[slot(0, 0, p)], nodes[slot(1, 0, p)], wrapped[nodes[slot(2, 0, p)]]
            sx, sy, sz = shares[slot(0, 0, p)], shares[slot(1, 0, p)], shares[slot(2, 0, p)]
            tx, ty, tz = shares[slot(0, 1, p)], shares[slot(1, 1, p)], shares[slot(2, 1, p)]
            of_x = -far * sx, -near * sx - far * tx, -near * tx, near * sx, far * sx + near * tx, far * tx
            of_y = -far * sy, -near * sy - far * ty, -near * ty, near * sy, far * sy + near * ty, far * ty
            x0, x1 = planes[i + np.uint32(2)] + k, planes[i + np.uint32(3)] + k
            y0, y1 = rows[j + np.uint32(2)] + k, rows[j + np.uint32(3)] + k
            by_x = by_y = by_z = zero
            for step in range(6):
                plane, row = planes[i + np.uint32(step)], rows[j + np.uint32(step)]
                across_y = _pair(mesh, plane + y0, plane + y1, sy, ty)
                by_x = add_scaled(by_x, of_x[step], across_y)
                by_y = add_scaled(by_y, of_y[step], _pair(mesh, row + x0, row + x1, sx, tx))
                if step == 2 or step == 3:
                    by_z = add_scaled(by_z, sx if step == 2 else tx, across_y)
            values, slopes = _pair(taps, 0, _LANES, sz, tz), _pair(taps, 2 * _LANES, 3 * _LANES, sz, tz)
            at = np.uint64(start + p)
            along_x[at], along_y[at], along_z[at] = dot(by_x, values), dot(by_y, values), dot(by_z, slopes)


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def _on_cpu(cells: Cells, n: int) -> Cells:
    """The same as `_from_parts`, in one mesh and with no mesh of differences."""

    def run(outputs: list[np.ndarray], inputs: list[np.ndarray]) -> None:
        (mesh, *forces), no_weights = outputs, np.zeros((0, 1), outputs[0].dtype)
        n, assign = len(mesh), scatter_loop_for(_CIC, 1, False)
        split_over_threads(lambda start, stop: assign(mesh[start:stop, ..., None], start, n, *inputs, no_weights), n)
        fft_host.filter_in_place(mesh, lambda rows: _green(n, mesh, rows) * (n**3 / len(inputs[0])))
        mesh[:, :n, n:] = mesh[:, :n, np.arange(_LANES) % n]
        split_over_threads(
            lambda start, stop: _read_slopes(mesh, *(a[start:stop] for a in inputs + forces)), len(inputs[0])
        )

    mesh, like = (
        jax.ShapeDtypeStruct(shape, cells[0].dtype) for shape in ((n, n + _LANES, n + _LANES), cells[0].shape)
    )
    return tuple(on_host(run, [mesh, like, like, like], cells, {0: 1, 1: 2, 2: 3})[1:])


def _adjoint(n: int, cells: Cells, cotangent: Cells) -> tuple[Cells]:
    return jax.vjp(lambda cells: _from_parts(cells, n), cells)[1](cotangent)


_on_cpu.defvjp(lambda cells, n: (_on_cpu(cells, n), cells), _adjoint)


def mesh_force(cells: Cells, n: int, halo: float = 0.0) -> Cells:
    """-grad phi [cells] at equal particles, where the Laplacian of phi is their density contrast on n^3 nodes.

    Over several devices they must be within `halo` cells of their lattice.
    """
    if backend.on_cpu() and slabs.count() == 1:
        return _on_cpu(tuple(cells), n)
    return _from_parts(tuple(cells), n, halo)
