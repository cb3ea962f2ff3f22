"""Lagrangian perturbation theory to any order, with its transverse part.

x = q + sum_n psi_n(q), where psi_n is of order n in the linear density at the output time (Einstein-de
Sitter kernels). With the distortion M_n[i][j] = d psi_n,i / d q_j, div psi_1 = -delta and, for n > 1,

    div psi_n  = sum_{a+b=n} c(a, b) mu2(M_a, M_b) + sum_{a+b+c=n} c(a, b, c) mu3(M_a, M_b, M_c)
    curl psi_n = sum_{a+b=n, a<b} (b - a) / n  sum_i grad psi_a,i x grad psi_b,i

where c(a, ...) = ((3 - n)/2 - a^2 - ...) / ((n + 3/2)(n - 1)), mu2(A, B) = (tr A tr B - tr AB) / 2 and
mu3(A, B, C) = eps_ijk eps_lmn A_il B_jm C_kn / 6. All derivatives are spectral.
"""

import functools
import itertools
from collections import Counter
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import jax

from urfeld.errors import InputError
from urfeld.mesh import filters
from urfeld.mesh.backend import as_real, keeps_precision
from urfeld.mesh.fourier import GRADIENT, derivatives, inverse_k_squared, to_fourier, to_real, wave_vectors
from urfeld.mesh.grid import Grid
from urfeld.mesh.particles import assign_cells, displaced_lattice
from urfeld.mesh.slabs import checks_halo

Tensor = list[list[Any]]
_CYCLIC = ((0, 1, 2), (1, 2, 0), (2, 0, 1))
_HESSIAN = ((2, 0, 0), (1, 1, 0), (1, 0, 1), (0, 2, 0), (0, 1, 1), (0, 0, 2))


@dataclass(frozen=True)
class Displacement:
    """A vector field, as the spectra of its divergence and of its curl (None where that vanishes)."""

    divergence: jax.Array
    curl: tuple[jax.Array, ...] | None = None

    def __add__(self, other: Displacement) -> Displacement:
        curl = self.curl or other.curl
        if self.curl and other.curl:
            curl = tuple(left + right for left, right in zip(self.curl, other.curl, strict=True))
        return Displacement(self.divergence + other.divergence, curl)

    def scaled(self, factor: float) -> Displacement:
        return Displacement(factor * self.divergence, self.curl and tuple(factor * part for part in self.curl))

    def _spectra(self, grid: Grid, curl: tuple[jax.Array, ...]) -> list[jax.Array]:
        """psi(k) = i (k x curl - k div) / k^2."""
        k, inverse = wave_vectors(grid, self.divergence), inverse_k_squared(grid, self.divergence)
        return [1j * (k[j] * curl[m] - k[m] * curl[j] - k[i] * self.divergence) * inverse for i, j, m in _CYCLIC]

    def _potential(self, grid: Grid) -> jax.Array:
        """The phi of psi = grad phi."""
        return self.divergence * -inverse_k_squared(grid, self.divergence)

    def components(self, grid: Grid) -> list[jax.Array]:
        """psi_x, psi_y, psi_z on the nodes [Mpc/h]."""
        if self.curl:
            return [to_real(spectrum) for spectrum in self._spectra(grid, self.curl)]
        return derivatives(self._potential(grid), grid, GRADIENT)

    def distortion(self, grid: Grid, trace: jax.Array | None = None) -> Tensor:
        """d psi_i / d q_j on the nodes. Where the divergence is at hand in real space, as `trace`, it saves an FFT."""
        if self.curl:
            return [derivatives(spectrum, grid, GRADIENT) for spectrum in self._spectra(grid, self.curl)]
        *first, xy, xz, yy, yz, zz = derivatives(self._potential(grid), grid, _HESSIAN[trace is not None :])
        xx = first[0] if trace is None else trace - yy - zz
        return [[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]]


def _mu2(a: Tensor, b: Tensor) -> Any:
    if a is b:
        return sum(a[i][i] * a[j][j] - a[i][j] * a[j][i] for i, j, _ in _CYCLIC)
    return sum(a[i][i] * b[j][j] - a[i][j] * b[j][i] for i, j in itertools.permutations(range(3), 2)) / 2


def _mu3(a: Tensor, b: Tensor, c: Tensor) -> Any:
    def minor(p: Tensor, q: Tensor, j: int, k: int, m: int, n: int) -> jax.Array:
        return p[j][m] * q[k][n] - p[j][n] * q[k][m]

    if a is b is c:
        return sum(a[0][i] * minor(a, a, 1, 2, m, n) for i, m, n in _CYCLIC)
    rows_and_columns = itertools.product(_CYCLIC, _CYCLIC)
    return (
        sum(a[i][h] * (minor(b, c, j, k, m, n) + minor(c, b, j, k, m, n)) for (i, j, k), (h, m, n) in rows_and_columns)
        / 6
    )


