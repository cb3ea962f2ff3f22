"""From the chains to estimates, fields and a verdict."""

from pathlib import Path
from typing import Any

import numpy as np

from urfeld.field.free.chains import MOST_R_HAT, columns, gradients, is_stuck
from urfeld.field.free.history import ROUND, History
from urfeld.field.free.placement import process_count
from urfeld.field.free.problem import Problem
from urfeld.field.free.result import Correlation, FieldPosterior
from urfeld.inference.convergence import effective_draws, r_hat
from urfeld.inference.estimate import Estimate
from urfeld.inference.kernels import Tally
from urfeld.inference.priors import Uniform
from urfeld.measure.catalogue import Catalogue
from urfeld.mesh.field import MeshField
from urfeld.mesh.hosts import devices_in_use
from urfeld.mesh.modes import band_means
from urfeld.mesh.spectra import field_from_values

_BANDS = 10
_EDGE, _EDGE_MASS = 0.05, 0.02  # the outer share of a prior, and the posterior mass there that is worth a warning
_FAILED_TRANSITIONS = 0.01


def _compared(problem: Problem, initial: np.ndarray) -> tuple[Correlation, dict[str, float]]:
    """The correlations in bands, and over all the modes, each weighted by its prior."""
    posterior, data = problem.target.posterior, problem.target.data
    modes, signal = posterior.initial, problem.amplitude * data.amplitude
    tracers = np.pad(data.tracers, (0, modes.size - len(data.tracers)))
    wiener = tracers * signal / (signal**2 + data.shot_noise / modes.box**3)
    found, true = MeshField(initial, modes.box).modes(modes) / data.amplitude, problem.truth / data.amplitude

    def r(estimate: np.ndarray, bands: int) -> np.ndarray:
        products = [(estimate * true.conj()).real, abs(estimate) ** 2, abs(true) ** 2]
        cross, own, of_truth = band_means(modes.k, products, bands)[1]
        return cross / np.sqrt(np.maximum(own * of_truth, 1e-300))

    counts, (k,) = band_means(modes.k, [modes.k], _BANDS)
    overall = {"correlation": float(r(found, 1)[0]), "wiener_correlation": float(r(wiener, 1)[0])}
    return Correlation(k, 2 * counts, r(found, _BANDS), r(wiener, _BANDS)), overall


def described(problem: Problem, fields: dict[str, np.ndarray], diagnostics: dict[str, Any]) -> dict[str, Any]:
    """What every `Reconstruction` has, but for its verdict."""
    posterior, tracers, truth = problem.target.posterior, problem.tracers, problem.truth
    correlation, overall = (None, {}) if truth is None else _compared(problem, fields["initial"])
    grids = posterior.model.grids(posterior.box)
    return {
        "name": tracers.name,
        "box": tracers.box,
        "model": posterior.model,
        "fields": {name: field.astype(np.float32) for name, field in fields.items()},
        "truth": None
        if truth is None
        else field_from_values(truth / problem.growth, posterior.initial, grids.particles.n),
        "correlation": correlation,
        "metrics": {"n_modes": 2 * posterior.observed.size, "n_free_modes": 2 * posterior.initial.size} | overall,
        "diagnostics": diagnostics
        | devices_in_use()
        | {
            "grids": {"particles": grids.particles.n, "mesh": grids.mesh.n},
            "tracers": len(tracers) if isinstance(tracers, Catalogue) else None,
            "shot_noise": problem.target.data.shot_noise,
        },
    }


def _diagnostics(problem: Problem, history: History, chains: dict[str, np.ndarray]) -> dict[str, Any]:
    draws, tally = np.stack(list(chains.values()), axis=-1), Tally(*history.tallies)
    sizes, r_hats = (dict(zip(chains, check(draws).tolist(), strict=True)) for check in (effective_draws, r_hat))
    transitions = len(draws) * history.rounds * ROUND
    return {
        "sampler": problem.options.sampler,
        "ess": min(sizes.values()),
        "r_hat": max(r_hats.values()),
        "ess_by_parameter": sizes,
        "r_hat_by_parameter": r_hats,
        "chains": len(draws),
        "processes": process_count(problem.options),
        "transitions": transitions,
        "thinning": history.stride,
        "gradients": gradients(history),
        "sampling_gradients": int(tally.gradients) + len(draws) * history.rounds,
        "step": float(history.chains[0].step),
        "acceptance": float(tally.acceptance / transitions),
        "divergent": int(tally.divergent),
        "non_finite": int(tally.non_finite),
    }


