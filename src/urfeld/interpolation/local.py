"""Interpolation by the polynomial through the nearest few nodes, as a fixed linear map."""

import functools
from typing import Any

import numpy as np

POINTS = 8


def lagrange_weights(offsets: Any) -> Any:
    """The weights at 0 of nodes at `offsets`, along the last axis. NumPy or JAX."""
    xp, itself = offsets.__array_namespace__(), np.eye(offsets.shape[-1], dtype=bool)
    others = offsets[..., None, :]
    return xp.prod(xp.where(itself, 1.0, others / xp.where(itself, 1.0, others - offsets[..., None])), axis=-1)


def stencils(nodes: np.ndarray, targets: np.ndarray, points: int = POINTS) -> tuple[np.ndarray, np.ndarray]:
    """Indices into the increasing `nodes`, and their weights, each of shape (targets, points)."""
    first = np.clip(np.searchsorted(nodes, targets) - points // 2, 0, len(nodes) - points)
    indices = first[:, None] + np.arange(points)
    return indices, lagrange_weights(nodes[indices] - targets[:, None])


def interpolation_matrix(nodes: np.ndarray, targets: np.ndarray, points: int = POINTS) -> Any:
    """The sparse matrix that takes values at `nodes` to values at `targets`."""
    from scipy.sparse import csr_array

    indices, weights = stencils(nodes, targets, points)
    starts = points * np.arange(len(targets) + 1)
    return csr_array((weights.ravel(), indices.ravel(), starts), shape=(len(targets), len(nodes)))


@functools.cache
def _from_powers(points: int) -> np.ndarray:
    return np.linalg.inv(np.vander(np.arange(points) - (points // 2 - 1.0), increasing=True))


def at_places(rows: np.ndarray, places: np.ndarray, points: int = POINTS) -> np.ndarray:
    """`rows` (n, nodes, columns) on an even grid, read at `places` (n, ...) within it: (n, ..., columns)."""
    count, size, columns = rows.shape
    nearest, powers = places.astype(int), np.ones((points, places.size))
    powers[1] = (places - nearest).ravel()
    for power in range(2, points):  # several times as fast as np.vander
        np.multiply(powers[power - 1], powers[1], out=powers[power])
    weights = powers.T @ _from_powers(points)
    first = nearest.reshape(count, -1) + (size * np.arange(count)[:, None] - (points // 2 - 1))
    around = rows.reshape(-1, columns).take((first.ravel() + np.arange(points)[:, None]).T, axis=0)
    return (weights[:, None] @ around).reshape(*places.shape, columns)


def shifted(values: Any, steps: Any, size: int) -> Any:
    """Rows (n, rows, nodes) on an even grid, read at `steps` (n,) + 0, 1, ... `size` - 1. NumPy or JAX."""
    xp = values.__array_namespace__()
    whole = xp.floor(steps)
    around = np.arange(POINTS) - (POINTS // 2 - 1)
    weights = lagrange_weights(around - (steps - whole)[:, None])
    span = whole.astype(int)[:, None] + around[0] + np.arange(size + POINTS - 1)
    window = xp.take_along_axis(values, span[:, None, :], axis=-1)
    return sum(weights[:, point, None, None] * window[..., point : point + size] for point in range(POINTS))
