"""The bias and the noise at one alpha, for tracers that fill the box.

Noise that is independent between modes lets the likelihood depend on the fields only through their products within
each band. The bias coefficients are solved for in closed form, and the noise is maximised.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from urfeld.bias.model import ForwardModel
from urfeld.field.bands import Bands, NoiseModel, inverted
from urfeld.field.likelihood import without_coefficients
from urfeld.field.response import AmplitudeResponse
from urfeld.inference.linear import LinearSolution, solve_linear

_MOST_STEPS = 200
_ROUNDING = 1e-13  # of the data's power: residuals below it are lost in the products' rounding


@dataclass(frozen=True, eq=False)
class Conditional:
    """At one alpha: the distribution of each tracer's scaled coefficients and of the slopes, and the best noise."""

    alpha: float
    log_likelihood: float
    coefficients: LinearSolution
    amplitudes: np.ndarray
    converged: bool


Solve = Callable[[float, np.ndarray], Conditional]
"""Takes alpha, and the coefficients' prior means and widths."""


class Solver(Protocol):
    """Tracers with their noise. Arrays of modes are (tracers, modes)."""

    @property
    def bands(self) -> Bands: ...

    @property
    def noise(self) -> NoiseModel: ...

    @property
    def data(self) -> np.ndarray: ...

    def prepared(self, model: ForwardModel, response: AmplitudeResponse, slopes: np.ndarray, treatment: str) -> Solve:
        """`slopes` (parameters, tracers, modes) are further templates, whose coefficients the tracers share."""

    def adapted(self, prediction: np.ndarray) -> Solver | None:
        """One whose noise suits this best fit, or None where its own does."""

    def completed(self, prediction: np.ndarray, seed: int) -> np.ndarray:
        """The tracers' modes in the whole box."""


def selections(tracers: int, operators: int, slopes: int) -> np.ndarray:
    """(tracers, coefficients + 1, rows): which row (operators, slopes by tracer, data) a tracer has for each."""
    chosen = np.zeros((tracers, tracers * operators + slopes + 1, operators + (slopes + 1) * tracers))
    for tracer, own in enumerate(chosen):
        own[tracer * operators + np.arange(operators), np.arange(operators)] = 1
        own[tracers * operators + np.arange(slopes + 1), operators + tracers * np.arange(slopes + 1) + tracer] = 1
    return chosen


@dataclass(frozen=True, eq=False)
class PeriodicSolver:
    bands: Bands
    noise: NoiseModel
    data: np.ndarray

    def prepared(self, model: ForwardModel, response: AmplitudeResponse, slopes: np.ndarray, treatment: str) -> Solve:
        modes, counts, tracers = self.bands.modes, self.bands.counts, len(self.data)
        chosen, others = selections(tracers, len(model.operators), len(slopes)), np.vstack([*slopes, self.data])
        power = np.diag(2 * (abs(self.data) ** 2).sum(axis=1) / counts.sum())
        floor, diagonal = _ROUNDING * counts[:, None] * np.diag(power), np.diag_indices(tracers)

        def solve(alpha: float, priors: np.ndarray) -> Conditional:
            products = self.bands.products(np.vstack([model.templates(response(alpha), modes), others]))
            flat, amplitudes = products.reshape(len(counts), -1), self.noise.white(power)
            previous, converged = -np.inf, False
            for _ in range(_MOST_STEPS):
                inverse, log_determinants = inverted(self.noise.covariance(amplitudes))
                weighted = (inverse.reshape(len(counts), -1).T @ flat).reshape(tracers, tracers, *products.shape[1:])
                solution = solve_linear((chosen[:, None] @ weighted @ chosen.swapaxes(1, 2)).sum(axis=(0, 1)), *priors)
                value = float(without_coefficients(solution, counts @ log_determinants, treatment))
                if converged := value - previous < 1e-5:
                    break
                residual = np.append(-solution.mean, 1)
                moments = np.outer(residual, residual)
                if treatment == "marginalise":
                    moments[:-1, :-1] += solution.covariance
                of_rows = chosen.swapaxes(1, 2)[:, None] @ moments @ chosen
                squares = (flat @ of_rows.reshape(tracers**2, -1).T).reshape(-1, tracers, tracers)
                squares[:, *diagonal] = np.maximum(squares[:, *diagonal], floor)
                previous, amplitudes = value, self.noise.step(amplitudes, squares)
            return Conditional(alpha, value, solution, amplitudes, converged)

        return solve

    def adapted(self, prediction: np.ndarray) -> None:
        return None

    def completed(self, prediction: np.ndarray, seed: int) -> np.ndarray:
        return self.data
