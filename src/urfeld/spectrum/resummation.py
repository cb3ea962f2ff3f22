"""The damping of the baryon wiggles, and the real-space terms with it (Pezzotta et al. 2024, Eqs. 15-19, 34, 58).

The scheme "inside" is Eq. 34: the loops are those of the damped spectrum. With "outside" they are
loop[P_nw] + damping (loop[P_L] - loop[P_nw]), as is usual in redshift space. The two differ by up to 4e-4 of P_gg.
"""

import functools
from typing import Any

import numpy as np

from urfeld.interpolation.gauss import gauss_nodes
from urfeld.interpolation.local import interpolation_matrix
from urfeld.spectrum.fftlog import Loops, loop_integrals, wavenumbers

SCHEMES = ("inside", "outside")
BIAS_LOOPS = ("b1b2", "b1bG2", "b1bGamma3", "b2b2", "b2bG2", "bG2bG2")
TERMS = ("linear", "no_wiggle", "tree", "counterterm", "P22", "P13", "b1b1", *BIAS_LOOPS)

_SEPARATION_SCALE, _BAO_SCALE = 0.2, 110.0  # k_s [h/Mpc] and l_osc [Mpc/h] of Eq. 16


@functools.cache
def damping_weights(size: int) -> np.ndarray:
    """Two rows, whose products with P_nw on the loops' grid are Sigma^2 of Eq. 16 and int P_nw j_2 dq / (2 pi^2)."""
    from scipy.special import spherical_jn

    q, weights = gauss_nodes(0, _SEPARATION_SCALE, 48)
    j0, j2 = (spherical_jn(order, q * _BAO_SCALE) for order in (0, 2))
    at_nodes = interpolation_matrix(np.log(wavenumbers(size)), np.log(q))
    return weights * np.array([1 - j0 + 2 * j2, 3 * j2]) / (6 * np.pi**2) @ at_nodes


def leading_terms(linear: Any, no_wiggle: Any) -> tuple[Any, Any, list[Any]]:
    """P_LO of Eq. 15, the damping in it, and the first four `TERMS`."""
    size = linear.shape[-1]
    k_squared = wavenumbers(size) ** 2
    exponent = (no_wiggle @ damping_weights(size)[0])[..., None] * k_squared
    damping = linear.__array_namespace__().exp(-exponent)
    wiggles = damping * (linear - no_wiggle)
    leading = no_wiggle + wiggles
    return leading, damping, [linear, no_wiggle, leading + exponent * wiggles, -2 * k_squared * leading]


def loop_terms(loops: Loops) -> list[Any]:
    bias = [getattr(loops, name) for name in BIAS_LOOPS]
    return [loops.P22 + loops.infrared, loops.P13 - loops.infrared, loops.P22 + loops.P13, *bias]


def resummed_terms(linear: Any, no_wiggle: Any, scheme: str = "inside") -> dict[str, Any]:
    """Every term, from spectra (..., size) on `wavenumbers(size)`. NumPy or JAX."""
    leading, damping, terms = leading_terms(linear, no_wiggle)
    if scheme == "inside":
        loops = loop_terms(loop_integrals(leading))
    else:
        pairs = zip(*(loop_terms(loop_integrals(power)) for power in (no_wiggle, linear)), strict=True)
        loops = [smooth + damping * (whole - smooth) for smooth, whole in pairs]
    return dict(zip(TERMS, terms + loops, strict=True))
