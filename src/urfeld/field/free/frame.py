"""The sampler's coordinates, in which the modes keep nearly the same unit normal wherever the parameters go.

    s = gain(k) (tracers + shift - shear[u]) + width(k) u

`gain` and `width` are those of the linear Wiener filter at the current parameters. `shift` takes the non-linear part
out of the tracers, and a smooth function of k corrects the width. Both are linear in the parameters, and are
learned in the warm-up. Whatever they are, the Jacobian is the product of the widths, so the posterior stays exact.

A position is one vector of the whitened coordinates and u. The compiled functions take and give `split` arrays.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from urfeld.bias.basis import DENSITY
from urfeld.field.free.density import Data, JointPosterior, as_parts, from_parts
from urfeld.field.free.shear import couplings, legs, long_modes, long_response
from urfeld.inference.whitening import Whitening
from urfeld.mesh.resident import PLANES, on_host, opened, split, table
from urfeld.mesh.vectors import joined, parted, window

_KNOTS = 4  # in k, of the correction to the width


class Frame(NamedTuple):
    """The rows of `shift` and `log_width` are the value at the centre of `whitening`, and the slopes."""

    whitening: Whitening
    shift: Any  # (1 + coordinates, 2, modes)
    log_width: Any  # (1 + coordinates, bands)
    background: Any  # the shear's `legs` of the mean field

    def on_devices(self) -> Frame:
        """The whitening stays on the host."""
        return self._replace(shift=split(self.shift), background=split(self.background, PLANES))


class Point(NamedTuple):
    """A state of a chain that needs no frame."""

    coordinates: Any
    modes: Any

    def on_devices(self) -> Point:
        return self._replace(modes=split(self.modes))


@functools.cache
def bands(posterior: JointPosterior) -> np.ndarray:
    """(bands, modes) weights that sum to 1: tents up to k_max, and one band for the modes beyond it."""
    k, count = posterior.initial.k, posterior.observed.size
    knots = np.linspace(k[0], k[count - 1], _KNOTS)
    tents = [np.interp(k, knots, row) * (k <= knots[-1]) for row in np.eye(_KNOTS)]
    return np.array([row for row in (*tents, k > knots[-1]) if row.any()])


class Terms(NamedTuple):
    """Of each mode at some parameters. `transfer` is b1 delta / s."""

    mean: Any
    log_width: Any
    gain: Any
    transfer: Any


def _terms(posterior: JointPosterior, frame: Frame, coordinates: Any, values: dict[str, Any], data: Data) -> Terms:
    count, size = posterior.observed.size, posterior.initial.size
    model = posterior.model
    linear = zip(model.operators, model.factors(posterior.initial), strict=True)
    bias = sum(values[operator.coefficient] * table(factor) for operator, factor in linear if operator.field == DENSITY)
    if model.axis is not None:
        bias += values["b_v"] * values["f"] * table(posterior.initial.mu2(model.axis))
    if model.primordial:
        bias += posterior.potential_response(values, data) / data.transfer
    amplitude = posterior.amplitude(values, data)
    signal = (bias**2 + 0.01 * (bias - values["b1"]) ** 2) * amplitude**2  # never 0
    variance, is_observed = posterior.variance(values), jnp.arange(size) < count
    last = jnp.where(jnp.arange(count) == count - 1, variance, 0).sum()
    noise = jnp.where(is_observed, window(variance, 0, size), last) if count < size else variance
    gain, log_width = jnp.sqrt(signal) / (signal + noise), -0.5 * jnp.log1p(signal / noise) * is_observed
    offsets = jnp.append(1.0, coordinates - frame.whitening.centre)
    shift = jnp.tensordot(offsets.astype(np.float32), frame.shift, 1, precision="highest")  # not a GPU's TF32
    mean = gain * (as_parts(window(data.tracers, 0, size)) + shift)
    log_width += (offsets @ frame.log_width) @ table(bands(posterior))
    return Terms(mean, log_width, gain, values["b1"] * amplitude)


def _shear(posterior: JointPosterior, frame: Frame, values: dict, terms: Terms, scatter: Any, data: Data) -> Any:
    """What the long modes lose for the `scatter` of the short ones about their mean."""
    long, size = long_modes(posterior.observed), posterior.initial.size
    at_centre = posterior.parameters.values(frame.whitening.centre, data.shot_noise)[0]
    change = couplings(values, posterior.model) - couplings(at_centre, posterior.model)
    short = from_parts(scatter * terms.transfer * (jnp.arange(size) >= long.size))
    response = long_response(frame.background, short, change, posterior.initial, long)
    return terms.gain * as_parts(window(response, 0, size))


@functools.partial(jax.jit, static_argnames="posterior")
def to_point(position: Any, posterior: JointPosterior, frame: Frame, data: Data) -> tuple[Point, Any]:
    """The point at the sampler's `position`, and the log of the Jacobian."""
    position, frame, data = opened((position, frame, data))
    first, unit = parted(position, len(frame.whitening.centre), 2)
    coordinates, log_jacobian = frame.whitening.parameters(first)
    values = posterior.parameters.values(coordinates, data.shot_noise)[0]
    terms = _terms(posterior, frame, coordinates, values, data)
    scatter = jnp.exp(terms.log_width) * unit
    modes = terms.mean + scatter - _shear(posterior, frame, values, terms, scatter, data)
    return Point(coordinates, split(modes)), log_jacobian + 2 * terms.log_width.sum()


