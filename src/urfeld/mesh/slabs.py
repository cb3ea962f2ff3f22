"""One grid over several devices. A real field is split along x, and its spectrum along k_y.

Arrays keep their whole shapes, and XLA splits all that works cell by cell. Only what mixes slabs is written here, with
`shard_map`. A size that the devices do not divide is padded meanwhile. `vectors` does the same for modes.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from urfeld.errors import InputError, require_positive

AXIS = "slab"
REAL, SPECTRAL, WHOLE = P(AXIS), P(None, AXIS), P()
_HALO = jax.make_user_context(None)
_DEVICES = jax.make_user_context(None)  # so that a function is traced anew for others: its tables are on them


@contextlib.contextmanager
def sharded(halo: float = 64.0, devices: Sequence[Any] | None = None) -> Iterator[None]:
    """Split every grid of the mesh and gravity functions over the `devices`, by default all that JAX shows.

    Particles may move up to `halo` [Mpc/h] along x from where they start. Put it around the whole call, outside jit.
    """
    require_positive("the halo", halo)
    devices = list(devices or jax.devices())
    with contextlib.ExitStack() as stack:
        if len(devices) > 1:
            stack.enter_context(jax.set_mesh(Mesh(devices, (AXIS,), axis_types=(AxisType.Auto,))))
            stack.enter_context(_HALO(float(halo)))
            stack.enter_context(_DEVICES(tuple(device.id for device in devices)))
        elif devices != jax.devices() or count() > 1:
            stack.enter_context(jax.set_mesh(None))
            stack.enter_context(jax.default_device(devices[0]))
        yield


def count() -> int:
    """The slabs of a grid here: 1 outside `sharded`, and inside a slab's own function."""
    mesh = jax.sharding.get_abstract_mesh()
    return mesh.shape[AXIS] if AXIS in mesh.auto_axes else 1


def halo() -> float:
    return float(_HALO.value)


def require_within_halo(values: Any) -> Any:
    """A particle that outruns the halo makes every result NaN. Outside jit, this turns that into an error."""
    leaves = [leaf for leaf in jax.tree.leaves(values) if not isinstance(leaf, jax.core.Tracer)]
    if count() > 1 and any(jnp.isnan(leaf).any() for leaf in leaves):
        raise InputError(
            f"a particle moved further than the halo of {halo():.3g} Mpc/h that devices exchange, or is not finite. "
            "Give `sharded` a wider halo; for a command, set URFELD_HALO in Mpc/h."
        )
    return values


def checks_halo[Function: Callable[..., Any]](function: Function) -> Function:
    @functools.wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        return require_within_halo(function(*args, **kwargs))

    return cast(Function, checked)


def spread(field: np.ndarray) -> jax.Array:
    """A real field of the host, with only its own slab on each device."""
    if count() == 1 or len(field) % count():
        return jnp.asarray(field)
    return jax.make_array_from_callback(field.shape, NamedSharding(jax.sharding.get_mesh(), REAL), field.__getitem__)


def on_slabs(function: Callable[..., Any], inputs: Any, outputs: Any) -> Callable[..., Any]:
    return jax.shard_map(function, in_specs=inputs, out_specs=outputs, check_vma=False)


def padded(array: jax.Array, axis: int, slabs: int) -> jax.Array:
    widths = [(0, -size % slabs * (each == axis)) for each, size in enumerate(array.shape)]
    return jnp.pad(array, widths) if array.shape[axis] % slabs else array


def evenly_split(array: jax.Array) -> jax.Array:
    """Padded along its first axis so that it can leave a compiled program in slabs, and need not be gathered."""
    return jax.lax.with_sharding_constraint(padded(array, 0, count()), REAL) if count() > 1 else array


def forward_transform(field: jax.Array) -> jax.Array:
    """`rfftn`."""
    n, slabs = len(field), count()
    if slabs == 1:
        return jnp.fft.rfftn(field)

    def local(planes: jax.Array) -> jax.Array:
        columns = jax.lax.all_to_all(padded(jnp.fft.rfft2(planes), 1, slabs), AXIS, 1, 0, tiled=True)
        return jnp.fft.fft(columns[:n], axis=0)

    return on_slabs(local, REAL, SPECTRAL)(padded(field, 0, slabs))[:, :n]


def inverse_transform(spectrum: jax.Array) -> jax.Array:
    """`irfftn`."""
    n, slabs = len(spectrum), count()
    if slabs == 1:
        return jnp.fft.irfftn(spectrum, (n,) * 3)

    def local(columns: jax.Array) -> jax.Array:
        planes = jax.lax.all_to_all(padded(jnp.fft.ifft(columns, axis=0), 0, slabs), AXIS, 0, 1, tiled=True)
        return jnp.fft.irfft2(planes[:, :n], (n, n))

    return on_slabs(local, SPECTRAL, REAL)(padded(spectrum, 1, slabs))[:n]


def own_places(places: Any, rows: int) -> jax.Array:
    """`places` along the split axis, counted from this slab's first; those of other slabs lie beyond its `rows`."""
    shifted = jnp.asarray(places, np.int32) - jax.lax.axis_index(AXIS) * np.int32(rows)
    return jnp.where(shifted < 0, rows, shifted)


def along(axis: int) -> P:
    """The layout that splits this `axis`, counted from 1."""
    return P(*[None] * (axis - 1), AXIS)


def resized(spectrum: jax.Array, n: int, sources: np.ndarray) -> jax.Array:
    """On a grid of `n`, whose index i along x and y has the old one `sources`[i], or none where that is out of range.

    Only the smaller of the two grids is ever whole.
    """
    old, slabs, layout, along_y = spectrum.shape[-2], count(), along(spectrum.ndim - 1), spectrum.ndim - 2
    rows, half = -(-n // slabs), min(old, n) // 2
    beyond = np.pad(sources, (0, rows * slabs - n), constant_values=2 * old)

    def picked(part: jax.Array, of_y: jax.Array) -> jax.Array:
        part = jnp.take(part[..., :half], of_y, axis=-2, mode="fill", fill_value=0)
        part = jnp.take(part, sources, axis=-3, mode="fill", fill_value=0)
        return jnp.pad(part, [(0, 0)] * (part.ndim - 1) + [(0, n // 2 + 1 - half)])

    def grown(whole: jax.Array) -> jax.Array:
        return picked(whole, jnp.asarray(beyond.reshape(slabs, rows))[jax.lax.axis_index(AXIS)])

    def cropped(part: jax.Array) -> jax.Array:
        return jax.lax.psum_scatter(
            picked(part, own_places(beyond, part.shape[-2])), AXIS, scatter_dimension=along_y, tiled=True
        )

    if n > old:
        return on_slabs(grown, WHOLE, layout)(spectrum)[..., :n, :]
    return on_slabs(cropped, layout, layout)(padded(spectrum, along_y, slabs))[..., :n, :]
