"""Arrays that are slow to compute, kept on disk under a hash of all that determines them."""

import contextlib
import hashlib
import io
import json
import os
import zipfile
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
import platformdirs

from urfeld.store.atomic import write_atomically

DAMAGE = (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error, RuntimeError, TokenError)
"""What reading a damaged npz file can raise."""


def cache_folder() -> Path:
    """URFELD_CACHE, or the user's cache folder. All of it may be deleted at any time."""
    return Path(os.environ.get("URFELD_CACHE") or platformdirs.user_cache_dir("urfeld"))


def cached_arrays(
    kind: str, key: Mapping[str, Any], compute: Callable[[], dict[str, np.ndarray]]
) -> dict[str, np.ndarray]:
    """`compute()`, or its stored result. `kind` ends in a version number, which changes with the method.

    A damaged entry is rebuilt, and a cache that cannot be written is done without.
    """
    digest = hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()
    path = cache_folder() / kind / f"{digest}.npz"
    with contextlib.suppress(*DAMAGE), path.open("rb") as stream, np.load(stream, allow_pickle=False) as stored:
        return dict(stored)
    arrays = compute()
    content = io.BytesIO()
    np.savez(content, allow_pickle=False, **arrays)
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically({path: content.getvalue()})
        for partial in path.parent.glob(f".{path.name}.*"):  # of a killed run, or of one that need not finish it now
            partial.unlink()
    return arrays


def content_hash(path: Path) -> str:
    """The SHA-256 of a file; of a folder, that of its files' names and hashes."""
    if path.is_dir():
        listing = [(entry.name, content_hash(entry)) for entry in sorted(path.iterdir())]
        return hashlib.sha256(json.dumps(listing).encode()).hexdigest()
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
