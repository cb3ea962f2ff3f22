"""Data vectors from a model, and Gaussian noise on any vector (Pezzotta et al. 2024, App. G)."""

import zlib
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from urfeld.bias.relations import BASES, convert_bias, require_tie, with_ties
from urfeld.cosmology.linear import LinearPower, with_primordial_amplitude
from urfeld.cosmology.parameters import Cosmology
from urfeld.errors import InputError, require_choice
from urfeld.spectrum.covariance import errors_of, rough_power
from urfeld.spectrum.data import SpectrumData
from urfeld.spectrum.hybrid.emulator import HybridEmulator
from urfeld.spectrum.models import EULERIAN, MODELS
from urfeld.spectrum.parameters import Parameters
from urfeld.spectrum.prediction import predict


def synthetic_parameters(parameters: Mapping[str, float | str], model: str) -> dict[str, float]:
    """Every parameter of the `model`; one that is left out is 0. Eulerian biases are converted for the hybrid model."""
    require_choice("synthetic model", model, ("eulerian", "hybrid"))
    source = EULERIAN if "b1" in parameters else MODELS[model]
    names, own = (
        {name: 0.0 for names in each.parameters.values() for name in names} for each in (source, MODELS[model])
    )
    for name, value in parameters.items():
        require_choice("parameter of the synthetic vector", name, names)
        if isinstance(value, str):
            require_tie(name, value)
    values = with_ties(names | dict(parameters))
    if source is not MODELS[model]:
        values |= convert_bias({name: values[name] for name in BASES["galileon"]}, "galileon", "lagrangian")
    return {name: float(values.get(name, 0.0)) for name in own}


def _with_power(data: SpectrumData, power: Mapping[str, np.ndarray]) -> SpectrumData:
    spectra = {name: replace(each, power=power.get(name, each.power)) for name, each in data.spectra.items()}
    return replace(data, spectra=spectra)


def synthetic_data(
    data: SpectrumData,
    cosmology: Cosmology,
    parameters: Mapping[str, float | str],
    *,
    model: str = "eulerian",
    wiggles: str = "gaussian",
    power: LinearPower | None = None,
    emulator: HybridEmulator | None = None,
) -> SpectrumData:
    """The rows of `data` within its cuts, with the `model` in place of each spectrum. The rest is as in a fit."""
    data, values = data.used(), synthetic_parameters(parameters, model)
    if list(data.spectra) != ["mm"] and not {"b1", "b1L"} & parameters.keys():
        raise InputError("the synthetic vector has no linear bias. Give its parameters b1, or b1L.")
    fixed = Parameters({}, dict(values), cosmology if power else with_primordial_amplitude(cosmology), MODELS[model])
    return _with_power(data, predict(data, list(data.spectra), fixed, wiggles, power, emulator).spectra(np.zeros(0)))


def with_noise(data: SpectrumData, seed: int) -> SpectrumData:
    """The rows within the cuts, plus one draw from their errors. Gaussian errors follow the spectra as they are given.

    A bin gets the same draw for any k_max, and samples of another redshift or density get independent ones.
    """
    if not 0 <= seed < 2**32:
        raise InputError(f"the noise seed is {seed}; give a whole number from 0 to 2^32 - 1.")
    data = data.used()
    names = list(data.spectra)
    fitted = ["ratio"] if names == ["gg", "mm"] and data.is_gaussian else names
    sample = zlib.crc32(f"{data.redshift:.6g} {data.spectra[names[0]].poisson:.6g}".encode())
    normal = np.random.default_rng([seed, sample]).standard_normal((len(data.k), len(fitted))).T
    errors = errors_of(replace(data, theory_error=None, mocks=None), fitted, rough_power(data))
    noise = errors.colour(normal)
    return _with_power(data, {name: data.spectra[name].power + row for name, row in zip(names, noise, strict=False)})
