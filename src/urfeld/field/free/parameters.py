"""The parameters besides the initial modes, their priors, and the coordinates in which they are sampled.

The data fix the amplitude b1 alpha closely. At that amplitude the tracer field is nearly linear in alpha and in each
b_O / b1^order, so the posterior's valleys are straight in these. The coordinates are ln(b1 alpha), those ratios,
ln(P_noise / shot noise), and the other parameters as they are.
"""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from urfeld.bias.basis import GRADIENT_SQUARED
from urfeld.bias.model import ForwardModel
from urfeld.inference.priors import Normal, Prior, Uniform

NOISE_SHAPE, MODULATION = ("noise_k2", "noise_k4"), ("noise_delta", "noise_skew")
ANISOTROPY = "noise_mu2"
_AMPLITUDE, _NOISE_LEVEL = Normal(math.log(2), 1.5), Normal(0.0, 0.3)


@dataclass(frozen=True)
class Parameters:
    """`priors` holds a user's (name, prior) pairs; the others get `coordinate_prior`. `limits` holds (name, range)."""

    model: ForwardModel
    noise_names: tuple[str, ...]
    priors: tuple[tuple[str, Prior], ...]
    limits: tuple[tuple[str, Uniform], ...]

    @functools.cached_property
    def _given(self) -> dict[str, Prior]:
        return dict(self.priors)

    @functools.cached_property
    def _orders(self) -> dict[str, int]:
        return {operator.coefficient: operator.order for operator in self.model.operators}

    @property
    def names(self) -> list[str]:
        """alpha and the cosmology, then the bias, then the noise."""
        later = [*self._orders, *self.noise_names]
        return [*(name for name in self._given if name not in later), *later]

    @functools.cached_property
    def free(self) -> list[str]:
        """In the order of the coordinates: the bounded ones come first."""
        names = [name for name in self.names if not isinstance(self._given.get(name), float | int)]
        return sorted(names, key=lambda name: name not in dict(self.limits))

    def bounds(self, shot_noise: float) -> tuple[np.ndarray, np.ndarray]:
        """The ends of the bounded coordinates."""
        ranges = {name: np.array([span.low, span.high]) for name, span in self.limits}
        if "P_noise" in ranges:
            ranges["P_noise"] = np.log(ranges["P_noise"] / shot_noise)
        low, high = np.reshape([ranges[name] for name in self.free if name in ranges], (-1, 2)).T
        return low, high

    def coordinate_prior(self, name: str) -> Normal:
        """The default prior, which is stated for the coordinate. So none of them favours an alpha."""
        if name in self.noise_names:
            return Normal(1.0, 0.5) if name in MODULATION else _NOISE_LEVEL
        if name == "b1":
            return _AMPLITUDE
        (operator,) = (operator for operator in self.model.operators if operator.coefficient == name)
        laplacians = operator.laplacians + (operator.field == GRADIENT_SQUARED)
        return Normal(0.0, 0.5 ** (operator.order - 1) * (0.25 / self.model.cutoff**2) ** laplacians)

    def values(self, coordinates: Any, shot_noise: Any) -> tuple[dict[str, Any], Any]:
        """Every parameter by name, and the log prior density of the `coordinates`. NumPy or JAX."""
        xp, named = coordinates.__array_namespace__(), dict(zip(self.free, coordinates, strict=True))
        values: dict[str, Any] = {}
        log_prior = 0.0
        for name in self.names:
            prior = self._given.get(name)
            if name not in named:
                values[name] = prior
                continue
            value, slope = named[name], 1.0
            if name in ("b1", "P_noise"):
                value = slope = xp.exp(value) * (1 / values["alpha"] if name == "b1" else shot_noise)
            elif name in self._orders:
                slope = values["b1"] ** self._orders[name]
                value = value * slope
            values[name] = value
            if prior is None:
                log_prior += self.coordinate_prior(name).log_density(named[name])
            else:
                log_prior += xp.log(xp.abs(slope)) + (prior.log_density(value) if isinstance(prior, Normal) else 0.0)
        return values, log_prior

    def coordinates(self, values: Mapping[str, float], shot_noise: float) -> np.ndarray:
        """The inverse of `values`."""
        scaled = {name: values[name] / values["b1"] ** order for name, order in self._orders.items()}
        scaled |= {"b1": math.log(values["b1"] * values["alpha"]), "P_noise": math.log(values["P_noise"] / shot_noise)}
        return np.array([scaled.get(name, values[name]) for name in self.free])
