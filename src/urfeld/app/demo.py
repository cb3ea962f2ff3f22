"""`urfeld demo`: both routes on bundled N-body halos."""

import itertools
import json
from importlib import resources
from pathlib import Path
from typing import Any

from urfeld.app.field_run import run_field
from urfeld.app.fit_run import run_fit
from urfeld.app.measure_run import POWER, MeasureOptions, run_measure
from urfeld.app.output import REPORT, require_free, write_files
from urfeld.app.report import joined_pages
from urfeld.progress import Track, silent


def free_folder() -> Path:
    """urfeld-demo, or urfeld-demo-2 and so on where that exists."""
    names = itertools.chain(["urfeld-demo"], (f"urfeld-demo-{number}" for number in itertools.count(2)))
    return next(Path(name) for name in names if not Path(name).exists())


def run_demo(
    out: str | Path, *, overwrite: bool = False, track: Track = silent
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The results of the field-level fit, which goes to `out`, and of the spectrum's, which goes to `out`/fit."""
    out = Path(out)
    measured, fitted, how = out / "measure", out / "fit", {"overwrite": overwrite, "track": track}
    for folder in (measured, fitted):
        require_free(folder, overwrite)
    with resources.as_file(resources.files("urfeld.app") / "data") as data:
        field = run_field(data / "demo.toml", out, **how)  # type: ignore[arg-type]
        tracers = field["settings"]["tracers"]
        options = MeasureOptions(box=tracers["box"], redshift=tracers["redshift"], mesh=128)
        run_measure(tracers["file"], measured, options, **how)  # type: ignore[arg-type]
        table = json.dumps(str((measured / POWER).absolute()), ensure_ascii=False)
        fit = run_fit(data / "demo_fit.toml", fitted, [f"data.file={table}"], **how)  # type: ignore[arg-type]
    pages = [(folder / REPORT).read_text(encoding="utf-8") for folder in (out, measured, fitted)]
    write_files(out, {REPORT: joined_pages("demo", pages)}, overwrite=True)
    return field, fit
