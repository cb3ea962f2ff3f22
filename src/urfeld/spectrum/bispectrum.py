"""The tree-level bispectrum in real space (Schmidt et al. 2019, Eqs. A.3-A.4, and that of the galaxies alone).

B_ggg = sum over pairs of b1^2 (2 b1 F2 + b2 + 2 bG2 S) P P + (1 + alphaB1) b1^2 (P1 + P2 + P3) / nbar
+ (1 + alphaB2) / nbar^2.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from urfeld.bias.relations import require_tie, with_ties
from urfeld.errors import InputError, require_choice, require_positive
from urfeld.measure.triangles import OPPOSITE, Bispectrum, bin_nodes, pair_kernels, triangle_averages

TERMS = ("gravity", "local", "tidal", "power")
PARAMETERS = ("b1", "b2", "bG2", "alphaB1", "alphaB2")


def coefficients(values: Mapping[str, Any]) -> dict[str, Any]:
    """Of the galaxies' bispectrum without Poisson's noise. "power" is (P1 + P2 + P3) / nbar, and "noise" 1 / nbar^2."""
    b1, b2, bG2, of_pairs, of_triples = (values[name] for name in PARAMETERS)
    squared = b1**2
    found = [squared * b1, squared * b2, squared * bG2, squared * of_pairs]
    return dict(zip(TERMS, found, strict=True)) | {"noise": of_triples}


def binned_parts(weights: np.ndarray, indices: np.ndarray, power: np.ndarray) -> np.ndarray:
    """(n, opposite side, TERMS, rows), from the `triangle_averages` and P (n, bins, nodes) at the `bin_nodes`."""
    parts = []
    for other, (one, two) in enumerate(OPPOSITE):
        left, right = (power[:, indices[:, side]] for side in (one, two))
        pairs = np.einsum("rkab,nra,nrb->nkr", weights[:, other], left, right, optimize=True)
        mean = (left * weights[:, other, 1].sum(axis=2) + right * weights[:, other, 1].sum(axis=1)).sum(axis=2) / 2
        parts.append(np.concatenate([pairs, mean[:, None]], axis=1))
    return np.stack(parts, axis=1)


def _parts_at(sides: np.ndarray, power: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    if (
        sides.ndim != 2
        or sides.shape[1] != 3
        or not np.all((sides > 0) & (sides.sum(axis=1) * 1.000001 >= 2 * sides.T).T)
    ):
        raise InputError("the sides must be (rows, 3) in h/Mpc, and each row must close a triangle.")
    squares, spectra = sides.T**2, power(sides.T)

    def of_pair(one: int, two: int, other: int) -> list[np.ndarray]:
        kernels = pair_kernels(squares[one], squares[two], squares[other])
        return [*kernels * spectra[one] * spectra[two], (spectra[one] + spectra[two]) / 2]

    return np.array([of_pair(*pair, other) for other, pair in enumerate(OPPOSITE)])


def tree_bispectrum(
    power: Callable[[np.ndarray], np.ndarray],
    triangles: Bispectrum | Any,
    parameters: Mapping[str, float | str] | None = None,
    spectrum: str = "ggg",
    nbar: float | None = None,
) -> np.ndarray:
    """B [(Mpc/h)^6] of the linear `power`: "ggg", "mmm", or "gmm" with the galaxies on the first side.

    `triangles` is a measured `Bispectrum`, over whose bins the model is averaged, or sides (rows, 3) in h/Mpc. Of the
    `parameters` b1, b2, bG2, alphaB1 and alphaB2, one that is left out is 0. With `nbar`, "ggg" has its shot noise.

    "mmm" and "gmm" are Eqs. A.3 and A.4 of Schmidt et al. (2019), with the biases of the Galileon basis.
    """
    require_choice("bispectrum", spectrum, ("ggg", "gmm", "mmm"))
    for name, value in (parameters := dict(parameters or {})).items():
        require_choice("parameter of the bispectrum", name, PARAMETERS)
        if isinstance(value, str):
            require_tie(name, value)
    if spectrum != "mmm" and "b1" not in parameters:
        raise InputError(f"B_{spectrum} needs the parameter b1. Add it.")
    if nbar is not None:
        require_positive("the number density nbar", nbar)
    values = with_ties(dict.fromkeys(PARAMETERS, 0.0) | parameters)
    if isinstance(triangles, Bispectrum):
        weights = triangle_averages(triangles.bins, triangles.indices)[1]
        parts = binned_parts(weights, triangles.indices, power(bin_nodes(triangles.bins))[None])[0]
    else:
        parts = _parts_at(np.asarray(triangles, float), power)
    terms = dict(zip(TERMS, parts.sum(axis=0), strict=True))
    if spectrum == "mmm":
        return terms["gravity"]
    if spectrum == "gmm":
        return values["b1"] * terms["gravity"] + values["b2"] * parts[0, 1] + values["bG2"] * parts[0, 2]
    poisson, factors = 1 / (nbar or np.inf), coefficients(values | {name: 1 + values[name] for name in PARAMETERS[3:]})
    terms |= {"power": terms["power"] * poisson, "noise": poisson**2}
    return np.asarray(sum(factor * terms[name] for name, factor in factors.items()))
