from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize

import urfeld
from urfeld import FitOptions, ForwardModel, InputError, IsotropicNoise, MeshField, Normal, Uniform
from urfeld.field.diagnostics import edgeworth_term, nonlinear_scale, validity_numbers

BOX, MODEL = 500.0, ForwardModel(0.12)
BIAS = {"b1": 1.8, "b_sigma2": 0.3, "b_trM1M1": -0.4, "b_sigma3": 0.1, "b_trM1M2": -0.5, "c_lap": 4.0}


@pytest.fixture(scope="module")
def make(cosmology):
    defaults = {"box": BOX, "redshift": 0.5, "bias": BIAS, "nbar": 2e-3, "model": MODEL}
    return lambda **changes: urfeld.biased_mock(cosmology, **defaults | changes)


@pytest.fixture(scope="module")
def mock(make):
    return make()


@pytest.fixture(scope="module")
def fit(cosmology, mock):
    def run(tracers=mock.tracers, initial=mock.initial, model=MODEL, redshift=0.5, **options):
        return urfeld.fit_field(
            tracers, initial, cosmology, redshift=redshift, model=model, options=FitOptions(**options)
        )

    return run


def test_nearly_noiseless_tracers_give_back_every_parameter(make, fit):
    found = fit(make(nbar=1e3, alpha=1.17).tracers)
    assert found.converged
    assert found.alpha.sigma < 1e-4
    for name, truth in (BIAS | {"alpha": 1.17, "sigma8": 1.17 * 0.85, "b_trM1M1M1": 0, "P_noise": 1e-3}).items():
        assert found.parameters[name].mean == pytest.approx(truth, abs=4 * found.parameters[name].sigma), name


@pytest.mark.long
def test_pulls_are_unit_normal(make, fit):
    pulls = []
    for seed in range(40):
        mock = make(seed=seed)
        found = fit(mock.tracers, mock.initial).parameters
        truths = {"alpha": 1.0, "b1": 1.8, "P_noise": 500.0}
        pulls.append([(found[name].mean - truth) / found[name].sigma for name, truth in truths.items()])
    np.testing.assert_allclose(np.mean(pulls, axis=0), 0, atol=3.3 / np.sqrt(40))
    np.testing.assert_allclose(np.std(pulls, axis=0, ddof=1), 1, atol=3.3 / np.sqrt(78))


@pytest.mark.parametrize("treatment", ["profile", "marginalise"])
def test_the_fit_finds_the_peak_of_the_public_likelihood(cosmology, mock, fit, treatment):
    found, modes = fit(coefficients=treatment), MODEL.modes(BOX)
    linear = mock.initial.values * np.float32(urfeld.growth_factor(cosmology, 0.5))

    def best_over_noise(alpha):
        operators = np.asarray(urfeld.lagrangian_operators(linear, mock.initial.grid, MODEL, alpha))

        def cost(logs):
            noise = IsotropicNoise.polynomial(modes, np.exp(logs) * 500 / BOX**3)
            return -urfeld.log_likelihood(found.data, operators, noise, treatment)

        return -minimize(cost, np.zeros(3), method="Nelder-Mead").fun

    below, peak, above = (best_over_noise(found.alpha.best + step * found.alpha.sigma) for step in (-1, 0, 1))
    assert peak == pytest.approx(found.metrics["ln_likelihood"], abs=0.01)
    assert [peak - below, peak - above] == pytest.approx([0.5, 0.5], abs=0.03)


def test_scale_dependent_noise_is_recovered(make, fit):
    clean, grid = make(nbar=1e6), urfeld.Grid(BOX, 20)
    truth = {"V0": 300 / BOX**3, "V2": 2e4 / BOX**3, "V4": 5e6 / BOX**3}
    noise = urfeld.gaussian_field(lambda k: 300 + 2e4 * k**2 + 5e6 * k**4, grid, 99)
    tracers = replace(clean.tracers, values=clean.tracers.values + noise)
    found = fit(tracers)
    for name, value in truth.items():
        assert found.parameters[name].mean == pytest.approx(value, abs=3.5 * found.parameters[name].sigma)
    assert any("does not follow the fitted variance" in text for text in fit(tracers, noise_order=0).warnings)
    with_template = fit(tracers, noise_order=0, noise_template=True)
    assert with_template.parameters["V_template"].mean > 5 * with_template.parameters["V_template"].sigma


