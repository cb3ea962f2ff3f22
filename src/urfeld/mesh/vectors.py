"""Long vectors, such as those on a `ModeSet`, in one even block of the last axis on each device.

As with the slabs, they keep their whole shapes, and XLA splits all that works element by element. It would gather a
vector to slice it, pad it or index a spectrum with it, so those are written here.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from urfeld.mesh.modes import ModeSet
from urfeld.mesh.resident import table
from urfeld.mesh.slabs import AXIS, SPECTRAL, WHOLE, along, count, on_slabs, own_places, padded

Places = tuple[Any, ...]


def _in_blocks(vector: jax.Array) -> jax.Array:
    return padded(vector, vector.ndim - 1, count())


def _whole_part(block: jax.Array, places: np.ndarray) -> jax.Array:
    """A few `places` of the vector of which this device has one `block`."""
    return jax.lax.psum(block.at[own_places(places, len(block))].get(mode="fill", fill_value=0), AXIS)


def head(vector: jax.Array, size: int) -> jax.Array:
    """The first few elements, on every device."""
    if count() == 1:
        return vector[:size]
    return on_slabs(functools.partial(_whole_part, places=np.arange(size)), along(1), WHOLE)(_in_blocks(vector))


def window(vector: jax.Array, start: int, size: int) -> jax.Array:
    """Its `size` elements from `start`, with zeros before its first and after its last."""
    length, devices = len(vector), count()
    if (start, size) == (0, length):
        return vector
    if devices == 1 or start >= length or start + size <= 0:
        return jax.lax.pad(vector, vector.dtype.type(0), [(-start, start + size - length, 0)])
    held, wanted, ranks = -(-length // devices), -(-size // devices), np.arange(devices)
    offsets = start + wanted * ranks - held * ranks[:, None]  # of each receiver's block within each sender's
    pairs = np.argwhere((-wanted < offsets) & (offsets < held))
    rounds = max(np.bincount(side).max() for side in pairs.T)  # the pairs of one device are neighbours in this list

    def local(block: jax.Array) -> Any:
        def received(senders: np.ndarray, receivers: np.ndarray) -> jax.Array:
            firsts = np.zeros(devices, np.int32)
            firsts[receivers] = wanted + offsets[senders, receivers]
            sent = jax.lax.ppermute(block, AXIS, list(zip(senders.tolist(), receivers.tolist(), strict=True)))
            first = jnp.asarray(firsts)[jax.lax.axis_index(AXIS)]
            return jax.lax.dynamic_slice_in_dim(jnp.pad(sent, wanted), first, wanted)

        return sum(received(*pairs[turn::rounds].T) for turn in range(rounds))

    return on_slabs(local, along(1), along(1))(_in_blocks(vector))[:size]


def joined(first: jax.Array, rows: jax.Array) -> jax.Array:
    """One vector of a few `first` elements and then the `rows`."""
    if count() == 1:
        return jnp.append(first, rows)
    size, length = len(first) + rows.size, rows.shape[1]
    held = -(-size // count())

    def leading(few: jax.Array) -> jax.Array:
        return jnp.zeros(held, few.dtype).at[own_places(np.arange(len(few)), held)].add(few, mode="drop")

    start = on_slabs(leading, WHOLE, along(1))(first)[:size]
    return start + sum(window(row, -len(first) - length * place, size) for place, row in enumerate(rows))


def parted(vector: jax.Array, first: int, rows: int) -> tuple[jax.Array, jax.Array]:
    """The inverse of `joined`, given the numbers of `first` elements and of `rows`."""
    if count() == 1:
        return vector[:first], vector[first:].reshape(rows, -1)
    length = (len(vector) - first) // rows
    return head(vector, first), jnp.stack([window(vector, first + length * place, length) for place in range(rows)])


def _in_slab(indices: Any, n: int) -> Places:
    """Where the integer wave vectors lie in this device's slab, or beyond it."""
    nx, ny, nz = indices.astype(np.int32)
    return nx % n, own_places(ny % n, -(-n // jax.lax.axis_size(AXIS))), nz


def _round_the_ring(visit: Callable[[Any, Any, Places], Any], slab: Any, block: Any, indices: Any, n: int) -> Any:
    """Each block visits every slab with its `indices`, and comes home. So no device ever holds more than one."""
    devices = jax.lax.axis_size(AXIS)
    onwards = [(rank, (rank + 1) % devices) for rank in range(devices)]

    def step(_: jax.Array, carry: Any) -> Any:
        slab, block = visit(carry[0], carry[1], _in_slab(carry[2], n))
        return slab, *jax.lax.ppermute((block, carry[2]), AXIS, onwards)

    return jax.lax.fori_loop(0, devices, step, (slab, block, indices))[:2]


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _taken(spectrum: jax.Array, indices: jax.Array, n: int) -> jax.Array:
    def visit(slab: jax.Array, block: jax.Array, places: Places) -> Any:
        return slab, block + slab.at[(..., *places)].get(mode="fill", fill_value=0)

    def local(slab: jax.Array, own: jax.Array) -> jax.Array:
        return _round_the_ring(visit, slab, jnp.zeros((*slab.shape[:-3], own.shape[1]), slab.dtype), own, n)[1]

    blocks = on_slabs(local, (along(spectrum.ndim - 1), along(2)), along(spectrum.ndim - 2))
    return blocks(padded(spectrum, spectrum.ndim - 2, count()), _in_blocks(indices))[..., : indices.shape[1]]


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _placed(values: jax.Array, indices: jax.Array, n: int) -> jax.Array:
    """The transpose of `_taken`."""
    shape = (*values.shape[:-1], n, -(-n // count()), n // 2 + 1)

    def visit(slab: jax.Array, block: jax.Array, places: Places) -> Any:
        return slab.at[(..., *places)].add(block, mode="drop"), block

    def local(block: jax.Array, own: jax.Array) -> jax.Array:
        return _round_the_ring(visit, jnp.zeros(shape, block.dtype), block, own, n)[0]

    slabs = on_slabs(local, (along(values.ndim), along(2)), along(values.ndim + 1))
    return slabs(_in_blocks(values), _in_blocks(indices))[..., :n, :]


# JAX's own adjoints would keep the places of every turn, and add a whole slab in each.
_taken.defvjp(lambda *args: (_taken(*args), args[1]), lambda n, at, values: (_placed(values, at, n), None))
_placed.defvjp(lambda *args: (_placed(*args), args[1]), lambda n, at, spectrum: (_taken(spectrum, at, n), None))


def elements(spectrum: jax.Array, modes: ModeSet) -> jax.Array:
    """The values of a `spectrum` on the `modes`."""
    return _taken(spectrum, table(modes.indices.astype(np.int16)), spectrum.shape[-2])


def from_elements(values: jax.Array, modes: ModeSet, n: int) -> jax.Array:
    """The spectrum of the real field that has `values` on the `modes`, and no others."""
    plane = np.flatnonzero(modes.indices[2] == 0)  # there -k is stored too

    def mirrored(slab: jax.Array, block: jax.Array) -> jax.Array:
        return slab.at[_in_slab(-modes.indices[:, plane], n)].add(_whole_part(block, plane).conj(), mode="drop")

    spectrum = padded(_placed(values, table(modes.indices.astype(np.int16)), n), 1, count())
    return on_slabs(mirrored, (SPECTRAL, along(1)), SPECTRAL)(spectrum, _in_blocks(values))[:, :n]
