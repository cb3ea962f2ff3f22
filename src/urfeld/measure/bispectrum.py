"""The bispectrum in a periodic box, by the FFT estimator (Scoccimarro 2015).

The field I_i(x) holds the modes of bin i alone. The mean of I_i I_j I_l over a grid is the sum of the products of
three modes over the closed triangles of those bins, and with 1 in place of each mode it counts them.
"""

from typing import Any

import numpy as np

from urfeld.errors import InputError, require_positive
from urfeld.machine import one_blas_thread, require_memory, split_over_threads
from urfeld.measure.bins import Bins
from urfeld.measure.density import Density, Source, as_source, density_of, require_room
from urfeld.measure.points import PointStream
from urfeld.measure.power import bins_on
from urfeld.measure.triangles import Bispectrum, gaussian_variance
from urfeld.mesh.grid import Grid, fft_friendly
from urfeld.mesh.modes import ModeSet
from urfeld.mesh.shells import values_on
from urfeld.mesh.spectra import field_from_values

MOST_BINS = 64
_USUAL_BINS = 16
_CHUNK = 2048  # cells whose products stay in the cache
_PARTS = 32  # of a sum, so that it is the same for any number of threads


def triangle_bins(grid: Grid, k_max: float, step: float | None = None) -> Bins:
    """Bins `step` [h/Mpc] wide and centred on its multiples, which end below `k_max`, checked against the memory.

    By default `step` is the least whole number of fundamentals that leaves at most 16 bins.
    """
    require_positive("the bispectrum's step", 1.0 if step is None else step)
    require_positive("the bispectrum's k_max", k_max)
    step = step or grid.k_fundamental * max(1, np.ceil(k_max / grid.k_fundamental / (_USUAL_BINS + 1.5) + 1e-9))
    if not 1.5 <= k_max / step * (1 + 1e-9) < MOST_BINS + 1.5:
        raise InputError(
            f"a bispectrum up to {k_max:g} h/Mpc in steps of {step:g} is not possible. Choose them so that there are "
            f"1 to {MOST_BINS} bins."
        )
    bins = bins_on(grid, step * (0.5 + np.arange(int(k_max / step * (1 + 1e-9) + 0.5))))
    cells = fft_friendly(3 * bins.high[-1] / grid.k_fundamental) ** 3
    require_memory(8 * cells * (2 * len(bins.low) + 5), "this bispectrum", "Lower its k_max, or widen its bins.")
    return bins


def _triple_means(pairs: np.ndarray, singles: np.ndarray) -> np.ndarray:
    """The mean over cells of singles[i] pairs[j] pairs[l], as (i, j, l)."""
    size, (larger, smaller) = len(pairs), np.tril_indices(len(pairs))
    parts = np.zeros((_PARTS, size, len(larger)))

    def add_up(first: int, stop: int) -> None:
        buffer = np.empty((len(larger), _CHUNK))
        for part in range(first, stop):
            for start in range(part * _CHUNK, pairs.shape[1], _PARTS * _CHUNK):
                cells = pairs[:, start : start + _CHUNK]
                products = buffer[:, : cells.shape[1]]
                for j in range(size):
                    np.multiply(cells[: j + 1], cells[j], out=products[j * (j + 1) // 2 : (j + 1) * (j + 2) // 2])
                parts[part] += singles[:, start : start + _CHUNK] @ products.T

    with one_blas_thread():
        split_over_threads(add_up, _PARTS)
    means = np.empty((size, size, size))
    means[:, larger, smaller] = means[:, smaller, larger] = parts.sum(axis=0) / pairs.shape[1]
    return means


def bispectrum_of(
    source: Source, density: Density, grid: Grid, window: str, interlace: bool, bins: Bins, subtract: bool
) -> Bispectrum:
    """Of the `density` of `source`."""
    (first, stop), volume = bins.shell_ranges, grid.box**3
    modes = ModeSet(grid.box, grid.k_fundamental * np.sqrt(stop[-1] - 1))
    n, squares, values = (
        fft_friendly(3 * modes.reach),
        (modes.indices**2).sum(axis=0),
        values_on(density.planes, grid.n, modes),
    )

    def shells(on_modes: np.ndarray) -> np.ndarray:
        fields = np.empty((len(first), n**3))
        for field, low, high in zip(fields, first, stop, strict=True):
            field[:] = field_from_values(on_modes * ((squares >= low) & (squares < high)), modes, n).ravel()
        return fields

    def all_three(fields: np.ndarray) -> np.ndarray:
        return _triple_means(fields, fields)

    products, unit = all_three(shells(values)), shells(np.ones(modes.size))
    counts = np.rint(all_three(unit))
    ordered = np.tri(len(first))[:, :, None] * np.tri(len(first))
    i, j, l = np.nonzero(counts * ordered)  # noqa: E741
    triangles = counts[i, j, l]

    def on_each_side(on_modes: np.ndarray) -> np.ndarray:
        """The mean over the triangles, (rows, 3)."""
        sums = _triple_means(unit, shells(on_modes))
        return np.column_stack([sums[i, j, l], sums[j, i, l], sums[l, i, j]]) / triangles[:, None]

    power = pair_power = on_each_side(volume * abs(values) ** 2)
    noise = np.zeros(len(i))
    if density.sums:
        # Two of the three points are one: the field of w^2 against that of w. Then all three are.
        count, total, squared, cubed = density.sums
        if not np.isclose(count * squared, total**2, 1e-12):
            heavier = values_on(density_of(source, grid, window, interlace, 2).planes, grid.n, modes)
            pair_power = on_each_side(volume * (heavier * values.conj()).real)
        noise = density.shot_noise * pair_power.sum(axis=1) - 2 * volume**2 * cubed / total**3
    indices = np.column_stack([i, j, l])
    return Bispectrum(
        bins,
        indices,
        on_each_side(modes.k),
        triangles.astype(np.int64),
        volume**2 * products[i, j, l] / triangles - subtract * noise,
        noise,
        np.sqrt(gaussian_variance(grid.box, indices, triangles, power)),
        subtract,
    )


def measure_bispectrum(
    positions: Any,
    grid: Grid,
    window: str = "pcs",
    interlace: bool = True,
    *,
    k_max: float,
    step: float | None = None,
    weights: Any = None,
    subtract_shot_noise: bool = False,
) -> Bispectrum:
    """The bispectrum's monopole, of any source that `measure_power` takes.

    The bins are `step` [h/Mpc] wide, centred on its multiples, and end below `k_max`. By default `step` is the
    least whole number of fundamentals that leaves at most 16 bins.

    B = box^6 <delta(k1) delta(k2) delta(k3)> [(Mpc/h)^6] over each row's closed triangles.
    """
    source = as_source(positions, grid, weights)
    require_room([source] * 2, grid, interlace)
    bins, source = triangle_bins(grid, k_max, step), source.checked() if isinstance(source, PointStream) else source
    density = density_of(source, grid, window, interlace)
    return bispectrum_of(source, density, grid, window, interlace, bins, subtract_shot_noise)
