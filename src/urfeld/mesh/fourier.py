"""The 3-D FFTs and wave vectors of JAX. No module outside `mesh` knows how a spectrum is laid out.

A spectrum holds f(k) = n^-3 sum_x f(x) exp(-i k.x), so that P(k) = box^3 <|f(k)|^2> on any grid. Treat it
as opaque: multiply it by functions of `wave_indices` or `wave_vectors`, or `take` a `ModeSet` from it.
Leading axes are batch axes.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from urfeld.mesh import backend, fft_host, slabs
from urfeld.mesh.backend import as_real, keeps_precision
from urfeld.mesh.grid import Grid
from urfeld.mesh.spectra import wave_indices

Order = tuple[int, int, int]
Orders = tuple[Order, ...]
GRADIENT: Orders = ((1, 0, 0), (0, 1, 0), (0, 0, 1))

_PLAIN: Orders = ((0, 0, 0),)
_SMALLEST_HOST_GRID = 90  # below it, threads gain less than a call to the host costs


def _k_power(grid: Grid, index: np.ndarray, power: int) -> np.ndarray:
    """k^power along one axis. At the Nyquist frequency k has no sign, so odd powers are zero there."""
    return np.where(power % 2 and abs(index) == grid.n // 2, 0, (index * grid.k_fundamental) ** power)


def wave_vectors(grid: Grid, spectrum: jax.Array) -> list[jax.Array]:
    """k_x, k_y, k_z [h/Mpc] in the precision of `spectrum`, for derivatives: zero at the Nyquist frequency."""
    return [jnp.asarray(_k_power(grid, index, 1), spectrum.real.dtype) for index in wave_indices(grid.n)]


def inverse_k_squared(grid: Grid, spectrum: jax.Array) -> jax.Array:
    """1/k^2 [(Mpc/h)^2], and zero at k = 0."""
    squared = sum(jnp.asarray(_k_power(grid, index, 2), spectrum.real.dtype) for index in wave_indices(grid.n))
    return 1 / jnp.where(squared > 0, squared, jnp.inf)


def _hermitian_weights(n: int) -> np.ndarray:
    """How many modes each stored element stands for."""
    return np.where(wave_indices(n)[2] % (n // 2) == 0, 1, 2)


def _factors(grid: Grid, order: Order, dtype: Any) -> tuple[np.ndarray, np.ndarray]:
    """The derivative (i k_x)^a (i k_y)^b (i k_z)^c, as its factor along x and the rest."""
    x, y, z = (
        1j**power * _k_power(grid, index, power) for index, power in zip(wave_indices(grid.n), order, strict=True)
    )
    return x.astype(dtype), (y * z).astype(dtype)


def _groups(orders: Orders, factors: list[tuple[np.ndarray, np.ndarray]]) -> list[fft_host.Group]:
    """The derivatives, gathered by their order along x."""
    groups: dict[int, fft_host.Group] = {}
    for slot, (order, (along_x, rest)) in enumerate(zip(orders, factors, strict=True)):
        groups.setdefault(order[0], fft_host.Group(along_x, [])).terms.append(fft_host.Term(slot, rest))
    return list(groups.values())


def _use_host(n: int) -> bool:
    return backend.on_cpu() and n >= _SMALLEST_HOST_GRID and slabs.count() == 1


def _synthesise(spectrum: jax.Array, grid: Grid, orders: Orders) -> list[jax.Array]:
    factors = [_factors(grid, order, spectrum.dtype) for order in orders]
    if _use_host(grid.n):
        return fft_host.synthesise(spectrum, _groups(orders, factors))
    return [slabs.inverse_transform(spectrum * (x * grid.n**3) * rest) for x, rest in factors]


def _analyse(fields: list[jax.Array], grid: Grid, orders: Orders, scale: Any) -> Any:
    """`scale` times the sum of the unnormalised transforms of `fields`, each with its conjugate derivative."""
    dtype = np.result_type(fields[0].dtype, np.complex64)
    factors = [
        (x.conj(), (rest.conj() * scale).astype(dtype)) for x, rest in (_factors(grid, o, dtype) for o in orders)
    ]
    if _use_host(grid.n):
        return fft_host.analyse(fields, _groups(orders, factors))
    return sum(slabs.forward_transform(field) * x * rest for field, (x, rest) in zip(fields, factors, strict=True))


def _spectrum(field: jax.Array) -> jax.Array:
    return _analyse([field], Grid(1.0, len(field)), _PLAIN, 1 / len(field) ** 3)


# JAX transposes a real FFT into a complex one of twice the size; these adjoints stay real. They rely on the
# CPU's transforms projecting their input onto Hermitian spectra, which a GPU's library does not promise.
# JAX's cotangent of a complex array is the conjugate of the gradient.
def _synthesise_adjoint(grid: Grid, orders: Orders, _: None, cotangents: list[jax.Array]) -> tuple[jax.Array]:
    return (_analyse(cotangents, grid, orders, _hermitian_weights(grid.n)).conj(),)


def _spectrum_adjoint(_: None, cotangent: jax.Array) -> tuple[jax.Array, ...]:
    n = len(cotangent)
    scale = (1 / n**3 / _hermitian_weights(n)).astype(cotangent.real.dtype)
    return tuple(_synthesise(cotangent.conj() * scale, Grid(1.0, n), _PLAIN))


_cpu_synthesise, _cpu_spectrum = jax.custom_vjp(_synthesise, nondiff_argnums=(1, 2)), jax.custom_vjp(_spectrum)
_cpu_synthesise.defvjp(lambda *args: (_synthesise(*args), None), _synthesise_adjoint)
_cpu_spectrum.defvjp(lambda field: (_spectrum(field), None), _spectrum_adjoint)


def _batched(function: Callable[[jax.Array], Any], array: jax.Array) -> Any:
    """`function` of the last three axes, over any leading ones."""
    for _ in array.shape[:-3]:
        function = jax.vmap(function)
    return function(array)


@keeps_precision
@jax.jit
def to_fourier(field: Any) -> jax.Array:
    """The spectrum of a real field."""
    return _batched(_cpu_spectrum if backend.on_cpu() else _spectrum, as_real(field))


@keeps_precision
@functools.partial(jax.jit, static_argnames=("grid", "orders"))
def derivatives(spectrum: Any, grid: Grid, orders: Orders) -> list[jax.Array]:
    """The real fields d^a/dx^a d^b/dy^b d^c/dz^c f, one for each (a, b, c) in `orders`, from f's spectrum."""
    synthesise = _cpu_synthesise if backend.on_cpu() else _synthesise
    return _batched(lambda one: synthesise(one, grid, orders), spectrum)


def to_real(spectrum: Any) -> jax.Array:
    """The real field of a spectrum."""
    return derivatives(spectrum, Grid(1.0, spectrum.shape[-2]), _PLAIN)[0]


@keeps_precision
@functools.partial(jax.jit, static_argnames="n")
def resize_spectrum(spectrum: Any, n: int) -> jax.Array:
    """The same modes on a grid of size `n`, cropped or padded with zeros.

    Where the size changes, the Nyquist planes of the smaller grid are zero.
    """
    old = spectrum.shape[-2]
    if old == n:
        return jnp.asarray(spectrum)
    half = min(old, n) // 2
    if slabs.count() > 1:
        index = wave_indices(n)[0].ravel()
        return slabs.resized(spectrum, n, np.where(abs(index) < half, index % old, 2 * old))
    resized = jnp.zeros((*spectrum.shape[:-3], n, n, n // 2 + 1), spectrum.dtype)
    sides = [slice(0, half), slice(1 - half, None)] if half > 1 else [slice(0, 1)]
    for x in sides:
        for y in sides:
            resized = resized.at[..., x, y, :half].set(spectrum[..., x, y, :half])
    return resized
