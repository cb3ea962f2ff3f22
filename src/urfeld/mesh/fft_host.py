"""The CPU's real 3-D transforms, on SciPy's 1-D FFTs. Only `urfeld.mesh` calls them.

Inside a compiled program XLA runs each FFT on one thread. These use every core, and they transform several
derivatives of one spectrum together, sharing the pass along x, which is the one that misses the cache.
Nothing here is normalised.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
import scipy.fft

from urfeld.machine import split_over_threads
from urfeld.mesh.callbacks import on_host

_CHUNK_CELLS = 2**16  # planes of this many cells stay in a core's cache through the passes along y and z


class Term(NamedTuple):
    """The real field number `slot`, and its spectrum's factor that depends on k_y and k_z."""

    slot: int
    factor: np.ndarray


class Group(NamedTuple):
    """Terms whose spectra share `factor`, which depends on k_x."""

    factor: np.ndarray
    terms: list[Term]


def _chunks(start: int, stop: int, n: int) -> Iterator[slice]:
    step = max(1, _CHUNK_CELLS // n**2)
    return (slice(first, min(first + step, stop)) for first in range(start, stop, step))


def _in_place(transform: Callable[..., np.ndarray], array: np.ndarray, axis: int, norm: str) -> None:
    result = transform(array, axis=axis, norm=norm, overwrite_x=True)
    if not np.may_share_memory(result, array):  # SciPy may work in place, but does not promise to
        array[...] = result


def _synthesise_group(fields: Sequence[np.ndarray], scratch: np.ndarray, spectrum: np.ndarray, group: Group) -> None:
    """fields[slot](x) = sum_k factors(k) spectrum(k) exp(i k.x), for each term of `group`."""
    n = len(spectrum)

    def along_x(start: int, stop: int) -> None:
        np.multiply(spectrum[:, start:stop], n * group.factor, out=scratch[:, start:stop])
        _in_place(scipy.fft.ifft, scratch[:, start:stop], 0, "forward")

    def along_y_and_z(start: int, stop: int) -> None:
        for planes in _chunks(start, stop, n):
            for slot, factor in group.terms:
                part = scipy.fft.ifft(scratch[planes] * factor, axis=1, norm="forward", overwrite_x=True)
                np.fft.irfft(part, n, out=fields[slot][planes])  # with norm="forward" it would work in float64

    split_over_threads(along_x, n)
    split_over_threads(along_y_and_z, n)


def _analyse_group(
    spectrum: np.ndarray, scratch: np.ndarray | None, fields: Sequence[np.ndarray], group: Group
) -> None:
    """sum_slot factors(k) sum_x fields[slot](x) exp(-i k.x): put in `spectrum`, or added by way of `scratch`."""
    n = len(spectrum)
    work = spectrum if scratch is None else scratch

    def along_z_and_y(start: int, stop: int) -> None:
        for planes in _chunks(start, stop, n):
            for index, (slot, factor) in enumerate(group.terms):
                part = scipy.fft.rfft2(fields[slot][planes])
                if index == 0:
                    np.multiply(part, factor, out=work[planes])
                else:
                    work[planes] += np.multiply(part, factor, out=part)

    def along_x(start: int, stop: int) -> None:
        columns = work[:, start:stop]
        _in_place(scipy.fft.fft, columns, 0, "backward")
        if np.any(group.factor != 1):
            columns *= group.factor
        if scratch is not None:
            spectrum[:, start:stop] += columns

    split_over_threads(along_z_and_y, n)
    split_over_threads(along_x, n)


def _packed(groups: list[Group]) -> tuple[list[np.ndarray], list[list[int]]]:
    """The factors, which are a program's operands, and each group's slots, which are its settings."""
    factors = [factor for group in groups for factor in (group.factor, *(term.factor for term in group.terms))]
    return factors, [[term.slot for term in group.terms] for group in groups]


def _unpacked(factors: list[np.ndarray], slots: Sequence[list[int]]) -> list[Group]:
    remaining = iter(factors)
    return [Group(next(remaining), [Term(slot, next(remaining)) for slot in own]) for own in slots]


def synthesise(spectrum: jax.Array, groups: list[Group]) -> list[jax.Array]:
    """One real field for each term: the inverse transform of `spectrum` times the term's factors."""

    def run(outputs: list[np.ndarray], inputs: list[np.ndarray], *slots: list[int]) -> None:
        for group in _unpacked(inputs[1:], slots):
            _synthesise_group(outputs[:-1], outputs[-1], inputs[0], group)

    field = jax.ShapeDtypeStruct((len(spectrum),) * 3, np.finfo(spectrum.dtype).dtype)
    fields = [field for group in groups for _ in group.terms]
    (factors, slots), scratch = _packed(groups), jax.ShapeDtypeStruct(spectrum.shape, spectrum.dtype)
    return on_host(run, [*fields, scratch], [spectrum, *factors], settings=slots)[:-1]


def analyse(fields: list[jax.Array], groups: list[Group]) -> jax.Array:
    """The sum over the terms of each one's factors times the forward transform of its field."""

    def run(outputs: list[np.ndarray], inputs: list[np.ndarray], *slots: list[int]) -> None:
        for index, group in enumerate(_unpacked(inputs[sum(map(len, slots)) :], slots)):
            _analyse_group(outputs[0], outputs[1] if index else None, inputs, group)

    n, (factors, slots) = len(fields[0]), _packed(groups)
    spectrum = jax.ShapeDtypeStruct((n, n, n // 2 + 1), groups[0].factor.dtype)
    return on_host(run, [spectrum] * min(2, len(groups)), [*fields, *factors], settings=slots)[0]


def filter_in_place(mesh: np.ndarray, factor: Callable[[slice], np.ndarray]) -> None:
    """Multiply the spectrum of mesh[:, :n, :n] by the real `factor` of some planes of k_y. Rows need 2 spare cells."""
    n = len(mesh)
    real, spectrum = mesh[:, :n, :n], mesh.view(np.result_type(mesh, np.complex64))[:, :n, : n // 2 + 1]

    def forward(start: int, stop: int) -> None:
        for planes in _chunks(start, stop, n):
            spectrum[planes] = scipy.fft.rfft2(real[planes])

    def along_x(start: int, stop: int) -> None:
        for rows in _chunks(start, stop, n):
            block = scipy.fft.fft(np.ascontiguousarray(spectrum[:, rows]), axis=0, overwrite_x=True)
            block *= factor(rows)
            spectrum[:, rows] = scipy.fft.ifft(block, axis=0, overwrite_x=True)

    def backward(start: int, stop: int) -> None:
        for planes in _chunks(start, stop, n):
            real[planes] = scipy.fft.irfft(scipy.fft.ifft(spectrum[planes], axis=1), n, overwrite_x=True)

    for work in (forward, along_x, backward):
        split_over_threads(work, n)
