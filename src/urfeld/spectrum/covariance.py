"""The covariance that a fit uses, given a model of the spectra, and the map that whitens it."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from urfeld.measure.covariance import gaussian_covariance
from urfeld.measure.triangles import gaussian_variance
from urfeld.spectrum import multipoles
from urfeld.spectrum.data import SpectrumData

_LEAST_NOISE = 0.1  # of Poisson's: what of the galaxies is taken to be independent of the matter, at the least
_MOST_MATTER = 1.3  # times the one-loop P_mm without a counterterm


@dataclass(frozen=True, eq=False)
class Errors:
    """The covariance within each bin, (bins, spectra, spectra), or a whole `matrix` ordered by spectrum.

    The outer square of each of `rows` (rows, values) adds to it. Independent values with the errors `tail` follow
    the spectra.
    """

    matrix: np.ndarray
    rows: np.ndarray | None = None
    tail: np.ndarray = field(default_factory=lambda: np.zeros(0))

    @property
    def sigma(self) -> np.ndarray:
        """Ordered by spectrum."""
        added = 0 if self.rows is None else (self.rows**2).sum(axis=0).ravel()
        return np.sqrt(np.r_[np.diagonal(self.matrix, axis1=-2, axis2=-1).T.ravel(), self.tail**2] + added)

    @functools.cached_property
    def _factor(self) -> np.ndarray:
        return np.linalg.cholesky(self.matrix)

    @functools.cached_property
    def _added(self) -> tuple[np.ndarray, np.ndarray]:
        """The orthonormal directions in which the `rows` raise the whitened variance, and that variance."""
        assert self.rows is not None
        _, sizes, directions = np.linalg.svd(self._by_matrix(self.rows), full_matrices=False)
        return directions, 1 + sizes**2

    @property
    def log_normalisation(self) -> float:
        """-ln det(2 pi C) / 2, which the likelihood leaves out."""
        added = 0 if self.rows is None else np.log(self._added[1]).sum()
        added += np.log(2 * np.pi * self.tail**2).sum()
        return float(-(np.linalg.slogdet(2 * np.pi * self.matrix)[1].sum() + added) / 2)

    def whiten(self, rows: np.ndarray) -> np.ndarray:
        """`n` vectors give (n, values), with unit covariance."""
        whitened = self._by_matrix(rows)
        if self.rows is None:
            return whitened
        directions, variances = self._added
        return whitened + whitened @ directions.T * (variances**-0.5 - 1) @ directions

    def colour(self, normal: np.ndarray) -> np.ndarray:
        """From a vector of unit variables to a draw with the covariance of `matrix` and `tail`."""
        head, tail = np.split(normal, [len(normal) - len(self.tail)])
        if self._factor.ndim == 3:
            return np.r_[
                np.einsum("bst,tb->sb", self._factor, head.reshape(-1, len(self.matrix))).ravel(), tail * self.tail
            ]
        return np.r_[self._factor @ head, tail * self.tail]

    def _by_matrix(self, rows: np.ndarray) -> np.ndarray:
        rows = rows.reshape(len(rows), -1)
        head, tail = np.split(rows, [rows.shape[1] - len(self.tail)], axis=1)
        if self._factor.ndim == 3:
            by_bin = head.reshape(len(rows), -1, len(self.matrix))
            head = np.einsum("bst,ntb->nsb", np.linalg.inv(self._factor), by_bin).reshape(len(rows), -1)
        else:
            from scipy.linalg import solve_triangular

            head = solve_triangular(self._factor, head.T, lower=True).T
        return np.hstack([head, tail / self.tail])


def _of_residual(data: SpectrumData, power: Mapping[str, np.ndarray]) -> np.ndarray:
    """N / 2 times the variance of P_gg - b1^2 P_mm, which lacks the sample variance that the two share."""
    matter = data.spectra["mm"]
    shared = np.abs(power["ratio"] - power["noise"])
    of_galaxies = np.maximum(power["noise"], _LEAST_NOISE * data.spectra["gg"].poisson)
    of_particles = shared * matter.poisson / np.maximum(np.abs(matter.power - matter.poisson), matter.poisson or 1)
    return of_galaxies * (of_galaxies + 2 * shared) + of_particles * (of_particles + 2 * shared)


def _of_multipoles(fitted: list[str], power: Mapping[str, np.ndarray]) -> np.ndarray:
    """N times the covariance: 2 (2l + 1) (2l' + 1) times the mean over mu of P(mu)^2 L_l L_l' (Grieb et al. 2016)."""
    rows = [multipoles.NAMES.index(name) for name in fitted]
    along_mu = sum(
        np.outer(power[name], row)
        for name, row in zip(multipoles.NAMES, multipoles.LEGENDRE, strict=True)
        if name in power
    )
    others = multipoles.LEGENDRE[rows] * (2 * np.array(multipoles.ORDERS)[rows, None] + 1)
    return 2 * np.einsum("sm,bm,tm->bst", multipoles.PROJECTION[rows], along_mu**2, others)


def _gaussian(data: SpectrumData, fitted: list[str], power: Mapping[str, np.ndarray]) -> np.ndarray:
    assert data.bins
    if fitted == ["ratio"]:
        return (2 * _of_residual(data, power) / data.bins.modes)[:, None, None]
    if data.has_multipoles:
        return _of_multipoles(fitted, power) / data.bins.modes[:, None, None]
    total = {name: np.abs(values) for name, values in power.items()}
    if "gm" in fitted and "gg" in fitted:
        poisson = data.spectra["gg"].poisson
        if "mm" not in fitted:
            # The errors rest on P_gg - P_gm^2 / P_mm, which the fit hardly constrains. It is taken to be Poisson's,
            # unless that would put P_mm far above the model's.
            clustered = np.maximum(total["gg"] - poisson, total["gm"] ** 2 / (_MOST_MATTER * total["mm"]))
            total["mm"] = total["gm"] ** 2 / clustered
        # A truncated series does not keep the correlation of galaxies and matter below 1 by itself.
        own = np.minimum(_LEAST_NOISE * poisson, total["gg"] / 2)
        total["mm"] = np.maximum(total["mm"], total["gm"] ** 2 / (total["gg"] - own))
    elif "gm" in fitted:
        total["gg"] = total["gm"] ** 2 / total["mm"] + data.spectra["gm"].poisson
    return gaussian_covariance(fitted, total, data.bins.modes)


def rough_power(data: SpectrumData) -> dict[str, np.ndarray]:
    """What stands in for the model before the first fit: the data, kept away from zero."""
    sizes = {name: np.abs(spectrum.power) for name, spectrum in data.spectra.items()}
    power = {name: np.maximum(size, 0.03 * np.median(size) or 1.0) for name, size in sizes.items()}
    if data.has_multipoles:
        return {name: spectrum.power for name, spectrum in data.spectra.items()} | {"P0": power["P0"]}
    if data.bispectrum:
        power["in triangles"] = np.interp(data.bispectrum.bins.mean_k, data.k, power["gg"])
    if "gg" in power:
        power |= {"ratio": power["gg"], "noise": np.full(len(data.k), data.spectra["gg"].poisson)}
    if "gm" in power and "mm" not in power:
        power["mm"] = 2 * power["gm"] ** 2 / power["gg"] if "gg" in power else power["gm"]
    return power


def errors_of(data: SpectrumData, fitted: list[str], power: Mapping[str, np.ndarray]) -> Errors:
    """For the `fitted` spectra of used `data`. `power` holds the model's spectra, with their shot noise."""
    if triangles := "B" in fitted and data.bispectrum:
        variance = gaussian_variance(
            triangles.bins.box, triangles.indices, triangles.triangles, power["in triangles"][triangles.indices]
        )
        return replace(errors_of(data, fitted[:-1], power), tail=np.sqrt(data.eta * variance))
    measured = [data.spectra["gg" if name == "ratio" else name] for name in fitted]
    poisson = [
        0.0 if name in ("gm", "P2", "P4") else spectrum.poisson for name, spectrum in zip(fitted, measured, strict=True)
    ]
    theory = ((data.theory_error or 0) * (np.array([power[name] for name in fitted]) - np.array(poisson)[:, None])) ** 2
    if data.covariance is not None:
        hartlap = 1.0
        if data.mocks and data.mock_correction == "hartlap":
            hartlap = (data.mocks - len(data.covariance) - 2) / (data.mocks - 1)
        return Errors(data.eta / hartlap * data.covariance + np.diag(theory.ravel()))
    within_bins = _gaussian(data, fitted, power) if data.is_gaussian else measured[0].sigma[:, None, None] ** 2
    return Errors(data.eta * within_bins + theory.T[:, :, None] * np.eye(len(fitted)))
