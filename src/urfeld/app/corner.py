"""A corner plot of weighted samples. All its panels share one Matplotlib axes, which draws ten times as fast."""

import itertools
from collections.abc import Mapping

import contourpy
import numpy as np
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.figure import Figure
from matplotlib.path import Path
from matplotlib.ticker import MaxNLocator

from urfeld.app.drawing import BLUE, ORANGE
from urfeld.inference.samples import ONE_AND_TWO_SIGMA

_CELLS = 56
_GAUSSIAN_CORE = _CELLS / 3.43  # the cells within 1 sigma, where the limits lie at 3.43
_SIDE = 0.93  # of a panel, whose pitch is 1
_CENTRES = np.linspace(0, _SIDE, 2 * _CELLS + 1)[1::2]


def _limits(values: np.ndarray, weights: np.ndarray, marks: list[float]) -> tuple[float, float]:
    """All but the outermost 0.03 % on each side, and any marks that are near."""
    order = np.argsort(values)
    low, high = np.interp([3e-4, 1 - 3e-4], np.cumsum(weights[order]), values[order])
    near = [mark for mark in marks if 2 * low - high < mark < 2 * high - low]
    low, high = min([low, *near]), max([high, *near])
    return (low, high) if high > low else (low - 1, low + 1)


def _smoothing(cells: np.ndarray, weights: np.ndarray, blur: float) -> np.ndarray:
    """Long tails squeeze a density's core into few cells, and the full `blur` would then widen it."""
    low, high = np.interp([0.16, 0.84], np.cumsum(np.bincount(cells, weights, _CELLS + 2)), np.arange(_CELLS + 2))
    width = blur * np.clip((high - low) / _GAUSSIAN_CORE, 0.1, 1)
    kernel = np.exp(-0.5 * (np.subtract.outer(np.arange(_CELLS), np.arange(_CELLS)) / width) ** 2)
    return kernel / kernel.sum(axis=1, keepdims=True)  # so a prior's edge shows no false drop


def _regions(density: np.ndarray, corner: np.ndarray) -> list[Path]:
    """The regions that hold 95 % and 68 % of the mass."""
    ordered = np.sort(density.ravel())[::-1]
    levels = np.interp(ONE_AND_TWO_SIGMA[::-1], np.cumsum(ordered) / (ordered.sum() or 1), ordered)
    tracer = contourpy.contour_generator(_CENTRES + corner[0], _CENTRES + corner[1], density.T, fill_type="OuterCode")
    pieces = (zip(*tracer.filled(level, np.inf), strict=True) for level in levels)
    return [Path.make_compound_path(*itertools.starmap(Path, piece)) for piece in pieces]


def corner_plot(
    columns: Mapping[str, np.ndarray],
    weights: np.ndarray,
    best: Mapping[str, float],
    truth: Mapping[str, float],
    blur: float = 1.2,
) -> Figure:
    """The densities are smoothed over at most `blur` cells."""
    size = len(columns)
    inches = min(10.0, 1.8 + 2 * size)
    figure, margin = Figure(figsize=(10, inches)), 0.85
    axes = figure.add_axes((margin / 10, margin / inches, (inches - margin) / 10, 1 - margin / inches))
    axes.set(xlim=(-0.02, size), ylim=(-0.02, size))
    axes.set_axis_off()
    cells, marks, frames, lettering = [], [], [], min(10, 1000 / size / max(map(len, columns)))
    for place, (name, values) in enumerate(columns.items()):
        marked = [best[name], truth.get(name, np.nan)]
        low, high = _limits(values, weights, marked)
        cells.append(np.clip(np.floor((values - low) / (high - low) * _CELLS), -1, _CELLS).astype(int) + 1)
        marks.append([(mark - low) / (high - low) * _SIDE if low <= mark <= high else np.nan for mark in marked])
        row, gap = size - 1 - place, size / (inches - margin)  # gap is an inch
        for tick in MaxNLocator(3).tick_values(low, high):
            if 0.03 < (at := (tick - low) / (high - low) * _SIDE) < _SIDE - 0.03:
                frames.append([(place + at, 0), (place + at, 0.04 * gap)])
                axes.text(place + at, -0.04 * gap, f"{round(tick, 14):g}", size=7, ha="center", va="top", rotation=45)
                if place:
                    frames.append([(0, row + at), (0.04 * gap, row + at)])
                    axes.text(-0.04 * gap, row + at, f"{round(tick, 14):g}", size=7, ha="right", va="center")
        axes.text(place + _SIDE / 2, -0.55 * gap, name, size=lettering, ha="center", va="top")
        if place:
            axes.text(-0.6 * gap, row + _SIDE / 2, name, size=lettering, ha="right", va="center", rotation=90)

    smoothing = [_smoothing(each, weights, blur) for each in cells]
    curves, regions, points, truths = [], [], [], []
    for across, down in itertools.combinations_with_replacement(range(size), 2):
        corner = np.array([across, size - 1 - down], float)
        frames.append(corner + _SIDE * np.array([(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)]))
        counts = np.bincount(cells[across] * (_CELLS + 2) + cells[down], weights, (_CELLS + 2) ** 2)
        counts = counts.reshape(_CELLS + 2, -1)[1:-1, 1:-1]
        (x, true_x), (y, true_y) = marks[across], marks[down]
        truths.append(corner + np.array([(true_x, 0), (true_x, _SIDE)]))
        if across == down:
            density = smoothing[across] @ counts.diagonal()
            curves.append(corner + np.column_stack([_CENTRES, 0.92 * _SIDE * density / (density.max() or 1)]))
        else:
            regions += _regions(smoothing[across] @ counts @ smoothing[down].T, corner)
            truths.append(corner + np.array([(0, true_y), (_SIDE, true_y)]))
            points.append((corner[0] + x, corner[1] + y))
    axes.add_collection(PathCollection(regions, facecolors=["#b4cce8", BLUE], linewidths=0), autolim=False)
    for lines, colour, width in ((curves, BLUE, 1.5), (truths, "#999999", 0.7), (frames, "black", 0.6)):
        axes.add_collection(LineCollection(lines, colors=colour, linewidths=width), autolim=False)
    axes.plot(*np.reshape(points, (-1, 2)).T, "+", color=ORANGE, markeredgewidth=1.5)
    return figure
