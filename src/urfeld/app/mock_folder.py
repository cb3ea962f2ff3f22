"""What a mock's output folder holds, and what a new run may do with it."""

import re
from pathlib import Path
from typing import Any

from urfeld.app.output import REPORT, RESULT
from urfeld.errors import InputError
from urfeld.io.mocks import read_facts

INITIAL, CHECKPOINT = "initial.h5", "checkpoint.h5"
CONFIG_MARK = "# Written by urfeld mock"

_SIMULATED = re.compile(r"(initial|checkpoint(-\d+-\d+)?|(matter|particles|halos|tracers)_z[-\d.e]+)\.h5")
_DERIVED = re.compile(r"galaxies_z[-\d.e]+\.h5|power_z[-\d.e]+\.txt|(field|fit|sample)_z[-\d.e]+\.toml")


def _is_ours(path: Path) -> bool:
    if path.suffix != ".h5":
        with path.open("rb") as stream:
            head = stream.read(2**16)
        return head.startswith(CONFIG_MARK.encode()) or (b"urfeld-power/" in head and b'"mock": ' in head)
    try:
        return bool(read_facts(path))
    except InputError:  # a damaged checkpoint is still its run's
        return path.name.startswith("checkpoint") and _is_ours(path.with_name(INITIAL))


def own_files(out: Path) -> tuple[list[Path], list[Path]]:
    """The files derived from the simulation, the result first, and the simulation's. Others' namesakes are refused."""
    paths = sorted(out.iterdir()) if out.is_dir() else []
    derived, simulated = ([path for path in paths if kind.fullmatch(path.name)] for kind in (_DERIVED, _SIMULATED))
    for path in derived + simulated:
        if not _is_ours(path):
            raise InputError(
                f"{path} has the name of a mock's file, but is damaged or is not one. Move it, or choose another --out."
            )
    return [out / name for name in (RESULT, REPORT) if out / name in paths] + derived, simulated


def all_own_files(out: Path) -> list[Path]:
    return [path for paths in own_files(out) for path in paths]


def from_other_settings(simulated: list[Path], settings: dict[str, Any]) -> Path | None:
    """The first such file. A checkpoint belongs to the initial field beside it."""
    stored = (path for path in simulated if not path.name.startswith("checkpoint"))
    return next((path for path in stored if read_facts(path)["settings"] != settings), None)
