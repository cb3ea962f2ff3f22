import numpy as np
import pytest
from scipy import stats
from scipy.optimize import lsq_linear

import urfeld
from urfeld import Normal, Uniform
from urfeld.inference.problem import Problem
from urfeld.inference.samples import Chi2, pareto_shape
from urfeld.inference.search import bounded_minimum, global_peaks


def solve(problem, name="importance", **options):
    return urfeld.Sampler(name, **options).run(problem, global_peaks(problem, np.random.default_rng(0)))


def ring(width, centre=0.0, mocks=None):
    """(x, y) on a ring, and a linear parameter that follows x and meets its prior's edge."""

    def model(points):
        x, y, z = np.moveaxis(points, -1, 0)
        return np.stack([(x**2 + 2 * y**2) / width, (z - x) / 0.3, y], axis=-1)

    priors = (Uniform(-5, 5), Normal(0.5, 2), Uniform(-0.5, 3))
    return Problem(priors, 0, 1, (0, 1), model, np.array([1 / width, centre / 0.3, 0.0]), 2.0, mocks)


def on_a_grid(problem):
    """ln Z, the means and the widths by brute force."""
    axes = [
        low + (np.arange(n) + 0.5) * (high - low) / n
        for low, high, n in ((-2, 2, 240), (-1.5, 1.5, 240), (-0.5, 3, 120))
    ]
    points = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 3)
    chi2 = ((problem.model(points) - problem.data) ** 2).sum(axis=1) + 2
    likelihood = (1 + chi2 / (problem.mocks - 1)) ** (-problem.mocks / 2) if problem.mocks else np.exp(-chi2 / 2)
    weights = likelihood * stats.norm.pdf(points[:, 1], 0.5, 2) / 35 * np.prod([axis[1] - axis[0] for axis in axes])
    mean = np.average(points, axis=0, weights=weights)
    return np.log(weights.sum()), mean, np.average((points - mean) ** 2, axis=0, weights=weights) ** 0.5


@pytest.mark.parametrize(
    "problem", [ring(0.04), ring(0.04, centre=-3.5), ring(0.05, mocks=12)], ids=["thin", "edge", "t"]
)
def test_importance_sampling_finds_a_ring_and_its_evidence(problem):
    samples, (ln_z, mean, sigma) = solve(problem), on_a_grid(problem)
    assert (samples.failures, samples.ess >= 1e4) == ((), True)
    assert samples.ln_z == pytest.approx(ln_z, abs=0.03)
    assert np.max(abs(samples.mean - mean) / sigma) < 0.04
    np.testing.assert_allclose(samples.sigma, sigma, 0.04)


@pytest.mark.parametrize("name", [pytest.param("nautilus", marks=pytest.mark.long), "emcee", "metropolis"])
def test_the_library_samplers_agree_with_brute_force(name):
    problem = ring(0.3)
    samples, (ln_z, mean, sigma) = solve(problem, name, ess=2000), on_a_grid(problem)
    assert samples.failures == ()
    assert samples.ln_z == (pytest.approx(ln_z, abs=0.1) if name == "nautilus" else None)
    assert np.max(abs(samples.mean - mean) / sigma) < 0.1
    np.testing.assert_allclose(samples.sigma, sigma, 0.07)


@pytest.mark.parametrize("name", ["importance", "emcee"])
def test_a_sampler_that_runs_out_of_calls_says_so(name):
    assert "effective size" in solve(ring(0.04), name, ess=1e5, max_calls=20_000).failures[0]


def test_a_linear_model_gives_its_analytic_posterior(rng):
    design, data = rng.normal(size=(4, 30)), rng.normal(size=30)
    design[3] = design[2]  # which only the priors tell apart
    samples = solve(Problem((Normal(0.3, 2),) * 4, 0, 4, (), lambda points: points @ design, data))
    covariance = np.linalg.inv(design @ design.T + np.eye(4) / 4)
    evidence = stats.multivariate_normal(0.3 * design.sum(axis=0), np.eye(30) + 4 * design.T @ design).logpdf(data)
    assert samples.ln_z == pytest.approx(evidence + 15 * np.log(2 * np.pi), abs=1e-6)
    assert np.max(abs(samples.mean - covariance @ (design @ data + 0.3 / 4)) / samples.sigma) < 0.04
    np.testing.assert_allclose(samples.sigma, np.diag(covariance) ** 0.5, 0.03)


def test_a_ridge_along_the_amplitude_keeps_its_evidence():
    def model(points):
        return (points[..., :1] * points[..., 1:] ** 2) / 0.002

    problem = Problem(
        (Uniform(1, 4), Uniform(0.1, 3)), 1, 0, (), model, np.array([500.0]), amplitude=0, powers=(0, 0.5)
    )
    samples = solve(problem)
    # The integral over b is 0.002 sqrt(2 pi) / (2 sqrt(A)).
    assert samples.ln_z == pytest.approx(np.log(0.002 * np.sqrt(2 * np.pi) / (3 * 2.9)), abs=0.02)
    assert samples.mean[0] == pytest.approx(7 / 3, abs=0.03)


def test_bounded_minima_match_scipy(rng):
    designs, targets = rng.normal(size=(200, 7, 5)) + 2, 6 * rng.normal(size=(200, 7))
    ours = bounded_minimum(designs.swapaxes(1, 2) @ designs, -np.einsum("nij,ni->nj", designs, targets), -1, 1)
    theirs = [lsq_linear(*pair, (-1, 1), "bvls").x for pair in zip(designs, targets, strict=True)]
    np.testing.assert_allclose(ours, theirs, atol=1e-6)


@pytest.mark.parametrize("shape", [0.2, 0.9])
def test_the_tail_of_the_weights_is_measured(rng, shape):
    assert pareto_shape(stats.genpareto(shape).rvs(200_000, rng)) == pytest.approx(shape, abs=0.12)


def test_the_thresholds_of_the_figure_of_bias():
    assert np.sqrt([Chi2(1).thresholds, Chi2(2).thresholds]).ravel() == pytest.approx([1, 2, 1.52, 2.49], abs=0.006)


def test_chi2_with_a_covariance_from_mocks_has_hotellings_distribution(rng):
    mocks, data = rng.normal(size=(3000, 15, 6)), rng.normal(size=(3000, 6, 1))
    centred = mocks - mocks.mean(axis=1, keepdims=True)
    chi2 = (data * np.linalg.solve(centred.swapaxes(1, 2) @ centred / 14, data)).sum(axis=(1, 2))
    assert stats.kstest([Chi2(6, 15).below(value) for value in chi2], "uniform").pvalue > 0.01
    assert [Chi2(6, 15).below(value) for value in Chi2(6, 15).thresholds] == pytest.approx([0.6827, 0.9545], abs=1e-4)
