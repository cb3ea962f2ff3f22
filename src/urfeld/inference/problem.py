"""A least-squares posterior, with the structure that the samplers use. They see no names, only positions."""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from urfeld.inference.priors import Density, Normal, Uniform

_CHUNK = 1024  # points whose tables fit in the processor's cache


class UnitPriors(NamedTuple):
    """The priors of u = (x - centre) / scale: flat on [-1, 1] (precision 0) or a unit normal (1), within bounds."""

    centre: np.ndarray
    scale: np.ndarray
    low: np.ndarray
    high: np.ndarray
    precision: np.ndarray
    log_norm: np.ndarray

    def log_density(self, unit: np.ndarray) -> np.ndarray:
        """Of points that are within the bounds."""
        return self.log_norm.sum() - unit**2 @ self.precision / 2

    def contains(self, unit: np.ndarray) -> np.ndarray:
        return np.asarray(((unit >= self.low) & (unit <= self.high)).all(axis=-1))

    def from_cube(self, cube: np.ndarray) -> np.ndarray:
        """The inverse of each cumulative distribution."""
        normal = ndtri(ndtr(self.low) + cube * (ndtr(self.high) - ndtr(self.low)))
        return np.where(self.precision > 0, normal, 2 * cube - 1)

    def part(self, which: slice) -> UnitPriors:
        return UnitPriors(*(values[which] for values in self))


def _unit_prior(prior: Density) -> tuple[float, ...]:
    if isinstance(prior, Uniform):
        return (prior.low + prior.high) / 2, (prior.high - prior.low) / 2, -1, 1, 0, -math.log(2)
    bounds = (-math.inf, math.inf) if isinstance(prior, Normal) else (prior.low, prior.high)
    low, high = ((bound - prior.mean) / prior.sigma for bound in bounds)
    return prior.mean, prior.sigma, low, high, 1, -math.log(math.sqrt(2 * math.pi) * (ndtr(high) - ndtr(low)))


@dataclass(frozen=True, eq=False)
class Problem:
    """chi^2 = |model - data|^2 + `offset`, for whitened vectors, with a prior on each parameter.

    The first `slow` parameters are costly to change. The model is linear in the last `linear`, and quadratic in
    those at the positions `quadratic`. `model` takes points (n, variants, parameters), whose variants share
    their slow values, and gives (n, variants, len(data)). Where the parameter at the position `amplitude` is free,
    the data fix each non-linear one best once it is multiplied by the amplitude to one of the `powers`. The others
    follow the quadratic ones along a curved sheet, whose `plane_terms` have the coefficients `bend`.

    ln L = -chi^2 / 2. With the number of `mocks` behind an estimated covariance it is that of Sellentin & Heavens
    (2016), -(mocks / 2) ln(1 + chi^2 / (mocks - 1)). Neither is normalised.
    """

    priors: tuple[Density, ...]
    slow: int
    linear: int
    quadratic: tuple[int, ...]
    model: Callable[[np.ndarray], np.ndarray]
    data: np.ndarray
    offset: float = 0.0
    mocks: int | None = None
    amplitude: int | None = None
    powers: tuple[float, ...] = ()
    bend: np.ndarray | None = None

    @functools.cached_property
    def unit(self) -> UnitPriors:
        return UnitPriors(*np.array([_unit_prior(prior) for prior in self.priors], float).reshape(-1, 6).T)

    @property
    def nonlinear(self) -> int:
        return len(self.priors) - self.linear

    @functools.cached_property
    def outer(self) -> UnitPriors:
        """The priors of the parameters that are not linear."""
        return self.unit.part(slice(self.nonlinear))

    @functools.cached_property
    def inner(self) -> UnitPriors:
        return self.unit.part(slice(self.nonlinear, None))

    def to_values(self, unit: np.ndarray) -> np.ndarray:
        return self.unit.centre + self.unit.scale * unit

    def to_unit(self, values: np.ndarray) -> np.ndarray:
        return (values - self.unit.centre) / self.unit.scale

    def plane_terms(self, outer: np.ndarray) -> np.ndarray:
        """(..., terms): the monomials of the quadratic parameters, up to their squares."""
        plane = [np.ones(outer.shape[:-1]), *(outer[..., place] for place in self.quadratic)]
        return np.stack([math.prod(each) for each in itertools.combinations_with_replacement(plane, 2)], -1)

    def straightened(self, outer: np.ndarray, direction: int) -> tuple[np.ndarray, np.ndarray]:
        """To (1) or from (-1) coordinates that absorb the amplitude and the `bend`; and ln(Jacobian)."""
        if self.bend is None:
            return self._rescaled(outer, direction)
        if direction < 0:
            return self._rescaled(outer + self.plane_terms(outer) @ self.bend, -1)
        rescaled, log_jacobian = self._rescaled(outer, 1)
        return rescaled - self.plane_terms(rescaled) @ self.bend, log_jacobian

    def _rescaled(self, outer: np.ndarray, direction: int) -> tuple[np.ndarray, np.ndarray]:
        if self.amplitude is None:
            return outer, np.zeros(outer.shape[:-1])
        origin, powers = self.outer.centre / self.outer.scale, direction * np.array(self.powers)
        ratio = np.maximum(1 + outer[..., self.amplitude] / origin[self.amplitude], 1e-6)
        return (outer + origin) * ratio[..., None] ** powers - origin, np.log(ratio) * powers.sum()

    def log_likelihood(self, chi2: np.ndarray) -> np.ndarray:
        return -self.mocks / 2 * np.log1p(chi2 / (self.mocks - 1)) if self.mocks else -chi2 / 2

    def curvature(self, chi2: np.ndarray) -> np.ndarray:
        """-2 dlnL/dchi^2: the weight of the data beside the priors."""
        return self.mocks / (self.mocks - 1 + chi2) if self.mocks else np.ones_like(chi2)

    def differences(self, unit: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """The residual at each point, then its change with each row of `steps`: (n, 1 + steps, len(data))."""
        variants = np.concatenate([np.zeros((1, len(self.priors))), steps])
        rows = self.model(self.to_values(unit[:, None] + variants))
        rows[:, 1:] -= rows[:, :1]
        rows[:, 0] -= self.data
        return rows

    def chi2(self, unit: np.ndarray) -> np.ndarray:
        """At points (n, parameters)."""
        return self._products(unit, np.zeros((0, len(self.priors))), 0.0)[:, 0, 0]

    def linear_products(self, outer: np.ndarray, noise: np.ndarray | float = 0.0) -> np.ndarray:
        """G (n, 1 + linear, 1 + linear), such that chi^2 = (1, u) G (1, u) for the linear parameters u."""
        unit = np.concatenate([outer, np.zeros((len(outer), self.linear))], axis=1)
        return self._products(unit, np.eye(len(self.priors))[self.nonlinear :], noise)

    def _products(self, unit: np.ndarray, steps: np.ndarray, noise: np.ndarray | float) -> np.ndarray:
        products = np.empty((len(unit), 1 + len(steps), 1 + len(steps)))
        for start in range(0, len(unit), _CHUNK):
            part = slice(start, start + _CHUNK)
            rows = self.differences(unit[part], steps)
            if isinstance(noise, np.ndarray):
                rows[:, 0] -= noise[part]
            np.matmul(rows, rows.swapaxes(1, 2), out=products[part])
        products[:, 0, 0] += self.offset
        return products
