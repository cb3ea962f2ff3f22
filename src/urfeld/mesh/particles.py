"""Assignment of particles to a mesh and read-out at particles, each the exact adjoint of the other.

The loops come from `loops_numba` on the CPU and from `loops_xla` elsewhere. Both offer

    scatter(cells, weights, origin, shape, support) -> mesh
    gather(mesh, cells, weights, origin, support, values=, slopes=) -> (values, slopes)

`cells` is (x, y, z), each (N,), in units of a cell. `weights` is (N, channels), or None for one channel of
ones. `mesh` is (planes, n, n, channels): a slab of the periodic n^3 grid that starts at plane `origin`.
Nodes outside the slab are left out. `values` is (N, channels), and `slopes` is the gradient of
sum(weights * values) with respect to (x, y, z). What is not asked for comes back empty.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from urfeld.errors import InputError
from urfeld.mesh import backend, loops_numba, loops_xla, slabs
from urfeld.mesh.backend import as_real, keeps_precision
from urfeld.mesh.exchange import Cells, gathered, scattered
from urfeld.mesh.grid import Grid
from urfeld.mesh.windows import support_of


def _loops() -> Any:
    return loops_numba if backend.on_cpu() else loops_xla


@functools.partial(jax.custom_vjp, nondiff_argnums=(3, 4))
def scatter(
    cells: Cells, weights: jax.Array | None, origin: jax.Array, shape: tuple[int, ...], support: int
) -> jax.Array:
    """The differentiable assignment to a slab of `shape`."""
    return _loops().scatter(cells, weights, origin, shape, support)


def _scatter_forward(cells: Cells, weights: Any, origin: Any, shape: Any, support: int) -> Any:
    return scatter(cells, weights, origin, shape, support), (cells, weights, origin)


def _scatter_backward(_: Any, support: int, saved: Any, cotangent: jax.Array) -> Any:
    weighted = saved[1] is not None
    values, slopes = _loops().gather(cotangent, *saved, support, values=weighted, slopes=True)
    return slopes, values if weighted else None, None


scatter.defvjp(_scatter_forward, _scatter_backward)


@functools.partial(jax.custom_vjp, nondiff_argnums=(3,))
def gather(mesh: jax.Array, cells: Cells, origin: jax.Array, support: int) -> jax.Array:
    """The differentiable read-out from a slab."""
    return _loops().gather(mesh, cells, None, origin, support, values=True, slopes=False)[0]


def _gather_forward(mesh: jax.Array, cells: Cells, origin: Any, support: int) -> Any:
    return gather(mesh, cells, origin, support), (mesh, cells, origin)


def _gather_backward(support: int, saved: Any, cotangent: jax.Array) -> Any:
    mesh, cells, origin = saved
    _, slopes = _loops().gather(mesh, cells, cotangent, origin, support, values=False, slopes=True)
    return _loops().scatter(cells, cotangent, origin, mesh.shape[:3], support), slopes, None


gather.defvjp(_gather_forward, _gather_backward)


def assign_cells(
    cells: Cells, weights: jax.Array | None, grid: Grid, window: str, of_lattice: bool = False
) -> jax.Array:
    """The (channels, n, n, n) fields of particles at `cells` that carry (N, channels) `weights`.

    Those `of_lattice` come from `displaced_lattice`, and are split over the devices as a grid is.
    """
    halo = halo_cells(grid.cell) if of_lattice else None
    return jnp.moveaxis(scattered(scatter, cells, weights, grid.n, support_of(window), halo), -1, 0)


def halo_cells(cell: float) -> float:
    return slabs.halo() / cell if slabs.count() > 1 else 0.0


def displaced_lattice(displacement: Any, lattice: Grid, grid: Grid) -> Cells:
    """q + displacement(q) in cells of `grid`, for three components [Mpc/h] on the nodes q of `lattice`."""
    return tuple(
        (jax.lax.broadcasted_iota(shift.dtype, lattice.shape, axis) * (grid.n / lattice.n) + shift / grid.cell).ravel()
        for axis, shift in enumerate(displacement)
    )


def _to_cells(positions: jax.Array, grid: Grid, dtype: Any) -> Cells:
    if positions.ndim != 2 or positions.shape[1] != 3:
        raise InputError(f"positions have shape {positions.shape}; give an (N, 3) array in Mpc/h.")
    return tuple((positions[:, axis] / grid.cell).astype(dtype) for axis in range(3))


@keeps_precision
@functools.partial(jax.jit, static_argnames=("grid", "window"))
def assign(positions: Any, grid: Grid, window: str = "cic", weights: Any = None) -> jax.Array:
    """The weight of the particles on each node: sum_p weights_p W(node - position_p).

    `positions` is (N, 3) in Mpc/h and wraps periodically. `weights` is None (all 1), (N,), or (channels, N)
    for as many fields in one pass. The result is (n, n, n) or (channels, n, n, n), with the window left in.
    """
    positions = as_real(positions)
    if weights is None:
        return assign_cells(_to_cells(positions, grid, positions.dtype), None, grid, window)[0]
    weights = as_real(weights)
    if weights.ndim not in (1, 2) or weights.shape[-1] != len(positions):
        raise InputError(f"weights have shape {weights.shape}; give (N,) or (channels, N), N = {len(positions)}.")
    dtype = jnp.result_type(positions, weights)
    fields = assign_cells(_to_cells(positions, grid, dtype), jnp.atleast_2d(weights).T.astype(dtype), grid, window)
    return fields.reshape(*weights.shape[:-1], *grid.shape)


@keeps_precision
@functools.partial(jax.jit, static_argnames=("grid", "window"))
def read_out(field: Any, positions: Any, grid: Grid, window: str = "cic") -> jax.Array:
    """`field` at (N, 3) `positions` [Mpc/h]: (n, n, n) gives (N,), and (channels, n, n, n) gives (channels, N)."""
    field, positions = as_real(field), as_real(positions)
    grid.require_shape(field.shape[-3:], "the field")
    dtype = jnp.result_type(field, positions)
    mesh = jnp.moveaxis(field.reshape(-1, *grid.shape), 0, -1).astype(dtype)
    values = gathered(gather, mesh, _to_cells(positions, grid, dtype), support_of(window), None)
    return values.T.reshape(*field.shape[:-3], len(positions))