@pytest.mark.parametrize("factor", [0.8, 1.25])
def test_a_rescaled_initial_field_changes_alpha_but_not_sigma8(mock, fit, factor):
    plain, scaled = fit(), fit(initial=replace(mock.initial, values=factor * mock.initial.values))
    assert scaled.alpha.mean * factor == pytest.approx(plain.alpha.mean, abs=0.02 * plain.alpha.sigma)
    assert scaled.sigma8.mean == pytest.approx(0.85, abs=3 * scaled.sigma8.sigma)
    assert scaled.sigma8.sigma > plain.sigma8.sigma
    assert "measured amplitude" in scaled.warnings[0]


def test_doubling_the_grids_leaves_alpha(make, fit):
    fine = replace(MODEL, particles=2 * MODEL.grids(BOX).particles.n)
    tracers = make(redshift=2.0, nbar=0.05, model=fine).tracers  # small displacements: the lattice aliases most
    coarse, doubled = (fit(tracers, model=model, redshift=2.0).alpha for model in (MODEL, fine))
    assert coarse.mean == pytest.approx(doubled.mean, abs=0.1 * doubled.sigma)


def test_priors_and_fixed_parameters(fit):
    free, fixed_b1 = fit(), fit(priors={"b1": 1.8})
    assert (fixed_b1.parameters["b1"].mean, fixed_b1.parameters["b1"].sigma) == pytest.approx((1.8, 0), abs=1e-9)
    assert fixed_b1.alpha.sigma < 0.7 * free.alpha.sigma
    fixed_alpha = fit(priors={"alpha": 1.0, "c_lap": Normal(4.0, 0.01)})
    assert (fixed_alpha.alpha.mean, fixed_alpha.alpha.sigma, fixed_alpha.posterior) == (1.0, 0.0, None)
    assert fixed_alpha.parameters["c_lap"].sigma == pytest.approx(0.01, rel=0.01)
    pulled = fit(priors={"alpha": Normal(1.03, free.alpha.sigma)}).alpha
    assert pulled.mean == pytest.approx((1.03 + free.alpha.mean) / 2, abs=0.05 * free.alpha.sigma)


def test_a_posterior_at_the_edge_of_its_prior_has_not_converged(fit):
    found = fit(priors={"alpha": Uniform(0.5, 0.9)})
    assert not found.converged
    assert "edge of its prior at 0.9" in found.warnings[0]
    assert "0.9" not in repr(found)


def test_the_binned_estimator_agrees_with_the_fit_and_with_the_truth(fit):
    found = fit(coefficients="profile")
    total, shells = found.cumulative, found.per_shell
    assert total.values["alpha"][-1] == pytest.approx(found.alpha.best, abs=0.01 * found.alpha.sigma)
    assert total.sigmas["alpha"][-1] == pytest.approx(found.alpha.sigma, rel=0.05)
    assert shells.modes.sum() == total.modes[-1] == found.metrics["n_modes"]
    assert "c_lap" not in shells.values
    for name, truth in {"alpha": 1, "b_sigma2": 0.3, "b1": 1.8 - 4.0 * shells.k**2}.items():
        assert np.all(abs(shells.values[name] - truth) < 4 * shells.sigmas[name])


def test_bootstrap_errors_of_poisson_tracers_match_the_likelihood(make, fit):
    mock = make(noise="poisson", bias={"b1": 1.0}, redshift=1.5)
    resampled, plain = (fit(mock.tracers, redshift=1.5, bootstrap=count).cumulative for count in (100, 0))
    for name in ("alpha", "b1", "b_sigma2"):
        assert resampled.values[name] == pytest.approx(plain.values[name])
        assert resampled.sigmas[name][-1] == pytest.approx(plain.sigmas[name][-1], rel=0.25)


