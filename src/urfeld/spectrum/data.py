"""Measured spectra as a user describes them, and which descriptions are consistent. `cuts` takes their rows."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from urfeld.cosmology.parameters import Cosmology
from urfeld.errors import InputError, require_choice, require_positive
from urfeld.measure.bins import Bins
from urfeld.measure.triangles import Bispectrum
from urfeld.spectrum.cuts import (
    Window,
    bins_of_rows,
    cut_bispectrum,
    cut_covariance,
    cut_values,
    cut_window,
    rows_within,
)
from urfeld.spectrum.models import SPECTRA
from urfeld.spectrum.multipoles import NAMES as MULTIPOLES

_SHOT_NOISE = ("included", "subtracted", "neglected")
_NOISELESS = ("gm", "P2", "P4")
_DENSITIES = (1e-9, 1e6)  # (h/Mpc)^3


@dataclass(frozen=True, eq=False)
class Spectrum:
    """One measured spectrum [(Mpc/h)^3], with its errors `sigma` if they are known.

    `nbar` [(h/Mpc)^3] is the galaxies' number density for "gg" and "gm", and the particles' for "mm". `shot_noise`
    says whether its 1 / nbar is "included" in `power` or was "subtracted"; for matter it may be "neglected".
    """

    power: Any
    _: KW_ONLY
    nbar: float | None = None
    shot_noise: str | None = None
    sigma: Any = None

    @property
    def poisson(self) -> float:
        return 1 / self.nbar if self.nbar else 0.0


def _require_noise(name: str, spectrum: Spectrum) -> None:
    if name not in _NOISELESS and spectrum.shot_noise is None:
        choices = "'included', 'subtracted' or 'neglected'" if name == "mm" else "'included' or 'subtracted'"
        raise InputError(f"shot_noise is missing for P_{name}, and is never guessed. Say whether it is {choices}.")
    if spectrum.shot_noise is not None:
        require_choice(f"shot_noise of P_{name}", spectrum.shot_noise, _SHOT_NOISE[: 2 if name in ("gg", "P0") else 3])
    if spectrum.nbar is None and name not in MULTIPOLES[1:] and (name != "mm" or spectrum.shot_noise == "included"):
        raise InputError(f"nbar is missing for P_{name}, and is never guessed. Give the number density in (h/Mpc)^3.")
    if spectrum.nbar is not None and not _DENSITIES[0] <= spectrum.nbar <= (_DENSITIES[1] if name == "mm" else 10):
        raise InputError(f"nbar of P_{name} is {spectrum.nbar:g}. Give the number density in (h/Mpc)^3, such as 1e-3.")


def _cut_spectrum(name: str, spectrum: Spectrum, k: np.ndarray, rows: np.ndarray) -> Spectrum:
    restored = spectrum.poisson if spectrum.shot_noise == "subtracted" and name not in _NOISELESS else 0.0
    power = cut_values(spectrum.power, f"P_{name}", k, rows) + restored
    sigma = None if spectrum.sigma is None else cut_values(spectrum.sigma, "sigma", k, rows, positive=True)
    if spectrum.shot_noise == "neglected" and name == "mm":
        return Spectrum(power, shot_noise="neglected", sigma=sigma)
    return Spectrum(power, nbar=spectrum.nbar, shot_noise="included" if spectrum.nbar else "neglected", sigma=sigma)


@dataclass(frozen=True, eq=False, kw_only=True)
class SpectrumData:
    """The data of a fit, at one `redshift`.

    `spectra` maps any of "gg", "gm" and "mm" to its values at `k` [h/Mpc], in a periodic `box` [Mpc/h].
    In redshift space it maps "P0", "P2" and "P4" instead.

    A row is used if `k_min` <= k <= `k_max` and it is not `empty`. Without `bins`, those one fundamental wide are
    recognised from k. The model is averaged over each bin's modes unless `bin_average` is false.

    The errors are the spectra's `sigma`, or a `covariance` in the order gg, gm, mm, or else Gaussian. A covariance
    from a number of `mocks` gets the `mock_correction` "sellentin-heavens" or "hartlap". All errors are scaled from
    the box to a `volume` [(Mpc/h)^3] if one is given. `theory_error` is a fraction of the signal, added in quadrature.
    By default the hybrid model has its emulator's error covariance instead, and the others have none.

    For multipoles, `layout` must name the blocks of a `covariance` and of a `window`'s rows, in their order. Distances
    were computed in the `fiducial` cosmology, by default that of the fit; `alcock_paczynski` corrects for it.
    A `bispectrum` is fitted beside P_gg, with Gaussian errors, where its longest side is within `bispectrum_k_max`.
    """

    k: Any
    spectra: Mapping[str, Spectrum]
    redshift: float
    k_max: float
    k_min: float = 0.0
    empty: Any = False
    box: float | None = None
    bins: Bins | None = None
    bin_average: bool = True
    covariance: Any = None
    mocks: int | None = None
    mock_correction: str = "sellentin-heavens"
    volume: float | None = None
    theory_error: float | None = None
    layout: tuple[str, ...] | None = None
    window: Window | None = None
    fiducial: Cosmology | None = None
    alcock_paczynski: bool = True
    bispectrum: Bispectrum | None = None
    bispectrum_k_max: float | None = None

    @property
    def has_multipoles(self) -> bool:
        return any(name in MULTIPOLES for name in self.spectra)

    @property
    def is_gaussian(self) -> bool:
        return self.covariance is None and all(spectrum.sigma is None for spectrum in self.spectra.values())

    @property
    def eta(self) -> float:
        """The box's volume over the one wanted, which multiplies the covariance (Pezzotta et al. 2024, Eqs. 4-5)."""
        return self.box**3 / self.volume if self.box and self.volume else 1.0

    @property
    def names(self) -> list[str]:
        return [*self.spectra, *["B"] * bool(self.bispectrum)]

    def values(self, name: str) -> np.ndarray:
        """Of one of the `names`. The ratio model fits P_gg."""
        if name == "B" and self.bispectrum:
            return self.bispectrum.bispectrum
        return self.spectra["gg" if name == "ratio" else name].power

    def used(self) -> SpectrumData:
        """The rows within the cuts, checked, with the shot noise included and the bins known where they are needed."""
        self._check_settings()
        k = np.asarray(self.k, float)
        rows = rows_within(k, self.k_min, self.k_max, np.asarray(self.empty))
        names = [name for name in (*SPECTRA, *MULTIPOLES) if name in self.spectra]
        spectra = {name: _cut_spectrum(name, self.spectra[name], k, rows) for name in names}
        box = self.bins.box if self.bins else self.box
        layout = self.layout or tuple(names)
        covariance = None if self.covariance is None else cut_covariance(self.covariance, layout, names, len(k), rows)
        window = self.window and cut_window(self.window, layout, names, len(k), rows)
        if self.mocks is not None and self.mocks <= len(rows) * len(names) + 2:
            raise InputError(
                f"{self.mocks} mocks cannot give the inverse covariance of {len(rows) * len(names)} values. Use more "
                "mocks than values, or lower k_max."
            )
        needs_bins = not self.window and (self.bin_average or self.is_gaussian)
        bins = bins_of_rows(self.bins, k, rows, box) if self.bins or needs_bins else None
        return replace(
            self, k=k[rows], empty=False, spectra=spectra, box=box, bins=bins, covariance=covariance, window=window,
            layout=self.layout and tuple(names), bispectrum=self._cut_bispectrum(box),
        )  # fmt: skip

    def _cut_bispectrum(self, box: float | None) -> Bispectrum | None:
        if not (measured := self.bispectrum):
            return None
        if list(self.spectra) != ["gg"] or self.bispectrum_k_max is None or self.mocks:
            raise InputError(
                "a bispectrum is fitted beside the real-space P_gg alone, whose errors are not from mocks, and needs "
                "its own k_max."
            )
        return cut_bispectrum(measured, box, self.k_min, self.bispectrum_k_max)

    def _check_layout(self) -> None:
        if self.has_multipoles and ("P0" not in self.spectra or self.spectra.keys() - set(MULTIPOLES)):
            raise InputError(
                "the multipoles need P0, and cannot be fitted with real-space spectra. Choose among P0, P2, P4."
            )
        if not self.has_multipoles and (self.window or self.fiducial):
            raise InputError("a window or a fiducial cosmology is given, but no multipoles. Remove it.")
        if self.window and self.is_gaussian:
            raise InputError("the Gaussian errors are those of a periodic box. With a window, give the covariance.")
        if self.layout is None and self.has_multipoles and (self.covariance is not None or self.window):
            raise InputError(
                "layout is missing, and is never guessed. Name the blocks of the covariance in their order, as in "
                'layout = ["P0", "P2"] for all bins of P0 and then all of P2.'
            )
        for name in self.layout or ():
            require_choice("block of the layout", name, (*SPECTRA, *MULTIPOLES))
        if self.layout and (len(set(self.layout)) < len(self.layout) or self.spectra.keys() - set(self.layout)):
            raise InputError(f"the layout is {list(self.layout)}. It must name each of {', '.join(self.spectra)} once.")

    def _check_settings(self) -> None:
        if not self.spectra:
            raise InputError(f"there is no spectrum to fit. Give one of {', '.join(SPECTRA)}.")
        for name, spectrum in self.spectra.items():
            require_choice("spectrum", name, (*SPECTRA, *MULTIPOLES))
            _require_noise(name, spectrum)
        self._check_layout()
        if len({spectrum.nbar for name, spectrum in self.spectra.items() if "g" in name}) > 1:
            raise InputError("P_gg and P_gm have different nbar. Give both the galaxies' number density.")
        require_choice("mock_correction", self.mock_correction, ("sellentin-heavens", "hartlap"))
        with_sigma = [spectrum.sigma is not None for spectrum in self.spectra.values()]
        if any(with_sigma) and (self.covariance is not None or len(with_sigma) > 1):
            raise InputError(
                "sigma is given beside a covariance or a second spectrum. Give sigma for one spectrum alone; for "
                "several, give their joint covariance, or no errors for the Gaussian one."
            )
        if self.mocks is not None and self.covariance is None:
            raise InputError("mocks is given without the covariance that they estimate. Add it, or remove mocks.")
        if self.mocks is None and self.mock_correction == "hartlap":
            raise InputError("the Hartlap correction needs the number of mocks. Add mocks, or remove mock_correction.")
        if not 0 <= (self.theory_error or 0) < 1:
            raise InputError(f"theory_error is {self.theory_error:g}. Give a fraction, such as 0.005 for 0.5 %.")
        if self.box is not None:
            require_positive("the box size", self.box)
            if self.bins and not math.isclose(self.bins.box, self.box):
                raise InputError(f"the box is {self.box:g} and that of the bins {self.bins.box:g}. Make them agree.")
        if self.volume is not None and not (self.volume >= 1e4 and (self.box or self.bins)):
            raise InputError(
                f"volume = {self.volume:g} needs the box beside it, and is in (Mpc/h)^3: write 1 (Gpc/h)^3 as 1e9."
            )
