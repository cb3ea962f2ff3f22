"""Replacing several files of a folder as one step, which a kill can delay but not spoil.

The new files are written to a subfolder. Once a plan lies beside them they are bound to be moved up, by this process
or by the next one that calls `finish_move`. Before that, the old files are untouched.
"""

import json
from collections.abc import Iterable
from pathlib import Path

from urfeld.store.atomic import write_atomically

_PLAN = ".plan.json"


def move_up(source: Path, mark: str, outdated: Iterable[Path] = ()) -> None:
    """Move the files of `source` to its parent, and remove the `outdated` ones there.

    The file `mark` vouches for the others, so the old one goes first and the new one comes last.
    """
    removed = {path.name for path in outdated} - {path.name for path in source.iterdir()}
    write_atomically({source / _PLAN: json.dumps({"mark": mark, "removed": sorted(removed)}).encode()})
    finish_move(source)


def finish_move(source: Path) -> None:
    """Do what is left of a move from `source`, if one was begun."""
    if not (source / _PLAN).exists():
        return
    plan, target = json.loads((source / _PLAN).read_bytes()), source.parent
    waiting = sorted(set(source.iterdir()) - {source / _PLAN}, key=lambda path: (path.name == plan["mark"], path))
    if waiting:
        (target / waiting[-1].name).unlink(missing_ok=True)
    for path in list(target.iterdir()):
        if path.name in plan["removed"]:
            path.unlink()
    for path in waiting:
        path.replace(target / path.name)
    (source / _PLAN).unlink()
    source.rmdir()
