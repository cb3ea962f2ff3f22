"""A one-dimensional posterior by direct integration."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.interpolate import CubicSpline

from urfeld.inference.estimate import Estimate

_POINTS = 21
_DEPTH = 14.0  # below the peak in ln(density): 5.3 sigma for a Gaussian
_MOST_ZOOMS = 12


@dataclass(frozen=True, eq=False)
class Curve:
    """A normalised `density` on evenly spaced `values`, interpolated from its logarithm at `nodes`."""

    nodes: np.ndarray
    values: np.ndarray
    density: np.ndarray

    @property
    def best(self) -> float:
        return float(self.values[np.argmax(self.density)])

    def average(self, at_nodes: np.ndarray) -> np.ndarray:
        """The posterior mean of smooth functions, given as (nodes, functions)."""
        return np.trapezoid(CubicSpline(self.nodes, at_nodes)(self.values).T * self.density, self.values)

    def estimate(self) -> Estimate:
        mean = self.average(self.nodes)
        return Estimate(float(mean), float(np.sqrt(self.average((self.nodes - mean) ** 2))), self.best)


def integrate(log_density: Callable[[float], float], low: float, high: float) -> Curve:
    """Zoom in on where the mass of a smooth density lies, until it covers half of the nodes."""
    for _ in range(_MOST_ZOOMS):
        nodes = np.linspace(low, high, _POINTS)
        logs = np.array([log_density(node) for node in nodes.tolist()])
        first, last = np.flatnonzero(logs > logs.max() - _DEPTH)[[0, -1]]
        if last - first >= _POINTS // 2:
            break
        low, high = nodes[max(first - 1, 0)], nodes[min(last + 1, _POINTS - 1)]
    values = np.linspace(nodes[0], nodes[-1], 4001)
    smooth = CubicSpline(nodes, logs)(values)
    density = np.exp(smooth - smooth.max())
    return Curve(nodes, values, density / np.trapezoid(density, values))
