"""Eulerian bias: operators built from the filtered, evolved density (Schmidt et al. 2019, Eq. 2.4)."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from urfeld.bias.model import ForwardModel
from urfeld.gravity.lpt import Displacement, displaced_density, evolved_density, solve_lpt
from urfeld.gravity.pm import stepped_displacement
from urfeld.mesh.filters import cut_spectrum, deconvolve_spectrum
from urfeld.mesh.fourier import resize_spectrum, to_fourier, to_real
from urfeld.mesh.grid import Grid
from urfeld.mesh.spectra import take


@functools.partial(jax.jit, static_argnames=("box", "model"))
def evolved_spectrum(linear: jax.Array, box: float, model: ForwardModel) -> jax.Array:
    """The spectrum of the matter that gravity makes of the uncut `linear` one."""
    grids = model.grids(box)
    linear = cut_spectrum(resize_spectrum(linear, grids.particles.n), grids.particles, model.k_moved, "cube")
    if model.gravity == "linear":
        return linear
    if model.gravity == "pm":
        orders = [psi.components(grids.particles) for psi in solve_lpt(linear, grids.particles, model.lpt_order)[0]]
        moved = stepped_displacement(orders, 1.0, grids.particles, model.steps)
        density = displaced_density(moved, grids.particles, grids.mesh, model.window)
    else:
        density = evolved_density(to_real(linear), grids.particles, grids.mesh, model.lpt_order, model.window)
    return deconvolve_spectrum(to_fourier(density), grids.mesh, model.window)


@functools.partial(jax.jit, static_argnames=("box", "model"))
def eulerian_fields(density: jax.Array, box: float, model: ForwardModel) -> jax.Array:
    """The modes of the bare delta, delta^2 / 2 and K^2, from the spectrum of the evolved density."""
    grid = Grid(box, model.alias_free_size(box, 2))
    cut = cut_spectrum(resize_spectrum(density, grid.n), grid, model.cutoff, model.filter)
    tidal = Displacement(cut).distortion(grid)  # d_i d_j / laplacian of delta = K_ij + delta_ij delta / 3
    squared = sum(tidal[i][i] for i in range(3)) ** 2
    shear = sum(entry**2 for row in tidal for entry in row) - squared / 3
    return take(jnp.stack([cut, to_fourier(squared / 2), to_fourier(shear)]), model.modes(box))


def eulerian_tracers(spectrum: jax.Array, bias: jax.Array, box: float, model: ForwardModel) -> tuple[Any, Any]:
    """The modes of sum_O b_O O with bare operators and of the matter, from the linear `spectrum`."""
    fields = eulerian_fields(evolved_spectrum(spectrum, box, model), box, model)
    templates = model.templates(fields, model.modes(box))
    return (bias[:, None] * templates).sum(axis=0), fields[0]  # a GPU's matrix product would keep only 10 bits
