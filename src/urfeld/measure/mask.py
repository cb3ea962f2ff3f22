"""A survey's mask or selection function in a periodic box."""

import functools
from dataclasses import dataclass

import numpy as np

from urfeld.errors import InputError

_BLOCKS, _CLEARLY_EXPECTED, _MOST_EMPTY = 8, 50, 0.05


@dataclass(frozen=True, eq=False)
class Mask:
    """The chance, from 0 to 1, that a tracer is observed. Element [i, j, k] fills the cell from (i, j, k) box / n."""

    values: np.ndarray
    name: str = "the mask"

    def __post_init__(self) -> None:
        values = np.asarray(self.values)
        if values.ndim != 3 or len(set(values.shape)) != 1 or not values.size or values.dtype.kind not in "bfiu":
            raise InputError(
                f"{self.name} holds {values.dtype} values of shape {values.shape}; give real numbers on a cubic grid "
                "(n, n, n) that fills the box."
            )
        if not 0 <= values.min() <= values.max() <= 1 or not values.any():
            raise InputError(
                f"{self.name} runs from {values.min():g} to {values.max():g}. Give the chance that a tracer is "
                "observed: from 0 to 1, and not 0 everywhere."
            )
        object.__setattr__(self, "values", values)

    @functools.cached_property
    def mean(self) -> float:
        """Over the largest value, as `on_grid` is."""
        return float(self.values.mean(dtype=float) / self.values.max())

    def observed(self, positions: np.ndarray, box: float, name: str) -> np.ndarray:
        """Which of the `positions` lie where it is not 0. A part of the survey that holds none is refused."""
        n = len(self.values)
        cells, width = cells_of(positions, box, n), -(-n // _BLOCKS)
        inside, expected = self.values[tuple(cells)] > 0, self.values
        for axis in range(3):
            expected = np.add.reduceat(expected, np.arange(0, n, width), axis, dtype=float)
        expected = expected.ravel() / expected.sum()
        blocks = np.ravel_multi_index(tuple(cells[:, inside] // width), (-(-n // width),) * 3)
        empty = (np.bincount(blocks, minlength=len(expected)) == 0) & (expected * len(positions) > _CLEARLY_EXPECTED)
        if not inside.any() or expected[empty].sum() > _MOST_EMPTY:
            raise InputError(
                f"{name} has no points in {expected[empty].sum() or 1:.0%} of {self.name}. Check the box, the unit of "
                "length, and that the mask's axes are x, y, z, with 1 where tracers are observed."
            )
        return inside

    def on_grid(self, least: int) -> np.ndarray:
        """On the coarsest even grid of `least` cells or more whose cells nest with its own; the largest value is 1."""
        n = len(self.values)
        size = next(size for size in range(least + least % 2, 2 * (n + least) + 2, 2) if not (n % size and size % n))
        if size < n:
            values = self.values.reshape((size, n // size) * 3).mean(axis=(1, 3, 5), dtype=float)
        else:
            values = self.values[np.ix_(*[np.arange(size) * n // size] * 3)]
        return (values / self.values.max()).astype(np.float32)


def cells_of(positions: np.ndarray, box: float, n: int) -> np.ndarray:
    """(3, N) indices."""
    return np.floor(positions.T * np.float64(n / box)).astype(np.int64) % n
