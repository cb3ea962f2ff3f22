"""The IR-resummed one-loop terms of Pezzotta et al. (2024), Eqs. 15-19, 34 and 58."""

import functools
from typing import Any

import numpy as np

from urfeld.cosmology.linear import LinearPower
from urfeld.cosmology.parameters import Cosmology
from urfeld.cosmology.sampling import split_on_grid
from urfeld.errors import InputError, require_choice
from urfeld.interpolation.local import interpolation_matrix
from urfeld.spectrum.fftlog import Q_RANGE, Loops, loop_integrals, wavenumbers
from urfeld.spectrum.quadrature import loops_by_quadrature

BIAS_LOOPS = ("b1b2", "b1bG2", "b1bGamma3", "b2b2", "b2bG2", "bG2bG2")
TERMS = ("linear", "no_wiggle", "tree", "counterterm", "P22", "P13", "b1b1", *BIAS_LOOPS)
GRID_SIZE = 768

_SEPARATION_SCALE, _BAO_SCALE = 0.2, 110.0  # k_s [h/Mpc] and l_osc [Mpc/h] of Eq. 16
_LEAST_RANGE = (1.1e-3, 4.9)  # h/Mpc; the extended tails then change P_gg by under 1e-4
_POINTS_IN_A_DECADE = 95  # of the coarsest grid; a finer table gets one up to four times as fine


@functools.cache
def _damping_weights(size: int) -> np.ndarray:
    """Sigma^2 = weights . P_nw on the loops' grid (Eq. 16)."""
    from scipy.special import spherical_jn

    nodes, weights = np.polynomial.legendre.leggauss(48)
    q = _SEPARATION_SCALE * (nodes + 1) / 2
    kernel = 1 - spherical_jn(0, q * _BAO_SCALE) + 2 * spherical_jn(2, q * _BAO_SCALE)
    at_nodes = interpolation_matrix(np.log(wavenumbers(size)), np.log(q))
    return weights * kernel * _SEPARATION_SCALE / (12 * np.pi**2) @ at_nodes


def _leading_terms(linear: Any, no_wiggle: Any) -> tuple[Any, list[Any]]:
    """P_LO of Eq. 15, and the first four `TERMS`."""
    size = linear.shape[-1]
    k_squared = wavenumbers(size) ** 2
    exponent = (no_wiggle @ _damping_weights(size))[..., None] * k_squared
    wiggles = linear.__array_namespace__().exp(-exponent) * (linear - no_wiggle)
    leading = no_wiggle + wiggles
    return leading, [linear, no_wiggle, leading + exponent * wiggles, -2 * k_squared * leading]


def _loop_terms(loops: Loops) -> list[Any]:
    return [loops.P22 + loops.infrared, loops.P13 - loops.infrared, loops.P22 + loops.P13, *loops[3:]]


def resummed_terms(linear: Any, no_wiggle: Any) -> dict[str, Any]:
    """Every term, from spectra (..., size) on `wavenumbers(size)`. NumPy or JAX."""
    leading, terms = _leading_terms(linear, no_wiggle)
    return dict(zip(TERMS, terms + _loop_terms(loop_integrals(leading)), strict=True))


def checked_wavenumbers(k: Any) -> np.ndarray:
    k = np.atleast_1d(np.asarray(k, float))
    if k.ndim != 1 or not len(k) or not np.all((k >= Q_RANGE[0] * 0.999) & (k <= Q_RANGE[1] * 1.001)):
        raise InputError(f"the model needs a list of k from {Q_RANGE[0]:g} to {Q_RANGE[1]:g} h/Mpc; check the k given.")
    return k


class OneLoop:
    """Prepares the terms at `k_out` of any linear spectrum tabulated at `k_linear`, both in h/Mpc.

    The `cosmology` only sets the smooth template. `wiggles` is "gaussian", "sine", "b-spline", or "none" for no
    resummation. `loops="quadrature"` integrates the kernels directly: an independent check, 0.1 s for each k.
    """

    def __init__(
        self, k_linear: Any, k_out: Any, cosmology: Cosmology, *, wiggles: str = "gaussian", loops: str = "fftlog"
    ) -> None:
        require_choice("loop method", loops, ("fftlog", "quadrature"))
        self.k_linear = LinearPower(k_linear, np.ones(np.shape(k_linear))).k
        if self.k_linear[0] > _LEAST_RANGE[0] or self.k_linear[-1] < _LEAST_RANGE[1]:
            raise InputError(
                f"the linear spectrum covers {self.k_linear[0]:.3g} <= k <= {self.k_linear[-1]:.3g} h/Mpc, which is "
                "too short for the loop integrals. Give one from 1e-4 to 10 h/Mpc (1e-3 to 5 at the least)."
            )
        self.k, self.loops = checked_wavenumbers(k_out), loops
        around_wiggles = np.count_nonzero((self.k_linear > 0.1) & (self.k_linear < 1))
        self._grid = wavenumbers(GRID_SIZE * int(np.clip(round(around_wiggles / _POINTS_IN_A_DECADE), 1, 4)))
        self._split = split_on_grid(self.k_linear, self._grid, cosmology, wiggles)
        self._output = interpolation_matrix(np.log(self._grid), np.log(self.k))

    def terms(self, p_linear: Any) -> dict[str, np.ndarray]:
        """Each term at `k_out` in (Mpc/h)^3, for the linear spectrum at the redshift wanted.

        "b1b1" (the matter loop, "P22" + "P13"), "b1b2", "b1bG2", "b1bGamma3", "b2b2", "b2bG2" and "bG2bG2" multiply
        those biases in Eq. 58. "tree" is the bracket after b1^2 in Eq. 34, and "counterterm" is -2 k^2 P_LO.
        "linear" and "no_wiggle" are the spectrum and its smooth part.
        """
        power = np.asarray(p_linear, float)
        if power.shape != self.k_linear.shape or not 0 < power.min() <= power.max() < np.inf:
            LinearPower(self.k_linear, power)  # says what is wrong
        if self.loops == "fftlog":
            rows = (self._output @ np.array(list(resummed_terms(*self._split(power)).values())).T).T
        else:
            leading, terms = _leading_terms(*self._split(power))
            loops = loops_by_quadrature(LinearPower(self._grid, leading), self.k)
            rows = [self._output @ term for term in terms] + _loop_terms(loops)
        return dict(zip(TERMS, rows, strict=True))
