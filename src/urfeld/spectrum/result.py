"""What the fit of a spectrum returns."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from urfeld.inference.chain import Chain
from urfeld.inference.display import result_html, with_error
from urfeld.inference.estimate import Estimate
from urfeld.inference.priors import Normal
from urfeld.inference.samples import Samples
from urfeld.spectrum.likelihood import SpectrumLikelihood


class FittedSpectrum(NamedTuple):
    """In the bins used, with the shot noise included [(Mpc/h)^3]. The bispectrum [(Mpc/h)^6] is without it."""

    measured: np.ndarray
    sigma: np.ndarray
    best_fit: np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class SpectrumFit:
    """What `fit_spectrum` returns. Where `converged` is false the numbers are no constraint, and `warnings` says why.

    `parameters` has the free ones, the tied ones, and sigma8 if A_s is free. `names` are the `samples`' columns.
    `metrics` has "fob", "fom", "p_v" and "chi2_mean" (Pezzotta et al. 2024, Eqs. 41, 43, 46 and 71), "chi2_min" and
    "ln_z".
    """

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
        values = self.likelihood.prediction.parameters.with_derived(self.samples.points)
        return {name: values[name] + np.zeros(len(self.samples.weights)) for name in self.parameters}

    @property
    def chain(self) -> Chain:
        """The tied parameters and chi2 are derived."""
        samples, likelihood = self.samples, self.likelihood
        free = dict(zip(self.names, likelihood.prediction.parameters.free.values(), strict=True))
        heights = likelihood.problem.log_likelihood(samples.chi2) + likelihood.log_prior(samples.points)
        columns = {name: draws.reshape(-1, samples.chains or 1).T for name, draws in self.columns.items()}
        return Chain(
            columns | {"chi2": samples.chi2.reshape(-1, samples.chains or 1).T},
            heights.reshape(-1, samples.chains or 1).T,
            (*(name for name in columns if name not in free), "chi2"),
            {name: (prior.low, prior.high) for name, prior in free.items() if not isinstance(prior, Normal)},
            None if samples.chains else samples.weights[None],
        )

    def __repr__(self) -> str:
        shown = ", ".join(f"{name} = {with_error(self.parameters[name])}" for name in self.truth or self.names[:2])
        return f"SpectrumFit({shown if self.converged else 'did not converge'})"

    def _repr_html_(self) -> str:
        return result_html("Spectrum fit", self.parameters, self.metrics, self.warnings, self.converged)

    @functools.cached_property
    def spectra(self) -> dict[str, FittedSpectrum]:
        model = self.likelihood.model([self.parameters[name].best for name in self.names])
        prediction = self.likelihood.prediction
        measured, sigma = map(prediction.by_name, (prediction.measured, self.likelihood.errors.sigma))
        return {name: FittedSpectrum(measured[name], sigma[name], model[name]) for name in model}
