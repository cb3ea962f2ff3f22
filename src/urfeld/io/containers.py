"""The arrays and the attributes in a binary file, whatever they stand for. An array is read when it is sliced."""

import functools
import warnings
import zipfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from urfeld.errors import InputError
from urfeld.io.bigfile import read_blocks
from urfeld.io.files import open_npy, without_pickles
from urfeld.machine import require_memory


@dataclass(frozen=True)
class StoredArray:
    """Holds no open file, and no memory map whose pages would count as the process's memory."""

    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[Any], np.ndarray]

    def __getitem__(self, index: Any) -> np.ndarray:
        return self.read(index)


@dataclass(frozen=True)
class Container:
    """`arrays` and `attributes` go by their path, as in "Header/BoxSize"; `units` by an array's path and field."""

    arrays: dict[str, Any]
    attributes: dict[str, Any] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)

    def number(self, *names: str) -> float | None:
        """The first attribute or single number with one of `names`, in any group and letter case."""
        small = {path: array for path, array in self.arrays.items() if array.shape in ((), (1,), (3,))}
        for name in names:
            for path, value in (self.attributes | small).items():
                if path.rpartition("/")[2].lower() == name.lower():
                    values = np.ravel(value[...] if path in small else value)
                    if values.dtype.kind in "fiub" and len(values) and np.all(values == values[0]):
                        return float(values[0])
        return None


def _npy(path: Path) -> Container:
    array = open_npy(path)
    return Container({"": StoredArray(array.shape, array.dtype, lambda index: open_npy(path)[index])})


def _npz(path: Path) -> Container:
    with zipfile.ZipFile(path) as archive:
        if not all(name.endswith(".npy") for name in archive.namelist()):
            raise InputError("it is a zip archive or a spreadsheet. Unpack it, or save the table as CSV.")
        require_memory(2 * sum(entry.file_size for entry in archive.infolist()), "this file", "Save it as npy or HDF5.")
    with without_pickles(), np.load(path, allow_pickle=False) as arrays:
        return Container(dict(arrays))


def _hdf5(path: Path) -> Container:
    import h5py

    def read(name: str, index: Any) -> np.ndarray:
        with h5py.File(path, "r") as file:
            return file[name][index]

    def note(name: str, item: Any) -> None:
        found.attributes.update({f"{name}/{key}": value for key, value in item.attrs.items()})
        if getattr(item, "shape", None) is not None:
            found.arrays[name] = StoredArray(item.shape, item.dtype, functools.partial(read, name))
            if isinstance(unit := item.attrs.get("unit", item.attrs.get("units")), str | bytes):
                found.units[name] = unit if isinstance(unit, str) else unit.decode()

    found = Container({})
    with h5py.File(path, "r") as file:
        note("", file)
        file.visititems(note)
    return found


def _fits(path: Path) -> Container:
    from astropy.io import fits
    from astropy.utils.exceptions import AstropyWarning

    def read(number: int, name: str, index: Any) -> np.ndarray:
        with warnings.catch_warnings(action="ignore", category=AstropyWarning), fits.open(path) as parts:
            return np.array(parts[number].data[index][name])

    found = Container({})
    with warnings.catch_warnings(action="ignore", category=AstropyWarning), fits.open(path) as parts:
        for number, part in enumerate(parts):
            if part.fileinfo()["datLoc"] + part.size > path.stat().st_size:
                raise ValueError("it ends before the data that its header counts")
            found.attributes.update({f"{number}/{key}": value for key, value in part.header.items()})
            for column in getattr(part, "columns", []):
                name, first = f"{part.name or number}/{column.name}", part.data[:1][column.name]
                shape = (len(part.data), *first.shape[1:])
                found.arrays[name] = StoredArray(shape, first.dtype, functools.partial(read, number, column.name))
                found.units[name] = column.unit or ""
    return found


