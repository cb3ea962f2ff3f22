"""The density contrast of points or of a mesh in Fourier space, with the sums that give its shot noise."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from urfeld.errors import InputError
from urfeld.machine import require_memory, usable_memory
from urfeld.measure.catalogue import Catalogue
from urfeld.measure.points import Points, PointStream
from urfeld.mesh.field import MeshField
from urfeld.mesh.grid import Grid
from urfeld.mesh.shells import Planes, interlaced_planes, planes_of
from urfeld.mesh.tiles import assign_points, capacity
from urfeld.mesh.windows import support_of

LARGEST_MESH = 4096
_MOST_BOXES = 10  # that bare positions may span before they are taken for another unit

Source = PointStream | MeshField


@dataclass(frozen=True, eq=False)
class Density:
    """`sums` is the number of points and the sums of their weights to the powers 1, 2 and 3; None for a mesh."""

    planes: Planes
    box: float
    sums: tuple[float, ...] | None

    @property
    def count(self) -> int | None:
        return int(self.sums[0]) if self.sums else None

    @property
    def shot_noise(self) -> float:
        """V sum w^2 / (sum w)^2 [(Mpc/h)^3], which is 1 / nbar for equal weights."""
        return self.box**3 * self.sums[2] / self.sums[1] ** 2 if self.sums else 0.0


def _bare_points(positions: np.ndarray, weights: Any, box: float) -> PointStream:
    """Any points will do, clustered or wrapped, but not those that are plainly in another unit."""
    points = Points(positions, weights=None if weights is None else np.asarray(weights))
    if positions.ndim != 2 or positions.shape[1] != 3 or not len(positions):
        raise InputError(f"the array has shape {positions.shape}. Give positions (N, 3), or a mesh (n, n, n).")
    points.require_valid()
    low, high = float(positions.min()), float(positions.max())
    if high - low > _MOST_BOXES * box or (low >= -0.5 and high <= 1 and high - low > 0.9 and box > 10):
        raise InputError(f"the positions run from {low:g} to {high:g}, but the box is {box:g}. Give them in Mpc/h.")
    return PointStream([points].__iter__, box, is_checked=True)


def as_source(given: Any, grid: Grid, weights: Any = None) -> Source:
    """Positions, a mesh, a `Catalogue`, a `PointStream` or a `MeshField`, for a measurement on `grid`."""
    if not isinstance(given, Catalogue | PointStream | MeshField):
        array = np.asarray(given)
        if array.ndim != 3:
            return _bare_points(array, weights, grid.box)
        given = MeshField(array, grid.box)
    if isinstance(given, Catalogue):
        given = (given if weights is None else replace(given, weights=weights)).stream()
    elif weights is not None:
        raise InputError("weights go with positions or a Catalogue. A file's are named in `columns`.")
    if abs(given.box / grid.box - 1) > 1e-4:
        raise InputError(f"{given.name} has a box of {given.box:g} Mpc/h, not {grid.box:g}. Use one box size.")
    if isinstance(given, MeshField) and given.grid.n < grid.n:
        raise InputError(f"{given.name} has only {given.grid.n}^3 cells. Measure on a mesh of at most that size.")
    return given


def require_room(sources: list[Source], grid: Grid, interlace: bool) -> None:
    """Refuse a mesh that would not fit, before any file is read."""

    def size(n: int) -> float:
        meshes = [
            8 * n**2 * (source.grid.n + n * (source.grid.n > n))
            if isinstance(source, MeshField)
            else 4 * n**3 * (1 + interlace)
            for source in sources
        ]
        return sum(meshes) + 12 * min(capacity(n), n**3)

    if grid.n > LARGEST_MESH or grid.n < 4:
        raise InputError(f"a mesh of {grid.n}^3 cells cannot be used. Give one from 4 to {LARGEST_MESH}.")
    usable = usable_memory()
    fitting = max((n for n in range(64, grid.n, 64) if size(n) < usable), default=32)
    require_memory(size(grid.n), f"a mesh of {grid.n}^3", f"Use a smaller one, such as {fitting}^3.")


def density_of(source: Source, grid: Grid, window: str, interlace: bool, weight_power: int = 1) -> Density:
    """With its window divided out. The points' weights are raised to `weight_power`."""
    support_of(window)
    if isinstance(source, MeshField):
        return Density(planes_of(source.spectrum(grid.n)), grid.box, None)
    sums, offsets, scale = np.zeros(4), (0.0, 0.5)[: 1 + interlace], 0.0

    def chunks() -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
        nonlocal sums, scale
        for points in source.checked().read():
            if points.weights is None:
                sums = sums + len(points.positions)
                yield points.positions, None
            elif len(points.positions):
                weights = points.weights.astype(float) ** weight_power
                scale = scale or float(np.abs(weights).max())  # masses would overflow float32 in the end
                weights /= scale or 1
                sums = sums + np.array([len(weights), weights.sum(), weights @ weights, weights**2 @ weights])
                yield points.positions, weights

    meshes = assign_points(chunks(), grid, window, offsets)
    if not sums[1] > 0:
        raise InputError(f"{source.name}: the weights do not have a positive sum. Check their column.")
    return Density(interlaced_planes(meshes, offsets, window, sums[1]), grid.box, tuple(sums.tolist()))
