import jax
import numpy as np
import pytest
from test_lpt import gradients, phases

import urfeld
from urfeld import ForwardModel, Grid, InputError, ModeSet
from urfeld.bias.eulerian import eulerian_fields
from urfeld.field.renormalisation import COUNTERTERM_SHARES, counterterm, sigma13_squared_cube
from urfeld.mesh.fourier import to_fourier
from urfeld.mesh.spectra import take


def test_lagrangian_operators_match_a_direct_sum_over_particles(power):
    grid, alpha = Grid(200.0, 20), 0.9
    model = ForwardModel(0.1, bias_order=4, derivative_order=2, particles=20, mesh=40)
    linear = urfeld.gaussian_field(power, grid, 1, dtype=np.float64)
    cut = urfeld.sharp_k(linear, grid, 0.1)
    psi = urfeld.lpt_displacements(cut, grid, 3)
    tensors = gradients(psi, grid)
    m1, m2, m3 = (tensors + tensors.swapaxes(-1, -2)) / 2

    def tr(tensor):
        return np.trace(tensor, axis1=-2, axis2=-1)

    s, s2, s3 = tr(m1), tr(m1 @ m1), tr(m1 @ m1 @ m1)
    weights = {
        "b_sigma2": s**2, "b_trM1M1": s2, "b_sigma3": s**3, "b_sigma_trM1M1": s * s2, "b_trM1M1M1": s3,
        "b_trM1M2": tr(m1 @ m2), "b_sigma4": s**4, "b_sigma2_trM1M1": s**2 * s2, "b_sigma_trM1M1M1": s * s3,
        "b_trM1M1_trM1M1": s2**2, "b_sigma_trM1M2": s * tr(m1 @ m2), "b_trM1M1M2": tr(m1 @ m1 @ m2),
        "b_trM1M3": tr(m1 @ m3), "b_trM2M2": tr(m2 @ m2),
        "c_grad_sigma2": (gradients(np.array([cut] * 3), grid)[..., 0, :] ** 2).sum(axis=-1),
    }  # fmt: skip
    modes = model.modes(200.0)
    positions = np.indices(grid.shape) * grid.cell + np.tensordot(alpha ** np.arange(1, 4), psi, 1)
    waves = np.exp(-1j * positions.reshape(3, -1).T @ modes.vectors) / grid.n**3
    expected = {name: (weight - weight.mean()).ravel() @ waves for name, weight in weights.items()}
    expected["b1"] = waves.sum(axis=0) / alpha
    for name, base in [("", "b1"), ("2", "c_lap"), ("_sigma2", "b_sigma2"), ("_trM1M1", "b_trM1M1")]:
        expected[f"c_lap{name}"] = -(modes.k**2) * expected[base]

    found = urfeld.lagrangian_operators(linear, grid, model, alpha)
    assert {operator.coefficient for operator in model.operators} == expected.keys()
    for operator, row in zip(model.operators, found, strict=True):
        assert np.linalg.norm(row - expected[operator.coefficient]) < 1e-3 * np.linalg.norm(row), operator
    assert np.linalg.cond(found / np.linalg.norm(found, axis=1, keepdims=True)) < 1e4  # no operator is redundant


def test_operators_are_differentiable_in_the_field_and_in_alpha(power):
    grid, model = Grid(200.0, 8), ForwardModel(0.1)
    linear, direction = (urfeld.gaussian_field(power, grid, seed, dtype=np.float64) for seed in (1, 2))
    with jax.enable_x64():
        loss = jax.jit(
            jax.value_and_grad(
                lambda t: (abs(urfeld.lagrangian_operators(linear + t * direction, grid, model, 1 + t)) ** 2).sum()
            )
        )
        np.testing.assert_allclose(loss(0.0)[1], (loss(1e-5)[0] - loss(-1e-5)[0]) / 2e-5, rtol=1e-6)


