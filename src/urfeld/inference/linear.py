"""Coefficients that enter a Gaussian likelihood linearly, solved in closed form, with NumPy or JAX."""

import math
from typing import Any, NamedTuple


class LinearSolution(NamedTuple):
    """The Gaussian conditional of the coefficients, and -chi^2 / 2 with them taken out in two ways."""

    mean: Any
    covariance: Any
    log_profile: Any
    """The maximum of -chi^2 / 2 - (b - prior mean)^2 / (2 prior sigma^2)."""
    log_marginal: Any
    """ln of the integral of exp(-chi^2 / 2) prior(b) db. A flat prior has density 1."""


def solve_linear(products: Any, prior_mean: Any, prior_sigma: Any) -> LinearSolution:
    """Solve for b in chi^2 = (d - b.T) C^-1 (d - b.T).

    `products` is X C^-1 X^T for the rows X = (T_1, ..., T_m, d). An infinite `prior_sigma` is a flat prior,
    and a zero one fixes the coefficient.
    """
    xp = products.__array_namespace__()
    fisher, source = products[:-1, :-1], products[:-1, -1]
    chi2 = products[-1, -1] - prior_mean @ (2 * source - fisher @ prior_mean)
    source = source - fisher @ prior_mean
    # b = prior_mean + scale * u, where u has a unit normal prior, or a flat one.
    flat = xp.isinf(prior_sigma)
    scale = xp.where(flat, 1.0, prior_sigma)
    precision = scale[:, None] * fisher * scale + xp.diag(xp.where(flat, 0.0, 1.0))
    norm = xp.sqrt(xp.diagonal(precision))
    balanced = precision / norm[:, None] / norm
    covariance = (scale / norm)[:, None] * xp.linalg.inv(balanced) * (scale / norm)
    step = scale / norm * xp.linalg.solve(balanced, scale / norm * source)
    log_profile = -0.5 * (chi2 - source @ step)
    log_volume = 0.5 * (math.log(2 * math.pi) * flat.sum() - xp.linalg.slogdet(balanced)[1]) - xp.log(norm).sum()
    return LinearSolution(prior_mean + step, covariance, log_profile, log_profile + log_volume)
