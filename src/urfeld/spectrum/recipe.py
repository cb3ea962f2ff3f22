"""Which terms the Eulerian model needs beyond Eq. 34, and how they follow from a linear spectrum."""

import functools
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from importlib.metadata import version
from typing import Any

import numpy as np

from urfeld.cosmology.distances import comoving_distance
from urfeld.cosmology.growth import growth_rate, hubble_rate
from urfeld.cosmology.interpolant import LinearInterpolant, Ranges
from urfeld.cosmology.linear import LinearPower
from urfeld.cosmology.parameters import Cosmology
from urfeld.cosmology.primordial import potential_power
from urfeld.errors import InputError
from urfeld.interpolation.local import at_places
from urfeld.interpolation.polynomial import Polynomial, checked_series, interpolate
from urfeld.measure.triangles import Bispectrum, bin_nodes, triangle_averages
from urfeld.progress import Track
from urfeld.spectrum import bispectrum, eulerian, multipoles
from urfeld.spectrum.emulator import ACCURACY, build_emulator
from urfeld.spectrum.fftlog import places_of, wavenumbers
from urfeld.spectrum.oneloop import OneLoop
from urfeld.spectrum.resummation import resummed_terms
from urfeld.store.cache import cached_arrays

_CHECKED_K = np.geomspace(0.002, 0.5, 24)  # h/Mpc
_TOLERANCE, _MOST_TERMS, _MOST_NUMBERS = 2e-5, 2500, 3e7
_BATCH = 16


@dataclass(frozen=True, eq=False)
class Recipe:
    """A table of terms has a column for each of `k`, or with `multipoles` three; then one for each of the `triangles`.

    Distances were computed in the `fiducial` cosmology; without one there is no Alcock-Paczynski effect. `f` replaces
    the cosmology's growth rate. `primordial` adds the terms of f_NL. The bispectrum needs `poisson`, 1 / nbar.
    """

    k: np.ndarray
    redshift: float
    wiggles: str = "gaussian"
    resummation: str = "inside"
    multipoles: bool = False
    fiducial: Cosmology | None = None
    f: float | None = None
    primordial: bool = False
    triangles: Bispectrum | None = None
    poisson: float = 0.0

    @property
    def is_plain(self) -> bool:
        return self.resummation == "inside" and not (self.multipoles or self.primordial or self.triangles)

    @property
    def terms(self) -> tuple[str, ...]:
        """The rows. The bispectrum's own terms take the first of them in its columns."""
        if self.multipoles:
            return multipoles.TERMS + multipoles.PRIMORDIAL_TERMS * self.primordial
        return eulerian.TERMS + multipoles.PRIMORDIAL_TERMS[1:] * self.primordial

    def background(self, cosmology: Cosmology) -> list[float]:
        """f, and the true lengths over the fiducial ones along and across the line of sight, all in Mpc/h."""
        along, across, z = 1.0, 1.0, self.redshift
        if self.multipoles and self.fiducial and z > 0:
            along = hubble_rate(self.fiducial, z) / hubble_rate(cosmology, z)
            across = comoving_distance(cosmology, z) / comoving_distance(self.fiducial, z)
        if self.multipoles and self.f is None:
            return [float(growth_rate(cosmology, z)), along, across]
        return [self.f or 0.0, along, across]

    @functools.cached_property
    def _averages(self) -> np.ndarray:
        assert self.triangles
        return triangle_averages(self.triangles.bins, self.triangles.indices)[1]

    def tables(self, linear: Any, no_wiggle: Any, background: np.ndarray, values: Mapping[str, Any]) -> np.ndarray:
        """(n, terms, columns), from spectra (n, size) on the loops' grid, and the cosmologies' `values`."""
        count, size = linear.shape
        potential = None
        if self.primordial:
            primordial = (np.reshape(values[name], (-1, 1)) for name in ("A_s", "n_s", "h"))
            potential = potential_power(wavenumbers(size), *primordial) + 0 * linear
        if self.multipoles:
            table = multipoles.multipole_terms(linear, no_wiggle, background, self.k, self.resummation, potential)
            return table.reshape(count, len(self.terms), -1)
        terms = resummed_terms(linear, no_wiggle, self.resummation)
        if potential is not None:
            terms |= {"b1_phi": 2 * np.sqrt(linear * potential), "phi_phi": potential}
        rows = np.stack([terms[name] for name in self.terms], axis=-1)
        table = at_places(rows, np.tile(places_of(self.k, size), (count, 1))).swapaxes(1, 2)
        if not self.triangles:
            return table
        leading, nodes = terms["counterterm"] / (-2 * wavenumbers(size) ** 2), bin_nodes(self.triangles.bins)
        power = at_places(leading[..., None], np.tile(places_of(nodes, size), (count, 1, 1)))[..., 0]
        of_triangles = bispectrum.binned_parts(self._averages, self.triangles.indices, power).sum(axis=1)
        of_triangles[:, -1] *= self.poisson
        unused = len(self.terms) - len(bispectrum.TERMS)
        return np.concatenate([table, np.pad(of_triangles, ((0, 0), (0, unused), (0, 0)))], axis=2)

    def table(self, power: LinearPower, cosmology: Cosmology) -> np.ndarray:
        """(terms, columns) of one linear spectrum."""
        if self.primordial and cosmology.A_s is None:
            raise InputError("f_NL needs the amplitude of the potential. Give the cosmology's A_s.")
        linear, no_wiggle = OneLoop(power.k, self.k, cosmology, wiggles=self.wiggles).split(power.power)
        return self.tables(linear[None], no_wiggle[None], np.array([self.background(cosmology)]), vars(cosmology))[0]

    def sizes(self, table: np.ndarray) -> np.ndarray:
        """What an error in each term is compared with: the term, or the tree level where that is larger."""
        if self.multipoles:
            return np.maximum(abs(table), np.tile(table[self.terms.index("b1b1"), : len(self.k)], 3))
        floor = np.r_[table[0, : len(self.k)], table[1, len(self.k) :]]
        return np.maximum(abs(table), floor)

    def key(self) -> dict[str, Any]:
        triangles = self.triangles and [
            self.triangles.indices.tolist(),
            bin_nodes(self.triangles.bins).round(12).tolist(),
        ]
        special = {
            "k": self.k.round(12).tolist(),
            "fiducial": self.fiducial and asdict(self.fiducial),
            "triangles": triangles,
        }
        return {name: getattr(self, name) for name in self.__dataclass_fields__} | special


