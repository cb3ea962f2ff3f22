"""A mixture of Student-t densities, and its fit to weighted points."""

import functools
import math
from dataclasses import dataclass

import numpy as np

_FREEDOM = 9  # the tails fall as a power, so that no weight is unbounded
_CHUNK = 1024
_pairs = functools.cache(np.triu_indices)


def _features(points: np.ndarray) -> np.ndarray:
    """The products of (1, x) with itself, each pair once."""
    size = points.shape[1] + 1
    features, start = np.empty((size * (size + 1) // 2, len(points))), size
    features[0], features[1:size] = 1, points.T
    for row in range(1, size):
        np.multiply(features[row], features[row:size], out=features[start : (start := start + size - row)])
    return features


def _to_minus_half(base: np.ndarray, count: int) -> np.ndarray:
    """base^(-count / 2), by squaring, which is several times as fast as a logarithm. It overwrites `base`."""
    np.reciprocal(base, out=base)
    power = base * base
    for place, digit in enumerate(f"{count // 2:b}"[1:]):
        if place:
            power *= power
        if digit == "1":
            power *= base
    if count % 2:
        power *= np.sqrt(base, out=base)
    return power


@dataclass(frozen=True, eq=False)
class Mixture:
    weights: np.ndarray
    means: np.ndarray
    scales: np.ndarray

    @functools.cached_property
    def _factors(self) -> np.ndarray:
        return np.linalg.cholesky(self.scales)

    @functools.cached_property
    def _forms(self) -> np.ndarray:
        """As a linear map of the features, each weighted component's density to the power -2 / (freedom + size)."""
        size = self.means.shape[1]
        inverse = np.linalg.inv(self._factors)
        affine = np.concatenate([-inverse @ self.means[..., None], inverse], axis=2)
        rows, columns = _pairs(size + 1)
        forms = (affine.swapaxes(1, 2) @ affine)[:, rows, columns] * np.where(rows == columns, 1, 2) / _FREEDOM
        forms[:, 0] += 1
        constant = (
            math.lgamma((_FREEDOM + size) / 2) - math.lgamma(_FREEDOM / 2) - size / 2 * math.log(_FREEDOM * np.pi)
        )
        volumes = np.log(np.einsum("kii->ki", self._factors)).sum(axis=1)
        log_heights = np.log(self.weights / self.weights.sum()) - volumes + constant
        return forms * np.exp(-2 / (_FREEDOM + size) * log_heights)[:, None]

    def _parts(self, features: np.ndarray) -> np.ndarray:
        """Each component's share of the density: (components, n)."""
        return _to_minus_half(self._forms @ features, _FREEDOM + self.means.shape[1])

    def density(self, points: np.ndarray) -> np.ndarray:
        chunks = range(0, max(len(points), 1), _CHUNK)
        return np.concatenate([self._parts(_features(points[at : at + _CHUNK])).sum(axis=0) for at in chunks])

    def nearest(self, points: np.ndarray) -> np.ndarray:
        """The component that is densest at each point."""
        return self._parts(_features(points)).argmax(axis=0)

    def draw(self, count: int, generator: np.random.Generator) -> np.ndarray:
        edges = np.cumsum(self.weights / self.weights.sum())[:-1]
        chosen = np.searchsorted(edges, (np.arange(count) + generator.random()) / count)
        steps = generator.standard_normal((count, self.means.shape[1]))
        steps *= np.sqrt(_FREEDOM / generator.chisquare(_FREEDOM, (count, 1)))
        return self.means[chosen] + np.einsum("nij,nj->ni", self._factors[chosen], steps)

    def refitted(self, points: np.ndarray, counts: np.ndarray) -> Mixture:
        """One step of expectation-maximisation, where each point is worth `counts` independent ones.

        Each component also counts as a few points of its own, so that one with little data stays as it was.
        """
        size, sums = self.means.shape[1], np.zeros(self._forms.shape)
        for start in range(0, len(points), _CHUNK):
            features = _features(points[start : start + _CHUNK])
            parts = self._parts(features)
            sums += parts @ (features * (counts[start : start + _CHUNK] / parts.sum(axis=0))).T
        moments, (rows, columns) = np.empty((len(sums), size + 1, size + 1)), _pairs(size + 1)
        moments[:, rows, columns] = moments[:, columns, rows] = sums
        own = size + 2.0
        total = moments[:, 0, 0] + own
        means = (moments[:, 0, 1:] + own * self.means) / total[:, None]
        second = moments[:, 1:, 1:] + own * (self.scales + self.means[:, :, None] * self.means[:, None])
        scales = second / total[:, None, None] - means[:, :, None] * means[:, None]
        return Mixture(moments[:, 0, 0] + 1e-3, means, scales + 1e-14 * np.eye(size))

    def subset(self, chosen: np.ndarray) -> Mixture:
        return Mixture(self.weights[chosen], self.means[chosen], self.scales[chosen])

    def joined(self, other: Mixture, share: float) -> Mixture:
        """With the components of `other`, which get that `share` of the weight."""
        weights = [self.weights / self.weights.sum() * (1 - share), other.weights / other.weights.sum() * share]
        return Mixture(*map(np.concatenate, (weights, [self.means, other.means], [self.scales, other.scales])))
