"""How long steps report their progress. The library prints nothing itself."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

Track = Callable[[Sequence[Any], str], Iterable[Any]]
"""Yields the steps that it is given, and may show their description. `rich.progress.track` is one."""


def silent(steps: Sequence[Any], description: str) -> Iterable[Any]:
    return steps
