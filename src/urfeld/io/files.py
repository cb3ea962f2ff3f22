"""What every reader shares: telling formats apart, and turning failures into messages."""

import contextlib
import re
import zipfile
import zlib
from codecs import BOM_BE, BOM_LE
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from urfeld.errors import InputError

_SIGNATURES = {
    b"\x93NUMPY": "npy", b"\x89HDF": "hdf5", b"PK\x03\x04": "npz", b"SIMPLE  =": "fits", b"PAR1": "parquet",
    b"#ASDF": "asdf", b'{"': "json", b"{\n": "json", b"{\r": "json",
    # The length of Gadget's first record, in either byte order: a header, or in format 2 a label.
    **{size.to_bytes(4, order): "gadget" for size in (256, 8) for order in ("little", "big")},  # type: ignore[arg-type]
}  # fmt: skip
_SUFFIXES = {".npy": "npy", ".h5": "hdf5", ".hdf5": "hdf5", ".hdf": "hdf5"}
GIVE_BOX = "Give its side in Mpc/h: `--box` on the command line, `tracers.box` in a config, or `box` in Python."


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
        raise (error if str(error).startswith(str(path)) else InputError(f"{path}: {error}")) from error.__cause__
    except UnicodeDecodeError as error:
        if re.search(rb"[\0-\x08]", error.object) and not error.object.startswith((BOM_LE, BOM_BE)):  # UTF-16 has zeros
            raise InputError(
                f"{path} is binary, in no format that is read here. Raw numbers do not say their type or shape: "
                'save them as npy, e.g. np.save("field.npy", np.fromfile(path, "f4").reshape(n, n, n)).'
            ) from error
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except (PermissionError, IsADirectoryError) as error:
        raise InputError(f"{path} cannot be opened: {error.strerror}. Give a readable file.") from error
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"{path} is truncated or damaged ({cause}). Write or copy it again.") from error


def format_of(path: Path) -> str:
    """The container, from the first bytes or else the suffix. A folder is a "bigfile", and the rest is "text"."""
    if path.is_dir():
        return "bigfile"
    with path.open("rb") as stream:
        start = stream.read(9)
    if start.startswith(b"\x1f\x8b"):
        raise InputError("it is compressed with gzip. Unpack it.")
    known = (name for signature, name in _SIGNATURES.items() if start.startswith(signature))
    return next(known, _SUFFIXES.get(path.suffix.lower(), "text"))


@contextlib.contextmanager
def without_pickles() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        if "Python objects" in str(error) or "allow_pickle" in str(error):
            raise InputError(
                "it holds pickled Python objects, which are never loaded. Save a numeric array."
            ) from error
        raise


def open_npy(path: Path) -> np.ndarray:
    """The array as a memory map. Python objects are refused, never unpickled."""
    with without_pickles():
        return np.lib.format.open_memmap(path, mode="r")


def within(arrays: dict[str, Any], dataset: str | None) -> dict[str, Any]:
    """Of arrays by their path, all, or those at or below `dataset`."""
    if dataset is None:
        return arrays
    chosen = {name: item for name, item in arrays.items() if f"{name}/".startswith(dataset.strip("/") + "/")}
    if not chosen:
        raise InputError(f"there is no dataset '{dataset}'. Use one of: {', '.join(arrays)}.")
    return chosen
