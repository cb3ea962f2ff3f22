"""Points in a periodic box, and the Fourier modes of their density."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from urfeld.errors import InputError, require_positive
from urfeld.mesh.grid import Grid
from urfeld.mesh.interlacing import particle_modes
from urfeld.mesh.modes import ModeSet

RESAMPLES_PER_PASS = 8
_MOST_OUTSIDE = 0.05  # the share of points that may lie beyond the box and be wrapped into it


def _widest_gap(turns: np.ndarray) -> float:
    """The longest empty stretch of a circle of length 1, to a thousandth."""
    filled = np.flatnonzero(np.bincount(np.floor(turns * 1000).astype(np.int64) % 1000))
    return float(np.diff(filled, append=filled[0] + 1000).max() - 1) / 1000


@dataclass(frozen=True, eq=False)
class Catalogue:
    """(N, 3) `positions` [Mpc/h] in a periodic box of side `box`, with optional `mass` [Msun/h].

    The box may start at 0 or be centred on it. Positions that contradict it are refused. `name` stands for
    the catalogue in messages and results.
    """

    positions: np.ndarray
    box: float
    mass: np.ndarray | None = None
    name: str = "the tracers"

    def __post_init__(self) -> None:
        require_positive("the box size", self.box)
        positions = np.asarray(self.positions)
        object.__setattr__(self, "positions", positions)
        if positions.ndim != 2 or positions.shape[1] != 3 or not len(positions):
            raise InputError(f"{self.name}: the positions have shape {positions.shape}; give (N, 3) with N > 0.")
        self._require_finite(np.isfinite(positions).all(axis=1), "position")
        if self.mass is not None:
            object.__setattr__(self, "mass", np.asarray(self.mass))
            if self.mass.shape != (len(positions),):
                raise InputError(f"{self.name}: the masses have shape {self.mass.shape}; give one for each position.")
            self._require_finite(np.isfinite(self.mass), "mass")
        for axis, values in zip("xyz", positions.T, strict=True):
            self._require_box(axis, values)

    def _require_finite(self, finite: np.ndarray, what: str) -> None:
        if not finite.all():
            raise InputError(
                f"{self.name}: the {what} is NaN or infinite in {np.count_nonzero(~finite)} row(s), first in row "
                f"{np.argmin(finite) + 1}. Remove or repair those rows."
            )

    def _require_box(self, axis: str, values: np.ndarray) -> None:
        low, high, box = float(values.min()), float(values.max()), self.box
        outside = min(np.mean((values < start) | (values > start + box)) for start in (0, -box / 2))
        filled = (high - low) / box
        if outside > _MOST_OUTSIDE or max(-low, high) > 2 * box:
            cause = f"reach {filled:.3g} times the size of the box"
            unit = "kpc/h" if 300 < filled < 3000 else None
        elif filled < min(0.9, 1 - 30 / len(values)):  # what uniform points leave empty is 2 / N on average
            cause = (
                f"fill only 1/{1 / filled:.3g} of the box" if 0 < filled < 0.5 else f"fill only {filled:.0%} of the box"
            )
            unit = "box" if high - low < 1.1 else None
        elif (gap := _widest_gap(values / box)) > max(0.02, 50 / len(values)):
            raise InputError(
                f"{self.name}: a slab {gap * box:.3g} Mpc/h thick in {axis} has no points (they run from {low:.6g} to "
                f"{high:.6g}; the box is {box:g}). Check the box size, and that no part of the catalogue is missing."
            )
        else:
            return
        remedy = f'They look like {"box fractions" if unit == "box" else unit}: set length_unit = "{unit}".'
        raise InputError(
            f"{self.name}: positions in {axis} run from {low:.6g} to {high:.6g} and so {cause} of {box:g} Mpc/h. "
            + (remedy if unit else "Check the box size, the columns and length_unit.")
        )

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def shot_noise(self) -> float:
        """1 / nbar [(Mpc/h)^3]."""
        return self.box**3 / len(self)

    def in_mass_bin(self, low: float, high: float) -> "Catalogue":
        """The points with low <= log10(M h / Msun) < high."""
        if self.mass is None:
            raise InputError(f"{self.name} has no mass column to cut on. Name one in `columns`, or drop log_mass.")
        with np.errstate(divide="ignore", invalid="ignore"):
            log_mass = np.log10(self.mass, dtype=np.float64)
        chosen = (log_mass >= low) & (log_mass < high)
        if not chosen.any():
            raise InputError(
                f"{self.name}: the mass bin log_mass = [{low:g}, {high:g}] is empty. The masses run from "
                f"{self.mass.min():.4g} to {self.mass.max():.4g}; choose log10 of masses inside that range. "
                "They are read as Msun/h; a column of logarithms is named with columns.log_mass."
            )
        name = f"{self.name}, log_mass {low:g} to {high:g}"
        return replace(self, positions=self.positions[chosen], mass=self.mass[chosen], name=name)

    def _cells(self, mesh: Grid) -> np.ndarray:
        """(3, N) positions in cells, in the order of the mesh's rows, so that neighbours share the cache."""
        cells = (self.positions.T / np.float64(mesh.cell) % mesh.n).astype(np.float32)
        row = cells[0].astype(np.int64) * mesh.n + cells[1].astype(np.int64)
        return np.ascontiguousarray(cells[:, np.argsort(row, kind="stable")])

    def modes(self, modes: ModeSet, mesh: Grid, window: str = "pcs") -> np.ndarray:
        """The number-density contrast on `modes`: assigned to `mesh` with `window`, interlaced and deconvolved."""
        return np.asarray(particle_modes(tuple(self._cells(mesh)), None, mesh, window, modes), complex)[0]

    def resampled_modes(self, modes: ModeSet, mesh: Grid, window: str, seed: int) -> Iterator[np.ndarray]:
        """Without end, the contrasts of `RESAMPLES_PER_PASS` bootstrap resamples: (resamples, modes).

        They are not interlaced: an alias of 1 % in amplitude does not show in their scatter.
        """
        cells, generator, count = tuple(self._cells(mesh)), np.random.default_rng(seed), len(self)
        while True:
            draws = [
                np.bincount(generator.integers(count, size=count), minlength=count) for _ in range(RESAMPLES_PER_PASS)
            ]
            yield np.asarray(
                particle_modes(cells, np.stack(draws, axis=1, dtype=np.float32), mesh, window, modes, False)
            )

    def lagrangian_radius(self, Omega_m: float) -> float:
        """The radius [Mpc/h] that holds the mean mass at the mean density; 0 without masses."""
        if self.mass is None:
            return 0.0
        density = 2.77536627e11 * Omega_m  # Msun/h per (Mpc/h)^3
        return math.cbrt(3 * float(np.mean(self.mass, dtype=np.float64)) / (4 * math.pi * density))
