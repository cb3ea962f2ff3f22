"""The bias at one alpha under a mask. The noise stays fixed meanwhile, and is then adapted to the best fit."""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from urfeld.bias.model import ForwardModel
from urfeld.field.bands import Bands, NoiseModel
from urfeld.field.likelihood import without_coefficients
from urfeld.field.masked import Survey, apply_inverse, from_cells, to_cells
from urfeld.field.response import AmplitudeResponse
from urfeld.field.solvers import Conditional, Solve
from urfeld.inference.linear import solve_linear

_NOISE_STEPS = 8
_SETTLED = 0.04  # of the noise, averaged over the modes


@dataclass(frozen=True, eq=False)
class MaskedSolver:
    """`power` is S in each of the `survey`'s bands, and `amplitudes` give it in those up to k_max."""

    survey: Survey
    noise: NoiseModel
    mean_counts: np.ndarray
    amplitudes: np.ndarray
    power: np.ndarray

    @classmethod
    def of(cls, survey: Survey, noise: NoiseModel) -> MaskedSolver:
        """With Poisson's noise up to k_max. A mode of the noise counts as much as the mask lets it be seen."""
        mu, power = survey.mean_counts(), survey.poisson()
        for _ in range(3):
            power = survey.with_outer_power(power, survey.measured_power(power, survey.standardised(mu)))
        seen = replace(noise, counts=noise.counts * np.mean(survey.weights**2, dtype=float))
        amplitudes = noise.white(np.diag(1 / mu / survey.weights.size))
        return cls(survey, seen, mu, amplitudes, power)

    @property
    def bands(self) -> Bands:
        return self.survey.bands

    @property
    def data(self) -> np.ndarray:
        return self.survey.modes()

    @property
    def _gain(self) -> np.ndarray:
        """From the tracers' modes to those of y."""
        return np.outer(np.sqrt(self.mean_counts), self.survey.window)

    def _in_cells(self, values: np.ndarray) -> np.ndarray:
        return np.asarray(to_cells((self._gain * values).astype(np.complex64), self.survey.root, self.bands.modes))

    def _products(self, rows: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """Of each tracer's `rows`, the `slopes` and the data. Each tracer's mean density is integrated out."""
        survey, modes, each = self.survey, self.bands.modes, np.eye(len(self.mean_counts), dtype=np.float32)
        covariance, gain = survey.covariance(self.power), self._gain
        of_cells = [survey.standardised(self.mean_counts), *np.multiply.outer(each, np.asarray(survey.root))]
        of_modes = itertools.chain((np.outer(own, row) for own in each for row in rows), slopes)
        flat_rows, products = rows.view(float), []
        for vector in itertools.chain(map(self._in_cells, of_modes), of_cells):
            solved = apply_inverse(covariance, vector)
            back = (np.asarray(from_cells(solved, survey.root, modes)) * gain.conj()).astype(complex)
            with_cells = [np.sum(np.asarray(solved) * other, dtype=float) for other in of_cells]
            with_slopes = 2 * (slopes.conj() * back).real.sum(axis=(1, 2))
            products.append(np.r_[2 * (back.view(float) @ flat_rows.T).ravel(), with_slopes, with_cells])
        whole, kept = (np.array(products) + np.transpose(products)) / 2, len(products) - len(each)
        return whole[:kept, :kept] - whole[:kept, kept:] @ np.linalg.solve(whole[kept:, kept:], whole[kept:, :kept])

    def prepared(self, model: ForwardModel, response: AmplitudeResponse, slopes: np.ndarray, treatment: str) -> Solve:
        """C^-1 is applied once, to each term of the operators' series in alpha."""
        from scipy.linalg import block_diag

        rows = np.concatenate([model.templates(term, self.bands.modes) for term in response.series])
        products = self._products(np.ascontiguousarray(rows, complex), slopes)

        def solve(alpha: float, priors: np.ndarray) -> Conditional:
            of_tracer = np.kron(response.weights(alpha), np.eye(len(model.operators)))
            combined = block_diag(*[of_tracer] * len(self.mean_counts), np.eye(len(slopes) + 1))
            solution = solve_linear(combined @ products @ combined.T, *priors)
            return Conditional(
                alpha, float(without_coefficients(solution, 0.0, treatment)), solution, self.amplitudes, True
            )

        return solve

    def _residual(self, prediction: np.ndarray) -> np.ndarray:
        return self.survey.standardised(self.mean_counts) - self._in_cells(prediction)

    def adapted(self, prediction: np.ndarray) -> MaskedSolver | None:
        survey, inner = self.survey, slice(len(self.noise.counts))
        mu = survey.mean_counts(self._in_cells(prediction) / np.sqrt(self.mean_counts)[:, None, None, None])
        residual, amplitudes, power = replace(self, mean_counts=mu)._residual(prediction), self.amplitudes, self.power
        per_variance = survey.weights.size * np.sqrt(np.outer(mu, mu))
        for _ in range(_NOISE_STEPS):
            measured = survey.measured_power(power, residual)
            amplitudes = self.noise.step(amplitudes, measured[inner] / per_variance * self.noise.counts[:, None, None])
            power = survey.with_outer_power(self.noise.covariance(amplitudes) * per_variance, measured)
        change = abs(np.linalg.solve(self.power[inner], power[inner]) - np.eye(len(mu))).max(axis=(1, 2))
        if np.average(change, weights=self.noise.counts) < _SETTLED and np.allclose(mu, self.mean_counts, 1e-3, 0):
            return None
        return MaskedSolver(survey, self.noise, mu, amplitudes, power)

    def completed(self, prediction: np.ndarray, seed: int) -> np.ndarray:
        """The noise is drawn where it is not observed."""
        noise = self.survey.filled(self.power, self._residual(prediction), seed)
        return prediction + noise / np.sqrt(self.mean_counts)[:, None]
