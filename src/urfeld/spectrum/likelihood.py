"""The likelihood of a spectrum. Its terms are whitened and reduced to the few directions that they span, so a call
costs the same for any number of bins."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from urfeld.errors import InputError
from urfeld.inference.problem import Problem
from urfeld.inference.search import Peaks, expansion, global_peaks, polish
from urfeld.spectrum.blocks import Block
from urfeld.spectrum.covariance import Errors, errors_of, rough_power
from urfeld.spectrum.prediction import Prediction

_UNSEEN = 1e-3  # standard deviations: a direction in which no term ever reaches this is dropped
_SETTLED, _MOST_ITERATIONS = 1e-5, 30


def build_problem(prediction: Prediction, errors: Errors) -> Problem:
    """chi^2 of Eq. 44 of Pezzotta et al. (2024), for the samplers."""
    parameters, fitted, data = prediction.parameters, prediction.fitted, prediction.data
    slow, coefficients, blocks = len(parameters.ranges), parameters.model.coefficients, prediction.blocks
    kinds = {blocks[name].kind: blocks[name] for name in fitted}
    any_values = parameters.values(np.ones(len(parameters.free)))
    used = [(kind, term) for kind in kinds for term in coefficients(kind, any_values)]
    varying, fixed = ([key for key in used if (key[1] in kinds[key[0]].terms) == moves] for moves in (True, False))

    def joined(kind: str, part: Callable[[Block], np.ndarray]) -> np.ndarray:
        """A `part` of each block of this `kind`, in its place along the data vector."""
        return np.concatenate([part(blocks[name]) * (blocks[name].kind == kind) for name in fitted], axis=-1)

    # Coordinates, in one orthonormal basis, of each kind's response to each column, the fixed terms, and the data.
    maps = {kind: joined(kind, lambda block: block.binning.T) for kind in kinds}
    columns = {kind: np.flatnonzero(matrix.any(axis=1)) for kind, matrix in maps.items()}
    vectors = [maps[kind][columns[kind]] for kind in kinds]
    vectors += [joined(kind, lambda b, term=term: b.fixed.get(term, np.zeros(len(b.binning)))) for kind, term in fixed]  # type: ignore[misc]
    coordinates = np.transpose(np.linalg.qr(errors.whiten(np.vstack([*vectors, prediction.measured])).T, mode="r"))
    responses = dict(
        zip(kinds, np.split(coordinates, np.cumsum([len(each) for each in columns.values()])), strict=False)
    )
    target, offset = coordinates[-1], 0.0

    def whitened(table: np.ndarray, with_fixed: np.ndarray) -> np.ndarray:
        rows = [table[:, kinds[kind].terms.index(term), columns[kind]] @ responses[kind] for kind, term in varying]
        return np.stack(rows + [with_fixed[:, None] * row for row in coordinates[-1 - len(fixed) : -1]], axis=1)

    series = None
    if whole := prediction.series:
        rows = whitened(whole.coefficients, np.arange(len(whole.degrees)) == 0)
        _, sizes, basis = np.linalg.svd(np.linalg.qr(rows.reshape(-1, len(target)), mode="r"), full_matrices=False)
        basis = basis[: max(1, np.count_nonzero(sizes > _UNSEEN))]
        offset = float(np.sum((target - basis @ target @ basis) ** 2))
        series, target = replace(whole, coefficients=rows @ basis.T).compressed(_UNSEEN / 100), basis @ target

    def model(points: np.ndarray) -> np.ndarray:
        cosmologies, values = points[:, 0, :slow], parameters.values(points)
        terms = series(cosmologies) if series else whitened(prediction.table(cosmologies), np.ones(len(points)))
        factors, monomials = (
            {kind: coefficients(kind, values) for kind in kinds},
            np.empty((*points.shape[:2], len(used))),
        )
        for column, (kind, term) in enumerate(varying + fixed):
            monomials[..., column] = factors[kind][term]
        return monomials @ terms

    mocks = data.mocks if data.mock_correction == "sellentin-heavens" else None
    priors, names = tuple(parameters.free.values()), list(parameters.free)
    amplitude = names.index("A_s") if "A_s" in names and not parameters.scaled else None
    powers = tuple(parameters.model.amplitude_powers.get(name, 0.0) for name in names[: len(names) - parameters.linear])
    return Problem(
        priors, slow, parameters.linear, parameters.quadratic, model, target, offset, mocks, amplitude, powers
    )


@dataclass(frozen=True, eq=False)
class SpectrumLikelihood:
    """A likelihood with a fixed covariance (Pezzotta et al. 2024, Eq. 44), from `spectrum_likelihood`.

    Points are arrays (..., parameters) in the order of `names`.
    """

    prediction: Prediction
    errors: Errors
    problem: Problem
    peaks: Peaks
    iterations: int
    settled: bool
    """Whether a covariance that follows the best fit stopped changing."""

    @property
    def names(self) -> list[str]:
        return self.prediction.parameters.names

    def _checked(self, points: Any) -> np.ndarray:
        points = np.asarray(points, float)
        if points.shape[-1:] != (len(self.names),):
            raise InputError(
                f"the points have shape {points.shape}; their last axis must hold {', '.join(self.names)}."
            )
        return points

    def _is_emulated(self, unit: np.ndarray) -> np.ndarray:
        slow = self.problem.slow
        return self.problem.unit.part(slice(slow)).contains(unit[..., :slow] * (1 - 1e-12))

    def log_likelihood(self, points: Any) -> np.ndarray:
        """-chi^2 / 2, or its Sellentin-Heavens form. It is -inf outside the cosmological parameters' priors."""
        unit = self.problem.to_unit(self._checked(points))
        inside, values = self._is_emulated(unit), np.full(unit.shape[:-1], -np.inf)
        values[inside] = self.problem.log_likelihood(self.problem.chi2(unit[inside]))
        return values[()]

    def given_table(self, table: np.ndarray, values: dict[str, float]) -> float:
        """ln L for the terms of `Prediction.table_for`, and the `values` of the other `names` and of A_s."""
        prediction = self.prediction
        power = prediction.combined(table, prediction.parameters.completed(values))
        residual = self.errors.whiten(
            prediction.measured[None] - np.hstack([power[name] for name in prediction.fitted])
        )
        return float(self.problem.log_likelihood(np.sum(residual**2)))

    @property
    def best(self) -> np.ndarray:
        """The posterior's peak."""
        return self.problem.to_values(self.peaks.unit[0])

    @property
    def steps(self) -> np.ndarray:
        """Each parameter's standard deviation at the peak while the others stay fixed."""
        return self.problem.unit.scale / np.sqrt(np.diag(expansion(self.problem, self.peaks.unit[:1])[1][0]) + 3)

    def log_prior(self, points: Any) -> np.ndarray:
        """The normalised prior density's logarithm."""
        priors, unit = self.problem.unit, self.problem.to_unit(self._checked(points))
        return np.where(priors.contains(unit), priors.log_density(unit) - np.log(priors.scale).sum(), -np.inf)[()]

    def prior_transform(self, cube: Any) -> np.ndarray:
        """From the unit cube to the prior, as nested samplers need."""
        return self.problem.to_values(self.problem.unit.from_cube(self._checked(cube)))

    def model(self, point: Any) -> dict[str, np.ndarray]:
        """Each fitted spectrum in the bins used, with its shot noise, at one point."""
        if self._checked(point).ndim != 1 or not self._is_emulated(self.problem.to_unit(self._checked(point))):
            raise InputError("the model takes one point, whose cosmological parameters lie within their priors.")
        power = self.prediction.spectra(self._checked(point))
        return {name: power[name] for name in self.prediction.fitted}


