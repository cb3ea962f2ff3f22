"""Files that appear whole or not at all."""

import os
import uuid
from collections.abc import Mapping
from pathlib import Path


def write_atomically(files: Mapping[Path, bytes]) -> None:
    """Write every file under another name, then rename them in order.

    A full disk leaves all the old files as they were, and a kill leaves each one whole.
    """
    partial = {path: path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial") for path in files}
    try:
        for path, content in files.items():
            with partial[path].open("xb") as stream:
                stream.write(content)
                stream.flush()
                os.fsync(stream.fileno())
        for path in files:
            partial[path].replace(path)
    finally:
        for leftover in partial.values():
            leftover.unlink(missing_ok=True)
