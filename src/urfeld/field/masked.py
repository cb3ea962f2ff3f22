"""The likelihood of counts in cells under a mask W, which couples the modes.

With mu the mean count of a cell where W = 1, the data are y = (counts - mu W) / sqrt(mu W), and the model is
sqrt(mu W) delta. The covariance of their difference is

    C = 1 + sqrt(W) (S - 1) sqrt(W),

where S(k) is nbar times the power of all that the model leaves out: the noise up to k_max, and the tracers' whole
power above it. So modes that the mask brings down from above k_max count as the noise that they are. The 1 is the
noise of the selection itself. C^-1 is a Chebyshev polynomial of C, which is exactly linear and symmetric.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from urfeld.errors import InputError
from urfeld.field.bands import Bands
from urfeld.machine import require_memory
from urfeld.measure.catalogue import Catalogue
from urfeld.measure.mask import cells_of
from urfeld.mesh.fourier import to_fourier, to_real
from urfeld.mesh.modes import ModeSet
from urfeld.mesh.spectra import spectrum_from_values, take, wave_indices

_CELLS_PER_REACH = 3  # what aliases below k_max then comes from above 2 k_max, and is noise
_ACCURACY = 5e-3  # of C^-1
_OUTER_K, _OUTER_MU = 10, 3  # bands above k_max
_LEAST_POWER = 0.05  # of Poisson's


class Covariance(NamedTuple):
    """`root` is sqrt(W), and `excess` (tracers, tracers, spectrum) is S - 1. `low` and `high` bound C's eigenvalues."""

    root: Any
    excess: Any
    low: Any
    high: Any


def _filtered(factors: jax.Array, fields: jax.Array) -> jax.Array:
    return to_real((factors * to_fourier(fields)).sum(axis=1))


@jax.jit
def apply_inverse(covariance: Covariance, fields: jax.Array) -> jax.Array:
    """Of (tracers, n, n, n), by Chebyshev's iteration."""
    root, excess, low, high = covariance
    centre, half = (high + low) / 2, (high - low) / 2
    steps = jnp.ceil(jnp.arccosh(1 / _ACCURACY) / jnp.arccosh(centre / half)).astype(int) - 1

    def advance(_: int, state: tuple) -> tuple:
        solution, residual, direction, ratio = state
        residual = residual - direction - root * _filtered(excess, root * direction)
        following = 1 / (2 * centre / half - ratio)
        direction = following * (ratio * direction + 2 / half * residual)
        return solution + direction, residual, direction, following

    return jax.lax.fori_loop(0, steps, advance, (fields / centre, fields, fields / centre, half / centre))[0]


@functools.partial(jax.jit, static_argnames="modes")
def to_cells(values: jax.Array, root: jax.Array, modes: ModeSet) -> jax.Array:
    """sqrt(W) times the field of each row of `values`."""
    return root * to_real(jnp.stack([spectrum_from_values(row, modes, len(root)) for row in values]))


@functools.partial(jax.jit, static_argnames="modes")
def from_cells(fields: jax.Array, root: jax.Array, modes: ModeSet) -> jax.Array:
    """The adjoint of `to_cells`, for sums over k and -k."""
    return take(to_fourier(root * fields), modes) * root.size


