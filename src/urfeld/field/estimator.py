"""The maximum-likelihood estimator in bins of k (Schmidt et al. 2019, Eqs. 3.18 and 3.26, Fig. 1).

beta = M^-1 H, with M the products of the templates and H their products with the tracers, weighted by the
fitted 1 / sigma^2(k). One more template, the derivative of the best-fit model with respect to alpha, plays
the part of the paper's delta^(2): its coefficient is the change in alpha.
"""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from urfeld.bias.model import ForwardModel
from urfeld.field.noise import variance_covariance
from urfeld.mesh.modes import ModeSet

_MOST_BINS = 10
_MODES_PER_TEMPLATE = 4


@dataclass(frozen=True, eq=False)
class BinnedEstimates:
    """`values` and `sigmas` by name, in each bin. `k` is the mean of a shell, or the upper end of a range.

    Bias coefficients are the scaled ones, beta = b alpha^order.
    """

    k: np.ndarray
    modes: np.ndarray
    values: dict[str, np.ndarray]
    sigmas: dict[str, np.ndarray]


def bin_edges(modes: ModeSet, templates: int) -> list[int]:
    """Indices of the shells that start bins of about equal width in k, and the end; none holds too few modes."""
    before = np.append(modes.shell_starts, modes.size)
    least, edges = _MODES_PER_TEMPLATE * templates, [0]
    for edge in np.searchsorted(modes.shell_k, np.linspace(0, modes.k_max, _MOST_BINS + 1)[1:-1]).tolist():
        if min(before[edge] - before[edges[-1]], modes.size - before[edge]) >= least and edge > edges[-1] + 2:
            edges.append(edge)
    return [*edges, len(modes.shell_k)]


@dataclass(frozen=True, eq=False)
class _Products:
    """Shell by shell: templates with templates, templates with each data set, and each data set with itself."""

    m: np.ndarray
    h: np.ndarray
    auto: np.ndarray


def _shell_products(templates: np.ndarray, batches: Iterable[np.ndarray], modes: ModeSet) -> _Products:
    count, h, auto = len(templates), [], []
    for batch in batches:
        products = modes.shell_products(np.vstack([templates, batch]))
        h.append(products[:, :count, count:])
        auto.append(np.diagonal(products, axis1=1, axis2=2)[:, count:])
    return _Products(products[:, :count, :count], np.concatenate(h, axis=2), np.concatenate(auto, axis=1))


def _solve(
    products: _Products, modes: ModeSet, variance: np.ndarray, shells: slice, used: np.ndarray, with_v2: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The estimates for each data set, (templates [+ V2], data sets), and their errors from the likelihood."""
    m, h = products.m[shells][:, used][:, :, used], products.h[shells][:, used]
    variance, counts = variance[shells], 2 * modes.shell_sizes[shells]
    covariance = np.linalg.inv(np.tensordot(1 / variance, m, 1))
    beta = covariance @ np.tensordot(1 / variance, h, 1)
    if not with_v2:
        return beta, np.sqrt(np.diag(covariance))
    squares = products.auto[shells] + np.einsum("id,sid->sd", beta, m @ beta - 2 * h)
    basis = np.array([np.ones(len(counts)), (modes.shell_k[shells] / modes.k_max) ** 2])
    spread = variance_covariance(basis, counts, variance)
    v2 = (spread @ (basis / 2 / variance**2) @ squares)[1] / modes.k_max**2
    return np.vstack([beta, v2]), np.sqrt(np.append(np.diag(covariance), spread[1, 1] / modes.k_max**4))


def binned_estimates(
    templates: np.ndarray,
    data: np.ndarray,
    resamples: Iterable[np.ndarray],
    modes: ModeSet,
    variance: np.ndarray,
    model: ForwardModel,
    alpha: float,
) -> tuple[BinnedEstimates, BinnedEstimates]:
    """The estimates per shell and cumulative in k, with every coefficient free.

    `templates` is the operators at `alpha` and then d(model)/d(alpha). Errors are the scatter over the batches
    of bootstrap `resamples`, or those of the likelihood where there are none. In one shell a field and its
    Laplacian are parallel, so there b1 stands for b1 - c_lap k^2, and V2 is not determined.
    """
    products = _shell_products(templates, itertools.chain([data[None]], resamples), modes)
    edges = bin_edges(modes, len(templates))
    names = np.array([*(operator.coefficient for operator in model.operators), "alpha"])

    def table(cumulative: bool) -> BinnedEstimates:
        used = np.array([*(cumulative or operator.laplacians == 0 for operator in model.operators), True])
        ranges = [slice(0 if cumulative else start, stop) for start, stop in itertools.pairwise(edges)]
        solved = [_solve(products, modes, variance, shells, used, cumulative) for shells in ranges]
        estimates = np.array([estimate for estimate, _ in solved])
        bootstrapped = estimates.shape[2] > 1
        sigmas = estimates[..., 1:].std(axis=2, ddof=1) if bootstrapped else np.array([sigma for _, sigma in solved])
        labels = names[used].tolist() + ["V2"] * cumulative
        values = dict(zip(labels, estimates[..., 0].T, strict=True))
        values["alpha"] = values["alpha"] + alpha
        k, sizes = modes.shell_k, modes.shell_sizes
        return BinnedEstimates(
            np.array(
                [k[shells][-1] if cumulative else np.average(k[shells], weights=sizes[shells]) for shells in ranges]
            ),
            np.array([2 * sizes[shells].sum() for shells in ranges]),
            values,
            dict(zip(labels, sigmas.T, strict=True)),
        )

    return table(False), table(True)
