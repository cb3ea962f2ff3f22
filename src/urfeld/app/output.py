"""A command's output folder. `result.json` is written last, so it marks a finished run."""

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from urfeld.errors import InputError
from urfeld.io.results import Result, read_result, to_json
from urfeld.store.atomic import write_atomically
from urfeld.store.cache import content_hash

RESULT, REPORT = "result.json", "report.html"
Files = Mapping[str, str | bytes]


def require_free(out: Path, overwrite: bool, names: Iterable[str] = (RESULT, REPORT)) -> None:
    """Refuse a folder that cannot be written, or that holds results. Creates nothing."""
    existing = next(folder for folder in (out, *out.absolute().parents) if folder.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        raise InputError(f"{out} cannot be written: {existing} is not a writable folder. Choose another --out.")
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


def write_files(out: Path, files: Files, overwrite: bool) -> None:
    """Store a run's files. The last one marks it as finished."""
    require_free(out, overwrite, reversed(list(files)))  # again: another run may have finished meanwhile
    out.mkdir(parents=True, exist_ok=True)
    write_atomically({out / name: text.encode() if isinstance(text, str) else text for name, text in files.items()})


def write_result(out: Path, document: dict[str, Any], files: Files, overwrite: bool) -> Result:
    """Store a run with its other `files`, and return the result as it reads back."""
    content = to_json(document)
    write_files(out, {**files, RESULT: content}, overwrite)
    return Result(json.loads(content))
