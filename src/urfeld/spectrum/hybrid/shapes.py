"""Linear spectra in Mpc and at unit amplitude, where h, A_s and the redshift hardly change them (Sánchez et al. 2022).

The amplitude is sigma12, the rms of cold dark matter and baryons in spheres of 12 Mpc.
"""

from typing import Any, NamedTuple

import numpy as np

from urfeld.bias.relations import convert_bias
from urfeld.cosmology.linear import LinearPower, linear_power
from urfeld.cosmology.parameters import Cosmology
from urfeld.cosmology.sampling import split_on_grid
from urfeld.interpolation.local import interpolation_matrix
from urfeld.spectrum.fftlog import wavenumbers
from urfeld.spectrum.hybrid.basis import BIASES, FIRST, SECOND, SMOOTHING, linear_responses
from urfeld.spectrum.models import EULERIAN, one_loop_power
from urfeld.spectrum.oneloop import GRID_SIZE
from urfeld.spectrum.resummation import resummed_terms

RADIUS = 12.0  # Mpc
_PIVOT, _N_S = 0.05, 0.96  # 1/Mpc; and the tilt of every CAMB call
_COUPLED = np.geomspace(0.03, 1.5, 40)  # 1/Mpc: the modes that shape the non-linear spectrum


def tilted_power(cosmology: Cosmology, redshift: float) -> LinearPower:
    """At A_s = 1e-9, in Mpc/h. Cosmologies that differ only in n_s share a CAMB call. Its sigma8 is all matter's."""
    table = linear_power(cosmology.changed(n_s=_N_S, A_s=1e-9, sigma8=None), redshift)
    tilted = LinearPower(table.k, table.power * (table.k * cosmology.h / _PIVOT) ** (cosmology.n_s - _N_S))
    return LinearPower(tilted.k, tilted.power, tilted.sigma(8.0) * table.sigma8 / table.sigma(8.0))


class Shape(NamedTuple):
    """The spectrum with and without its wiggles, in Mpc. `h` only sets the grid, which is that of the loops."""

    power: LinearPower
    smooth: LinearPower
    h: float


def shape_of(cosmology: Cosmology, redshift: float) -> Shape:
    table, k, h = tilted_power(cosmology, redshift), wavenumbers(GRID_SIZE), cosmology.h
    both = split_on_grid(table.k, k, cosmology, "gaussian")(table.power / table.sigma(RADIUS * h) ** 2)
    return Shape(LinearPower(k * h, both[0] / h**3), LinearPower(k * h, both[1] / h**3), h)


def bends(shape: Shape, fiducial: Shape) -> np.ndarray:
    """The slope and the curvature in ln k of the smooth spectrum over the `fiducial` one, and the slope squared."""
    curvature, slope, _ = np.polyfit(
        np.log(_COUPLED / 0.2), np.log(shape.smooth(_COUPLED) / fiducial.smooth(_COUPLED)), 2
    )
    return np.array([slope, curvature, slope**2])


def one_loop_spectra(terms: dict[str, Any]) -> np.ndarray:
    """(4, 4, k): the spectra of the first four fields, with no filter, from the terms of the Eulerian model."""
    origin = np.array(list(convert_bias({}, "lagrangian", "galileon").values()))
    moved = [list(convert_bias({name: 1.0}, "lagrangian", "galileon").values()) for name in BIASES[:3]]
    vectors = np.vstack([origin, moved - origin])

    def power(bias: np.ndarray) -> np.ndarray:
        return one_loop_power(terms, 0.0, dict(zip(EULERIAN.parameters["gg"], bias, strict=False)))

    return np.array([[(power(a + b) - power(a - b)) / 4 for b in vectors] for a in vectors])


def wiggles(shape: Shape, k: np.ndarray, amplitude: float) -> np.ndarray:
    """(TERMS, k): what the wiggles add at one loop, resummed. The Laplacian's follow those of delta."""
    power, smooth = (amplitude**2 * shape.h**3 * table.power for table in (shape.power, shape.smooth))
    whole, without = resummed_terms(power, smooth), resummed_terms(smooth, smooth)
    matrix = interpolation_matrix(np.log(shape.power.k), np.log(k))
    spectra = one_loop_spectra({name: matrix @ (whole[name] - without[name]) / shape.h**3 for name in whole})
    rows, factors = np.array([0, 1, 2, 3, 1]), np.vstack([np.ones((4, len(k))), linear_responses(k, SMOOTHING)[4]])
    return spectra[rows[FIRST], rows[SECOND]] * factors[FIRST] * factors[SECOND]
