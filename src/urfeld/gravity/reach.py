"""How far particles move, which sets the halo that devices exchange."""

import os

import numpy as np

from urfeld.cosmology.linear import LinearPower
from urfeld.errors import InputError

_SIGMAS = 8.5  # the largest of 10^10 normal variables is 6.5; the rest is for the higher orders


def halo_for(power: LinearPower, amplitude: float = 1.0) -> float:
    """In Mpc/h, for `amplitude` times a field of this `power`. URFELD_HALO replaces it."""
    if given := os.environ.get("URFELD_HALO"):
        try:
            return float(given)
        except ValueError as error:
            raise InputError(f"URFELD_HALO is {given!r}. Give a number of Mpc/h.") from error
    k = np.geomspace(1e-4, 10, 500)
    return float(np.ceil(_SIGMAS * amplitude * np.sqrt(np.trapezoid(power(k), k) / (6 * np.pi**2))))
