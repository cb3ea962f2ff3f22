"""The figures of a scan that follow numbers along k_max: Figs. 3-5, 7, 9, 10, 12, 13, 17, 20 and 21 of the paper."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from urfeld.app.drawing import GREY, PLAIN, log_ticks, panel_grid
from urfeld.app.scan.verdict import Curve, grouped


class Style(NamedTuple):
    colour: str
    dashes: str


class Sheet(NamedTuple):
    """What one figure shows: a column of curves for each sample, and the lines and bands to compare them with."""

    columns: Mapping[str, Sequence[Curve]]
    styles: Mapping[str, Style]
    truths: Mapping[str, Mapping[str, float]]
    references: Mapping[str, Mapping[str, tuple[float, float]]]
    axis: str = "k_max [h/Mpc]"


def _series(curve: Curve, column: str) -> np.ndarray:
    return np.array([curve.at(k, column) for k in curve.points], float)


def _bands(panel: Any, curves: Sequence[Curve], name: str, scale: Callable[[Curve], Any]) -> None:
    curve = max(curves, key=lambda each: np.isfinite(_series(each, f"{name}_95")).sum())
    for level in ("68", "95"):
        k, top = list(curve.points), _series(curve, f"{name}_{level}") / scale(curve)
        if len(k) == 1:
            k, top = [0.95 * k[0], 1.05 * k[0]], np.repeat(top, 2)
        panel.fill_between(k, 0, top, color=GREY, alpha=0.15, linewidth=0)


def _lines(panel: Any, sheet: Sheet, curves: Sequence[Curve], values: Callable[[Curve], Any], **look: Any) -> None:
    for curve in curves:
        style = sheet.styles[curve.variant]
        look = {"marker": ".", "linewidth": 1.2} | look
        panel.plot(list(curve.points), values(curve), **{"color": style.colour, "linestyle": style.dashes} | look)


def _bias(panel: Any, sheet: Sheet, curves: Sequence[Curve]) -> None:
    _bands(panel, curves, "fob", lambda curve: 1)
    _lines(panel, sheet, curves, lambda curve: _series(curve, "fob"))
    panel.set_ylim(0, min(8, panel.get_ylim()[1]))


def _goodness(panel: Any, sheet: Sheet, curves: Sequence[Curve]) -> None:
    def freedom(curve: Curve) -> np.ndarray:
        return np.maximum(_series(curve, "n_dof"), 1)

    _bands(panel, curves, "chi2", freedom)
    _lines(panel, sheet, curves, lambda curve: _series(curve, "chi2_mean") / freedom(curve))
    thin = {"linestyle": "-.", "linewidth": 0.6, "marker": ""}
    _lines(panel, sheet, curves, lambda curve: _series(curve, "chi2_min") / freedom(curve), **thin)
    least = np.nanmin([np.nanmin(np.r_[_series(curve, "chi2_min") / freedom(curve), 1]) for curve in curves])
    panel.set_ylim(max(0, least - 0.1), min(4, panel.get_ylim()[1]))


def _merit(panel: Any, sheet: Sheet, curves: Sequence[Curve]) -> None:
    firsts: dict[str, float] = {}
    for curve in curves:
        for value in filter(np.isfinite, _series(curve, "fom")):
            firsts.setdefault(curve.merit_of, value)
    if firsts:
        _lines(panel, sheet, curves, lambda curve: _series(curve, "fom") / firsts.get(curve.merit_of, 1))
        panel.set_yscale("log")
        panel.yaxis.set(
            major_locator=log_ticks(*panel.get_ylim()), major_formatter=PLAIN, minor_formatter=NullFormatter()
        )
    scales = [k for curve in curves for row in curve.rows if (k := row.get("k_sn"))]
    if scales and sheet.axis.startswith("k_max"):
        panel.axvline(np.median(scales), color=GREY, linestyle=":", linewidth=1.5)


def _plain(column: str) -> Callable[[Any, Sheet, Sequence[Curve]], None]:
    return lambda panel, sheet, curves: _lines(panel, sheet, curves, lambda curve: _series(curve, column))


def _parameter(name: str) -> Callable[[Any, Sheet, Sequence[Curve]], None]:
    def draw(panel: Any, sheet: Sheet, curves: Sequence[Curve]) -> None:
        every = sorted({k for curve in curves for k in curve.points})
        gap = 0.5 * min(np.diff(every), default=0.1 * every[0]) / len(curves)
        for place, curve in enumerate(curves):
            k, colour = (
                np.array(list(curve.points)) + gap * (place - (len(curves) - 1) / 2),
                sheet.styles[curve.variant].colour,
            )
            mean, sigma, best = (_series(curve, f"{name}_{kind}") for kind in ("mean", "sigma", "best"))
            panel.vlines(k, mean - sigma, mean + sigma, color=colour, linewidth=1)
            panel.plot(k, mean, ".", color=colour, markersize=5)
            panel.plot(k, best, "*", color=colour, markersize=4, markerfacecolor="none", markeredgewidth=0.5)
        if band := sheet.references.get(curves[0].sample, {}).get(name):
            panel.axhspan(band[0] - band[1], band[0] + band[1], color=GREY, alpha=0.2, linewidth=0)
        if (truth := sheet.truths.get(curves[0].sample, {}).get(name)) is not None:
            panel.axhline(truth, color="black", linestyle="--", linewidth=0.7)

    return draw


def _figure(sheet: Sheet, rows: Mapping[str, Callable[[Any, Sheet, Sequence[Curve]], None]]) -> Figure:
    figure, panels = panel_grid(list(rows), list(sheet.columns), sheet.axis)
    for draw, line in zip(rows.values(), panels, strict=True):
        for curves, panel in zip(sheet.columns.values(), line, strict=True):
            draw(panel, sheet, curves)
    return figure


def has(sheet: Sheet, column: str) -> bool:
    return any(curve.has(column) for curves in sheet.columns.values() for curve in curves)


def metrics_figure(sheet: Sheet) -> Figure:
    rows = {
        "fob": ("FoB", _bias),
        "chi2_mean": ("χ² / dof", _goodness),
        "residual_p": ("p of the residuals", _plain("residual_p")),
        "fom": ("relative FoM", _merit),
        "p_v": ("p_V", _plain("p_v")),
    }
    return _figure(sheet, dict(row for column, row in rows.items() if has(sheet, column)))


def parameters_figure(sheet: Sheet, names: Sequence[str]) -> Figure:
    return _figure(sheet, {name: _parameter(name) for name in names})


def along_redshift(sheet: Sheet, curves: Sequence[Curve]) -> Sheet | None:
    """One column for all samples, where there is one cut and they differ in redshift alone."""
    redshifts = {curve.sample: curve.rows[0].get("redshift") for curve in curves}
    if any(len(curve.points) > 1 for curve in curves) or None in redshifts.values():
        return None
    if not 1 < len(set(redshifts.values())) == len(redshifts) or len({curve.rows[0].source for curve in curves}) > 1:
        return None
    joined = [
        replace(same[0], points=dict(sorted((redshifts[curve.sample], curve.rows) for curve in same)))
        for same in grouped(curves, lambda curve: curve.variant).values()
    ]
    truths = [sheet.truths.get(sample, {}) for sample in redshifts]
    shared = {name: value for name, value in truths[0].items() if all(other.get(name) == value for other in truths)}
    return Sheet({curves[0].rows[0].source: joined}, sheet.styles, {joined[0].sample: shared}, {}, "redshift")
