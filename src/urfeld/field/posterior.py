"""The posterior of alpha, bias and noise at known phases. Alpha is integrated directly, the rest by a `Solver`."""

import functools
from dataclasses import dataclass

import numpy as np

from urfeld.bias.model import ForwardModel
from urfeld.field.noise import to_powers_of_k
from urfeld.field.options import FitOptions
from urfeld.field.response import AmplitudeResponse
from urfeld.field.solvers import Conditional, Solver
from urfeld.inference.estimate import Estimate
from urfeld.inference.priors import Normal, Uniform
from urfeld.inference.quadrature import Curve, integrate


@dataclass(frozen=True, eq=False)
class Slopes:
    """Further parameters in which the model is linear about their `values`, with normal priors that may be flat.

    `templates` is (parameters, tracers, modes).
    """

    names: tuple[str, ...]
    values: np.ndarray
    templates: np.ndarray
    prior_mean: np.ndarray
    prior_sigma: np.ndarray


@dataclass(frozen=True, eq=False)
class Posterior:
    """`parameters` has those of each tracer, with the shared ones in all. `curve` is None where alpha is fixed.

    At the best fit, `bias` (tracers, operators) has the scaled coefficients, and `of_slopes` is what the slopes add to
    the `prediction` (tracers, modes).
    """

    parameters: list[dict[str, Estimate]]
    curve: Curve | None
    best: Conditional
    bias: np.ndarray
    of_slopes: np.ndarray
    prediction: np.ndarray
    converged: bool


def _noise_moments(point: Conditional, solver: Solver, options: FitOptions) -> list[dict[str, tuple[float, float]]]:
    """A tracer's cross noise with tracer j, counted from 1, is P_cross_j."""
    modes, tracers, errors = solver.bands.modes, point.amplitudes.shape[-1], solver.noise.errors(point.amplitudes)
    names, convert = [f"V{power}" for power in range(0, options.noise_order + 1, 2)], np.eye(len(errors))
    convert[: len(names), : len(names)] = to_powers_of_k(modes.k_max, options.noise_order)
    names += ["V_template"] * options.noise_template + ["V2_mu2"] * solver.noise.signed
    convert[len(names) - solver.noise.signed :] /= modes.k_max**2
    moments: list[dict[str, tuple[float, float]]] = [{} for _ in range(tracers)]
    for pair, (one, two) in enumerate(zip(*np.triu_indices(tracers), strict=True)):
        means, variances = (
            convert @ point.amplitudes[:, one, two],
            np.diag(convert @ errors[:, pair, :, pair] @ convert.T),
        )
        at_zero = means[0] * modes.box**3, variances[0] * modes.box**6
        if one == two:
            moments[one] |= dict(zip(names, zip(means, variances, strict=True), strict=True)) | {"P_noise": at_zero}
        else:
            moments[one][f"P_cross_{two + 1}"] = moments[two][f"P_cross_{one + 1}"] = at_zero
    return moments


def _moments(
    point: Conditional, solver: Solver, model: ForwardModel, options: FitOptions, slopes: Slopes
) -> dict[tuple[int, str], tuple[float, float]]:
    """The mean and variance of each tracer's parameters at one alpha."""
    means, variances, moments = point.coefficients.mean, np.diag(point.coefficients.covariance), {}
    for tracer, of_noise in enumerate(_noise_moments(point, solver, options)):
        for i, (name, value) in enumerate(
            zip(slopes.names, slopes.values, strict=True), len(means) - len(slopes.names)
        ):
            moments[tracer, name] = value + means[i], variances[i]
        for i, operator in enumerate(model.operators, tracer * len(model.operators)):
            scale = point.alpha**operator.order
            moments[tracer, operator.coefficient] = means[i] / scale, variances[i] / scale**2
        moments |= {(tracer, name): found for name, found in of_noise.items()}
    return moments


def posterior(
    solver: Solver, response: AmplitudeResponse, model: ForwardModel, options: FitOptions, slopes: Slopes | None = None
) -> Posterior:
    modes, tracers = solver.bands.modes, len(solver.data)
    extra = slopes or Slopes((), np.zeros(0), np.zeros((0, tracers, modes.size)), np.zeros(0), np.zeros(0))
    solve = solver.prepared(model, response, extra.templates, options.coefficients)

    @functools.cache
    def at(alpha: float) -> Conditional:
        of_bias = np.tile(options.scaled_priors(model, alpha), tracers)
        return solve(alpha, np.hstack([of_bias, [extra.prior_mean - extra.values, extra.prior_sigma]]))

    moments_at = functools.partial(_moments, solver=solver, model=model, options=options, slopes=extra)
    prior = options.priors.get("alpha")
    if prior is not None and not isinstance(prior, Uniform | Normal):
        curve, best = None, at(float(prior))
        alpha, points, at_best = Estimate(best.alpha, 0.0, best.alpha), [], moments_at(best)
        mean, variance = np.transpose(list(at_best.values()))
    else:
        log_prior = prior.log_density if isinstance(prior, Normal) else lambda alpha: 0.0
        curve = integrate(
            lambda alpha: at(alpha).log_likelihood + log_prior(alpha), response.span.low, response.span.high
        )
        alpha, best, points = curve.estimate(), at(curve.best), [at(node) for node in curve.nodes.tolist()]
        at_best, (means, variances) = moments_at(best), np.array([list(moments_at(each).values()) for each in points]).T
        mean = curve.average(means.T)
        variance = curve.average(variances.T + (means.T - mean) ** 2)
    parameters = [{"alpha": alpha} for _ in range(tracers)]
    for i, (tracer, name) in enumerate(at_best):
        parameters[tracer][name] = Estimate(
            float(mean[i]), float(max(variance[i], 0) ** 0.5), float(at_best[tracer, name][0])
        )
    bias, shared = np.split(best.coefficients.mean, [tracers * len(model.operators)])
    bias, of_slopes = bias.reshape(tracers, -1), np.tensordot(shared, extra.templates, 1)
    prediction = bias @ model.templates(response(best.alpha), modes) + of_slopes
    return Posterior(
        parameters, curve, best, bias, of_slopes, prediction, all(each.converged for each in (best, *points))
    )
