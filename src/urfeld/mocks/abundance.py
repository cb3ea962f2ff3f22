"""Published fits to the abundance and the bias of halos."""

import numpy as np

from urfeld.bias.relations import DELTA_C
from urfeld.cosmology.linear import LinearPower
from urfeld.measure.catalogue import CRITICAL_DENSITY

_LOG_MASSES = np.linspace(5, 17, 121)


def _log_sigma(mass: np.ndarray, power: LinearPower, Omega_cb: float) -> tuple[np.ndarray, np.ndarray]:
    """ln sigma(M), and its slope in log10 M."""
    from scipy.interpolate import CubicSpline

    radii = np.cbrt(3 * 10**_LOG_MASSES / (4 * np.pi * CRITICAL_DENSITY * Omega_cb))
    spline = CubicSpline(_LOG_MASSES, np.log([power.sigma(radius) for radius in radii]))
    log_mass = np.log10(np.clip(mass, 1e5, 1e17))
    return spline(log_mass), spline(log_mass, 1)


def watson_density(edges: np.ndarray, power: LinearPower, Omega_cb: float) -> np.ndarray:
    """Friends-of-friends halos per (Mpc/h)^3 between `edges` [Msun/h] at the time of `power` (Watson et al. 2013)."""
    mass = np.geomspace(edges[:-1], edges[1:], 33)
    log_sigma, slope = _log_sigma(mass, power, Omega_cb)
    sigma = np.exp(log_sigma)
    multiplicity = 0.282 * ((1.406 / sigma) ** 2.163 + 1) * np.exp(-1.210 / sigma**2)
    return np.trapezoid(multiplicity * CRITICAL_DENSITY * Omega_cb / mass * -slope, np.log10(mass), axis=0)


def tinker_bias(mass: np.ndarray, power: LinearPower, Omega_cb: float) -> np.ndarray:
    """The linear bias at 200 times the mean density (Tinker et al. 2010, Eq. 6)."""
    nu, y = DELTA_C / np.exp(_log_sigma(mass, power, Omega_cb)[0]), np.log10(200)
    fade, a = np.exp(-((4 / y) ** 4)), 0.44 * y - 0.88
    return (
        1
        - (1 + 0.24 * y * fade) * nu**a / (nu**a + DELTA_C**a)
        + 0.183 * nu**1.5
        + (0.019 + 0.107 * y + 0.19 * fade) * nu**2.4
    )
