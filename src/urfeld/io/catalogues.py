"""Catalogues from npy, HDF5 and text."""

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from urfeld.errors import InputError, require_choice, require_positive, suggest
from urfeld.io.files import format_of, hdf5_datasets, open_npy, reading
from urfeld.io.text import read_text
from urfeld.machine import require_memory
from urfeld.measure.catalogue import Catalogue

Columns = Mapping[str, str | int]
_VECTORS = ("position", "positions", "pos", "coordinates", "xyz")
_ALIASES = {
    axis: (axis, f"pos{axis}", f"{axis}pos", f"position{axis}", *(f"{vector}{index}" for vector in _VECTORS))
    for index, axis in enumerate("xyz")
} | {
    "mass": ("mass", "masses", "m", "halomass", "mhalo", "mvir", "m200b", "m200m", "m200c", "m200"),
    "log_mass": ("logmass", "log10mass", "log10m", "logm", "lgm"),
}
_UNIT = re.compile(r"[\[(_ ]\s*(h\^?-1\s*)?([km]pc)(\s*/\s*h|_h)?\s*[\])]?$", re.IGNORECASE)


@dataclass(frozen=True)
class _Table:
    """Columns by name ("" where the file gives none); `load` reads those at the given places."""

    names: list[str]
    load: Callable[[list[int]], list[np.ndarray]]


def _key(name: str) -> str:
    """A column's name without its group, unit, case and punctuation."""
    name = re.sub(r"(?i)^(log(10)?)\((\w+).*", r"\1\3", _UNIT.sub("", name))
    return re.sub(r"[^a-z0-9]", "", re.sub(r"[\[(].*", "", name).rsplit("/")[-1].lower())


def _array_table(arrays: Mapping[str, Any]) -> _Table:
    """The columns of NumPy arrays or HDF5 datasets. Component i of a vector `name` is `name:i`."""
    entries: list[tuple[str, Any, str | None, tuple[Any, ...]]] = []
    for path, array in arrays.items():
        for field in array.dtype.names or [None]:
            shape = (array.shape or ()) + (array.dtype[field].shape if field else ())
            name = "/".join(part for part in (path, field) if part)
            if len(shape) == 1:
                entries.append((name, array, field, (...,)))
            elif len(shape) == 2 and shape[0] == 3 < shape[1]:
                entries += [(f"{name}:{i}", array, field, (i,)) for i in range(3)]
            elif len(shape) == 2 and shape[1] <= 1000:
                entries += [(f"{name}:{i}", array, field, (..., i)) for i in range(shape[1])]

    def load(places: list[int]) -> list[np.ndarray]:
        chosen = [entries[place] for place in places]
        require_memory(16 * sum(max(entry[1].shape) for entry in chosen), "this catalogue", "Use a subsample.")
        return [np.asarray((array[field] if field else array)[index]) for _, array, field, index in chosen]

    is_matrix = len(arrays) == 1 and all(field is None and index != (...,) for _, _, field, index in entries)
    return _Table(["" if is_matrix else entry[0] for entry in entries], load)


@contextlib.contextmanager
def _open_table(path: Path, dataset: str | None, columns: Columns) -> Iterator[_Table]:
    kind = format_of(path)
    if kind == "npy":
        yield _array_table({"": open_npy(path)})
    elif kind == "hdf5":
        import h5py

        with h5py.File(path, "r") as file:
            yield _array_table(hdf5_datasets(file, dataset))
    else:
        text = read_text(path)
        known = {*_ALIASES["x"], *_ALIASES["mass"], *_ALIASES["log_mass"], *(_key(str(c)) for c in columns.values())}
        headers = (names for names in text.headers() if sum(_key(name) in known | {"y", "z"} for name in names) > 1)
        yield _Table(next(headers, [""] * text.width), text.columns)


def _place(table: _Table, column: str | int) -> int:
    """Where the column that the user named or numbered is."""
    if isinstance(column, int):
        if not 0 <= column < len(table.names):
            raise InputError(f"there is no column {column}; its {len(table.names)} columns count from 0.")
        return column
    places = [i for i, name in enumerate(table.names) if name == column]
    places = places or [i for i, name in enumerate(table.names) if name and _key(name) == _key(column)]
    if len(places) != 1:
        advice = suggest(column, table.names) if any(table.names) else "Its columns have no names; number them from 0."
        raise InputError(f"there is no single column '{column}'. {advice}")
    return places[0]


def _recognise(table: _Table, role: str) -> int | None:
    places = [i for i, name in enumerate(table.names) if _key(name) in _ALIASES[role]]
    exact = [i for i in places if _key(table.names[i]) == role]
    places = exact if len(exact) == 1 else places
    if len(places) > 1 and role in "xyz":
        found = ", ".join(table.names[i] for i in places)
        raise InputError(f"{role} could be any of {found}. Choose with `dataset` or `columns`.")
    return places[0] if len(places) == 1 else None  # of several masses, none is guessed


def _roles(table: _Table, columns: Columns) -> dict[str, int]:
    """The places of x, y, z, and of the mass or its logarithm where there is one."""
    columns = dict(columns)
    if "position" in columns:
        vector = columns.pop("position")
        columns |= {axis: vector + i if isinstance(vector, int) else f"{vector}:{i}" for i, axis in enumerate("xyz")}
    places = {role: _place(table, column) for role, column in columns.items()}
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
    with reading(path), _open_table(path, dataset, columns) as table:
        places = _roles(table, columns)
        values = dict(zip(places, table.load(list(places.values())), strict=True))
        if len({len(column) for column in values.values()}) > 1 or any(
            c.dtype.kind not in "fiu" for c in values.values()
        ):
            raise InputError(
                "its columns differ in length or are not real numbers. Choose with `dataset` or `columns`."
            )
        stated = _UNIT.search(table.names[places["x"]])
        unit = length_unit or (stated[2] + "/h" * bool(stated[1] or stated[3]) if stated else "Mpc/h")
        positions = np.stack([values[axis] for axis in "xyz"], axis=1, dtype=np.float64) * _in_mpc_over_h(unit, box, h)
        with np.errstate(over="ignore"):  # a mass taken for its logarithm is refused as infinite
            mass = 10.0 ** values["log_mass"].astype(float) if "log_mass" in values else values.get("mass")
    return Catalogue(positions, box, None if mass is None else mass.astype(float), str(path))
