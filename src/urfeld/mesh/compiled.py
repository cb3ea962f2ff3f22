"""How urfeld's loops are compiled. Importing this lets them call the windows' weights."""

import numba
from numba.extending import register_jitable

from urfeld.mesh.windows import spline_slopes, spline_weights, stencil_offset

compiled = numba.njit(nogil=True, cache=True, error_model="numpy")

for _shared in (spline_weights, spline_slopes, stencil_offset):
    register_jitable(forceinline=True)(_shared)
