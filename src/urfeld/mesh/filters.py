"""Sharp-k filters, window deconvolution and Fourier resizing, of spectra and of real fields."""

import functools
import math
from typing import Any, Literal

import jax
import jax.numpy as jnp

from urfeld.errors import require_choice, require_positive
from urfeld.mesh.backend import keeps_precision
from urfeld.mesh.fourier import resize_spectrum, to_fourier, to_real
from urfeld.mesh.grid import Grid, largest_index_squared
from urfeld.mesh.spectra import wave_indices
from urfeld.mesh.windows import window_transform

FilterShape = Literal["sphere", "cube"]


def cut_spectrum(spectrum: jax.Array, grid: Grid, cutoff: float, shape: str = "sphere") -> jax.Array:
    """Keep |k| <= cutoff (sphere) or max_i |k_i| <= cutoff (cube): Eq. 4.11 of Schmidt et al. (2019)."""
    require_choice("filter shape", shape, ("sphere", "cube"))
    require_positive("the cutoff", cutoff)
    x, y, z = (jnp.asarray(index**2) for index in wave_indices(grid.n))
    norm = x + y + z if shape == "sphere" else jnp.maximum(jnp.maximum(x, y), z)
    return jnp.where(norm <= min(largest_index_squared(cutoff, grid.box), grid.n**2), spectrum, 0)


def deconvolve_spectrum(spectrum: jax.Array, grid: Grid, window: str) -> jax.Array:
    """Divide by the assignment window W(k)."""
    factors = (1 / window_transform(index, grid.n, window) for index in wave_indices(grid.n))
    return spectrum * math.prod(jnp.asarray(factor, spectrum.real.dtype) for factor in factors)


@keeps_precision
@functools.partial(jax.jit, static_argnames=("grid", "cutoff", "shape"))
def sharp_k(field: Any, grid: Grid, cutoff: float, shape: FilterShape = "sphere") -> jax.Array:
    """`field` without its modes outside a sphere or cube of `cutoff` [h/Mpc] (Schmidt et al. 2019, Eqs. 1.3, 4.11)."""
    grid.require_shape(field.shape[-3:], "the field")
    return to_real(cut_spectrum(to_fourier(field), grid, cutoff, shape))


@keeps_precision
@functools.partial(jax.jit, static_argnames=("grid", "window"))
def deconvolve(field: Any, grid: Grid, window: str) -> jax.Array:
    """`field` with its assignment window, W(k) = prod_i sinc(k_i cell / 2)^p, divided out. p is 2 for CIC."""
    grid.require_shape(field.shape[-3:], "the field")
    return to_real(deconvolve_spectrum(to_fourier(field), grid, window))


@keeps_precision
@functools.partial(jax.jit, static_argnames=("grid", "n"))
def resize(field: Any, grid: Grid, n: int) -> jax.Array:
    """`field` on `n`^3 nodes of the same box, with the modes that both grids hold unchanged."""
    grid.require_shape(field.shape[-3:], "the field")
    return to_real(resize_spectrum(to_fourier(field), Grid(grid.box, n).n))
