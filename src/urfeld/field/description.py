"""From the posterior at known phases to the `FieldFit` of one tracer, with its checks."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from urfeld.bias.model import ForwardModel
from urfeld.field import diagnostics, matching, verdict
from urfeld.field.estimator import binned_estimates
from urfeld.field.posterior import Posterior
from urfeld.field.response import AmplitudeResponse
from urfeld.field.result import FieldFit
from urfeld.field.setup import Setup
from urfeld.field.solvers import Solver
from urfeld.inference.estimate import Estimate
from urfeld.measure.catalogue import RESAMPLES_PER_PASS, Catalogue
from urfeld.mesh.field import MeshField
from urfeld.mesh.hosts import devices_in_use

Tracers = Catalogue | MeshField


class Solution(NamedTuple):
    """Of tracers that are fitted together. `data` is their modes in the whole box."""

    result: Posterior
    response: AmplitudeResponse
    solver: Solver
    failures: list[str]
    data: np.ndarray


def _resamples(sample: Catalogue, total: int, model: ForwardModel, setup: Setup) -> Iterator[np.ndarray]:
    batches = sample.resampled_modes(
        model.modes(sample.box), model.grids(sample.box).mesh, model.window, setup.options.seed
    )
    for done in setup.track(range(0, total, RESAMPLES_PER_PASS), "Bootstrap"):
        with setup.on_devices(model):
            batch = next(batches)
        yield batch[: total - done]


def _sigma8(alpha: Estimate, setup: Setup) -> Estimate:
    amplitude = setup.amplitude
    scale, spread = (
        setup.sigma8 * amplitude.adopted,
        amplitude.is_rescaled * amplitude.measured_sigma / amplitude.measured,
    )
    return Estimate(scale * alpha.mean, scale * math.hypot(alpha.sigma, spread * alpha.mean), scale * alpha.best)


def described(
    solution: Solution, place: int, sample: Tracers, correlation: float, model: ForwardModel, setup: Setup
) -> FieldFit:
    """Of the `sample` at this `place` among the solution's tracers."""
    (result, response, solver, failures, _), box, options = solution, sample.box, setup.options
    modes, grids, best, beta = model.modes(box), model.grids(box), result.best, result.bias[place]
    data, prediction, operators = (
        solution.data[place],
        result.prediction[place],
        model.templates(response(best.alpha), modes),
    )
    variance = solver.noise.covariance(best.amplitudes)[solver.bands.of_modes, place, place]
    residual, density = data - prediction, best.alpha * operators[0]
    shift = matching.require_alignment(data, sample.name, prediction / variance, setup.initial, modes)
    matching.require_line_of_sight(residual, density, variance, modes, sample.name, model.line_of_sight)

    points = sample if isinstance(sample, Catalogue) else None
    bootstrap = options.bootstrap if points and not points.mask else 0
    resamples = _resamples(points, bootstrap, model, setup) if points and bootstrap else ()
    templates = np.vstack([operators, beta @ model.templates(response.slope(best.alpha), modes)])
    in_shells = np.add.reduceat(variance, modes.shell_starts) / modes.shell_sizes
    tables = binned_estimates(templates, data - result.of_slopes[place], resamples, modes, in_shells, model, best.alpha)
    spectra = diagnostics.residual_power(data, residual, variance, modes, len(best.amplitudes) - solver.noise.signed)
    of_velocity = sum(
        b * row for b, row, op in zip(beta, operators, model.operators, strict=True) if op.coefficient == "b_v"
    )
    linear_bias, _ = matching.large_scale_slope(data - of_velocity - result.of_slopes[place], density, modes)
    validity = diagnostics.validity_numbers(
        setup.power.scaled(best.alpha * setup.amplitude.adopted),
        model.cutoff,
        modes.k_max,
        points.lagrangian_radius(setup.cosmology.Omega_m) if points else 0.0,
        linear_bias,
        tables[1].values["V2"][-1] * box**3,
    )
    failures, residual_p = failures + verdict.failures(result, response, spectra, options.noise_order), spectra.p_value
    held = {name: Estimate(value, 0.0, value) for name, value in setup.start(model).items() if name == "f"}
    alpha, parameters = result.parameters[place]["alpha"], held | result.parameters[place]
    survey = {"line_of_sight": model.line_of_sight, "joint": len(result.bias) if len(result.bias) > 1 else None}
    if points and points.mask:
        survey |= {"observed_share": points.mask.mean, "outside_mask": points.outside_mask}  # type: ignore[dict-item]
    cautions = verdict.cautions(model, box, alpha, setup.amplitude, validity, residual_p)
    return FieldFit(
        name=sample.name,
        box=box,
        model=model,
        parameters={"alpha": alpha, "sigma8": _sigma8(alpha, setup)} | parameters,
        metrics={"ln_likelihood": best.log_likelihood, "n_modes": 2 * modes.size, "residual_p": residual_p},
        diagnostics={
            "grids": {"particles": grids.particles.n, "mesh": grids.mesh.n},
            "tracers": len(points) if points else None,
            "shot_noise": points.shot_noise if points else None,
            "bootstrap": bootstrap,
            "linear_bias": linear_bias,
            "correlation": correlation,
            "shift": shift.tolist(),
            "initial_amplitude": setup.amplitude.measured,
            "series_error": response.error,
            "validity": validity,
            "edgeworth": diagnostics.edgeworth_term(residual, density, variance, modes),
        }
        | devices_in_use()
        | {name: value for name, value in survey.items() if value is not None},
        warnings=failures + cautions + verdict.survey_cautions(parameters.get("f"), points),
        converged=not failures,
        posterior=result.curve,
        per_shell=tables[0],
        cumulative=tables[1],
        residual_power=spectra,
        data=data,
        prediction=prediction,
    )
