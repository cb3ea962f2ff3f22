"""The spectrum's likelihood and a fast linear theory, for Cobaya.

Both use CAMB's names and units, so either theory can stand behind the likelihood. Cobaya's P(k) is in Mpc, without h.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from urfeld.app.config import load_config
from urfeld.app.fit_config import FitConfig
from urfeld.cosmology.interpolant import LinearInterpolant
from urfeld.cosmology.linear import LinearPower, with_primordial_amplitude
from urfeld.cosmology.parameters import Cosmology
from urfeld.errors import InputError, naming, optional_module
from urfeld.inference.chain import label
from urfeld.inference.priors import Density, Uniform
from urfeld.spectrum.emulator import build_emulator
from urfeld.spectrum.fit import spectrum_likelihood
from urfeld.spectrum.likelihood import SpectrumLikelihood

_BaseLikelihood: Any = optional_module("cobaya.likelihood", "cobaya", "urfeld.cobaya").Likelihood
_BaseTheory: Any = optional_module("cobaya.theory", "cobaya", "urfeld.cobaya").Theory

# Ours, with CAMB's name and the factor that takes ours to it.
_NAMES = {
    "h": ("H0", 100.0), "omega_c": ("omch2", 1.0), "omega_b": ("ombh2", 1.0), "n_s": ("ns", 1.0), "A_s": ("As", 1.0),
    "m_nu": ("mnu", 1.0), "w0": ("w", 1.0), "wa": ("wa", 1.0),
}  # fmt: skip
_TRACED = ("delta_nonu", "delta_nonu")  # tracers follow cold dark matter and baryons
_K_MAX = 10.0  # h/Mpc


def _fitted(config_file: str | None) -> tuple[FitConfig, SpectrumLikelihood]:
    if not config_file:
        raise InputError("urfeld's Cobaya components need the config of a fit. Give it as config: fit.toml.")
    config = load_config(Path(config_file), FitConfig)
    data = config.read_data()
    with naming(config_file):
        if config.cosmology.linear_power or config.model.name == "ratio" or "bao_scale" in config.parameters:
            raise InputError(
                "Cobaya's theory gives the spectrum. Remove linear_power and bao_scale, and use no ratio model."
            )
        options = config.model_options(data.redshift)
        return config, spectrum_likelihood(data, config.cosmology.build(), config.priors(), **options)


def _prior(prior: Density, factor: float) -> dict[str, Any]:
    if isinstance(prior, Uniform):
        return {"min": factor * prior.low, "max": factor * prior.high}
    normal = {"dist": "norm", "loc": factor * prior.mean, "scale": factor * prior.sigma}
    if not hasattr(prior, "low"):
        return normal
    low, high = ((end - prior.mean) / prior.sigma for end in (prior.low, prior.high))  # type: ignore[union-attr]
    return normal | {"dist": "truncnorm", "a": low, "b": high}


def _default_params(likelihood: SpectrumLikelihood) -> dict[str, Any]:
    """The config's priors and fixed values. Chains start at the best fit, with steps from the curvature there."""
    resolved = likelihood.prediction.parameters
    cosmology = with_primordial_amplitude(resolved.cosmology)
    params: dict[str, Any] = {theirs: factor * getattr(cosmology, name) for name, (theirs, factor) in _NAMES.items()}
    for name, prior, best, step in zip(
        resolved.names, resolved.free.values(), likelihood.best, likelihood.steps, strict=True
    ):
        theirs, factor = _NAMES.get(name, (name, 1.0))
        start = {"dist": "norm", "loc": float(factor * best), "scale": float(factor * step)}
        params[theirs] = {
            "prior": _prior(prior, factor),
            "ref": start,
            "proposal": start["scale"],
            "latex": label(theirs),
        }
    return params


def _cosmology_of(values: Mapping[str, float], fixed: Cosmology) -> Cosmology:
    changes = {name: values[theirs] / factor for name, (theirs, factor) in _NAMES.items()}
    return fixed.changed(**changes, sigma8=None)