def _require_effect(problem: Problem, names: list[str], generator: np.random.Generator) -> None:
    """Refuse a parameter on which the model does not depend anywhere."""
    points = problem.unit.from_cube(generator.uniform(0.1, 0.9, (4, len(names))))
    stiffness = np.einsum("nii->i", expansion(problem, points)[1] - np.diag(problem.unit.precision))
    if not stiffness.all():
        raise InputError(f"the data cannot constrain {names[stiffness.argmin()]}: nothing depends on it here. Fix it.")


def iterated_likelihood(prediction: Prediction, seed: int) -> SpectrumLikelihood:
    """Search for the best fit; while the covariance depends on it, update the one from the other."""
    data, fitted = prediction.data, prediction.fitted
    power, generator = rough_power(data), np.random.default_rng(seed)
    errors = errors_of(data, fitted, power)
    problem = build_problem(prediction, errors)
    peaks = global_peaks(problem, generator)
    for iteration in range(_MOST_ITERATIONS):
        # After the first rounds it follows one peak, by half steps, so that two peaks of equal height cannot alternate.
        point = problem.to_values(peaks.unit[0])
        best = prediction.spectra(point)
        power = best if iteration < 5 else {name: (power[name] + best[name]) / 2 for name in best}
        # The emulator's errors depend on the bias far less than they are known, so they soon stop following it.
        updated = replace(
            errors_of(data, fitted, power), rows=prediction.model_errors(point) if iteration < 2 else errors.rows
        )
        change = np.max(abs(updated.sigma / errors.sigma - 1))
        if change < _SETTLED:
            break
        errors, problem = updated, build_problem(prediction, updated)
        far = iteration < 3 and change > 0.2 and len(fitted) > 1
        peaks = global_peaks(problem, generator) if far else polish(problem, peaks.unit[: None if iteration < 3 else 1])
    if iteration > 3:
        peaks = global_peaks(problem, generator)
    _require_effect(problem, list(prediction.parameters.free), generator)
    return SpectrumLikelihood(prediction, errors, problem, peaks, iteration, bool(change < _SETTLED))
