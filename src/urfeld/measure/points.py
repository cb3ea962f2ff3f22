"""Points that arrive a chunk at a time, so that a catalogue need not fit in memory."""

import functools
import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from urfeld.errors import InputError, require_choice, require_positive
from urfeld.measure.extent import Extent

_MOST_KEPT = 1e9  # bytes of a stream that stay in memory after it is checked


class Points(NamedTuple):
    """Positions (N, 3) [Mpc/h], with any of masses [Msun/h], peculiar velocities (N, 3) [km/s] and weights."""

    positions: np.ndarray
    mass: np.ndarray | None = None
    velocities: np.ndarray | None = None
    weights: np.ndarray | None = None

    def subset(self, chosen: np.ndarray) -> Points:
        return Points(*(None if column is None else column[chosen] for column in self))  # type: ignore[arg-type]

    def require_valid(self, rows_before: int = 0) -> None:
        count = len(self.positions)
        for what, column, shape in zip(_NAMES, self, ((count, 3), (count,), (count, 3), (count,)), strict=True):
            if column is None:
                continue
            if column.shape != shape or column.dtype.kind not in "fiu":
                raise InputError(f"the {what} has shape {column.shape} and type {column.dtype}; give {shape} numbers.")
            if count and not (np.isfinite(column.min()) and np.isfinite(column.max())):
                bad = ~np.isfinite(column).reshape(count, -1).all(axis=1)
                raise InputError(
                    f"the {what} is NaN or infinite in {np.count_nonzero(bad)} row(s), first in row "
                    f"{rows_before + bad.argmax() + 1}. Remove or repair those rows."
                )

    def in_mass_bin(self, low: float, high: float, name: str) -> Points:
        """Those with low <= log10(M h / Msun) < high."""
        if self.mass is None:
            raise InputError(f"{name} has no mass column to cut on. Name one in `columns`, or drop log_mass.")
        with np.errstate(divide="ignore", invalid="ignore"):
            log_mass = np.log10(self.mass, dtype=np.float64)
        return self.subset((log_mass >= low) & (log_mass < high))


_NAMES = ("position", "mass", "velocity", "weight")


def empty_mass_bin(name: str, low: float, high: float, least: float, largest: float) -> InputError:
    return InputError(
        f"{name}: the mass bin log_mass = [{low:g}, {high:g}] is empty. The masses run from {least:.4g} to "
        f"{largest:.4g}; choose log10 of masses inside that range. They are read as Msun/h; a column of logarithms "
        "is named with columns.log_mass."
    )


@dataclass(frozen=True, eq=False)
class PointStream:
    """Points in a periodic box of side `box` [Mpc/h]. Each call of `read` goes through them all.

    `redshift` and `Omega_m` are None where they are not known. `line_of_sight` is set once the points have been
    moved to redshift space.
    """

    read: Callable[[], Iterator[Points]]
    box: float
    name: str = "the points"
    redshift: float | None = None
    Omega_m: float | None = None
    line_of_sight: str | None = None
    is_checked: bool = False

    def __post_init__(self) -> None:
        require_positive("the box size", self.box)

    def checked(self) -> PointStream:
        """Go through the points once, and refuse them if they contradict the box."""
        if self.is_checked:
            return self
        kept: list[Points] = []
        size, extents = 0, []
        for points in self.read():
            extents.append(Extent.of(points.positions, self.box))
            size += sum(column.nbytes for column in points if column is not None)
            kept = [*kept, points] if size < _MOST_KEPT else []
        if not sum(extent.size for extent in extents):
            raise InputError(f"{self.name} holds no points. Check the file, and any cut on it.")
        if problem := functools.reduce(operator.or_, extents).contradiction():
            raise InputError(f"{self.name}: {problem}")
        return replace(self, read=kept.__iter__ if kept else self.read, is_checked=True)

    def in_mass_bin(self, low: float, high: float) -> PointStream:
        """The points with low <= log10(M h / Msun) < high."""

        def read() -> Iterator[Points]:
            count, least, largest = 0, math.inf, -math.inf
            for points in self.read():
                yield (chosen := points.in_mass_bin(low, high, self.name))
                assert points.mass is not None
                count += len(chosen.positions)
                least, largest = points.mass.min(initial=least), points.mass.max(initial=largest)
            if not count:
                raise empty_mass_bin(self.name, low, high, least, largest)

        return replace(self, read=read, name=f"{self.name}, log_mass {low:g} to {high:g}", is_checked=False)

    def in_redshift_space(self, line_of_sight: str, Omega_m: float | None = None) -> PointStream:
        """Moved by v / (a H) along the axis "x", "y" or "z", in a flat universe with a cosmological constant."""
        matter = self.Omega_m if Omega_m is None else Omega_m
        if self.redshift is None or matter is None or not (0 < matter <= 1 and self.redshift > -1):
            raise InputError(
                f"{self.name}: the shift to redshift space needs the redshift ({self.redshift}) and Omega_m "
                f"({matter}). Give them, with Omega_m from 0 to 1."
            )
        per_velocity = (1 + self.redshift) / (100 * math.sqrt(matter * (1 + self.redshift) ** 3 + 1 - matter))
        return replace(self.checked().shifted(line_of_sight, per_velocity), Omega_m=matter)

    def shifted(self, line_of_sight: str, per_velocity: float) -> PointStream:
        """Moved by so many Mpc/h for each km/s."""
        require_choice("line of sight", line_of_sight, "xyz")
        axis = "xyz".index(line_of_sight)

        def read() -> Iterator[Points]:
            for points in self.read():
                if points.velocities is None:
                    raise InputError(f"{self.name} has no velocities to shift by. Name them in `columns`.")
                positions = points.positions.astype(np.result_type(points.positions, np.float32))
                positions[:, axis] += per_velocity * points.velocities[:, axis]
                yield points._replace(positions=positions)

        return replace(self, read=read, line_of_sight=line_of_sight)
