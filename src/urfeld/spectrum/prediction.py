"""The model in the bins of the data, for any values of the free parameters."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from urfeld.cosmology.interpolant import require_valid
from urfeld.cosmology.linear import LinearPower, linear_power
from urfeld.cosmology.parameters import Cosmology
from urfeld.cosmology.wiggles import SPLITS
from urfeld.errors import InputError, require_choice
from urfeld.interpolation.polynomial import Polynomial, interpolate
from urfeld.progress import Track, silent
from urfeld.spectrum.blocks import Block, blocks_of
from urfeld.spectrum.data import SpectrumData
from urfeld.spectrum.emulator import ACCURACY, Emulator, build_emulator
from urfeld.spectrum.hybrid.emulator import OVERREACH, HybridEmulator, hybrid_emulator
from urfeld.spectrum.hybrid.restricted import Restricted
from urfeld.spectrum.models import HYBRID, MODELS, require_own_options
from urfeld.spectrum.parameters import Parameters
from urfeld.spectrum.recipe import Extended, Recipe, extended_emulator
from urfeld.spectrum.resummation import SCHEMES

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
    """`fitted` names the parts of the data vector. `blocks` has those, and what their Gaussian covariance needs.

    The table of terms comes from the `emulator`, or where it has one from the polynomial `series`, which is a
    constant for a fixed cosmology.
    """

    data: SpectrumData
    fitted: list[str]
    parameters: Parameters
    recipe: Recipe
    series: Polynomial | None
    emulator: Emulator | Restricted | Extended | None

    @functools.cached_property
    def blocks(self) -> dict[str, Block]:
        terms = HYBRID.terms if self.parameters.model is HYBRID else self.recipe.terms
        return blocks_of(self.data, self.fitted, self.recipe, terms)

    @functools.cached_property
    def measured(self) -> np.ndarray:
        return np.concatenate([self.data.values(name) for name in self.fitted])

    def by_name(self, vector: np.ndarray) -> dict[str, np.ndarray]:
        ends = np.cumsum([len(self.blocks[name].binning) for name in self.fitted])
        return dict(zip(self.fitted, np.split(vector, ends[:-1], axis=-1), strict=True))

    def table(self, cosmologies: np.ndarray) -> np.ndarray:
        """(n, terms, columns)."""
        return (self.series or self.emulator.table)(cosmologies)  # type: ignore

    def table_for(self, cosmology: Cosmology, power: LinearPower | None) -> np.ndarray:
        """(terms, columns) of any `cosmology`. The Eulerian model needs its linear spectrum."""
        if isinstance(self.emulator, Restricted):
            return replace(self.emulator, cosmology=cosmology, ranges={}).table(np.zeros((1, 0)))[0]
        assert power
        return self.recipe.table(power, cosmology)

    def spectra(self, point: np.ndarray) -> dict[str, np.ndarray]:
        """Every block at one `point`."""
        return self.combined(self.table(point[None, : len(self.parameters.ranges)])[0], self.parameters.values(point))

    def combined(self, table: np.ndarray, values: dict[str, Any]) -> dict[str, np.ndarray]:
        power = {}
        for name, block in self.blocks.items():
            terms = dict(zip(block.terms, table @ block.binning.T, strict=False)) | block.fixed
            is_guess = name == "mm" and name not in self.fitted
            factors = self.parameters.model.coefficients(block.kind, {"cs2": 0.0} if is_guess else values)
            parts = {term: factor * terms[term] for term, factor in factors.items()}
            power[name] = np.sum(list(parts.values()), axis=0)
        return power | ({"noise": parts["noise"]} if self.fitted == ["ratio"] else {})

    def model_errors(self, point: np.ndarray) -> np.ndarray | None:
        """(rows, values), whose squares sum to the emulator's covariance at a `point`. None if it is unused."""
        if not isinstance(self.emulator, Restricted) or self.data.theory_error is not None:
            return None
        model, values = self.parameters.model, self.parameters.values(point)
        factors = [[model.coefficients(name, values).get(term, 0.0) for term in model.terms] for name in self.fitted]
        errors = np.array(factors) @ self.emulator.errors(point[: len(self.parameters.ranges)])
        return (errors @ self.blocks[self.fitted[0]].binning.T).reshape(len(errors), -1)


