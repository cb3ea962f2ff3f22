"""The independent Fourier modes inside a sphere, as one flat list. Needs no JAX."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from urfeld.mesh.grid import largest_index_squared


def is_independent(nx: np.ndarray, ny: np.ndarray, nz: np.ndarray) -> np.ndarray:
    """True for one of each pair n, -n: the one whose last non-zero component is positive."""
    return np.where(nz != 0, nz, np.where(ny != 0, ny, nx)) > 0


def band_means(k: np.ndarray, values: list[np.ndarray], bands: int) -> tuple[np.ndarray, np.ndarray]:
    """The counts in equal `bands` of the sorted `k`, and the means of each of `values`. Empty bands are left out."""
    starts = np.unique(np.searchsorted(k, np.linspace(0, k[-1], bands, endpoint=False)))
    counts = np.diff(starts, append=len(k))
    return counts, np.add.reduceat(values, starts, axis=1) / counts


def band_products(fields: np.ndarray, splits: np.ndarray) -> np.ndarray:
    """sum over k and -k of f_i(k) f_j(k)*, in float64, in the bands between the modes at `splits`: (bands, m, m)."""
    parts = np.ascontiguousarray(fields, dtype=np.complex128).view(np.float64)
    return 2 * np.array([band @ band.T for band in np.split(parts, 2 * splits, axis=1)])


@dataclass(frozen=True)
class ModeSet:
    """One of each pair k, -k with 0 < |k| <= `k_max` [h/Mpc] in a `box` [Mpc/h], by increasing |k|.

    A real field restricted to the set is a complex vector; a sum over k and -k is twice the real part of a
    sum over the vector. A smaller set in the same box is a prefix of a larger one. Modes of equal |k| form
    a shell.
    """

    box: float
    k_max: float

    @property
    def reach(self) -> int:
        """The largest component of any integer wave vector."""
        return math.isqrt(largest_index_squared(self.k_max, self.box))

    @functools.cached_property
    def indices(self) -> np.ndarray:
        """The integer wave vectors n = k box / (2 pi), shape (3, size)."""
        axis = np.arange(-self.reach, self.reach + 1, dtype=np.int32)
        nx, ny, nz = np.meshgrid(axis, axis, axis[self.reach :], indexing="ij", sparse=True)
        squared = nx**2 + ny**2 + nz**2
        inside = (squared <= largest_index_squared(self.k_max, self.box)) & is_independent(nx, ny, nz)
        order = np.argsort(squared[inside], kind="stable")
        return np.stack([np.broadcast_to(component, inside.shape)[inside][order] for component in (nx, ny, nz)])

    @property
    def size(self) -> int:
        return self.indices.shape[1]

    @property
    def vectors(self) -> np.ndarray:
        """The wave vectors [h/Mpc], shape (3, size)."""
        return self.indices * (2 * math.pi / self.box)

    @functools.cached_property
    def k(self) -> np.ndarray:
        """|k| of each mode [h/Mpc]."""
        return np.sqrt((self.indices**2).sum(axis=0)) * (2 * math.pi / self.box)

    def mu2(self, axis: int) -> np.ndarray:
        """The squared cosine of each mode with an `axis`."""
        return self.indices[axis] ** 2 / (self.indices**2).sum(axis=0)

    @functools.cached_property
    def shell_starts(self) -> np.ndarray:
        """The index of each shell's first mode."""
        return np.flatnonzero(np.diff(self.k, prepend=0))

    @property
    def shell_k(self) -> np.ndarray:
        return self.k[self.shell_starts]

    @property
    def shell_sizes(self) -> np.ndarray:
        """The modes of the set in each shell: half of those with that |k|."""
        return np.diff(self.shell_starts, append=self.size)

    @property
    def shells(self) -> np.ndarray:
        """The shell of each mode."""
        return np.arange(len(self.shell_starts), dtype=np.int32).repeat(self.shell_sizes)

    def shell_products(self, fields: np.ndarray) -> np.ndarray:
        """sum over k and -k of f_i(k) f_j(k)* in each shell, in float64: (m, size) gives (shells, m, m)."""
        return band_products(fields, self.shell_starts[1:])
