"""Comoving distances and volumes in a flat universe, without radiation."""

import math

import numpy as np

from urfeld.cosmology.growth import hubble_rate
from urfeld.cosmology.parameters import Cosmology
from urfeld.errors import InputError

_LIGHT = 299792.458  # km/s
_SKY = 4 * math.pi * (180 / math.pi) ** 2  # square degrees


def comoving_distance(cosmology: Cosmology, redshift: float) -> float:
    """chi = int c dz / H [Mpc/h], integrated in ln(1 + z)."""
    nodes, weights = np.polynomial.legendre.leggauss(32)
    half = math.log1p(redshift) / 2
    return float(_LIGHT * half * weights @ [(1 + z) / hubble_rate(cosmology, z) for z in np.expm1(half * (nodes + 1))])


def shell_volume(cosmology: Cosmology, area: float, z_min: float, z_max: float) -> float:
    """The volume [(Mpc/h)^3] between two redshifts over an `area` in square degrees."""
    if not (0 < area <= math.ceil(_SKY) and 0 <= z_min < z_max <= 20):
        raise InputError(
            f"a shell of {area:g} square degrees from z = {z_min:g} to {z_max:g} is not possible. Give an area up "
            f"to {_SKY:,.0f} and increasing redshifts from 0 to 20."
        )
    near, far = (comoving_distance(cosmology, redshift) for redshift in (z_min, z_max))
    return 4 * math.pi / 3 * area / _SKY * (far**3 - near**3)
