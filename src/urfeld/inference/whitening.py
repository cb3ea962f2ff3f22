"""A triangular map from unbounded coordinates of unit scale to correlated parameters, some of them bounded.

The bounded parameters come first. Each is squeezed only within a unit of its bounds, and those after it follow its
squeezed value, so a valley of the density stays straight up to the edge. NumPy or JAX.
"""

from typing import Any, NamedTuple

import numpy as np

_FAR = 1e30


class Whitening(NamedTuple):
    """parameters = centre + factor @ unit inside the bounds. `low` and `high` belong to the first parameters."""

    centre: Any
    factor: Any
    low: Any
    high: Any

    def without_bounds(self) -> Whitening:
        return self._replace(low=np.full_like(self.low, -_FAR), high=np.full_like(self.high, _FAR))

    def parameters(self, unit: Any) -> tuple[Any, Any]:
        """The parameters, and the log of the Jacobian up to a constant."""
        xp, log_jacobian = unit.__array_namespace__(), 0.0
        values = self.centre + self.factor @ unit
        for index in range(len(self.low)):
            scale = self.factor[index, index]
            below = xp.logaddexp(0, (self.low[index] - values[index]) / scale)
            above = xp.logaddexp(0, (values[index] - self.high[index]) / scale)
            values, log_jacobian = values + self.factor[:, index] * (below - above), log_jacobian - below - above
        return values, log_jacobian

    def unit(self, parameters: np.ndarray) -> np.ndarray:
        """The inverse of `parameters`."""
        unit, count = np.linalg.solve(self.factor, parameters - self.centre), len(self.low)
        gaps = np.array([parameters[:count] - self.low, self.high - parameters[:count]]) / np.diag(self.factor)[:count]
        from_low, from_high = np.log(-np.expm1(-np.maximum(gaps, 1e-9)))
        unit[:count] += from_low - from_high
        return unit
