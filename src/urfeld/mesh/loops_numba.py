"""Particle-to-mesh and mesh-to-particle loops for the CPU: threaded Numba, called from inside XLA.

`scatter` and `gather` have the interface that `urfeld.mesh.particles` describes. In `scatter` each thread
owns a slab of the mesh and takes the particles in their given order, so the sum in every cell is the same,
bit for bit, for any number of threads.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numba.extending import register_jitable

from urfeld.machine import split_over_threads
from urfeld.mesh.callbacks import on_host
from urfeld.mesh.compiled import compiled
from urfeld.mesh.lanes import add_scaled, dot, filled, joined, load, quarter, store
from urfeld.mesh.windows import spline_slopes, spline_weights, stencil_offset

BLOCK = 128  # particles whose stencils are worked out together, in SIMD loops
TABLE = 3 * 4 * BLOCK


@register_jitable(forceinline=True)
def slot(axis: int, step: int, p: int) -> Any:
    """Where the tables hold node `step` of particle `p`. Unsigned, which spares the test for negative indices."""
    return np.uint64((4 * axis + step) * BLOCK + p)


@register_jitable(forceinline=True, error_model="numpy")
def stencils(support: int, x: Any, origin: int, n: int, axis: int, nodes: Any, shares: Any) -> None:
    """Along one axis, each particle's periodic nodes counted from `origin`, and their weights."""
    size, scale = np.float64(n), 1.0 / n
    for p in range(x.size):
        shifted = x[p] + stencil_offset(support)
        below = np.floor(shifted)
        node = below - origin - size * np.floor((below - origin + 0.5) * scale)
        node = node if (node >= 0) & (node < size) else 0.0  # a NaN stays on the mesh, and shows there
        weights = spline_weights(support, shifted - below)
        for step in range(support):
            nodes[slot(axis, step, p)], shares[slot(axis, step, p)] = np.int32(node), weights[step]
            node = node + 1 if node + 1 < size else 0.0


@register_jitable(forceinline=True, error_model="numpy")
def _slopes(support: int, x: Any, axis: int, rates: Any) -> None:
    """Along one axis, the slopes of each particle's weights. A loop of its own, or neither is vectorised."""
    for p in range(x.size):
        shifted = x[p] + stencil_offset(support)
        a, b, c, d = spline_slopes(support, shifted - np.floor(shifted))
        rates[slot(axis, 0, p)], rates[slot(axis, 1, p)], rates[slot(axis, 2, p)], rates[slot(axis, 3, p)] = a, b, c, d


@register_jitable(forceinline=True, error_model="numpy")
def _may_reach(x: np.ndarray, origin: int, planes: int, n: int) -> bool:
    """Whether any particle is near the slab, with a margin for the widest window."""
    hits = 0
    start, scale, reach = origin - 3.0, 1.0 / n, (planes + 6.0) / n
    for p in range(x.size):
        turns = (x[p] - start) * scale
        hits += not (turns - np.floor(turns) > reach)
    return hits > 0


@register_jitable(forceinline=True)
def _spread(zero: Any, value: Any, table: Any, p: int) -> Any:
    """`value` times the entries of `table` for each of the particle's four nodes along z."""
    return (
        add_scaled(zero, table[slot(2, 0, p)], value),
        add_scaled(zero, table[slot(2, 1, p)], value),
        add_scaled(zero, table[slot(2, 2, p)], value),
        add_scaled(zero, table[slot(2, 3, p)], value),
    )


@register_jitable(forceinline=True)
def _line(parts: Any) -> Any:
    """Four nodes' channels in one vector, as they lie in a row of the mesh."""
    return joined(joined(parts[0], parts[1]), joined(parts[2], parts[3]))