def _parquet(path: Path) -> Container:
    import pyarrow as arrow
    from pyarrow import parquet

    file = parquet.ParquetFile(path)
    ends = np.cumsum([0] + [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)])

    def read(name: str, rows: slice) -> np.ndarray:
        start, stop, _ = (rows if isinstance(rows, slice) else slice(None)).indices(ends[-1])
        groups = np.flatnonzero((ends[1:] > start) & (ends[:-1] < stop)).tolist()
        column = (
            file.read_row_groups(groups, [name])[name].slice(start - ends[groups[0]], stop - start).combine_chunks()
        )
        if hasattr(column, "flatten") and hasattr(column.type, "value_type"):  # a vector in each row
            return column.flatten().to_numpy(zero_copy_only=False).reshape(stop - start, -1)
        return column.to_numpy(zero_copy_only=False)

    found = Container({})
    for entry in file.schema_arrow if ends[-1] else []:
        inner = getattr(entry.type, "value_type", entry.type)
        if arrow.types.is_floating(inner) or arrow.types.is_integer(inner):
            width = () if inner is entry.type or inner == entry.type else read(entry.name, slice(1)).shape[1:]
            shape, dtype = (int(ends[-1]), *width), np.dtype(inner.to_pandas_dtype())
            found.arrays[entry.name] = StoredArray(shape, dtype, functools.partial(read, entry.name))
    return found


class _Blosc:
    """ASDF's hook for the compression of Abacus: Blosc frames, each after its length in four big-endian bytes."""

    label = b"blsc"

    def decompress(self, blocks: Iterable[bytes], out: Any, **_: Any) -> int:
        from numcodecs import blosc

        stream, written = memoryview(b"".join(blocks)), 0
        while stream:
            end = 4 + int.from_bytes(stream[:4], "big")
            frame, stream = blosc.decompress(stream[4:end]), stream[end:]
            out[written : written + len(frame)] = frame
            written += len(frame)
        return written


def _asdf(path: Path) -> Container:
    import asdf

    class Abacus(asdf.extension.Extension):
        extension_uri = "asdf://urfeld/extensions/blosc-1.0.0"
        compressors = (_Blosc(),)

    def opened(use: Callable[[Any], Any]) -> Any:
        try:
            with warnings.catch_warnings(action="ignore"), asdf.config_context() as config:
                config.add_extension(Abacus())
                with asdf.open(path, lazy_tree=True) as file:
                    return use(file)
        except Exception as error:  # asdf lets through whatever its parsers raise
            raise ValueError(f"{type(error).__name__}: {error}") from error

    def members(file: Any) -> dict[str, Any]:
        inner = file.tree.get("data")
        return dict(inner if isinstance(inner, Mapping) else file.tree)

    def read(name: str, index: Any) -> np.ndarray:
        return opened(lambda file: np.array(members(file)[name]))[index]

    def contents(file: Any) -> Container:
        arrays = {
            name: StoredArray(tuple(array.shape), array.dtype, functools.partial(read, name))
            for name, array in members(file).items()
            if hasattr(array, "shape")
        }
        header = file.tree.get("header", {}).items()
        return Container(arrays, {key: value for key, value in header if isinstance(value, int | float | str)})

    return opened(contents)


def _bigfile(path: Path) -> Container:
    blocks, attributes = read_blocks(path)
    return Container({name: StoredArray(*block) for name, block in blocks.items()}, attributes)


_READERS = {
    "npy": _npy, "npz": _npz, "hdf5": _hdf5, "fits": _fits, "parquet": _parquet, "asdf": _asdf, "bigfile": _bigfile,
}  # fmt: skip


def open_container(path: Path, kind: str) -> Container:
    """`kind` is the `format_of` the file."""
    if kind not in _READERS:
        raise InputError(
            f"it is a {kind} file, which does not hold what is asked for here. `urfeld info` shows what it does."
        )
    return _READERS[kind](path)
