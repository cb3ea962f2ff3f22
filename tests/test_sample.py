import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import norm

import urfeld
from urfeld import ForwardModel, InputError, Normal, SampleOptions, Uniform
from urfeld.field.free import frame as frames
from urfeld.field.free.density import Data, JointPosterior, as_parts, from_parts
from urfeld.field.free.moves import Target
from urfeld.field.free.peak import first_frame
from urfeld.field.modulation import gaussian_part
from urfeld.mesh.spectra import field_from_values

BOX, NBAR, B1 = 300.0, 1e-4, 1.5
LINEAR = ForwardModel(0.1, gravity="linear", bias_order=1, derivative_order=0)
KNOWN = {"b1": B1, "P_noise": 1 / NBAR}


@pytest.fixture(scope="module")
def linear(cosmology):
    return urfeld.biased_mock(cosmology, box=BOX, redshift=1.0, bias={"b1": B1}, nbar=NBAR, model=LINEAR)


def wiener(mock, cosmology, alphas):
    """For each alpha: ln(likelihood), the modes of the mean field today, and the field's variance."""
    modes, growth = LINEAR.modes(BOX), urfeld.growth_factor(cosmology, 1.0)
    data, prior = mock.tracers.modes(modes), np.outer(alphas**2, urfeld.linear_power(cosmology)(modes.k)) / BOX**3
    total = (B1 * growth) ** 2 * prior + 1 / NBAR / BOX**3
    gain = B1 * growth * prior / total
    return -(np.log(total) + abs(data) ** 2 / total).sum(1), gain * data, 2 * (prior * (1 - B1 * growth * gain)).sum(1)


def test_linear_tracers_give_the_wiener_filter_and_the_analytic_amplitude(cosmology, linear):
    options = SampleOptions(KNOWN, "gaussian", 0, chains=2, ess=3000, processes=1)
    found = urfeld.sample_field(linear.tracers, cosmology, redshift=1.0, nbar=NBAR, model=LINEAR, options=options)
    alphas, n = np.linspace(0.4, 1.8, 281), len(found.fields["initial"])
    heights, means, variances = wiener(linear, cosmology, alphas)
    weights = np.exp(heights - heights.max()) / np.exp(heights - heights.max()).sum()
    alpha, fields = weights @ alphas, np.array([field_from_values(mean, LINEAR.modes(BOX), n) for mean in means])
    sigma, mean = np.sqrt(weights @ (alphas - alpha) ** 2), np.tensordot(weights, fields, 1)
    variance = weights @ variances + np.tensordot(weights, (fields - mean) ** 2, 1)

    samples, size = found.diagnostics["transitions"] / 2, found.diagnostics["ess"]
    scatter = np.sqrt(np.mean((found.fields["initial"] - mean) ** 2 / variance))
    ratio = found.fields["initial_variance"] / variance
    print(f"\n{found.alpha}, analytic {alpha:.4f} +- {sigma:.4f}; {size:.0f} effective samples; {samples:.0f} fields")
    print(f"mean field: {scatter:.4f} sigma rms; variance ratio {ratio.mean():.4f} with a scatter of {ratio.std():.4f}")
    assert found.converged and not found.diagnostics["divergent"] + found.diagnostics["non_finite"]
    assert abs(found.alpha.mean - alpha) < 3.5 * sigma / size**0.5
    assert found.alpha.sigma == pytest.approx(sigma, rel=3.5 / size**0.5)
    assert scatter < 1.5 / samples**0.5
    assert ratio.mean() == pytest.approx(1, abs=0.01) and ratio.std() < 2 * (2 / samples) ** 0.5
    growth = urfeld.growth_factor(cosmology, 1.0)
    assert found.fields["evolved"] == pytest.approx(growth * found.fields["initial"], abs=2e-3)


def test_the_most_probable_linear_field_is_the_wiener_filter(cosmology, linear):
    options = SampleOptions(KNOWN, "gaussian", 0)
    found = urfeld.reconstruct_field(linear.tracers, cosmology, redshift=1.0, nbar=NBAR, model=LINEAR, options=options)
    expected = field_from_values(
        wiener(linear, cosmology, np.ones(1))[1][0], LINEAR.modes(BOX), len(found.fields["initial"])
    )
    assert found.converged and not hasattr(found, "parameters")
    assert found.fields["initial"] == pytest.approx(expected, abs=2e-3)


@pytest.mark.long
def test_the_warm_up_copes_with_strong_quadratic_bias(cosmology):
    """Dense peaks are then far stiffer than the linear filter expects."""
    given = {
        "redshift": 0.5,
        "nbar": 1e-3,
        "model": ForwardModel(0.14, lpt_order=1, bias_order=2, particles=16, mesh=16),
    }
    mock = urfeld.biased_mock(cosmology, box=250.0, bias={"b1": 2.0, "b_sigma2": 0.8}, alpha=1.4, **given)
    options = SampleOptions({}, "gaussian", 0, chains=2, max_gradients=6000, processes=1)
    found = urfeld.sample_field(mock.tracers, cosmology, options=options, truth=mock.initial, **given)
    assert found.diagnostics["step"] > 0.25 and found.diagnostics["acceptance"] > 0.5
    assert abs(found.alpha.mean - 1.4) < 3 * found.alpha.sigma
    assert found.metrics["correlation"] > found.metrics["wiener_correlation"] + 0.05


def complex_noise(rng, size, rms):
    return (rms * rng.normal(size=(size, 2)) @ [1, 1j] / 2**0.5).astype(np.complex64)


