"""A commented config to start from, written from a command's schema."""

import json
from collections.abc import Collection, Iterator
from typing import Any

from urfeld.app.config import Section, sections_in

_COMMENTS_AT = 36


def _as_toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_as_toml(inner)}" for key, inner in value.items()) + " }"
    return json.dumps(value)


def _line(text: str, is_set: bool, meaning: str | None = None) -> str:
    text = text if is_set else f"# {text}"
    return f"{text:{_COMMENTS_AT - 2}}  # {meaning}" if meaning else text


def _lines(schema: type[Section], started: Collection[str], prefix: str = "", is_on: bool = True) -> Iterator[str]:
    """The keys that are `shown`, then the tables. Only keys that are required or `started` are not commented out."""
    tables = []
    for name, field in schema.model_fields.items():
        example, key = (field.examples or [None])[0], prefix + name
        is_set = is_on and (field.is_required() or key in started)
        if example is None and (inner := sections_in(field.annotation)):
            has_header = is_on and field.default is not None
            if (has_header or field.description) and (body := list(_lines(inner[0], started, f"{key}.", has_header))):
                tables += ["", _line(f"[{key}]", has_header, field.description), *body]
        elif isinstance(example, dict) and not prefix:
            tables += ["", _line(f"[{key}]", True, field.description)]
            tables += [_line(f"{entry} = {_as_toml(value)}", is_set) for entry, value in example.items()]
        elif field.description:
            yield _line(f"{name} = {_as_toml(example)}", is_set, field.description)
    yield from tables


def starter(command: str, schema: type[Section]) -> str:
    """It runs once the files that it names exist."""
    head = [
        f"# For: urfeld {command} THIS_FILE --out DIR",
        "# Paths are relative to this file. To use a key that is commented out, remove its #; the manual has more.",
        "",
    ]
    return "\n".join([*head, *_lines(schema, schema.started)]).replace("\n\n\n", "\n\n")
