"""Draws of the linear parameters from their Gaussian conditional, cut by the priors' bounds.

They are drawn one after another, each within its bounds and the most constrained first (Geweke, Hajivassiliou and
Keane; Genz's ordering). No draw is rejected, and a weight makes the result exact even far out in a tail.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from urfeld.inference.problem import Problem

_FLAT_PRECISION = 0.4  # stands in for a flat prior, so that the Gaussian exists even where the data say nothing
MARGINAL_DRAWS = 32


class Conditional(NamedTuple):
    unit: np.ndarray
    chi2: np.ndarray
    log_weight: np.ndarray
    """The log of likelihood times prior over the draw's density. Its exponential averages to the marginal."""


def _gaussian(products: np.ndarray, weight: np.ndarray, precision: np.ndarray) -> tuple[np.ndarray, ...]:
    """The mean (m, n), covariance (m, m, n) and least value of weight chi^2 + precision . u^2, by sweeps."""
    matrix = products * weight + np.diag(np.r_[0, precision])[..., None]
    for pivot in range(1, len(matrix)):
        column, inverse = matrix[pivot].copy(), 1 / matrix[pivot, pivot]
        matrix -= column[:, None] * (column * inverse)
        matrix[pivot] = matrix[:, pivot] = column * inverse
        matrix[pivot, pivot] = -inverse
    return -matrix[0, 1:], -matrix[1:, 1:], matrix[0, 0]


def draw_linear(problem: Problem, products: np.ndarray, uniforms: np.ndarray) -> Conditional:
    """One draw for each of `problem.linear_products`, from `uniforms` (n, linear) in (0, 1)."""
    priors, products = problem.inner, np.ascontiguousarray(products.transpose(1, 2, 0))
    precision, each = np.maximum(priors.precision, _FLAT_PRECISION), np.arange(len(uniforms))
    mean, covariance, least = _gaussian(products, np.ones(1), precision)
    if problem.mocks:
        mean, covariance, _ = _gaussian(products, problem.curvature(least), precision)
    drawn, log_density = np.zeros(mean.shape, bool), np.zeros(len(each))
    for uniform in uniforms.T:
        sigmas = np.sqrt(np.where(drawn, 1.0, np.einsum("iin->in", covariance)))
        below, above = (priors.low[:, None] - mean) / sigmas, (priors.high[:, None] - mean) / sigmas
        pivot = np.where(drawn, -np.inf, np.maximum(np.maximum(below, -above), -1e30)).argmax(axis=0)
        low, high, sigma = below[pivot, each], above[pivot, each], sigmas[pivot, each]
        sign = np.where(low > -high, -1.0, 1.0)  # work in the lower tail, where the probabilities keep their digits
        log_top = log_ndtr(np.maximum(sign * low, sign * high))
        share = -np.expm1(log_ndtr(np.minimum(sign * low, sign * high)) - log_top)
        score = sign * ndtri_exp(log_top + np.log1p(-share * np.where(sign > 0, 1 - uniform, uniform)))
        log_density -= score**2 / 2 + np.log(math.sqrt(2 * math.pi) * sigma * share) + log_top
        column = np.where(drawn, 0.0, covariance[:, pivot, each]) / sigma
        mean, covariance = mean + column * score, covariance - column[:, None] * column
        drawn[pivot, each] = True
    unit = np.clip(mean.T, priors.low, priors.high)
    vector = np.concatenate([np.ones((1, len(each))), unit.T])
    chi2 = np.maximum(((products * vector).sum(axis=1) * vector).sum(axis=0), 0)
    return Conditional(unit, chi2, problem.log_likelihood(chi2) + priors.log_density(unit) - log_density)


@functools.cache
def _even_uniforms(dimensions: int) -> np.ndarray:
    """A fixed Latin hypercube."""
    centres = (np.arange(MARGINAL_DRAWS) + 0.5) / MARGINAL_DRAWS
    return np.random.default_rng(0).permuted(np.tile(centres, (dimensions, 1)), axis=1).T


def _several(problem: Problem, outer: np.ndarray, uniforms: np.ndarray) -> Conditional:
    products = np.repeat(problem.linear_products(outer), MARGINAL_DRAWS, axis=0)
    draws = draw_linear(problem, products, uniforms)
    return Conditional(*(part.reshape(len(outer), MARGINAL_DRAWS, *part.shape[1:]) for part in draws))


def log_marginal(problem: Problem, outer: np.ndarray) -> np.ndarray:
    """ln of the likelihood integrated over the linear parameters' priors, by a fixed rule."""
    draws = _several(problem, outer, np.tile(_even_uniforms(problem.linear), (len(outer), 1)))
    return np.logaddexp.reduce(draws.log_weight, axis=1) - math.log(MARGINAL_DRAWS)


def complete(problem: Problem, outer: np.ndarray, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Whole points and their chi^2, for samples of the marginal: each takes one of many draws, by weight."""
    parts = []
    for chunk in np.array_split(outer, math.ceil(len(outer) / 1024)):
        draws = _several(problem, chunk, generator.random((len(chunk) * MARGINAL_DRAWS, problem.linear)))
        chosen = np.arange(len(chunk)), (draws.log_weight + generator.gumbel(size=draws.chi2.shape)).argmax(axis=1)
        parts.append(np.column_stack([chunk, draws.unit[chosen], draws.chi2[chosen]]))
    table = np.concatenate(parts)
    return table[:, :-1], table[:, -1]
