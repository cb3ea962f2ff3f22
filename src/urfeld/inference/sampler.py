"""The choice of a sampler."""

from dataclasses import dataclass

from urfeld.errors import InputError, require_choice
from urfeld.inference.importance import importance_sample
from urfeld.inference.libraries import ensemble_sample, metropolis_sample, nested_sample
from urfeld.inference.problem import Problem
from urfeld.inference.samples import Samples
from urfeld.inference.search import Peaks

_METHODS = {
    "importance": (importance_sample, 4_000_000),
    "nautilus": (nested_sample, 2_000_000),
    "emcee": (ensemble_sample, 30_000_000),
    "metropolis": (metropolis_sample, 30_000_000),
}
_SIZES, _LEAST_CALLS = (100, 1_000_000), 5000


@dataclass(frozen=True)
class Sampler:
    """How the posterior of a spectrum is sampled.

    `name` is "importance", "nautilus", "emcee" or "metropolis". It runs to an effective size of `ess`, and gives up,
    saying so, after about `max_calls` evaluations of the likelihood. The same `seed` gives the same samples.
    """

    name: str = "importance"
    ess: float = 10_000
    seed: int = 0
    max_calls: int | None = None

    def __post_init__(self) -> None:
        require_choice("sampler", self.name, _METHODS)
        if not _SIZES[0] <= self.ess <= _SIZES[1]:
            raise InputError(f"the sampler's ess is {self.ess:g}; give one from {_SIZES[0]} to {_SIZES[1]:,}.")
        if not 0 <= self.seed < 2**32:
            raise InputError(f"the sampler's seed is {self.seed}; give a whole number from 0 to 2^32 - 1.")
        if self.max_calls is None:
            object.__setattr__(self, "max_calls", max(_METHODS[self.name][1], int(20 * self.ess)))
        elif self.max_calls < _LEAST_CALLS:
            raise InputError(f"the sampler's max_calls is {self.max_calls}; give at least {_LEAST_CALLS}.")

    def run(self, problem: Problem, peaks: Peaks) -> Samples:
        return _METHODS[self.name][0](problem, peaks, self.ess, self.max_calls or 0, self.seed)
