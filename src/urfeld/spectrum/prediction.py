"""The model in the bins of the data, for any values of the free parameters."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from urfeld.cosmology.interpolant import require_valid
from urfeld.cosmology.linear import LinearPower, linear_power
from urfeld.cosmology.parameters import Cosmology
from urfeld.errors import InputError
from urfeld.interpolation.local import stencils
from urfeld.interpolation.polynomial import Polynomial, interpolate
from urfeld.progress import Track, silent
from urfeld.spectrum.data import SpectrumData
from urfeld.spectrum.emulator import ACCURACY, Emulator, build_emulator, table_of, term_sizes
from urfeld.spectrum.hybrid.emulator import OVERREACH, HybridEmulator, hybrid_emulator
from urfeld.spectrum.hybrid.restricted import Restricted
from urfeld.spectrum.models import HYBRID, noise_terms
from urfeld.spectrum.parameters import Parameters

_MOST_STRETCHES = 200


def model_nodes(k_low: float, k_high: float) -> np.ndarray:
    """Where the terms are tabulated: ten nodes to a wiggle. The ends are rounded, so that similar fits share them."""
    k = np.geomspace(1e-5, 50, 20_001)
    place = np.log(k) / 0.15 + 100 * np.arctan(k / 0.6)
    ends = min(1e-3, 10.0 ** math.floor(math.log10(k_low))), (math.floor(k_high / 0.05 - 0.4) + 1.4) * 0.05
    first, last = np.interp(ends, k, place)
    return np.interp(np.arange(math.floor(first) - 1, math.ceil(last) + 2), place, k)


@dataclass(frozen=True, eq=False)
class Prediction:
    """`fitted` names the blocks of the data vector, and `binning` (bins, nodes) takes a term to the bins.

    The terms come from the `emulator`, or where it has one from the polynomial `series`, which is a constant for a
    fixed cosmology.
    """

    data: SpectrumData
    fitted: list[str]
    parameters: Parameters
    nodes: np.ndarray
    binning: np.ndarray
    series: Polynomial | None
    emulator: Emulator | Restricted | None

    @property
    def measured(self) -> np.ndarray:
        """(fitted, bins), with the shot noise."""
        return np.array([self.data.spectra["gg" if name == "ratio" else name].power for name in self.fitted])

    def table(self, cosmologies: np.ndarray) -> np.ndarray:
        """(n, terms, nodes)."""
        return (self.series or self.emulator.table)(cosmologies)  # type: ignore

    @functools.cached_property
    def fixed_terms(self) -> dict[str, dict[str, np.ndarray]]:
        """For each spectrum, the binned terms that do not depend on the cosmology."""
        spectra = self.data.spectra
        densities = {"mm": None} | {name: spectrum.nbar for name, spectrum in spectra.items()}
        terms = {
            name: {term: self.binning @ row for term, row in noise_terms(self.nodes, nbar).items()}
            for name, nbar in densities.items()
        }
        if self.fitted == ["ratio"]:
            return {"ratio": terms["gg"] | {"matter": spectra["mm"].power - spectra["mm"].poisson}}
        return terms

    def table_for(self, cosmology: Cosmology, power: LinearPower | None, wiggles: str) -> np.ndarray:
        """(terms, nodes) of any `cosmology`. The Eulerian model needs its linear spectrum."""
        if isinstance(self.emulator, Restricted):
            return replace(self.emulator, cosmology=cosmology, ranges={}).table(np.zeros((1, 0)))[0]
        assert power
        return table_of(power, self.nodes, cosmology, wiggles)

    def spectra(self, point: np.ndarray) -> dict[str, np.ndarray]:
        """The fitted spectra at one `point`, and what their Gaussian covariance needs besides."""
        return self.combined(self.table(point[None, : len(self.parameters.ranges)])[0], self.parameters.values(point))

    def combined(self, table: np.ndarray, values: dict[str, Any]) -> dict[str, np.ndarray]:
        varying, power = dict(zip(self.parameters.model.terms, table @ self.binning.T, strict=True)), {}
        for name in [*self.fitted, *["mm"] * ("gm" in self.fitted)]:
            terms = varying | self.fixed_terms[name]
            factors = self.parameters.model.coefficients(name, values if name in self.fitted else {"cs2": 0.0})
            parts = {term: factor * terms[term] for term, factor in factors.items()}
            power[name] = np.sum(list(parts.values()), axis=0)
        return power | ({"noise": parts["noise"]} if self.fitted == ["ratio"] else {})

    def model_errors(self, point: np.ndarray) -> np.ndarray | None:
        """(rows, fitted, bins), whose squares sum to the emulator's covariance at a `point`. None if it is unused."""
        if not isinstance(self.emulator, Restricted) or self.data.theory_error is not None:
            return None
        model, values = self.parameters.model, self.parameters.values(point)
        factors = [[model.coefficients(name, values).get(term, 0.0) for term in model.terms] for name in self.fitted]
        return np.array(factors) @ self.emulator.errors(point[: len(self.parameters.ranges)]) @ self.binning.T


