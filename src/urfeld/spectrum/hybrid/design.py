"""What an emulator is trained for, and the runs that this takes. Lengths are in Mpc.

Large boxes of one cosmology give the spectra. Small boxes with common phases give what changes with the linear
spectrum's shape, with the expansion history and with the resolution. None has wiggles, so every result is smooth in k.
Other large boxes, of whole cosmologies with their wiggles, are kept out of the fit and measure its error.
"""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from urfeld.cosmology.growth import growth_factor
from urfeld.cosmology.linear import LinearPower
from urfeld.cosmology.parameters import Cosmology
from urfeld.errors import InputError, require_choice
from urfeld.mesh.grid import fft_friendly
from urfeld.spectrum.hybrid.emulator import amplitude_at, level
from urfeld.spectrum.hybrid.shapes import RADIUS, Shape, shape_of, tilted_power

RANGES = {
    "h": (0.55, 0.85), "omega_c": (0.08, 0.16), "omega_b": (0.019, 0.025), "n_s": (0.91, 1.02), "m_nu": (0.0, 0.15),
    "sigma8": (0.5, 1.15), "redshift": (0.0, 2.0),
}  # fmt: skip
_SPACING = 3.9  # of the particles: enough for the filter, and for k = 0.6 / Mpc
_START, _FINE_START = 0.5, 0.25  # of the first amplitude. The later one leaves 0.5 % of transients in P_dd.
_SNAPSHOTS = 6
_SUBSTEPS, _FINE_SUBSTEPS = (2,) * _SNAPSHOTS, (6, 5, 6, 7, 8, 9)
_CHECKED_STEP = 0.04  # in amplitude, about as in the fine runs
_FAR_FUTURE = 20.0  # an amplitude today that puts every snapshot in the matter era
_CHECKED_REDSHIFTS = (1.8, 1.5, 1.2, 0.9)


@dataclass(frozen=True)
class Training:
    """The runs of `train_emulator`. `ranges` replaces any of the default ones. The spectra reach `k_max` [h/Mpc].

    There are `pairs` of large boxes to learn from, and `checks` to measure the error, each of `particles`^3.
    """

    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    k_max: float = 0.7
    particles: int = 256
    pairs: int = 5
    checks: int = 4
    seed: int = 0

    def __post_init__(self) -> None:
        for name, (low, high) in self.ranges.items():
            require_choice("range", name, RANGES)
            if not 0 <= low < high < math.inf:
                raise InputError(f"the range of {name} runs from {low:g} to {high:g}. Give 0 <= low < high.")
        object.__setattr__(
            self, "ranges", RANGES | {name: tuple(map(float, ends)) for name, ends in self.ranges.items()}
        )
        limits = {"particles": (32, 2048), "pairs": (2, 1000), "checks": (1, 1000), "seed": (0, 2**32)}
        for name, (least, most) in limits.items():
            if not isinstance(value := getattr(self, name), Integral) or not least <= int(value) <= most:
                raise InputError(f"{name} is {value!r}. Give a whole number from {least} to {most}.")
        for name, value, limit in (
            ("k_max", self.k_max, 2.0),
            *((f"the highest {name}", self.ranges[name][1], most) for name, most in (("redshift", 10), ("m_nu", 0.5))),
            ("the highest sigma8", self.ranges["sigma8"][1], 2.0),
        ):
            if not 0 < value <= limit:
                raise InputError(f"{name} is {value:g}. Give one above 0 and up to {limit:g}.")
        for corner in itertools.product(*self.ranges.values()):
            self.cosmology(**dict(zip(self.ranges, corner, strict=True)))

    def cosmology(self, **values: float) -> Cosmology:
        """In the middle of the ranges, but for `values`."""
        chosen = {name: values.get(name, (low + high) / 2) for name, (low, high) in self.ranges.items()}
        return Cosmology(**{name: value for name, value in chosen.items() if name != "redshift"})

    @property
    def reach(self) -> float:
        """The highest k [1/Mpc]."""
        return self.k_max * self.ranges["h"][1]

    def amplitude_range(self) -> tuple[float, float]:
        """From the corners in h and omega_c, with a margin for the other parameters."""
        found = []
        for h, omega_c in itertools.product(self.ranges["h"], self.ranges["omega_c"]):
            cosmology = self.cosmology(h=h, omega_c=omega_c)
            today, growth = tilted_power(cosmology, 0.0), growth_factor(cosmology, self.ranges["redshift"][::-1])
            found.append(today.sigma(RADIUS * h) / today.sigma8 * growth * self.ranges["sigma8"])
        return math.floor(97 * np.min(found)) / 100, math.ceil(102 * np.max(found)) / 100


