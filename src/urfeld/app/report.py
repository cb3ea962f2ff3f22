"""`report.html`: one page that needs no other file."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from urfeld.app import figures
from urfeld.field.result import FieldFit
from urfeld.inference.quadrature import Estimate
from urfeld.progress import Track, silent


def with_error(estimate: Estimate) -> str:
    """mean ± sigma, to two digits of sigma."""
    if estimate.sigma <= 0:
        return f"{estimate.mean:.4g}"
    place = math.floor(math.log10(estimate.sigma)) - 1
    exponent = 0 if -6 <= place <= 3 else math.floor(math.log10(max(abs(estimate.mean), estimate.sigma)))
    mean, sigma = (f"{value / 10**exponent:.{max(0, exponent - place)}f}" for value in (estimate.mean, estimate.sigma))
    return f"({mean} ± {sigma})e{exponent}" if exponent else f"{mean} ± {sigma}"


def field_report(fits: Sequence[FieldFit], document: dict[str, Any], track: Track = silent) -> str:
    """The page for `fits`, whose stored result is `document`."""
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("urfeld.app"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    pages.filters |= {"with_error": with_error, "file_name": lambda name: Path(name).name}
    drawings = (figures.posterior_and_power, figures.estimator_panels, figures.slices)
    images = [[figures.as_data_uri(draw(fit)) for draw in drawings] for fit in track(fits, "Report")]
    record = {key: document[key] for key in ("settings", "seeds", "inputs", "versions")}
    return pages.get_template("field.html").render(
        fits=fits,
        images=images,
        overview=figures.as_data_uri(figures.overview(fits)) if len(fits) > 1 else None,
        has_matter="matter" in document["settings"],
        warnings=document["warnings"],
        record=json.dumps(record, indent=2, ensure_ascii=False),
    )
