"""The loop integrals of Pezzotta et al. (2024), Eqs. 59-67, by FFTLog on a fixed range of k. NumPy or JAX.

P(q) is a sum of power laws q^(-2 nu), for which each integral is known (Simonović et al. 2018). For two of them it
factorises as u(nu1) u(nu2) v(nu1 + nu2), so a term is a convolution: a square between two FFTs. Five u serve all.

The sum repeats P along ln q, scaled, and is continued past some divergences. What that adds or drops is a known
multiple of sigma_v^2 k^2 P or of the integral of P^2, and is put right here. So the grid needs no padding.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

Q_RANGE = (1e-5, 100.0)  # h/Mpc: the limits of every loop integral

_GRID_RANGE = (3e-6, 400.0)
_TILT = -1.25  # the real part of -2 nu: halfway between the poles at -3/2 and -1
_EDGE_WIDTH = 0.25  # in ln q
_TAIL_SLOPE = -1.75  # of q P(q) at the upper limit
_UV_13, _UV_GAMMA3 = -61 / 105, -128 / 35  # the limits of these terms for q >> k, over sigma_v^2 k^2 P


class Loops(NamedTuple):
    """Each in (Mpc/h)^3. `P22` and `P13` lack `infrared`, which adds to the first and cancels in the second."""

    P22: Any
    P13: Any
    infrared: Any
    b1b2: Any
    b1bG2: Any
    b1bGamma3: Any
    b2b2: Any
    b2bG2: Any
    bG2bG2: Any
    transverse: Any = None
    """Of redshift space: the pairs' (1 - cos^2) (q / p - p / q)^2 / 4. It too lacks `infrared`."""


class _Tables(NamedTuple):
    k_squared: np.ndarray
    untilt: np.ndarray
    moments: np.ndarray
    single: np.ndarray
    pair: np.ndarray
    propagator: np.ndarray
    pair_scale: np.ndarray
    propagator_scale: np.ndarray
    copies: float
    """sigma_v^2 of all the copies of P at higher q, over that of P."""
    constants: float
    """The same for the constant that b2b2 tends to."""


@functools.cache
def wavenumbers(size: int) -> np.ndarray:
    """The grid of `size` points [h/Mpc]."""
    return np.geomspace(*_GRID_RANGE, size)


def places_of(k: np.ndarray, size: int) -> np.ndarray:
    """Of `k` on that grid, counted in its steps."""
    return np.log(k / _GRID_RANGE[0]) * ((size - 1) / math.log(_GRID_RANGE[1] / _GRID_RANGE[0]))


