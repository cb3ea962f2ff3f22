"""The amplitude of an initial field against the cosmology's spectrum, which turns alpha into sigma8."""

from dataclasses import dataclass

import numpy as np
from scipy.special import spherical_jn

from urfeld.cosmology.linear import LinearPower
from urfeld.errors import InputError
from urfeld.mesh.field import MeshField
from urfeld.mesh.modes import ModeSet, band_means

_SIGMA8_K = 0.3  # h/Mpc; nine tenths of sigma8^2 come from below it
_MOST_REACH = 64
_BANDS = 12
_NOTICED_TILT = 0.08  # in ln(power), over the compared modes
_REFUSED_TILT = 0.3  # in ln(power), up to the cutoff


@dataclass(frozen=True)
class Amplitude:
    """The rms of the initial field over the cosmology's. `tilted` if their spectra differ in shape too."""

    measured: float
    measured_sigma: float
    tilted: bool

    @property
    def is_rescaled(self) -> bool:
        """Whether sample variance, and 0.2 % between Boltzmann codes, cannot explain it."""
        return abs(self.measured - 1) > 4 * self.measured_sigma + 0.002

    @property
    def adopted(self) -> float:
        return self.measured if self.is_rescaled else 1.0


def compared_modes(field: MeshField, cutoff: float) -> ModeSet:
    """The modes that make sigma8, as far as the field holds them free of aliasing, and all within the cutoff."""
    grid = field.grid
    return ModeSet(field.box, max(cutoff, min(_SIGMA8_K, 0.75 * grid.k_nyquist, _MOST_REACH * grid.k_fundamental)))


def _tilt(k: np.ndarray, ratios: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(a, b) of ln(ratio) = a + b (k / k_top)^2, the form that a window leaves, and their errors."""
    counts, (x, means) = band_means(k, [(k / k[-1]) ** 2, ratios], _BANDS)
    line, covariance = np.polyfit(x, np.log(means) + 0.5 / counts, 1, w=np.sqrt(counts), cov="unscaled")
    return line[::-1], np.sqrt(np.diag(covariance))[::-1]


def measure_amplitude(
    linear: np.ndarray, modes: ModeSet, cutoff: float, power: LinearPower, name: str, *, is_own_spectrum: bool
) -> Amplitude:
    """Compare the `modes` of an initial field with `power`, and refuse one that cannot be a linear density.

    `is_own_spectrum` says that the user gave `power` as this field's, so that its shape must agree.
    """
    expected = power(modes.k)
    ratios = abs(linear) ** 2 * modes.box**3 / expected
    empty = np.flatnonzero(ratios <= 1e-9 * ratios.mean())
    held = empty[1] if len(empty) > 1 else modes.size  # the field may have been filtered; one can be chance
    if held < ModeSet(modes.box, cutoff).size:
        raise InputError(
            f"{name} holds no power above k = {modes.k[max(empty[0] - 1, 0)]:.3g} h/Mpc, which is below the cutoff "
            f"{cutoff:g}. Lower the cutoff, or supply the unfiltered field."
        )
    k, ratios = modes.k[:held], ratios[:held]
    (offset, tilt), (offset_sigma, tilt_sigma) = _tilt(k, ratios)
    tilted = bool(abs(tilt) > max(_NOTICED_TILT, 5 * tilt_sigma))
    if tilted and (is_own_spectrum or abs(tilt) * (cutoff / k[-1]) ** 2 > _REFUSED_TILT):
        raise InputError(
            f"the power of {name} has another shape than the linear spectrum: their ratio goes from "
            f"{np.exp(offset):.3g} at low k to {np.exp(offset + tilt):.3g} at k = {k[-1]:.2g} h/Mpc. Supply the linear "
            "density (not white noise or a potential), and set initial.window if it has one. Check the box size and "
            "the cosmology, and that a tabulated spectrum is linear and in units of h."
        )
    if tilted:  # a window leaves the largest scales alone; the line is only near its true form
        log_power, log_sigma = offset, np.hypot(offset_sigma, 0.05 * tilt)
    else:  # each mode counts as much as it adds to sigma8^2
        weights = expected[:held] * (spherical_jn(1, 8 * k) / k) ** 2
        log_power, log_sigma = np.log(np.average(ratios, weights=weights)), np.linalg.norm(weights) / weights.sum()
    measured = float(np.exp(log_power / 2))
    if not 1 / 3 < measured < 3:
        raise InputError(
            f"{name} has {measured:.3g} times the amplitude of the cosmology's linear density. If it is scaled "
            "to another time than z = 0, give that as initial.redshift; otherwise check its normalisation."
        )
    return Amplitude(measured, measured * float(log_sigma) / 2, tilted)
