"""The counterterm of the Eulerian quadratic operators (Schmidt et al. 2019, Eqs. 4.4 and B.2)."""

from collections.abc import Callable
from typing import Any

import numpy as np

from urfeld.interpolation.gauss import gauss_nodes
from urfeld.mesh.modes import ModeSet

# [O] = O - r Sigma^2_1-3(k) delta, for O = delta, delta^2 / 2 and K^2.
COUNTERTERM_SHARES = np.array([0.0, 1 / 2, 2 / 3])
Spectrum = Callable[[np.ndarray], np.ndarray]


def _f2(k: Any, p: Any, mu: Any) -> Any:
    """F2(-k, p), with mu the cosine between k and p."""
    return 5 / 7 + 2 / 7 * mu**2 - mu / 2 * (k / p + p / k)


def sigma13_squared(k: Any, power: Spectrum, cutoff: float) -> np.ndarray:
    """Sigma^2_1-3(k) = 4 int d^3p / (2 pi)^3 W(p) W(k - p) F2(-k, p) P(p) for a sphere, at 0 < k <= cutoff.

    Eq. B.2 of Schmidt et al. (2019). `k` and `cutoff` are in h/Mpc, and `power(k)` in (Mpc/h)^3.
    """
    k = np.asarray(k, float)
    gap = np.maximum(cutoff - k, 1e-9 * cutoff)  # inside it, |k - p| < cutoff in every direction
    total = np.zeros_like(k)
    for low, high in ((0 * k, gap), (gap, cutoff + 0 * k)):
        p, dp = gauss_nodes(low, high, 64)
        mu, dmu = gauss_nodes(np.clip((k[..., None] ** 2 + p**2 - cutoff**2) / (2 * k[..., None] * p), -1, 1), 1.0, 2)
        angular = (dmu * _f2(k[..., None, None], p[..., None], mu)).sum(axis=-1)
        total += (dp * p**2 * power(p) * angular).sum(axis=-1)
    return total / np.pi**2


def sigma13_squared_cube(vectors: np.ndarray, power: Spectrum, cutoff: float) -> np.ndarray:
    """The same for a cube, where it depends on the direction of each of the (3, N) wave `vectors`.

    With W(k - p) = 1 on a box in p, every term of F2 is a power of k times the integral of a fixed function
    over that box. So tables of cumulative integrals serve all k.
    """
    from scipy.interpolate import RegularGridInterpolator

    edges = np.linspace(-cutoff, cutoff, 129)
    centres = np.meshgrid(*[(edges[1:] + edges[:-1]) / 2] * 3, indexing="ij", sparse=True)
    p2 = sum(component**2 for component in centres)
    measure = 4 * power(np.sqrt(p2)) * ((edges[1] - edges[0]) / (2 * np.pi)) ** 3
    k = np.abs(vectors)  # by symmetry; p_i then runs from k_i - cutoff to cutoff
    k2 = (k**2).sum(axis=0)

    def integral(integrand: np.ndarray) -> np.ndarray:
        table = np.pad(np.flip(np.flip(integrand).cumsum(0).cumsum(1).cumsum(2)), (0, 1))
        return RegularGridInterpolator([edges] * 3, table, bounds_error=False, fill_value=None)((k - cutoff).T)

    total = 5 / 7 * integral(measure)
    for i in range(3):
        total -= k[i] / 2 * (integral(measure * centres[i] / p2) + integral(measure * centres[i]) / k2)
        for j in range(i + 1):
            total += (2 - (i == j)) * 2 / 7 * k[i] * k[j] / k2 * integral(measure * centres[i] * centres[j] / p2)
    return total


def counterterm(modes: ModeSet, power: Spectrum, cutoff: float, shape: str) -> np.ndarray:
    """Sigma^2_1-3 on each of `modes`."""
    if shape == "cube":
        return sigma13_squared_cube(modes.vectors, power, cutoff)
    return np.repeat(sigma13_squared(modes.shell_k, power, cutoff), modes.shell_sizes)
