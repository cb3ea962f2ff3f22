"""The linear spectrum and its smooth part over a box of cosmologies, from few CAMB calls.

ln P(k) = ln A_s + (n_s - n_0) ln(k h / 0.05) + 3 ln h + 2 ln D + shape(k s), where s is roughly the sound horizon in
Mpc/h. So the wiggles stay in place in `shape`, which depends on h, w0 and wa only weakly or not at all. The growth D
is cheap, and is interpolated on many more nodes.
"""

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from urfeld.cosmology.foreign import PIVOT
from urfeld.cosmology.growth import log_growth_since_matter_era
from urfeld.cosmology.linear import LinearPower, linear_power
from urfeld.cosmology.parameters import Cosmology
from urfeld.cosmology.sampling import split_on_grid
from urfeld.errors import InputError, require_choice
from urfeld.interpolation.local import POINTS, shifted
from urfeld.interpolation.polynomial import Polynomial, interpolate
from urfeld.progress import Track

PARAMETERS = ("h", "omega_c", "omega_b", "n_s", "A_s", "m_nu", "w0", "wa", "bao_scale")
ACCURATE_RANGE = (1e-3, 0.5)  # h/Mpc
Ranges = Mapping[str, tuple[float, float]]

_ANALYTIC, _LOGARITHMIC = ("n_s", "A_s"), ("h", "omega_c", "omega_b")
_NEUTRINO_OFFSET = 1e-4  # eV; keeps the derivative finite at m_nu = 0
_MOST_CAMB_CALLS, _MOST_GROWTH_NODES = 2000, 20_000


def require_valid(cosmology: Cosmology, ranges: Ranges) -> None:
    """Refuse a box with a corner that is no cosmology."""
    for name, (low, high) in ranges.items():
        require_choice("cosmological parameter", name, PARAMETERS)
        if not low < high:
            raise InputError(f"the range of {name} runs from {low:g} to {high:g}; give the lower end first.")
    for corner in itertools.product(*ranges.values()):
        try:
            cosmology.changed(**dict(zip(ranges, corner, strict=True)))
        except InputError as error:
            raise InputError(f"the priors reach too far; narrow them. At one of their corners {error}") from error


def log_stretch(values: Mapping[str, Any], xp: Any) -> Any:
    """ln s, up to a constant."""
    return xp.log(values["h"] * (values["omega_c"] + values["omega_b"]) ** -0.23 * values["omega_b"] ** -0.13)


def neutrino_coordinate(m_nu: Any, xp: Any) -> Any:
    return xp.sqrt(m_nu + _NEUTRINO_OFFSET)


def neutrino_mass(coordinate: float) -> float:
    return coordinate**2 - _NEUTRINO_OFFSET


@dataclass(frozen=True, eq=False)
class _Frame:
    """The coordinates of the polynomials, and the grid in k s that holds every shift of the grid `k`."""

    cosmology: Cosmology
    ranges: Ranges
    k: np.ndarray

    @property
    def axes(self) -> list[str]:
        return [name for name in self.ranges if name not in _ANALYTIC]

    @property
    def step(self) -> float:
        return math.log(self.k[1] / self.k[0])

    def coordinates(self, values: Mapping[str, Any], xp: Any) -> Any:
        """Those in which P is nearly a polynomial: it bends at small m_nu, and as w0 + wa nears 0."""
        smooth = {name: xp.log(values[name]) for name in _LOGARITHMIC} | {
            name: values[name] for name in ("w0", "bao_scale")
        }
        smooth |= {"m_nu": neutrino_coordinate(values["m_nu"], xp), "wa": xp.log(-values["w0"] - values["wa"])}
        return xp.stack([smooth[name] for name in (*self.axes, "h")], axis=-1)[..., :-1]  # also with no axis

    def cosmology_at(self, coordinates: np.ndarray) -> Cosmology:
        values = dict(zip(self.axes, coordinates.tolist(), strict=True))
        values |= {name: math.exp(values[name]) for name in _LOGARITHMIC if name in values}
        if "m_nu" in values:
            values["m_nu"] = neutrino_mass(values["m_nu"])
        if "wa" in values:
            values["wa"] = -math.exp(values["wa"]) - values.get("w0", self.cosmology.w0)
        return self.cosmology.changed(**{name: round(value, 12) for name, value in values.items()})

    def corner(self, **ends: int) -> dict[str, Any]:
        """Every range's end 0, except for those named."""
        return vars(self.cosmology) | {name: limits[ends.get(name, 0)] for name, limits in self.ranges.items()}

    def steps(self, values: Mapping[str, Any], xp: Any) -> Any:
        """The place of k[0] on the grid in k s."""
        least = log_stretch(self.corner(omega_c=1, omega_b=1), np)
        return (log_stretch(values, xp) - least) / self.step + POINTS


