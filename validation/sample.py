"""Checks the posterior with the initial field free: python validation/sample.py SHARED [ranks poisson variants bao]

Each mock's result is kept in the user's cache until the code changes, so an interrupted run goes on.
"""

import sys
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from checks import run_parts
from scipy.stats import kstest

import urfeld
from urfeld import Normal, Uniform
from urfeld.machine import thread_count
from urfeld.store.cache import cached_arrays, content_hash
from urfeld.workers import Workers

COSMOLOGY = urfeld.Cosmology.preset("schmidt2019")


def second_order(size):
    return urfeld.ForwardModel(0.14, lpt_order=2, bias_order=2, particles=size, mesh=size)


def kept(function, *arguments):
    sources = [Path(__file__), *sorted(Path(urfeld.__file__).parent.rglob("*.py"))]
    key = {"code": [*map(content_hash, sources)], "arguments": arguments}
    return cached_arrays(f"validation-{function.__name__}", key, lambda: function(*arguments))


def over_mocks(function, cases):
    """Each entry of `function(*case)`, as an array over the `cases`."""
    with Workers(thread_count()) as workers:
        run = workers.in_order
        found = run([partial(kept, function, *case) for case in cases])
    return {name: np.array([each[name] for each in found]) for name in found[0]}


def drawn(priors, generator):
    return {
        name: generator.uniform(p.low, p.high) if isinstance(p, Uniform) else generator.normal(p.mean, p.sigma)
        for name, p in priors.items()
    }


def rank_of_truth(seed):
    """All parameters come from their priors; the noise from its default one."""
    priors = {
        "alpha": Uniform(0.5, 1.5), "b1": Normal(2.0, 0.3), "b_sigma2": Normal(0.0, 0.3), "b_trM1M1": Normal(0.0, 0.3),
        "c_lap": Normal(0.0, 5.0),
    }  # fmt: skip
    generator, shared = np.random.default_rng(seed), {"redshift": 0.5, "model": second_order(16)}
    truth = drawn(priors, generator) | {"P_noise": 1e3 * np.exp(generator.normal(0, 0.3))}
    bias = {name: truth[name] for name in priors if name != "alpha"}
    mock = urfeld.biased_mock(
        COSMOLOGY, box=250.0, bias=bias, nbar=1 / truth["P_noise"], alpha=truth["alpha"], seed=seed, **shared
    )
    options = urfeld.SampleOptions(priors, "gaussian", 0, chains=2, ess=60, seed=seed, processes=1)
    found = urfeld.sample_field(mock.tracers, COSMOLOGY, nbar=1e-3, options=options, **shared)
    chains = found.chains | {"b1 alpha": found.chains["b1"] * found.chains["alpha"]}
    truth["b1 alpha"] = truth["b1"] * truth["alpha"]
    facts = {"converged": found.converged, "sigma": found.alpha.sigma}
    return facts | {name: np.mean(chains[name] < value) for name, value in truth.items()}


def ranks(_):
    found = over_mocks(rank_of_truth, [(seed,) for seed in range(100)])
    converged, sigma = found.pop("converged"), found.pop("sigma").mean()
    yield f"{converged.sum()} of {len(converged)} converged; sigma(alpha) is {sigma:.2f}", converged.mean() > 0.95
    for name, values in found.items():
        p = kstest(values, "uniform").pvalue
        yield f"{name}: KS p = {p:.3f}", p > 0.01


def pull_of_points(seed, noise):
    """The signal is weak, since a Poisson mean must not be negative. Narrow priors keep bias from hiding an error."""
    priors = {"alpha": Uniform(0.6, 1.5), "b1": Normal(1.0, 0.15), "c_lap": Normal(0.0, 2.0)}
    priors |= dict.fromkeys(("b_sigma2", "b_trM1M1"), Normal(0.0, 0.1))
    shared, bias = {"redshift": 1.25, "model": second_order(24)}, drawn(priors, np.random.default_rng(seed))
    alpha = bias.pop("alpha")
    with warnings.catch_warnings(action="ignore"):
        mock = urfeld.biased_mock(
            COSMOLOGY, box=375.0, bias=bias, nbar=1e-3, noise="poisson", alpha=alpha, seed=seed, **shared
        )
    options = urfeld.SampleOptions(priors, noise, 0, chains=2, ess=30, seed=seed, processes=1)
    found = urfeld.sample_field(mock.tracers, COSMOLOGY, options=options, **shared)
    facts = {"converged": found.converged, "sigma": found.alpha.sigma, "clipped": mock.clipped}
    return facts | {"pull": (found.alpha.mean - alpha) / found.alpha.sigma}


def poisson(_):
    """The default noise, and the Gaussian one on the same mocks."""
    default = over_mocks(pull_of_points, [(seed, "density") for seed in range(100)])
    pulls = default["pull"]
    yield (
        f"{default['converged'].sum()} of {len(pulls)} converged; the pull of alpha is {pulls.mean():+.2f} +- "
        f"{pulls.std() / len(pulls) ** 0.5:.2f}, of width {pulls.std():.2f}; sigma(alpha) is "
        f"{default['sigma'].mean():.2f}; {default['clipped'].mean():.2%} of the volume was clipped",
        abs(pulls.mean()) < 0.3 and default["converged"].mean() > 0.95,
    )
    gaussian = over_mocks(pull_of_points, [(seed, "gaussian") for seed in range(30)])["pull"]
    change = gaussian - pulls[: len(gaussian)]
    yield (
        f"Gaussian noise changes the pull by {change.mean():+.2f} +- {change.std() / len(change) ** 0.5:.2f}",
        abs(pulls.mean() + change.mean()) > abs(pulls.mean()) - 2 * change.std() / len(change) ** 0.5,
    )


