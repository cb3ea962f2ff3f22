"""Friends-of-friends groups in a periodic box. Needs no JAX.

The points are sorted into cells whose diagonal is the linking length, so a cell is one group whatever it holds, and
two cells need only their first link. Only cells with points exist. Copies of those at the lower faces, beyond the
upper ones, make the box periodic.
"""

import math
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from numba.extending import register_jitable

from urfeld.errors import InputError, require_positive
from urfeld.machine import require_memory, split_over_threads, thread_count
from urfeld.measure.points import Points
from urfeld.mesh.compiled import compiled

_REACH = 2  # cells that a link can span
_FEW_PAIRS = 400
# A column along z is two cells wide, so links reach only the next. From the highest bits down, a cell's key holds its
# column's x and y, its z, and its place across the column.
_X, _Y, _Z = 1 << 43, 1 << 23, 1 << 2
_COLUMNS = np.array([0, _Y, _X, _X - _Y, _X + _Y])  # a column's own, and its neighbours that follow it
_BYTES_PER_POINT = 64


@dataclass(frozen=True, eq=False)
class Halos:
    """Groups, by decreasing number of `members`. `labels` has each point's halo, or -1.

    `positions` (halos, 3) are the centres of mass [Mpc/h]. The mean `velocities` and the `mass` have the units of what
    `find_halos` was given, as a rule km/s and Msun/h, and are None without it.
    """

    members: np.ndarray
    positions: np.ndarray
    velocities: np.ndarray | None
    mass: np.ndarray | None
    labels: np.ndarray


@compiled
def _cell_keys(positions: np.ndarray, box: float, cells: int, keys: np.ndarray, at_a_face: np.ndarray) -> None:
    def index(position: float) -> int:
        turns = np.float64(position) / box
        return min(int((turns - np.floor(turns)) * cells), cells - 1)

    for p in range(len(positions)):
        x, y, z = index(positions[p, 0]), index(positions[p, 1]), index(positions[p, 2])
        keys[p] = (x >> 1) * _X + ((y >> 1) + 1) * _Y + (z + _REACH) * _Z + 2 * (x & 1) + (y & 1)
        at_a_face[p] = (x < _REACH) | (y < _REACH) << 1 | (z < _REACH) << 2