def _stretches(
    power: LinearPower, scales: tuple[float, float], k: np.ndarray, cosmology: Cosmology, wiggles: str
) -> Polynomial:
    """The terms over a range of BAO `scales`, for a table that has the scale of `cosmology`."""

    def tables(points: np.ndarray) -> np.ndarray:
        spectra = [power.stretched(scale / cosmology.bao_scale, cosmology) for scale in points[:, 0]]
        return np.array([table_of(spectrum, k, cosmology, wiggles) for spectrum in spectra])

    require_valid(cosmology, {"bao_scale": scales})
    tolerance = ACCURACY / 4 * term_sizes(table_of(power, k, cosmology, wiggles))
    series = interpolate(tables, np.array(scales[:1]), np.array(scales[1:]), tolerance, _MOST_STRETCHES)
    if series is None:
        raise InputError("the prior on bao_scale is too wide to interpolate this linear spectrum. Narrow it.")
    return series


def _binning(data: SpectrumData, k_limit: float = math.inf) -> tuple[np.ndarray, np.ndarray]:
    """The nodes, which end at `k_limit`, and the matrix from them to the bins."""
    bins = data.bins if data.bin_average else None
    nodes = model_nodes(max(bins.low[0], bins.k_fundamental), bins.high[-1]) if bins else model_nodes(*data.k[[0, -1]])
    nodes = nodes[nodes <= k_limit]
    if bins:
        return nodes, bins.averaging(nodes)
    binning = np.zeros((len(data.k), len(nodes)))
    np.put_along_axis(binning, *stencils(np.log(nodes), np.log(data.k)), axis=1)
    return nodes, binning


def _predict_hybrid(
    data: SpectrumData, fitted: list[str], parameters: Parameters, emulator: HybridEmulator
) -> Prediction:
    """For used `data`. The last bin's edge may lie a little past the emulator's range."""
    emulator.require_wavenumbers(data.k)
    if data.bins and data.bin_average:
        emulator.require_wavenumbers(data.bins.high, (1 + OVERREACH) / 2)
    nodes, binning = _binning(data, OVERREACH * emulator.k_max)
    restricted = Restricted(emulator, parameters.cosmology, data.redshift, parameters.ranges, nodes)
    return Prediction(data, fitted, parameters, nodes, binning, restricted.series(), restricted)


def predict(
    data: SpectrumData,
    fitted: list[str],
    parameters: Parameters,
    wiggles: str,
    power: LinearPower | None,
    hybrid: HybridEmulator | None,
    track: Track = silent,
) -> Prediction:
    """For used `data`. `power` is a linear spectrum at its redshift, to take the place of CAMB's."""
    if parameters.model is HYBRID:
        return _predict_hybrid(data, fitted, parameters, hybrid or hybrid_emulator())
    nodes, binning = _binning(data)
    if power and parameters.ranges:
        series = _stretches(power, parameters.ranges["bao_scale"], nodes, parameters.cosmology, wiggles)
        return Prediction(data, fitted, parameters, nodes, binning, series, None)
    if parameters.ranges:
        emulator = build_emulator(
            parameters.cosmology, parameters.ranges, data.redshift, nodes, wiggles=wiggles, track=track
        )
        return Prediction(data, fitted, parameters, nodes, binning, emulator.series, emulator)
    table = np.zeros((len(parameters.model.terms), len(nodes)))
    if fitted != ["ratio"]:
        table = table_of(
            power or linear_power(parameters.cosmology, data.redshift), nodes, parameters.cosmology, wiggles
        )
    constant = Polynomial(np.zeros(0), np.zeros(0), np.zeros((1, 0), int), table[None])
    return Prediction(data, fitted, parameters, nodes, binning, constant, None)
