import re
import shlex
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest

import urfeld
from urfeld import FitOptions, ForwardModel, Grid, InputError, Uniform
from urfeld.bias.lagrangian import lagrangian_tracers
from urfeld.bias.primordial import large_scale_bias, potential_bias
from urfeld.cosmology.primordial import density_per_potential
from urfeld.field import masked
from urfeld.field.bands import Bands, NoiseModel
from urfeld.mesh.fourier import to_fourier

BOX = 400.0
REAL = ForwardModel(0.12, lpt_order=2, bias_order=2)
ALONG_Y = replace(REAL, line_of_sight="y")
HALF = np.repeat([1.0, 0.0], 32).reshape(4, 4, 4)


@pytest.fixture(scope="module")
def linear(power):
    return np.asarray(urfeld.sharp_k(urfeld.gaussian_field(power.scaled(0.6), Grid(BOX, 32), 1), Grid(BOX, 32), 0.12))


def test_redshift_space_moves_biased_particles_by_their_velocities(linear):
    """The particles sample 1 + b1 delta of real space by their weights, and are summed directly."""
    grid, modes, f, b1 = Grid(BOX, 32), REAL.modes(BOX), 0.7, 1.8
    first, second = np.asarray(urfeld.lpt_displacements(linear.astype(float), grid, 2))
    k = 1j * np.fft.fftfreq(32, grid.cell / (2 * np.pi))
    axes = np.meshgrid(k, k, k, indexing="ij")
    slopes = np.array([[np.fft.ifftn(axis * np.fft.fftn(psi)).real for axis in axes] for psi in first + second])
    volumes = np.linalg.det(np.moveaxis(slopes, (0, 1), (-2, -1)) + np.eye(3)).ravel()
    moved = np.indices(grid.shape) * grid.cell + first + second
    moved[1] += f * (first[1] + 2 * second[1])
    chosen = slice(None, None, 9)
    expected = np.exp(-1j * modes.vectors.T[chosen] @ moved.reshape(3, -1)) @ (volumes + b1 * (1 - volumes)) / 32**3
    bias = np.float32([{"b1": b1, "b_v": 1}.get(operator.coefficient, 0) for operator in ALONG_Y.operators])
    found = bias @ np.asarray(urfeld.lagrangian_operators(linear, grid, ALONG_Y, f=f))
    assert np.linalg.norm(found[chosen] - expected) < 2e-3 * np.linalg.norm(expected)
    summed = jax.jit(lagrangian_tracers, static_argnums=(2, 3))(to_fourier(linear), bias, BOX, ALONG_Y, f)[0]
    assert np.linalg.norm(summed - found) < 1e-4 * np.linalg.norm(found)
    at_rest, real = (
        np.asarray(urfeld.lagrangian_operators(linear, grid, m, f=f)) for m, f in ((ALONG_Y, 0.0), (REAL, None))
    )
    assert np.linalg.norm(at_rest[: len(real)] - real) < 1e-3 * np.linalg.norm(real[0])


def test_two_tracers_give_f_f_nl_and_their_cross_noise(cosmology):
    given = {"box": BOX, "redshift": 0.5, "model": ALONG_Y, "f_NL": 800.0, "f": 0.5, "nbar": 0.05}
    biases = [{"b1": 1.4}, {"b1": 2.5, "b_sigma2": 0.4, "c_mu2": 9.0}]
    mocks = [urfeld.biased_mock(cosmology, bias=bias, tracer=i, **given) for i, bias in enumerate(biases)]
    shared = urfeld.gaussian_field(lambda k: 10.0, mocks[0].initial.grid, stream=9)
    samples = [urfeld.MeshField(mock.tracers.values + s * shared, BOX) for mock, s in zip(mocks, (1, -1), strict=True)]
    how = {"redshift": 0.5, "models": [ALONG_Y], "joint": True}
    options = FitOptions({"f": Uniform(0, 2), "f_NL": Uniform(-5000, 5000), "b_phi": "universality"}, noise_order=2)
    first, second = urfeld.fit_fields(samples, mocks[0].initial, cosmology, options=options, **how)
    assert first.converged and first.alpha == second.alpha and second.parameters["f_NL"].sigma < 20
    for name, truth in {"alpha": 1, "f": 0.5, "f_NL": 800, "P_cross_1": -10, "P_noise": 30, **biases[1]}.items():
        assert second.parameters[name].mean == pytest.approx(truth, abs=3.5 * second.parameters[name].sigma), name
    with pytest.raises(InputError, match="repeats another"):
        urfeld.fit_fields(samples[:1] * 2, mocks[0].initial, cosmology, options=options, **how)


