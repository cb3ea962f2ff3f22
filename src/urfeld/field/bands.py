"""Bands of modes that share their noise, and the covariance of several tracers' noise in them."""

import functools
import itertools
import math
from dataclasses import dataclass

import numpy as np

from urfeld.inference.search import bounded_minimum
from urfeld.mesh.modes import ModeSet, band_products

_K_BANDS, _MU_BANDS = 48, 6


@dataclass(frozen=True, eq=False)
class Bands:
    """The shells of equal |k|; or with a line of sight along `axis`, narrow bands of k and mu^2."""

    modes: ModeSet
    axis: int | None = None

    @functools.cached_property
    def of_modes(self) -> np.ndarray:
        """The band of each mode."""
        modes = self.modes
        if self.axis is None:
            return np.repeat(np.arange(len(modes.shell_sizes)), modes.shell_sizes)
        along_k, along_mu = (modes.k / modes.k_max * _K_BANDS).astype(int), modes.mu2(self.axis) * (_MU_BANDS - 1e-9)
        return np.unique(along_k * _MU_BANDS + along_mu.astype(int), return_inverse=True)[1]

    @functools.cached_property
    def counts(self) -> np.ndarray:
        """Of k and -k."""
        return 2 * np.bincount(self.of_modes)

    def mean(self, values: np.ndarray) -> np.ndarray:
        return 2 * np.bincount(self.of_modes, values) / self.counts

    @functools.cached_property
    def _order(self) -> np.ndarray | slice:
        return slice(None) if self.axis is None else np.argsort(self.of_modes, kind="stable")

    def products(self, fields: np.ndarray) -> np.ndarray:
        """(m, modes) gives (bands, m, m)."""
        return band_products(fields[:, self._order], np.cumsum(self.counts[:-1]) // 2)


@functools.cache
def _units(tracers: int) -> np.ndarray:
    """A basis of the symmetric matrices, in the order of their upper triangle."""
    rows, columns = np.triu_indices(tracers)
    units = np.zeros((len(rows), tracers, tracers))
    units[np.arange(len(rows)), rows, columns] = units[np.arange(len(rows)), columns, rows] = 1
    return units


def inverted(covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The inverse and ln det in each band, which is infinite where the matrix is not positive."""
    if covariance.shape[-1] == 1:  # LAPACK's overhead would dominate
        positive = covariance[:, 0, 0] > 0
        safe = np.where(positive[:, None, None], covariance, 1)
        return 1 / safe, np.where(positive, np.log(safe[:, 0, 0]), np.inf)
    values, vectors = np.linalg.eigh(covariance)
    safe = np.where(values > 0, values, 1)
    return vectors / safe[:, None] @ vectors.swapaxes(1, 2), np.where(
        values[:, 0] > 0, np.log(safe).sum(axis=1), np.inf
    )


@dataclass(frozen=True, eq=False)
class NoiseModel:
    """In each band, C = sum over j of `basis`[j] amplitudes[j], with matrices between the tracers as the amplitudes.

    Their diagonals are not negative, but for those of the last `signed` functions. `counts` has each band's modes.
    """

    basis: np.ndarray
    counts: np.ndarray
    signed: int = 0

    def covariance(self, amplitudes: np.ndarray) -> np.ndarray:
        """(bands, tracers, tracers)."""
        return (self.basis.T @ amplitudes.reshape(len(amplitudes), -1)).reshape(-1, *amplitudes.shape[1:])

    def white(self, covariance: np.ndarray) -> np.ndarray:
        """Amplitudes to start from."""
        return np.multiply.outer(np.arange(len(self.basis)) < len(self.basis) - self.signed, covariance)

    def _fisher(self, inverse: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Twice the Fisher matrix of the amplitudes' upper triangles, and C^-1 E C^-1 for each of the `_units` E."""
        units = _units(inverse.shape[-1])
        sandwiches = np.einsum("gas,ust,gtb->guab", inverse, units, inverse)
        traces = sandwiches.reshape(len(inverse), len(units), -1) @ units.reshape(len(units), -1).T
        size = len(self.basis) * len(units)
        pairs = np.tensordot(self.basis[:, None] * self.basis * self.counts, traces, 1)
        return pairs.swapaxes(1, 2).reshape(size, size), sandwiches

    def errors(self, amplitudes: np.ndarray) -> np.ndarray:
        """Their covariance, as (functions, pairs of tracers, functions, pairs of tracers)."""
        fisher = self._fisher(inverted(self.covariance(amplitudes))[0])[0]
        scale = np.outer(*[np.diag(fisher) ** -0.5] * 2)
        return (2 * np.linalg.pinv(fisher * scale, hermitian=True) * scale).reshape(
            (len(self.basis), len(fisher) // len(self.basis)) * 2
        )

    def step(self, amplitudes: np.ndarray, squares: np.ndarray) -> np.ndarray:
        """Amplitudes of higher likelihood, given each band's summed products of residuals.

        A step of Fisher scoring. Its fixed point is Eq. D.2 (without that equation's factor 1/2).
        """

        def cost(trial: np.ndarray) -> tuple[float, np.ndarray]:
            inverse, log_determinant = inverted(self.covariance(trial))
            return float(self.counts @ log_determinant + np.vdot(inverse, squares)), inverse

        (before, inverse), upper = cost(amplitudes), np.triu_indices(squares.shape[-1])
        fisher, sandwiches = self._fisher(inverse)
        excess = self.counts[:, None, None] * self.covariance(amplitudes) - squares
        gradient, scale = (self.basis @ np.einsum("guab,gab->gu", sandwiches, excess)).ravel(), np.diag(fisher) ** -0.5
        bounded = np.outer(np.arange(len(self.basis)) < len(self.basis) - self.signed, upper[0] == upper[1])
        low = np.where(bounded, -amplitudes[:, *upper], -np.inf).ravel() / scale
        hessian = fisher * np.outer(scale, scale) + 1e-12 * np.eye(len(scale))
        change = scale * bounded_minimum(hessian[None], (gradient * scale)[None], low, np.full_like(low, np.inf))[0]
        change = np.tensordot(change.reshape(len(self.basis), -1), _units(squares.shape[-1]), 1)
        trials = (amplitudes + 0.5**halvings * change for halvings in range(30))
        return next(itertools.chain((trial for trial in trials if cost(trial)[0] <= before < math.inf), [amplitudes]))
