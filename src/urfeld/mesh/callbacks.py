"""Host functions that run inside compiled JAX programs on the CPU, on XLA's own buffers."""

import ctypes
import mmap
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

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


def on_host(
    function: Callable[[list[np.ndarray], list[np.ndarray]], None],
    results: Sequence[jax.ShapeDtypeStruct],
    operands: Sequence[jax.Array],
    reused: dict[int, int] | None = None,
) -> list[jax.Array]:
    """Stage `function(outputs, inputs)`, which fills its NumPy `outputs` and leaves its `inputs` alone.

    `reused` maps the place of an input to that of an output which shares its memory.
    """

    def run(_: Any, output_buffers: Any, *input_buffers: Any) -> None:
        outputs = [np.asarray(buffer) for buffer in output_buffers]
        for output in outputs:
            _ask_for_huge_pages(output)
        function(outputs, [np.asarray(buffer) for buffer in input_buffers])

    return buffer_callback(run, list(results), vmap_method="sequential", input_output_aliases=reused)(*operands)
