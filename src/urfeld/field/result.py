"""What a fit at known phases returns."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from urfeld.bias.model import ForwardModel
from urfeld.field.diagnostics import ResidualPower
from urfeld.field.estimator import BinnedEstimates
from urfeld.inference.display import result_html
from urfeld.inference.estimate import Estimate
from urfeld.inference.quadrature import Curve


@dataclass(frozen=True, eq=False)
class FieldFit:
    """One tracer sample under one model.

    `parameters` holds alpha, sigma8, the bias coefficients and the noise. `posterior` is that of alpha, or
    None where it was fixed. `per_shell` and `cumulative` are the estimator in bins of k. `data` and
    `prediction` are the tracers and the best-fit model on `model.modes(box)`. Where `converged` is false the
    numbers are no constraint, and `warnings` says why.
    """

    name: str
    box: float
    model: ForwardModel
    parameters: dict[str, Estimate]
    metrics: dict[str, float]
    diagnostics: dict[str, Any]
    warnings: list[str]
    converged: bool
    posterior: Curve | None
    per_shell: BinnedEstimates
    cumulative: BinnedEstimates
    residual_power: ResidualPower
    data: np.ndarray
    prediction: np.ndarray

    @property
    def alpha(self) -> Estimate:
        """The amplitude relative to the initial field as it was supplied."""
        return self.parameters["alpha"]

    @property
    def sigma8(self) -> Estimate:
        return self.parameters["sigma8"]

    def __repr__(self) -> str:
        if not self.converged:
            return f"FieldFit({self.name}: did not converge)"
        shown = (
            f"{name} = {self.parameters[name].mean:.4f} +- {self.parameters[name].sigma:.4f}"
            for name in ("alpha", "sigma8")
        )
        return f"FieldFit({self.name}: {', '.join(shown)})"

    def _repr_html_(self) -> str:
        return result_html(self.name, self.parameters, self.metrics, self.warnings, self.converged)