def test_the_response_to_the_potential_is_that_of_a_non_gaussian_field(cosmology, power):
    """A long wave of phi raises the small-scale variance by 4 f_NL phi, which `potential_bias` takes off."""
    grid, f_nl = Grid(2000.0, 48), 300.0
    short = urfeld.gaussian_field(lambda k: power(k) * (k > 0.02) * (k < 0.045), grid, fixed=True, dtype=float)
    wave = 1e-4 * np.cos(2 * np.pi * np.arange(48) / 48)[:, None, None]
    long = wave * density_per_potential(cosmology, np.array(grid.k_fundamental))
    raised, lowered = (
        urfeld.with_non_gaussianity(short + sign * long, grid, cosmology, f_nl) - sign * long for sign in (1, -1)
    )
    response = np.mean((raised**2 - lowered**2) / 2 * wave) / np.mean(wave**2) / f_nl
    assert -potential_bias({"b1": 1.0, "b_sigma2": 1.0}, short.var()) == pytest.approx(response, rel=0.05)


def test_the_large_scale_bias_is_the_cubic_operators_linear_response(power):
    grid, model = Grid(1500.0, 64), ForwardModel(0.06, k_max=0.01, lpt_order=1)
    short = urfeld.gaussian_field(lambda k: 1e-2 * power(k) * (k > 0.03) * (k < 0.05), grid, fixed=True)
    long = urfeld.gaussian_field(lambda k: 1e-2 * power(k) * (k < 0.005), grid, 1, fixed=True)
    change = np.subtract(*(urfeld.lagrangian_operators(short + sign * long, grid, model) for sign in (1, -1))) / 2
    wave = urfeld.MeshField(long, grid.box).modes(model.modes(grid.box))
    for operator, row in zip(model.operators, change, strict=True):
        if operator.order == 3:
            expected = large_scale_bias({"b1": 0, operator.coefficient: 1}, short.var() + long.var() / 2)
            assert np.vdot(wave, row).real / np.vdot(wave, wave).real == pytest.approx(expected, rel=0.08), operator


def test_the_inverse_under_a_mask_is_that_of_the_dense_covariance(rng):
    bands = Bands(urfeld.ModeSet(100.0, 0.13))
    survey = masked.Survey(bands, np.float32(rng.random((6, 6, 6)) * (np.arange(6) < 4)), np.zeros((1, 6, 6, 6)))
    power = rng.uniform(0.5, 9, survey.poisson().shape)
    spectrum, root = power[survey.band_of, 0, 0], np.sqrt(survey.weights).ravel()
    units = np.eye(216).reshape(-1, 6, 6, 6)
    whole = np.fft.irfftn(np.fft.rfftn(units, axes=(1, 2, 3)) * spectrum, (6, 6, 6), (1, 2, 3)).reshape(216, 216)
    dense = root[:, None] * whole * root + np.diag(1 - root**2)
    draws = np.float32(rng.standard_normal((60, 216)) @ np.linalg.cholesky(dense).T).reshape(-1, 1, 6, 6, 6)
    found, expected = masked.apply_inverse(survey.covariance(power), draws[0]), np.linalg.solve(dense, draws[0].ravel())
    assert np.linalg.norm(np.ravel(found) - expected) < 6e-3 * np.linalg.norm(expected)
    ratios = np.mean([survey.measured_power(power, draw) / power for draw in draws], axis=0)[:, 0, 0]
    assert np.average(ratios, weights=np.bincount(survey.band_of.ravel())) == pytest.approx(1, abs=0.06)


