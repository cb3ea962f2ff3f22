"""The primordial potential, in which non-Gaussianity is local: Phi = phi + f_NL (phi^2 - <phi^2>).

phi is Bardeen's potential in the matter era, 3/5 of the curvature, so f_NL is that of the CMB.
"""

from typing import Any

import numpy as np

from urfeld.cosmology.foreign import PIVOT
from urfeld.cosmology.linear import LinearPower, linear_power
from urfeld.cosmology.parameters import Cosmology


def potential_power(k: Any, A_s: Any, n_s: Any, h: Any) -> Any:
    """P_phi [(Mpc/h)^3] at `k` [h/Mpc]."""
    return 9 / 25 * 2 * np.pi**2 / k**3 * A_s * (k * h / PIVOT) ** (n_s - 1)


def density_per_potential(cosmology: Cosmology, k: np.ndarray) -> np.ndarray:
    """M(k) = delta / phi of the linear density at z = 0, for k > 0. It does not depend on the amplitude."""
    unit = cosmology.changed(A_s=2e-9, sigma8=None)
    table = linear_power(unit)
    return LinearPower(table.k, np.sqrt(table.power / potential_power(table.k, unit.A_s, unit.n_s, unit.h)))(k)
