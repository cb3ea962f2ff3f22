"""The HDF5 files of `urfeld mock`. Each carries its format, its box and redshift, and the settings that made it."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from urfeld.errors import InputError
from urfeld.io.files import reading
from urfeld.store.atomic import appearing_whole

FORMAT = "urfeld-mock/1"


@contextlib.contextmanager
def _unwrapping_errors() -> Iterator[None]:
    """A write that fails while h5py closes a file comes out as the cause of a chain of SystemErrors."""
    try:
        yield
    except SystemError as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise cause from None


def write_arrays(path: Path, arrays: Mapping[str, Any], settings: Mapping[str, Any], **facts: Any) -> None:
    """Each array gets a checksum, so that damage shows when it is read."""
    # Through a Python file, whose errors arrive as OSError and leave HDF5 able to close. With no chunk cache,
    # which would be written when a dataset is dropped, where h5py only prints an error.
    with appearing_whole(path) as stream, _unwrapping_errors(), h5py.File(stream, "w", rdcc_nbytes=0) as file:
        file.attrs.update({"format": FORMAT, "settings": json.dumps(settings), **facts})
        for name, values in arrays.items():
            if values is not None:
                array = np.asarray(values)
                rows = max(1, min(len(array), 2**22 // max(1, array[:1].nbytes)))
                checked = {"chunks": (rows, *array.shape[1:]), "fletcher32": True} if array.size else {}
                file.create_dataset(name, data=array, **checked)


def read_facts(path: Path) -> dict[str, Any]:
    """The attributes, with the settings decoded."""
    with reading(path), h5py.File(path, "r") as file:
        if (found := file.attrs.get("format")) != FORMAT:
            raise InputError(f"its format is {found!r}, not '{FORMAT}'. If a later urfeld wrote it, upgrade.")
        return dict(file.attrs) | {"settings": json.loads(file.attrs["settings"])}


def read_array(path: Path, name: str) -> np.ndarray:
    with reading(path), h5py.File(path, "r") as file:
        if name not in file:
            raise ValueError(f"it has no {name}")
        return file[name][...]
