"""Interpolation by the polynomial through the nearest few nodes, as a fixed linear map."""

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


def shifted(values: Any, steps: Any, size: int) -> Any:
    """Rows (n, rows, nodes) on an even grid, read at `steps` (n,) + 0, 1, ... `size` - 1. NumPy or JAX."""
    xp = values.__array_namespace__()
    whole = xp.floor(steps)
    around = np.arange(POINTS) - (POINTS // 2 - 1)
    weights = lagrange_weights(around - (steps - whole)[:, None])
    span = whole.astype(int)[:, None] + around[0] + np.arange(size + POINTS - 1)
    window = xp.take_along_axis(values, span[:, None, :], axis=-1)
    return sum(weights[:, point, None, None] * window[..., point : point + size] for point in range(POINTS))
