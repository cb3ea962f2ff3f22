"""The Gaussian covariance of power spectra that were measured in the same bins of one box. Needs no JAX."""

from collections.abc import Mapping, Sequence

import numpy as np


def gaussian_covariance(spectra: Sequence[str], power: Mapping[str, np.ndarray], modes: np.ndarray) -> np.ndarray:
    """Cov(P_ab, P_cd) = (P_ac P_bd + P_ad P_bc) / N in each bin: shape (bins, spectra, spectra).

    A spectrum is named by its two fields' letters, in alphabetical order. `power` includes the shot noise, and N
    counts k and -k. For one spectrum this is Eq. 3 of Pezzotta et al. (2024).
    """

    def of(first: str, second: str) -> np.ndarray:
        return power[min(first, second) + max(first, second)]

    rows = [[of(a, c) * of(b, d) + of(a, d) * of(b, c) for c, d in map(tuple, spectra)] for a, b in map(tuple, spectra)]
    return np.moveaxis(np.array(rows) / modes, -1, 0)
