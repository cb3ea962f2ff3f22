"""The rows that a fit uses, and the bins, covariance, window and bispectrum that go with them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from urfeld.errors import InputError, require_choice
from urfeld.measure.bins import Bins, recognised_bins
from urfeld.measure.triangles import Bispectrum
from urfeld.spectrum.multipoles import NAMES as MULTIPOLES

K_LIMITS = (1e-4, 2.0)  # h/Mpc
MOST_BINS, MOST_TRIANGLES = 10_000, 4000


@dataclass(frozen=True, eq=False)
class Window:
    """`matrix` takes the model's `multipoles` at `k` [h/Mpc], one whole multipole after another, to the data."""

    matrix: Any
    k: Any
    multipoles: tuple[str, ...] = MULTIPOLES


def rows_within(k: np.ndarray, k_min: float, k_max: float, empty: np.ndarray) -> np.ndarray:
    if k.ndim != 1:
        raise InputError(f"k has shape {k.shape}. Give one value for each bin.")
    k = np.where(np.isfinite(k), k, np.nan)
    # A row without a k is harmless only where its neighbours show that it lies outside the cuts.
    beyond = np.logical_or.accumulate(k > k_max) | np.logical_or.accumulate((k < k_min)[::-1])[::-1]
    if (unknown := np.isnan(k) & ~beyond & ~empty).any():
        raise InputError(f"row {unknown.argmax() + 1} has k = NaN or infinity. Remove the row, or repair it.")
    rows = np.flatnonzero((k >= k_min * (1 - 1e-9)) & (k <= k_max * (1 + 1e-9)) & ~empty)
    if not len(rows):
        raise InputError(f"no row has {k_min:g} <= k <= {k_max:g}. Check k_min and k_max, and that k is in h/Mpc.")
    if (disordered := np.diff(k[rows]) <= 0).any():
        before, after = rows[disordered.argmax() :][:2]
        raise InputError(
            f"k is {'repeated' if k[before] == k[after] else 'not sorted'}: row {after + 1} has {k[after]:g} after "
            f"{k[before]:g}. Give each bin once, by increasing k."
        )
    if k[rows[0]] < K_LIMITS[0] or k[rows[-1]] > K_LIMITS[1] or len(rows) > MOST_BINS:
        raise InputError(
            f"the cuts leave {len(rows):,} rows from k = {k[rows[0]]:g} to {k[rows[-1]]:g}. Set k_min and k_max so "
            f"that at most {MOST_BINS:,} remain, from {K_LIMITS[0]:g} to {K_LIMITS[1]:g} h/Mpc."
        )
    return rows


def cut_values(values: Any, what: str, k: np.ndarray, rows: np.ndarray, *, positive: bool = False) -> np.ndarray:
    if np.shape(values) != k.shape:
        raise InputError(f"{what} has {np.size(values)} values and k has {len(k)}. Give one for each k.")
    kept = np.asarray(values, float)[rows]
    rule = "finite and positive" if positive else "finite"
    if not (valid := np.isfinite(kept) & ((kept > 0) | (not positive))).all():
        row = rows[valid.argmin()]
        raise InputError(
            f"row {row + 1} (k = {k[row]:g}) has {what} = {kept[valid.argmin()]:g}; it must be {rule}. Repair "
            "the row, or cut it off with k_min or k_max."
        )
    return kept


def bins_of_rows(given: Bins | None, k: np.ndarray, rows: np.ndarray, box: float | None) -> Bins:
    """Those `given` for the whole table, or else the ones that its k reveal."""
    if given is None:
        if box is None:
            raise InputError("box is missing. The average over each bin's modes and the Gaussian errors need it.")
        if (found := recognised_bins(k[rows], box)) is None:
            raise InputError(
                f"the listed k do not tell which modes of a {box:g} Mpc/h box each bin holds. Check the box, and "
                "give bin_edges, such as { start = 0.5, step = 1.0 } in units of 2 pi / box."
            )
        bins = found
    elif len(given.low) != len(k):
        raise InputError(f"there are {len(given.low)} bins for {len(k)} rows. Give one bin for each row.")
    else:
        bins = given.subset(rows)
    outside = ~((k[rows] >= bins.low * (1 - 1e-6)) & (k[rows] <= bins.high * (1 + 1e-6)))
    if outside.any():
        at = outside.argmax()
        raise InputError(
            f"row {rows[at] + 1} has k = {k[rows[at]]:g}, outside its bin, {bins.low[at]:g} to {bins.high[at]:g} "
            "h/Mpc. Check bin_edges, the box and the unit of k."
        )
    overlapping = bins.low[1:] < bins.high[:-1] * (1 - 1e-6)
    if overlapping.any():
        raise InputError(f"the bin of row {rows[overlapping.argmax()] + 1} overlaps the next. Check the edges.")
    if not bins.modes.all():
        raise InputError(
            f"the bin of row {rows[bins.modes.argmin()] + 1} holds no mode of the box. Raise k_min above its k, "
            "or check the edges."
        )
    return bins


