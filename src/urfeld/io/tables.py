"""Named columns that are read a chunk of rows at a time, from arrays or from text."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from urfeld.errors import InputError, suggest
from urfeld.io.text import TextTable

Columns = Mapping[str, str | int]
LENGTH_UNIT = re.compile(r"[\[(_ ]\s*(h\^?-1\s*)?([km]pc)(\s*/\s*h|_h)?\s*[\])]?$", re.IGNORECASE)

_CHUNK_BYTES = 2**26


@dataclass(frozen=True)
class Table:
    """Columns by name ("" where the file gives none); `chunks` reads those at the given places."""

    names: list[str]
    chunks: Callable[[list[int]], Iterator[list[np.ndarray]]]

    def load(self, places: list[int]) -> list[np.ndarray]:
        return [np.concatenate(parts) for parts in zip(*self.chunks(places), strict=True)] or [np.zeros(0)] * len(
            places
        )


def column_key(name: str) -> str:
    """A column's name without its group, unit, case and punctuation."""
    name = re.sub(r"(?i)^(log(10)?)\((\w+).*", r"\1\3", LENGTH_UNIT.sub("", name))
    return re.sub(r"[^a-z0-9]", "", re.sub(r"[\[(].*", "", name).rsplit("/")[-1].lower())


def array_table(arrays: Mapping[str, Any], units: Mapping[str, str] | None = None, whole: bool = False) -> Table:
    """The columns of arrays, structured or not. Component i of a vector `name` is `name:i`, and a unit follows it.

    Arrays that cost as much to read in part as `whole` are one chunk.
    """
    names, entries = [], []
    for path, array in arrays.items():
        unit = f"[{units[path]}]" if units and units.get(path) else ""
        for field in array.dtype.names or [None]:
            shape = tuple(array.shape) + (array.dtype[field].shape if field else ())
            name = "/".join(part for part in (path, field) if part)
            lying = len(shape) == 2 and not field and (shape[0] == 3 < shape[1] or 1 < shape[0] < min(9, shape[1] // 6))
            if len(shape) == 1:
                found = {name: None}
            else:
                found = {f"{name}:{i}": i for i in range(shape[not lying] if len(shape) == 2 else 0)}  # type: ignore[misc]
            if len(found) <= 1000:
                names += [column + unit for column in found]
                entries += [(path, field, component, lying) for component in found.values()]

    def chunks(places: list[int]) -> Iterator[list[np.ndarray]]:
        chosen = [entries[place] for place in places]
        paths = {path: lying for path, _, _, lying in chosen}
        if len(lengths := {arrays[path].shape[lying] for path, lying in paths.items()}) > 1:
            raise InputError(f"its columns differ in length: {sorted(lengths)}. Choose with `dataset` or `columns`.")
        rows = lengths.pop()
        size = sum(np.prod(arrays[path].shape) * arrays[path].dtype.itemsize for path in paths)
        step = max(1, rows if whole else int(rows * (_CHUNK_BYTES / max(size, 1))))
        for start in range(0, rows, step):
            part = slice(start, min(start + step, rows))
            blocks = {path: arrays[path][:, part].T if lying else arrays[path][part] for path, lying in paths.items()}
            columns = ((blocks[path][field] if field else blocks[path], at) for path, field, at, _ in chosen)
            yield [np.asarray(column if at is None else column[:, at]) for column, at in columns]

    is_matrix = len(arrays) == 1 and all(field is None and at is not None for _, field, at, _ in entries)
    return Table([""] * len(names) if is_matrix else names, chunks)


def text_table(text: TextTable, expected: Iterable[str | int]) -> Table:
    """The header is the nearest line above the rows that has two of the `expected` names."""
    known = {column_key(name) for name in expected if isinstance(name, str)}
    headers = (names for names in text.headers() if sum(column_key(name) in known for name in names) > 1)
    return Table(next(headers, [""] * text.width), text.chunks)


def column_place(table: Table, column: str | int) -> int:
    """Where the column that the user named or numbered is."""
    if isinstance(column, int):
        if not 0 <= column < len(table.names):
            raise InputError(f"there is no column {column}; its {len(table.names)} columns count from 0.")
        return column
    places = [i for i, name in enumerate(table.names) if name == column or name.partition("[")[0] == column]
    places = places or [i for i, name in enumerate(table.names) if name and column_key(name) == column_key(column)]
    if len(places) != 1:
        advice = suggest(column, table.names) if any(table.names) else "Its columns have no names; number them from 0."
        raise InputError(f"there is no single column '{column}'. {advice}")
    return places[0]
