"""What every reader shares: telling formats apart, and turning failures into messages."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from urfeld.errors import InputError

_SIGNATURES = {b"\x93NUMPY": "npy", b"\x89HDF": "hdf5"}
_SUFFIXES = {".npy": "npy", ".h5": "hdf5", ".hdf5": "hdf5", ".hdf": "hdf5"}


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Refuse a missing or empty file, and name `path` in whatever else goes wrong while it is read."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path; in a config it is relative to the config file.")
    if path.is_file() and not path.stat().st_size:
        raise InputError(f"{path} is empty. Write or copy it again.")
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path} is not UTF-8 text, nor a binary format that is read here. Save it as UTF-8."
        ) from error
    except (PermissionError, IsADirectoryError) as error:
        raise InputError(f"{path} cannot be opened: {error.strerror}. Give a readable file.") from error
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"{path} is truncated or damaged ({error}). Write or copy it again.") from error


def format_of(path: Path) -> str:
    """ "npy", "hdf5" or "text", from the first bytes or else the suffix."""
    with path.open("rb") as stream:
        start = stream.read(8)
    if start.startswith((b"PK\x03\x04", b"\x1f\x8b")):
        raise InputError("it is an archive (npz, zip or gzip). Unpack it, or save the array as npy or HDF5.")
    known = (name for signature, name in _SIGNATURES.items() if start.startswith(signature))
    return next(known, _SUFFIXES.get(path.suffix.lower(), "text"))


def open_npy(path: Path) -> np.ndarray:
    """The array as a memory map. Python objects are refused, never unpickled."""
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        if "Python objects" in str(error):
            raise InputError(
                "it holds pickled Python objects, which are never loaded. Save a numeric array."
            ) from error
        raise


def hdf5_datasets(file: Any, within: str | None) -> dict[str, Any]:
    """The datasets of an open HDF5 file by path: all, or those at or below `within`."""
    found: dict[str, Any] = {}
    file.visititems(lambda name, item: found.update({name: item}) if hasattr(item, "shape") else None)
    if within is None:
        return found
    prefix = within.strip("/") + "/"
    chosen = {name: item for name, item in found.items() if f"{name}/".startswith(prefix)}
    if not chosen:
        raise InputError(f"there is no dataset '{within}'. Use one of: {', '.join(found)}.")
    return chosen