@compiled
def _take_rows(positions: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    for p, row in enumerate(rows):
        out[p, 0], out[p, 1], out[p, 2] = positions[row, 0], positions[row, 1], positions[row, 2]


@register_jitable(forceinline=True)
def _root(parents: np.ndarray, cell: int) -> int:
    while parents[cell] != cell:
        parents[cell] = parents[parents[cell]]
        cell = parents[cell]
    return cell


@register_jitable(forceinline=True, error_model="numpy")
def _offset(points: np.ndarray, to: int, origin: int, axis: int, box: float) -> float:
    """To the nearest periodic image."""
    offset = np.float64(points[to, axis]) - np.float64(points[origin, axis])
    return offset if abs(offset) < box / 2 else offset - box * np.rint(offset / box)


@register_jitable(forceinline=True)
def _distance_squared(points: np.ndarray, a: int, b: int, box: float) -> float:
    return _offset(points, a, b, 0, box) ** 2 + _offset(points, a, b, 1, box) ** 2 + _offset(points, a, b, 2, box) ** 2


@register_jitable
def _near_the_bounds(points: np.ndarray, these: np.ndarray, others: np.ndarray, box: float, limit: float) -> np.ndarray:
    """Those of `these` within the linking length of the box around `others`."""
    low, high, kept, count = np.zeros(3), np.zeros(3), np.empty_like(these), 0
    for other in others:
        for axis in range(3):
            offset = _offset(points, other, others[0], axis, box)
            low[axis], high[axis] = min(low[axis], offset), max(high[axis], offset)
    for point in these:
        squared = 0.0
        for axis in range(3):
            offset = _offset(points, point, others[0], axis, box)
            squared += max(low[axis] - offset, offset - high[axis], 0.0) ** 2
        kept[count] = point
        count += squared <= limit * (1 + 1e-9)
    return kept[:count]


@register_jitable
def _crowds_link(points: np.ndarray, first: np.ndarray, second: np.ndarray, box: float, limit: float) -> bool:
    """Whether two large sets have a link: drop what is too far from the other set, and halve the larger."""
    pending, axis = [(first, second)], 0
    while pending:
        these, others = pending.pop()
        these = _near_the_bounds(points, these, others, box, limit)
        if not len(these):
            continue
        others = _near_the_bounds(points, others, these, box, limit)
        larger, smaller = (these, others) if len(these) > len(others) else (others, these)
        last = len(larger) * len(smaller) <= 25 * _FEW_PAIRS
        for a in smaller[: len(smaller) if last else 2]:  # in a crowd, almost any point has a link if one has
            for b in larger:
                if _distance_squared(points, a, b, box) <= limit:
                    return True
        if not last:
            along = np.empty(len(larger))
            axis = (axis + 1) % 3
            for index, point in enumerate(larger):
                along[index] = _offset(points, point, larger[0], axis, box)
            lower = along < along.mean()
            if lower.all() or not lower.any():
                lower = np.arange(len(larger)) < len(larger) // 2
            pending += [(larger[lower], smaller), (larger[~lower], smaller)]
    return False


@register_jitable(forceinline=True)
def _cells_link(points: np.ndarray, starts: np.ndarray, first: int, second: int, box: float, limit: float) -> bool:
    a0, a1, b0, b1 = (
        np.int64(starts[first]),
        np.int64(starts[first + 1]),
        np.int64(starts[second]),
        np.int64(starts[second + 1]),
    )
    few = (a1 - a0) * (b1 - b0) <= _FEW_PAIRS
    for a in range(a0, a1 if few else min(a1, a0 + 4)):
        for b in range(b0, b1 if few else min(b1, b0 + 32)):
            if _distance_squared(points, a, b, box) <= limit:
                return True
    return not few and _crowds_link(points, np.arange(a0, a1), np.arange(b0, b1), box, limit)


@compiled
def _link(keys: Any, starts: Any, points: Any, parents: Any, box: float, limit: float, these: Any, others: Any) -> None:
    """Join the cells in the range `these` to later ones in the range `others`. A group's root is its first cell."""
    if these[0] >= these[1]:
        return
    cursors = np.maximum(np.searchsorted(keys, keys[these[0]] + _COLUMNS - (_REACH + 1) * _Z), others[0])
    for cell in range(these[0], these[1]):
        for column in range(len(_COLUMNS)):
            middle, other = (keys[cell] & -_Z) + _COLUMNS[column], cursors[column]
            least = middle - _REACH * _Z if column else keys[cell] + 1
            other += keys[other] < least  # most cursors move by one, which should cost no branch
            while keys[other] < least:
                other += 1
            cursors[column] = other
            while keys[other] < middle + (_REACH + 1) * _Z and other < others[1]:
                first, second = _root(parents, cell), _root(parents, other)
                if first != second and _cells_link(points, starts, cell, other, box, limit):
                    parents[max(first, second)] = min(first, second)
                other += 1


@compiled
def _groups(
    starts: np.ndarray, order: np.ndarray, originals: np.ndarray, parents: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """Join each copy's cell to its original's, label the points by their root cell, and count each root's points."""
    count, sizes = len(labels), np.zeros(len(parents), np.int32)
    of_copies = np.empty(len(originals), np.int64)
    for cell in range(len(parents)):
        for p in order[starts[cell] : starts[cell + 1]]:
            if p < count:
                labels[p] = cell
                sizes[cell] += 1
            else:
                of_copies[p - count] = cell
    for copy, original in enumerate(originals):
        first, second = _root(parents, of_copies[copy]), _root(parents, labels[original])
        parents[max(first, second)] = min(first, second)
    for cell in range(len(parents)):  # a parent comes before its child
        parents[cell] = parents[parents[cell]]
        if parents[cell] != cell:
            sizes[parents[cell]] += sizes[cell]
            sizes[cell] = 0
    return sizes


@compiled
def _sums(labels: Any, halo_of_cell: Any, positions: Any, velocities: Any, box: float, firsts: Any, sums: Any) -> None:
    """Turn the labels from cells into halos, and add up the offsets from each one's first point, and the velocities."""
    for p in range(len(labels)):
        labels[p] = halo = halo_of_cell[labels[p]]
        if halo >= 0:
            firsts[halo] = min(firsts[halo], p)
            for axis in range(3):
                sums[halo, axis] += _offset(positions, p, firsts[halo], axis, box)
                if len(velocities):
                    sums[halo, 3 + axis] += velocities[p, axis]


def _sorted_cells(positions: np.ndarray, box: float, cells: int) -> tuple[np.ndarray, ...]:
    """The cells' keys with an end mark, where each starts in `order`, `order`, and the point behind each copy."""
    count = len(positions)
    keys, faces = np.empty(count, np.int64), np.empty(count, np.uint8)
    split_over_threads(lambda a, b: _cell_keys(positions[a:b], box, cells, keys[a:b], faces[a:b]), count)
    near = np.flatnonzero(faces)
    copied = {axes: near[faces[near] & axes == axes] for axes in range(1, 8)}
    periods = cells // 2 * _X, cells // 2 * _Y, cells * _Z
    shifts = {axes: sum(period for axis, period in enumerate(periods) if axes >> axis & 1) for axes in copied}
    keys = np.concatenate([keys, *(keys[rows] + shifts[axes] for axes, rows in copied.items()), [2**63 - 1]])
    order = np.argsort(keys).astype(np.int32)
    keys = keys[order]
    starts = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1]])).astype(np.int32)
    return keys[starts], starts, order[:-1], np.concatenate(list(copied.values()))