def jacobian(distortion: Tensor) -> Any:
    """det(1 + M), the volume of a particle over its first one."""
    matrix = [[entry + (i == j) for j, entry in enumerate(row)] for i, row in enumerate(distortion)]
    return _mu3(matrix, matrix, matrix)


def _next_order(distortions: list[Tensor]) -> Displacement:
    n = len(distortions) + 1
    source: Any = 0
    for size, invariant in ((2, _mu2), (3, _mu3)):
        splits = (orders for orders in itertools.product(range(1, n), repeat=size) if sum(orders) == n)
        for orders, count in Counter(tuple(sorted(orders)) for orders in splits).items():
            factor = ((3 - n) / 2 - sum(order**2 for order in orders)) / ((n + 1.5) * (n - 1))
            source += count * factor * invariant(*(distortions[order - 1] for order in orders))  # type: ignore[operator]
    pairs = [((n - 2 * a) / n, distortions[a - 1], distortions[n - a - 1]) for a in range(1, (n + 1) // 2)]
    if not pairs:
        return Displacement(to_fourier(source))
    curl = (
        sum(factor * (a[i][j] * b[i][m] - a[i][m] * b[i][j]) for factor, a, b in pairs for i in range(3))
        for _, j, m in _CYCLIC
    )
    return Displacement(to_fourier(source), tuple(map(to_fourier, curl)))


def solve_lpt(
    spectrum: jax.Array, grid: Grid, order: int, field: jax.Array | None = None
) -> tuple[list[Displacement], list[Tensor]]:
    """psi_1 ... psi_order, and M_1 ... M_(order - 1), from the linear density's `spectrum`, and `field` if known."""
    if not isinstance(order, Integral) or order < 1:
        raise InputError(f"the LPT order is {order!r}; give a whole number, 1 (Zel'dovich) or more.")
    displacements = [Displacement(-spectrum)]
    distortions: list[Tensor] = []
    while len(displacements) < order:
        trace = None if distortions or field is None else field.mean() - field
        distortions.append(displacements[-1].distortion(grid, trace))
        displacements.append(_next_order(distortions))
    return displacements, distortions


def displaced_density(displacement: Any, lattice: Grid, grid: Grid, window: str) -> jax.Array:
    """The density contrast on `grid`, window left in, of the particles of `lattice` moved by `displacement`."""
    cells = displaced_lattice(displacement, lattice, grid)
    return assign_cells(cells, None, grid, window, of_lattice=True)[0] * (grid.n / lattice.n) ** 3 - 1


def evolved_density(linear: jax.Array, lattice: Grid, grid: Grid, order: int, window: str) -> jax.Array:
    """The `displaced_density` of LPT."""
    first, *higher = solve_lpt(to_fourier(linear), lattice, order, linear)[0]
    return displaced_density(sum(higher, first).components(lattice), lattice, grid, window)


@keeps_precision
@functools.partial(jax.jit, static_argnames=("grid", "order"))
def lpt_displacements(delta_linear: Any, grid: Grid, order: int = 2) -> jax.Array:
    """psi_1 ... psi_order on the nodes [Mpc/h], shape (order, 3, n, n, n).

    At alpha times the linear field the displacement is sum_n alpha^n psi_n (Schmidt et al. 2019, Eqs. 6.1-6.4).
    """
    grid.require_shape(delta_linear.shape, "the linear field")
    displacements, _ = solve_lpt(to_fourier(delta_linear), grid, order)
    return jax.numpy.array([psi.components(grid) for psi in displacements])


@checks_halo
@keeps_precision
@functools.partial(jax.jit, static_argnames=("grid", "order", "window", "deconvolve"))
def lpt_density(
    delta_linear: Any, grid: Grid, order: int = 2, window: str = "cic", *, deconvolve: bool = False
) -> jax.Array:
    """The density contrast of n^3 particles that start on the nodes and move by LPT of `order`.

    `delta_linear` is the (n, n, n) linear density contrast, scaled to the output time. The result still
    holds the assignment `window` unless `deconvolve` is set. Works under jit, grad and vmap.
    """
    grid.require_shape(delta_linear.shape, "the linear field")
    density = evolved_density(as_real(delta_linear), grid, grid, order, window)
    return filters.deconvolve(density, grid, window) if deconvolve else density
