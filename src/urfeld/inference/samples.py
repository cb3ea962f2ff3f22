"""Weighted samples of a posterior, and the statistics that summarise and check them."""

import functools
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import chdtr, chdtri, fdtr, fdtri

ONE_AND_TWO_SIGMA = (math.erf(1 / math.sqrt(2)), math.erf(math.sqrt(2)))


def effective_size(weights: np.ndarray) -> float:
    """Kish's (sum w)^2 / sum w^2."""
    return float(weights.sum() ** 2 / (weights @ weights))


def pareto_shape(weights: np.ndarray) -> float:
    """The shape k of a generalised Pareto fit to the largest weights (Zhang & Stephens 2009).

    Their variance is finite below 0.5, and above 0.7 no affordable sample is enough (Vehtari et al. 2024).
    """
    count = math.ceil(min(len(weights) / 5, 3 * math.sqrt(len(weights))))
    top = np.sort(np.partition(weights, -count - 1)[-count - 1 :])
    excess = top[1:] - top[0]
    if excess[count // 4] <= 0:
        return 0.0  # equal weights
    trials = 30 + math.isqrt(count)
    rates = 1 / excess[-1] + (1 - np.sqrt(trials / (np.arange(trials) + 0.5))) / (3 * excess[count // 4])
    shapes = np.log1p(-rates[:, None] * excess).mean(axis=1)
    profile = count * (np.log(-rates / shapes) - shapes - 1)
    return float(np.log1p(-np.average(rates, weights=np.exp(profile - profile.max())) * excess).mean())


@dataclass(frozen=True, eq=False)
class Samples:
    """`points` (n, parameters) with `weights` that sum to 1. `failures` lists the sampler's checks that failed.

    Points of Markov `chains` are ordered by step, and within a step by chain.
    """

    points: np.ndarray
    weights: np.ndarray
    chi2: np.ndarray
    ess: float
    ln_z: float | None = None
    ln_z_error: float | None = None
    diagnostics: dict[str, Any] = field(default_factory=dict)
    failures: tuple[str, ...] = ()
    chains: int | None = None

    @functools.cached_property
    def mean(self) -> np.ndarray:
        return self.weights @ self.points

    @functools.cached_property
    def covariance(self) -> np.ndarray:
        centred = self.points - self.mean
        return centred.T * self.weights @ centred

    @property
    def sigma(self) -> np.ndarray:
        return np.sqrt(np.diag(self.covariance))


def smallest_effective_size(points: np.ndarray, weights: np.ndarray) -> float:
    """The least, over Kish's and the parameters, of the number of independent draws with as good a mean."""
    weights = weights / weights.sum()
    squares = (points - weights @ points) ** 2
    sizes = weights @ squares / np.maximum(weights**2 @ squares, np.finfo(float).tiny)
    return float(min(effective_size(weights), max(1, sizes.min())))


def figure_of_bias(samples: Samples, columns: list[int], truth: np.ndarray) -> float:
    """Pezzotta et al. (2024), Eq. 41."""
    sigma = samples.sigma[columns]
    pulls = (samples.mean[columns] - truth) / sigma
    correlation = samples.covariance[np.ix_(columns, columns)] / np.outer(sigma, sigma)
    return math.sqrt(pulls @ np.linalg.solve(correlation, pulls))


def figure_of_merit(samples: Samples, columns: list[int]) -> float:
    """Eq. 43, not normalised."""
    return math.exp(-np.linalg.slogdet(samples.covariance[np.ix_(columns, columns)])[1] / 2)


@dataclass(frozen=True)
class Chi2:
    """The distribution of chi^2: the usual one, or Hotelling's for a covariance that is estimated from `mocks`."""

    freedom: int
    mocks: int | None = None

    def _in_units_of_f(self, mocks: int) -> float:
        return self.freedom * (mocks - 1) / (mocks - self.freedom)

    def below(self, chi2: float) -> float:
        """The probability of a smaller value."""
        if self.mocks:
            return float(fdtr(self.freedom, self.mocks - self.freedom, chi2 / self._in_units_of_f(self.mocks)))
        return float(chdtr(self.freedom, chi2))

    @property
    def thresholds(self) -> list[float]:
        """The 68.27 % and 95.45 % points. Their roots are those of a figure of bias in that many dimensions."""
        levels = np.array(ONE_AND_TWO_SIGMA)
        if self.mocks:
            return (fdtri(self.freedom, self.mocks - self.freedom, levels) * self._in_units_of_f(self.mocks)).tolist()
        return chdtri(self.freedom, 1 - levels).tolist()
