"""How good a fit is: the metrics of Pezzotta et al. (2024), Sect. 4.1, and the warnings that follow from them."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import chdtr, chdtrc

from urfeld.inference.priors import Normal
from urfeld.inference.problem import Problem
from urfeld.inference.sampler import Sampler
from urfeld.inference.samples import Samples, chi2_percentiles, figure_of_bias, figure_of_merit
from urfeld.inference.search import Peaks, global_peaks, polish
from urfeld.spectrum.likelihood import SpectrumLikelihood

_EDGE, _EDGE_MASS = 0.02, 0.02  # the outer part of a prior's range, and the mass there that a flat posterior has
_IMPROBABLE = 1e-3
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
    return {
        "fob": figure_of_bias(samples, columns, truth) if columns else None,
        "fob_noiseless": projection,
        "fob_thresholds": [math.sqrt(point) for point in chi2_percentiles(len(columns))] if columns else None,
        "fom": figure_of_merit(samples, columns) if columns else None,
        "chi2_mean": chi2_mean,
        "chi2_min": chi2_min,
        "chi2_thresholds": chi2_percentiles(freedom) if freedom else None,
        "chi2_mean_percentile": 100 * float(chdtr(freedom, chi2_mean)) if freedom else None,
        "chi2_min_percentile": 100 * float(chdtr(freedom, chi2_min)) if freedom else None,
        "p_v": float(samples.weights @ (samples.chi2 - chi2_mean) ** 2 / 2),
        "ln_z": samples.ln_z,
        "ln_z_error": samples.ln_z_error,
        "n_bins": bins,
        "n_dof": freedom,
    }


def edge_masses(likelihood: SpectrumLikelihood, samples: Samples) -> dict[str, list[float]]:
    """The posterior mass in the lowest and the highest 2 % of each bounded prior's range."""
    masses = {}
    for (name, prior), values in zip(likelihood.prediction.parameters.free.items(), samples.points.T, strict=True):
        if not isinstance(prior, Normal):
            place = (values - prior.low) / (prior.high - prior.low)
            masses[name] = [float(samples.weights @ outer) for outer in (place < _EDGE, place > 1 - _EDGE)]
    return masses


def warnings_of(metrics: Mapping[str, Any], edges: Mapping[str, list[float]]) -> list[str]:
    warnings = []
    for name, (low, high) in edges.items():
        if max(low, high) > _EDGE_MASS / 2:
            end = "lowest" if low > high else "highest"
            warnings.append(
                f"{name} has {100 * max(low, high):.1f} % of its posterior in the {end} "
                f"{100 * _EDGE:g} % of its prior, so the result depends on where the prior ends."
            )
    chi2, freedom = metrics["chi2_min"], metrics["n_dof"]
    found = f"the best fit has chi2 = {chi2:.4g} for {freedom} degrees of freedom"
    if freedom and chdtrc(freedom, chi2) < _IMPROBABLE:
        warnings.append(
            f"{found}, far too high: the model does not describe the data, and the errors are no constraint. Lower "
            "k_max, or check the redshift, the shot noise, the bins and the priors."
        )
    elif freedom and chdtr(freedom, chi2) < _IMPROBABLE:
        warnings.append(
            f"{found}, far too low: the data scatter less than their errors, as noiseless or averaged spectra do. "
            "chi2 is then no test of the model."
        )
    return warnings
