"""Files that appear whole or not at all."""

import contextlib
import os
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

PARTIAL = ".*.partial"
"""What a kill may leave beside a file."""


def _finish(stream: BinaryIO) -> None:
    stream.flush()
    os.fsync(stream.fileno())


@contextlib.contextmanager
def appearing_whole(path: Path) -> Iterator[BinaryIO]:
    """A stream under another name, which becomes `path` if the block ends well."""
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        with partial.open("x+b") as stream:
            yield stream
            _finish(stream)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(files: Mapping[Path, bytes]) -> None:
    """Write every file under another name, then rename them in order.

    A full disk leaves all the old files as they were, and a kill leaves each one whole.
    """
    with contextlib.ExitStack() as stack:
        for path, content in reversed(list(files.items())):
            stream = stack.enter_context(appearing_whole(path))
            stream.write(content)
            _finish(stream)
