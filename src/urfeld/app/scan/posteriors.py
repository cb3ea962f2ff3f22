"""The figures of a scan that need its fits' draws or spectra: Figs. 6, 8, 11, 14, 18 and 19 of the paper."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from urfeld.app.drawing import GREY, panel_grid
from urfeld.app.scan.curves import Sheet
from urfeld.app.scan.table import Row
from urfeld.app.scan.verdict import Curve
from urfeld.inference.samples import ONE_AND_TWO_SIGMA
from urfeld.io.results import read_result

_CELLS = 40


def cut_colours(cuts: Sequence[float]) -> dict[float, Any]:
    return dict(zip(cuts, colormaps["viridis_r"](np.linspace(0.12, 0.95, len(cuts))), strict=True))


def _first_draws(curve: Curve) -> Iterator[tuple[float, Row]]:
    """At each cut, the first draw of the noise whose fit converged."""
    for k_max, rows in curve.points.items():
        yield from itertools.islice(((k_max, row) for row in rows if row.status == "ok"), 1)


def _draws(folder: Path, row: Row, names: Sequence[str]) -> np.ndarray:
    """The weights, then each of `names`."""
    known = [line.split()[0].rstrip("*") for line in (folder / row.fit / "chain.paramnames").read_text().splitlines()]
    return np.loadtxt(folder / row.fit / "chain.txt", usecols=[0, *(2 + known.index(name) for name in names)]).T


def _density(weights: np.ndarray, *columns: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    from scipy.ndimage import gaussian_filter

    limits = [np.quantile(values, (0.001, 0.999)) + 0.3 * values.std() * np.array([-1, 1]) for values in columns]
    counts, edges = np.histogramdd(np.transpose(columns), _CELLS, limits, weights=weights, density=True)
    return [(each[1:] + each[:-1]) / 2 for each in edges], gaussian_filter(counts, 1.3)


def _contours(panel: Any, draws: np.ndarray, colour: Any) -> None:
    centres, density = _density(*draws)
    ordered = np.sort(density.ravel())[::-1]
    levels = np.interp(ONE_AND_TWO_SIGMA[::-1], np.cumsum(ordered) / ordered.sum(), ordered)
    panel.contour(*centres, density.T, np.unique(levels), colors=[colour], linewidths=(0.5, 1.2))


def _by_cut(
    sheet: Sheet, variants: Sequence[str], colours: dict[float, Any], axis: str, draw: Callable[[Any, Row, Any], None]
) -> tuple[Figure, list[list[Any]]]:
    """A row of panels for each variant, with the cuts that have `colours`."""
    figure, panels = panel_grid(variants, list(sheet.columns), axis, every_axis=True)
    for variant, line in zip(variants, panels, strict=True):
        for curves, panel in zip(sheet.columns.values(), line, strict=True):
            points = [point for curve in curves if curve.variant == variant for point in _first_draws(curve)]
            for k_max, row in reversed(points):
                if k_max in colours:
                    draw(panel, row, colours[k_max])
    return figure, panels


def plane_figure(sheet: Sheet, variants: Sequence[str], colours: dict[float, Any], folder: Path) -> Figure:
    def draw(panel: Any, row: Row, colour: Any) -> None:
        name, offset = ("b1L", 1) if row.get("b1L_sigma") else ("b1", 0)  # b1 = 1 + b1L
        if row.get(f"{name}_sigma") and row.get("alphaP1_sigma"):
            _contours(panel, _draws(folder, row, (name, "alphaP1")) + np.array([[0], [offset], [0]]), colour)
            panel.plot(row.get(f"{name}_best") + offset, row.get("alphaP1_best"), "*", color=colour, markersize=6)

    figure, panels = _by_cut(sheet, variants, colours, "b1 across, alphaP1 up", draw)
    for line in panels:
        for sample, panel in zip(sheet.columns, line, strict=True):
            for name, span in (("b1", panel.axvspan), ("alphaP1", panel.axhspan)):
                if band := sheet.references.get(sample, {}).get(name):
                    span(band[0] - band[1], band[0] + band[1], color=GREY, alpha=0.2, linewidth=0)
    return figure


def marginal_figure(
    sheet: Sheet, variants: Sequence[str], colours: dict[float, Any], folder: Path, name: str
) -> Figure:
    def draw(panel: Any, row: Row, colour: Any) -> None:
        if row.get(f"{name}_sigma"):
            (centres,), density = _density(*_draws(folder, row, [name]))
            panel.plot(centres, density / density.max(), color=colour, linewidth=1.2)
            panel.axvline(0, color="black", linestyle="--", linewidth=0.7)

    return _by_cut(sheet, variants, colours, name, draw)[0]


def chi2_figure(sheet: Sheet, variants: Sequence[str], colours: dict[float, Any], folder: Path) -> Figure:
    def draw(panel: Any, row: Row, colour: Any) -> None:
        if freedom := row.get("n_dof"):
            weights, chi2 = _draws(folder, row, ["chi2"])
            (centres,), density = _density(weights, chi2 / freedom)
            panel.plot(centres, density / density.max(), color=colour, linewidth=1.2)
            panel.axvline(row.get("chi2_mean") / freedom, color=colour, linewidth=0.6)
            limits = [row.get(f"chi2_{level}") / freedom for level in ("68", "95")]
            panel.plot(limits, [1.08, 1.08], "v-", color=colour, markersize=3, linewidth=0.6)

    return _by_cut(sheet, variants, colours, "χ² / dof", draw)[0]


def residual_figure(sheet: Sheet, variants: Sequence[str], colours: dict[float, Any], folder: Path) -> Figure:
    def draw(panel: Any, row: Row, colour: Any) -> None:
        result = read_result(folder / row.fit)
        block = {key: np.array(values) for key, values in next(iter(result["spectra"].values())).items()}
        k, errors = result["k"], 100 * block["sigma"] / abs(block["best_fit"])
        if not panel.lines:
            panel.fill_between(k, -errors, errors, color=GREY, alpha=0.2, linewidth=0)
            panel.set_ylim(np.array([-5, 5]) * np.median(errors))
        panel.plot(k, 100 * (block["measured"] / block["best_fit"] - 1), color=colour, linewidth=0.7)

    return _by_cut(sheet, variants, colours, "k [h/Mpc]", draw)[0]


def samplers_figure(sheet: Sheet, curves: Sequence[Curve], folder: Path) -> Figure:
    """The `curves` differ in their sampler alone. Each free parameter is shown alone, and against the next."""
    k_max = max(curves[0].points)
    rows = {curve.variant: row for curve in curves for k, row in _first_draws(curve) if k == k_max}
    names = read_result(folder / next(iter(rows.values())).fit)["covariance"]["names"]
    figure, (alone, paired) = panel_grid(["density", "the next parameter"], names, "", every_axis=True)
    for variant, row in rows.items():
        (weights, *columns), colour = _draws(folder, row, names), sheet.styles[variant].colour
        for place, values in enumerate(columns):
            (centres,), density = _density(weights, values)
            alone[place].plot(centres, density, color=colour, linewidth=1)
            alone[place].set_yticks([])
            if len(columns) > 1:
                _contours(paired[place], np.array([weights, values, columns[(place + 1) % len(columns)]]), colour)
    return figure
