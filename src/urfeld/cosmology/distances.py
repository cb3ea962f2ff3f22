"""Comoving distances and volumes in a flat universe, without radiation."""

import math
from typing import Any

import numpy as np

from urfeld.cosmology.growth import checked_log_a, hubble_rate
from urfeld.cosmology.parameters import Cosmology
from urfeld.errors import InputError
from urfeld.interpolation.gauss import gauss_nodes

_LIGHT = 299792.458  # km/s
_SKY = 4 * math.pi * (180 / math.pi) ** 2  # square degrees


def comoving_distance(cosmology: Cosmology, redshift: Any) -> Any:
    """chi = int c dz / H [Mpc/h], for a redshift or an array of them. It is integrated in ln(1 + z)."""
    end, total = -checked_log_a(redshift), 0.0
    for node, weight in zip(*gauss_nodes(0, 1, 32), strict=True):  # one at a time, for the redshifts of a catalogue
        z = np.expm1(node * end)
        total = total + weight * (1 + z) / hubble_rate(cosmology, z)
    return _LIGHT * end * total


def shell_volume(cosmology: Cosmology, area: float, z_min: float, z_max: float) -> float:
    """The volume [(Mpc/h)^3] between two redshifts over an `area` in square degrees."""
    if not (0 < area <= math.ceil(_SKY) and 0 <= z_min < z_max <= 20):
        raise InputError(
            f"a shell of {area:g} square degrees from z = {z_min:g} to {z_max:g} is not possible. Give an area up "
            f"to {_SKY:,.0f} and increasing redshifts from 0 to 20."
        )
    near, far = (comoving_distance(cosmology, redshift) for redshift in (z_min, z_max))
    return float(4 * math.pi / 3 * area / _SKY * (far**3 - near**3))
