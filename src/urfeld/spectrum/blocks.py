"""The linear maps from a table of terms to the parts of a data vector."""

from typing import Any, NamedTuple

import numpy as np

from urfeld.interpolation.local import stencils
from urfeld.spectrum import bispectrum, multipoles
from urfeld.spectrum.data import SpectrumData
from urfeld.spectrum.models import noise_terms
from urfeld.spectrum.recipe import Recipe


class Block(NamedTuple):
    """`kind` chooses the model's monomials. `terms` names the table's rows, which `binning` takes to the bins.

    The `fixed` terms do not depend on the cosmology, and are binned already.
    """

    kind: str
    terms: tuple[str, ...]
    binning: np.ndarray
    fixed: dict[str, np.ndarray]


def _at_points(nodes: np.ndarray, k: np.ndarray) -> np.ndarray:
    matrix = np.zeros((len(k), len(nodes)))
    np.put_along_axis(matrix, *stencils(np.log(nodes), np.log(k)), axis=1)
    return matrix


def _multipole_maps(data: SpectrumData, fitted: list[str], nodes: np.ndarray) -> dict[str, np.ndarray]:
    """Each is (bins, 3 nodes). On a lattice the Legendre polynomials are not orthogonal, so the multipoles mix."""
    if window := data.window:
        inputs = np.eye(3)[[multipoles.NAMES.index(name) for name in window.multipoles]]
        return dict(
            zip(
                fitted, np.split(window.matrix @ np.kron(inputs, _at_points(nodes, window.k)), len(fitted)), strict=True
            )
        )
    if not (data.bins and data.bin_average):
        return dict(zip(multipoles.NAMES, np.split(np.kron(np.eye(3), _at_points(nodes, data.k)), 3), strict=True))
    moments = np.array([data.bins.averaging(nodes, power) for power in range(0, 9, 2)])
    legendre, maps = (
        [np.polynomial.Legendre.basis(order).convert(kind=np.polynomial.Polynomial) for order in multipoles.ORDERS],
        {},
    )
    for name, measured in zip(multipoles.NAMES, legendre, strict=True):
        products: list[Any] = [((2 * measured.degree() + 1) * measured * true).coef[::2] for true in legendre]
        maps[name] = np.hstack([np.tensordot(powers, moments[: len(powers)], 1) for powers in products])
    return maps


def blocks_of(data: SpectrumData, fitted: list[str], recipe: Recipe, terms: tuple[str, ...]) -> dict[str, Block]:
    """For used `data`: the `fitted` blocks, and those that their Gaussian covariance needs besides."""
    nodes, spectra = recipe.k, data.spectra
    if data.has_multipoles:
        noise, blocks = multipoles.noise_terms(nodes, spectra["P0"].nbar), {}
        for name, binning in _multipole_maps(data, fitted, nodes).items():
            fixed = {term: binning @ rows.ravel() for term, rows in noise.items()}
            if data.window:  # Poisson's noise is that of single points, which no window touches
                fixed["poisson"] = np.full(len(binning), spectra["P0"].poisson * (name == "P0"))
            blocks[name] = Block("multipoles", terms, binning, fixed)
        return blocks
    triangles = len(data.bispectrum.k) if data.bispectrum else 0

    def of_power(kind: str, binning: np.ndarray, nbar: float | None) -> Block:
        fixed = {term: binning @ row for term, row in noise_terms(nodes, nbar).items()}
        return Block(kind, terms, np.pad(binning, ((0, 0), (0, triangles))), fixed)

    binning = data.bins.averaging(nodes) if data.bins and data.bin_average else _at_points(nodes, data.k)
    if fitted == ["ratio"]:
        block = of_power("ratio", binning, spectra["gg"].nbar)
        return {"ratio": block._replace(fixed=block.fixed | {"matter": spectra["mm"].power - spectra["mm"].poisson})}
    blocks = {name: of_power(name, binning, spectrum.nbar) for name, spectrum in spectra.items()}
    if "gm" in blocks and "mm" not in blocks:
        blocks["mm"] = of_power("mm", binning, None)
    if data.bispectrum:
        blocks["in triangles"] = of_power("gg", data.bispectrum.bins.averaging(nodes), spectra["gg"].nbar)
        own_columns, noise = (
            np.eye(triangles, len(nodes) + triangles, len(nodes)),
            {"noise": np.full(triangles, recipe.poisson**2)},
        )
        blocks["B"] = Block("B", bispectrum.TERMS, own_columns, noise)
    return blocks
