"""Whether points fill the periodic box that they are said to."""

from dataclasses import dataclass

import numpy as np

_SLABS = 1000  # in a box
_REACH = 2  # boxes on each side of 0
_MOST_OUTSIDE = 0.05  # the share of points that may lie beyond the box and be wrapped into it
_BLOCK = 2**15  # points that stay in the cache


@dataclass(frozen=True, eq=False)
class Extent:
    """Along each axis: the least and the largest coordinate, and the points in thin slabs from -2 to 2 boxes."""

    box: float
    low: np.ndarray
    high: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, positions: np.ndarray, box: float) -> Extent:
        """Of finite `positions` (N, 3)."""
        low, high, counts = np.full(3, np.inf), np.full(3, -np.inf), np.zeros((3, 2 * _REACH * _SLABS), np.int64)
        for start in range(0, len(positions), _BLOCK):
            axes = np.array(positions[start : start + _BLOCK].T, order="C")
            low, high = np.minimum(low, axes.min(axis=1)), np.maximum(high, axes.max(axis=1))
            slabs = np.clip(axes * (_SLABS / box) + _REACH * _SLABS, 0, counts.shape[1] - 1).astype(np.intp)
            counts += [np.bincount(along, minlength=counts.shape[1]) for along in slabs]
        return cls(box, low, high, counts)

    def __or__(self, other: Extent) -> Extent:
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return Extent(self.box, low, high, self.counts + other.counts)

    @property
    def size(self) -> int:
        return int(self.counts[0].sum())

    def contradiction(self, fills: bool = True) -> str | None:
        """What is wrong and how to mend it, if anything is. The box may start at 0 or be centred on it.

        The points of a survey need not be spread as those of a catalogue that `fills` the box.
        """
        return next(filter(None, (self._along(axis, fills) for axis in range(3))), None)

    def _along(self, axis: int, fills: bool) -> str | None:
        name, box, counts, size = "xyz"[axis], self.box, self.counts[axis], self.size
        low, high = float(self.low[axis]), float(self.high[axis])
        starts = (_REACH * _SLABS, _REACH * _SLABS - _SLABS // 2)
        outside = 1 - max(counts[start : start + _SLABS + 1].sum() for start in starts) / size
        occupied = np.flatnonzero(counts.reshape(-1, _SLABS).any(axis=0))
        gap = float(np.diff(occupied, append=occupied[0] + _SLABS).max() - 1) / _SLABS
        filled = (high - low) / box
        if outside > _MOST_OUTSIDE or max(-low, high) > _REACH * box:
            cause = f"reach {filled:.3g} times the size of the box"
            unit = "kpc/h" if 300 < filled < 3000 else None
        elif fills and filled < min(0.9, 1 - 30 / size):  # what uniform points leave empty is 2 / N on average
            share = f"1/{1 / filled:.3g}" if 0 < filled < 0.5 else f"{filled:.0%}"
            cause, unit = f"fill only {share} of the box", "box" if low > -0.55 and high < 1.05 else None
        elif fills and gap > max(0.02, 50 / size):
            return (
                f"a slab {gap * box:.3g} Mpc/h thick in {name} has no points (they run from {low:.6g} to "
                f"{high:.6g}; the box is {box:g}). Check the box size, and that no part of the catalogue is missing. "
                "For a survey, give its mask."
            )
        else:
            return None
        remedy = f'They look like {"box fractions" if unit == "box" else unit}: set length_unit = "{unit}".'
        return f"positions in {name} run from {low:.6g} to {high:.6g} and so {cause} of {box:g} Mpc/h. " + (
            remedy if unit else "Check the box size, the columns and length_unit, and that no part is missing."
        )
