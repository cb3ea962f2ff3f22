"""The hybrid model's spectra as two polynomials: one gives the amplitude sigma12(z), and one the spectra from that.

The second is tabulated in Mpc and against k times the sound horizon, so h does not enter it and the wiggles stay in
place. It holds ln(P_11 / sigma12^2), and the other spectra over P_11, as a few principal components.
"""

import functools
import io
import itertools
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from urfeld.cosmology.interpolant import Ranges, log_stretch, neutrino_coordinate
from urfeld.cosmology.parameters import EV_PER_OMEGA_NU, Cosmology
from urfeld.errors import InputError
from urfeld.interpolation.local import at_places, interpolation_matrix, lagrange_weights
from urfeld.interpolation.polynomial import Polynomial
from urfeld.spectrum.hybrid.basis import TERMS, in_hubble_units
from urfeld.store.cache import DAMAGE

FORMAT = "urfeld-hybrid/1"
FIXED = {"w0": (-1.0, -1.0), "wa": (0.0, 0.0), "bao_scale": (1.0, 1.0), "N_eff": (3.04, 3.05), "T_cmb": (2.725, 2.726)}
K_MIN, OVERREACH = 1e-4, 1.05  # h/Mpc; and how far past k_max a fit's nodes may lie
LOG_STRETCH = log_stretch({"h": 1.0, "omega_c": 0.12, "omega_b": 0.022}, np)

_BUNDLED = Path(__file__).with_name("emulator.npz")
_KNEE = 0.4  # the amplitude at which the spectra stop following its square


def level(amplitude: Any) -> Any:
    """The function of the amplitude in which the spectra are interpolated."""
    return np.log1p((amplitude / _KNEE) ** 2)


def amplitude_at(levels: Any) -> Any:
    return _KNEE * np.sqrt(np.expm1(levels))


def place(k: Any) -> Any:
    """Of k [1/Mpc] among the table's rows, which have eight to a wiggle."""
    return np.log(k) / 0.35 + 57 * np.arctan(k / 0.3)


def shape_coordinates(values: Mapping[str, Any]) -> list[Any]:
    """The axes that both polynomials begin with."""
    omega_c, m_nu = np.log(values["omega_c"]), neutrino_coordinate(values["m_nu"], np)
    return [omega_c, values["omega_b"], values["n_s"], m_nu, np.log1p(values["redshift"])]


def emptiness(values: Mapping[str, Any]) -> Any:
    """-ln Omega_m(z)."""
    matter = values["omega_c"] + values["omega_b"] + values["m_nu"] / EV_PER_OMEGA_NU
    return np.log1p((values["h"] ** 2 / matter - 1) / (1 + values["redshift"]) ** 3)


class HeldOut(NamedTuple):
    """Snapshots that the training did not use, in a `box` [Mpc]: `spectra` (snapshots, TERMS, bins), also in Mpc.

    `values` has a column for each of the ranges. The bins are one fundamental wide.
    """

    values: np.ndarray
    spectra: np.ndarray
    box: Any


class Uncertainty(NamedTuple):
    """`rows` (rows, levels, TERMS, k) are errors over P_11, whose squares sum to the covariance of the training runs.

    `scatter` is the rms error of P_gg in the `HeldOut` snapshots, for each unit of sigma12.
    """

    k: np.ndarray
    levels: np.ndarray
    rows: np.ndarray
    scatter: Any


