"""One run at a time in a folder."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import portalocker

from urfeld.errors import InputError

LOCK = ".urfeld-lock"


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Refuse a folder that another run holds. The system's lock ends with its process; the file alone means nothing."""
    path = folder / LOCK
    with path.open("ab") as stream:
        try:
            portalocker.lock(stream, portalocker.LOCK_EX | portalocker.LOCK_NB)
            is_ours = os.path.samestat(os.fstat(stream.fileno()), path.stat())  # its last holder may have removed it
        except portalocker.AlreadyLocked, FileNotFoundError:
            is_ours = False
        except portalocker.LockException:  # a file system without locks, as some clusters have
            is_ours = True
        if not is_ours:
            raise InputError(f"another run is writing to {folder}. Wait until it ends, or choose another --out.")
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                path.unlink()