@functools.cache
def scatter_loop_for(support: int, width: int, weighted: bool) -> Callable[..., None]:
    span = 4 * width

    def scatter_loop(mesh: Any, origin: int, n: int, x: Any, y: Any, z: Any, weights: Any) -> None:
        planes, pitch = mesh.shape[:2]
        mesh.reshape(-1)[:] = 0
        zero = filled(mesh, 0, width)
        nodes, shares = np.zeros(TABLE, np.uint32), np.zeros(TABLE, mesh.dtype)
        for start in range(0, x.size, BLOCK):
            stop = min(start + BLOCK, x.size)
            if not _may_reach(x[start:stop], origin, planes, n):
                continue
            stencils(support, x[start:stop], origin, n, 0, nodes, shares)
            stencils(support, y[start:stop], 0, n, 1, nodes, shares)
            stencils(support, z[start:stop], 0, n, 2, nodes, shares)
            for p in range(stop - start):
                value = load(weights, (start + p) * width, width) if weighted else filled(mesh, 1, width)
                iz = nodes[slot(2, 0, p)], nodes[slot(2, 1, p)], nodes[slot(2, 2, p)], nodes[slot(2, 3, p)]
                along_z = _spread(zero, value, shares, p)
                if support > 2 and iz[0] + 4 <= n:  # the nodes along z are adjacent, and take one vector
                    line = _line(along_z)
                    for a in range(support):
                        ix, wx = nodes[slot(0, a, p)], shares[slot(0, a, p)]
                        if ix < planes:
                            for b in range(support):
                                cell = ((ix * pitch + nodes[slot(1, b, p)]) * pitch + iz[0]) * width
                                store(mesh, cell, add_scaled(load(mesh, cell, span), wx * shares[slot(1, b, p)], line))
                    continue
                for a in range(support):
                    ix, wx = nodes[slot(0, a, p)], shares[slot(0, a, p)]
                    if ix < planes:
                        for b in range(support):
                            row, share = (ix * pitch + nodes[slot(1, b, p)]) * pitch, wx * shares[slot(1, b, p)]
                            for c in range(support):
                                cell = (row + iz[c]) * width
                                store(mesh, cell, add_scaled(load(mesh, cell, width), share, along_z[c]))

    return compiled(scatter_loop)


@functools.cache
def _gather_loop(support: int, width: int, weighted: bool, values: bool, slopes: bool) -> Callable[..., None]:
    span = 4 * width

    def gather_loop(
        mesh: Any, origin: int, x: Any, y: Any, z: Any, weights: Any, out: Any, gx: Any, gy: Any, gz: Any
    ) -> None:
        planes, n = mesh.shape[:2]
        zero = filled(mesh, 0, width)
        zeros = filled(mesh, 0, span)
        nodes, shares = np.zeros(TABLE, np.uint32), np.zeros(TABLE, mesh.dtype)
        rates = np.zeros_like(shares)
        for start in range(0, x.size, BLOCK):
            stop = min(start + BLOCK, x.size)
            stencils(support, x[start:stop], origin, n, 0, nodes, shares)
            stencils(support, y[start:stop], 0, n, 1, nodes, shares)
            stencils(support, z[start:stop], 0, n, 2, nodes, shares)
            if slopes:
                _slopes(support, x[start:stop], 0, rates)
                _slopes(support, y[start:stop], 1, rates)
                _slopes(support, z[start:stop], 2, rates)
            for p in range(stop - start):
                iz = nodes[slot(2, 0, p)], nodes[slot(2, 1, p)], nodes[slot(2, 2, p)], nodes[slot(2, 3, p)]
                total = total_x = total_y = zeros  # lines along z, summed over x and y
                for a in range(support):
                    i = slot(0, a, p)
                    if nodes[i] >= planes:
                        continue
                    plane = plane_y = zeros
                    for b in range(support):
                        j = slot(1, b, p)
                        row = (nodes[i] * n + nodes[j]) * n
                        if iz[0] + 4 <= n:
                            line = load(mesh, (row + iz[0]) * width, span)
                        else:
                            z0, z1, z2, z3 = row + iz[0], row + iz[1], row + iz[2], row + iz[3]
                            near = joined(load(mesh, z0 * width, width), load(mesh, z1 * width, width))
                            line = joined(near, joined(load(mesh, z2 * width, width), load(mesh, z3 * width, width)))
                        plane, plane_y = add_scaled(plane, shares[j], line), add_scaled(plane_y, rates[j], line)
                    total = add_scaled(total, shares[i], plane)
                    total_x, total_y = add_scaled(total_x, rates[i], plane), add_scaled(total_y, shares[i], plane_y)
                if values:
                    value = add_scaled(zero, shares[slot(2, 0, p)], quarter(total, 0))
                    value = add_scaled(value, shares[slot(2, 1, p)], quarter(total, 1))
                    value = add_scaled(value, shares[slot(2, 2, p)], quarter(total, 2))
                    store(out, (start + p) * width, add_scaled(value, shares[slot(2, 3, p)], quarter(total, 3)))
                if slopes:
                    weight = load(weights, (start + p) * width, width) if weighted else filled(mesh, 1, width)
                    along, across = _line(_spread(zero, weight, shares, p)), _line(_spread(zero, weight, rates, p))
                    at = np.uint64(start + p)
                    gx[at], gy[at], gz[at] = dot(along, total_x), dot(along, total_y), dot(across, total)

    return compiled(gather_loop)


