"""The error that bad input raises, and the checks that every layer shares."""

import contextlib
import difflib
import importlib
import math
from collections.abc import Iterable, Iterator
from numbers import Real
from typing import Any


class InputError(ValueError):
    """Input that cannot be used. The message names the cause and the remedy."""


@contextlib.contextmanager
def naming(source: object) -> Iterator[None]:
    """Begin the message of any bad input with its `source`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from error


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest of the `known` words, or else all of them."""
    spelling = {name.lower(): name for name in known}
    options = list(spelling.values())
    nearest = difflib.get_close_matches(word.lower(), spelling, n=1)
    if nearest:
        return f"Did you mean '{spelling[nearest[0]]}'?"
    return f"Use one of: {', '.join(options)}."


def require_choice(what: str, value: str, known: Iterable[str]) -> None:
    options = list(known)
    if value not in options:
        raise InputError(f"unknown {what} '{value}'. {suggest(str(value), options)}")


def require_positive(what: str, value: float) -> None:
    if not (isinstance(value, Real) and math.isfinite(value) and value > 0):
        raise InputError(f"{what} is {value!r}; give a finite number above 0.")


def optional_module(name: str, extra: str, purpose: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise InputError(f"{purpose} needs the package {error.name}. Run: pip install 'urfeld[{extra}]'") from error