def _linked_cells(
    positions: np.ndarray, box: float, length: float, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's root and each root's number of points. `labels` gets each point's cell."""
    keys, starts, order, originals = _sorted_cells(
        positions, box, 2 * math.ceil(math.sqrt(0.75) * box / length * (1 + 1e-9))
    )
    rows, copies = order.copy(), np.flatnonzero(order >= len(positions))
    rows[copies] = originals[order[copies] - len(positions)]
    points, parents = np.empty((len(rows), 3), positions.dtype), np.arange(len(keys) - 1, dtype=np.int32)
    split_over_threads(lambda a, b: _take_rows(positions, rows[a:b], points[a:b]), len(rows))

    def link(these: tuple[int, int], others: tuple[int, int]) -> None:
        _link(keys, starts, points, parents, box, length**2, these, others)

    edges = np.linspace(0, len(parents), thread_count() + 1).astype(int).tolist()
    split_over_threads(lambda a, b: link((edges[a], edges[b]), (edges[a], edges[b])), thread_count())
    for edge in edges[1:-1]:  # the links between two threads' cells
        link((int(np.searchsorted(keys, keys[edge] - _COLUMNS.max() - (_REACH + 1) * _Z)), edge), (edge, len(parents)))
    return parents, _groups(starts, order, originals, parents, labels)


def find_halos(
    positions: Any,
    box: float,
    linking_length: float | None = None,
    min_members: int = 20,
    *,
    velocities: Any = None,
    particle_mass: float | None = None,
) -> Halos:
    """The groups of `positions` (N, 3) [Mpc/h] in which each point is within `linking_length` [Mpc/h] of another.

    The length is by default 0.2 of the mean separation. A centre is right for a group that spans under half the box.
    """
    positions, velocities = (None if given is None else np.asarray(given) for given in (positions, velocities))
    require_positive("the box size", box)
    if positions.ndim != 2 or not 0 < len(positions) < 10**9:
        raise InputError(f"the positions have shape {positions.shape}; give (N, 3), with N from 1 to 1e9.")
    Points(positions, velocities=velocities).require_valid()
    length = 0.2 * box / math.cbrt(len(positions)) if linking_length is None else linking_length
    if not 1e-6 * box <= length <= box / 8 or not isinstance(min_members, Integral) or min_members < 1:
        raise InputError(
            f"the linking length is {length:g} and min_members {min_members!r}. Give a length in Mpc/h from 1e-6 to "
            "1/8 of the box, and a whole number from 1 up."
        )
    require_memory(_BYTES_PER_POINT * len(positions), "finding these halos", "Use fewer points.")
    real = np.float32 if positions.dtype == np.float32 else np.float64
    positions = np.ascontiguousarray(positions, real)
    moving = np.zeros((0, 3), real) if velocities is None else np.ascontiguousarray(velocities, real)
    labels = np.empty(len(positions), np.int32)
    roots, sizes = _linked_cells(positions, float(box), float(length), labels)

    large = np.flatnonzero(sizes >= min_members)
    halo_of_root = np.full(len(roots), -1, np.int32)
    halo_of_root[large] = np.arange(len(large))
    firsts, sums = np.full(len(large), len(positions)), np.zeros((len(large), 6))
    _sums(labels, halo_of_root[roots], positions, moving, float(box), firsts, sums)
    order = np.lexsort((firsts, -sizes[large]))  # so that it does not depend on where the box starts
    members = sizes[large][order].astype(np.int64)
    means, ranks = sums[order] / members[:, None], np.append(np.argsort(order), -1).astype(np.int32)
    return Halos(
        members,
        (positions[firsts[order]] + means[:, :3]) % box,
        None if velocities is None else means[:, 3:],
        None if particle_mass is None else particle_mass * members,
        ranks[labels],
    )
