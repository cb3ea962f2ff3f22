"""What the short modes' fluctuations add to the long modes of the tracers, as the quadratic couplings change.

Taking it out of the long modes lowers the drag on alpha by a quarter. Long modes get it from short ones alone, so the
map is triangular and its Jacobian is 1. Aliasing only costs speed, so the grid is the smallest that holds the modes.

With y = b1 delta and g = grad y / laplacian, the tracers are y + local y^2 + drift g.grad y + tidal (d_i g_j)^2.
"""

from typing import Any

import jax
import jax.numpy as jnp

from urfeld.bias.model import ForwardModel
from urfeld.mesh.fourier import GRADIENT, derivatives, inverse_k_squared, to_fourier, to_real
from urfeld.mesh.grid import Grid, fft_friendly
from urfeld.mesh.modes import ModeSet
from urfeld.mesh.resident import table
from urfeld.mesh.spectra import spectrum_from_values, take

_LONG = 0.6  # of k_max
_SHARE = 0.65  # the rest is lost at the cutoff; both figures minimise the friction in a Gaussian approximation


def long_modes(observed: ModeSet) -> ModeSet:
    return ModeSet(observed.box, _LONG * observed.k_max)


def couplings(values: dict[str, Any], model: ForwardModel) -> jax.Array:
    """(local, drift, tidal). Noise that rises with the density acts as a weaker local term."""
    b1, tidal_gravity = values["b1"], 1 / 2 if model.lpt_order == 1 and model.gravity == "lpt" else 2 / 7
    gravity = (model.gravity != "linear") / b1
    local = values.get("b_sigma2", 0.0) + values.get("b2", 0.0) / 2 - values.get("bK2", 0.0) / 3
    tidal = values.get("b_trM1M1", 0.0) + values.get("bK2", 0.0)
    local = (1 - tidal_gravity) * gravity + local / b1**2 - values.get("noise_delta", 0.0) / 4
    return jnp.array([local, gravity, tidal_gravity * gravity + tidal / b1**2])


def shear_grid(modes: ModeSet) -> Grid:
    return Grid(modes.box, fft_friendly(2 * modes.reach))


def legs(values: jax.Array, modes: ModeSet) -> list[jax.Array]:
    """y, grad y and g in real space: seven fields."""
    grid = shear_grid(modes)
    spectrum = spectrum_from_values(values, modes, grid.n)
    potential = -spectrum * inverse_k_squared(grid, spectrum)
    return [to_real(spectrum), *derivatives(spectrum, grid, GRADIENT), *derivatives(potential, grid, GRADIENT)]


def long_response(background: jax.Array, short: jax.Array, change: jax.Array, modes: ModeSet, long: ModeSet) -> Any:
    """The `long` modes of the term linear in both the `legs` of a `background` y and the `short` modes of another."""
    local, drift, tidal = _SHARE * change.astype(background.dtype)
    m, u = background, legs(short, modes)
    drifts = sum(m[1 + i] * u[4 + i] + u[1 + i] * m[4 + i] for i in range(3))
    # 2 d_i g_j d_i g'_j = laplacian(g.g') - g.grad y' - g'.grad y
    plain, inner = 2 * local * m[0] * u[0] + (drift - tidal) * drifts, sum(m[4 + i] * u[4 + i] for i in range(3))
    return take(to_fourier(plain), long) - tidal * table((long.k**2).astype(m.dtype)) * take(to_fourier(inner), long)
