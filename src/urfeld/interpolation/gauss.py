"""Gauss-Legendre nodes and weights on intervals."""

import functools
from typing import Any

import numpy as np

_on_unit_interval = functools.cache(np.polynomial.legendre.leggauss)


def gauss_nodes(low: Any, high: Any, points: int) -> tuple[np.ndarray, np.ndarray]:
    """The nodes and weights from each `low` to its `high`, along a new last axis."""
    nodes, weights = _on_unit_interval(points)
    half = (np.asarray(high) - low)[..., None] / 2
    return np.asarray(low)[..., None] + half * (1 + nodes), half * weights
