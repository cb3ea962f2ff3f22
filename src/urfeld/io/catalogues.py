"""Catalogues from npy, HDF5 and text."""

from pathlib import Path

import numpy as np

from urfeld.errors import InputError, require_choice, require_positive, suggest
from urfeld.io.files import reading
from urfeld.io.tables import LENGTH_UNIT, Columns, Table, column_key, column_place, open_table
from urfeld.measure.catalogue import Catalogue

_VECTORS = ("position", "positions", "pos", "coordinates", "xyz")
_ALIASES = {
    axis: (axis, f"pos{axis}", f"{axis}pos", f"position{axis}", *(f"{vector}{index}" for vector in _VECTORS))
    for index, axis in enumerate("xyz")
} | {
    "mass": ("mass", "masses", "m", "halomass", "mhalo", "mvir", "m200b", "m200m", "m200c", "m200"),
    "log_mass": ("logmass", "log10mass", "log10m", "logm", "lgm"),
}


def _recognise(table: Table, role: str) -> int | None:
    places = [i for i, name in enumerate(table.names) if column_key(name) in _ALIASES[role]]
    exact = [i for i in places if column_key(table.names[i]) == role]
    places = exact if len(exact) == 1 else places
    if len(places) > 1 and role in "xyz":
        found = ", ".join(table.names[i] for i in places)
        raise InputError(f"{role} could be any of {found}. Choose with `dataset` or `columns`.")
    return places[0] if len(places) == 1 else None  # of several masses, none is guessed


def _roles(table: Table, columns: Columns) -> dict[str, int]:
    """The places of x, y, z, and of the mass or its logarithm where there is one."""
    columns = dict(columns)
    if "position" in columns:
        vector = columns.pop("position")
        columns |= {axis: vector + i if isinstance(vector, int) else f"{vector}:{i}" for i, axis in enumerate("xyz")}
    places = {role: column_place(table, column) for role, column in columns.items()}
    unnamed = {"x": 0, "y": 1, "z": 2} | ({"mass": 3} if len(table.names) == 4 and not columns else {})
    for role in _ALIASES:
        if role in places or (role not in "xyz" and places.keys() & {"mass", "log_mass"}):
            continue
        place = _recognise(table, role) if any(table.names) else unnamed.get(role)
        if place is not None and place < len(table.names):
            places[role] = place
        elif role in "xyz":
            found = ", ".join(filter(None, table.names)) or f"{len(table.names)} unnamed ones"
            raise InputError(
                f"no column holds {role}; it has {found}. Give a table of positions, or name them in `columns`."
            )
    return places


def _in_mpc_over_h(unit: str, box: float, h: float | None) -> float:
    """The length of `unit`."""
    sizes = {"mpc/h": 1.0, "kpc/h": 1e-3, "box": box, "mpc": h, "kpc": h and 1e-3 * h}
    if unit.lower() not in sizes:
        raise InputError(f"unknown length unit '{unit}'. {suggest(unit, ['Mpc/h', 'kpc/h', 'Mpc', 'kpc', 'box'])}")
    size = sizes[unit.lower()]
    if size is None:
        raise InputError(f"lengths in {unit} need the Hubble parameter; give h.")
    return size


def read_catalogue(
    path: str | Path,
    box: float,
    *,
    length_unit: str | None = None,
    columns: Columns | None = None,
    dataset: str | None = None,
    h: float | None = None,
) -> Catalogue:
    """The positions, and masses [Msun/h] if there are any, of the points in a box of side `box` [Mpc/h].

    `columns` maps "x", "y", "z" (or "position"), and "mass" or "log_mass", to names or to places counted from
    0; common names need none. `dataset` picks an HDF5 dataset or group. `length_unit` is "Mpc/h", "kpc/h",
    "box", or with `h` "Mpc" or "kpc"; it defaults to the unit in the column's name, or else to Mpc/h.
    """
    path, columns = Path(path), columns or {}
    require_positive("the box size", box)
    for role in columns:
        require_choice("entry of `columns`", role, [*_ALIASES, "position"])
    expected = (*_ALIASES["x"], "y", "z", *_ALIASES["mass"], *_ALIASES["log_mass"], *columns.values())
    with reading(path), open_table(path, dataset, expected) as table:
        places = _roles(table, columns)
        values = dict(zip(places, table.load(list(places.values())), strict=True))
        if len({len(column) for column in values.values()}) > 1 or any(
            c.dtype.kind not in "fiu" for c in values.values()
        ):
            raise InputError(
                "its columns differ in length or are not real numbers. Choose with `dataset` or `columns`."
            )
        stated = LENGTH_UNIT.search(table.names[places["x"]])
        unit = length_unit or (stated[2] + "/h" * bool(stated[1] or stated[3]) if stated else "Mpc/h")
        positions = np.stack([values[axis] for axis in "xyz"], axis=1, dtype=np.float64) * _in_mpc_over_h(unit, box, h)
        with np.errstate(over="ignore"):  # a mass taken for its logarithm is refused as infinite
            mass = 10.0 ** values["log_mass"].astype(float) if "log_mass" in values else values.get("mass")
    return Catalogue(positions, box, None if mass is None else mass.astype(float), str(path))
