"""Which parameters of a fit are free, fixed or tied."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np

from urfeld.bias.primordial import require_stated_response
from urfeld.bias.relations import require_tie, with_ties
from urfeld.cosmology.interpolant import PARAMETERS as COSMOLOGICAL
from urfeld.cosmology.interpolant import sigma8_over
from urfeld.cosmology.parameters import Cosmology
from urfeld.errors import InputError, require_choice
from urfeld.inference.priors import Density, Normal, Prior, TruncatedNormal, Uniform
from urfeld.spectrum.eulerian import PRIMORDIAL
from urfeld.spectrum.models import EULERIAN, MODELS, SpectrumModel, kind_of

_SCALINGS = {"b1": 0.5, "b2": 1.0, "bG2": 1.0, "bGamma3": 1.5, "c0": 1.0, "c2": 1.0, "c4": 1.0}
_ZERO_BY_DEFAULT = ("alphaP2", "alphaPm")


@dataclass(frozen=True, eq=False)
class Parameters:
    """`free` has the cosmological parameters first and the linear ones last. `set` has numbers and relations.

    A `scaled` bias has its prior on b (A_s / that of the cosmology)^power, which is sampled. A flat prior on the
    bare biases would favour a low amplitude by about its fifth power, since that leaves them more room.
    """

    free: dict[str, Density]
    set: dict[str, float | str]
    cosmology: Cosmology
    model: SpectrumModel
    scaled: Mapping[str, float] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        """Of what is sampled, in the order of `free`."""
        return [name + "_scaled" * (name in self.scaled) for name in self.free]

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        """Of the free cosmological parameters."""
        bounded = {name: prior for name, prior in self.free.items() if not isinstance(prior, Normal)}
        return {name: (prior.low, prior.high) for name, prior in bounded.items() if name in COSMOLOGICAL}

    @property
    def linear(self) -> int:
        return sum(name in self.model.linear for name in self.free)

    @property
    def quadratic(self) -> tuple[int, ...]:
        return tuple(place for place, name in enumerate(self.free) if name in self.model.quadratic)

    @property
    def tied(self) -> list[str]:
        """What follows from the sampled parameters."""
        return [*self.scaled, *(name for name, value in self.set.items() if isinstance(value, str))]

    def values(self, points: np.ndarray) -> dict[str, Any]:
        """Every parameter of the bias model at `points` (..., free)."""
        return self.completed(dict(zip(self.names, np.moveaxis(points, -1, 0), strict=True)))

    def completed(self, sampled: Mapping[str, Any]) -> dict[str, Any]:
        ratio = sampled["A_s"] / self.cosmology.A_s if self.scaled else 1.0
        bare = {name: sampled[f"{name}_scaled"] / ratio**power for name, power in self.scaled.items()}
        return with_ties(self.set | dict(sampled) | bare)

    @functools.cached_property
    def _sigma8(self) -> Callable[[Mapping[str, np.ndarray]], np.ndarray]:
        return sigma8_over(self.cosmology, self.ranges)

    def with_derived(self, points: np.ndarray) -> dict[str, Any]:
        """The `values` at `points` (n, free), and sigma8 today where the amplitude is free."""
        values = self.values(points)
        return values | ({"sigma8": self._sigma8(values)} if "A_s" in self.free else {})


def _bounded(name: str, prior: Uniform | Normal) -> Density:
    if isinstance(prior, Normal) and name == "b1":  # or the mirror image, with every bias negated, fits as well
        return TruncatedNormal(prior.mean, prior.sigma, 0.0, math.inf)
    if isinstance(prior, Uniform) or name not in COSMOLOGICAL:
        return prior
    low, high = prior.span().low, prior.span().high
    return TruncatedNormal(prior.mean, prior.sigma, max(low, 0.0) if name == "m_nu" else low, high)


def with_defaults(
    given: Mapping[str, Prior | str], model: SpectrumModel, spectra: Sequence[str], tabulated: bool
) -> dict[str, Prior | str]:
    """Every parameter of the model, checked. "free" stands for the default prior.

    A `tabulated` linear spectrum fixes the cosmology, but for its BAO scale.
    """
    cosmology_can_vary = not tabulated and "ratio" not in spectra
    variable = COSMOLOGICAL if cosmology_can_vary else () if "ratio" in spectra else ("bao_scale",)
    own = list(dict.fromkeys(name for spectrum in spectra for name in model.parameters[kind_of(spectrum)]))
    in_redshift_space = kind_of(spectra[0]) == "multipoles"
    if "f_NL" in given:
        if model is not EULERIAN or {"B", "ratio"} & set(spectra) or list(spectra) == ["mm"]:
            raise InputError("f_NL enters only the galaxies' Eulerian power spectrum. Remove it, or fit that alone.")
        require_stated_response(given)
        own += PRIMORDIAL
    if "f" in given:
        if not (in_redshift_space and isinstance(given["f"], Real) and 0 <= given["f"] <= 3):  # type: ignore[operator]
            raise InputError(
                "the growth rate f follows the cosmology, and only multipoles depend on it. Remove it, or for "
                "multipoles fix it at a number from 0 to 3."
            )
        own.append("f")
    for name, entry in given.items():
        if name == "sigma8":
            raise InputError(
                "sigma8 is among the parameters, but the amplitude of a fit is A_s, and both cannot be given. Free "
                "or fix A_s here; a fiducial sigma8 belongs in the cosmology."
            )
        if any(name in other.priors for other in MODELS.values()) and name not in (*own, *COSMOLOGICAL):
            raise InputError(
                f"this model has no parameter {name}. Remove it; the model has {', '.join(own) or 'only a cosmology'}."
            )
        require_choice("parameter", name, (*own, *COSMOLOGICAL))
        if entry == "free" and name not in model.priors:
            raise InputError(f"{name} has no default prior. Give one, such as {{ uniform = [low, high] }}.")
        if isinstance(entry, str) and entry != "free":
            require_tie(name, entry)
        elif not isinstance(entry, str | Uniform | Normal) and not (isinstance(entry, Real) and math.isfinite(entry)):
            raise InputError(f"{name} is {entry!r}. Give a number, a Uniform or Normal prior, or a relation's name.")
        elif name in COSMOLOGICAL and name not in variable and not isinstance(entry, Real):
            raise InputError(
                f"{name} is free, but {'the ratio model' if 'ratio' in spectra else 'a tabulated linear spectrum'} "
                "does not depend on it. Fix it."
            )
    # P_gm alone sees c0 and cs2 only in one sum.
    zero: Sequence[str] = (*_ZERO_BY_DEFAULT, "cs2") if list(spectra) == ["gm"] else _ZERO_BY_DEFAULT
    if in_redshift_space:  # a multipole that is left out takes the terms that only it would fix
        zero = ("c4",) * ("P4" not in spectra) + ("c2", "alphaP3") * (list(spectra) == ["P0"])
    cosmological = ("h", "omega_c", *["A_s"] * ("P2" in spectra or "B" in spectra)) * cosmology_can_vary
    defaults = {name: 0.0 if name in zero else "free" for name in (*cosmological, *own)} | {"b_phi": "universality"}
    if "f_NL" not in given:
        del defaults["b_phi"]
    entries: dict[str, Any] = {
        name: model.priors[name] if entry == "free" else entry for name, entry in (defaults | dict(given)).items()
    }
    if not any(isinstance(entry, Uniform | Normal) for entry in entries.values()):
        raise InputError("no parameter is free. Give one a prior; `urfeld theory` evaluates a fixed model.")
    if all(isinstance(entries.get(name), Uniform | Normal) for name in PRIMORDIAL) and isinstance(
        entries["b_phi"], Uniform
    ):
        raise InputError("the data fix only f_NL times b_phi. Tie or fix b_phi, or give it a normal prior.")
    b1 = entries.get("b1", 1.0)
    if ("gm" in spectra or isinstance(b1, Normal)) and (
        b1.low if isinstance(b1, Uniform) else b1.mean if isinstance(b1, Normal) else b1
    ) <= 0:
        raise InputError("b1 must be positive in P_gm, and under a normal prior. Move its prior above 0.")
    return {name: entries[name] for name in (*COSMOLOGICAL, *own) if name in entries}


def resolve_parameters(
    entries: Mapping[str, Any], cosmology: Cosmology, model: SpectrumModel, spectra: Sequence[str]
) -> Parameters:
    """From what `with_defaults` gives. The biases are scaled where the `spectra` measure a free amplitude."""
    order = sorted(entries, key=lambda name: name in model.linear)
    priors = {name: entries[name] for name in order if isinstance(entries[name], Uniform | Normal)}
    rest = {name: entry for name, entry in entries.items() if not isinstance(entry, Uniform | Normal)}
    changes = {name: rest.pop(name) for name in COSMOLOGICAL if name in rest}
    measures_amplitude = "A_s" in priors and bool({"P0", "B"} & set(spectra))
    return Parameters(
        {name: _bounded(name, prior) for name, prior in priors.items()},
        rest,
        cosmology.changed(**changes),
        model,
        {name: power for name, power in _SCALINGS.items() if name in priors and measures_amplitude},
    )
