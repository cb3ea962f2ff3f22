"""A mass for the modes that varies in space: the tracers answer to the initial field more strongly at its peaks.

The variance of the gradient goes as exp(`slope` y), where y is the mean linear tracer field. Moving more slowly there
narrows the range of frequencies. The mass does not depend on the parameters, so it needs no determinant.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from urfeld.field.free.density import as_parts, from_parts
from urfeld.mesh.fourier import to_fourier, to_real
from urfeld.mesh.modes import ModeSet
from urfeld.mesh.resident import opened
from urfeld.mesh.spectra import spectrum_from_values, take

_POWER = 0.6  # a little over 1/2, since the stiffest modes set the step


def _in_space(parts: Any, modes: ModeSet, n: int) -> jax.Array:
    return to_real(spectrum_from_values(from_parts(parts), modes, n))


@functools.partial(jax.jit, static_argnames="modes")
def stiffness_slope(gradient: Any, background: Any, modes: ModeSet) -> jax.Array:
    """The `slope`, from one `gradient` along the modes. y is the first field of the `background`."""
    y = opened(background)[0]
    squared = _in_space(opened(gradient), modes, len(y)) ** 2
    return (squared * y).mean() / (squared.mean() * y.var())


def slowed(parts: Any, slope: Any, y: Any, modes: ModeSet) -> jax.Array:
    """The inverse square root of the mass, a symmetric map, applied to the `parts` of the modes."""
    weights = jnp.exp(-_POWER * slope * y).astype(y.dtype)
    return as_parts(take(to_fourier(weights * _in_space(parts, modes, len(y))), modes))
