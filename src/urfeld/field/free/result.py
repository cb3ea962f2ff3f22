"""What inference with the initial field free returns."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from urfeld.bias.model import ForwardModel
from urfeld.inference.chain import Chain
from urfeld.inference.display import result_html
from urfeld.inference.estimate import Estimate


class Correlation(NamedTuple):
    """r(k) with the true linear field in bands of `modes`: of this `field`, and of the linear Wiener filter's."""

    k: np.ndarray
    modes: np.ndarray
    field: np.ndarray
    wiener: np.ndarray


@dataclass(frozen=True, eq=False)
class Reconstruction:
    """The initial and the evolved field that tracers imply, as `reconstruct_field` finds them.

    The density contrasts in `fields` are (n, n, n), with element [0, 0, 0] at the origin.

    "initial" is the linear field scaled to z = 0, with the modes up to the cutoff. "evolved" is the matter at the
    tracers' redshift, with those up to k_max. `truth` is the true "initial" field, where it was given. Where
    `converged` is false, `warnings` says why.
    """

    name: str
    box: float
    model: ForwardModel
    fields: dict[str, np.ndarray]
    truth: np.ndarray | None
    correlation: Correlation | None
    metrics: dict[str, Any]
    diagnostics: dict[str, Any]
    warnings: list[str]
    converged: bool


@dataclass(frozen=True, eq=False, repr=False)
class FieldPosterior(Reconstruction):
    """The joint posterior of the parameters and the initial field, as `sample_field` draws it.

    `fields` has the posterior means, and "initial_variance" and "evolved_variance".

    `chains` holds (chains, draws) of each parameter that varies, as `arviz.from_dict` takes them, and `log_posterior`
    that of the parameters and the modes together. `limits` has the priors' ends. An estimate's `best` is its median.
    """

    parameters: dict[str, Estimate]
    chains: dict[str, np.ndarray]
    log_posterior: np.ndarray
    limits: dict[str, tuple[float, float]]

    @property
    def alpha(self) -> Estimate:
        """sigma8 over that of the cosmology."""
        return self.parameters["alpha"]

    @property
    def sigma8(self) -> Estimate:
        return self.parameters["sigma8"]

    @property
    def chain(self) -> Chain:
        return Chain(self.chains, self.log_posterior, ("sigma8",), self.limits)

    def __repr__(self) -> str:
        found = f"sigma8 = {self.sigma8.mean:.3f} +- {self.sigma8.sigma:.3f}" if self.converged else "did not converge"
        return f"FieldPosterior({self.name}: {found})"

    def _repr_html_(self) -> str:
        return result_html(self.name, self.parameters, self.metrics, self.warnings, self.converged)