def _stretches(power: LinearPower, scales: tuple[float, float], recipe: Recipe, cosmology: Cosmology) -> Polynomial:
    """The terms over a range of BAO `scales`, for a table that has the scale of `cosmology`."""

    def tables(points: np.ndarray) -> np.ndarray:
        spectra = [power.stretched(scale / cosmology.bao_scale, cosmology) for scale in points[:, 0]]
        return np.array([recipe.table(spectrum, cosmology) for spectrum in spectra])

    require_valid(cosmology, {"bao_scale": scales})
    tolerance = ACCURACY / 4 * recipe.sizes(recipe.table(power, cosmology))
    series = interpolate(tables, np.array(scales[:1]), np.array(scales[1:]), tolerance, _MOST_STRETCHES)
    if series is None:
        raise InputError("the prior on bao_scale is too wide to interpolate this linear spectrum. Narrow it.")
    return series


def _nodes(data: SpectrumData) -> np.ndarray:
    if data.window:
        return model_nodes(data.window.k.min(), data.window.k.max())
    bins = data.bins if data.bin_average else None
    low, high = (max(bins.low[0], bins.k_fundamental), bins.high[-1]) if bins else data.k[[0, -1]]
    if data.bispectrum:
        low, high = min(low, data.bispectrum.bins.k_fundamental), max(high, data.bispectrum.bins.high.max())
    return model_nodes(low, high)


def _predict_hybrid(
    data: SpectrumData, fitted: list[str], parameters: Parameters, emulator: HybridEmulator
) -> Prediction:
    """The last bin's edge may lie a little past the emulator's range."""
    emulator.require_wavenumbers(data.k)
    if data.bins and data.bin_average:
        emulator.require_wavenumbers(data.bins.high, (1 + OVERREACH) / 2)
    nodes = (nodes := _nodes(data))[nodes <= OVERREACH * emulator.k_max]
    restricted = Restricted(emulator, parameters.cosmology, data.redshift, parameters.ranges, nodes)
    return Prediction(data, fitted, parameters, Recipe(nodes, data.redshift), restricted.series(), restricted)


@dataclass(frozen=True)
class ModelOptions:
    """The keywords of `fit_spectrum` that choose the model."""

    model: str = "eulerian"
    wiggles: str = "gaussian"
    resummation: str | None = None
    power: LinearPower | None = None
    emulator: HybridEmulator | None = None

    def __post_init__(self) -> None:
        require_choice("model", self.model, MODELS)
        require_choice("wiggle split", self.wiggles, SPLITS)
        require_choice("resummation", self.resummation or "inside", SCHEMES)
        given = {"power": self.power, "emulator": self.emulator, "resummation": self.resummation}
        require_own_options(self.model, **given, wiggles=self.wiggles != "gaussian")


def predict(
    data: SpectrumData,
    fitted: list[str],
    parameters: Parameters,
    options: ModelOptions,
    fiducial: Cosmology,
    track: Track = silent,
) -> Prediction:
    """For used `data`. The `fiducial` cosmology gives the options' linear spectrum, and by default the distances."""
    if parameters.model is HYBRID:
        return _predict_hybrid(data, fitted, parameters, options.emulator or hybrid_emulator())
    cosmology, ranges = parameters.cosmology, parameters.ranges
    recipe = Recipe(
        _nodes(data),
        data.redshift,
        options.wiggles,
        options.resummation or ("outside" if data.has_multipoles else "inside"),
        data.has_multipoles,
        (data.fiducial or fiducial) if data.has_multipoles and data.alcock_paczynski else None,
        parameters.set.get("f"),  # type: ignore[arg-type]
        "b_phi" in parameters.set | parameters.free,
        data.bispectrum,
        data.spectra["gg"].poisson if data.bispectrum else 0.0,
    )
    power = options.power and options.power.stretched(cosmology.bao_scale / fiducial.bao_scale, fiducial)
    if power and ranges:
        return Prediction(
            data, fitted, parameters, recipe, _stretches(power, ranges["bao_scale"], recipe, cosmology), None
        )
    if ranges and recipe.is_plain:
        emulator = build_emulator(cosmology, ranges, data.redshift, recipe.k, wiggles=recipe.wiggles, track=track)
        return Prediction(data, fitted, parameters, recipe, emulator.series, emulator)
    if ranges:
        extended = extended_emulator(recipe, cosmology, ranges, track)
        return Prediction(data, fitted, parameters, recipe, extended.series(), extended)
    table = np.zeros((len(recipe.terms), len(recipe.k)))
    if fitted != ["ratio"]:
        table = recipe.table(power or linear_power(cosmology, data.redshift), cosmology)
    constant = Polynomial(np.zeros(0), np.zeros(0), np.zeros((1, 0), int), table[None])
    return Prediction(data, fitted, parameters, recipe, constant, None)
