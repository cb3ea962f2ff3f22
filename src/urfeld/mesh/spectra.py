"""How a spectrum is laid out, and its transforms on the host. Needs no JAX; `urfeld.mesh.fourier` has the rest."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.fft

from urfeld.errors import InputError
from urfeld.machine import split_over_threads, thread_count
from urfeld.mesh.modes import ModeSet

_SLAB_CELLS = 2**22  # cells of a host array that are transformed at a time


def wave_indices(n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The integer wave numbers along x, y and z, shaped to broadcast against a spectrum."""
    full = (np.arange(n, dtype=np.int32) + n // 2) % n - n // 2
    return full[:, None, None], full[None, :, None], np.arange(n // 2 + 1, dtype=np.int32)[None, None, :]


def wavenumbers(box: float, n: int) -> np.ndarray:
    """Every |k| > 0 that a grid of `n`^3 may hold."""
    return np.sqrt(np.arange(1, 3 * (n // 2) ** 2 + 1)) * (2 * np.pi / box)


def by_wavenumber(values: np.ndarray, n: int) -> np.ndarray:
    """The spectrum that has `values` at the `wavenumbers`, and 0 at k = 0."""
    return np.append(values.dtype.type(0), values)[sum(index**2 for index in wave_indices(n))]


def _require_reach(modes: ModeSet, n: int) -> None:
    if modes.reach >= n // 2:
        raise InputError(
            f"a grid of {n}^3 does not hold the modes up to k = {modes.k_max:g} h/Mpc; "
            f"use {2 * modes.reach + 2} or more cells a side."
        )


def _split(array: Any) -> Any:
    """The module `vectors`, where `array` is JAX's and grids are split over devices."""
    if isinstance(array, np.ndarray):
        return None
    from urfeld.mesh import slabs, vectors

    return vectors if slabs.count() > 1 else None


def take(spectrum: Any, modes: ModeSet) -> Any:
    """The values of a JAX or NumPy `spectrum` on `modes`: shape (..., modes.size)."""
    n = spectrum.shape[-2]
    _require_reach(modes, n)
    if vectors := _split(spectrum):
        return vectors.elements(spectrum, modes)
    nx, ny, nz = modes.indices % n
    return spectrum[..., nx, ny, nz]


def spectrum_from_values(values: Any, modes: ModeSet, n: int) -> Any:
    """The inverse of `take`, in NumPy or JAX: the spectrum that has `values` on `modes` and no other modes."""
    _require_reach(modes, n)
    if vectors := _split(values):
        return vectors.from_elements(values.astype(np.result_type(values, np.complex64)), modes, n)
    xp, plane = values.__array_namespace__(), np.flatnonzero(modes.indices[2] == 0)  # there k and -k are stored
    places = tuple(np.hstack([modes.indices, -modes.indices[:, plane]]) % n)
    stored = xp.concat([values, values[plane].conj()])
    spectrum = xp.zeros((n, n, n // 2 + 1), np.result_type(values, np.complex64))
    if xp is not np:
        return spectrum.at[places].set(stored, unique_indices=True)
    spectrum[places] = stored
    return spectrum


def field_from_values(values: np.ndarray, modes: ModeSet, n: int) -> np.ndarray:
    """The real field of `spectrum_from_values` on `n`^3 nodes, on the host."""
    return field_from_half_complex(spectrum_from_values(values, modes, n))


def plane_from_values(values: np.ndarray, modes: ModeSet, n: int) -> np.ndarray:
    """The plane z = 0 of `field_from_values`, without the rest."""
    _require_reach(modes, n)
    spectrum = np.zeros((n, n), complex)
    np.add.at(spectrum, tuple(modes.indices[:2]), values)
    return 2 * scipy.fft.ifft2(spectrum, norm="forward").real


def cropped_spectrum(field: np.ndarray, n: int) -> np.ndarray:
    """`resize_spectrum(to_fourier(field), n)` without Nyquist planes, on the host, for `n` up to its size.

    The field is read a slab at a time, so it may be a memory map larger than the memory.
    """
    size, half = len(field), n // 2
    kept = wave_indices(n)[0].ravel()
    options = {"norm": "forward", "workers": thread_count()}
    step = max(1, _SLAB_CELLS // size**2)
    spectrum = np.empty((size, n, half + 1), complex)
    for start in range(0, size, step):
        along_z = scipy.fft.rfft(np.asarray(field[start : start + step], np.float64), **options)
        spectrum[start : start + step] = scipy.fft.fft(along_z[..., : half + 1], axis=1, **options)[:, kept]
    spectrum = scipy.fft.fft(spectrum, axis=0, overwrite_x=True, **options)
    spectrum = spectrum if n == size else spectrum[kept]
    spectrum[half] = spectrum[:, half] = spectrum[:, :, half] = 0
    return spectrum


def padded_spectrum(spectrum: np.ndarray, n: int) -> np.ndarray:
    """A spectrum without Nyquist planes, on the host, on a grid `n` that is no smaller."""
    places = wave_indices(len(spectrum))[0].ravel()
    padded = np.zeros((n, n, n // 2 + 1), spectrum.dtype)
    padded[places[:, None], places, : spectrum.shape[2]] = spectrum
    return padded


def field_from_function(value: Callable[..., np.ndarray], n: int, dtype: Any) -> np.ndarray:
    """The real field, on the host, whose mode (nx, ny, nz) is `value(nx, ny, nz)`, without Nyquist planes."""
    nx, ny, nz = wave_indices(n)
    half = n // 2
    spectrum = np.empty((n, n, half + 1), np.result_type(dtype, np.complex64))

    def fill(start: int, stop: int) -> None:
        for plane in range(start, stop):
            spectrum[plane] = value(nx[plane], ny[0], nz[0])

    split_over_threads(fill, n)
    spectrum[half] = spectrum[:, half] = spectrum[:, :, half] = 0
    return field_from_half_complex(spectrum)


def field_from_half_complex(spectrum: np.ndarray) -> np.ndarray:
    """The real field, on the host, of an (n, n, n/2 + 1) array in the layout of FFTW's real transform."""
    return scipy.fft.irfftn(spectrum, s=(len(spectrum),) * 3, norm="forward", workers=thread_count())