def _padded(array: jax.Array) -> jax.Array:
    """Channels padded to a power of two, which fills whole registers."""
    channels = array.shape[-1]
    extra = (1 << (channels - 1).bit_length()) - channels
    return jnp.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, extra)])


def _operand(weights: jax.Array | None, like: jax.Array) -> jax.Array:
    return jnp.zeros((0, 1), like.dtype) if weights is None else _padded(weights)


def scatter(
    cells: tuple[jax.Array, ...],
    weights: jax.Array | None,
    origin: jax.Array,
    shape: tuple[int, ...],
    support: int,
) -> jax.Array:
    operand = _operand(weights, cells[0])
    width = operand.shape[1]
    planes, n = shape[:2]
    pitch = n + (width > 1)  # with wide cells, rows a power of two apart would evict each other from the cache

    def run(outputs: list[np.ndarray], inputs: list[np.ndarray], n: int, kind: list[Any]) -> None:
        mesh, first, loop = outputs[0], int(inputs[0]), scatter_loop_for(*kind)
        split_over_threads(lambda start, stop: loop(mesh[start:stop], first + start, n, *inputs[1:]), len(mesh))

    result = jax.ShapeDtypeStruct((planes, pitch, pitch, width), operand.dtype)
    kind = support, width, weights is not None
    (mesh,) = on_host(run, [result], [origin, *cells, operand], settings=(int(n), kind))
    return mesh[:, :n, :n, : 1 if weights is None else weights.shape[1]]


def gather(
    mesh: jax.Array,
    cells: tuple[jax.Array, ...],
    weights: jax.Array | None,
    origin: jax.Array,
    support: int,
    *,
    values: bool,
    slopes: bool,
) -> tuple[jax.Array, tuple[jax.Array, ...]]:
    padded, count = _padded(mesh), len(cells[0])
    width = padded.shape[-1]
    kind = support, width, weights is not None, values, slopes

    def run(outputs: list[np.ndarray], inputs: list[np.ndarray], *kind: Any) -> None:
        source, first, *arrays = *inputs, *outputs
        loop, count = _gather_loop(*kind), len(arrays[0])
        split_over_threads(lambda start, stop: loop(source, int(first), *(a[start:stop] for a in arrays)), count)

    shapes = [(count * values, width)] + [(count * slopes,)] * 3
    results = [jax.ShapeDtypeStruct(shape, mesh.dtype) for shape in shapes]
    read, *gradient = on_host(run, results, [padded, origin, *cells, _operand(weights, mesh)], settings=kind)
    return read[:, : mesh.shape[-1]], tuple(gradient)
