"""The one-loop terms over a box of cosmologies.

The linear spectrum is interpolated between CAMB calls and the loops are computed from it. Where one polynomial of
moderate length can hold the result, as it does for up to three or four parameters, that is stored too, and is faster.
"""

import functools
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from typing import Any

import numpy as np

from urfeld.cosmology.interpolant import (
    ACCURATE_RANGE,
    PARAMETERS,
    LinearInterpolant,
    Ranges,
    build_interpolant,
    require_valid,
)
from urfeld.cosmology.linear import LinearPower, linear_power, with_primordial_amplitude
from urfeld.cosmology.parameters import Cosmology
from urfeld.cosmology.wiggles import SPLITS
from urfeld.errors import InputError, require_choice
from urfeld.interpolation.local import interpolation_matrix
from urfeld.interpolation.polynomial import Polynomial, checked_series
from urfeld.progress import Track, silent
from urfeld.spectrum.eulerian import TERMS
from urfeld.spectrum.fftlog import wavenumbers
from urfeld.spectrum.oneloop import GRID_SIZE, OneLoop, checked_wavenumbers
from urfeld.spectrum.resummation import resummed_terms
from urfeld.store.cache import cached_arrays

ACCURACY = 2e-4

_LINEAR_TOLERANCES = (1e-4, 5e-5, 2.5e-5)  # tried in turn, until the fresh calculations agree
_SERIES_TOLERANCE = 4e-6
_MOST_TERMS, _MOST_NUMBERS = 1500, 4e6
_BATCH = 32  # cosmologies whose FFTs fit in the processor's cache


@dataclass(frozen=True, eq=False)
class Emulator:
    """The terms of `OneLoop` [(Mpc/h)^3] at `k` [h/Mpc], for any cosmology in its `ranges`. See `build_emulator`.

    `error` is the largest relative one found against fresh calculations, for 1e-3 <= k <= 0.5 h/Mpc.
    """

    k: np.ndarray
    linear: LinearInterpolant
    series: Polynomial | None = None
    error: float = 0.0

    @property
    def ranges(self) -> Ranges:
        return self.linear.ranges

    @functools.cached_property
    def _output(self) -> tuple[slice, np.ndarray]:
        matrix = interpolation_matrix(np.log(self.linear.k), np.log(self.k))
        used = slice(matrix.indices.min(), matrix.indices.max() + 1)
        return used, matrix[:, used].toarray().T

    def _loops(self, points: Any) -> Any:
        (used, matrix), terms = self._output, resummed_terms(*self.linear(points))
        on_grid = points.__array_namespace__().stack([terms[name][:, used] for name in TERMS], axis=1)
        return (on_grid.reshape(-1, len(matrix)) @ matrix).reshape(len(points), len(TERMS), -1)

    def table(self, points: Any) -> Any:
        """(n, TERMS, k) at `points` (n, ranges), which the caller has checked."""
        if self.series:
            return self.series(points)
        if not isinstance(points, np.ndarray):
            if points.dtype != np.float64:
                raise InputError("an emulator of this many parameters needs float64. Call it under jax.enable_x64().")
            return self._loops(points)
        return np.concatenate([self._loops(points[at : at + _BATCH]) for at in range(0, len(points), _BATCH)])

    def terms(self, **values: Any) -> dict[str, Any]:
        """Each term, with shape (..., k), for numbers or arrays of every free parameter.

        A value outside its range is refused. JAX arrays can be traced, so there it gives NaN.
        """
        if values.keys() != self.ranges.keys():
            raise InputError(f"the emulator takes {', '.join(self.ranges)}; it was given {', '.join(values)}.")
        spaces = [value.__array_namespace__() for value in values.values() if hasattr(value, "__array_namespace__")]
        xp = next((space for space in spaces if space is not np), np)
        points = xp.stack(xp.broadcast_arrays(*(xp.asarray(values[name]) * 1.0 for name in self.ranges)), axis=-1)
        low, high = np.array(list(self.ranges.values())).T
        inside = (points >= low) & (points <= high)
        if xp is np and not inside.all():
            place = tuple(np.argwhere(~inside)[0])
            raise InputError(
                f"{list(self.ranges)[place[-1]]} = {points[place]:g} is outside the emulator's range, "
                f"{low[place[-1]]:g} to {high[place[-1]]:g}. Build one with a wider range."
            )
        table = self.table((points * xp.where(inside, 1.0, np.nan)).reshape(-1, len(low)))
        return {name: table[:, row].reshape(*points.shape[:-1], -1) for row, name in enumerate(TERMS)}


