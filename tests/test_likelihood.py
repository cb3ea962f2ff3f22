import jax
import numpy as np
import pytest
from jax.test_util import check_grads
from scipy.optimize import minimize

import urfeld
from urfeld import IsotropicNoise, MeshField, ModeSet, log_likelihood
from urfeld.field.noise import polynomial_basis, to_powers_of_k
from urfeld.inference.quadrature import integrate

MODES = ModeSet(2 * np.pi, 3.2)
AMPLITUDES = np.array([2e-3, 1e-3, 4e-3])
NOISE = IsotropicNoise.polynomial(MODES, AMPLITUDES)


@pytest.fixture
def fields(rng):
    fields = rng.normal(size=(3, 8, 8, 8))
    fields[0] += 1.5 * fields[1] - fields[2]
    return fields - fields.mean(axis=(1, 2, 3), keepdims=True)


@pytest.fixture
def problem(fields):
    data, *operators = (MeshField(field, MODES.box).modes(MODES) for field in fields)
    return data, np.array(operators)


def test_the_likelihood_is_equation_3_9_summed_over_the_whole_grid(fields, problem):
    residual = np.fft.fftn(fields[0] - 1.2 * fields[1] + 0.7 * fields[2], norm="forward")
    k2 = sum(index**2 for index in np.meshgrid(*[np.fft.fftfreq(8, 1 / 8)] * 3))
    v0, v2, v4 = to_powers_of_k(3.2, 4) @ AMPLITUDES
    variance = v0 + v2 * k2 + v4 * k2**2
    terms = 0.5 * np.log(variance) + abs(residual) ** 2 / (2 * variance)
    assert log_likelihood(*problem, NOISE, [1.2, -0.7]) == pytest.approx(-terms[(k2 > 0) & (k2 <= 3.2**2)].sum())


@pytest.mark.parametrize("sigma", [(np.inf, np.inf), (0.1, np.inf), (0.2, 0.05)])
def test_profile_and_marginal_match_numerical_ones(problem, sigma):
    mean, sigma = np.array([1.3, -0.9]), np.array(sigma)

    def log_posterior(b):
        return log_likelihood(*problem, NOISE, b) - 0.5 * np.sum(((b - mean) / sigma) ** 2)

    peak = minimize(lambda b: -log_posterior(b), mean)
    steps = np.linspace(-0.6, 0.6, 41)
    mass = sum(np.exp(log_posterior(peak.x + np.array([a, b])) + peak.fun) for a in steps for b in steps) * 0.03**2
    normalisation = np.log(np.sqrt(2 * np.pi) * sigma[np.isfinite(sigma)]).sum()
    priors = {"prior_mean": mean, "prior_sigma": sigma}
    assert log_likelihood(*problem, NOISE, "profile", **priors) == pytest.approx(-peak.fun, abs=1e-6)
    marginal = log_likelihood(*problem, NOISE, "marginalise", **priors)
    assert marginal == pytest.approx(np.log(mass) - peak.fun - normalisation, abs=1e-5)


def test_a_normal_prior_needs_a_finite_mean():
    with pytest.raises(urfeld.InputError, match="mean"):
        urfeld.Normal(np.nan, 1.0)


def test_a_prior_of_zero_width_fixes_a_coefficient(problem):
    fixed = log_likelihood(*problem, NOISE, prior_mean=[1.2, -0.7], prior_sigma=0.0)
    assert fixed == pytest.approx(log_likelihood(*problem, NOISE, [1.2, -0.7]))


def test_any_noise_operator_can_stand_in(problem, rng):
    rotation = np.linalg.qr(rng.normal(size=(MODES.size, MODES.size)))[0]

    class Rotated:
        def apply_inverse(self, modes):
            return NOISE.apply_inverse(modes @ rotation.T) @ rotation

        def log_determinant(self):
            return NOISE.log_determinant()

    rotated = (part @ rotation for part in problem)
    assert log_likelihood(*rotated, Rotated()) == pytest.approx(log_likelihood(*problem, NOISE))


@pytest.mark.parametrize("coefficients", ["marginalise", "profile", np.array([1.0, -1.0])])
def test_the_likelihood_is_differentiable(problem, coefficients):
    @jax.jit
    def function(data, operators, log_amplitudes):
        noise = IsotropicNoise.polynomial(MODES, jax.numpy.exp(log_amplitudes))
        return log_likelihood(data, operators, noise, coefficients, prior_sigma=np.array([2.0, np.inf]))

    with jax.enable_x64():
        check_grads(function, (*problem, np.log(AMPLITUDES)), order=1, modes=["rev"], eps=1e-7)
        assert function(*(part.astype(np.complex64) for part in problem), np.log(AMPLITUDES)).dtype == np.float64


def test_the_sum_is_never_narrowed_silently(problem):
    with pytest.raises(urfeld.InputError, match="enable_x64"):
        log_likelihood(jax.numpy.asarray(problem[0]), problem[1], NOISE)


@pytest.mark.parametrize("order", [0, 2, 4])
def test_the_variance_is_positive_by_construction(order):
    basis = polynomial_basis(np.linspace(0, 0.2, 50), 0.2, order)
    assert basis.min() >= 0
    np.testing.assert_allclose(basis.sum(axis=0), 1)


@pytest.mark.parametrize("width", [0.1, 3e-3, 1e-6])
def test_quadrature_recovers_a_gaussian_of_any_width(width):
    estimate = integrate(lambda x: -0.5 * ((x - 1.1234567) / width) ** 2, 0.4, 1.8).estimate()
    assert estimate.sigma == pytest.approx(width, rel=1e-3)
    assert estimate.mean == pytest.approx(1.1234567, abs=1e-3 * width)
    assert estimate.best == pytest.approx(1.1234567, abs=1e-2 * width)
