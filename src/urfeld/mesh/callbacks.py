"""Host functions that run inside compiled JAX programs on the CPU, on XLA's own buffers."""

import ctypes
import functools
import json
import mmap
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from urfeld.mesh import ffi

_TARGET = "urfeld_on_host"
_functions: dict[str, Callable[..., None]] = {}
_HUGE_PAGE = 2**21
_MADV_HUGEPAGE = getattr(mmap, "MADV_HUGEPAGE", None)  # Linux only
_LIBC = ctypes.CDLL(None) if _MADV_HUGEPAGE else None


def _ask_for_huge_pages(array: np.ndarray) -> None:
    """XLA maps its work space afresh on every call, and small pages take seven times as long to fault in.

    NumPy gives the same hint for its own large arrays.
    """
    if _LIBC and array.nbytes >= _HUGE_PAGE:
        offset = array.ctypes.data % _HUGE_PAGE  # whole huge pages: the hint is harmless to a neighbour
        size = -(-(array.nbytes + offset) // _HUGE_PAGE) * _HUGE_PAGE
        _LIBC.madvise(ctypes.c_void_p(array.ctypes.data - offset), ctypes.c_size_t(size), _MADV_HUGEPAGE)


@functools.cache
def _register() -> None:
    ffi.register(_TARGET, _run)


def _run(call: bytes, outputs: list[np.ndarray], inputs: list[np.ndarray]) -> None:
    name, *settings = json.loads(call)
    for output in outputs:
        _ask_for_huge_pages(output)
    _functions[name](outputs, inputs, *settings)


def on_host(
    function: Callable[..., None],
    results: Sequence[jax.ShapeDtypeStruct],
    operands: Sequence[jax.Array | np.ndarray],
    reused: dict[int, int] | None = None,
    settings: Sequence[Any] = (),
) -> list[jax.Array]:
    """Stage `function(outputs, inputs, *settings)`, which fills its NumPy `outputs` and leaves its `inputs` alone.

    `reused` maps the place of an input to that of an output which shares its memory. The program holds only the
    function's name and the `settings`, as JSON. So JAX can keep it on disk, which it refuses for its own callbacks.
    """
    name = f"{function.__module__}.{function.__qualname__}"
    if function.__closure__ or function.__name__ == "<lambda>":
        raise TypeError(f"{name} is not determined by its name. Pass what it needs as operands or settings.")
    _register()
    _functions[name] = function
    call = jax.ffi.ffi_call(_TARGET, list(results), vmap_method="sequential", input_output_aliases=reused)
    return list(call(*operands, call=json.dumps([name, *settings])))