@dataclass(frozen=True, eq=False)
class Survey:
    """The `counts` (tracers, n, n, n) under the mask `weights`. The modes of the `bands` are modelled."""

    bands: Bands
    weights: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, samples: Sequence[Catalogue], bands: Bands) -> Survey:
        mask, box = samples[0].mask, samples[0].box
        assert mask
        for sample in samples:
            if not (sample.mask and np.array_equal(sample.mask.values, mask.values)):
                raise InputError(f"{sample.name} has another mask than {samples[0].name}. Give joint tracers one mask.")
            sample.require_no_weights()
        weights = mask.on_grid(_CELLS_PER_REACH * bands.modes.reach + 1)
        size = 100.0 * weights.size * len(samples) ** 2
        require_memory(size, f"a mask on {len(weights)}^3 cells", "Supply it on a grid with small prime factors.")
        cells = (
            np.ravel_multi_index(tuple(cells_of(each.positions, box, len(weights))), weights.shape) for each in samples
        )
        counts = np.array([np.bincount(places, minlength=weights.size).reshape(weights.shape) for places in cells])
        return cls(bands, weights, counts)

    @functools.cached_property
    def root(self) -> jax.Array:
        return jnp.sqrt(self.weights)

    @functools.cached_property
    def window(self) -> np.ndarray:
        """From a field's modes to those of its means over the cells."""
        turns = self.bands.modes.indices / len(self.weights)
        return (np.sinc(turns) * np.exp(1j * np.pi * turns)).prod(axis=0)

    def mean_counts(self, model: Any = 0.0) -> np.ndarray:
        """mu of each tracer, given sqrt(W) times its contrast: the survey need not be of mean density."""
        volumes = (self.weights + np.sqrt(self.weights) * np.asarray(model) + 0 * self.counts).sum(axis=(1, 2, 3))
        return self.counts.sum(axis=(1, 2, 3)) / volumes

    def standardised(self, mean_counts: np.ndarray) -> np.ndarray:
        """y. Where W = 0 it has no effect."""
        expected = np.multiply.outer(mean_counts, self.weights)
        return ((self.counts - expected) / np.sqrt(np.where(expected > 0, expected, 1))).astype(np.float32)

    def modes(self) -> np.ndarray:
        """The contrast times W over its mean, which is enough to see whether it matches a field."""
        mu, modes = self.mean_counts(), self.bands.modes
        summed = np.asarray(from_cells(self.standardised(mu), self.root, modes))
        return summed / self.window / np.sqrt(mu)[:, None] / self.weights.sum(dtype=float)

    @functools.cached_property
    def band_of(self) -> np.ndarray:
        """For each element of a spectrum: its band, or beyond those, a wide one above k_max."""
        modes, n, axis = self.bands.modes, len(self.weights), self.bands.axis
        indices = wave_indices(n)
        squares = np.maximum(sum(index**2 for index in indices), 1)
        outer = np.clip(np.log(squares / modes.reach**2) / math.log(0.4 * (n / modes.reach) ** 2), 0, 0.999) * _OUTER_K
        along = 0 if axis is None else (indices[axis] ** 2 / squares * (_OUTER_MU - 1e-9)).astype(int)
        inner = spectrum_from_values(self.bands.of_modes + 1.0, modes, n).real.astype(int)
        return np.where(inner > 0, inner - 1, len(self.bands.counts) + outer.astype(int) * _OUTER_MU + along)

    def poisson(self) -> np.ndarray:
        """S = 1 in every band: (bands, tracers, tracers)."""
        return np.tile(np.eye(len(self.counts)), (self.band_of.max() + 1, 1, 1))

    def on_spectrum(self, table: np.ndarray) -> jax.Array:
        return jnp.asarray(np.moveaxis(table.astype(np.float32), 0, -1)[..., self.band_of])

    def covariance(self, power: np.ndarray) -> Covariance:
        """For S in each band."""
        values = np.linalg.eigvalsh(power)
        low, high = np.float32(min(values.min(), 0.99)), np.float32(max(values.max(), 1.01))
        return Covariance(self.root, self.on_spectrum(power - np.eye(len(self.counts))), low, high)

    def measured_power(self, power: np.ndarray, residual: np.ndarray) -> np.ndarray:
        """A better S in each band. The mean of C^-1 r r^T is 1 for the right one, whatever the mask."""
        solved = apply_inverse(self.covariance(power), residual)
        left, right = np.asarray(to_fourier(self.root * jnp.stack([solved, residual])))
        along_z = wave_indices(len(self.weights))[2]
        copies = np.broadcast_to(np.where(along_z % (len(self.weights) // 2), 2.0, 1.0), self.band_of.shape)
        total = functools.partial(np.bincount, self.band_of.ravel(), minlength=len(power))
        sums = np.array([[total((copies * (one * two.conj()).real).ravel()) for two in right] for one in left])
        expected = total(copies.ravel()) * self.weights.mean() / self.weights.size
        found = power @ np.moveaxis(sums / np.where(expected, expected, 1), -1, 0)
        return np.where(expected[:, None, None], (found + found.swapaxes(1, 2)) / 2, power)

    def with_outer_power(self, power: np.ndarray, measured: np.ndarray) -> np.ndarray:
        """`power`, with the `measured` one above k_max, kept positive."""
        values, vectors = np.linalg.eigh(measured[len(self.bands.counts) :])
        outer = vectors * np.maximum(values, _LEAST_POWER)[:, None] @ vectors.swapaxes(1, 2)
        return np.concatenate([power[: len(self.bands.counts)], outer])

    def filled(self, power: np.ndarray, residual: np.ndarray, seed: int) -> np.ndarray:
        """The modes of one draw of the noise in the whole box, given the `residual` where that is observed."""
        white, selection = np.random.default_rng(seed).standard_normal((2, *residual.shape), np.float32)
        whole = _filtered(self.on_spectrum(np.linalg.cholesky(power)), white)
        solved = apply_inverse(
            self.covariance(power), residual - self.root * whole - np.sqrt(1 - self.weights) * selection
        )
        spectrum = to_fourier(whole + _filtered(self.on_spectrum(power), self.root * solved))
        return np.asarray(take(spectrum, self.bands.modes)) * abs(self.window) / self.window
