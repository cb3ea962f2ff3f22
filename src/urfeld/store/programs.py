"""JAX's compiled programs, kept in the cache folder between the runs of a command."""

import contextlib
import hashlib
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from urfeld.store.cache import cache_folder

_FOLDER = "JAX_COMPILATION_CACHE_DIR"
_SETTINGS = {
    "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    "JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES": "none",  # a GPU's own files would fail the run on a read-only disk
}
_FAILURE = "Error (reading|writing) persistent compilation cache entry for '(.*?)'"  # JAX's warning
_MOST_BYTES, _LEAST_ENTRY = 10**9, 10**5  # so there are at most 10,000 files


def _own_folder() -> Path:
    """One for each kind of CPU, since the hosts of a cluster share a home and the programs hold machine code."""
    import llvmlite.binding as llvm

    processor = f"{llvm.get_host_cpu_name()} {llvm.get_host_cpu_features().flatten()}"
    return cache_folder().absolute() / "programs-1" / hashlib.sha256(processor.encode()).hexdigest()[:16]


def mend_entries() -> None:
    """From now on remove a damaged entry, of which JAX would warn in every run, and pass over a failed write."""
    if _FOLDER not in os.environ or (folder := Path(os.environ[_FOLDER])) != _own_folder():
        return
    show = warnings.showwarning

    def mend_or_show(message: Warning | str, *rest: Any, **named: Any) -> None:
        if not (failure := re.match(_FAILURE, str(message))):
            return show(message, *rest, **named)
        with contextlib.suppress(OSError):
            for path in folder.iterdir():  # the warning names the function, and not which of its programs
                if failure[1] == "reading" and path.name.startswith(f"{failure[2]}-"):
                    path.unlink(missing_ok=True)

    warnings.filterwarnings("always", _FAILURE)
    warnings.showwarning = mend_or_show


def _trim(folder: Path) -> None:
    """Keep the entries that were used last. JAX's own limit takes a lock, and one kill can end all its later writes."""
    total, entries = 0, [(path.stat(), path) for path in folder.iterdir()]
    for status, path in sorted(entries, key=lambda entry: -max(entry[0].st_atime, entry[0].st_mtime)):
        total += max(status.st_size, _LEAST_ENTRY)
        if total > _MOST_BYTES:
            path.unlink(missing_ok=True)


@contextlib.contextmanager
def keeping_programs() -> Iterator[None]:
    """Enter it before JAX is imported. The settings are in the environment, so worker processes have them too."""
    if _FOLDER in os.environ:
        yield
        return
    folder = _own_folder()
    with contextlib.suppress(OSError):
        folder.mkdir(0o700, parents=True, exist_ok=True)  # whoever writes here decides what code runs
    added = {name: value for name, value in _SETTINGS.items() if name not in os.environ} | {_FOLDER: str(folder)}
    os.environ.update(added)
    try:
        with warnings.catch_warnings():
            mend_entries()
            yield
    finally:
        for name in added:
            del os.environ[name]
        with contextlib.suppress(OSError):
            _trim(folder)