@dataclass(frozen=True, eq=False)
class HybridEmulator:
    """The 15 spectra P_ij of the hybrid model (Pezzotta et al. 2024, Eq. 40). See `terms` and `hybrid_emulator`.

    It is valid within `ranges`, and up to `k_max` [h/Mpc]. `first_row` is the `place` of the table's first row.
    """

    ranges: dict[str, tuple[float, float]]
    k_max: float
    amplitude: Polynomial
    series: Polynomial
    components: np.ndarray
    first_row: int
    uncertainty: Uncertainty
    held_out: HeldOut

    def _require(self, name: str, values: Any, remedy: str) -> None:
        low, high = self.ranges.get(name) or FIXED[name]
        least, most = (values, values) if isinstance(values, float) else (np.min(values), np.max(values))
        if not low - 1e-9 * abs(low) <= least <= most <= high + 1e-9 * abs(high):
            raise InputError(
                f"{name} = {least if not least >= low else most:.4g} is outside the hybrid emulator's range, "
                f"{f'{low:g} to {high:g}' if low < high else f'which is {low:g} alone'}. {remedy}, or "
                f"{'use the Eulerian model' if name in FIXED else 'train one for other ranges with `urfeld train`'}."
            )

    def _amplitudes(self, values: Mapping[str, Any]) -> tuple[list[Any], np.ndarray, np.ndarray]:
        """The `shape_coordinates`, sigma12(z) and sigma8 today."""
        coordinates = shape_coordinates(values)
        sigma12, sigma8 = np.exp(self.amplitude(np.array([*coordinates, np.log(values["h"])]).reshape(6, -1).T)).T
        scale = values["sigma8"] / sigma8 if values.get("A_s") is None else np.sqrt(values["A_s"] / 1e-9)
        return coordinates, scale * sigma12, scale * sigma8

    def require_wavenumbers(self, k: np.ndarray, reach: float = 1.0) -> None:
        if k.ndim != 1 or not len(k) or not K_MIN * 0.999 <= k.min() <= k.max() <= self.k_max * reach * (1 + 1e-9):
            raise InputError(
                f"k reaches outside the hybrid emulator's range, {K_MIN:g} to {self.k_max:g} h/Mpc. Keep within it."
            )

    def require_priors(self, cosmology: Cosmology, redshift: float, priors: Ranges) -> None:
        """Refuse a box of cosmologies that reaches outside the ranges, also in its sigma8."""
        corners = np.array(list(itertools.product(*priors.values())))
        values = self.batch(cosmology, redshift, priors, corners)
        for name in (*FIXED, *(name for name in self.ranges if name != "sigma8")):
            self._require(name, values[name], "Narrow its prior" if name in priors else "Change it")
        remedy = f"Narrow the priors on {', '.join(priors)}" if priors else "Change the amplitude"
        self._require("sigma8", self._amplitudes(values)[2], remedy)

    @staticmethod
    def batch(cosmology: Cosmology, redshift: float, names: Any, points: np.ndarray) -> dict[str, Any]:
        """Every parameter of the cosmologies that have the parameters `names` at `points` (n, names)."""
        given = vars(cosmology) | {"redshift": redshift}
        fixed = {name: np.full(len(points), value) for name, value in given.items() if value is not None}
        return fixed | dict(zip(names, points.T, strict=True))

    def _table(self, values: Mapping[str, Any], coordinates: list[Any], amplitude: np.ndarray, k: Any) -> np.ndarray:
        points = np.empty((len(amplitude), 7))
        points[:, :5], points[:, 5], points[:, 6] = np.array(coordinates).T, level(amplitude), emptiness(values)
        rows = (self.series(points) @ self.components).reshape(len(points), -1, len(TERMS))
        places = place(np.exp(log_stretch(values, np) - LOG_STRETCH).reshape(-1, 1) * k) - self.first_row
        units = in_hubble_units(values["h"]) * amplitude[:, None, None] ** 2
        table = at_places(rows, places, 6).swapaxes(1, 2)
        matter = np.exp(table[:, :1])
        table[:, 0] = 1
        return np.multiply(table, matter, order="C") * units

    def table(self, values: Mapping[str, Any], k: np.ndarray) -> np.ndarray:
        """(n, TERMS, k) for a `batch` that the caller has checked."""
        return self._table(values, *self._amplitudes(values)[:2], k)

    def terms(self, cosmology: Cosmology, redshift: float, k: Any) -> dict[str, np.ndarray]:
        """The 15 spectra at `k` [h/Mpc], in (Mpc/h)^3 times (h/Mpc)^2 for each Laplacian, without any noise."""
        values, k = vars(cosmology) | {"redshift": float(redshift)}, np.atleast_1d(np.asarray(k, float))
        self.require_wavenumbers(k)
        for name, (low, high) in (FIXED | self.ranges).items():
            if name != "sigma8" and not low <= values[name] <= high:
                self._require(name, values[name], "Change it")
        coordinates, amplitude, sigma8 = self._amplitudes(values)
        self._require("sigma8", float(sigma8[0]), "Change the amplitude")
        return dict(zip(TERMS, self._table(values, coordinates, amplitude, k)[0], strict=True))

    def scatter(self, values: Mapping[str, Any]) -> float:
        """The rms error of P_gg that the held-out runs imply, for a `batch` of one."""
        return float(self.uncertainty.scatter * self._amplitudes(values)[1][0])

    def errors(self, values: Mapping[str, Any], k: np.ndarray) -> np.ndarray:
        """(rows, TERMS, k) for a `batch` of one. Combined as the terms are, their squares sum to the covariance."""
        known, h, table = self.uncertainty, float(values["h"][0]), self.table(values, k)[0]
        amplitude = float(self._amplitudes(values)[1][0])
        rows = np.tensordot(lagrange_weights(known.levels - level(amplitude)), known.rows, (0, 1))
        rows = rows @ interpolation_matrix(np.log(known.k), np.log(k * h), 4).toarray().T
        # The error found in the held-out runs is taken to be alike over about half a wiggle.
        bumps = np.exp(-(((k - np.arange(0, k.max() + 0.05, 0.025)[:, None]) / 0.025) ** 2) / 2)
        of_checks = self.scatter(values) * (bumps / np.linalg.norm(bumps, axis=0))[:, None] * table
        return np.concatenate([rows * table[0] * in_hubble_units(h) / h**3, of_checks])

    def to_bytes(self) -> bytes:
        arrays = self.amplitude.arrays("amplitude") | self.series.arrays("series") | {"components": self.components}
        for group in ("uncertainty", "held_out"):
            arrays |= {f"{group}_{name}": part for name, part in getattr(self, group)._asdict().items()}
        facts = json.dumps({"ranges": self.ranges, "k_max": self.k_max, "first_row": self.first_row})
        np.savez_compressed(content := io.BytesIO(), allow_pickle=False, format=FORMAT, facts=facts, **arrays)
        return content.getvalue()


