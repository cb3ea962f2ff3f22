"""The split of a linear spectrum into a smooth part and the baryon wiggles (Pezzotta et al. 2024, App. C).

Every method smooths the ratio to the Eisenstein & Hu template, so it ignores the spectrum's amplitude.
"""

import math
from collections.abc import Callable

import numpy as np

from urfeld.cosmology.parameters import Cosmology
from urfeld.errors import require_choice

Smoother = Callable[[np.ndarray], np.ndarray]

_FILTER_WIDTH = 0.25 * math.log(10)  # lambda of Eq. 70, in ln k
_BUMP = (0.55, 2.2)  # the separations that the sine transform bridges, in sound horizons
_KNOT_SPACING = 1.0  # in ln k


def sound_horizon(cosmology: Cosmology) -> float:
    """At the drag epoch [Mpc/h], to 2 %: Eisenstein & Hu (1998), Eq. 26."""
    omega_m = cosmology.omega_c + cosmology.omega_b
    return cosmology.h * 44.5 * math.log(9.83 / omega_m) / math.sqrt(1 + 10 * cosmology.omega_b**0.75)


def smooth_template(k: np.ndarray, cosmology: Cosmology) -> np.ndarray:
    """k^n_s T_0^2, with the transfer function without wiggles of Eisenstein & Hu (1998), Eqs. 28-31."""
    omega_m = cosmology.omega_c + cosmology.omega_b
    baryons = cosmology.omega_b / omega_m
    alpha = 1 - 0.328 * math.log(431 * omega_m) * baryons + 0.38 * math.log(22.3 * omega_m) * baryons**2
    shape = omega_m / cosmology.h * (alpha + (1 - alpha) / (1 + (0.43 * k * sound_horizon(cosmology)) ** 4))
    q = k * (cosmology.T_cmb / 2.7) ** 2 / shape
    logarithm = np.log(2 * math.e + 1.8 * q)
    return k**cosmology.n_s * (logarithm / (logarithm + (14.2 + 731 / (1 + 62.5 * q)) * q**2)) ** 2


def _gaussian(log_k: np.ndarray) -> Smoother:
    """Eq. 70, as two filters of half the variance with a coarse grid between them."""
    coarse = np.arange(log_k[0], log_k[-1], _FILTER_WIDTH / 2)
    bell = np.exp(-np.minimum(((coarse[:, None] - log_k) / _FILTER_WIDTH) ** 2, 100))
    of_coarse, of_fine = bell.sum(axis=1), bell.sum(axis=0)
    return lambda ratio: (bell @ ratio / of_coarse) @ bell / of_fine


def _sine(log_x: np.ndarray) -> Smoother:
    """Hamann et al. (2010): bridge the acoustic bump in the even and in the odd terms of the sine transform."""
    from scipy.fft import dst, idst
    from scipy.interpolate import CubicSpline

    size, reach = 4096, 400.0  # x = k times the sound horizon
    x = (np.arange(size) + 0.5) * reach / size
    separation = np.pi * np.arange(1, size + 1) / reach
    bump = (separation > _BUMP[0]) & (separation < _BUMP[1])
    inside = np.exp(np.minimum(log_x, math.log(reach)))
    # The bump has a volume, which would leave an offset as k -> 0, far below the first wiggle.
    fade = np.exp(-((2 * inside / reach) ** 8)) * -np.expm1(-((inside / 2) ** 2))

    def smooth(ratio: np.ndarray) -> np.ndarray:
        logarithm = CubicSpline(log_x, np.log(ratio))(np.log(x))
        terms = dst(x * (logarithm - logarithm[-1]))
        wiggles = np.zeros(size)
        for parity in (np.arange(size) % 2 == 0, np.arange(size) % 2 == 1):
            bridge = CubicSpline(separation[parity & ~bump], (terms * separation**2)[parity & ~bump])
            wiggles[parity & bump] = terms[parity & bump] - (bridge(separation) / separation**2)[parity & bump]
        odd = CubicSpline(np.r_[0, x], np.r_[0, idst(wiggles)])
        return ratio * np.exp(-fade * odd(inside) / inside)

    return smooth


def _b_spline(log_x: np.ndarray) -> Smoother:
    """The least-squares cubic spline of ln(ratio), with knots too far apart to follow the wiggles."""
    from scipy.interpolate import BSpline

    knots = _KNOT_SPACING * np.arange(log_x[0] // _KNOT_SPACING - 3, log_x[-1] // _KNOT_SPACING + 5)
    basis = BSpline.design_matrix(log_x, knots, 3).toarray()
    projection = np.linalg.pinv(basis)
    return lambda ratio: np.exp(basis @ (projection @ np.log(ratio)))


_IN_SOUND_HORIZONS = {"sine": _sine, "b-spline": _b_spline}
SPLITS = ("gaussian", *_IN_SOUND_HORIZONS, "none")


def smoother(k: np.ndarray, cosmology: Cosmology, wiggles: str) -> Smoother:
    """The map from P / template to P_nw / template on `k` [h/Mpc], which is evenly spaced in ln k."""
    require_choice("wiggle split", wiggles, SPLITS)
    if wiggles == "none":
        return lambda ratio: ratio
    if wiggles == "gaussian":
        return _gaussian(np.log(k))
    return _IN_SOUND_HORIZONS[wiggles](np.log(k * sound_horizon(cosmology)))