def test_the_jacobian_of_any_frame_is_the_one_in_the_density(rng):
    parameters = SampleOptions(noise_order=2).parameters(ForwardModel(0.12, 0.1, bias_order=2))
    posterior = JointPosterior(200.0, parameters)
    size, count = posterior.initial.size, len(parameters.free)
    data = Data(complex_noise(rng, posterior.observed.size, 0.05), np.full(size, 0.03), 1e3)
    values = dict.fromkeys(parameters.names, 0.1) | {"alpha": 1.7, "b1": 2.0, "P_noise": 1e3}
    frame = first_frame(Target(posterior, data, "adjusted"), values)
    scales = {"shift": 0.02, "log_width": 0.2, "background": 3.0}
    frame = frame._replace(
        **{name: np.float32(rng.normal(0, scale, getattr(frame, name).shape)) for name, scale in scales.items()}
    )

    def flat(position):
        point, log_jacobian = frames.to_point(position, posterior, frame, data)
        return jnp.append(point.coordinates, point.modes), (point, log_jacobian)

    excesses = []
    with jax.enable_x64():
        slopes = jax.jit(jax.jacrev(flat, has_aux=True))
        for position in rng.normal(size=(3, count + 2 * size)):
            matrix, (point, log_jacobian) = jax.device_get(slopes(position))
            excesses.append(np.linalg.slogdet(matrix)[1] - log_jacobian)
            assert abs(np.triu(matrix[count:, count:], 1)).max() > 1e-3  # the shear acts
            assert frames.to_position(point, posterior, frame, data) == pytest.approx(position, abs=1e-4)
    assert np.ptp(excesses) < 1e-4


def test_a_prior_on_the_bare_parameters_keeps_its_density(rng):
    priors = {"b1": Normal(2, 0.3), "b_sigma2": Normal(0, 1), "b_trM1M1": Normal(1, 2), "P_noise": Normal(900, 200)}
    parameters = SampleOptions(priors, "gaussian", 0).parameters(ForwardModel(bias_order=2, derivative_order=0))
    excesses = []
    for point in rng.uniform(0.5, 1, (5, 5)):
        values, log_prior = parameters.values(point, 1e3)
        moved = [parameters.values(point + step, 1e3)[0] for step in 1e-6 * np.eye(5)]
        slopes = [[each[name] - values[name] for name in parameters.free] for each in moved]
        bare = sum(norm.logpdf(values[name], prior.mean, prior.sigma) for name, prior in priors.items())
        excesses.append(log_prior - bare - np.linalg.slogdet(slopes)[1])
        assert parameters.coordinates(values, 1e3) == pytest.approx(point)
    assert np.ptp(excesses) < 1e-4


def test_the_determinant_of_the_modulated_noise_by_brute_force(rng):
    modes = urfeld.ModeSet(250.0, 0.1)
    tracers, noise = (complex_noise(rng, modes.size, rms / (2 * modes.size) ** 0.5) for rms in (0.6, 0.3))

    def parts(residual):
        gaussian, log_determinant = gaussian_part(from_parts(residual.reshape(2, -1)), tracers, 1.0, 1.0, modes)
        return as_parts(gaussian).ravel(), log_determinant

    with jax.enable_x64():
        matrix, stated = jax.device_get(jax.jit(jax.jacrev(parts, has_aux=True))(as_parts(noise).ravel()))
    assert abs(stated) > 3
    assert -np.linalg.slogdet(matrix)[1] == pytest.approx(stated, abs=0.3)


def test_poisson_points_have_the_default_noise(cosmology):
    """At known phases the likelihood peaks near 1 for both of its coefficients."""
    model, nbar = ForwardModel(0.1, lpt_order=1, bias_order=1), 1e-4
    given = {"box": 2000.0, "redshift": 1.0, "bias": {"b1": 1.0}, "model": model}
    modes = model.modes(2000.0)
    signal = urfeld.biased_mock(cosmology, nbar=1e9, **given).tracers.modes(modes)
    points = urfeld.biased_mock(cosmology, nbar=nbar, noise="poisson", **given).tracers
    residual = points.modes(modes, urfeld.Grid(2000.0, 128), "pcs") - signal

    @jax.jit
    def height(delta, skew):
        gaussian, log_determinant = gaussian_part(*np.complex64([residual, signal]), delta, skew, modes)
        return -modes.size * jnp.log((abs(gaussian) ** 2).mean(dtype=float)) - log_determinant

    trials = np.float32([0.6, 1.0, 1.4])
    with jax.enable_x64():
        for heights in ([height(x, trials[1]) for x in trials], [height(trials[1], x) for x in trials]):
            curvature, slope, _ = np.polyfit(trials, heights, 2)
            assert -slope / 2 / curvature == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"priors": {"b2": 1.0}}, "b_sigma2"),
        ({"priors": {"b1": Uniform(1, 2)}}, "normal prior"),
        ({"priors": {"alpha": Uniform(-1, 2)}}, "alpha"),
        ({"priors": {"P_noise": float("nan")}}, "P_noise"),
        ({"chains": 1}, "chains"),
        ({"ess": 5}, "ess"),
        ({"sampler": "gibbs"}, "adjusted"),
        ({"noise": "poisson"}, "density"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        SampleOptions(**options).parameters(ForwardModel())


def test_tracers_that_cannot_be_sampled_are_refused(cosmology, linear, rng):
    with pytest.raises(InputError, match="no clustering"):
        urfeld.sample_field(rng.uniform(0, 500, (20_000, 3)), cosmology, redshift=0.0, box=500.0)
    with pytest.raises(InputError, match="how noisy"):
        urfeld.sample_field(linear.tracers, cosmology, redshift=1.0)
    with pytest.raises(InputError, match="Lower the cutoff"):
        urfeld.sample_field(
            rng.uniform(0, 9000, (1000, 3)), cosmology, redshift=0.0, box=9000.0, model=ForwardModel(1.0)
        )
