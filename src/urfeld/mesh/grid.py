"""The periodic cubic grid."""

import math
from dataclasses import dataclass
from numbers import Integral

from urfeld.errors import InputError, require_positive


@dataclass(frozen=True)
class Grid:
    """`n`^3 nodes in a periodic box of side `box` [Mpc/h]. Node (i, j, k) sits at (i, j, k) box / n."""

    box: float
    n: int

    def __post_init__(self) -> None:
        require_positive("the box size", self.box)
        if not isinstance(self.n, Integral) or self.n < 2 or self.n % 2:
            raise InputError(f"a grid of {self.n!r} cells a side is not possible; give an even whole number.")
        object.__setattr__(self, "box", float(self.box))
        object.__setattr__(self, "n", int(self.n))

    @property
    def shape(self) -> tuple[int, int, int]:
        return (self.n, self.n, self.n)

    @property
    def cell(self) -> float:
        """The node spacing [Mpc/h]."""
        return self.box / self.n

    @property
    def k_fundamental(self) -> float:
        """2 pi / box [h/Mpc]."""
        return 2 * math.pi / self.box

    @property
    def k_nyquist(self) -> float:
        """pi / cell [h/Mpc]."""
        return math.pi / self.cell

    def require_shape(self, shape: tuple[int, ...], what: str) -> None:
        if tuple(shape) != self.shape:
            raise InputError(f"{what} has shape {tuple(shape)}; the grid needs {self.shape}.")


def fft_friendly(minimum: float) -> int:
    """The smallest even size above `minimum` with no prime factor beyond 5."""
    powers = range(int(max(minimum, 1)).bit_length() + 1)
    odd_parts = (3**threes * 5**fives for threes in powers for fives in powers)
    return min(odd << max(1, int(minimum // odd).bit_length()) for odd in odd_parts if odd <= max(minimum, 1))


def largest_index_squared(k: float, box: float) -> int:
    """The largest integer n^2 with 2 pi |n| / box <= k. Every cut is made on this integer."""
    return math.floor((k * box / (2 * math.pi)) ** 2 * (1 + 1e-12))