class Likelihood(_BaseLikelihood):
    """The likelihood of the `config` of `urfeld fit`. Its covariance is that of the fit, and does not vary.

    The config's parameters are the defaults of Cobaya's `params`, with the cosmological ones under CAMB's names.
    """

    config: str | None = None
    speed = 2000
    stop_at_error = True

    @classmethod
    def get_modified_defaults(cls, defaults: dict[str, Any], input_options: Mapping[str, Any] | None = None) -> Any:
        if file := (input_options or {}).get("config"):
            params = _default_params(_fitted(file)[1])
            own = [name for name in params if name not in dict(_NAMES.values())]
            return defaults | {"params": params, "input_params": own}
        return defaults

    def initialize(self) -> None:
        config, self._likelihood = _fitted(self.config)
        self._needs_power = config.model.name != "hybrid"
        self._last: tuple[Any, Any] = (None, None)

    def get_requirements(self) -> dict[str, Any]:
        redshift = self._likelihood.prediction.data.redshift
        grid = {"z": [redshift], "k_max": _K_MAX, "nonlinear": False, "vars_pairs": [_TRACED]}
        return dict.fromkeys(dict(_NAMES.values())) | ({"Pk_grid": grid} if self._needs_power else {})

    def _table(self) -> np.ndarray:
        """Kept while only the bias changes."""
        prediction = self._likelihood.prediction
        values = {name: self.provider.get_param(name) for name in dict(_NAMES.values())}
        cosmology, power = _cosmology_of(values, prediction.parameters.cosmology), None
        if self._needs_power:
            k, redshifts, grid = self.provider.get_Pk_grid(_TRACED, nonlinear=False)
            power = LinearPower(
                k / cosmology.h, grid[np.argmin(abs(redshifts - prediction.data.redshift))] * cosmology.h**3
            )
        key = cosmology, power and power.power.tobytes()
        if key != self._last[0]:
            self._last = key, prediction.table_for(cosmology, power)
        return self._last[1]

    def logp(self, **values: Any) -> float:
        values.pop("_derived", None)
        return self._likelihood.given_table(self._table(), values | {"A_s": self.provider.get_param("As")})


class Theory(_BaseTheory):
    """The linear spectrum of cold dark matter and baryons at the redshift of the `config`, over its priors.

    It is interpolated between CAMB calls, which are cached. A point outside those priors is an error.
    """

    config: str | None = None
    speed = 2000
    stop_at_error = True

    def initialize(self) -> None:
        config, likelihood = _fitted(self.config)
        resolved, self._redshift = likelihood.prediction.parameters, likelihood.prediction.data.redshift
        self._fixed = with_primordial_amplitude(resolved.cosmology)
        ranges = resolved.ranges or {"A_s": (0.9 * (self._fixed.A_s or 0), 1.1 * (self._fixed.A_s or 0))}
        emulator = build_emulator(self._fixed, ranges, self._redshift, [0.1], wiggles=config.model.wiggles)
        self._linear: LinearInterpolant = emulator.linear

    def get_requirements(self) -> dict[str, None]:
        return dict.fromkeys(dict(_NAMES.values()))

    def must_provide(self, **requirements: Any) -> None:
        if not (wanted := requirements.get("Pk_grid")):
            return
        pairs = {tuple(pair) for pair in wanted.get("vars_pairs") or [("delta_tot", "delta_tot")]}
        if np.any(wanted.get("nonlinear", True)) or pairs != {_TRACED} or not np.allclose(wanted["z"], self._redshift):
            raise InputError(
                f"urfeld's theory gives only the linear P of delta_nonu at z = {self._redshift:g}. Use CAMB for others."
            )

    def calculate(self, state: dict[str, Any], want_derived: bool = True, **_: float) -> None:
        values = {name: self.provider.get_param(name) for name in dict(_NAMES.values())}
        cosmology, ranges = _cosmology_of(values, self._fixed), self._linear.ranges
        for name, (theirs, factor) in _NAMES.items():
            low, high = ranges.get(name) or (getattr(self._fixed, name),) * 2
            if not low - 1e-9 * abs(low) <= getattr(cosmology, name) <= high + 1e-9 * abs(high):
                raise InputError(
                    f"{theirs} = {values[theirs]:g} is outside {factor * low:g} to {factor * high:g}, which "
                    f"{self.config} allows. Widen the prior on {name} there."
                )
        power = self._linear(np.array([[getattr(cosmology, name) for name in ranges]]))[0]
        state["Pk_grid"] = self._linear.k * cosmology.h, np.array([self._redshift]), power / cosmology.h**3

    def get_Pk_grid(self, var_pair: Any = _TRACED, nonlinear: bool = False) -> tuple[np.ndarray, ...]:
        """k [1/Mpc], z and P [Mpc^3]."""
        return self.current_state["Pk_grid"]
