"""How good a fit is: the metrics of Pezzotta et al. (2024), Sect. 4.1, and the warnings that follow from them."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from urfeld.inference.priors import Normal
from urfeld.inference.problem import Problem
from urfeld.inference.sampler import Sampler
from urfeld.inference.samples import Chi2, Samples, figure_of_bias, figure_of_merit
from urfeld.inference.search import Peaks, global_peaks, polish
from urfeld.spectrum.likelihood import SpectrumLikelihood

_EDGE_OF_RANGE, _EDGE_OF_WIDTH = 0.02, 0.1  # a prior's edge is the narrower: of its range, or of the posterior's width
_EDGE_MASS = 0.01  # half of what a flat posterior has there
_IMPROBABLE = 0.1  # per cent
_PROJECTION_ESS = 2000


def projection_bias(problem: Problem, truth: np.ndarray, seed: int) -> float | None:
    """The figure of bias of a noiseless vector: the best fit at the true cosmology. None outside the prior."""
    slow, generator = problem.slow, np.random.default_rng(seed)
    true_unit = (truth - problem.unit.centre[:slow]) / problem.unit.scale[:slow]
    if not problem.unit.part(slice(slow)).contains(true_unit):
        return None

    def at_truth(points: np.ndarray) -> np.ndarray:
        return problem.model(np.concatenate([np.broadcast_to(truth, (*points.shape[:2], slow)), points], axis=2))

    quadratic = tuple(place - slow for place in problem.quadratic)
    nuisance = replace(
        problem, priors=problem.priors[slow:], slow=0, amplitude=None, quadratic=quadratic, model=at_truth
    )
    found = global_peaks(nuisance, generator).unit if nuisance.priors else np.zeros((1, 0))
    noiseless = replace(problem, data=at_truth(nuisance.to_values(found[:1, None]))[0, 0], offset=0.0)
    peaks = polish(noiseless, np.column_stack([np.tile(true_unit, (len(found), 1)), found]))
    samples = Sampler(ess=_PROJECTION_ESS, seed=seed).run(noiseless, peaks)
    return None if samples.failures else figure_of_bias(samples, list(range(slow)), truth)


def metrics_of(
    likelihood: SpectrumLikelihood, samples: Samples, peaks: Peaks, truth: np.ndarray, projection: float | None
) -> dict[str, Any]:
    columns, bins = list(range(len(truth))), likelihood.prediction.measured.size
    freedom, chi2_mean = bins - len(likelihood.names), float(samples.weights @ samples.chi2)
    chi2_min = float(likelihood.problem.chi2(peaks.unit[:1])[0])
    expected, deviance = Chi2(freedom, likelihood.problem.mocks), -2 * likelihood.problem.log_likelihood(samples.chi2)
    return {
        "fob": figure_of_bias(samples, columns, truth) if columns else None,
        "fob_noiseless": projection,
        "fob_thresholds": [math.sqrt(point) for point in Chi2(len(columns)).thresholds] if columns else None,
        "fom": figure_of_merit(samples, columns) if columns else None,
        "chi2_mean": chi2_mean,
        "chi2_min": chi2_min,
        "chi2_thresholds": expected.thresholds if freedom else None,
        "chi2_mean_percentile": 100 * expected.below(chi2_mean) if freedom else None,
        "chi2_min_percentile": 100 * expected.below(chi2_min) if freedom else None,
        "p_v": float(samples.weights @ (deviance - samples.weights @ deviance) ** 2 / 2),
        "ln_z": samples.ln_z,
        "ln_z_error": samples.ln_z_error,
        "ln_normalisation": likelihood.errors.log_normalisation,
        "n_bins": bins,
        "n_dof": freedom,
    }


def edge_masses(likelihood: SpectrumLikelihood, samples: Samples) -> dict[str, list[float]]:
    """The posterior mass at the lower and at the upper edge of each bounded prior."""
    masses, priors = {}, likelihood.prediction.parameters.free
    for (name, prior), values, sigma in zip(priors.items(), samples.points.T, samples.sigma, strict=True):
        if not isinstance(prior, Normal):
            reach = min(_EDGE_OF_RANGE * (prior.high - prior.low), _EDGE_OF_WIDTH * sigma)
            masses[name] = [float(samples.weights @ (abs(values - edge) < reach)) for edge in (prior.low, prior.high)]
    return masses


def warnings_of(metrics: Mapping[str, Any], edges: Mapping[str, list[float]]) -> list[str]:
    warnings = []
    for name, (low, high) in edges.items():
        if max(low, high) > _EDGE_MASS:
            warnings.append(
                f"The posterior of {name} reaches the {'lower' if low > high else 'upper'} edge of its prior "
                f"({100 * max(low, high):.1f} % lies there), so the result depends on where the prior ends."
            )
    chi2, freedom, percentile = (metrics[key] for key in ("chi2_min", "n_dof", "chi2_min_percentile"))
    found = f"The best fit has chi2 = {chi2:.4g} for {freedom} degrees of freedom"
    if freedom and percentile > 100 - _IMPROBABLE:
        warnings.append(
            f"{found}, far too high: the model does not describe the data, and the errors are no constraint. Lower "
            "k_max, or check the redshift, the shot noise, the bins and the priors."
        )
    elif freedom and percentile < _IMPROBABLE:
        warnings.append(
            f"{found}, far too low: the data scatter less than their errors, as noiseless or averaged spectra do. "
            "chi2 is then no test of the model."
        )
    return warnings
