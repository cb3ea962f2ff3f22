"""Gaussian random fields in which each mode is a function of the seed and of its wave vector alone.

So one seed gives the same large-scale modes on any grid, in any precision, for any number of threads, and,
since they are drawn on the host, for any device.
"""

from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np

from urfeld.cosmology.parameters import Cosmology
from urfeld.cosmology.primordial import density_per_potential
from urfeld.errors import InputError
from urfeld.machine import require_memory
from urfeld.mesh.field import MeshField
from urfeld.mesh.grid import Grid
from urfeld.mesh.modes import ModeSet, is_independent
from urfeld.mesh.spectra import (
    by_wavenumber,
    cropped_spectrum,
    field_from_function,
    field_from_half_complex,
    wavenumbers,
)

_MOST_F_NL = 1e4
_BITS = 21  # per component of the wave vector


def _mix(state: np.ndarray) -> np.ndarray:
    """One step of SplitMix64: a bijection of 64-bit words in which each output bit depends on every input bit."""
    state = state + np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> 27)) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> 31)


def white_modes(seed: int, nx: np.ndarray, ny: np.ndarray, nz: np.ndarray, stream: int = 0) -> np.ndarray:
    """Complex normal variates with <|w|^2> = 1 and w(-n) = w(n)*. Each `stream` is independent of the others."""
    if not isinstance(seed, Integral) or not 0 <= seed < 2**64:
        raise InputError(f"the seed is {seed!r}; give a whole number from 0 to 2^64 - 1.")
    sign = np.where(is_independent(nx, ny, nz), 1, -1)
    x, y, z = (((sign * index) % 2**_BITS).astype(np.uint64) for index in (nx, ny, nz))
    key = _mix(_mix(np.array([seed], np.uint64)) + np.uint64(stream))
    first = _mix(_mix(x << 2 * _BITS | y << _BITS | z) ^ key)
    u, v = (((word >> 11) + 0.5) / 2**53 for word in (first, _mix(first)))
    return np.sqrt(-np.log(u)) * np.exp(2j * np.pi * sign * v)


def gaussian_field(
    power: Callable[[np.ndarray], Any],
    grid: Grid,
    seed: int = 0,
    *,
    dtype: Any = np.float32,
    stream: int = 0,
    fixed: bool = False,
    paired: bool = False,
) -> np.ndarray:
    """A real (n, n, n) field with spectrum `power(k)` [(Mpc/h)^3], zero mean and nothing on the Nyquist planes.

    <|delta(k)|^2> = P(k) / box^3, with k in h/Mpc. A `seed` gives the same modes on any grid, and each `stream` of it
    is independent. `fixed` gives every mode exactly its mean power, and `paired` turns every phase by pi.
    """
    require_memory(3.2 * np.dtype(dtype).itemsize * grid.n**3, f"a field of {grid.n}^3", "Use a smaller grid.")
    k = wavenumbers(grid.box, grid.n)
    variance = np.concatenate([[0.0], np.broadcast_to(power(k), k.shape) / grid.box**3])
    if not np.all(np.isfinite(variance) & (variance >= 0)):
        raise InputError(f"the spectrum is negative or not finite somewhere in {k[0]:.3g} <= k <= {k[-1]:.3g} h/Mpc.")
    amplitude = np.sqrt(variance) * (-1 if paired else 1)

    def mode(nx: np.ndarray, ny: np.ndarray, nz: np.ndarray) -> np.ndarray:
        white = white_modes(seed, nx, ny, nz, stream)
        return amplitude[nx**2 + ny**2 + nz**2] * (white / abs(white) if fixed else white)

    return field_from_function(mode, grid.n, dtype)


def completed_field(
    given: MeshField,
    scale: float,
    power: Callable[[np.ndarray], Any],
    grid: Grid,
    seed: int = 0,
    *,
    fixed: bool = False,
    paired: bool = False,
) -> np.ndarray:
    """`scale` times the `given` field on `grid`, with a `gaussian_field` in the modes that it does not hold.

    Its power on large scales must be near `power`. `paired` turns its phases too.
    """
    shared = Grid(grid.box, min(grid.n, given.grid.n))
    modes = ModeSet(grid.box, min(16, shared.n // 2 - 1) * grid.k_fundamental)
    ratio = np.sqrt(np.mean(abs(scale * given.modes(modes)) ** 2 * grid.box**3 / power(modes.k)))
    if not abs(ratio - 1) < 0.005 + 2 / np.sqrt(modes.size):  # four times the sample variance, and a margin
        raise InputError(
            f"{given.name} has {ratio:.3g} times the amplitude of the cosmology's linear field. Check its redshift, "
            "the box and the cosmology's sigma8, and that it is a linear density contrast."
        )
    field = np.float32(-scale if paired else scale) * given.resized(grid.n)
    if shared.n < grid.n:
        coarse, fine = (gaussian_field(power, each, seed, fixed=fixed, paired=paired) for each in (shared, grid))
        field += fine - MeshField(coarse, grid.box).resized(grid.n)
    return field


def with_non_gaussianity(field: np.ndarray, grid: Grid, cosmology: Cosmology, f_NL: float) -> np.ndarray:
    """The linear density at z = 0 whose potential is phi + `f_NL` (phi^2 - <phi^2>), where `field` is that of phi."""
    grid.require_shape(field.shape, "the linear field")
    if not abs(f_NL) <= _MOST_F_NL:
        raise InputError(f"f_NL is {f_NL:g}; give one within {_MOST_F_NL:g} of 0.")
    if not f_NL:
        return field
    require_memory(40.0 * grid.n**3, f"a non-Gaussian field of {grid.n}^3", "Use a smaller grid.")
    transfer = density_per_potential(cosmology, wavenumbers(grid.box, grid.n))
    potential = field_from_half_complex(cropped_spectrum(field, grid.n) * by_wavenumber(1 / transfer, grid.n))
    added = field_from_half_complex(cropped_spectrum(potential**2, grid.n) * by_wavenumber(f_NL * transfer, grid.n))
    return (field + added).astype(field.dtype)