def _kept(what: str, length: int, layout: Sequence[str], names: list[str], size: int, rows: np.ndarray) -> np.ndarray:
    """The places of the fitted values along an axis that has blocks of the whole table, or of the bins used."""
    if length not in (len(layout) * size, len(layout) * len(rows)):
        raise InputError(
            f"the {what} has {length} rows. For {', '.join(layout)} it needs {len(layout) * size} for the whole "
            f"table, or {len(layout) * len(rows)} for the bins within the cuts."
        )
    block = length // len(layout)
    return np.concatenate(
        [block * layout.index(name) + (rows if block == size else np.arange(block)) for name in names]
    )


def cut_window(window: Window, layout: Sequence[str], names: list[str], size: int, rows: np.ndarray) -> Window:
    matrix, k = np.asarray(window.matrix), np.asarray(window.k, float)
    for name in window.multipoles:
        require_choice("multipole of the window", name, MULTIPOLES)
    if k.ndim != 1 or matrix.ndim != 2 or matrix.shape[1] != len(window.multipoles) * len(k):
        raise InputError(
            f"the window has shape {matrix.shape}. It needs a column for each of its {k.size} k in each of "
            f"{', '.join(window.multipoles)}; check that it is not transposed."
        )
    matrix = matrix[_kept("window", len(matrix), layout, names, size, rows)].reshape(-1, len(window.multipoles), len(k))
    matrix = matrix.astype(float)  # only now, since the whole may not fit in memory
    reached = matrix.any(axis=(0, 1))
    if not (
        np.isfinite(matrix).all()
        and reached.any()
        and K_LIMITS[0] / 10 <= k[reached].min() <= k[reached].max() <= K_LIMITS[1]
    ):
        raise InputError(
            f"the window must be finite, and take k from 1e-5 to {K_LIMITS[1]:g} h/Mpc. Cut off its other columns."
        )
    return Window(matrix[..., reached].reshape(len(matrix), -1), k[reached], tuple(window.multipoles))


def cut_covariance(covariance: Any, layout: Sequence[str], names: list[str], size: int, rows: np.ndarray) -> np.ndarray:
    matrix = np.asarray(covariance)
    if matrix.ndim != 2 or len(matrix) != matrix.shape[1]:
        raise InputError(f"the covariance has shape {matrix.shape}. Give a square matrix.")
    kept = _kept("covariance", len(matrix), layout, names, size, rows)
    matrix = matrix[np.ix_(kept, kept)].astype(float)
    variances = np.diag(matrix)
    if not np.isfinite(matrix).all():
        raise InputError("the covariance holds NaN or infinity within the cuts. Repair it, or cut those bins off.")
    if variances.min() > 0:
        correlation = matrix / np.sqrt(np.outer(variances, variances))
        if abs(correlation - correlation.T).max() > 1e-4:
            raise InputError("the covariance is not symmetric. Give the whole matrix, not one triangle of it.")
        if np.linalg.eigvalsh(correlation)[0] > 1e-10:
            return (matrix + matrix.T) / 2
    raise InputError(
        "the covariance is not positive definite. Estimate it from more mocks than there are bins, save it with "
        "more digits, or lower k_max."
    )


def cut_bispectrum(measured: Bispectrum, box: float | None, k_min: float, k_max: float) -> Bispectrum:
    """The triangles within the cuts, without their shot noise."""
    if box is None or not math.isclose(measured.bins.box, box, rel_tol=1e-4):
        raise InputError(
            f"the bispectrum's box is {measured.bins.box:g} Mpc/h, and P_gg's is not. Measure both in one."
        )
    sides = measured.k
    rows = np.flatnonzero((sides.max(axis=1) <= k_max) & (sides.min(axis=1) >= k_min))
    if not 0 < len(rows) <= MOST_TRIANGLES or not np.isfinite(measured.bispectrum[rows]).all():
        raise InputError(
            f"the cuts leave {len(rows):,} bins of the bispectrum. Choose its k_max and its bins so that 1 to "
            f"{MOST_TRIANGLES:,} remain, all finite."
        )
    without_noise = measured.bispectrum - measured.shot_noise * (not measured.subtracted)
    return replace(measured, bispectrum=without_noise, subtracted=True).subset(rows)