@dataclass(frozen=True, eq=False)
class Extended:
    """A `recipe`'s tables over a box of cosmologies. `error` is that of the real-space terms of the same `linear`."""

    recipe: Recipe
    linear: LinearInterpolant
    error: float

    @functools.cached_property
    def _background(self) -> Polynomial:
        cosmology, ranges = self.linear.cosmology, self.linear.ranges

        def exact(points: np.ndarray) -> np.ndarray:
            trials = (cosmology.changed(**dict(zip(ranges, point, strict=True))) for point in points.tolist())
            return np.array([self.recipe.background(trial) for trial in trials])

        low, high = np.transpose(list(ranges.values()))
        if not (series := interpolate(exact, low, high, 2e-6, 5000)):
            raise InputError(
                f"the priors on {', '.join(ranges)} are too wide to interpolate the distances. Narrow them."
            )
        return series

    def table(self, points: np.ndarray) -> np.ndarray:
        """(n, terms, columns) at `points` (n, ranges)."""
        tables = []
        for batch in np.array_split(points, -(-len(points) // _BATCH)):
            values = vars(self.linear.cosmology) | dict(zip(self.linear.ranges, batch.T, strict=True))
            tables.append(self.recipe.tables(*self.linear(batch), self._background(batch), values))
        return np.concatenate(tables)

    def series(self) -> Polynomial | None:
        """One polynomial through the `table`, which is faster; None where it would be too long or poor."""

        def build() -> dict[str, np.ndarray]:
            low, high = np.transpose(list(self.linear.ranges.values()))
            sizes = self.recipe.sizes(self.table((low + high)[None] / 2)[0])
            most = min(_MOST_TERMS, int(_MOST_NUMBERS / sizes.size))
            found = checked_series(self.table, low, high, _TOLERANCE * sizes, 2 * ACCURACY * sizes, most)
            return found.arrays("series") if found else {}

        key = (
            asdict(self.linear.cosmology) | self.recipe.key() | {"ranges": self.linear.ranges, "camb": version("camb")}
        )
        arrays = cached_arrays("extended-1", key, build)
        return Polynomial.from_arrays(arrays, "series") if arrays else None


def extended_emulator(recipe: Recipe, cosmology: Cosmology, ranges: Ranges, track: Track) -> Extended:
    plain = build_emulator(cosmology, ranges, recipe.redshift, _CHECKED_K, wiggles=recipe.wiggles, track=track)
    return Extended(recipe, plain.linear, plain.error)
