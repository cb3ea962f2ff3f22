"""Particle-to-mesh and mesh-to-particle loops for accelerators: XLA's scatter and gather.

`scatter` and `gather` have the interface that `urfeld.mesh.particles` describes. They take one node of the
stencil at a time, so their memory does not grow with the window.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from urfeld.mesh.windows import spline_slopes, spline_weights, stencil_offset


def _over_stencil(
    visit: Callable[..., Any], start: Any, cells: tuple[jax.Array, ...], origin: jax.Array, n: int, support: int
) -> Any:
    """Fold `visit(state, nodes, weights, slopes)` over the stencil; each argument has an entry per axis."""

    def along(position: jax.Array, first: Any, step: jax.Array) -> tuple[jax.Array, ...]:
        whole = jnp.floor(position)  # taken off first, so that the offset costs no precision
        shifted = position - whole + stencil_offset(support)
        below = jnp.floor(shifted)
        node = ((whole + below).astype(jnp.int32) + step - first) % n
        weight = jax.lax.select_n(step, *spline_weights(support, shifted - below))
        return node, weight, jax.lax.select_n(step, *spline_slopes(support, shifted - below))

    def body(index: jax.Array, state: Any) -> Any:
        steps = index // support**2, index // support % support, index % support
        return visit(state, *zip(*map(along, cells, (origin, 0, 0), steps), strict=True))

    return jax.lax.fori_loop(jnp.int32(0), jnp.int32(support**3), body, start)


def scatter(
    cells: tuple[jax.Array, ...],
    weights: jax.Array | None,
    origin: jax.Array,
    shape: tuple[int, ...],
    support: int,
) -> jax.Array:
    carried = jnp.ones((1, 1), cells[0].dtype) if weights is None else weights

    def visit(mesh: jax.Array, nodes: Any, shares: Any, _: Any) -> jax.Array:
        return mesh.at[nodes].add((shares[0] * shares[1] * shares[2])[:, None] * carried, mode="drop")

    empty = jnp.zeros((*shape, carried.shape[1]), carried.dtype)
    return _over_stencil(visit, empty, cells, origin, shape[1], support)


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
    def visit(state: Any, nodes: Any, w: Any, s: Any) -> Any:
        read, gradient = state
        node = mesh.at[nodes].get(mode="fill", fill_value=0)
        if values:
            read = read + (w[0] * w[1] * w[2])[:, None] * node
        if slopes:
            along = (node if weights is None else node * weights).sum(axis=1)
            shares = s[0] * w[1] * w[2], w[0] * s[1] * w[2], w[0] * w[1] * s[2]
            gradient = tuple(total + share * along for total, share in zip(gradient, shares, strict=True))
        return read, gradient

    count = len(cells[0])
    start = jnp.zeros((count * values, mesh.shape[-1]), mesh.dtype), (jnp.zeros(count * slopes, mesh.dtype),) * 3
    return _over_stencil(visit, start, cells, origin, mesh.shape[1], support)
