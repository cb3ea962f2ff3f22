"""What a catalogue's format says of itself: its columns, its units and its box."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from urfeld.errors import InputError, suggest
from urfeld.io.tables import Table

_LENGTH = re.compile(r"(h\^?\{?-1\}?)?\*?([km]pc)([/_]h|/littleh|(?:little)?h\^?-1)?")
_MASS = re.compile(r"(?:1e\+?(\d+)|10\^\{?(\d+)\}?)?\*?(h\^?\{?-1\}?)?(?:m_?sun|m_?sol\w*?|solmass)([/_]h|/littleh)?")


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


def is_length(unit: str) -> bool:
    return bool(_LENGTH.fullmatch(unit.lower().replace(" ", "")))


def length_in_mpc_over_h(unit: str, box: float | None, h: float | None) -> float:
    """The length of `unit`: "box", or a spelling of Mpc or kpc, with or without h."""
    if unit.lower() == "box":
        if box is None:
            raise InputError("positions in units of the box need its size. Give the box in Mpc/h.")
        return box
    if not (found := _LENGTH.fullmatch(unit.lower().replace(" ", ""))):
        raise InputError(f"unknown length unit '{unit}'. {suggest(unit, ['Mpc/h', 'kpc/h', 'Mpc', 'kpc', 'box'])}")
    if not (found[1] or found[3] or h):
        raise InputError(
            f"lengths in {unit} need the Hubble parameter; give h. If they are in {unit}/h, set length_unit."
        )
    return (1e-3 if found[2] == "kpc" else 1.0) * (1.0 if found[1] or found[3] else h or 1.0)


def mass_in_msun_over_h(unit: str, h: float | None) -> float | None:
    """The mass of `unit`, such as "1e10 Msun/h"; 1 if it is no unit of mass. None if it needs an h that is unknown."""
    if not (found := _MASS.fullmatch(unit.lower().replace(" ", ""))):
        return 1.0
    per_h = 1.0 if found[3] or found[4] else h
    return per_h and per_h * 10.0 ** int(found[1] or found[2] or 0)
