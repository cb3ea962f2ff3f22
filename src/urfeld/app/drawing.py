"""What the reports' figures share. Layouts are fixed and labels plain: both draw several times faster."""

import base64
import io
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


def log_ticks(low: float, high: float) -> LogLocator:
    """Enough of them to read an axis of any length."""
    return LogLocator(subs=range(1, 10) if high < 5 * low else (1, 2, 5) if high < 300 * low else (1,))


def as_data_uri(figure: Figure) -> str:
    stream = io.BytesIO()
    figure.savefig(stream, format="png", dpi=110, pil_kwargs={"compress_level": 3})
    return "data:image/png;base64," + base64.b64encode(stream.getvalue()).decode()
