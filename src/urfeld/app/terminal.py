"""What surrounds a command's work: its progress, its hosts and its exit status."""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import typer

import urfeld
from urfeld.app.summaries import print_devices
from urfeld.errors import InputError
from urfeld.progress import Track, silent

BAD_INPUT, FAILED = 2, 1
_LOG_SECONDS = 120  # between two lines of progress where there is no terminal


@contextlib.contextmanager
def progress_bars(shown: bool = True) -> Iterator[Track]:
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    if not shown:
        yield silent
        return
    with Progress(console=console, transient=True, speed_estimate_period=3600, disable=not console.is_terminal) as bars:

        def track(steps: Sequence[Any], description: str) -> Iterable[Any]:
            task = bars.add_task(description, total=len(steps))
            start = logged = time.monotonic()
            for done, step in enumerate(bars.track(steps, task_id=task)):
                if not console.is_terminal and time.monotonic() - logged > _LOG_SECONDS:
                    logged, left = time.monotonic(), (time.monotonic() - start) * (len(steps) / max(done, 1) - 1)
                    print(f"{description}: {done / len(steps):.0%}, about {left / 60:.0f} min left", file=sys.stderr)
                yield step
            bars.remove_task(task)

        yield track


def kept_programs() -> contextlib.AbstractContextManager[None]:
    from urfeld.store.programs import keeping_programs

    return keeping_programs()


@contextlib.contextmanager
def among_hosts(distributed: bool, coordinator: str | None, processes: int | None, rank: int | None) -> Iterator[bool]:
    """Gives whether this process is the lead. One that fails must end at once, or the others would wait for it."""
    if not distributed:
        if (coordinator, processes, rank) != (None,) * 3:
            raise InputError("--coordinator, --processes and --rank belong to a distributed run. Add --distributed.")
        with kept_programs():
            yield True
        return
    import jax  # no programs are kept: a host that found one would leave the others waiting in their compilation

    urfeld.connect(coordinator, processes, rank)
    try:
        yield jax.process_index() == 0
    except BaseException as error:
        advice = (
            "" if isinstance(error, InputError) else " If another process ended, start them all again with --resume."
        )
        cause = str(error).partition("\n")[0] or type(error).__name__
        print(f"error in process {jax.process_index()}: {cause.rstrip('.')}.{advice}", file=sys.stderr, flush=True)
        os._exit(BAD_INPUT if isinstance(error, InputError) else FAILED)


def conclude(result: dict[str, Any], out: Path, *products: str) -> None:
    for warning in result["warnings"]:
        print(f"warning: {warning}", file=sys.stderr)
    print("Results:", ", ".join(str(out / name) for name in ("result.json", *(products or ["report.html"]))))
    if not result["converged"]:
        raise typer.Exit(FAILED)


def run_on_devices(
    run: Callable[[Track], dict[str, Any]],
    summarise: Callable[[dict[str, Any]], None],
    out: Path,
    hosts: contextlib.AbstractContextManager[bool],
) -> None:
    """Every process runs; only the lead shows progress and results."""
    with hosts as is_lead, progress_bars(is_lead) as track:
        result = run(track)
    if is_lead:
        print_devices(result)
        summarise(result)
        conclude(result, out)