def _read(path: Path) -> HybridEmulator:
    try:
        with path.open("rb") as stream, np.load(stream, allow_pickle=False) as stored:
            arrays = dict(stored)
        if (found := str(arrays["format"])) != FORMAT:
            raise InputError(f"its format is {found!r}, not '{FORMAT}'; if a later urfeld wrote it, upgrade")
        facts = json.loads(str(arrays["facts"]))
        return HybridEmulator(
            {name: (low, high) for name, (low, high) in facts["ranges"].items()},
            facts["k_max"],
            Polynomial.from_arrays(arrays, "amplitude"),
            Polynomial.from_arrays(arrays, "series"),
            arrays["components"],
            facts["first_row"],
            Uncertainty(*(arrays[f"uncertainty_{name}"] for name in Uncertainty._fields)),
            HeldOut(*(arrays[f"held_out_{name}"] for name in HeldOut._fields)),
        )
    except (*DAMAGE, KeyError, TypeError) as error:
        raise InputError(
            f"{path} cannot be read ({error}). Give the emulator.npz that `urfeld train` wrote."
        ) from error


@functools.cache
def _bundled() -> HybridEmulator:
    return _read(_BUNDLED)


def hybrid_emulator(file: str | Path | None = None) -> HybridEmulator:
    """The `HybridEmulator` that comes with urfeld, or the one in a `file` that `urfeld train` wrote."""
    return _read(Path(file)) if file else _bundled()
