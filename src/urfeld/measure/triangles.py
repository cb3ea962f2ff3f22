"""Bins of triangles, and averages over the lattice's triangles in them. Needs no JAX."""

import hashlib
import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

from urfeld.errors import InputError
from urfeld.interpolation.local import lagrange_weights
from urfeld.machine import require_memory
from urfeld.measure.bins import Bins
from urfeld.mesh.modes import ModeSet
from urfeld.store.cache import cached_arrays

NODES = 4  # in each bin, through which the spectrum is interpolated
OPPOSITE = ((1, 2), (0, 2), (0, 1))  # the sides beside each one
_PAIRS_OF_MODES, _LEAST_TRIANGLES = 200_000, 300


@dataclass(frozen=True, eq=False)
class Bispectrum:
    """A row for each three `bins`, at the `indices` i >= j >= l, that hold a closed triangle.

    `k` (rows, 3) is the mean side [h/Mpc] over the `triangles`, which count each (k1, k2, k3) with k_n in the n-th
    bin. `bispectrum` [(Mpc/h)^6] holds the `shot_noise` unless that was `subtracted`. `sigma` is its Gaussian error.
    """

    bins: Bins
    indices: np.ndarray
    k: np.ndarray
    triangles: np.ndarray
    bispectrum: np.ndarray
    shot_noise: np.ndarray
    sigma: np.ndarray
    subtracted: bool

    def subset(self, rows: np.ndarray) -> Bispectrum:
        """With only the bins that those `rows` use."""
        used, indices = np.unique(self.indices[rows], return_inverse=True)
        columns = {name: getattr(self, name)[rows] for name in ("k", "triangles", "bispectrum", "shot_noise", "sigma")}
        return replace(self, bins=self.bins.subset(used), indices=indices.reshape(-1, 3), **columns)


def gaussian_variance(box: float, indices: np.ndarray, triangles: np.ndarray, power: np.ndarray) -> np.ndarray:
    """s V P1 P2 P3 / triangles, with the total `power` (rows, 3); s is 6, 2 or 1 by the sides that share a bin."""
    first, second, third = indices.T
    symmetry = np.where(first == third, 6, np.where((first == second) | (second == third), 2, 1))
    return symmetry * box**3 * np.abs(power.prod(axis=1)) / triangles


def pair_kernels(first: np.ndarray, second: np.ndarray, third: np.ndarray) -> np.ndarray:
    """2 F2, 1 and 2 S of the first two sides of a triangle, from the squares of all three."""
    dot, product = (third - first - second) / 2, first * second
    tidal = dot**2 / product - 1
    return np.array([2 + dot * (first + second) / product + 4 / 7 * tidal, np.ones_like(tidal), 2 * tidal])


def bin_nodes(bins: Bins) -> np.ndarray:
    """(bins, NODES) in h/Mpc."""
    first, stop = bins.shell_ranges
    low, high = np.sqrt([first - 0.5, stop - 0.5])[..., None] * bins.k_fundamental
    return (low + high) / 2 + (high - low) / 2 * np.polynomial.legendre.leggauss(NODES)[0]


def _summed(sides: np.ndarray, weights: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """(opposite side, kernel, node, node), over triangles of squared `sides` (3, n)."""
    at_nodes, squares = basis[sides], sides.astype(float)
    sums = []
    for other, (one, two) in enumerate(OPPOSITE):
        kernels = pair_kernels(squares[one], squares[two], squares[other]) * weights
        sums.append((at_nodes[one].T * kernels[:, None]) @ at_nodes[two])
    return np.array(sums)


def _averages(bins: Bins, indices: np.ndarray) -> dict[str, np.ndarray]:
    """The first side takes one of each 48 mirror images. Where that leaves too many pairs, they are sampled."""
    first, stop = bins.shell_ranges
    require_memory(400.0 * stop[-1] ** 1.5, "the average over triangles", "Lower the bispectrum's k_max.")
    half = ModeSet(bins.box, bins.k_fundamental * math.sqrt(stop[-1] - 1)).indices.astype(np.int64)
    squares, basis = (half**2).sum(axis=0), np.zeros((stop[-1], NODES))
    for low, high, nodes in zip(first, stop, bin_nodes(bins) / bins.k_fundamental, strict=True):
        basis[low:high] = lagrange_weights(nodes - np.sqrt(np.arange(low, high))[:, None])
    members = [half[:, slice(*np.searchsorted(squares, ends))] for ends in zip(first, stop, strict=True)]
    generator, sums = np.random.default_rng(0), np.zeros((len(indices), 3, 3, NODES, NODES))
    for largest, of_largest in itertools.groupby(np.lexsort(indices.T[::-1]), lambda row: indices[row, 0]):
        images, counts = np.unique(np.sort(abs(members[largest]), axis=0), axis=1, return_counts=True)
        order = np.argsort((images**2).sum(axis=0), kind="stable")
        images, counts = images[:, order], 2 * counts[order]
        for middle, grouped in itertools.groupby(of_largest, lambda row: indices[row, 1]):
            others, rows, budget = np.hstack([members[middle], -members[middle]]), list(grouped), _PAIRS_OF_MODES
            while rows:
                stride = max(1, min(images.shape[1] * others.shape[1] // budget, images.shape[1] // 32))
                ones, weights = images[:, stride // 2 :: stride], counts[stride // 2 :: stride]
                twos = generator.permutation(others, axis=1)[:, : 2 * budget // ones.shape[1]]
                weights = weights * (counts.sum() / weights.sum() * others.shape[1] / twos.shape[1])
                one, two = (ones**2).sum(axis=0), (twos**2).sum(axis=0)
                three, is_whole = one[:, None] + two + 2 * ones.T @ twos, stride == 1 and twos.size == others.size
                for row in list(rows):
                    i, j = np.nonzero((three >= first[indices[row, 2]]) & (three < stop[indices[row, 2]]))
                    if is_whole or len(i) >= _LEAST_TRIANGLES or (len(i) and budget > 10 * _PAIRS_OF_MODES):
                        sums[row] = _summed(np.array([one[i], two[j], three[i, j]]), weights[i], basis)
                        rows.remove(row)
                budget *= 4
    return {"sums": sums}


def triangle_averages(bins: Bins, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The count of triangles in each row, and weights (rows, opposite side, kernel, NODES, NODES).

    Summed against P at the `bin_nodes` of the two other sides, they give the mean of each of `pair_kernels` times P P.
    """
    key = hashlib.sha256(np.concatenate([*bins.shell_ranges, indices.ravel()]).astype("<i8").tobytes()).hexdigest()
    sums = cached_arrays("triangles-1", {"bins": key}, lambda: _averages(bins, indices))["sums"]
    counts = sums[:, 0, 1].sum(axis=(1, 2))
    if not counts.all():
        raise InputError(
            f"row {counts.argmin() + 1} of the bispectrum holds no triangle of the box. Check the box and the bins."
        )
    return counts, sums / counts[:, None, None, None, None]
