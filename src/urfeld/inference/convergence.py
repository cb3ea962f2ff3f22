"""Split R-hat and the effective size of Markov chains, on ranks (Vehtari et al. 2021).

Every function takes draws of shape (chains, draws, parameters), and gives a number for each parameter.
"""

import numpy as np
from scipy.special import ndtri


def _split_scores(draws: np.ndarray) -> np.ndarray:
    """The chains' halves, with each draw replaced by the normal quantile of its rank."""
    from scipy.stats import rankdata

    half = draws.shape[1] // 2
    halves = np.concatenate([draws[:, :half], draws[:, -half:]])
    ranks = rankdata(halves.reshape(-1, halves.shape[2]), axis=0)
    return ndtri((ranks - 3 / 8) / (len(ranks) + 1 / 4)).reshape(halves.shape)


def _variances(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The variance within a chain, and the estimate of the whole one."""
    within = np.maximum(scores.var(axis=1, ddof=1).mean(axis=0), 1e-12)
    return within, within * (1 - 1 / scores.shape[1]) + scores.mean(axis=1).var(axis=0, ddof=1)


def r_hat(draws: np.ndarray) -> np.ndarray:
    """The larger of those of the draws and of their distances from the median, which compares the widths."""
    folded = abs(draws - np.median(draws, axis=(0, 1)))
    within, whole = np.stack([_variances(_split_scores(values)) for values in (draws, folded)], 1)
    return np.sqrt(whole / within).max(axis=0)


def effective_draws(draws: np.ndarray) -> np.ndarray:
    """The bulk effective size, with Geyer's initial monotone sequence. Chains that disagree lower it."""
    scores = _split_scores(draws)
    chains, length = scores.shape[:2]
    within, whole = _variances(scores)
    spectra = abs(np.fft.rfft(scores - scores.mean(axis=1, keepdims=True), 2 * length, axis=1)) ** 2
    covariance = np.fft.irfft(spectra.mean(axis=0), axis=0)[: length // 2 * 2] / length
    correlation = 1 - (within - covariance) / whole
    correlation[0] = 1
    pairs = np.minimum.accumulate(np.maximum(correlation[::2] + correlation[1::2], 0), axis=0)
    return chains * length / np.maximum(2 * pairs.sum(axis=0) - 1, 1 / np.log10(chains * length))
