"""What the fit of a spectrum returns."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from urfeld.inference.estimate import Estimate
from urfeld.inference.samples import Samples
from urfeld.spectrum.likelihood import SpectrumLikelihood


class FittedSpectrum(NamedTuple):
    """In the bins used, with the shot noise included [(Mpc/h)^3]."""

    measured: np.ndarray
    sigma: np.ndarray
    best_fit: np.ndarray


@dataclass(frozen=True, eq=False)
class SpectrumFit:
    """`parameters` has the free ones and then the tied ones. `samples` has a column for each of `names`."""

    parameters: dict[str, Estimate]
    metrics: dict[str, Any]
    diagnostics: dict[str, Any]
    warnings: list[str]
    converged: bool
    samples: Samples
    likelihood: SpectrumLikelihood
    truth: dict[str, float]
    """The fiducial values of the free cosmological parameters, from which the figure of bias is measured."""

    @property
    def names(self) -> list[str]:
        return self.likelihood.names

    @property
    def columns(self) -> dict[str, np.ndarray]:
        """The samples of each of `parameters`."""
        values = self.likelihood.prediction.parameters.values(self.samples.points)
        return {name: values[name] + np.zeros(len(self.samples.weights)) for name in self.parameters}

    @property
    def spectra(self) -> dict[str, FittedSpectrum]:
        model = self.likelihood.model([self.parameters[name].best for name in self.names])
        measured = self.likelihood.prediction.measured
        rows = zip(measured, self.likelihood.errors.sigma.reshape(measured.shape), model.values(), strict=True)
        return {name: FittedSpectrum(*row) for name, row in zip(model, rows, strict=True)}