@functools.partial(jax.jit, static_argnames="posterior")
def unit_modes(point: Point, posterior: JointPosterior, frame: Frame, data: Data) -> tuple[Any, Terms]:
    """The u of a `point`."""
    point, frame, data = opened((point, frame, data))
    values = posterior.parameters.values(point.coordinates, data.shot_noise)[0]
    terms = _terms(posterior, frame, point.coordinates, values, data)
    scatter = point.modes - terms.mean
    unit = (scatter + _shear(posterior, frame, values, terms, scatter, data)) / jnp.exp(terms.log_width)
    return split(unit), Terms(*map(split, terms))


@jax.jit
def _position(first: Any, unit: Any) -> Any:
    return split(joined(first, opened(unit)))


def to_position(point: Point, posterior: JointPosterior, frame: Frame, data: Data) -> Any:
    first = jax.device_get(frame.whitening).unit(np.asarray(point.coordinates))
    return _position(first, unit_modes(point.on_devices(), posterior, frame, data)[0])


def recentred(frame: Frame, centre: np.ndarray) -> Frame:
    """The same shift and widths, about another `centre`."""
    change = np.eye(len(frame.shift))
    change[0, 1:] = centre - frame.whitening.centre
    shift, log_width = (np.tensordot(change.astype(rows.dtype), rows, 1) for rows in (frame.shift, frame.log_width))
    return Frame(frame.whitening._replace(centre=centre), shift, log_width, frame.background)


@functools.partial(jax.jit, static_argnames="posterior")
def background(terms: Terms, posterior: JointPosterior) -> Any:
    terms = opened(terms)
    return split(jnp.stack(legs(from_parts(terms.mean * terms.transfer), posterior.initial)), PLANES)


def log_density(position: Any, posterior: JointPosterior, frame: Frame, data: Data) -> Any:
    """What the sampler sees."""
    (point, log_jacobian), data = opened((to_point(position, posterior, frame, data), data))
    values, log_prior = posterior.parameters.values(point.coordinates, data.shot_noise)
    return posterior.log_density(values, point.modes, data) + log_prior + log_jacobian


value_and_gradient = jax.jit(jax.value_and_grad(log_density), static_argnames="posterior")


def slopes_on_host(position: np.ndarray, posterior: JointPosterior, frame: Frame, data: Data) -> tuple[Any, np.ndarray]:
    """`value_and_gradient` for the host's algebra."""
    return on_host(value_and_gradient(split(position), posterior, frame, data))
