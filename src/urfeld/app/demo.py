"""`urfeld demo`: the main job on bundled N-body halos."""

import itertools
from importlib import resources
from pathlib import Path
from typing import Any

from urfeld.app.field_run import run_field
from urfeld.progress import Track, silent


def free_folder() -> Path:
    """urfeld-demo, or urfeld-demo-2 and so on where that exists."""
    names = itertools.chain(["urfeld-demo"], (f"urfeld-demo-{number}" for number in itertools.count(2)))
    return next(Path(name) for name in names if not Path(name).exists())


def run_demo(out: str | Path, *, overwrite: bool = False, track: Track = silent) -> dict[str, Any]:
    """Run `urfeld field` on the bundled config. The true sigma8 is that of the result's settings."""
    with resources.as_file(resources.files("urfeld.app") / "data") as folder:
        return run_field(folder / "demo.toml", out, overwrite=overwrite, track=track)
