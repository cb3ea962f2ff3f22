"""The parameters besides alpha and the bias at known phases: f, f_NL, the BAO scale, n_s and omega_c.

For the last three, the supplied field is divided by its own spectrum and given the trial one. The data fix all of them
so closely that the model is linear in them across the posterior. So their derivatives join the bias operators, and are
taken again where the solution lies until it stays there. The noise under a mask is adapted in the same rounds.
"""

import numpy as np

from urfeld.bias.basis import POTENTIAL
from urfeld.bias.model import ForwardModel
from urfeld.bias.primordial import potential_bias
from urfeld.field.options import UNIVERSAL
from urfeld.field.posterior import Posterior, Slopes, posterior
from urfeld.field.response import AmplitudeResponse, tabulate
from urfeld.field.setup import Setup
from urfeld.field.solvers import Solver
from urfeld.inference.priors import Normal, Uniform
from urfeld.mesh.modes import ModeSet
from urfeld.mesh.spectra import take
from urfeld.progress import silent

_MOST_ROUNDS = 12
_SETTLED = 0.1  # sigmas
_LINEAR_REACH = {"f": 0.04, "f_NL": np.inf}  # a step this long is off by under 2 % of itself
_DIFFERENCE, _DIFFERENCE_IN_F = 0.004, 0.02  # the first is a share of the parameter
_CLEAR_OF_EDGE = 3.0  # sigmas


def _potential_template(
    result: Posterior, response: AmplitudeResponse, model: ForwardModel, setup: Setup
) -> np.ndarray:
    """d(tracers) / d f_NL. The initial field is the linear density as it was, with any non-Gaussianity in it."""
    alpha, modes = result.best.alpha, model.modes(setup.initial.box)
    variance = 2 * alpha**2 * np.sum(abs(take(setup.linear, ModeSet(modes.box, model.cutoff))) ** 2)
    given = {name: prior for name, prior in setup.options.priors.items() if name == "b_phi" and prior != UNIVERSAL}
    responses = [potential_bias({n: e.best for n, e in own.items()} | given, variance) for own in result.parameters]
    return np.outer(responses, alpha * response(alpha)[model.fields.index(POTENTIAL), : modes.size])


def _slopes(
    names: list[str],
    point: dict[str, float],
    result: Posterior,
    response: AmplitudeResponse,
    model: ForwardModel,
    widest: ForwardModel,
    setup: Setup,
) -> Slopes:
    modes, templates, priors = model.modes(setup.initial.box), [], []
    for name in names:
        prior = setup.options.priors[name]
        flat = (0.0, np.inf) if isinstance(prior, Uniform) else (prior, 0.0)
        priors.append((prior.mean, prior.sigma) if isinstance(prior, Normal) else flat)
        if name == "f_NL":
            templates.append(_potential_template(result, response, model, setup))
            continue
        step = _DIFFERENCE_IN_F if name == "f" else _DIFFERENCE * point[name]
        above, below = (
            setup.fields_at(widest, point | {name: point[name] + by})(result.best.alpha) for by in (step, -step)
        )
        templates.append(result.bias @ model.templates(above - below, modes) / (2 * step))
    values, stacked = (
        np.array([point.get(name, 0.0) for name in names]),
        np.reshape(templates, (-1, *result.prediction.shape)),
    )
    return Slopes(tuple(names), values, stacked, *np.array(priors, float).reshape(-1, 2).T)


def refined_posterior(
    solver: Solver, response: AmplitudeResponse, model: ForwardModel, widest: ForwardModel, setup: Setup
) -> tuple[Posterior, AmplitudeResponse, Solver, list[str]]:
    """From the `response` of the `widest` model at `setup.start`.

    Also gives the response and the solver at the best fit, and why the result is no constraint.
    """
    options, point = setup.options, setup.start(model)
    moving = [name for name in point if isinstance(options.priors.get(name), Uniform | Normal)]
    names, result = moving + ["f_NL"] * model.primordial, posterior(solver, response, model, options)
    for done in range(_MOST_ROUNDS):
        adapted = solver.adapted(result.prediction)
        found = {name: result.parameters[0][name] for name in names} if done else {}
        # The potential's template needs the bias of a fit that had it.
        stays = not (names and done < 1 + model.primordial) and all(
            abs(estimate.best - point.get(name, 0)) <= max(_SETTLED * estimate.sigma, _LINEAR_REACH.get(name, 0))
            for name, estimate in found.items()
        )
        if settled := stays and not adapted:
            break
        spans = {name: options.priors[name].span() for name in moving if found}  # type: ignore[union-attr]
        target = point | {name: float(np.clip(found[name].best, span.low, span.high)) for name, span in spans.items()}
        if done > 2 and not adapted and target == point:  # it presses on a prior's edge, which is reported
            settled = True
            break
        if not stays and target != point:
            point, response = target, tabulate(setup.fields_at(widest, target), setup.span, silent)
        solver = adapted or solver
        result = posterior(
            solver, response, model, options, _slopes(names, point, result, response, model, widest, setup)
        )
    failures = [
        f"Not converged: the posterior of {name} reaches the edge of its prior. Widen it, or use a higher cutoff."
        for name, estimate in found.items()
        if isinstance(prior := options.priors[name], Uniform)
        and min(estimate.best - prior.low, prior.high - estimate.best) < _CLEAR_OF_EDGE * estimate.sigma
    ]
    failures += [f"Not converged: {', '.join(names) or 'the noise'} did not settle. Fix one, or raise k_max."] * (
        not settled
    )
    return result, response, solver, failures
