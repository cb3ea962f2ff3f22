"""Points in a periodic box, and the Fourier modes of their density."""

import math
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from urfeld.errors import InputError, require_positive
from urfeld.machine import require_memory
from urfeld.measure.extent import Extent
from urfeld.measure.mask import Mask
from urfeld.measure.points import Points, PointStream, empty_mass_bin
from urfeld.mesh.grid import Grid
from urfeld.mesh.modes import ModeSet

CRITICAL_DENSITY = 2.77536627e11  # Msun/h per (Mpc/h)^3
RESAMPLES_PER_PASS = 8


@dataclass(frozen=True, eq=False)
class Catalogue:
    """(N, 3) `positions` [Mpc/h] in a periodic box of side `box`, with optional `mass` [Msun/h].

    The box may start at 0 or be centred on it. Positions that contradict it are refused. `name` stands for
    the catalogue in messages and results. Peculiar `velocities` (N, 3) [km/s] and `weights` are for `measure_power`.
    A `mask`, a `Mask` or its array, is for the field level. Points where it is 0 are dropped, and counted in
    `outside_mask`.
    """

    positions: np.ndarray
    box: float
    mass: np.ndarray | None = None
    name: str = "the tracers"
    _: KW_ONLY
    velocities: np.ndarray | None = None
    weights: np.ndarray | None = None
    redshift: float | None = None
    Omega_m: float | None = None
    mask: Any = None
    outside_mask: int = 0

    def __post_init__(self) -> None:
        require_positive("the box size", self.box)
        for column in Points._fields:
            if getattr(self, column) is not None:
                object.__setattr__(self, column, np.asarray(getattr(self, column)))
        if self.positions.ndim != 2 or self.positions.shape[1] != 3 or not len(self.positions):
            raise InputError(f"{self.name}: the positions have shape {self.positions.shape}; give (N, 3) with N > 0.")
        try:
            self._points.require_valid()
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from error
        if problem := Extent.of(self.positions, self.box).contradiction(fills=self.mask is None):
            raise InputError(f"{self.name}: {problem}")
        if self.mask is not None:
            mask = self.mask if isinstance(self.mask, Mask) else Mask(self.mask)
            inside = mask.observed(self.positions, self.box, self.name)
            changes = {"mask": mask, "outside_mask": self.outside_mask + int(np.sum(~inside))}
            for name, value in (changes | self._points.subset(inside)._asdict()).items():
                object.__setattr__(self, name, value)

    @classmethod
    def from_stream(cls, stream: PointStream, mask: Mask | None = None) -> Catalogue:
        chunks: list[Points] = []
        for points in stream.read():
            chunks.append(points)
            size = sum(column.nbytes for chunk in chunks for column in chunk if column is not None)
            require_memory(size, f"the rest of {stream.name}", "Use a subsample, or a mass cut.")
        if not sum(len(points.positions) for points in chunks):
            raise InputError(f"{stream.name} holds no points. Check the file, and any cut on it.")
        columns: Any = (
            None if parts[0] is None else np.concatenate(parts, dtype=float) for parts in zip(*chunks, strict=True)
        )
        known: Any = {"box": stream.box, "name": stream.name, "redshift": stream.redshift, "Omega_m": stream.Omega_m}
        return cls(**Points(*columns)._asdict(), **known, mask=mask)

    @property
    def _points(self) -> Points:
        return Points(self.positions, self.mass, self.velocities, self.weights)

    def stream(self) -> PointStream:
        if self.mask:
            raise InputError(f"{self.name} has a mask, and spectra are measured in a full periodic box. Leave it out.")
        return PointStream([self._points].__iter__, self.box, self.name, self.redshift, self.Omega_m, is_checked=True)

    def in_redshift_space(self, line_of_sight: str, Omega_m: float | None = None) -> PointStream:
        """Moved by their velocities along the axis "x", "y" or "z", for `measure_power`."""
        return self.stream().in_redshift_space(line_of_sight, Omega_m)

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def shot_noise(self) -> float:
        """1 / nbar [(Mpc/h)^3], where any mask is largest."""
        return self.box**3 / len(self) * (self.mask.mean if self.mask else 1)

    def require_no_weights(self) -> None:
        if self.weights is not None:
            raise InputError(f"{self.name} has weights, which the field-level fit does not use. Leave them out.")

    def in_mass_bin(self, low: float, high: float) -> Catalogue:
        """The points with low <= log10(M h / Msun) < high."""
        chosen = self._points.in_mass_bin(low, high, self.name)
        if self.mass is not None and not len(chosen.positions):
            raise empty_mass_bin(self.name, low, high, self.mass.min(), self.mass.max())
        return replace(self, **chosen._asdict(), name=f"{self.name}, log_mass {low:g} to {high:g}")

    def _cells(self, mesh: Grid) -> np.ndarray:
        """(3, N) positions in cells, in the order of the mesh's rows, so that neighbours share the cache."""
        cells = (self.positions.T / np.float64(mesh.cell) % mesh.n).astype(np.float32)
        row = cells[0].astype(np.int64) * mesh.n + cells[1].astype(np.int64)
        return np.ascontiguousarray(cells[:, np.argsort(row, kind="stable")])

    def modes(self, modes: ModeSet, mesh: Grid, window: str = "pcs") -> np.ndarray:
        """The number-density contrast on `modes`: assigned to `mesh` with `window`, interlaced and deconvolved."""
        from urfeld.mesh.hosts import whole  # JAX, which reading and measuring do without
        from urfeld.mesh.interlacing import particle_modes

        self.require_no_weights()
        return whole(particle_modes(tuple(self._cells(mesh)), None, mesh, window, modes))[0].astype(complex)

    def resampled_modes(self, modes: ModeSet, mesh: Grid, window: str, seed: int) -> Iterator[np.ndarray]:
        """Without end, the contrasts of `RESAMPLES_PER_PASS` bootstrap resamples: (resamples, modes).

        They are not interlaced: an alias of 1 % in amplitude does not show in their scatter.
        """
        from urfeld.mesh.hosts import whole
        from urfeld.mesh.interlacing import particle_modes

        cells, generator, count = tuple(self._cells(mesh)), np.random.default_rng(seed), len(self)
        while True:
            draws = [
                np.bincount(generator.integers(count, size=count), minlength=count) for _ in range(RESAMPLES_PER_PASS)
            ]
            yield whole(particle_modes(cells, np.stack(draws, axis=1, dtype=np.float32), mesh, window, modes, False))

    def lagrangian_radius(self, Omega_m: float) -> float:
        """The radius [Mpc/h] that holds the mean mass at the mean density; 0 without masses."""
        if self.mass is None:
            return 0.0
        density = CRITICAL_DENSITY * Omega_m
        return math.cbrt(3 * float(np.mean(self.mass, dtype=np.float64)) / (4 * math.pi * density))
