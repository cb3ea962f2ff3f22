"""The Eulerian model: each spectrum is a sum of monomials of the biases times tabulated terms. NumPy or JAX.

"gg" is Eq. 34 of Pezzotta et al. (2024) and "mm" is Eq. 19. "gm" is their cross spectrum, which is Eq. A.1 of
Schmidt et al. (2019) with c0 = b1 (b1 cs2 + b_laplacian). "ratio" is Eq. 45, for P_gg given a measured P_mm.
"""

from collections.abc import Mapping
from typing import Any

from urfeld.bias.relations import require_tie, with_ties
from urfeld.errors import InputError, require_choice, require_positive

_BIASES = ("b1", "b2", "bG2", "bGamma3")
PARAMETERS = {
    "gg": (*_BIASES, "c0", "alphaP1", "alphaP2"),
    "gm": (*_BIASES, "c0", "cs2", "alphaPm"),
    "mm": ("cs2",),
    "ratio": ("b1", "alphaP1"),
}
SPECTRA = ("gg", "gm", "mm")
LINEAR, QUADRATIC = ("bGamma3", "c0", "cs2", "alphaP1", "alphaP2", "alphaPm"), ("b2", "bG2")
AMPLITUDE_POWERS = {"b1": 0.5, "b2": 1.0, "bG2": 1.0}  # an operator of order n grows as A_s^(n / 2)


def coefficients(spectrum: str, values: Mapping[str, Any]) -> dict[str, Any]:
    """What multiplies each term. The terms "noise" and "noise_k2" are 1 / nbar and k^2 / nbar."""
    if spectrum == "mm":
        return {"tree": 1.0, "b1b1": 1.0, "counterterm": values["cs2"], "noise": 1.0}
    if spectrum == "ratio":
        return {"matter": values["b1"] ** 2, "noise": 1 + values["alphaP1"]}
    b1, b2, bG2, bGamma3 = (values[name] for name in _BIASES)
    if spectrum == "gm":
        matter = {"tree": b1, "b1b1": b1, "counterterm": (values["c0"] / b1 + b1 * values["cs2"]) / 2}
        return matter | {"b1b2": b2 / 2, "b1bG2": bG2 / 2, "b1bGamma3": bGamma3 / 2, "noise_k2": values["alphaPm"]}
    matter = {"tree": b1**2, "b1b1": b1**2, "counterterm": values["c0"]}
    mixed = {"b1b2": b1 * b2, "b1bG2": b1 * bG2, "b1bGamma3": b1 * bGamma3}
    squared = {"b2b2": b2**2, "b2bG2": b2 * bG2, "bG2bG2": bG2**2}
    return matter | mixed | squared | {"noise": 1 + values["alphaP1"], "noise_k2": values["alphaP2"]}


def noise_terms(k: Any, nbar: float | None) -> dict[str, Any]:
    poisson = 1 / nbar if nbar else 0.0
    return {"noise": poisson + 0 * k, "noise_k2": poisson * k**2}


def one_loop_power(
    terms: Mapping[str, Any], k: Any, parameters: Mapping[str, Any], spectrum: str = "gg", nbar: float | None = None
) -> Any:
    """P_gg, P_gm or P_mm [(Mpc/h)^3] from the `terms` at `k`, with the shot noise of the density `nbar` included.

    A parameter is a number, an array that broadcasts against k, or the name of a relation. Apart from b1, one that
    is left out is 0. Without `nbar` [(h/Mpc)^3] there is no noise.
    """
    require_choice("spectrum", spectrum, SPECTRA)
    for name, value in parameters.items():
        require_choice("parameter", name, dict.fromkeys(PARAMETERS["gg"] + PARAMETERS["gm"]))
        if isinstance(value, str):
            require_tie(name, value)
        elif name.startswith("alpha") and name in PARAMETERS[spectrum] and nbar is None:
            raise InputError(f"{name} is in units of 1 / nbar. Give the number density nbar, or leave {name} out.")
    if spectrum != "mm" and "b1" not in parameters:
        raise InputError(f"P_{spectrum} needs the parameter b1. Add it.")
    if spectrum == "gm" and isinstance(parameters["b1"], int | float):
        require_positive("b1, which divides c0 in P_gm,", parameters["b1"])
    if nbar is not None:
        require_positive("the number density nbar", nbar)
    values = with_ties(dict.fromkeys(PARAMETERS[spectrum] + _BIASES, 0.0) | dict(parameters))
    table = dict(terms) | noise_terms(k, nbar)
    return sum(factor * table[term] for term, factor in coefficients(spectrum, values).items())