@dataclass(frozen=True, eq=False)
class LinearInterpolant:
    """Over `ranges`, with the other parameters as in `cosmology`, on a grid `k` that is even in ln k."""

    cosmology: Cosmology
    ranges: Ranges
    k: np.ndarray
    shape: Polynomial
    growth: Polynomial

    def __call__(self, points: Any) -> tuple[Any, Any]:
        """P and P_nw (n, k) at `points` (n, ranges), which must lie inside. NumPy or JAX."""
        xp, frame = points.__array_namespace__(), _Frame(self.cosmology, self.ranges, self.k)
        values = {name: xp.full(len(points), getattr(self.cosmology, name)) for name in PARAMETERS}
        values |= dict(zip(self.ranges, points.T, strict=True))
        coordinates, tilt = frame.coordinates(values, xp), values["n_s"] - self.cosmology.n_s
        shape = shifted(self.shape(coordinates), frame.steps(values, xp), len(self.k))
        amplitude = xp.log(values["A_s"]) + (3 + tilt) * xp.log(values["h"]) + 2 * self.growth(coordinates)
        power = xp.exp(shape[:, 0] + amplitude[:, None] + tilt[:, None] * np.log(self.k / PIVOT))
        return power, power * shape[:, 1]


def build_interpolant(
    cosmology: Cosmology, ranges: Ranges, redshift: float, k: np.ndarray, wiggles: str, tolerance: float, track: Track
) -> LinearInterpolant:
    """Call CAMB until a further term would change P by under `tolerance`. The `cosmology` is stated by A_s."""
    frame, calls = _Frame(cosmology, ranges, k), itertools.count(1)
    low, high = np.sort([frame.coordinates(frame.corner(**dict.fromkeys(ranges, end)), np) for end in (0, 1)], axis=0)
    longest = frame.steps(frame.corner(h=1), np)
    places = np.arange(len(k) + math.ceil(longest) + POINTS)

    def growth(points: np.ndarray) -> np.ndarray:
        return np.array([log_growth_since_matter_era(frame.cosmology_at(point), redshift) for point in points])

    def shape(points: np.ndarray) -> np.ndarray:
        rows = []
        for point in track(list(points), f"Emulator: CAMB, round {next(calls)}"):
            trial = frame.cosmology_at(point)
            table, grid = (
                linear_power(trial, redshift),
                k[0] * np.exp((places - frame.steps(vars(trial), np)) * frame.step),
            )
            power, smooth = split_on_grid(table.k, grid, trial, wiggles)(table.power)
            rows.append([np.log(power / (trial.h**3 * (trial.A_s or 1))) - 2 * growth(point[None]), smooth / power])
        return np.array(rows)

    # Beyond the accurate range, wherever the shift takes it, P matters less and less.
    lowest, highest = (k[0] * np.exp((places - shift) * frame.step) for shift in (longest, POINTS))
    slack = np.maximum(1, np.maximum((ACCURATE_RANGE[0] / highest) ** 2, lowest / ACCURATE_RANGE[1]))
    of_growth = interpolate(growth, low, high, tolerance / 30, _MOST_GROWTH_NODES)
    of_shape = of_growth and interpolate(shape, low, high, tolerance * slack, _MOST_CAMB_CALLS)
    if not (of_growth and of_shape):
        raise InputError(
            f"the priors on {', '.join(frame.axes)} are too wide to interpolate with {_MOST_CAMB_CALLS} CAMB calls. "
            "Narrow them, or fix a parameter."
        )
    return LinearInterpolant(cosmology, ranges, k, of_shape, of_growth)


def sigma8_over(cosmology: Cosmology, ranges: Ranges) -> Callable[[Mapping[str, np.ndarray]], np.ndarray]:
    """sigma8 today, to about 5e-4, from arrays of A_s and of the other parameters in `ranges`."""
    frame = _Frame(
        cosmology.changed(A_s=1e-9, sigma8=None), {n: r for n, r in ranges.items() if n != "bao_scale"}, np.zeros(0)
    )
    tilts = np.array(ranges.get("n_s", (cosmology.n_s - 0.1, cosmology.n_s + 0.1)))

    def logarithms(points: np.ndarray) -> np.ndarray:
        """The tilt takes no new call of CAMB."""
        found = []
        for *point, n_s in points.tolist():
            trial = frame.cosmology_at(np.array(point))
            table = linear_power(trial)
            tilted = LinearPower(table.k, table.power * (table.k * trial.h / PIVOT) ** (n_s - trial.n_s))
            found.append(math.log(table.sigma8 * tilted.sigma(8.0) / table.sigma(8.0)))
        return np.array(found)

    ends = np.sort([frame.coordinates(frame.corner(**dict.fromkeys(ranges, end)), np) for end in (0, 1)], axis=0)
    low, high = np.column_stack([ends, tilts])
    series = interpolate(logarithms, low, high, 2e-3, _MOST_CAMB_CALLS)
    if series is None:
        raise InputError(f"the priors on {', '.join(ranges)} are too wide to interpolate sigma8. Narrow them.")

    def sigma8(given: Mapping[str, np.ndarray]) -> np.ndarray:
        values = {name: given.get(name, getattr(cosmology, name)) + 0 * given["A_s"] for name in PARAMETERS}
        return np.exp(series(np.column_stack([frame.coordinates(values, np), values["n_s"]]))) * np.sqrt(
            values["A_s"] / 1e-9
        )

    return sigma8