def test_eulerian_operators_have_the_kernels_of_the_paper():
    grid, a, b = Grid(2 * np.pi, 12), np.array([1, 0, 1]), np.array([0, 2, 1])
    model = ForwardModel.schmidt2019(3.5, k_max=3.5)
    delta = sum(np.cos(np.tensordot(n, phases(grid), 1)) for n in (a, b, np.array([3, 3, 1])))  # the last is cut
    fields = np.asarray(eulerian_fields(to_fourier(delta.astype(np.float32)), grid.box, model))
    (at_sum,) = np.flatnonzero((a + b == model.modes(grid.box).indices.T).all(axis=1))
    np.testing.assert_allclose(fields[:, at_sum], [0, 1 / 4, (1 / 10 - 1 / 3) / 2], atol=1e-6)
    assert np.count_nonzero(abs(fields[1]) > 1e-5) == 3  # a + b, a - b and 2 a


def test_sigma13_tends_to_the_limit_of_equation_b7(power):
    k = np.linspace(0, 0.1, 2001)
    limit = 68 / 21 * np.trapezoid(k**2 * power(k), k) / (2 * np.pi**2) - 0.1**3 * power(0.1) / (6 * np.pi**2)
    assert urfeld.sigma13_squared(1e-5, power, 0.1) == pytest.approx(limit, rel=2e-4)


def test_sigma13_matches_tabulated_values(shared):
    power = urfeld.read_linear_power(shared / "data/cola/linear_power.txt")
    found = urfeld.sigma13_squared([1e-6, 0.001, 0.01, 0.025, 0.05, 0.075], power, 0.1)
    np.testing.assert_allclose(found, [0.4376, 0.4352, 0.4111, 0.3611, 0.2554, 0.1293], atol=1e-4)


def test_sigma13_of_the_cube_matches_monte_carlo(power, rng):
    p = rng.uniform(-0.1, 0.1, (2_000_000, 3))
    size = np.linalg.norm(p, axis=1)
    for k in np.array([[0.03, 0.0, 0.0], [-0.02, 0.04, 0.05]]):
        norm = np.linalg.norm(k)
        mu = p @ k / (size * norm)
        kernel = (5 / 7 + 2 / 7 * mu**2 - mu / 2 * (norm / size + size / norm)) * (abs(k - p).max(axis=1) < 0.1)
        expected = 4 * np.mean(kernel * power(size)) * (0.2 / (2 * np.pi)) ** 3
        assert sigma13_squared_cube(k[:, None], power, 0.1)[0] == pytest.approx(expected, rel=5e-3)


def test_sigma13_is_the_linear_response_of_the_squared_density_in_mocks(power):
    # The part of delta^2 that is odd in the initial field is 2 delta^(1) delta^(2) at leading order.
    grid, amplitude, model = Grid(1200.0, 128), 0.05, ForwardModel.schmidt2019(0.1, k_max=0.06)
    modes = model.modes(grid.box)
    measured, predicted = [], []
    for seed in range(6):
        linear = urfeld.sharp_k(amplitude * urfeld.gaussian_field(power, grid, seed), grid, 0.1)
        plus, minus = (
            eulerian_fields(
                to_fourier(urfeld.lpt_density(sign * linear, grid, 2, "pcs", deconvolve=True)), 1200.0, model
            )
            for sign in (1, -1)
        )
        first = np.asarray(take(to_fourier(linear), modes))
        measured.append(np.vdot(first, (plus - minus)[1] / 2).real / amplitude**2)
        predicted.append(COUNTERTERM_SHARES[1] * abs(first) ** 2 @ counterterm(modes, power, 0.1, "sphere"))
    assert np.sum(measured) == pytest.approx(np.sum(predicted), rel=0.05)


def test_grids_follow_the_cutoff():
    assert ForwardModel(0.14).grids(1000.0).particles.n == 90  # above (3 x 0.14 + 0.14) 1000 / 2 pi = 89.1
    assert ForwardModel(0.14, bias_order=4).grids(1000.0).particles.n == 120
    assert ForwardModel(0.14, window="cic").grids(1000.0).mesh.n == 270
    assert ModeSet(1000.0, 0.14).reach == 22
    with pytest.raises(InputError, match="Use 46 or more"):
        ForwardModel(0.14, particles=44).grids(1000.0)
