"""Named columns, from npy, HDF5 or text."""

import contextlib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from urfeld.errors import InputError, suggest
from urfeld.io.files import format_of, hdf5_datasets, open_npy
from urfeld.io.text import read_text
from urfeld.machine import require_memory

Columns = Mapping[str, str | int]
LENGTH_UNIT = re.compile(r"[\[(_ ]\s*(h\^?-1\s*)?([km]pc)(\s*/\s*h|_h)?\s*[\])]?$", re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    """Columns by name ("" where the file gives none); `load` reads those at the given places."""

    names: list[str]
    load: Callable[[list[int]], list[np.ndarray]]


def column_key(name: str) -> str:
    """A column's name without its group, unit, case and punctuation."""
    name = re.sub(r"(?i)^(log(10)?)\((\w+).*", r"\1\3", LENGTH_UNIT.sub("", name))
    return re.sub(r"[^a-z0-9]", "", re.sub(r"[\[(].*", "", name).rsplit("/")[-1].lower())


def array_table(arrays: Mapping[str, Any]) -> Table:
    """The columns of NumPy arrays or HDF5 datasets. Component i of a vector `name` is `name:i`."""
    entries: list[tuple[str, Any, str | None, tuple[Any, ...]]] = []
    for path, array in arrays.items():
        for field in array.dtype.names or [None]:
            shape = (array.shape or ()) + (array.dtype[field].shape if field else ())
            name = "/".join(part for part in (path, field) if part)
            if len(shape) == 1:
                entries.append((name, array, field, (...,)))
            elif len(shape) == 2 and (shape[0] == 3 < shape[1] or 1 < shape[0] < 3 < shape[1] // 4):
                entries += [(f"{name}:{i}", array, field, (i,)) for i in range(shape[0])]
            elif len(shape) == 2 and shape[1] <= 1000:
                entries += [(f"{name}:{i}", array, field, (..., i)) for i in range(shape[1])]

    def load(places: list[int]) -> list[np.ndarray]:
        chosen = [entries[place] for place in places]
        require_memory(16 * sum(max(entry[1].shape) for entry in chosen), "this table", "Use a subsample.")
        return [np.asarray((array[field] if field else array)[index]) for _, array, field, index in chosen]

    is_matrix = len(arrays) == 1 and all(field is None and index != (...,) for _, _, field, index in entries)
    return Table(["" if is_matrix else entry[0] for entry in entries], load)


@contextlib.contextmanager
def open_table(path: Path, dataset: str | None, expected: Iterable[str | int]) -> Iterator[Table]:
    """In text, the header is the nearest line above the rows that has two of the `expected` names."""
    kind = format_of(path)
    if kind == "npy":
        yield array_table({"": open_npy(path)})
    elif kind == "hdf5":
        import h5py

        with h5py.File(path, "r") as file:
            yield array_table(hdf5_datasets(file, dataset))
    else:
        text = read_text(path)
        known = {column_key(name) for name in expected if isinstance(name, str)}
        headers = (names for names in text.headers() if sum(column_key(name) in known for name in names) > 1)
        yield Table(next(headers, [""] * text.width), text.columns)


def column_place(table: Table, column: str | int) -> int:
    """Where the column that the user named or numbered is."""
    if isinstance(column, int):
        if not 0 <= column < len(table.names):
            raise InputError(f"there is no column {column}; its {len(table.names)} columns count from 0.")
        return column
    places = [i for i, name in enumerate(table.names) if name == column]
    places = places or [i for i, name in enumerate(table.names) if name and column_key(name) == column_key(column)]
    if len(places) != 1:
        advice = suggest(column, table.names) if any(table.names) else "Its columns have no names; number them from 0."
        raise InputError(f"there is no single column '{column}'. {advice}")
    return places[0]