def table_of(power: LinearPower, k: np.ndarray, cosmology: Cosmology, wiggles: str) -> np.ndarray:
    """(TERMS, k) of one linear spectrum."""
    terms = OneLoop(power.k, k, cosmology, wiggles=wiggles).terms(power.power)
    return np.array([terms[name] for name in TERMS])


def term_sizes(table: np.ndarray) -> np.ndarray:
    """What an error in each term is compared with: the term, or the tree spectrum where that is larger."""
    return np.maximum(np.abs(table), table[..., :1, :])


def _build(
    cosmology: Cosmology, ranges: Ranges, redshift: float, k: np.ndarray, wiggles: str, track: Track
) -> dict[str, np.ndarray]:
    low, high = np.array(list(ranges.values())).T
    checked = (k >= ACCURATE_RANGE[0]) & (k <= ACCURATE_RANGE[1])
    count = max(2, len(ranges))  # a Latin hypercube, crowded towards the edges
    generator = np.random.default_rng(0)
    strata = generator.permuted(np.tile(np.arange(count), (len(ranges), 1)), axis=1).T
    points = low + (high - low) * np.sin(np.pi / 2 * (strata + generator.random(strata.shape)) / count) ** 2
    trials = [cosmology.changed(**dict(zip(ranges, point, strict=True))) for point in points.tolist()]
    fresh = np.array(
        [table_of(linear_power(trial, redshift), k, trial, wiggles) for trial in track(trials, "Emulator: checks")]
    )

    def error_of(emulator: Emulator) -> float:
        return (np.abs(emulator.table(points) - fresh) / term_sizes(fresh))[..., checked].max(initial=0)

    for tolerance in _LINEAR_TOLERANCES:
        linear = build_interpolant(cosmology, ranges, redshift, wavenumbers(GRID_SIZE), wiggles, tolerance, track)
        emulator = Emulator(k, linear)
        if error_of(emulator) < 0.6 * ACCURACY:  # a few points do not find the worst one
            break
    sizes = term_sizes(emulator.table((low + high)[None] / 2)[0]) * np.maximum(1, k / ACCURATE_RANGE[1]) ** 2
    most = min(_MOST_TERMS, int(_MOST_NUMBERS / sizes.size))
    series = checked_series(emulator.table, low, high, _SERIES_TOLERANCE * sizes, ACCURACY / 4 * sizes, most)
    error = error_of(replace(emulator, series=series))
    if error > ACCURACY:
        raise InputError(
            f"the emulator is off by {error:.1e}, over its limit of {ACCURACY:.0e}. Narrow the priors on "
            f"{', '.join(ranges)}, or fix a parameter."
        )
    polynomials = linear.shape.arrays("shape") | linear.growth.arrays("growth")
    return polynomials | (series.arrays("series") if series else {}) | {"error": np.array(error)}


def build_emulator(
    cosmology: Cosmology, ranges: Ranges, redshift: float, k: Any, *, wiggles: str = "gaussian", track: Track = silent
) -> Emulator:
    """The one-loop terms at `k` [h/Mpc] over `ranges`, such as {"h": (0.55, 0.85)}, from the cache or from CAMB.

    Any of h, omega_c, omega_b, n_s, A_s, m_nu, w0, wa and bao_scale may vary. The others are those of `cosmology`, and
    the amplitude that is held fixed is A_s.
    """
    require_choice("wiggle split", wiggles, SPLITS)
    if not ranges:
        raise InputError("an emulator needs the range of at least one parameter; for one cosmology use OneLoop.")
    cosmology, k = with_primordial_amplitude(cosmology), checked_wavenumbers(k)
    require_valid(cosmology, ranges)
    ranges = {name: (float(ranges[name][0]), float(ranges[name][1])) for name in PARAMETERS if name in ranges}
    centred = cosmology.changed(**{name: (low + high) / 2 for name, (low, high) in ranges.items()})
    key = asdict(centred) | {"ranges": ranges, "redshift": float(redshift), "wiggles": wiggles}
    key |= {"k": [f"{value:.12g}" for value in k], "camb": version("camb")}
    arrays = cached_arrays("one-loop-1", key, lambda: _build(centred, ranges, redshift, k, wiggles, track))
    shape, growth = (Polynomial.from_arrays(arrays, name) for name in ("shape", "growth"))
    series = Polynomial.from_arrays(arrays, "series") if "series_low" in arrays else None
    linear = LinearInterpolant(centred, ranges, wavenumbers(GRID_SIZE), shape, growth)
    return Emulator(k, linear, series, float(arrays["error"]))
