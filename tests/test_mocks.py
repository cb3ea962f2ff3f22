import numpy as np
import pytest

import urfeld
from urfeld import ForwardModel, Grid, MeshField, ModeSet
from urfeld.mocks.gaussian import white_modes


def test_a_seed_fixes_the_modes_at_any_resolution_precision_and_thread_count(power, monkeypatch):
    modes = ModeSet(400.0, 0.1)
    coarse = urfeld.gaussian_field(power, Grid(400.0, 14), 7, dtype=np.float64)
    fine = urfeld.gaussian_field(power, Grid(400.0, 50), 7)
    assert (coarse.dtype, fine.dtype) == (np.float64, np.float32)
    np.testing.assert_allclose(MeshField(fine, 400.0).modes(modes), MeshField(coarse, 400.0).modes(modes), atol=1e-7)
    monkeypatch.setenv("NUMBA_NUM_THREADS", "5")
    assert np.array_equal(urfeld.gaussian_field(power, Grid(400.0, 50), 7), fine)


def test_a_seed_keeps_its_meaning():
    # Stored mocks are reproduced from their seeds. This is the documented hash, in Python's own integers.
    def mix(word):
        word = (word + 0x9E3779B97F4A7C15) % 2**64
        word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        word = (word ^ word >> 27) * 0x94D049BB133111EB % 2**64
        return word ^ word >> 31

    first = mix(mix((2**21 - 3) << 42 | 2 << 21 | 1) ^ mix(mix(42)))
    u, v = (((word >> 11) + 0.5) / 2**53 for word in (first, mix(first)))
    expected = np.sqrt(-np.log(u)) * np.exp(2j * np.pi * v)
    assert white_modes(42, *np.array([[-3, 3], [2, -2], [1, -1]])) == pytest.approx([expected, expected.conj()])


def test_fields_are_gaussian_with_the_right_power_and_independent_between_seeds(power):
    grid, modes = Grid(500.0, 64), ModeSet(500.0, 0.39)
    first, second = (
        MeshField(urfeld.gaussian_field(power, grid, seed), 500.0).modes(modes) * np.sqrt(500.0**3 / power(modes.k))
        for seed in (0, 1)
    )
    error = 4 / np.sqrt(modes.size)
    assert np.mean(abs(first) ** 2) == pytest.approx(1, abs=error)
    assert np.mean(abs(first) ** 4) == pytest.approx(2, abs=4.5 * error)
    for product in (first**2, first * second.conj(), first[1:] * first[:-1].conj()):
        assert abs(product.mean()) < 1.5 * error


@pytest.mark.parametrize("noise", ["gaussian", "poisson"])
def test_mock_tracers_are_the_model_plus_white_noise(cosmology, noise):
    model, nbar = ForwardModel(0.1, bias_order=1), 2e-3
    mock = urfeld.biased_mock(cosmology, box=800.0, redshift=2.0, bias={"b1": 1.3}, nbar=nbar, model=model, noise=noise)
    modes, linear = model.modes(800.0), mock.initial.values * np.float32(urfeld.growth_factor(cosmology, 2.0))
    signal = 1.3 * np.asarray(urfeld.lagrangian_operators(linear, mock.initial.grid, model)[0])
    residual = mock.tracers.modes(modes, *[Grid(800.0, 64)] * (noise == "poisson")) - signal
    assert np.mean(abs(residual) ** 2) * 800.0**3 * nbar == pytest.approx(1, abs=4 / np.sqrt(modes.size))
    assert abs(np.vdot(signal, residual)) < 4 * np.linalg.norm(signal) / np.sqrt(nbar * 800.0**3)


def test_a_poisson_mock_that_had_to_be_clipped_says_so(cosmology):
    model = ForwardModel(0.1, bias_order=1)
    with pytest.warns(UserWarning, match="clipped"):
        urfeld.biased_mock(cosmology, box=800.0, redshift=0.0, bias={"b1": 3}, nbar=1e-5, model=model, noise="poisson")
