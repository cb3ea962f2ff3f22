"""A polynomial through a function's values on a sparse grid that grows only where the function needs it.

The nodes of each axis are a Leja sequence and the basis is Newton's, so each new term costs one new value and
leaves the others as they were. A term's coefficient is the error of the polynomial without it at its node.
"""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

_HIGHEST_DEGREE, _PROBES = 63, 128
_MOST_COMPRESSED = 700  # terms; beyond, the decomposition costs more than a fit saves


@functools.cache
def _leja() -> tuple[np.ndarray, np.ndarray]:
    """Nodes in [-1, 1], each the farthest from those before; and what scales each Newton polynomial to 1 there."""
    candidates = np.cos(np.linspace(0, np.pi, 4001))
    nodes, heights, product = [0.0], [1.0], np.ones_like(candidates)
    for _ in range(_HIGHEST_DEGREE):
        product *= candidates - nodes[-1]
        best = np.argmax(np.abs(product) * (1 + 1e-9 * candidates))  # ties go to the right on every machine
        nodes.append(candidates[best])
        heights.append(product[best])
    return np.array(nodes), np.array(heights)


@dataclass(frozen=True, eq=False)
class Polynomial:
    """Array-valued, on the box from `low` to `high`: `degrees` (terms, axes) and `coefficients` (terms, ...)."""

    low: np.ndarray
    high: np.ndarray
    degrees: np.ndarray
    coefficients: np.ndarray

    @functools.cached_property
    def _newton(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Along each axis, Newton's polynomials are the running products of 1 and of slopes (x - roots).

        Both are (axes, degrees, 1). The third array has each term's place among all those polynomials: (axes, terms).
        """
        (nodes, heights), top = _leja(), self.degrees.max(initial=0)
        middle, half = (self.low + self.high)[:, None] / 2, (self.high - self.low)[:, None] / 2
        scales, (slopes, roots) = heights[:top] / heights[1 : top + 1], np.zeros((2, len(half), top + 1, 1))
        slopes[:, 1:, 0], roots[:, 1:, 0] = scales / half, middle + half * nodes[:top]
        return slopes, roots, np.ascontiguousarray(self.degrees.T + (top + 1) * np.arange(len(half))[:, None])

    def _terms(self, points: Any) -> Any:
        """(n, terms)."""
        # New views, since JAX would keep the 32 bits that it once made of an array, and use them in x64 mode too.
        xp, (slopes, roots, places) = points.__array_namespace__(), map(np.ndarray.view, self._newton)
        factors = xp.where(slopes == 0, 1.0, (points.T[:, None] - roots) * slopes)
        newton = factors.cumprod(axis=1).reshape(slopes.size, len(points))
        if len(points) == 1 or not len(places):  # the number of calls is then all that costs
            return newton.take(places, axis=0).prod(axis=0).T
        return functools.reduce(operator.imul, (newton.take(axis, axis=0) for axis in places)).T

    def __call__(self, points: Any) -> Any:
        """Points (n, axes) give (n, ...). NumPy or JAX."""
        flat = self._terms(points) @ self.coefficients.reshape(len(self.degrees), -1)
        return flat.reshape(len(points), *self.coefficients.shape[1:])

    def compressed(self, tolerance: float) -> Callable[[np.ndarray], np.ndarray]:
        """The same to about `tolerance`, through the few combinations of the terms that matter, if that is faster."""
        matrix = self.coefficients.reshape(len(self.degrees), -1)
        if len(matrix) > _MOST_COMPRESSED:
            return self
        squares, directions = np.linalg.eigh(matrix @ matrix.T)
        mixing = np.ascontiguousarray(directions[:, squares > tolerance**2])
        outputs = mixing.T @ matrix
        if mixing.size + outputs.size > matrix.size:
            return self
        return lambda points: (self._terms(points) @ mixing @ outputs).reshape(-1, *self.coefficients.shape[1:])

    def arrays(self, name: str) -> dict[str, np.ndarray]:
        return {f"{name}_{field}": getattr(self, field) for field in self.__dataclass_fields__}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray], name: str) -> Polynomial:
        return cls(*(arrays[f"{name}_{field}"] for field in cls.__dataclass_fields__))


def _children(parents: set[tuple[int, ...]]) -> list[tuple[int, ...]]:
    """The terms one degree higher, all of whose parents are among `parents`."""

    def moved(term: tuple[int, ...], axis: int, by: int) -> tuple[int, ...]:
        return (*term[:axis], term[axis] + by, *term[axis + 1 :])

    raised = {moved(term, axis, 1) for term in parents for axis in range(len(term))}
    return sorted(
        term for term in raised if all(moved(term, axis, -1) in parents for axis, degree in enumerate(term) if degree)
    )


def interpolate(
    function: Callable[[np.ndarray], np.ndarray],
    low: np.ndarray,
    high: np.ndarray,
    tolerance: float | np.ndarray,
    most_terms: int,
) -> Polynomial | None:
    """Add terms until the last ones are below `tolerance`, which may differ among the outputs.

    `function` takes points (n, axes). The result is None where more than `most_terms` would be needed.
    """
    degrees = np.zeros((1, len(low)), int)
    polynomial = Polynomial(low, high, degrees, function((low + high)[None] / 2))
    terms = _children({tuple(degrees[0].tolist())})
    while terms:
        degrees = np.array(terms)
        if len(polynomial.degrees) + len(terms) > most_terms or degrees.max() > _HIGHEST_DEGREE:
            return None
        points = np.clip((low + high) / 2 + _leja()[0][degrees] * (high - low) / 2, low, high)
        errors = function(points) - polynomial(points)
        polynomial = Polynomial(
            low, high, np.concatenate([polynomial.degrees, degrees]), np.concatenate([polynomial.coefficients, errors])
        )
        large = (np.abs(errors) > tolerance).reshape(len(terms), -1).any(axis=1)
        terms = _children({term for term, matters in zip(terms, large, strict=True) if matters})
    return polynomial


def checked_series(
    function: Callable[[np.ndarray], np.ndarray],
    low: np.ndarray,
    high: np.ndarray,
    tolerance: np.ndarray,
    most_error: np.ndarray,
    most_terms: int,
) -> Polynomial | None:
    """As `interpolate`, but also None if it is off by `most_error` at any of many points near the edges."""
    series = interpolate(function, low, high, tolerance, most_terms)
    points = low + (high - low) * np.random.default_rng(0).beta(0.3, 0.3, (_PROBES, len(low)))
    return series if series and (abs(series(points) - function(points)) < most_error).all() else None
