"""What a catalogue's format says of itself: its columns, its units and its box."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from urfeld.errors import InputError, suggest
from urfeld.io.files import GIVE_BOX
from urfeld.io.tables import Table

_PER_H = re.compile(r"[/_]h(?![a-z])|/?h\^?-1")
_FACTOR = re.compile(r"1e\+?(\d+)|10\^\+?(\d+)")
_LENGTHS = {"mpc": 1.0, "kpc": 1e-3, "gpc": 1e3, "cmpc": 1.0, "ckpc": 1e-3}
_SPEEDS = {"km/s": 1.0, "kms-1": 1.0, "kms^-1": 1.0, "m/s": 1e-3, "ms-1": 1e-3, "cm/s": 1e-5, "cms-1": 1e-5}


@dataclass(frozen=True)
class Layout:
    """`tables` hold the rows in turn, and `columns` names those that the format gives a role.

    `length`, `mass` and `velocity` are the stored units in Mpc/h, Msun/h and peculiar km/s. A `length` of None is the
    unit in the column's name, or else Mpc/h. `box` is in the stored unit of length.
    """

    format: str
    files: list[Path]
    tables: list[Table]
    columns: dict[str, str | int] = field(default_factory=dict)
    length: float | None = None
    mass: float = 1.0
    velocity: float | None = 1.0
    box: float | None = None
    redshift: float | None = None
    Omega_m: float | None = None
    h: float | None = None
    notes: tuple[str, ...] = ()


def _parsed(unit: str) -> tuple[float, str, bool]:
    """A unit's power of ten, its name, and whether it is over h."""
    plain = re.sub(r"[\s*{}()]|little|comoving|peculiar", "", unit.lower().replace("**", "^"))
    name, has_h = _PER_H.subn("", plain)
    factor = _FACTOR.match(name)
    return 10.0 ** int(factor[1] or factor[2]) if factor else 1.0, _FACTOR.sub("", name), bool(has_h)


def length_in_mpc_over_h(unit: str, box: float | None, h: float | None) -> float:
    """The length of `unit`: "box", or a spelling of Mpc, kpc or Gpc, with or without h."""
    factor, name, has_h = _parsed(unit)
    if name == "box":
        if box is None:
            raise InputError(f"positions in units of the box need its size. {GIVE_BOX}")
        return box
    if not name:  # such as "comoving"
        return 1.0
    if name not in _LENGTHS:
        raise InputError(f"unknown length unit '{unit}'. {suggest(unit, ['Mpc/h', 'kpc/h', 'Mpc', 'kpc', 'box'])}")
    if not (has_h or h):
        raise InputError(
            f"lengths in {unit} need the Hubble parameter; give h. If they are in {unit}/h, set length_unit."
        )
    return factor * _LENGTHS[name] * (1.0 if has_h else h or 1.0)


def mass_in_msun_over_h(unit: str, h: float | None) -> float | None:
    """The mass of `unit`, such as "1e10 Msun/h". None if it is unknown, or needs an h that is."""
    factor, name, has_h = _parsed(re.sub(r"(?i)^\s*(log(10)?|dex)", "", unit))
    if not name or name[0].isdigit():  # no unit, or a definition such as "(500c)"
        return factor
    per_h = 1.0 if has_h else h
    return per_h * factor if per_h and re.fullmatch(r"m_?\\?(sun|sol|solar|odot|o)|solmass|m☉", name) else None


def speed_in_km_per_s(unit: str | None) -> float | None:
    """None if the `unit` is unknown."""
    return 1.0 if unit is None else _SPEEDS.get(_parsed(unit)[1] or "km/s")
