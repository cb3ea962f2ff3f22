"""How urfeld's loops are compiled. Importing this lets them call the windows' weights."""

import contextlib
from collections.abc import Callable
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.extending import register_jitable

from urfeld.mesh.windows import spline_slopes, spline_weights, stencil_offset


class _DispensableCache(FunctionCache):
    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(OSError):
            super().save_overload(sig, data)


def compiled(loop: Callable[..., Any]) -> Any:
    """Kept on disk where that is possible. Numba's own `cache=True` stops at a read-only or a full disk."""
    dispatcher: Any = numba.njit(loop, nogil=True, error_model="numpy")
    with contextlib.suppress(RuntimeError):  # none of Numba's folders can be written
        dispatcher._cache = _DispensableCache(loop)
    return dispatcher


for _shared in (spline_weights, spline_slopes, stencil_offset):
    register_jitable(forceinline=True)(_shared)