def test_a_masked_fit_ignores_what_the_mask_hides(cosmology):
    given = {"box": BOX, "redshift": 1.5, "bias": {"b1": 1.2}, "nbar": 2e-3, "model": REAL, "noise": "poisson"}
    mock = urfeld.biased_mock(cosmology, **given)
    whole, half = (
        urfeld.fit_field(tracers, mock.initial, cosmology, redshift=1.5, model=REAL, options=FitOptions(bootstrap=0))
        for tracers in (mock.tracers, replace(mock.tracers, mask=HALF))
    )
    assert half.converged and half.alpha.sigma / whole.alpha.sigma == pytest.approx(1.5, abs=0.25)
    for name, truth in (("alpha", 1), ("b1", 1.2), ("P_noise", 500)):
        assert half.parameters[name].mean == pytest.approx(truth, abs=3 * half.parameters[name].sigma)
    assert half.diagnostics["outside_mask"] == pytest.approx(len(mock.tracers) / 2, rel=0.05)


def test_the_noise_of_two_tracers_reaches_its_sample_covariance(rng):
    counts, residuals = np.full(5, 40), rng.standard_normal((5, 40, 2)) @ np.array([[1, -0.6], [0, 2]])
    model, squares = NoiseModel(np.ones((1, 5)), counts), residuals.swapaxes(1, 2) @ residuals
    amplitudes = model.step(model.white(np.eye(2)), squares)
    expected = squares.sum(axis=0) / 200
    assert amplitudes[0] == pytest.approx(expected)
    assert model.errors(amplitudes)[0, 1, 0, 1] == pytest.approx(
        (expected[0, 0] * expected[1, 1] + expected[0, 1] ** 2) / 200
    )


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (np.ones((4, 4)), "cubic grid"),
        (np.ones((4, 4, 2)), "cubic grid"),
        (2 * HALF, "from 0 to 1"),
        (HALF - 0.1, "from 0 to 1"),
        (HALF * np.nan, "from 0 to 1"),
        (0 * HALF, "not 0 everywhere"),
        (HALF.T, "no points in 50%"),
        (1 - HALF, "no points in 100%"),
    ],
    ids=range(8),
)
def test_a_bad_mask_is_refused(rng, mask, message):
    with pytest.raises(InputError, match=message):
        urfeld.Catalogue(rng.uniform(0, 100, (9000, 3)) * [0.5, 1, 1], 100.0, mask=mask)


def test_the_manual_s_survey_runs_and_bad_settings_are_refused(tmp_path, command, monkeypatch, cosmology, rng):
    manual = (Path(__file__).parents[1] / "docs/field-surveys.md").read_text()
    monkeypatch.chdir(tmp_path)
    for name, text in re.findall(r"```toml\n# (\S+)\n(.*?)```", manual, re.DOTALL):
        Path(name).write_text(text)
    np.save("mask.npy", HALF.astype(bool))
    for line in re.findall(r"^urfeld (.*)$", manual, re.MULTILINE):
        status, _, errors = command(*shlex.split(line))
        assert status == 0, errors
    rate = urfeld.read_result("survey")["parameters"]["f"]
    assert (
        rate["mean"] == pytest.approx(urfeld.growth_rate(cosmology, 2.0), abs=3 * rate["sigma"]) and rate["sigma"] < 0.3
    )
    for setting, message in (
        ("tracers.others=[{file='mock/tracers_z2.h5', box=500.0}]", "must share their box"),
        ("tracers.joint=true", "takes 2 to 8"),
        ("parameters.b_phi=3.0", "only f_NL times b_phi"),
        ("parameters.f_NL={uniform=[-100, 100]}", "Set parameters.b_phi"),
        ("parameters.b1=universality", "only b_phi can be tied"),
        ("model.basis=eulerian", "need the Lagrangian basis"),
        ("tracers.redshift_space=true", "no velocities"),
    ):
        status, _, errors = command("field", "survey.toml", "--out", "bad", "--set", setting)
        assert (status, message in errors) == (2, True), errors
    with pytest.raises(InputError, match="real-space tracers cannot constrain f"):
        FitOptions({"f": Uniform(0, 1)}).require_known(REAL)
    with pytest.raises(InputError, match=r"Set parameters\.b_phi"):
        urfeld.SampleOptions({"f_NL": Uniform(-100, 100)}).parameters(REAL)
    tied = urfeld.SampleOptions({"f_NL": Uniform(-100, 100), "b_phi": "universality"}).parameters(REAL)
    assert "f_NL" in tied.free and "b_phi" not in dict(tied.priors)
