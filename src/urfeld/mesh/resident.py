"""Arrays that stay on the devices from one compiled program to the next, each device with its own share."""

import hashlib
import weakref
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.multihost_utils import broadcast_one_to_all
from jax.sharding import NamedSharding

from urfeld.mesh.hosts import whole
from urfeld.mesh.slabs import along, count, padded

MODES, PLANES = -1, -3  # the axes along which vectors and real fields are split
_TABLES: weakref.WeakValueDictionary[Any, Any] = weakref.WeakValueDictionary()  # for as long as a program uses them


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Split:
    """JAX passes only even shares between programs, so `array` is padded beyond its `size` along `axis`."""

    array: jax.Array
    size: int = field(metadata={"static": True})
    axis: int = field(metadata={"static": True})


def _is_split(leaf: Any) -> bool:
    return isinstance(leaf, Split)


def _cut(array: Any, axis: int, start: int, stop: int) -> Any:
    return array[(..., slice(start, stop), *[slice(None)] * (-1 - axis))]


def _constrained(array: jax.Array, axis: int) -> jax.Array:
    return jax.lax.with_sharding_constraint(array, along(array.ndim + axis + 1))


def split(array: Any, axis: int = MODES) -> Any:
    """An array of the host, or the result of a program, as it stays on the devices. On one that is a plain array."""
    if array is None or _is_split(array):
        return array
    if count() == 1:
        return jnp.asarray(array)
    size, place = array.shape[axis], array.ndim + axis
    if isinstance(array, jax.Array):
        return Split(_constrained(padded(array, place, count()), axis), size, axis)
    array = np.pad(array, [(0, -size % count() * (each == place)) for each in range(array.ndim)])
    sharding = NamedSharding(jax.sharding.get_mesh(), along(place + 1))
    return Split(jax.make_array_from_callback(array.shape, sharding, array.__getitem__), size, axis)


def opened(tree: Any) -> Any:
    """Inside a program: with each `Split` as the array that it stands for."""

    def plain(leaf: Any) -> Any:
        return _cut(_constrained(leaf.array, leaf.axis), leaf.axis, 0, leaf.size) if _is_split(leaf) else leaf

    return jax.tree.map(plain, tree, is_leaf=_is_split)


def table(values: np.ndarray) -> Any:
    """Inside a program: a constant for each mode, along the last axis, of which each device holds only its share.

    XLA would compile all of an array into every device's program, whereas JAX passes a `Ref` as a hidden argument.
    """
    if count() == 1:
        return values
    values = np.ascontiguousarray(values, jax.dtypes.canonicalize_dtype(values.dtype))
    with jax.core.eval_context():
        key = jax.sharding.get_mesh(), values.shape, values.dtype, hashlib.sha256(values.data).digest()
        if (stored := _TABLES.get(key)) is None:
            stored = _TABLES[key] = jax.new_ref(split(values).array)
    return opened(Split(stored[...], values.shape[-1], MODES))


def _assembled(array: jax.Array) -> np.ndarray:
    """As `whole`, but a share at a time, since all of it need not fit on one device."""
    if array.is_fully_addressable:
        return np.asarray(array)
    result, own = np.zeros(array.shape, array.dtype), {shard.device: shard.data for shard in array.addressable_shards}
    with jax.set_mesh(None), jax.enable_x64():
        for device, index in array.sharding.devices_indices_map(array.shape).items():
            result[index] = broadcast_one_to_all(np.asarray(own.get(device, result[index])), device in own)
    return result


def on_host(tree: Any) -> Any:
    """With all that is on devices as whole NumPy arrays. Every process that has a share must call it."""

    def fetched(leaf: Any) -> Any:
        if _is_split(leaf):
            return _cut(_assembled(leaf.array), leaf.axis, 0, leaf.size)
        return whole(leaf) if isinstance(leaf, jax.Array) else leaf

    return jax.tree.map(fetched, tree, is_leaf=_is_split)


def own_pieces(array: Any, axis: int) -> dict[int, np.ndarray]:
    """This process's share along `axis`, by where each piece starts: what its devices hold, or else an even share."""
    if not _is_split(array):
        start, stop = (array.shape[axis] * (jax.process_index() + end) // jax.process_count() for end in (0, 1))
        return {start: np.asarray(_cut(array, axis, start, stop))} if stop > start else {}
    shards = {shard.index[axis].start: shard.data for shard in array.array.addressable_shards}
    return {at: _cut(np.asarray(data), axis, 0, array.size - at) for at, data in shards.items() if at < array.size}