@functools.cache
def _tables(size: int) -> _Tables:
    from scipy.special import erfc, loggamma

    k = wavenumbers(size)
    step = math.log(k[1] / k[0])
    # Smooth edges. The upper one is moved so that it keeps as much of sigma_v^2 as a sharp one.
    upper = math.log(Q_RANGE[1]) - _TAIL_SLOPE * _EDGE_WIDTH**2 / 2
    below, above = math.log(Q_RANGE[0]) - np.log(k), np.log(k) - upper
    window = erfc(below / _EDGE_WIDTH / math.sqrt(2)) * erfc(above / _EDGE_WIDTH / math.sqrt(2)) / 4

    frequency = 2 * np.pi * np.fft.rfftfreq(size, step)
    fade = np.exp(-36 * (frequency / frequency[-1]) ** 24)
    nu = -(_TILT + 1j * frequency) / 2
    total = nu - _TILT / 2  # nu1 + nu2
    # int_q q^(-2 nu1) |k - q|^(-2 nu2) = k^(3 - 2 total) g(nu1) g(nu2) g(3 - total) / (8 pi^(3/2))
    g, g_total = (np.exp(loggamma(1.5 - value) - loggamma(value)) for value in (nu, 3 - total))
    divisors = [1, nu, nu * (1 + nu), (1 + nu) * (0.5 - nu), nu * (1 + nu) * (0.5 - nu)]
    second, fourth = 3 - 2 * total, (3 - 2 * total) * (1 - 2 * total)
    pair = [
        fourth * (98 * total**2 - 14 * total + 36) / 784,  # P22, with the next
        fourth * (58 + 3 * total - 91 * total**2) / 784,
        second * (4 - 7 * total) / 14,  # b1b2
        -fourth * (6 + 7 * total) / 14,  # the mode coupling of b1bG2
        0.5 + 0 * total,  # b2b2
        second,  # b2bG2
        fourth,  # bG2bG2
        -fourth * total / 4,  # transverse, with the next
        fourth * (1 + total) * (2 - 3 * total + 2 * total**2) / 32,
    ]
    common = np.tan(np.pi * nu) / (28 * np.pi * (nu + 1) * nu * (nu - 1) * (nu - 2) * (nu - 3))
    return _Tables(
        k**2,
        window * k**-_TILT,
        # sigma_v^2 = int P dq / (6 pi^2), and int_q P^2, from the untilted P and its square
        np.stack([k ** (1 + _TILT) / (6 * np.pi**2), k ** (3 + 2 * _TILT) / (2 * np.pi**2)]) * step,
        np.array([fade * g / divisor for divisor in divisors]),
        np.array(pair) * fade * g_total / (8 * np.pi**1.5),
        np.array([(1 + 9 * nu) / 4 * common, -12 * common]) * fade,
        k ** (3 + 2 * _TILT),
        k ** (3 + _TILT),
        1 / math.expm1(-(1 + _TILT) * size * step),
        1 / math.expm1((3 + 2 * _TILT) * size * step),
    )


_SQUARE_OF_PAIR = np.array([3, 4, 1, 2, 0, 1, 2])
_ISOTROPIC = len(_SQUARE_OF_PAIR)


def loop_integrals(power: Any, transverse: bool = False) -> Loops:
    """The loops of `power` (..., size), a spectrum on `wavenumbers(size)`."""
    xp, size = power.__array_namespace__(), power.shape[-1]
    tables = _tables(size)
    untilted = power * tables.untilt
    series = xp.fft.rfft(untilted)[..., None, :]
    squares = xp.fft.rfft(xp.fft.irfft(series * tables.single, size) ** 2)
    pairs = squares.take(_SQUARE_OF_PAIR, axis=-2) * tables.pair[:_ISOTROPIC]
    spectra = [pairs[..., :1, :] + pairs[..., 1:2, :], pairs[..., 2:, :], series * tables.propagator]
    if transverse:
        spectra.append((squares[..., 3:, :] * tables.pair[_ISOTROPIC:]).sum(axis=-2, keepdims=True))
    sums = xp.fft.irfft(xp.concat(spectra, axis=-2), size)
    sums = sums.transpose(-2, *range(power.ndim - 1), -1)
    P22, b1b2, coupling, b2b2, b2bG2, bG2bG2 = sums[:6] * tables.pair_scale
    P13, b1bGamma3 = sums[6:8] * (tables.propagator_scale * power)
    infrared = (untilted @ tables.moments[0])[..., None] * tables.k_squared * power
    b1bGamma3 = b1bGamma3 - tables.copies * _UV_GAMMA3 * infrared
    return Loops(
        P22=P22 + tables.copies * infrared,
        P13=P13 - tables.copies * (1 + _UV_13) * infrared,
        infrared=infrared,
        b1b2=b1b2,
        b1bG2=coupling + 2.5 * b1bGamma3,  # Eq. 66 holds for the propagator part
        b1bGamma3=b1bGamma3,
        b2b2=b2b2 + tables.constants / 2 * (untilted**2 @ tables.moments[1])[..., None],
        b2bG2=b2bG2,
        bG2bG2=bG2bG2,
        transverse=sums[8] * tables.pair_scale + tables.copies * infrared if transverse else None,
    )
