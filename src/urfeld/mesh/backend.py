"""What depends on JAX's platform and on its precision."""

import functools
from collections.abc import Callable
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np


def on_cpu() -> bool:
    """Whether to take the paths that are tuned for the CPU. The others run on any device."""
    return jax.default_backend() == "cpu"


def has_float64() -> bool:
    """Whether JAX's x64 mode is on."""
    return jax.dtypes.canonicalize_dtype(np.float64) == np.float64


def as_real(values: Any) -> jax.Array:
    """A JAX array of float32, or of float64 where it came as such."""
    array = jnp.asarray(values)
    return array if array.dtype == np.float64 else array.astype(np.float32)


def keeps_precision[Function: Callable[..., Any]](function: Function) -> Function:
    """Serve float64 NumPy input in float64 while JAX's x64 mode is off, when JAX would narrow it unasked.

    The result is then a NumPy array too, since JAX would narrow its own at the next operation. Inside a JAX
    transformation the caller's mode decides.
    """

    @functools.wraps(function)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        leaves = jax.tree.leaves((args, kwargs))
        wide = any(isinstance(leaf, np.ndarray) and leaf.dtype in (np.float64, np.complex128) for leaf in leaves)
        if not wide or has_float64() or _is_tracing(leaves):
            return function(*args, **kwargs)
        with jax.enable_x64():
            return jax.tree.map(np.asarray, function(*args, **kwargs))

    return cast(Function, wrapped)


def _is_tracing(leaves: list[Any]) -> bool:
    # Under `jit` even a new array is a tracer; under `grad` and `vmap` only some arguments are.
    return any(isinstance(leaf, jax.core.Tracer) for leaf in (*leaves, jax.device_put(np.float32(0))))