def alpha_by(sampler, basis):
    """With the spectrum's shape free too."""
    shared, model = {"redshift": 0.5, "nbar": 1e-3}, second_order(16)
    tracers = urfeld.biased_mock(COSMOLOGY, box=250.0, bias={"b1": 2.0}, model=model, **shared).tracers
    priors = {"n_s": Uniform(0.85, 1.1), "omega_c": Uniform(0.1, 0.15)}
    options = urfeld.SampleOptions(priors, "gaussian", 0, sampler, chains=2, ess=150, processes=1)
    found = urfeld.sample_field(tracers, COSMOLOGY, model=replace(model, basis=basis), options=options, **shared)
    sizes = found.diagnostics["ess_by_parameter"]
    facts = {"converged": found.converged, "cost": found.diagnostics["sampling_gradients"] / sizes["alpha"]}
    return facts | {name: [found.parameters[name].mean, found.parameters[name].sigma, sizes[name]] for name in sizes}


def variants(_):
    """The other kernels against the default on one mock, and the Eulerian basis against its truth."""
    cases = [(sampler, "lagrangian") for sampler in ("adjusted", "nuts", "mclmc")]
    found = over_mocks(alpha_by, cases)
    converged, costs = found.pop("converged"), found.pop("cost")
    means, sigmas, sizes = np.transpose(list(found.values()))
    for row, (sampler, _) in enumerate(cases):
        shifts = abs(means[row] - means[0]) / sigmas[0]
        is_exact = (shifts < 3.5 * np.sqrt(1 / sizes[row] + 1 / sizes[0])).all()
        text = f"{sampler}: cost {costs[row]:.0f}; the means are within {shifts.max():.2f} sigma of the default's"
        yield text, converged[row] and (is_exact or sampler == "mclmc")
    found = kept(alpha_by, "adjusted", "eulerian")
    truth = {"alpha": 1.0, "b1": 2.0, "n_s": COSMOLOGY.n_s, "omega_c": COSMOLOGY.omega_c}
    worst = max(abs(found[name][0] - value) / found[name][1] for name, value in truth.items())
    yield (
        f"the Eulerian basis: {', '.join(truth)} within {worst:.1f} sigma of the truth",
        found["converged"] and worst < 3,
    )


def bao_scales(seed, scale):
    """(mean, sigma, converged) with the phases free, from the power spectrum to the same k, and at known phases."""
    model, bias = second_order(48), {"b1": 2.0, "b_sigma2": 0.2, "b_trM1M1": 0.2, "c_lap": 0.2}
    shared, free = {"redshift": 0.5, "model": model}, {"bao_scale": Uniform(0.85, 1.15)}
    stretched = COSMOLOGY.changed(bao_scale=scale)
    mock = urfeld.biased_mock(stretched, box=750.0, bias=bias, nbar=1e-3, seed=seed, n=48, **shared)
    options = urfeld.SampleOptions(free | {"alpha": 1.0}, "gaussian", 0, chains=2, ess=40, seed=seed, processes=1)
    fits = {"sample": urfeld.sample_field(mock.tracers, COSMOLOGY, nbar=1e-3, options=options, **shared)}

    measured = urfeld.measure_power(mock.tracers, mock.tracers.grid)
    spectra = {"gg": urfeld.Spectrum(measured.power, nbar=1e-3, shot_noise="included")}
    data = urfeld.SpectrumData(
        k=measured.k, spectra=spectra, redshift=0.5, k_max=0.14 - np.pi / 750, bins=measured.bins
    )
    fits["fit"] = urfeld.fit_spectrum(data, COSMOLOGY, free | {"h": COSMOLOGY.h, "omega_c": COSMOLOGY.omega_c})

    unstretched = urfeld.biased_mock(COSMOLOGY, box=750.0, bias=bias, nbar=1e-3, seed=seed, n=48, **shared).initial
    options = urfeld.FitOptions(priors=free, bootstrap=0)
    fits["field"] = urfeld.fit_field(mock.tracers, unstretched, COSMOLOGY, options=options, **shared)
    return {
        name: [fit.parameters["bao_scale"].mean, fit.parameters["bao_scale"].sigma, fit.converged]
        for name, fit in fits.items()
    }


def bao(_):
    scales = np.array([0.97, 1.03] * 2)
    for name, found in over_mocks(bao_scales, list(enumerate(scales.tolist()))).items():
        for scale in (0.97, 1.03):
            means, sigmas, converged = found[scales == scale].T
            error, worst = np.linalg.norm(sigmas) / len(means), max(abs(means - scale) / sigmas)
            yield (
                f"{name} for {scale}: {means.mean():.4f} +- {error:.4f} from {len(means)} mocks; each has an error of "
                f"{sigmas.mean():.4f}, and the worst is {worst:.1f} sigma off",
                converged.all() and abs(means.mean() - scale) < 2.5 * error,
            )


if __name__ == "__main__":
    sys.exit(run_parts([ranks, poisson, variants, bao], *sys.argv[1:]))
