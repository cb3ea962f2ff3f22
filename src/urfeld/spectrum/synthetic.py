"""Data vectors from a model, and Gaussian noise on any vector (Pezzotta et al. 2024, App. G)."""

import zlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from urfeld.bias.relations import BASES, convert_bias, require_tie, with_ties
from urfeld.cosmology.linear import with_primordial_amplitude
from urfeld.cosmology.parameters import Cosmology
from urfeld.errors import InputError, require_choice
from urfeld.spectrum.covariance import errors_of, rough_power
from urfeld.spectrum.data import SpectrumData
from urfeld.spectrum.models import EULERIAN, MODELS, PRIMORDIAL_DEFAULTS
from urfeld.spectrum.parameters import Parameters
from urfeld.spectrum.prediction import ModelOptions, predict


def synthetic_parameters(parameters: Mapping[str, float | str], model: str) -> dict[str, float]:
    """Every parameter of the `model`; one that is left out is 0. Eulerian biases are converted for the hybrid model."""
    require_choice("synthetic model", model, ("eulerian", "hybrid"))
    source = EULERIAN if "b1" in parameters else MODELS[model]
    names, own = (
        {name: 0.0 for names in each.parameters.values() for name in names} for each in (source, MODELS[model])
    )
    if "f_NL" in parameters and model == "eulerian":
        names = own = own | PRIMORDIAL_DEFAULTS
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
    return replace(
        data, spectra=spectra, bispectrum=data.bispectrum and replace(data.bispectrum, bispectrum=power["B"])
    )


def synthetic_data(
    data: SpectrumData, cosmology: Cosmology, parameters: Mapping[str, float | str], **options: Any
) -> SpectrumData:
    """The rows of `data` within its cuts, with a model in place of each spectrum.

    The `options` are those of `fit_spectrum` that choose the model.
    """
    chosen, data = ModelOptions(**options), data.used()
    values = synthetic_parameters(parameters, chosen.model)
    if data.names != ["mm"] and not {"b1", "b1L"} & parameters.keys():
        raise InputError("the synthetic vector has no linear bias. Give its parameters b1, or b1L.")
    if chosen.model == "hybrid" and (data.has_multipoles or data.bispectrum):
        raise InputError("the hybrid model has no multipoles and no bispectrum. Draw the vector from the Eulerian one.")
    truth = cosmology if chosen.power and "f_NL" not in values else with_primordial_amplitude(cosmology)
    fixed = Parameters({}, dict(values), truth, MODELS[chosen.model])
    return _with_power(data, predict(data, data.names, fixed, chosen, cosmology).spectra(np.zeros(0)))


def with_noise(data: SpectrumData, seed: int) -> SpectrumData:
    """The rows within the cuts, plus one draw from their errors. Gaussian errors follow the spectra as they are given.

    A bin gets the same draw for any k_max, and samples of another redshift or density get independent ones.
    """
    if not 0 <= seed < 2**32:
        raise InputError(f"the noise seed is {seed}; give a whole number from 0 to 2^32 - 1.")
    data = data.used()
    fitted = ["ratio"] if data.names == ["gg", "mm"] and data.is_gaussian else data.names
    sample = zlib.crc32(f"{data.redshift:.6g} {data.spectra[data.names[0]].poisson:.6g}".encode())
    errors = errors_of(replace(data, theory_error=None, mocks=None), fitted, rough_power(data))
    generator, spectra = np.random.default_rng([seed, sample]), len(set(fitted) - {"B"})
    normal = generator.spawn(1)[0].standard_normal(len(errors.tail))
    noise = errors.colour(np.r_[generator.standard_normal((len(data.k), spectra)).T.ravel(), normal])
    parts = np.split(noise, len(data.k) * np.arange(1, len(fitted)))
    return _with_power(data, {name: data.values(name) + part for name, part in zip(data.names, parts, strict=False)})
