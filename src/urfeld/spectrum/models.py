"""What a fit needs to know of a model: each spectrum is a sum of monomials of the biases times tabulated terms."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from urfeld.bias.relations import require_tie, with_ties
from urfeld.errors import InputError, require_choice, require_positive
from urfeld.inference.priors import Uniform
from urfeld.spectrum import eulerian, multipoles
from urfeld.spectrum.hybrid import basis

SPECTRA = ("gg", "gm", "mm")
PRIMORDIAL_DEFAULTS: dict[str, Any] = {"f_NL": 0.0, "b_phi": "universality"}


def kind_of(spectrum: str) -> str:
    """The multipoles share their parameters and monomials."""
    return "multipoles" if spectrum in multipoles.NAMES else spectrum


@dataclass(frozen=True, eq=False)
class SpectrumModel:
    """`parameters` has those of each spectrum, the linear bias first. `priors` holds their default ones.

    The spectra are `linear` or `quadratic` in some of them. The data fix a bias best once it is multiplied by A_s to
    one of the `amplitude_powers`.
    """

    terms: tuple[str, ...]
    parameters: Mapping[str, tuple[str, ...]]
    coefficients: Callable[[str, Mapping[str, Any]], dict[str, Any]]
    priors: Mapping[str, Uniform]
    linear: tuple[str, ...]
    quadratic: tuple[str, ...]
    amplitude_powers: Mapping[str, float]


# Pezzotta et al. (2024), Table 3. cs2 and alphaPm, which it lacks, follow c0 and alphaP2.
_SHARED_PRIORS = {"h": Uniform(0.55, 0.85), "omega_c": Uniform(0.08, 0.16)}
_SHARED_PRIORS |= {"alphaP2": Uniform(-5, 5), "alphaPm": Uniform(-5, 5)}
_NOISE = ("alphaP1", "alphaP2", "alphaP3", "alphaPm")

EULERIAN = SpectrumModel(
    eulerian.TERMS,
    eulerian.PARAMETERS,
    eulerian.coefficients,
    _SHARED_PRIORS | {
        "b1": Uniform(0.25, 4), "b2": Uniform(-10, 10), "bG2": Uniform(-4, 4), "bGamma3": Uniform(-8, 8),
        "c0": Uniform(-100, 100), "cs2": Uniform(-100, 100), "alphaP1": Uniform(-1, 2),
        "A_s": Uniform(1e-9, 3.6e-9), "c2": Uniform(-200, 200), "c4": Uniform(-200, 200), "alphaP3": Uniform(-100, 100),
        "alphaB1": Uniform(-2, 2), "alphaB2": Uniform(-5, 5), "f_NL": Uniform(-500, 500),
    },
    ("bGamma3", "c0", "c2", "c4", "cs2", *_NOISE, "alphaB1", "alphaB2"),
    ("b2", "bG2"),
    {"b1": 0.5, "b2": 1.0, "bG2": 1.0},  # an operator of order n grows as A_s^(n / 2)
)  # fmt: skip
HYBRID = SpectrumModel(
    basis.TERMS,
    basis.PARAMETERS,
    basis.coefficients,
    _SHARED_PRIORS | {
        "b1L": Uniform(-1, 3), "b2L": Uniform(-3, 3), "bs2L": Uniform(-10, 10), "bLapL": Uniform(-10, 10),
        "alphaP1": Uniform(-1, 1),
    },
    _NOISE,
    ("b2L", "bs2L", "bLapL"),
    {"b1L": 0.5, "b2L": 1.0, "bs2L": 1.0, "bLapL": 0.5},
)  # fmt: skip
MODELS = {"eulerian": EULERIAN, "hybrid": HYBRID, "ratio": EULERIAN}


def require_own_options(model: str, **given: Any) -> None:
    """Refuse an option that the `model` would ignore."""
    for name, value in given.items():
        if value and (name == "emulator") != (model == "hybrid"):
            owner = "only the hybrid model has one" if name == "emulator" else "the hybrid model's emulator fixes that"
            raise InputError(f"{'a linear spectrum' if name == 'power' else name} is given, but {owner}. Leave it out.")


def noise_terms(k: Any, nbar: float | None) -> dict[str, Any]:
    poisson = 1 / nbar if nbar else 0.0
    return {"noise": poisson + 0 * k, "noise_k2": poisson * k**2}


def model_power(
    model: SpectrumModel,
    terms: Mapping[str, Any],
    k: Any,
    parameters: Mapping[str, Any],
    spectrum: str,
    nbar: float | None,
) -> Any:
    """The `terms` of f_NL, where they are given, admit its parameters."""
    require_choice("spectrum", spectrum, [name for name in (*SPECTRA, "multipoles") if name in model.parameters])
    own = model.parameters[spectrum] if spectrum == "multipoles" else model.parameters["gg"] + model.parameters["gm"]
    names: dict[str, Any] = dict.fromkeys(own, 0.0) | (PRIMORDIAL_DEFAULTS if "phi_phi" in terms else {})
    for name, value in parameters.items():
        require_choice("parameter", name, names)
        if isinstance(value, str):
            require_tie(name, value)
        elif name in _NOISE and name in model.parameters[spectrum] and nbar is None:
            raise InputError(f"{name} is in units of 1 / nbar. Give the number density nbar, or leave {name} out.")
    if spectrum != "mm" and (b1 := next(iter(names))) not in parameters:
        raise InputError(f"P_{spectrum} needs the parameter {b1}. Add it.")
    if spectrum == "gm" and isinstance(parameters.get("b1"), int | float):
        require_positive("b1, which divides c0 in P_gm,", parameters["b1"])
    if nbar is not None:
        require_positive("the number density nbar", nbar)
    factors, table = (
        model.coefficients(spectrum, with_ties(names | dict(parameters))),
        dict(terms) | (multipoles.noise_terms if spectrum == "multipoles" else noise_terms)(k, nbar),
    )
    return sum(factor * table[term] for term, factor in factors.items())


def one_loop_power(
    terms: Mapping[str, Any], k: Any, parameters: Mapping[str, Any], spectrum: str = "gg", nbar: float | None = None
) -> Any:
    """P_gg, P_gm or P_mm [(Mpc/h)^3] from the `terms` at `k` [h/Mpc], with the shot noise of `nbar` included.

    They are Eq. 34 of Pezzotta et al. (2024), Eq. A.1 of Schmidt et al. (2019), and Eq. 19 of the first. "gg" takes b1,
    b2, bG2, bGamma3, c0, alphaP1 and alphaP2; "mm" takes cs2; "gm" takes the biases, c0, cs2 and alphaPm. c0, cs2,
    alphaP2 and alphaPm are in (Mpc/h)^2.

    A parameter is a number, an array that broadcasts against k, or the name of a relation. Apart from b1, one that
    is left out is 0. Without `nbar` [(h/Mpc)^3] there is no noise. NumPy or JAX.
    """
    return model_power(EULERIAN, terms, k, parameters, spectrum, nbar)


def multipole_power(terms: Mapping[str, Any], k: Any, parameters: Mapping[str, Any], nbar: float | None = None) -> Any:
    """P0, P2 and P4 [(Mpc/h)^3] as (3, k), from `OneLoop.multipoles`. The rest is as in `one_loop_power`.

    The counterterm is -2 (c0 + c2 f mu^2 + c4 f^2 mu^4) k^2 P_LO, and the noise
    (1 + alphaP1 + alphaP2 k^2 + alphaP3 k^2 mu^2) / nbar.
    """
    return model_power(EULERIAN, terms, np.asarray(k), parameters, "multipoles", nbar)


def hybrid_power(
    terms: Mapping[str, Any], k: Any, parameters: Mapping[str, Any], spectrum: str = "gg", nbar: float | None = None
) -> Any:
    """As `one_loop_power`, for the 15 spectra of the hybrid model and its b1L, b2L, bs2L and bLapL.

    P_gg = sum_ij b_i b_j P_ij + (1 + alphaP1 + alphaP2 k^2) / nbar (Pezzotta et al. 2024, Eq. 40), where the matter's b
    is 1 and bLapL is in (Mpc/h)^2.
    """
    return model_power(HYBRID, terms, k, parameters, spectrum, nbar)