class Run(NamedTuple):
    """A fixed pair of `power`, with snapshots at `amplitudes`, each after some `substeps`.

    It begins at the amplitude `start`, and expands as `cosmology`, whose amplitude is `today` at z = 0.
    """

    shape: Shape
    power: LinearPower
    cosmology: Cosmology
    today: float
    start: float
    amplitudes: tuple[float, ...]
    box: float
    particles: int
    substeps: tuple[int, ...]
    seed: int
    k_max: float

    @property
    def redshifts(self) -> np.ndarray:
        table = np.expm1(np.linspace(8, 0, 2001))
        return np.interp(np.divide(self.amplitudes, self.today), growth_factor(self.cosmology, table), table)


class Design(NamedTuple):
    """`shapes` and `histories` share the phases of `small`; each of `coarse` has those of one of `stepped`, which
    starts earlier and takes more steps, and of one of `middle` and of `fine`, which also have more particles.
    """

    large: list[Run]
    small: list[Run]
    shapes: list[Run]
    histories: list[Run]
    coarse: list[Run]
    stepped: list[Run]
    middle: list[Run]
    fine: list[Run]
    checks: list[Run]


def _checks(training: Training, like: Run) -> list[Run]:
    """A Latin hypercube of the ranges, at the redshifts of Pezzotta et al. (2024) and at the lowest one."""
    generator, (low, high) = np.random.default_rng(training.seed), training.ranges["redshift"]
    places = {name: (generator.permutation(training.checks) + generator.random()) / training.checks for name in RANGES}
    redshifts, runs = np.unique(np.clip((*_CHECKED_REDSHIFTS, low), low, high))[::-1], []
    for index in range(training.checks):
        values = {name: float(np.interp(at[index], (0, 1), training.ranges[name])) for name, at in places.items()}
        cosmology = training.cosmology(**values)
        first, last = (tilted_power(cosmology, z) for z in (float(redshifts.mean()), 0.0))
        today = first.sigma(RADIUS * cosmology.h) / growth_factor(cosmology, redshifts.mean())
        today, shape = float(today * values["sigma8"] / last.sigma8), shape_of(cosmology, float(redshifts.mean()))
        amplitudes, seed = tuple(today * growth_factor(cosmology, redshifts)), like.seed + 2000 + index
        start = min(like.start, _START * amplitudes[0])
        steps = tuple(math.ceil(change / _CHECKED_STEP) for change in np.diff(amplitudes, prepend=start))
        own: Any = {"cosmology": cosmology, "today": today, "amplitudes": amplitudes, "substeps": steps, "seed": seed}
        runs.append(like._replace(shape=shape, power=shape.power, start=start, **own))
    return runs


def design_of(training: Training) -> Design:
    ranges, spacing = training.ranges, _SPACING * min(1, 0.6 / training.reach)
    amplitudes = tuple(amplitude_at(np.linspace(0, level(training.amplitude_range()[1]), _SNAPSHOTS + 1)[1:]))

    def run(share: float, seed: int, **values: float) -> Run:
        cosmology, size = training.cosmology(**values), fft_friendly(share * training.particles - 1)
        shape, seed = shape_of(cosmology, 0.0), 10_000 * training.seed + seed
        history = training.cosmology(), _FAR_FUTURE, _START * amplitudes[0], amplitudes
        return Run(shape, shape.smooth, *history, size * spacing, size, _SUBSTEPS, seed, training.reach)

    small, coarse = run(9 / 16, 1000), [run(5 / 16, 1001 + index) for index in range(2)]
    corners = [(0, 0, 0.5), (0, 1, 1), (1, 0, 0), (1, 1, 0.5), (0.3, 0, 0), (0.7, 1, 1)]
    names = ("omega_c", "n_s", "omega_b")
    shapes = [
        {name: float(np.interp(at, (0, 1), ranges[name])) for name, at in zip(names, each, strict=True)}
        for each in corners
    ]
    emptiest = training.cosmology(h=ranges["h"][1], omega_c=ranges["omega_c"][0])
    stepped = [each._replace(start=_FINE_START * amplitudes[0], substeps=_FINE_SUBSTEPS) for each in coarse]
    return Design(
        [run(1, index) for index in range(training.pairs)],
        [small],
        [run(9 / 16, 1000, **values) for values in shapes],
        [small._replace(cosmology=emptiest, today=amplitudes[i], amplitudes=amplitudes[: i + 1]) for i in (1, 3, 5)],
        coarse,
        stepped,
        [each._replace(particles=2 * each.particles) for each in stepped],
        [each._replace(particles=3 * each.particles) for each in stepped],
        _checks(training, run(1, 0)._replace(start=stepped[0].start)),
    )
