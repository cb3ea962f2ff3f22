"""The one-loop spectrum in redshift space, as its multipoles 0, 2 and 4.

With x = f mu^2 and Z1 = b1 + x, the second-order kernel is that of real space with other coefficients,

    Z2 = Z1 (1 + x) F2 + [bG2 + 2 x (1 - Z1) / 7 + f x (1 + mu^2) / 4] S + b2 / 2 + what depends on the azimuth,

and the last part adds one integral, `transverse`. The third-order kernel adds none. So each term is a sum of the
real-space loops, with polynomials in f and mu, and at f = 0 it is the real-space term.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from urfeld.interpolation.local import at_places
from urfeld.spectrum.fftlog import loop_integrals, places_of
from urfeld.spectrum.resummation import damping_weights, leading_terms

ORDERS = (0, 2, 4)
NAMES = tuple(f"P{order}" for order in ORDERS)
_FACTORS = ("", "b1", "b2", "bG2", "bGamma3")
_PAIRS = [(i, j) for j in range(5) for i in range(min(j + 1, 2 if j == 4 else 5))]
TERMS = (*(_FACTORS[i] + _FACTORS[j] or "1" for i, j in _PAIRS), "c0", "c2", "c4")
PRIMORDIAL_TERMS = ("phi", "b1_phi", "phi_phi")

MU, _WEIGHTS = (part[6:] for part in np.polynomial.legendre.leggauss(12))
LEGENDRE = np.array([np.polynomial.Legendre.basis(order)(MU) for order in ORDERS])
PROJECTION = LEGENDRE * _WEIGHTS * (2 * np.array(ORDERS)[:, None] + 1)
"""From a function at `MU` to its multipoles."""


def coefficients(values: Mapping[str, Any]) -> dict[str, Any]:
    """What multiplies each term. "noise", "noise_k2" and "noise_k2mu2" are 1, k^2 and k^2 mu^2 over nbar."""
    factors = [1.0, *(values[name] for name in _FACTORS[1:])]
    found = dict(
        zip(TERMS, [*(factors[i] * factors[j] for i, j in _PAIRS), *(values[c] for c in TERMS[-3:])], strict=True)
    )
    noise = {"noise": values["alphaP1"], "noise_k2": values["alphaP2"], "noise_k2mu2": values["alphaP3"]}
    return found | noise | {"poisson": 1.0}


def noise_terms(k: np.ndarray, nbar: float | None) -> dict[str, np.ndarray]:
    """Each is (3, k)."""
    isotropic, along = (np.array(row)[:, None] / (nbar or np.inf) for row in ((1, 0, 0), (1 / 3, 2 / 3, 0)))
    return {
        "poisson": isotropic + 0 * k,
        "noise": isotropic + 0 * k,
        "noise_k2": isotropic * k**2,
        "noise_k2mu2": along * k**2,
    }


def _weights(f: np.ndarray, mu2: np.ndarray) -> np.ndarray:
    """Of the tree spectrum and each of `_basis` in each bias term: (..., pairs, basis), for f and mu^2 (..., 1)."""
    (one, b1, b2, bG2, bGamma3), x = np.eye(len(_FACTORS)), f * mu2
    z1, across = b1 + x * one, f * x * (1 - mu2)
    of_f2, of_s = z1 * (1 + x), bG2 + 2 / 7 * x * (one - z1) + f * x * (1 + mu2) / 4 * one
    of_13 = z1 * (1 + 2 * x)
    of_gamma3 = bGamma3 + 2.5 * bG2 + x * (one - b1) / 3 + f * x * (9 + mu2) / 24 * one
    products = [
        (z1, z1), (of_f2, of_f2), (z1 * across, z1), (of_f2, b2), (of_f2, of_s), (b2, b2), (b2, of_s), (of_s, of_s),
        (z1, of_13), (z1, of_gamma3),
    ]  # fmt: skip
    first, second = np.transpose(_PAIRS)
    left, right = (np.stack([side + 0 * x for side in sides], axis=-1) for sides in zip(*products, strict=True))
    weights = left[..., first, :] * right[..., second, :] + left[..., second, :] * right[..., first, :]
    weights /= 1 + (first == second)[:, None]
    weights[..., 0, 7] += across[..., 0] ** 2 / 32  # the scatter of S's coefficient with the azimuth
    return weights


def _basis(power: np.ndarray) -> list[np.ndarray]:
    loops = loop_integrals(power, transverse=True)
    coupling = loops.b1bG2 - 2.5 * loops.b1bGamma3
    pairs = [loops.P22, loops.transverse, loops.b1b2, coupling, loops.b2b2, loops.b2bG2, loops.bG2bG2]
    return [*pairs, loops.P13, loops.b1bGamma3]


def multipole_terms(
    linear: np.ndarray,
    no_wiggle: np.ndarray,
    background: np.ndarray,
    k: np.ndarray,
    scheme: str,
    potential: np.ndarray | None = None,
) -> np.ndarray:
    """(n, terms, 3, k), from spectra (n, size) on `wavenumbers(size)`. The `potential`'s adds `PRIMORDIAL_TERMS`.

    `background` (n, 3) has f, and the true lengths over the assumed ones along and across the line of sight.
    The damping is k^2 [(1 + f (2 + f) mu^2) Sigma^2 + f^2 mu^2 (mu^2 - 1) dSigma^2] (Ivanov & Sibiryakov 2018).
    """
    (count, size), (f, along, across) = linear.shape, background.T[..., None, None]
    stretch = np.sqrt(MU[:, None] ** 2 / along**2 + (1 - MU[:, None] ** 2) / across**2)
    mu2, k_true = (MU[:, None] / along / stretch) ** 2, k * (stretch if np.any(along != across) else stretch[:, :1])
    looped = leading_terms(linear, no_wiggle)[0] if scheme == "inside" else linear
    smooth, whole = np.moveaxis(np.array([[no_wiggle, linear], *_basis(np.array([no_wiggle, looped]))]), 0, -1)
    primordial = [] if potential is None else [np.sqrt(linear * potential)[..., None], potential[..., None]]
    rows = at_places(np.concatenate([smooth, whole - smooth, *primordial], axis=-1), places_of(k_true, size))
    smooth, wiggles, of_potential = np.split(rows, [smooth.shape[-1], 2 * smooth.shape[-1]], axis=-1)

    sigma2, d_sigma2 = (no_wiggle @ damping_weights(size).T).T[..., None, None]
    exponent = k_true**2 * ((1 + f * (2 + f) * mu2) * sigma2 + f**2 * mu2 * (mu2 - 1) * d_sigma2)
    damping = np.exp(-exponent)
    leading = smooth[..., 0] + damping * wiggles[..., 0]
    of_loops = np.exp(k_true**2 * sigma2 - exponent) if scheme == "inside" else damping
    basis = smooth + of_loops[..., None] * wiggles
    basis[..., 0] = leading + exponent * damping * wiggles[..., 0]

    x, counterterm = f * mu2, -2 * k_true**2 * leading
    others = [counterterm, x * counterterm, x**2 * counterterm]
    if potential is not None:
        others += [2 * x * of_potential[..., 0], 2 * of_potential[..., 0] + 0 * x, of_potential[..., 1] + 0 * x]
    terms = np.concatenate([_weights(f, mu2) @ basis.swapaxes(-1, -2), np.stack(others, axis=2)], axis=2)
    projected = PROJECTION @ terms.reshape(count, len(MU), -1) / (along * across**2)
    return projected.reshape(count, len(ORDERS), -1, len(k)).swapaxes(1, 2)
