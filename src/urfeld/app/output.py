"""A command's output folder. `result.json` is written last, so it marks a finished run."""

import json
import os
from pathlib import Path
from typing import Any

from urfeld.errors import InputError
from urfeld.io.results import read_result, to_json
from urfeld.store.atomic import write_atomically

RESULT, REPORT = "result.json", "report.html"


def require_free(out: Path, overwrite: bool) -> None:
    """Refuse a folder that cannot be written, or that holds results. Creates nothing."""
    existing = next(folder for folder in (out, *out.absolute().parents) if folder.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        raise InputError(f"{out} cannot be written: {existing} is not a writable folder. Choose another --out.")
    for name in (RESULT, REPORT):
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


def write_result(out: Path, document: dict[str, Any], report: str, overwrite: bool) -> dict[str, Any]:
    """Store a run, and return the result as it reads back."""
    require_free(out, overwrite)  # again: another run may have finished meanwhile
    content = to_json(document)
    out.mkdir(parents=True, exist_ok=True)
    write_atomically({out / REPORT: report.encode(), out / RESULT: content})
    return json.loads(content)
