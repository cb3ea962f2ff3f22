"""A command's output folder. `result.json` is written last, so it marks a finished run."""

import contextlib
import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from urfeld.errors import InputError
from urfeld.io.results import Result, read_result, to_json
from urfeld.store.atomic import PARTIAL, write_atomically
from urfeld.store.cache import content_hash
from urfeld.store.lock import locked
from urfeld.store.moves import finish_move, move_up

RESULT, REPORT = "result.json", "report.html"
REPLACEMENT = "unfinished-replacement"
"""The subfolder in which a long run works while a finished one is still in the folder."""
_STAGED = ".urfeld-staged-"
Files = Mapping[str, str | bytes | Callable[[Path], None]]
"""By name: the content, or for a large file what writes it."""


def _missing_folders(out: Path) -> list[Path]:
    """The deepest first."""
    return [folder for folder in (out.absolute(), *out.absolute().parents) if not os.path.lexists(folder)]


def _obstacle(out: Path) -> Path | None:
    """What exists of the path, unless that is a writable folder."""
    existing = missing[-1].parent if (missing := _missing_folders(out)) else out
    return None if existing.is_dir() and os.access(existing, os.W_OK | os.X_OK) else existing


def _remove_empty(folders: Iterable[Path]) -> None:
    for folder in folders:
        with contextlib.suppress(OSError):
            folder.rmdir()


def tidy(folder: Path) -> None:
    """Finish what an interrupted run was moving into place, and remove what it had half written."""
    for staged in list(folder.glob(f"{_STAGED}*")):
        finish_move(staged)
        shutil.rmtree(staged, ignore_errors=True)
    for partial in list(folder.glob(PARTIAL)):
        partial.unlink()


@contextlib.contextmanager
def claimed(out: Path) -> Iterator[None]:
    """Keep other runs out of the folder, and tidy it. A run that stores nothing leaves no folder."""
    if _obstacle(out):  # a finished run can still be read there, and `require_free` refuses any other
        yield
        return
    created = _missing_folders(out)
    try:
        out.mkdir(parents=True, exist_ok=True)
        with locked(out):
            tidy(out / REPLACEMENT)
            finish_move(out / REPLACEMENT)
            _remove_empty([out / REPLACEMENT])
            tidy(out)
            yield
    finally:
        _remove_empty(created)


def require_free(out: Path, overwrite: bool, names: Iterable[str] = (RESULT, REPORT)) -> None:
    """Refuse a folder that cannot be written, or that holds results. Creates nothing."""
    if obstacle := _obstacle(out):
        raise InputError(f"{out} cannot be written: {obstacle} is not a writable folder. Choose another --out.")
    for name in names:
        if (out / name).exists() and not overwrite:
            raise InputError(f"{out / name} exists. Choose another --out, or pass --overwrite to replace it.")


def finished_result(out: Path, settings: dict[str, Any], inputs: dict[str, Any]) -> dict[str, Any] | None:
    """The result in `out`, if there is one. One from other settings or files is refused."""
    if not (out / RESULT).exists():
        return None
    document = read_result(out)
    if document.get("settings") != settings or document.get("inputs") != inputs:
        raise InputError(
            f"{out / RESULT} comes from other settings or input files, so it cannot be resumed. Choose another "
            "--out, or pass --overwrite to replace it."
        )
    return document


def origin_notes(record: Mapping[str, Any]) -> list[str]:
    """The lines of a table's header that say what reproduces it."""
    return [f"{key}: {json.dumps(value)}" for key, value in record.items()]


def is_finished_table(path: Path, record: Mapping[str, Any]) -> bool:
    """Whether the table exists. One whose header has another `record` is refused."""
    if path.exists() and not all(note.encode() in path.read_bytes() for note in origin_notes(record)):
        raise InputError(f"{path} comes from other settings or input files. Choose another --out, or pass --overwrite.")
    return path.exists()


def input_hashes(files: Mapping[str, Path | None]) -> dict[str, Any]:
    found = {role: path for role, path in files.items() if path and path.exists()}
    return {role: {"file": str(path), "sha256": content_hash(path)} for role, path in found.items()}


def write_files(out: Path, files: Files, overwrite: bool, outdated: Iterable[Path] = ()) -> None:
    """Store all of a run's files in place of the `outdated` ones, or none. The last one marks the run as finished."""
    require_free(out, overwrite, reversed(list(files)))  # again: without locks, another run may have finished meanwhile
    staged = out / f"{_STAGED}{uuid.uuid4().hex}"
    try:
        staged.mkdir(parents=True)
        for name, content in files.items():
            if callable(content):
                content(staged / name)
            else:
                write_atomically({staged / name: content.encode() if isinstance(content, str) else content})
        move_up(staged, list(files)[-1], outdated)
    finally:
        finish_move(staged)
        shutil.rmtree(staged, ignore_errors=True)


def write_result(
    out: Path, document: dict[str, Any], files: Files, overwrite: bool, outdated: Iterable[Path] = ()
) -> Result:
    """Store a run with its other `files`, and return the result as it reads back."""
    content = to_json(document)
    write_files(out, {**files, RESULT: content}, overwrite, outdated)
    return Result(json.loads(content))
