"""Particle-to-mesh and mesh-to-particle loops for accelerators: XLA's scatter and gather.

`scatter` and `gather` have the interface that `urfeld.mesh.particles` describes. They loop over the stencil's planes,
and unroll the nodes in each: XLA then reads a whole plane in one kernel, and memory does not grow with the window.
"""

import itertools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from urfeld.mesh.windows import spline_slopes, spline_weights, stencil_offset

_INSIDE: Any = {"mode": "promise_in_bounds", "wrap_negative_indices": False}
_MOST_FLAT = 2**31  # nodes that one int32 can number


class _Node(NamedTuple):
    """Along one axis, for each particle."""

    place: jax.Array
    weight: jax.Array
    slope: jax.Array


def _node(position: jax.Array, step: Any, first: Any, n: int, support: int) -> _Node:
    """The node `step` of the stencil, counted from the mesh's `first`."""
    whole = jnp.floor(position)  # taken off first, so that the offset costs no precision
    shifted = position - whole + stencil_offset(support)
    below = jnp.floor(shifted)
    place = ((whole + below).astype(jnp.int32) + step - first) % n
    splines = (spline(support, shifted - below) for spline in (spline_weights, spline_slopes))
    return _Node(place, *(jax.lax.select_n(jnp.int32(step), *choices) for choices in splines))


def _plane(cells: tuple[jax.Array, ...], step: Any, origin: Any, shape: tuple[int, ...], support: int) -> Any:
    """The nodes (x, y, z) of one plane of the stencil. Those outside the slab have no weight."""
    planes, n = shape[:2]
    x = _node(cells[0], step, origin, n, support)
    if planes < n:
        x = _Node(jnp.minimum(x.place, planes - 1), *(jnp.where(x.place < planes, part, 0) for part in x[1:]))
    across = ([_node(position, each, 0, n, support) for each in range(support)] for position in cells[1:])
    return itertools.product([x], *across)


def _flattened(mesh: jax.Array) -> jax.Array:
    """With one index for a node where that fits, since XLA then stores no table of indices."""
    planes = mesh.shape[:1] * (math.prod(mesh.shape[:3]) > _MOST_FLAT)
    return mesh.reshape(*planes, -1, mesh.shape[3])


def _at(flat: jax.Array, n: int, x: _Node, y: _Node, z: _Node) -> Any:
    across = y.place * n + z.place
    return flat.at[x.place * n**2 + across] if flat.ndim == 2 else flat.at[x.place, across]


def _over_planes(visit: Any, start: Any, support: int) -> Any:
    return jax.lax.fori_loop(jnp.int32(0), jnp.int32(support), visit, start, unroll=support <= 2)


def scatter(
    cells: tuple[jax.Array, ...],
    weights: jax.Array | None,
    origin: jax.Array,
    shape: tuple[int, ...],
    support: int,
) -> jax.Array:
    carried = jnp.ones((1, 1), cells[0].dtype) if weights is None else weights

    def visit(step: jax.Array, flat: jax.Array) -> jax.Array:
        for x, y, z in _plane(cells, step, origin, shape, support):
            flat = _at(flat, shape[1], x, y, z).add((x.weight * y.weight * z.weight)[:, None] * carried, **_INSIDE)
        return flat

    empty = _flattened(jnp.zeros((*shape, carried.shape[1]), carried.dtype))
    return _over_planes(visit, empty, support).reshape(*shape, -1)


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
    flat = _flattened(mesh)

    def visit(step: jax.Array, state: Any) -> Any:
        read, gradient = state
        for x, y, z in _plane(cells, step, origin, mesh.shape, support):
            node = _at(flat, mesh.shape[1], x, y, z).get(**_INSIDE)
            if values:
                read = read + (x.weight * y.weight * z.weight)[:, None] * node
            if slopes:
                along = (node if weights is None else node * weights).sum(axis=1)
                shares = x.slope * y.weight * z.weight, x.weight * y.slope * z.weight, x.weight * y.weight * z.slope
                gradient = tuple(total + share * along for total, share in zip(gradient, shares, strict=True))
        return read, gradient

    count = len(cells[0])
    start = jnp.zeros((count * values, mesh.shape[-1]), mesh.dtype), (jnp.zeros(count * slopes, mesh.dtype),) * 3
    return _over_planes(visit, start, support)
