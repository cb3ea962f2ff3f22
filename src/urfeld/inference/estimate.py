"""The summary of one parameter's posterior."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Estimate:
    """A parameter's posterior mean and standard deviation, and its value at the posterior's peak."""

    mean: float
    sigma: float
    best: float
