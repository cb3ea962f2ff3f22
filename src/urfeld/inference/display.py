"""How results show in a terminal and in a notebook."""

import html
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from urfeld.inference.estimate import Estimate


def with_error(estimate: Estimate) -> str:
    """mean ± sigma, to two digits of sigma."""
    if estimate.sigma <= 0:
        return f"{estimate.mean:.4g}"
    place = math.floor(math.log10(estimate.sigma)) - 1
    exponent = 0 if -6 <= place <= 3 else math.floor(math.log10(max(abs(estimate.mean), estimate.sigma)))
    mean, sigma = (f"{value / 10**exponent:.{max(0, exponent - place)}f}" for value in (estimate.mean, estimate.sigma))
    return f"({mean} ± {sigma})e{exponent}" if exponent else f"{mean} ± {sigma}"


def html_table(caption: str, header: Sequence[str], rows: Iterable[Sequence[Any]], notes: Iterable[str] = ()) -> str:
    def line(tag: str, cells: Iterable[Any]) -> str:
        texts = ("" if cell is None else f"{cell:.5g}" if isinstance(cell, float) else str(cell) for cell in cells)
        return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)

    body = "".join(f"<tr>{cells}</tr>" for cells in (line("th", header), *(line("td", row) for row in rows)))
    return f"<table>{line('caption', [caption])}{body}</table>{line('p', notes)}"


def result_html(
    name: str, estimates: Mapping[str, Estimate], metrics: Mapping[str, Any], warnings: Sequence[str], converged: bool
) -> str:
    """The numbers of a run that did not converge are left out."""
    notes = [f"Warning: {warning}" for warning in warnings]
    if not converged:
        return html_table(f"{name}: did not converge", (), (), notes)
    numbers = ", ".join(f"{key} = {value:.5g}" for key, value in metrics.items() if isinstance(value, int | float))
    rows = [(key, with_error(estimate), estimate.best) for key, estimate in estimates.items()]
    return html_table(name, ("parameter", "mean ± sigma", "best"), rows, [numbers, *notes])
