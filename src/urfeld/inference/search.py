"""The posterior's peaks, by Levenberg-Marquardt descents from many starts at once, within the priors' bounds."""

from typing import NamedTuple

import numpy as np

from urfeld.inference.problem import Problem, UnitPriors

_STEP = 1e-7  # of the finite differences, in units of the prior's width
_RIDGE = 1e-9
_STARTS = 64
_JITTER = 1.5  # above 1, so that the descents also reach the tails


class Peaks(NamedTuple):
    """Points in the problem's unit coordinates, best first, with their cost: -2 ln(posterior) + constant."""

    unit: np.ndarray
    cost: np.ndarray

    def near_best(self, depth: float) -> Peaks:
        return Peaks(*(part[self.cost <= self.cost[0] + depth] for part in self))


def bounded_minimum(hessian: np.ndarray, gradient: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """argmin of x H x / 2 + g x for low <= x <= high, in a batch. Each pass binds or frees one variable."""
    count, size = gradient.shape
    low, high = np.broadcast_to(low, gradient.shape), np.broadcast_to(high, gradient.shape)
    solution, side, rows = np.zeros((count, size)), np.zeros((count, size)), np.arange(count if size else 0)
    for _ in range(4 * size):
        if not len(rows):
            break
        matrix, bound, each = hessian[rows], side[rows] != 0, np.arange(len(rows))
        right = np.where(bound, np.where(side[rows] > 0, high[rows], low[rows]), -gradient[rows])
        solution[rows] = x = np.linalg.solve(np.where(bound[..., None], np.eye(size), matrix), right[..., None])[..., 0]
        excess = np.where(bound, 0, np.maximum(low[rows] - x, x - high[rows]))
        pull = side[rows] * (np.einsum("nij,nj->ni", matrix, x) + gradient[rows])
        outside = excess.max(axis=1) > 0
        worst = np.where(outside, excess.argmax(axis=1), pull.argmax(axis=1))
        moving = outside | (pull.max(axis=1) > 0)
        side[rows[moving], worst[moving]] = (outside * np.where(x > high[rows], 1, -1)[each, worst])[moving]
        rows = rows[moving]
    return np.clip(solution, low, high)


def _profile(problem: Problem, outer: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whole points with the best linear parameters, and their cost."""
    products, priors = problem.linear_products(outer, noise), problem.inner
    weight = np.ones(len(outer))
    for _ in range(3 if problem.mocks else 1):
        weighted = products * weight[:, None, None]
        hessian = weighted[:, 1:, 1:] * (1 + 1e-12 * np.eye(problem.linear)) + np.diag(priors.precision + _RIDGE)
        inner = bounded_minimum(hessian, weighted[:, 0, 1:], priors.low, priors.high)
        vector = np.column_stack([np.ones(len(outer)), inner])
        chi2 = np.maximum(np.einsum("ni,nij,nj->n", vector, products, vector), 0)
        weight = problem.curvature(chi2)
    unit = np.concatenate([outer, inner], axis=1)
    return unit, unit**2 @ problem.unit.precision - 2 * problem.log_likelihood(chi2)


def expansion(problem: Problem, unit: np.ndarray, noise: np.ndarray | float = 0.0) -> tuple[np.ndarray, np.ndarray]:
    """The gradient and the Gauss-Newton Hessian of half the cost."""
    count, size = unit.shape
    steps = np.where(np.arange(size) < problem.nonlinear, _STEP, 1.0)
    rows = problem.differences(unit, np.diag(steps)[problem.slow :])
    moved = (unit[:, None] + _STEP * np.eye(size)[: problem.slow]).reshape(-1, size)
    slow = (
        problem.differences(moved, np.zeros((0, size))).reshape(count, -1, rows.shape[-1])
        if len(moved)
        else rows[:, :0]
    )
    jacobian = np.concatenate([slow - rows[:, :1], rows[:, 1:]], axis=1) / steps[:, None]
    residual = rows[:, 0] - noise
    weighted = jacobian * problem.curvature((residual**2).sum(axis=1) + problem.offset)[:, None, None]
    gradient = np.einsum("nir,nr->ni", weighted, residual) + problem.unit.precision * unit
    return gradient, weighted @ jacobian.swapaxes(1, 2) + np.diag(problem.unit.precision)


def descend(
    problem: Problem, starts: np.ndarray, tolerance: float, iterations: int, noise: np.ndarray | None = None
) -> Peaks:
    """From each of `starts` (n, nonlinear) until a step promises under `tolerance`; each to its data plus `noise`."""
    shifts = np.zeros((len(starts), len(problem.data))) if noise is None else noise
    unit, cost = _profile(problem, starts, shifts)
    damped = np.diag(np.arange(len(problem.priors)) < problem.nonlinear)
    caution, rows = np.ones(len(starts)), np.arange(len(starts) if problem.nonlinear else 0)
    floor = -2 * problem.log_likelihood(np.array(problem.offset))
    for _ in range(iterations):
        if not len(rows):
            break
        here = unit[rows]
        gradient, hessian = expansion(problem, here, shifts[rows])
        damping = caution[rows] * np.maximum(cost[rows] - floor, tolerance)
        stiff = (
            hessian * (1 + 1e-12 * np.eye(len(damped))) + damping[:, None, None] * damped + _RIDGE * np.eye(len(damped))
        )
        step = bounded_minimum(stiff, gradient, problem.unit.low - here, problem.unit.high - here)
        promise = -np.einsum("ni,ni->n", step, 2 * gradient + np.einsum("nij,nj->ni", hessian, step))
        outer = np.clip((here + step)[:, : problem.nonlinear], problem.outer.low, problem.outer.high)
        trial, trial_cost = _profile(problem, outer, shifts[rows])
        gain = cost[rows] - trial_cost
        unit[rows[gain > 0]], cost[rows[gain > 0]] = trial[gain > 0], trial_cost[gain > 0]
        caution[rows] *= np.where(gain > promise / 2, 1 / 5, np.where(gain > 0, 1.5, 6))
        rows = rows[abs(promise) > tolerance]
    if noise is not None:
        unit, cost = _profile(problem, unit[:, : problem.nonlinear], np.zeros_like(noise))
    order = np.argsort(cost, kind="stable")
    return Peaks(unit[order], cost[order])


def _spread(priors: UnitPriors, plane: tuple[int, ...], count: int, generator: np.random.Generator) -> np.ndarray:
    """A Latin hypercube of the priors. The quadratic parameters lie on a shifted lattice, which leaves no gap."""
    strata = generator.permuted(np.tile(np.arange(count), (len(priors.low), 1)), axis=1).T
    cube = (strata + generator.random(strata.shape)) / count
    root = 2.0
    for _ in range(30):  # the generalised golden ratio
        root = (1 + root) ** (1 / (len(plane) + 1))
    cube[:, plane] = (
        generator.random(len(plane)) + np.outer(np.arange(count), root ** -np.arange(1, len(plane) + 1))
    ) % 1
    return priors.from_cube(cube)


def explore(
    problem: Problem, known: Peaks | None, generator: np.random.Generator, *, count: int = _STARTS, jitter: bool = False
) -> Peaks:
    """Descents from all over the quadratic parameters' priors. Most take the others from the `known` peaks.

    With `jitter` each descent fits its own noisy copy of the data, so that they end spread along any ridge much as
    the posterior is, rather than on its few highest points.
    """
    starts = _spread(problem.outer, problem.quadratic, count, generator)
    if known is not None:
        good, others = known.near_best(25).unit, np.setdiff1d(np.arange(problem.nonlinear), problem.quadratic)
        guided = np.arange(count // 4, count)
        starts[guided[:, None], others] = good[generator.integers(len(good), size=len(guided))][:, others]
    noise = _JITTER * generator.standard_normal((count, len(problem.data))) if jitter else None
    return descend(problem, starts, 0.03, 40, noise)


def polish(problem: Problem, candidates: np.ndarray) -> Peaks:
    """The peaks that `candidates` (n, parameters) lie under, to many digits."""
    return distinct(problem, descend(problem, candidates[:, : problem.nonlinear], 1e-7, 300), len(candidates))


def distinct(problem: Problem, peaks: Peaks, most: int) -> Peaks:
    """The best of `peaks`, leaving out those within about one standard deviation of a better one."""
    unit, cost = peaks.near_best(25)
    separations = unit[None] - unit[:, None]
    stiffness = expansion(problem, unit)[1] + 25 * np.eye(unit.shape[1])
    close = np.einsum("abi,aij,abj->ab", separations, stiffness, separations) < 1
    kept = np.flatnonzero(~np.triu(close, 1).any(axis=0))[:most]
    return Peaks(unit[kept], cost[kept])


def global_peaks(problem: Problem, generator: np.random.Generator) -> Peaks:
    """A search of the whole prior, then of the quadratic parameters again from the best values of the others."""
    first = explore(problem, None, generator)
    found = [first, explore(problem, first, generator, count=2 * _STARTS)] if problem.quadratic else [first]
    unit, cost = (np.concatenate(parts) for parts in zip(*found, strict=True))
    order = np.argsort(cost, kind="stable")
    return polish(problem, distinct(problem, Peaks(unit[order], cost[order]), 24).unit)