def _failures(history: History, found: dict[str, Any], ess: float) -> list[str]:
    if is_stuck(history):
        return ["Not converged: the chains do not move. Lower the cutoff, narrow the priors, or try another seed."]
    if found["r_hat"] < MOST_R_HAT and found["ess"] >= ess:
        return []
    slowest = min(found["ess_by_parameter"], key=found["ess_by_parameter"].get)
    return [
        f"Not converged: after {found['gradients']:,} gradients R-hat is {found['r_hat']:.3f} (it must be below "
        f"{MOST_R_HAT}), and {slowest} has {found['ess']:.0f} of {ess:g} effective samples. Raise "
        "sampler.max_gradients and pass --resume."
    ]


def _cautions(problem: Problem, chains: dict[str, np.ndarray], found: dict[str, Any]) -> list[str]:
    model, priors = problem.target.posterior.model, problem.target.posterior.parameters.priors
    failed = found["divergent"] + found["non_finite"]
    checks = [
        (
            np.mean(abs((chains[name] - prior.low) / (prior.high - prior.low) - 0.5) > 0.5 - _EDGE) > _EDGE_MASS,
            f"The posterior of {name} reaches the edge of its prior, so its mean and width depend on that prior.",
        )
        for name, prior in priors
        if isinstance(prior, Uniform)
    ]
    checks += [
        (
            failed > _FAILED_TRANSITIONS * found["transitions"],
            f"{failed} of {found['transitions']:,} transitions diverged or were not finite, so the chains may have "
            "missed a part of the posterior. Lower the cutoff, or narrow the priors.",
        ),
        (
            problem.options.sampler == "mclmc",
            "Unadjusted MCLMC has no Metropolis test, so its estimates are biased. Quote those of the default sampler.",
        ),
        (
            problem.options.noise == "gaussian" and isinstance(problem.tracers, Catalogue),
            "The noise of discrete tracers is not Gaussian, and this likelihood takes its skewness for bias.",
        ),
        (
            model.basis == "eulerian" or min(model.lpt_order, model.bias_order) < 3 or model.gravity == "linear",
            "This model is below third order or has Eulerian bias, so alpha is biased for halos and galaxies.",
        ),
    ]
    return [text for applies, text in checks if applies]


def summarise(problem: Problem, history: History, damaged: list[Path]) -> FieldPosterior:
    parameters, chains = problem.target.posterior.parameters, columns(problem, history)
    found = _diagnostics(problem, history, chains)
    values: dict[str, Any] = {name: chains.get(name, dict(parameters.priors).get(name)) for name in parameters.names}
    values = {"alpha": values["alpha"], "sigma8": problem.sigma8 * values["alpha"]} | values
    mean, square = history.moments / history.rounds
    scales = {"initial": 1 / problem.growth, "evolved": 1.0}
    fields = {name: mean[row] * scale for row, (name, scale) in enumerate(scales.items())}
    fields |= {f"{name}_variance": (square - mean**2)[row] * scales[name] ** 2 for row, name in enumerate(scales)}
    failures = _failures(history, found, problem.options.ess)
    notes = [f"{path} was damaged, so the run went on from the checkpoint before it." for path in damaged]
    return FieldPosterior(
        **described(problem, fields, found),
        warnings=failures + notes + _cautions(problem, chains, found),
        converged=not failures,
        parameters={
            name: Estimate(*(float(of(v)) for of in (np.mean, np.std, np.median))) for name, v in values.items()
        },
        chains={name: value for name, value in values.items() if np.ndim(value)},
        log_posterior=history.rows[..., -1],
        limits={name: (span.low, span.high) for name, span in parameters.limits},
    )
