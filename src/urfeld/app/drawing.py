"""What the reports' figures share. Layouts are fixed and labels plain: both draw several times faster."""

import base64
import io
import textwrap
from collections.abc import Sequence
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator

BLUE, ORANGE, GREY = "#1f5fa8", "#d9731a", "#666666"
_WIDTH = 10.0  # inches
PLAIN = FuncFormatter(lambda value, _: f"{value:g}")


def new_figure(rows: int, columns: int, height: float, **spacing: float) -> tuple[Figure, list[Any]]:
    figure = Figure(figsize=(_WIDTH, height))
    margins = {"left": 0.08, "right": 0.98, "bottom": 0.55 / height, "top": 1 - 0.3 / height, "wspace": 0.25}
    return figure, figure.subplots(rows, columns, squeeze=False, gridspec_kw=margins | spacing).ravel().tolist()


def title(axes: Any, text: str) -> None:
    axes.set_title(text, fontsize=10, y=1.0, parse_math=False)


def panel_grid(
    rows: Sequence[str], columns: Sequence[str], axis: str, *, every_axis: bool = False
) -> tuple[Figure, list[list[Any]]]:
    """Small panels, with any text on the `rows` and the `columns`. Those of a column share x unless `every_axis`."""
    height, width = 1.05 + 1.7 * len(rows), 150 // max(2, len(columns))
    spacing = {"hspace": 0.25 if every_axis else 0.08, "wspace": 0.33, "top": 1 - 0.5 / height, "left": 0.1}
    figure, flat = new_figure(len(rows), len(columns), height, **spacing)
    panels = [flat[at : at + len(columns)] for at in range(0, len(flat), len(columns))]
    for label, line in zip(rows, panels, strict=True):
        line[0].set_ylabel(textwrap.fill(label, 26, max_lines=2), fontsize=8, parse_math=False)
        for panel, last in zip(line, panels[-1], strict=True):
            panel.locator_params(nbins=4)
            panel.tick_params(labelsize=7, labelbottom=every_axis or panel is last)
            panel.yaxis.get_offset_text().set_fontsize(7)
            if not every_axis and panel is not last:
                panel.sharex(last)
    for label, first, last in zip(columns, panels[0], panels[-1], strict=True):
        first.set_title(textwrap.fill(label, width, max_lines=3), fontsize=8, y=1.0, parse_math=False)
        last.set_xlabel(axis, fontsize=8)
    return figure, panels


def log_ticks(low: float, high: float) -> LogLocator:
    """Enough of them to read an axis of any length."""
    return LogLocator(subs=range(1, 10) if high < 5 * low else (1, 2, 5) if high < 300 * low else (1,))


def as_data_uri(figure: Figure) -> str:
    stream = io.BytesIO()
    figure.savefig(stream, format="png", dpi=110, pil_kwargs={"compress_level": 3})
    return "data:image/png;base64," + base64.b64encode(stream.getvalue()).decode()
