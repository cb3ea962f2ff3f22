"""The output folder of a run that JAX may spread over hosts, or that stores its progress as it goes."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from urfeld.app.output import REPLACEMENT, RESULT, claimed, finished_result, require_free
from urfeld.errors import InputError
from urfeld.mesh.hosts import from_each, is_lead
from urfeld.store.moves import move_up

OwnFiles = Callable[[Path], list[Path]]
"""Lists what a command has written to a folder, with the result first."""


@contextlib.contextmanager
def claimed_by_lead(out: Path) -> Iterator[None]:
    """As `claimed`, for all the processes of a distributed run. They wait for the lead, and share its refusal."""
    with contextlib.ExitStack() as stack:
        refusal = None
        try:
            if is_lead():
                stack.enter_context(claimed(out))
        except InputError as error:
            refusal = str(error)
        if refusal := from_each(refusal)[0]:
            raise InputError(refusal)
        yield


def working_folder(
    out: Path, own_files: OwnFiles, sources: Iterable[Path | None], *, afresh: bool, may_change: bool
) -> Path:
    """Where the run stores its progress: in `out`, or below it for as long as it must spare a finished run there.

    Earlier files are refused unless the run `may_change` them, and always if they are among its `sources`.
    """
    require_free(out, True)
    pending = own_files(out / REPLACEMENT)
    earlier = own_files(out) + pending
    if earlier and not may_change:
        raise InputError(
            f"{earlier[0]} exists. Choose another --out, pass --resume to go on with its run, or --overwrite to "
            "replace it."
        )
    if clash := {path.resolve() for path in sources if path} & {path.resolve() for path in earlier}:
        raise InputError(f"{clash.pop()} is an input, and would be replaced. Choose another --out.")
    return out / REPLACEMENT if pending or (afresh and (out / RESULT).exists()) else out


def result_to_resume(earlier: list[Path], settings: dict[str, Any], inputs: dict[str, Any]) -> dict[str, Any]:
    """Files that no checkpoint continues must be the finished run itself."""
    if document := finished_result(earlier[0].parent, settings, inputs):
        return document
    raise InputError(f"{earlier[0]} is not of a run that can be resumed. Pass --overwrite to replace it.")


def remove(paths: Iterable[Path]) -> None:
    for path in paths:
        path.unlink(missing_ok=True)


def put_in_place(work: Path, out: Path, own_files: OwnFiles) -> None:
    """Let the finished run in `work` replace that in `out`."""
    if work != out:
        move_up(work, RESULT, own_files(out))
