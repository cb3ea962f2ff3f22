"""The assignment windows: B-splines that cover 1 to 4 nodes along each axis.

The weights are plain arithmetic, so that Numba compiles them and JAX traces them.
"""

from typing import Any

import numpy as np

from urfeld.errors import require_choice

_SUPPORT = {"ngp": 1, "cic": 2, "tsc": 3, "pcs": 4}


def support_of(window: str) -> int:
    """The number of nodes that a particle touches along each axis."""
    require_choice("window", str(window).lower(), _SUPPORT)
    return _SUPPORT[window.lower()]


def stencil_offset(support: int) -> float:
    """A particle at x [cells] first touches node floor(x + offset); t is the fractional part."""
    return 1 - support / 2


def spline_weights(support: int, t: Any) -> tuple[Any, Any, Any, Any]:
    """The weights of successive nodes for 0 <= t < 1, padded with zeros to four."""
    zero = t - t  # carries the shape and precision of t, and its NaNs
    s = 1 - t
    if support == 0:
        return zero, zero, zero, zero
    if support == 1:
        return 1 + zero, zero, zero, zero
    if support == 2:
        return s, t, zero, zero
    if support == 3:
        return 0.5 * s * s, 0.5 + s * t, 0.5 * t * t, zero
    return s * s * s * (1 / 6), 2 / 3 - t * t * (1 - 0.5 * t), 2 / 3 - s * s * (1 - 0.5 * s), t * t * t * (1 / 6)


def spline_slopes(support: int, t: Any) -> tuple[Any, Any, Any, Any]:
    """d(weights)/dt: the differences of the next narrower spline."""
    a, b, c, _ = spline_weights(support - 1, t)
    return -a, a - b, b - c, c


def window_transform(index: np.ndarray, n: int, window: str) -> np.ndarray:
    """One axis' factor of W(k) = prod_i sinc(pi n_i / n)^support, at integer wave numbers `index`."""
    return np.sinc(index / n) ** support_of(window)
