"""One block of a bigfile, as nbodykit and FastPM write meshes. The bigfile package needs a compiler.

A block is a folder. Its `header` gives the data type and the number of items in each of the raw files
000000, 000001, ...; `attr-v2` has one attribute a line: name, data type, count, and the bytes in hexadecimal.
"""

import math
from pathlib import Path
from typing import Any

import numpy as np

from urfeld.errors import InputError
from urfeld.machine import require_memory


def _find_block(folder: Path, name: str | None) -> Path:
    blocks = {
        str(header.parent.relative_to(folder)): header.parent
        for header in (*folder.glob("header"), *folder.glob("*/header"))
    }
    if name is None and len(blocks) == 1:
        return blocks.popitem()[1]
    if (name or "Field") not in blocks:
        advice = f"Choose one of {', '.join(blocks)} with `dataset`." if blocks else "Give a bigfile folder, or a file."
        raise InputError(f"the folder has no bigfile block '{name or 'Field'}'. {advice}")
    return blocks[name or "Field"]


def _attributes(block: Path) -> dict[str, Any]:
    attributes: dict[str, Any] = {}
    for line in (block / "attr-v2").read_text(errors="replace").splitlines():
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


def read_block(folder: Path, name: str | None = None) -> tuple[np.ndarray, dict[str, Any]]:
    """The array in a block, in the shape that its attributes give, and those attributes."""
    block = _find_block(folder, name)
    header = {
        key: rest.split(":")[0].strip()
        for key, _, rest in (line.partition(":") for line in (block / "header").read_text().splitlines())
    }
    attributes, dtype = _attributes(block), _dtype(header.get("DTYPE", "missing"))
    parts = []
    for index in range(int(header.get("NFILE", 0))):
        file = block / f"{index:06X}"
        count = int(header.get(file.name, -1)) * int(header.get("NMEMB", 1))
        if file.stat().st_size != count * dtype.itemsize:
            raise ValueError(
                f"{file.name} has {file.stat().st_size} bytes, and the header says {count * dtype.itemsize}"
            )
        if count:
            parts.append(np.memmap(file, dtype, "r"))
    if len(parts) > 1:
        require_memory(sum(part.nbytes for part in parts), "this mesh", "Supply it on a coarser grid.")
    values = parts[0] if len(parts) == 1 else np.concatenate(parts)
    return values.reshape(attributes.get("ndarray.shape", (round(math.cbrt(values.size)),) * 3)), attributes
