"""The loop integrals by direct quadrature of the kernels. It shares no formula with the FFTLog, which it checks."""

import itertools
import math
from collections.abc import Callable

import numpy as np

from urfeld.interpolation.gauss import gauss_nodes
from urfeld.spectrum.fftlog import Q_RANGE, Loops
from urfeld.spectrum.kernels import density_and_velocity, galileon

Spectrum = Callable[[np.ndarray], np.ndarray]

_PANEL = 0.08  # in ln q


def _panels(edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Legendre nodes and weights between successive `edges`, along their last axis."""
    nodes, weights = gauss_nodes(edges[..., :-1], edges[..., 1:], 8)
    return nodes.reshape(*edges.shape[:-1], -1), weights.reshape(*edges.shape[:-1], -1)


def _radial(k: float) -> tuple[np.ndarray, np.ndarray]:
    """q, and its weights for int q^2 dq / (2 pi^2). Panels end where the angular integrals have kinks."""
    breaks = np.log(np.unique(np.clip([*Q_RANGE, k / 2, k], *Q_RANGE)))
    parts = [np.linspace(low, high, math.ceil((high - low) / _PANEL) + 1) for low, high in itertools.pairwise(breaks)]
    log_q, weights = _panels(np.unique(np.concatenate(parts)))
    return np.exp(log_q)[:, None], (weights * np.exp(3 * log_q) / (2 * np.pi**2))[:, None]


def _triangles(k: float, q: np.ndarray, least: np.ndarray, most: np.ndarray, panels: int) -> tuple[np.ndarray, ...]:
    """The vectors q and k - q, p = |k - q| from `least` to `most`, and the weights of the average over directions."""
    log_p, weights = _panels(np.linspace(np.log(least[:, 0]), np.log(most[:, 0]), panels + 1, axis=-1))
    p = np.exp(log_p)
    along = (k**2 + (q - p) * (q + p)) / (2 * k)
    across = np.sqrt(np.maximum((q - along) * (q + along), 0))
    return np.stack([along, across]), np.stack([k - along, -across]), p, weights * p**2 / (2 * k * q)


def _at_one_k(power: Spectrum, k: float) -> Loops:
    q, radial = _radial(k)
    # Mode coupling: twice the half with p > q, which holds no singular point.
    first, second, p, angular = _triangles(k, q, np.maximum(q, abs(k - q)), k + q, 24)
    pairs = 2 * radial * angular * power(q) * power(p)
    F2, S = density_and_velocity(first, second)[0], galileon(first, second)

    # Propagators. F3(q, -q, k) is even in q, so it too needs only one half of the directions.
    k_vector, singles = np.array([k, 0.0])[:, None, None], power(np.array(k)) * radial * power(q)
    first, _, _, angular = _triangles(k, q, abs(k - q), np.hypot(k, q), 3)
    cubic = 2 * singles * angular * density_and_velocity(first, -first, k_vector)[0]
    first, second, _, angular = _triangles(k, q, abs(k - q), k + q, 4)
    F2_k, G2_k = density_and_velocity(k_vector, -first)
    tidal = singles * angular * galileon(second, first)
    infrared = k**2 * (singles / q**2).sum() / 3
    return Loops(
        P22=2 * (pairs * F2**2).sum() - infrared,
        P13=6 * cubic.sum() + infrared,
        infrared=infrared,
        b1b2=2 * (pairs * F2).sum(),
        b1bG2=4 * (pairs * F2 * S).sum() + 8 * (tidal * F2_k).sum(),
        b1bGamma3=8 * (tidal * (F2_k - G2_k)).sum(),
        b2b2=(pairs.sum() - (radial * power(q) ** 2).sum()) / 2,
        b2bG2=2 * (pairs * S).sum(),
        bG2bG2=2 * (pairs * S**2).sum(),
        transverse=-(pairs * S * (q / p - p / q) ** 2).sum() / 4 - infrared,
    )


def loops_by_quadrature(power: Spectrum, k: np.ndarray) -> Loops:
    """The loops of the spectrum `power` at each of `k` [h/Mpc]."""
    return Loops(*np.array([_at_one_k(power, value) for value in k.tolist()], float).T)
