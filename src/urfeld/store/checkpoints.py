"""Numbered checkpoints of a long run. The last two are kept, so one that is damaged costs little.

Several hosts each write a part. The checkpoint's own file is written after all of them, and says which belong to it.
"""

import io
import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from urfeld.errors import InputError
from urfeld.store.atomic import appearing_whole
from urfeld.store.cache import DAMAGE

FORMAT, IN_PARTS = "urfeld-checkpoint/1", "urfeld-checkpoint/2"
_NAME = re.compile(r"checkpoint-(\d+)(-\d+)?\.npz")


class Parts(NamedTuple):
    """So many parts have this `token`. Those of an earlier attempt at the same checkpoint have another."""

    hosts: int
    token: str


class Piece(NamedTuple):
    """The `values` of the array `name` from `start` along its `axis`."""

    name: str
    axis: int
    start: int
    values: np.ndarray


def checkpoints_in(folder: Path) -> list[Path]:
    """The latest first, each before its parts."""
    paths = (path for path in folder.glob("checkpoint-*") if _NAME.fullmatch(path.name))
    return sorted(paths, key=lambda path: (-_number(path), _is_part(path)))


def _number(path: Path) -> int:
    return int(path.stem.split("-")[1])


def _is_part(path: Path) -> bool:
    return path.stem.count("-") > 1


def _path(folder: Path, number: int, rank: int | None = None) -> Path:
    return folder / f"checkpoint-{number:06}{'' if rank is None else f'-{rank}'}.npz"


def _write(path: Path, arrays: Mapping[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with appearing_whole(path) as stream:
        np.savez(stream, allow_pickle=False, **arrays)


def save_part(folder: Path, number: int, rank: int, parts: Parts, pieces: Iterable[Piece]) -> None:
    arrays = {f"{piece.name} {piece.axis} {piece.start}": piece.values for piece in pieces}
    _write(_path(folder, number, rank), {"token": parts.token, **arrays})


def save_checkpoint(
    folder: Path, number: int, identity: Mapping[str, Any], arrays: Mapping[str, Any], parts: Parts | None = None
) -> None:
    """`number` grows as the run goes on. `identity` is all that a run must share with this one to continue it."""
    facts = {"format": IN_PARTS, **parts._asdict()} if parts else {"format": FORMAT}
    _write(_path(folder, number), {**facts, "identity": json.dumps(identity), **arrays})
    paths = checkpoints_in(folder)
    kept = [_number(path) for path in paths if _number(path) <= number and not _is_part(path)][:2]
    for path in paths:
        if _number(path) not in kept:
            path.unlink(missing_ok=True)


def _read(path: Path) -> dict[str, np.ndarray]:
    """Empty if it is damaged or absent."""
    content = io.BytesIO(path.read_bytes() if path.exists() else b"")  # one that cannot be read now may be sound
    try:
        with np.load(content, allow_pickle=False) as stored:  # each array has a CRC
            return dict(stored)
    except (*DAMAGE, KeyError):
        return {}


def _from_parts(folder: Path, number: int, parts: Parts) -> dict[str, np.ndarray] | Path:
    """The whole arrays, or else the first part that is damaged, absent or of another attempt."""
    pieces: dict[tuple[str, int], dict[int, np.ndarray]] = {}
    for rank in range(parts.hosts):
        arrays = _read(path := _path(folder, number, rank))
        if str(arrays.pop("token", "")) != parts.token:
            return path
        for key, values in arrays.items():
            name, axis, start = key.split()
            pieces.setdefault((name, int(axis)), {})[int(start)] = values
    return {name: np.concatenate([own[at] for at in sorted(own)], axis) for (name, axis), own in pieces.items()}


def load_checkpoint(folder: Path, identity: Mapping[str, Any]) -> tuple[dict[str, np.ndarray] | None, list[Path]]:
    """The arrays of the latest whole checkpoint, and the damaged files after it. One of another run is refused."""
    damaged = []
    for path in (path for path in checkpoints_in(folder) if not _is_part(path)):
        arrays = _read(path)
        try:
            found, theirs = str(arrays.pop("format")), json.loads(str(arrays.pop("identity")))
            parts = Parts(int(arrays.pop("hosts")), str(arrays.pop("token"))) if found == IN_PARTS else Parts(0, "")
        except (*DAMAGE, KeyError):
            damaged.append(path)
            continue
        if found not in (FORMAT, IN_PARTS):
            raise InputError(f"{path}: its format is {found!r}, not '{FORMAT}'. If a later urfeld wrote it, upgrade.")
        ours = json.loads(json.dumps(identity))
        if changed := [key for key in ours if ours[key] != theirs.get(key)]:
            raise InputError(
                f"{path} comes from a run with other {' and '.join(changed)}, so it cannot be resumed. Restore them, "
                "choose another --out, or pass --overwrite to start afresh."
            )
        large = _from_parts(folder, _number(path), parts)
        if not isinstance(large, Path):
            return arrays | large, damaged
        damaged.append(large)
    if damaged:
        raise InputError(f"every checkpoint in {folder} is damaged. Pass --overwrite to start afresh.")
    return None, []
