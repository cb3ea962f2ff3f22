"""The joint posterior of the initial modes and the parameters (Schmidt et al. 2019, Eq. 3.12).

The initial field is delta(k) = alpha sqrt(P(k) / V) s(k) inside the cutoff. The `modes` s are held as their real and
imaginary parts times sqrt(2), shape (2, modes), so their prior is the unit normal.
"""

import functools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from urfeld.bias.eulerian import eulerian_tracers
from urfeld.bias.lagrangian import lagrangian_tracers
from urfeld.bias.model import ForwardModel
from urfeld.bias.primordial import potential_bias
from urfeld.field.free.parameters import ANISOTROPY, MODULATION, NOISE_SHAPE, Parameters
from urfeld.field.likelihood import log_likelihood
from urfeld.field.modulation import gaussian_part
from urfeld.field.noise import IsotropicNoise
from urfeld.field.shape import Shape
from urfeld.mesh.fourier import to_fourier, to_real
from urfeld.mesh.modes import ModeSet
from urfeld.mesh.resident import split, table
from urfeld.mesh.spectra import spectrum_from_values, take


class Data(NamedTuple):
    """The `tracers` up to k_max, the fiducial sqrt(P / V) of each initial mode, and 1 / nbar [(Mpc/h)^3].

    With f_NL, `transfer` is delta / phi of each initial mode.
    """

    tracers: Any
    amplitude: Any
    shot_noise: Any
    transfer: Any = None

    def on_devices(self) -> Data:
        return Data(split(self.tracers), split(self.amplitude), jnp.asarray(self.shot_noise), split(self.transfer))


def as_parts(values: Any) -> jax.Array:
    return jnp.stack([values.real, values.imag]) * math.sqrt(2)


def from_parts(parts: jax.Array) -> jax.Array:
    return jax.lax.complex(*(parts / math.sqrt(2)).astype(np.float32))


@dataclass(frozen=True)
class JointPosterior:
    """All that is compiled into the density. Other data of the same box need no new program."""

    box: float
    parameters: Parameters
    shape: Shape | None = None

    @property
    def model(self) -> ForwardModel:
        return self.parameters.model

    @functools.cached_property
    def initial(self) -> ModeSet:
        return ModeSet(self.box, self.model.cutoff)

    @functools.cached_property
    def observed(self) -> ModeSet:
        return self.model.modes(self.box)

    def amplitude(self, values: dict[str, Any], data: Data) -> Any:
        """The rms of each initial mode at the tracers' redshift."""
        of_shape = self.shape.amplitude(values, jnp)[table(self.initial.shells)] if self.shape else 1
        return values["alpha"] * data.amplitude * of_shape

    def variance(self, values: dict[str, Any]) -> Any:
        """sigma^2(k) = P_noise exp(noise_k2 x + noise_k4 x^2) / V on the observed modes, with x = (k / k_max)^2.

        In redshift space the exponent also has noise_mu2 x mu^2.
        """
        x = table((self.observed.k / self.observed.k_max) ** 2)
        exponent = sum(values.get(name, 0.0) * x**power for power, name in enumerate(NOISE_SHAPE, 1))
        if ANISOTROPY in values:
            exponent += values[ANISOTROPY] * x * table(self.observed.mu2(self.model.axis or 0))
        return values["P_noise"] / self.box**3 * jnp.exp(exponent)

    def potential_response(self, values: dict[str, Any], data: Data) -> Any:
        """The coefficient of phi in the tracers."""
        return values["f_NL"] * potential_bias(values, 2 * (self.amplitude(values, data) ** 2).sum())

    def fields(self, values: dict[str, Any], modes: jax.Array, data: Data) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The modes of the linear field, of the predicted tracers and of the evolved matter, in float32."""
        linear, n, potential = (
            from_parts(modes * self.amplitude(values, data)),
            self.model.grids(self.box).particles.n,
            None,
        )
        if self.model.primordial:
            potential = spectrum_from_values(linear / data.transfer, self.initial, n)
            squared = take(to_fourier(to_real(potential) ** 2), self.initial)
            linear += jnp.float32(values["f_NL"]) * data.transfer * squared
            potential *= jnp.float32(self.potential_response(values, data))
        spectrum = spectrum_from_values(linear, self.initial, n)
        bias = jnp.array([values[operator.coefficient] for operator in self.model.operators], np.float32)
        if self.model.basis == "eulerian":
            return linear, *eulerian_tracers(spectrum, bias, self.box, self.model)
        return linear, *lagrangian_tracers(
            spectrum, bias, self.box, self.model, jnp.float32(values.get("f", 0.0)), potential
        )

    def log_density(self, values: dict[str, Any], modes: jax.Array, data: Data) -> jax.Array:
        """The likelihood times the prior of the modes."""
        tracers = self.fields(values, modes, data)[1]
        residual, log_jacobian = data.tracers - tracers, jnp.zeros(())
        if MODULATION[0] in values:
            delta, skew = (jnp.float32(values[name]) for name in MODULATION)
            residual, log_jacobian = gaussian_part(residual, tracers, delta, skew, self.observed)
        noise = IsotropicNoise(self.variance(values))
        return log_likelihood(residual, tracers[None][:0], noise, np.zeros(0)) - log_jacobian - (modes**2).sum() / 2
