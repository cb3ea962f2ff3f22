"""Spectra on the host, a few planes of k_y at a time, and their sums over bins of |k|. Needs no JAX.

The last pass of the FFT, the deconvolution and the sums all work on planes that are still in the cache.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
import scipy.fft

from urfeld.machine import split_over_threads
from urfeld.mesh.compiled import compiled
from urfeld.mesh.modes import ModeSet
from urfeld.mesh.spectra import field_from_half_complex, wave_indices
from urfeld.mesh.windows import window_transform

Planes = Callable[[slice, int], np.ndarray]
"""Gives a spectrum's values at all k_x, at some k_y and at so many of the first k_z, as complex64."""

_CACHED_CELLS = 2**16


def planes_of(spectrum: np.ndarray) -> Planes:
    return lambda rows, depth: np.ascontiguousarray(spectrum[:, rows, :depth], np.complex64)


@compiled
def _combine(blocks: np.ndarray, across: np.ndarray, along_z: np.ndarray, total: np.ndarray) -> None:
    """total = the sum over the meshes of blocks * across * along_z. The last three are given as real pairs."""
    for x in range(total.shape[0]):
        for y in range(total.shape[1]):
            out = total[x, y]
            out[:] = 0
            for mesh in range(len(blocks)):
                values, factors = blocks[mesh, x, y], along_z[mesh]
                a, b = across[mesh, x, y].real, across[mesh, x, y].imag
                for z in range(out.size // 2):
                    c, d = a * factors[2 * z] - b * factors[2 * z + 1], a * factors[2 * z + 1] + b * factors[2 * z]
                    out[2 * z] += c * values[2 * z] - d * values[2 * z + 1]
                    out[2 * z + 1] += c * values[2 * z + 1] + d * values[2 * z]


def interlaced_planes(meshes: Sequence[np.ndarray], offsets: Sequence[float], window: str, total: float) -> Planes:
    """The density contrast of points whose weights sum to `total`, from their `assign_points`, which this uses up."""
    n = len(meshes[0])
    step, mean = max(1, _CACHED_CELLS // n**2), np.float32(total / n**3)

    def along_z_and_y(start: int, stop: int) -> None:
        for mesh in meshes:
            for first in range(start, stop, step):
                planes = mesh[first : min(first + step, stop)]
                planes -= mean  # or its rounding would leak into the other modes
                planes.view(np.complex64)[...] = scipy.fft.rfft2(planes[..., :n])

    split_over_threads(along_z_and_y, n)
    index = wave_indices(n)[0].ravel()
    factors = np.exp(2j * np.pi * np.outer(offsets, index) / n) / window_transform(index, n, window)
    along_x, factors = (factors / (total * len(meshes))).astype(np.complex64), factors.astype(np.complex64)

    def planes(rows: slice, depth: int) -> np.ndarray:
        blocks = np.array([mesh.view(np.complex64)[:, rows, :depth] for mesh in meshes])
        blocks = scipy.fft.fft(blocks, axis=1, overwrite_x=True)
        combined, across = np.empty(blocks.shape[1:], np.complex64), along_x[:, :, None] * factors[:, None, rows]
        _combine(blocks.view(np.float32), across, factors.view(np.float32), combined.view(np.float32))
        return combined

    return planes


def _blocks(n: int, largest: int) -> list[tuple[slice, int]]:
    """The planes of k_y, and how much of k_z in each, that hold the modes with n^2 <= `largest`."""
    index, step = wave_indices(n)[0].ravel(), max(1, 2 * _CACHED_CELLS // n**2)
    spans = (slice(first, first + step) for first in range(0, n, step))
    spare = ((rows, largest - int(np.min(index[rows] ** 2))) for rows in spans)
    return [(rows, math.isqrt(squared) + 1) for rows, squared in spare if squared >= 0]


@compiled
def _add_products(
    first: np.ndarray, second: np.ndarray, ny: np.ndarray, bin_of: np.ndarray, axis: int, less: float, sums: np.ndarray
) -> None:
    n, monopole = len(first), sums[0]
    for x in range(n):
        nx = x if x < n // 2 else x - n
        for y in range(len(ny)):
            across = nx * nx + ny[y] * ny[y]
            if across >= bin_of.size:
                continue
            left, right = first[x, y], second[x, y]
            for z in range(int(math.sqrt(bin_of.size - 1 - across)) + 1):
                squared = across + z * z
                place = bin_of[np.uint64(squared)]
                product = np.float64(left[z].real * right[z].real + left[z].imag * right[z].imag) - less
                product *= 2.0 if z else 1.0  # -k is not stored
                monopole[place] += product
                if axis >= 0 and squared:
                    mu_squared = (nx if axis == 0 else ny[y] if axis == 1 else z) ** 2 / squared
                    sums[1, place] += product * mu_squared
                    sums[2, place] += product * mu_squared**2


def shell_sums(
    fields: Sequence[Planes],
    n: int,
    pairs: Sequence[tuple[int, int, float]],
    ranges: tuple[np.ndarray, np.ndarray],
    axis: int | None,
) -> np.ndarray:
    """For each (a, b, c) of `pairs`, the sums over k and -k of (Re f_a f_b* - c) mu^(0, 2, 4): (pairs, 3, bins).

    A bin holds the n^2 from one of `ranges` up to the other, all below the Nyquist frequency. mu is the cosine with
    `axis`; without one, only the first sums are made.
    """
    bins, index = len(ranges[0]), wave_indices(n)[0].ravel()
    bin_of = np.full(ranges[1].max(), bins, np.uint32)
    for place, (first, stop) in enumerate(zip(*ranges, strict=True)):
        bin_of[first:stop] = place
    blocks = _blocks(n, len(bin_of) - 1)
    sums = np.zeros((len(blocks), len(pairs), 3, bins + 1))

    def work(start: int, stop: int) -> None:
        for (rows, depth), own in zip(blocks[start:stop], sums[start:stop], strict=True):
            values = [planes(rows, depth) for planes in fields]
            for (a, b, less), out in zip(pairs, own, strict=True):
                _add_products(values[a], values[b], index[rows], bin_of, -1 if axis is None else axis, less, out)

    split_over_threads(work, len(blocks))
    return sums.sum(axis=0)[..., :bins]


def values_on(planes: Planes, n: int, modes: ModeSet) -> np.ndarray:
    """The spectrum on `modes`, which lie below the Nyquist frequency."""
    (nx, ny, nz), values = modes.indices % n, np.empty(modes.size, complex)
    for rows, depth in _blocks(n, int(np.sum(modes.indices[:, -1] ** 2))):
        here = np.flatnonzero((ny >= rows.start) & (ny < rows.stop))
        values[here] = planes(rows, depth)[nx[here], ny[here] - rows.start, nz[here]]
    return values


def field_of(planes: Planes, n: int, size: int) -> np.ndarray:
    """The real field of a spectrum of `n`^3, on a grid of a smaller `size`, without its mean and Nyquist planes."""
    kept = wave_indices(size)[0].ravel()
    spectrum = np.zeros((size, size, size // 2 + 1), np.complex64)

    def work(start: int, stop: int) -> None:
        for place in range(start, stop):
            spectrum[:, place, :-1] = planes(slice(kept[place] % n, kept[place] % n + 1), size // 2)[kept, 0]

    split_over_threads(work, size)
    spectrum[size // 2] = spectrum[:, size // 2] = spectrum[0, 0, 0] = 0
    return field_from_half_complex(spectrum)
