"""The Eulerian model: each spectrum is a sum of monomials of the biases times tabulated terms. NumPy or JAX.

"gg" is Eq. 34 of Pezzotta et al. (2024) and "mm" is Eq. 19. "gm" is their cross spectrum, which is Eq. A.1 of
Schmidt et al. (2019) with c0 = b1 (b1 cs2 + b_laplacian). "ratio" is Eq. 45, for P_gg given a measured P_mm.
"""

from collections.abc import Mapping
from typing import Any

from urfeld.spectrum import bispectrum, multipoles
from urfeld.spectrum.resummation import BIAS_LOOPS

TERMS = ("tree", "counterterm", "b1b1", *BIAS_LOOPS)
_BIASES = ("b1", "b2", "bG2", "bGamma3")
PARAMETERS = {
    "gg": (*_BIASES, "c0", "alphaP1", "alphaP2"),
    "gm": (*_BIASES, "c0", "cs2", "alphaPm"),
    "mm": ("cs2",),
    "ratio": ("b1", "alphaP1"),
    "multipoles": (*_BIASES, "c0", "c2", "c4", "alphaP1", "alphaP2", "alphaP3"),
    "B": bispectrum.PARAMETERS,
}
PRIMORDIAL = ("f_NL", "b_phi")


def coefficients(spectrum: str, values: Mapping[str, Any]) -> dict[str, Any]:
    """What multiplies each term. The terms "noise" and "noise_k2" are 1 / nbar and k^2 / nbar.

    With f_NL the galaxies also follow the primordial potential: delta_g has f_NL b_phi phi, at tree level.
    """
    found = _gaussian(spectrum, values)
    if "f_NL" not in values or spectrum == "mm":
        return found
    response = values["f_NL"] * values["b_phi"]
    if spectrum == "gm":
        return found | {"b1_phi": response / 2}
    along = {"phi": response} if spectrum == "multipoles" else {}
    return found | along | {"b1_phi": values["b1"] * response, "phi_phi": response**2}


def _gaussian(spectrum: str, values: Mapping[str, Any]) -> dict[str, Any]:
    if spectrum == "multipoles":
        return multipoles.coefficients(values)
    if spectrum == "B":
        return bispectrum.coefficients(values)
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
