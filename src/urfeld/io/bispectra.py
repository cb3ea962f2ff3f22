"""The table that `urfeld measure` writes of a bispectrum."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from urfeld.errors import InputError
from urfeld.io.files import reading
from urfeld.io.spectra import facts_line
from urfeld.io.tables import column_place, text_table
from urfeld.io.text import read_text
from urfeld.measure.bins import Bins
from urfeld.measure.triangles import Bispectrum

BISPECTRUM_FORMAT = "urfeld-bispectrum/1"
_SIDES = ("k1", "k2", "k3")
_COLUMNS = (
    *_SIDES,
    "B",
    "triangles",
    "shot_noise",
    "sigma",
    *(f"{k}_{end}" for k in _SIDES for end in ("low", "high")),
)


def bispectrum_facts(path: Path) -> dict[str, Any]:
    """The "redshift", "nbar" and "line_of_sight" of its sample, where the header has them."""
    with reading(path):
        return json.loads(facts_line(read_text(path)) or "{}")


def read_bispectrum(path: str | Path) -> Bispectrum:
    """A `bispectrum.txt`, whose header gives the box and says whether the shot noise is included."""
    with reading(path := Path(path)):
        text = read_text(path)
        patterns = (r"format: (\S+/\d+)", r"The box is ([\d.e+]+) Mpc/h", r"The shot noise is (included|subtracted)")
        stated, box, noise = (re.search(pattern, "\n".join(text.preamble), re.IGNORECASE) for pattern in patterns)
        if not (stated and box and noise) or stated[1].lower() != BISPECTRUM_FORMAT:
            raise InputError(
                f"it lacks the header of '{BISPECTRUM_FORMAT}'. Make it with `urfeld measure --bispectrum`; if a later "
                "urfeld did, upgrade."
            )
        table = text_table(text, _COLUMNS)
        columns = np.array(table.load([column_place(table, name) for name in _COLUMNS]), float)
        if not np.isfinite(columns[7:]).all() or not (columns[4] > 0).all():
            raise InputError("a row has no triangles, or edges that are not numbers. Measure it again.")
        edges, indices = np.unique(columns[7:].T.reshape(-1, 2), axis=0, return_inverse=True)
        values, triangles, shot_noise, sigma = columns[3:7]
        bins, subtracted = Bins(float(box[1]), *edges.T), noise[1].lower() == "subtracted"
        return Bispectrum(bins, indices.reshape(-1, 3), columns[:3].T, triangles, values, shot_noise, sigma, subtracted)
