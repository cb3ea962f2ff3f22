"""The IR-resummed one-loop terms of Pezzotta et al. (2024), Eqs. 15-19, 34 and 58."""

from typing import Any

import numpy as np

from urfeld.cosmology.linear import LinearPower
from urfeld.cosmology.parameters import Cosmology
from urfeld.cosmology.sampling import split_on_grid
from urfeld.errors import InputError, require_choice
from urfeld.interpolation.local import interpolation_matrix
from urfeld.spectrum import multipoles
from urfeld.spectrum.fftlog import Q_RANGE, wavenumbers
from urfeld.spectrum.quadrature import loops_by_quadrature
from urfeld.spectrum.resummation import SCHEMES, TERMS, leading_terms, loop_terms, resummed_terms

GRID_SIZE = 768

_LEAST_RANGE = (1.1e-3, 4.9)  # h/Mpc; the extended tails then change P_gg by under 1e-4
_POINTS_IN_A_DECADE = 95  # of the coarsest grid; a finer table gets one up to four times as fine


def checked_wavenumbers(k: Any) -> np.ndarray:
    k = np.atleast_1d(np.asarray(k, float))
    if k.ndim != 1 or not len(k) or not np.all((k >= Q_RANGE[0] * 0.999) & (k <= Q_RANGE[1] * 1.001)):
        raise InputError(f"the model needs a list of k from {Q_RANGE[0]:g} to {Q_RANGE[1]:g} h/Mpc; check the k given.")
    return k


class OneLoop:
    """The IR-resummed one-loop model of Pezzotta et al. (2024), Eqs. 34 and 58.

    It prepares the terms at `k_out` of any linear spectrum [(Mpc/h)^3] tabulated at `k_linear`, both in h/Mpc.
    The `cosmology` only sets the smooth template. `wiggles` is "gaussian", "sine", "b-spline", or "none" for no
    resummation. `loops="quadrature"` integrates the kernels directly: an independent check, 0.1 s for each k.
    `resummation` damps the wiggles "inside" the loops, as Eq. 34 and by default `terms` do, or "outside" them, as by
    default the `multipoles` do.
    """

    def __init__(
        self,
        k_linear: Any,
        k_out: Any,
        cosmology: Cosmology,
        *,
        wiggles: str = "gaussian",
        loops: str = "fftlog",
        resummation: str | None = None,
    ) -> None:
        require_choice("loop method", loops, ("fftlog", "quadrature"))
        require_choice("resummation", resummation or "inside", SCHEMES[: 2 if loops == "fftlog" else 1])
        self.resummation = resummation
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

    def split(self, p_linear: Any) -> tuple[np.ndarray, np.ndarray]:
        """The spectrum and its smooth part on the loops' grid."""
        power = np.asarray(p_linear, float)
        if power.shape != self.k_linear.shape or not 0 < power.min() <= power.max() < np.inf:
            LinearPower(self.k_linear, power)  # says what is wrong
        return self._split(power)

    def terms(self, p_linear: Any) -> dict[str, np.ndarray]:
        """Each term at `k_out` in (Mpc/h)^3, for the linear spectrum at the redshift wanted.

        "b1b1" (the matter loop, "P22" + "P13"), "b1b2", "b1bG2", "b1bGamma3", "b2b2", "b2bG2" and "bG2bG2" multiply
        those biases in Eq. 58. "tree" is the bracket after b1^2 in Eq. 34, and "counterterm" is -2 k^2 P_LO.
        "linear" and "no_wiggle" are the spectrum and its smooth part.
        """
        if self.loops == "fftlog":
            terms = resummed_terms(*self.split(p_linear), self.resummation or "inside")
            columns = np.empty((len(self._grid), len(terms)))
            for index, term in enumerate(terms.values()):
                columns[:, index] = term
            rows = (self._output @ columns).T
        else:
            leading, _, first = leading_terms(*self.split(p_linear))
            loops = loops_by_quadrature(LinearPower(self._grid, leading), self.k)
            rows = [self._output @ term for term in first] + loop_terms(loops)
        return dict(zip(TERMS, rows, strict=True))

    def multipoles(self, p_linear: Any, f: float, along: float = 1.0, across: float = 1.0) -> dict[str, np.ndarray]:
        """Each term's multipoles 0, 2 and 4 at `k_out`, as (3, k), for the growth rate `f`. See `multipole_power`.

        `along` and `across` the line of sight, true lengths are so many times those that the data assume.
        """
        if self.loops != "fftlog" or not (0 <= f <= 3 and 0.5 <= min(along, across) <= max(along, across) <= 2):
            raise InputError("the multipoles need loops = 'fftlog', f from 0 to 3, and stretches from 0.5 to 2.")
        spectra, background = np.array(self.split(p_linear))[:, None], np.array([[f, along, across]])
        table = multipoles.multipole_terms(spectra[0], spectra[1], background, self.k, self.resummation or "outside")
        return dict(zip(multipoles.TERMS, table[0], strict=True))
