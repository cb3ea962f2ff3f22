"""From measured spectra to a posterior."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from urfeld.cosmology.linear import LinearPower, with_primordial_amplitude
from urfeld.cosmology.parameters import Cosmology
from urfeld.errors import InputError, require_choice
from urfeld.inference.estimate import Estimate
from urfeld.inference.priors import Prior
from urfeld.inference.sampler import Sampler
from urfeld.inference.search import polish
from urfeld.machine import in_parallel, one_blas_thread
from urfeld.progress import Track, silent
from urfeld.spectrum.data import SpectrumData
from urfeld.spectrum.hybrid.emulator import HybridEmulator
from urfeld.spectrum.likelihood import SpectrumLikelihood, iterated_likelihood
from urfeld.spectrum.models import MODELS
from urfeld.spectrum.parameters import resolve_parameters, with_defaults
from urfeld.spectrum.prediction import ModelOptions, predict
from urfeld.spectrum.result import SpectrumFit
from urfeld.spectrum.verdict import edge_masses, metrics_of, projection_bias, warnings_of


def fitted_spectra(data: SpectrumData, model: str) -> list[str]:
    """The blocks of the data vector, for used `data`."""
    require_choice("model", model, MODELS)
    names = data.names
    if model != "eulerian" and (data.has_multipoles or data.bispectrum):
        raise InputError(f"the {model} model has no multipoles and no bispectrum. Use the Eulerian one.")
    if model == "ratio":
        if names != ["gg", "mm"] or not data.is_gaussian:
            raise InputError(
                "the ratio model takes P_gg and the P_mm of the same box, and computes its own errors, from which "
                "their sample variance cancels. Give those two spectra, with no sigma or covariance."
            )
        return ["ratio"]
    if names == ["gg", "mm"] and data.is_gaussian:
        raise InputError("the Gaussian covariance of P_gg and P_mm needs P_gm. Add it, or use the model 'ratio'.")
    return names


def spectrum_likelihood(
    data: SpectrumData,
    cosmology: Cosmology,
    parameters: Mapping[str, Prior | str] | None = None,
    *,
    model: str = "eulerian",
    wiggles: str = "gaussian",
    resummation: str | None = None,
    power: LinearPower | None = None,
    emulator: HybridEmulator | None = None,
    seed: int = 0,
    track: Track = silent,
) -> SpectrumLikelihood:
    """The likelihood that `fit_spectrum` samples, for a sampler of your own. The arguments are the same."""
    options, data = ModelOptions(model, wiggles, resummation, power, emulator), data.used()
    fitted = fitted_spectra(data, model)
    entries = with_defaults(parameters or {}, MODELS[model], fitted, power is not None)
    resolved = resolve_parameters(
        entries,
        cosmology if (power and "f_NL" not in entries) or model == "ratio" else with_primordial_amplitude(cosmology),
        MODELS[model],
        fitted,
    )
    if (bins := sum(len(data.values(name)) for name in fitted)) < len(resolved.free):
        raise InputError(
            f"the cuts leave {bins} bins, fewer than the {len(resolved.free)} free parameters. "
            "Raise k_max, or fix some parameters."
        )
    with one_blas_thread():
        return iterated_likelihood(predict(data, fitted, resolved, options, cosmology, track), seed)


def fit_spectrum(
    data: SpectrumData,
    cosmology: Cosmology,
    parameters: Mapping[str, Prior | str] | None = None,
    *,
    model: str = "eulerian",
    wiggles: str = "gaussian",
    resummation: str | None = None,
    power: LinearPower | None = None,
    emulator: HybridEmulator | None = None,
    sampler: Sampler = Sampler(),  # noqa: B008
    projection: bool = True,
    track: Track = silent,
) -> SpectrumFit:
    """The posterior of the `model` "eulerian", "hybrid" or "ratio".

    In `parameters` a number fixes, a prior frees and the name of a relation ties; those left out have the priors of
    Pezzotta et al. (2024), Table 3. `cosmology` has the fixed values, and the truth for the figure of bias. `power`
    is a linear spectrum at the data's redshift, to take the place of CAMB's; it fixes the cosmology.
    `resummation` is as in `OneLoop`.
    `emulator` takes the place of the hybrid model's own. Without `projection`, the second run that gives the figure
    of bias of a noiseless vector is left out.
    """
    likelihood = spectrum_likelihood(
        data,
        cosmology,
        parameters,
        model=model,
        wiggles=wiggles,
        resummation=resummation,
        power=power,
        emulator=emulator,
        seed=sampler.seed,
        track=track,
    )
    problem, resolved, used = likelihood.problem, likelihood.prediction.parameters, likelihood.prediction.emulator
    truth = {name: getattr(with_primordial_amplitude(cosmology), name) for name in resolved.ranges}
    true_values = np.array(list(truth.values()))
    jobs: list[Callable[[], Any]] = [
        lambda: sampler.run(problem, likelihood.peaks),
        lambda: projection_bias(problem, true_values, sampler.seed) if truth and projection else None,
    ]
    with one_blas_thread():
        ((samples, noiseless),) = map(in_parallel, track([jobs], "Sampling"))
        heights = problem.log_likelihood(samples.chi2) + likelihood.log_prior(samples.points)
        highest = problem.to_unit(samples.points[[heights.argmax()]])
        peaks = polish(problem, np.concatenate([likelihood.peaks.unit, highest]))

    best, drawn = map(resolved.with_derived, (problem.to_values(peaks.unit[:1]), samples.points))
    estimates = {}
    for name in [*resolved.names, *resolved.tied, *drawn.keys() & {"sigma8"}]:
        mean = np.sum(samples.weights * drawn[name])
        estimates[name] = Estimate(
            float(mean), float(np.sum(samples.weights * (drawn[name] - mean) ** 2) ** 0.5), float(np.mean(best[name]))
        )

    metrics, edges = metrics_of(likelihood, samples, peaks, true_values, noiseless), edge_masses(likelihood, samples)
    failures = [
        f"The sampler did not converge: {failure}. Raise sampler.max_calls, or narrow the priors."
        for failure in samples.failures
    ]
    if not likelihood.settled:
        failures.append("The covariance did not converge: it keeps changing with the best fit. Supply the errors.")
    diagnostics = {"ess": samples.ess, "sampler": sampler.name} | samples.diagnostics
    diagnostics |= {
        "edge_mass": edges,
        "covariance_iterations": likelihood.iterations,
        "eta": likelihood.prediction.data.eta,
        "emulator_error": used and used.error,
    }
    warnings = failures + warnings_of(metrics, edges)
    return SpectrumFit(estimates, metrics, diagnostics, warnings, not failures, samples, likelihood, truth)
