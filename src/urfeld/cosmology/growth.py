"""Linear growth, on the background that N-body codes use: matter and dark energy, no radiation.

D'' + (2 + dlnH/dlna) D' = (3/2) Omega_cb(a) D, with ' = d/dlna. The second-order growth E has E - D^2 in place of
D on the right. Neutrinos count in the expansion and do not cluster, as holds below their free-streaming length.
"""

import functools
import math
from typing import Any

import numpy as np

from urfeld.cosmology.parameters import Cosmology
from urfeld.errors import InputError

_FIRST_A = 1e-6
_REDSHIFTS = (-0.1, 1e4)  # simulations' last outputs can lie a little past a = 1


@functools.lru_cache(maxsize=64)
def _solution(cosmology: Cosmology) -> Any:
    """ln D, f = dlnD/dlna, E / D^2 and E' / D^2 as functions of ln a."""
    from scipy.integrate import solve_ivp

    clustering = cosmology.Omega_cb / cosmology.Omega_m

    def slopes(log_a: float, state: np.ndarray) -> tuple[float, ...]:
        a, (_, f, e, g) = math.exp(log_a), state
        matter = 1 / (1 + cosmology.dark_energy_density(a) * a**3 / cosmology.Omega_m)
        w = cosmology.w0 + cosmology.wa * (1 - a)
        pull, drag = 1.5 * clustering * matter, 0.5 - 1.5 * w * (1 - matter)
        return f, pull - f * (f + drag), g - 2 * f * e, pull * (e - 1) - g * (2 * f + drag)

    early_rate = (math.sqrt(1 + 24 * clustering) - 1) / 4
    early_e = 1.5 * clustering / (1.5 * clustering - early_rate * (4 * early_rate + 1))
    start, span = (0.0, early_rate, early_e, 2 * early_rate * early_e), (math.log(_FIRST_A), -math.log1p(_REDSHIFTS[0]))
    return solve_ivp(slopes, span, start, "DOP853", dense_output=True, rtol=1e-10, atol=1e-12).sol


def checked_log_a(redshift: Any) -> np.ndarray:
    values = np.asarray(redshift, float)
    if not np.all((values >= _REDSHIFTS[0]) & (values <= _REDSHIFTS[1])):
        raise InputError(f"the redshift is {redshift}; give one from {_REDSHIFTS[0]:g} to {_REDSHIFTS[1]:g}.")
    return -np.log1p(values)


def growth_factor(cosmology: Cosmology, redshift: Any) -> Any:
    """D(z) / D(0), for a redshift or a 1-D array of them.

    D'' + (2 + dlnH/dlna) D' = (3/2) Omega_cb(a) D, with ' = d/dlna, in a universe without radiation.
    """
    solution = _solution(cosmology)
    return np.exp(solution(checked_log_a(redshift))[0] - solution(0.0)[0])


def log_growth_since_matter_era(cosmology: Cosmology, redshift: float) -> float:
    """ln D(z), with D = 1 at one early time for every cosmology."""
    return float(_solution(cosmology)(checked_log_a(redshift))[0])


def growth_rate(cosmology: Cosmology, redshift: Any) -> Any:
    """f = dlnD/dlna, for a redshift or a 1-D array of them."""
    return _solution(cosmology)(checked_log_a(redshift))[1]


def second_order_growth(cosmology: Cosmology, growth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """E and dE/dD where the growth factor is `growth`. In a matter universe E = -3/7 D^2."""
    solution, log_a = (
        _solution(cosmology),
        np.linspace(checked_log_a(_REDSHIFTS[1]), checked_log_a(_REDSHIFTS[0]), 4001),
    )
    _, f, e, g = solution(np.interp(np.log(growth), solution(log_a)[0] - solution(0.0)[0], log_a))
    return e * growth**2, g * growth / f


def hubble_rate(cosmology: Cosmology, redshift: Any) -> Any:
    """H [km/s per Mpc/h], for a redshift or an array of them."""
    return 100 * (cosmology.Omega_m * (1 + redshift) ** 3 + cosmology.dark_energy_density(1 / (1 + redshift))) ** 0.5
