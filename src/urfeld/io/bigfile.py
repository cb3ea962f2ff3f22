"""Bigfiles, as nbodykit, FastPM and MP-Gadget write them. The bigfile package needs a compiler.

A block is a folder. Its `header` gives the data type and the number of rows in each of the raw files 000000,
000001, ...; `attr-v2` has one attribute a line: name, data type, count, and the bytes in hexadecimal.
"""

import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from urfeld.errors import InputError

Block = tuple[tuple[int, ...], np.dtype, Callable[[Any], np.ndarray]]
"""The shape, the data type, and what reads a slice of rows."""


def block_folders(folder: Path) -> list[Path]:
    return sorted(
        header.parent for depth in range(3) for header in folder.glob("*/" * depth + "header") if header.is_file()
    )


def _attributes(block: Path) -> dict[str, Any]:
    attributes: dict[str, Any] = {}
    listing = block / "attr-v2"
    for line in listing.read_text(errors="replace").splitlines() if listing.exists() else []:
        words = line.partition("#HUMANE")[0].split()
        if len(words) == 4:
            name, dtype, _, digits = words
            content = bytes.fromhex(digits)
            is_text = dtype[1:2] in ("S", "a")
            attributes[name] = content.decode(errors="replace") if is_text else np.frombuffer(content, _dtype(dtype))
    return attributes


def _dtype(name: str) -> np.dtype:
    try:
        return np.dtype(name)
    except TypeError as error:
        raise ValueError(f"unknown data type {name!r}") from error


def _read(files: dict[Path, int], dtype: np.dtype, shape: tuple[int, ...], rows: Any) -> np.ndarray:
    """`files` has the number of items in each."""
    start, stop = (row * math.prod(shape[1:]) for row in (slice(None) if rows is ... else rows).indices(shape[0])[:2])
    parts = []
    for file, count in files.items():
        if count and start < count and stop > 0:
            parts.append(np.memmap(file, dtype, "r")[max(start, 0) : stop])
        start, stop = start - count, stop - count
    return (parts[0] if len(parts) == 1 else np.concatenate([np.zeros(0, dtype), *parts])).reshape(-1, *shape[1:])


def _block(folder: Path, attributes: dict[str, Any]) -> Block | None:
    """None for one that holds attributes alone."""
    lines = (line.partition(":") for line in (folder / "header").read_text().splitlines())
    header = {key: rest.split(":")[0].strip() for key, _, rest in lines}
    width, names = (
        int(header.get("NMEMB", 1)),
        [f"{index:06X}" for index in range(int(header.get("NFILE", "missing")))],
    )
    if not names or not width:
        return None
    dtype, files = (
        _dtype(header.get("DTYPE", "missing")),
        {folder / name: int(header.get(name, -1)) * width for name in names},
    )
    for file, count in files.items():
        if file.stat().st_size != count * dtype.itemsize:
            raise ValueError(
                f"{folder.name}/{file.name} has {file.stat().st_size} bytes, not its header's {count * dtype.itemsize}"
            )
    size = sum(files.values())
    shape = tuple(
        np.asarray(attributes.get("ndarray.shape", (size // width, width) if width > 1 else (size,))).tolist()
    )
    if math.prod(shape) != size:
        raise ValueError(f"{folder.name} has {size} numbers, and its attributes give the shape {shape}")
    return shape, dtype, functools.partial(_read, files, dtype, shape)


def read_blocks(folder: Path) -> tuple[dict[str, Block], dict[str, Any]]:
    """Every block and every attribute, by their paths."""
    blocks = {}
    attributes: dict[str, Any] = {}
    if not (folders := block_folders(folder)):
        raise InputError("the folder has no bigfile block. Give a bigfile folder, or a file.")
    for inner in folders:
        name, own = inner.relative_to(folder).as_posix(), _attributes(inner)
        attributes |= {f"{name}/{key}": value for key, value in own.items()}
        if block := _block(inner, own):
            blocks[name] = block
    return blocks, attributes
