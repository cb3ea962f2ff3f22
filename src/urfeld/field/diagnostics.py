"""Whether the EFT likelihood holds for a fit: the expansion parameters, and the residual's statistics."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from urfeld.cosmology.linear import LinearPower
from urfeld.mesh.grid import fft_friendly
from urfeld.mesh.modes import ModeSet, band_means
from urfeld.mesh.spectra import field_from_values

_SEARCHED_K = np.geomspace(0.01, 100, 1000)


def nonlinear_scale(power: LinearPower) -> tuple[float, float]:
    """k_NL [h/Mpc], where Delta^2 reaches 1 (100 at most), and the slope n of P(k) over a factor 2 each way."""
    k_nl = float(np.interp(1.0, np.maximum.accumulate(power.dimensionless(_SEARCHED_K)), _SEARCHED_K))
    return k_nl, float(np.log(power(2 * k_nl) / power(k_nl / 2)) / np.log(4))


def higher_order_template(k: np.ndarray, k_max: float, power: LinearPower) -> np.ndarray:
    """The two-loop scaling P(k) (k / k_NL)^(2 (3 + n)) of Sect. 4.4, for App. D's variance; 1 at k_max."""
    return power(k) / power(k_max) * (k / k_max) ** (2 * (3 + nonlinear_scale(power)[1]))


def validity_numbers(
    power: LinearPower, cutoff: float, k_max: float, radius: float, b1: float, noise_k2: float
) -> dict[str, float]:
    """Eq. 4.14's three ratios of next-to-leading to leading order, and Eq. 5.6's bound. All should be below 1.

    `power` is at the tracers' redshift, `radius` is their Lagrangian radius, and `noise_k2` is box^3 V2,
    all of which is put down to the 2 b1 V2_hm of Eq. 3.10.
    """
    k_nl, slope = nonlinear_scale(power)
    r_star = max(radius, 1 / k_nl)
    return {
        "k_nl": k_nl,
        "r_star": r_star,
        "derivative": (cutoff * r_star) ** 2,
        "loop": (cutoff / k_nl) ** (3 + slope),
        "noise": float(cutoff**2 * abs(noise_k2 / (2 * b1)) / power(cutoff)),
        "non_gaussian": float(abs(b1) * power.dimensionless(k_max) / 3),  # b1 k^3 P / (6 pi^2)
    }


def edgeworth_term(residual: np.ndarray, density: np.ndarray, variance: np.ndarray, modes: ModeSet) -> dict[str, float]:
    """The last line of Eq. 5.2 for O = delta, with a constant noise bispectrum measured from the residual.

    A sum over closed triangles of three fields' modes is the mean of their product in real space.
    `term` is that line as printed. The slope in b1 of the Edgeworth form, bispectrum <u^3> / 6, is half of it, and
    `b1_shift` is that half over the sum of |delta|^2 / sigma^2 that multiplies b1 there.
    """
    n = fft_friendly(3 * modes.reach)
    u, w, delta = (
        field_from_values(values, modes, n) for values in (residual / variance, 1 / variance, density / variance)
    )
    triangles = np.mean(w * w * w)
    bispectrum = np.mean(u * u * u) / triangles
    term = bispectrum * np.mean(u * u * delta)
    return {
        "bispectrum": float(bispectrum * modes.box**6),
        "bispectrum_sigma": float(np.sqrt(6 / triangles) * modes.box**6),
        "term": float(term),
        "b1_shift": float(term / 2 / (2 * np.sum(abs(density) ** 2 / variance))),
    }


@dataclass(frozen=True, eq=False)
class ResidualPower:
    """Binned power [(Mpc/h)^3] of the tracers and of the residual, beside the fitted variance."""

    k: np.ndarray
    modes: np.ndarray
    tracers: np.ndarray
    residual: np.ndarray
    fitted: np.ndarray
    p_value: float
    """The chance of a residual power this far from the fitted variance."""


def residual_power(
    data: np.ndarray, residual: np.ndarray, variance: np.ndarray, modes: ModeSet, noise_parameters: int
) -> ResidualPower:
    bins = min(20, max(2, modes.reach // 2))
    counts, (k, *spectra) = band_means(modes.k, [modes.k, abs(data) ** 2, abs(residual) ** 2, variance], bins)
    tracers, left, fitted = np.array(spectra) * modes.box**3
    deviance = 2 * counts @ (left / fitted - 1 - np.log(left / fitted))
    return ResidualPower(
        k, 2 * counts, tracers, left, fitted, float(chdtrc(max(len(k) - noise_parameters, 1), deviance))
    )