def test_several_samples_and_cuts_equal_separate_fits(cosmology, make, mock, fit):
    samples, models = [mock.tracers, make(bias={"b1": 1.0}).tracers], [replace(MODEL, k_max=0.1), MODEL]
    steps = []

    def track(items, description):
        steps.extend([description] * len(items))
        return items

    together = urfeld.fit_fields(samples, mock.initial, cosmology, redshift=0.5, models=models, track=track)
    assert steps.count("Forward model") == 9
    for found, (model, sample) in zip(together, [(m, s) for m in models for s in samples], strict=True):
        assert found.alpha.mean == pytest.approx(fit(sample, model=model).alpha.mean, abs=0.02 * found.alpha.sigma)


def test_a_supplied_matter_field_stands_in_for_lpt(cosmology, make):
    initial, grid = make(n=64).initial, urfeld.Grid(BOX, 96)
    linear = urfeld.resize(initial.values, initial.grid, 96) * np.float32(urfeld.growth_factor(cosmology, 0.5))
    matter = MeshField(urfeld.lpt_density(linear, grid, 2, "pcs"), BOX, "pcs", name="the matter")
    tracers = 1.5 * urfeld.deconvolve(matter.values, grid, "pcs") + urfeld.gaussian_field(lambda k: 10.0, grid, 5)
    arguments = MeshField(tracers, BOX), initial, cosmology
    model = ForwardModel.schmidt2019(0.1, k_max=0.1)
    supplied, own = (urfeld.fit_field(*arguments, redshift=0.5, model=model, matter=m) for m in (matter, None))
    assert supplied.alpha.mean == pytest.approx(1, abs=3.5 * supplied.alpha.sigma)
    assert supplied.alpha.mean == pytest.approx(own.alpha.mean, abs=0.1 * own.alpha.sigma)
    assert "5-15 %" in supplied.warnings[0]
    with pytest.raises(InputError, match="at the tracers' redshift"):
        urfeld.fit_field(*arguments, redshift=1.0, model=model, matter=matter)
    with pytest.raises(InputError, match=r'matter\.axes = "yxz"'):
        urfeld.fit_field(
            *arguments, redshift=0.5, model=model, matter=replace(matter, values=matter.values.swapaxes(0, 1))
        )


def test_the_edgeworth_term_of_poisson_points_is_that_of_equation_5_4(rng):
    # Points that sample 1 + delta have B = 1 / nbar^2, and the term is the sum of |delta|^2 over closed triangles.
    grid, modes = urfeld.Grid(100.0, 64), urfeld.ModeSet(100.0, 1.0)
    positions = rng.uniform(0, 100, (6000, 3))
    positions = positions[rng.uniform(0, 2, 6000) < 1 + 0.8 * np.cos(positions[:, 2] * grid.k_fundamental)]
    density, count = 0.4 * (modes.indices.T == [0, 0, 1]).all(axis=1), len(positions)
    residual = urfeld.Catalogue(positions, 100.0).modes(modes, grid) - density
    found = edgeworth_term(residual, density, np.full(modes.size, 1 / count), modes)
    assert found["bispectrum"] == pytest.approx((100.0**3 / count) ** 2, rel=0.15)
    both = np.hstack([modes.indices, -modes.indices]).T
    triangles = len({*map(tuple, both.tolist())} & {*map(tuple, (both + np.array([0, 0, 1])).tolist())})
    assert found["term"] == pytest.approx(2 * 0.4**2 * triangles, rel=0.25)


def test_validity_numbers_of_a_power_law():
    k = np.geomspace(1e-3, 10, 50)
    power = urfeld.LinearPower(k, 2 * np.pi**2 / k**3 * (k / 0.25) ** 1.3)
    assert nonlinear_scale(power) == pytest.approx((0.25, -1.7), rel=1e-4)
    found = validity_numbers(power, cutoff=0.1, k_max=0.05, radius=5.0, b1=2.0, noise_k2=8e4)
    assert found["derivative"] == pytest.approx(0.25)
    assert found["loop"] == pytest.approx(0.4**1.3, rel=1e-4)
    assert found["noise"] == pytest.approx(0.01 * 2e4 / power(0.1))
    assert found["non_gaussian"] == pytest.approx(2.0 * 0.05**3 * power(0.05) / (6 * np.pi**2))
