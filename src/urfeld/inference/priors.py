"""Priors on single parameters. A plain number fixes a parameter."""

import math
from dataclasses import dataclass

from urfeld.errors import InputError, require_positive

_NORMAL_REACH = 5.0  # standard deviations


@dataclass(frozen=True)
class Uniform:
    """A flat prior from `low` to `high`, in the parameter's own unit."""

    low: float
    high: float

    def __post_init__(self) -> None:
        if not -math.inf < self.low < self.high < math.inf:
            raise InputError(f"a uniform prior runs from {self.low} to {self.high}; give [low, high] with low < high.")

    def span(self) -> Uniform:
        return self


@dataclass(frozen=True)
class Normal:
    """A Gaussian prior of this `mean` and standard deviation `sigma`, in the parameter's own unit."""

    mean: float
    sigma: float

    def __post_init__(self) -> None:
        if not math.isfinite(self.mean):
            raise InputError(f"the mean of a normal prior is {self.mean}; give a finite number.")
        require_positive("the width of a normal prior", self.sigma)

    def span(self) -> Uniform:
        """Where a model has to hold."""
        return Uniform(self.mean - _NORMAL_REACH * self.sigma, self.mean + _NORMAL_REACH * self.sigma)

    def log_density(self, value: float) -> float:
        return -0.5 * (((value - self.mean) / self.sigma) ** 2 + math.log(2 * math.pi * self.sigma**2))


Prior = Uniform | Normal | float


@dataclass(frozen=True)
class TruncatedNormal:
    """A normal prior that is cut, because the model ends at `low` and `high`."""

    mean: float
    sigma: float
    low: float
    high: float


Density = Uniform | Normal | TruncatedNormal
