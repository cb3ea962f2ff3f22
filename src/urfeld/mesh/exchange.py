"""Assignment and read-out on a grid that is split into slabs.

Particles in the order of their lattice stay with the device on which they start. It assigns them to its slab and a
halo on each side, and sends the halos to their owners. Read-out is the reverse. Any other particles are whole on each
device, which takes what falls in its slab.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from urfeld.mesh import slabs
from urfeld.mesh.slabs import AXIS, REAL, WHOLE, on_slabs, padded

Cells = tuple[jax.Array, ...]
_STENCIL = 3  # nodes that a window reaches on each side, with its interlacing


class _Layout(NamedTuple):
    """Each device owns so many `planes`, and its particles reach the `width` planes from its one of the `origins`."""

    n: int
    planes: int
    width: int
    origins: np.ndarray

    @classmethod
    def of(cls, n: int, particles: int, halo: float) -> _Layout:
        count, reach = slabs.count(), math.ceil(halo + n / math.cbrt(particles)) + _STENCIL
        planes = -(-n // count)
        return cls(n, planes, min(n, planes + 2 * reach + 1), np.arange(count, dtype=np.int32) * n // count - reach)

    @property
    def origin(self) -> jax.Array:
        return jnp.asarray(self.origins)[jax.lax.axis_index(AXIS)]

    def hops(self) -> Iterator[tuple[list[tuple[int, int]], slice, jax.Array]]:
        """By distance: pairs of a device and an owner, the owner's planes concerned, and their places in the width."""
        count = len(self.origins)
        for hop in range(count):
            owners = (np.arange(count) + hop) % count
            planes = owners[:, None] * self.planes + np.arange(self.planes)
            places = np.where(planes < self.n, (planes - self.origins[:, None]) % self.n, self.n)
            touched = np.flatnonzero((places < self.width).any(axis=0))
            for run in np.split(touched, np.flatnonzero(np.diff(touched) > 1) + 1) if len(touched) else ():
                own = jnp.asarray(places[:, run], np.int32)[jax.lax.axis_index(AXIS)]
                yield list(enumerate(owners.tolist())), slice(run[0], run[-1] + 1), own

    def soundness(self, x: jax.Array, is_real: jax.Array) -> jax.Array:
        """1, or NaN on every device if any particle is beyond its halo."""
        if self.width == self.n:
            return jnp.ones((), x.dtype)
        inside = (jax.lax.stop_gradient(x) - self.origin - 2) % self.n < self.width - 5
        return jnp.where(jax.lax.psum(jnp.any(is_real & ~inside).astype(np.int32), AXIS) > 0, np.nan, 1).astype(x.dtype)


def _sent(part: jax.Array, pairs: list[tuple[int, int]]) -> jax.Array:
    return part if pairs[0] == (0, 0) else jax.lax.ppermute(part, AXIS, pairs)


def _is_real(local: int, total: int) -> jax.Array:
    """Which of a device's particles are not padding."""
    return (
        jnp.arange(local)
        < jnp.asarray(np.clip(total - local * np.arange(jax.lax.axis_size(AXIS)), 0, local))[jax.lax.axis_index(AXIS)]
    )


def scattered(
    scatter: Callable[..., jax.Array], cells: Cells, weights: jax.Array | None, n: int, support: int, halo: float | None
) -> jax.Array:
    """(n, n, n, channels). `halo` is in cells, and is None for particles in any order."""
    count, total = slabs.count(), len(cells[0])
    if count == 1:
        return scatter(cells, weights, jnp.int32(0), (n,) * 3, support)
    layout = _Layout.of(n, total, halo or 0)

    def of_any(cells: Cells, weights: Any) -> jax.Array:
        return scatter(
            cells, weights, jax.lax.axis_index(AXIS) * np.int32(layout.planes), (layout.planes, n, n), support
        )

    def of_lattice(cells: Cells, weights: Any) -> jax.Array:
        is_real = _is_real(len(cells[0]), total)
        if weights is None and total % count:
            weights = is_real[:, None].astype(cells[0].dtype)
        wide = scatter(cells, weights, layout.origin, (layout.width, n, n), support)
        own = jnp.zeros((layout.planes, *wide.shape[1:]), wide.dtype)
        for pairs, planes, places in layout.hops():
            own = own.at[planes].add(_sent(jnp.take(wide, places, axis=0, mode="fill", fill_value=0), pairs))
        return own * layout.soundness(cells[0], is_real)

    if halo is None:
        return on_slabs(of_any, WHOLE, REAL)(cells, weights)[:n]
    return on_slabs(of_lattice, REAL, REAL)(*jax.tree.map(lambda part: padded(part, 0, count), (cells, weights)))[:n]


def gathered(
    gather: Callable[..., jax.Array], mesh: jax.Array, cells: Cells, support: int, halo: float | None
) -> jax.Array:
    """(particles, channels) from (n, n, n, channels)."""
    count, total, n = slabs.count(), len(cells[0]), len(mesh)
    if count == 1:
        return gather(mesh, cells, jnp.int32(0), support)
    layout = _Layout.of(n, total, halo or 0)

    def of_any(own: jax.Array, cells: Cells) -> jax.Array:
        return jax.lax.psum(gather(own, cells, jax.lax.axis_index(AXIS) * np.int32(layout.planes), support), AXIS)

    def of_lattice(own: jax.Array, cells: Cells) -> jax.Array:
        wide = jnp.zeros((layout.width, *own.shape[1:]), own.dtype)
        for pairs, planes, places in layout.hops():
            wide = wide.at[places].add(_sent(own[planes], [pair[::-1] for pair in pairs]), mode="drop")
        return gather(wide, cells, layout.origin, support) * layout.soundness(cells[0], _is_real(len(cells[0]), total))

    if halo is None:
        return on_slabs(of_any, (REAL, WHOLE), WHOLE)(padded(mesh, 0, count), cells)
    return on_slabs(of_lattice, REAL, REAL)(*jax.tree.map(lambda part: padded(part, 0, count), (mesh, cells)))[:total]
