"""Bins of |k| in a periodic box: their exact numbers of modes, and averages over those modes. Needs no JAX."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from urfeld.errors import InputError, require_choice, require_positive
from urfeld.interpolation.local import stencils
from urfeld.mesh.grid import fft_friendly

MOST_FUNDAMENTALS = 2048
_PRINTED = 1e-4  # edges that are all this near to multiples of half a fundamental stand for those
_ROUNDING = 1e-9
_CHUNK = 2**15


@functools.lru_cache(maxsize=4)
def shell_counts(largest: int) -> np.ndarray:
    """The number of integer vectors with n^2 = 0, 1, ... `largest`: the squares convolved three times."""
    line = np.zeros(fft_friendly(3 * largest + 1))
    line[np.arange(1, math.isqrt(largest) + 1) ** 2], line[0] = 2, 1
    return np.rint(np.fft.irfft(np.fft.rfft(line) ** 3)[: largest + 1])


@functools.lru_cache(maxsize=2)
def _shell_moments(largest: int) -> np.ndarray:
    """The sums of mu^2, mu^4, mu^6 and mu^8 over those vectors. An FFT would lose the digits of the small shells."""
    squares, sums = np.arange(math.isqrt(largest) + 1) ** 2, np.zeros((4, largest + 1))
    in_plane = np.bincount(np.add.outer(squares[1:], squares).ravel(), minlength=largest + 1)[: largest + 1] * 4.0
    in_plane[0], powers = 1, np.arange(1, 5)[:, None]
    for start in range(0, largest + 1, _CHUNK):  # a block at a time stays in the cache
        stop = min(start + _CHUNK, largest + 1)
        for along in squares[1:][squares[1:] < stop].tolist():
            sums[:, max(start, along) : stop] += (
                2 * float(along) ** powers * in_plane[max(start - along, 0) : stop - along]
            )
    return sums / np.maximum(np.arange(largest + 1.0), 1) ** powers


@dataclass(frozen=True, eq=False)
class Bins:
    """Bins of k in a periodic `box` [Mpc/h], from each `low` to its `high` [h/Mpc].

    A mode on an edge belongs to the bin that is `closed` there.
    """

    box: float
    low: np.ndarray
    high: np.ndarray
    closed: str = "lower"

    def __post_init__(self) -> None:
        require_positive("the box size", self.box)
        require_choice("closed edge", self.closed, ("lower", "upper"))
        for name in ("low", "high"):
            object.__setattr__(self, name, np.asarray(getattr(self, name), float))
        if self.low.ndim != 1 or self.low.shape != self.high.shape:
            raise InputError("bins need one lower and one upper edge each.")

    @classmethod
    def even(cls, box: float, count: int, start: float = 0.5, step: float = 1.0, closed: str = "lower") -> Bins:
        """`start` and `step` are in fundamentals. By default the bins are centred on their multiples."""
        require_positive("the box size", box)
        edges = (start + step * np.arange(count + 1)) * 2 * math.pi / box
        return cls(box, edges[:-1], edges[1:], closed)

    @property
    def k_fundamental(self) -> float:
        return 2 * math.pi / self.box

    def subset(self, chosen: np.ndarray) -> Bins:
        return Bins(self.box, self.low[chosen], self.high[chosen], self.closed)

    @functools.cached_property
    def shell_ranges(self) -> tuple[np.ndarray, np.ndarray]:
        """Each bin holds the integers n^2 from the first array up to, but without, the second. None holds 0."""
        edges = np.maximum([self.low, self.high], 0) / self.k_fundamental
        halves = np.rint(2 * edges) / 2
        squares = (halves if np.allclose(edges, halves, _PRINTED) else edges) ** 2
        if not squares.max() <= MOST_FUNDAMENTALS**2:
            raise InputError(
                f"the bins reach {self.high.max():g} h/Mpc, over {MOST_FUNDAMENTALS} fundamentals of a box of "
                f"{self.box:g} Mpc/h. Check the box and its unit, or lower k_max."
            )
        lower = self.closed == "lower"
        first, stop = np.ceil(squares * (1 - _ROUNDING)) if lower else np.floor(squares * (1 + _ROUNDING)) + 1
        return np.maximum(first, 1).astype(int), np.maximum(stop, 1).astype(int)

    @functools.cached_property
    def _shells(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The bin, |k| and count of every shell of equal |k|."""
        first, stop = self.shell_ranges
        lengths = np.maximum(stop - first, 0)
        owner = np.repeat(np.arange(len(first)), lengths)
        squares = np.arange(len(owner)) + (first + lengths - np.cumsum(lengths))[owner]
        return owner, self.k_fundamental * np.sqrt(squares), shell_counts(int(stop.max()))[squares]

    @functools.cached_property
    def modes(self) -> np.ndarray:
        """Counting k and -k."""
        owner, _, counts = self._shells
        return np.bincount(owner, counts, len(self.low))

    @property
    def mean_k(self) -> np.ndarray:
        """NaN in an empty bin."""
        owner, k, counts = self._shells
        return np.bincount(owner, counts * k, len(self.low)) / np.where(self.modes > 0, self.modes, np.nan)

    def averaging(self, nodes: np.ndarray, mu_power: int = 0) -> np.ndarray:
        """The matrix (bins, nodes) from a function at `nodes` [h/Mpc] to its mean over each bin's modes.

        Each mode counts with mu to the even power `mu_power`, up to 8, where mu is its cosine with an axis.
        """
        matrix, shells = np.zeros(len(self.low) * len(nodes)), self._shells
        if mu_power:
            squares = np.rint((shells[1] / self.k_fundamental) ** 2).astype(int)
            shells = *shells[:2], _shell_moments(int(squares.max()))[mu_power // 2 - 1, squares]
        for start in range(0, len(shells[0]), _CHUNK):
            owner, k, counts = (part[start : start + _CHUNK] for part in shells)
            indices, weights = stencils(np.log(nodes), np.log(k))
            places = (owner[:, None] * len(nodes) + indices).ravel()
            matrix += np.bincount(places, (weights * counts[:, None]).ravel(), len(matrix))
        return matrix.reshape(len(self.low), -1) / self.modes[:, None]


def recognised_bins(k: np.ndarray, box: float) -> Bins | None:
    """The bins, one fundamental wide, that the listed `k` determine: as their centres or their modes' means."""
    scaled, fundamental = k * box / (2 * math.pi), 2 * math.pi / box
    for offset, closed in ((0.5, "lower"), (0.0, "lower"), (0.0, "upper")):
        low = np.floor(scaled - offset) + offset
        bins = Bins(box, low * fundamental, (low + 1) * fundamental, closed)
        listings = [bins.mean_k / fundamental, *([low + 0.5] if offset else [])]
        if any(np.all(abs(listing - scaled) < 2e-3 + 1e-4 * scaled) for listing in listings):
            return bins
    return None
