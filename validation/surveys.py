"""Redshift space, the bispectrum, masks, joint tracers and f_NL: python validation/surveys.py SHARED [PART ...]"""

import json
import sys
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
from checks import run_parts
from sample import over_mocks

import urfeld
from urfeld import FitOptions, ForwardModel, Uniform
from urfeld.cosmology.primordial import density_per_potential
from urfeld.inference.estimate import Estimate

COSMOLOGY, ABACUS = map(urfeld.Cosmology.preset, ("schmidt2019", "abacus_c000"))
F_NL, RATE = {"f_NL": Uniform(-3000, 3000), "b_phi": "universality"}, {"f": Uniform(-0.5, 2.5)}
MOCKS = 100


def _against(estimate, truth, limit=2.5):
    pull = (estimate.mean - truth) / estimate.sigma
    return f"{estimate.mean:.4g} +- {estimate.sigma:.2g} for {truth:.4g} ({pull:+.1f} sigma)", abs(pull) < limit


def _named(name, estimate, truth, limit=2.5):
    text, passed = _against(estimate, truth, limit)
    return f"{name} = {text}", passed


def desi(shared):
    """The number density is not recorded. It only sets the unit of the noise terms."""
    folder = shared / "data/spectra/abacus_desi_lrg"
    k, *power = np.loadtxt(folder / "abacus_cubic_LRG_mean_ell02_data.txt").T
    data = urfeld.SpectrumData(
        k=k, redshift=0.8, k_min=0.02, k_max=0.18, layout=("P0", "P2"), mocks=1000,
        spectra={f"P{2 * i}": urfeld.Spectrum(row, nbar=5e-4, shot_noise="subtracted") for i, row in enumerate(power)},
        bins=urfeld.Bins(2000.0, 0.005 * np.arange(100), 0.005 * np.arange(1, 101)),
        covariance=urfeld.read_covariance(folder / "abacus_cubic_LRG_covariance_V25.txt"),
    )  # fmt: skip
    fit = urfeld.fit_spectrum(data, ABACUS)
    for name, truth in (fit.truth | {"sigma8": 0.807952}).items():
        yield _named(name, fit.parameters[name], truth, 2)
    yield "chi2 = {chi2_min:.1f} for {n_dof}; FoB {fob:.2f}".format(**fit.metrics), fit.converged


def bispectrum(shared):
    """2LPT with the Lagrangian weights 1 + b1L delta + b2L delta^2, at an amplitude where the loops are small.

    The mean of a field and its negative has no term of third order, which is most of the sample variance.
    """
    grid, power, bias = urfeld.Grid(1000.0, 64), urfeld.linear_power(COSMOLOGY).scaled(0.1), {"b1L": 0.8, "b2L": 0.3}
    lattice, found = np.indices(grid.shape).reshape(3, -1).T * grid.cell, {"mmm": [], "ggg": []}
    for seed, paired in np.ndindex(12, 2):
        linear = np.asarray(
            urfeld.sharp_k(urfeld.gaussian_field(power, grid, seed, fixed=True, paired=paired), grid, 0.1)
        )
        moved = lattice + np.asarray(urfeld.lpt_displacements(linear, grid, 2)).sum(axis=0).reshape(3, -1).T
        weights = (1 + bias["b1L"] * linear + bias["b2L"] * (linear**2 - linear.var())).ravel()
        for name, given in (("mmm", None), ("ggg", weights)):
            measured = urfeld.measure_bispectrum(moved % grid.box, grid, k_max=0.1, step=0.0125, weights=given)
            found[name].append(measured.bispectrum)
    eulerian = {
        name: value for name, value in urfeld.convert_bias(bias, "lagrangian", "galileon").items() if name != "bGamma3"
    }
    for name, values in found.items():
        ratios = np.reshape(values, (12, 2, -1)).mean(axis=1) / urfeld.tree_bispectrum(power, measured, eulerian, name)
        mean, error = ratios.mean(axis=0), ratios.std(axis=0, ddof=1) / 12**0.5
        level, chi2 = np.average(mean, weights=error**-2), np.mean(((mean - 1) / error) ** 2)
        text = f"B_{name} over the model in {len(mean)} bins: {level:.4f}; "
        text += f"median error {np.median(error):.1%}, chi2 {chi2:.2f} a bin"
        yield text, abs(level - 1) < 0.02 and chi2 < 2


def _halos(shared, redshift):
    return urfeld.read_catalogue(
        shared / f"data/cola/halos_z{redshift}.npy", 1000.0, redshift=redshift, velocities=True
    )


def joint_spectra(shared):
    """The shape of the spectrum is fixed, as it is at the field level."""
    grid = urfeld.Grid(1000.0, 128)
    for redshift, k_max in ((0, 0.1), (0, 0.08), (1, 0.1)):
        halos = _halos(shared, redshift)
        power, triangles = (
            urfeld.measure_power(halos, grid),
            urfeld.measure_bispectrum(halos, grid, k_max=0.11, step=4 * np.pi / 1000),
        )
        data = urfeld.SpectrumData(
            k=power.k, spectra={"gg": urfeld.Spectrum(power.power, nbar=1 / power.shot_noise, shot_noise="included")},
            redshift=redshift, bins=power.bins, k_max=k_max, bispectrum=triangles, bispectrum_k_max=k_max,
        )  # fmt: skip
        # sigma8 from 0.4 to 1.8 times the truth, as in urfeld sample
        amplitude = 2e-9 * (0.85 / urfeld.linear_power(COSMOLOGY.changed(A_s=2e-9, sigma8=None)).sigma8) ** 2
        priors = {
            "h": 0.7,
            "omega_c": COSMOLOGY.omega_c,
            "A_s": Uniform(0.16 * amplitude, 3.24 * amplitude),
            "b1": Uniform(0.25, 10),
        }
        priors |= {"b2": Uniform(-30, 30), "bG2": Uniform(-10, 10)}
        fit = urfeld.fit_spectrum(data, COSMOLOGY, priors, projection=False)
        text, passed = _against(fit.parameters["sigma8"], 0.85)
        goodness = "chi2 = {chi2_min:.1f} for {n_dof}".format(**fit.metrics)
        yield f"z = {redshift}, k_max = {k_max}: sigma8 = {text}; {goodness}", passed and fit.converged


def _field(shared, folder, redshift, *overrides):
    halos = json.dumps(str(shared / f"data/cola/halos_z{redshift}.npy"))
    given = [f"tracers.file={halos}", f"tracers.redshift={redshift}", "estimator.bootstrap=0", *overrides]
    result = urfeld.run_field(shared / "cases/field_cola.toml", folder, given, overwrite=True)
    assert result["converged"], result["warnings"]
    return {name: Estimate(**entry) for name, entry in result["parameters"].items()}


def growth_rate(shared):
    with tempfile.TemporaryDirectory() as out:
        for (redshift, truth), axis in ((pair, axis) for pair in ((0, 0.5128), (1, 0.8693)) for axis in "xyz"):
            given = f"tracers.line_of_sight={axis}", "parameters.f={uniform=[-0.5, 2]}"
            found, unshifted = (
                _field(shared, out, redshift, *given, f"tracers.redshift_space={s}") for s in ("true", "false")
            )
            text, passed = _against(found["f"], truth)
            null = f"before the shift {unshifted['f'].mean:+.3f} +- {unshifted['f'].sigma:.3f}"
            yield f"z = {redshift} along {axis}: f = {text}; {null}; alpha {found['alpha'].mean:.3f}", passed
        matter = json.dumps(str(shared / "data/cola/matter_z1.npy"))
        config = Path(out) / "matter.toml"
        text = (shared / "cases/field_cola.toml").read_text().replace("log_mass", "# log_mass")
        config.write_text(text.replace('"../', f'"{shared}/'))
        for axis in "xz":
            given = [
                f"tracers={{file={matter}, redshift=1, line_of_sight='{axis}'}}",
                "parameters.f={uniform=[-0.5, 2]}",
            ]
            rate = urfeld.run_field(config, out, given, overwrite=True)["parameters"]["f"]["mean"]
            yield f"the real-space matter at z = 1 along {axis}: f = {rate:+.4f}", abs(rate) < 0.005


def no_f_nl(shared):
    with tempfile.TemporaryDirectory() as out:
        for redshift in (0, 1):
            given = "parameters={f_NL={uniform=[-1000, 1000]}, b_phi='universality'}"
            yield _named(f"z = {redshift}, field: f_NL", _field(shared, out, redshift, given)["f_NL"], 0)
            both = _field(shared, out, redshift, given, "tracers={log_mass=[13, 13.75, 16], joint=true}")
            yield _named(f"z = {redshift}, two mass bins: f_NL", both["f_NL"], 0)
            yield _named(f"z = {redshift}, spectrum: f_NL", _spectrum_f_nl(_halos(shared, redshift), redshift), 0)


def _spectrum_f_nl(tracers, redshift):
    power = urfeld.measure_power(tracers, urfeld.Grid(tracers.box, 96))
    spectra = {"gg": urfeld.Spectrum(power.power, nbar=1 / power.shot_noise, shot_noise="included")}
    data = urfeld.SpectrumData(k=power.k, spectra=spectra, redshift=redshift, bins=power.bins, k_max=0.12)
    priors = {
        "h": 0.7,
        "omega_c": COSMOLOGY.omega_c,
        "b1": Uniform(0.25, 6),
        "bG2": "coevolution",
        "bGamma3": "coevolution",
    }
    return urfeld.fit_spectrum(data, COSMOLOGY, priors | F_NL, sampler=urfeld.Sampler(ess=2000)).parameters["f_NL"]


def n_body_f_nl(shared):
    """Halos of a particle-mesh run know nothing of the model. Two signs of f_NL cancel the noise that they share.

    Their true b_phi is 2 dln(count) / dln(sigma8), from two more runs.
    """
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch)
        (out / "mock.toml").write_text('cosmology.preset = "schmidt2019"\nmock.box = 600.0\ngravity.particles = 210')
        settings = ["cosmology.sigma8=0.81", "cosmology.sigma8=0.89", "initial.f_NL=-1000", "initial.f_NL=1000"]
        runs = [urfeld.run_mock(out / "mock.toml", out / setting, [setting]) for setting in settings]
        low, high = (run["outputs"][0]["halos"]["count"] for run in runs[:2])
        response = 2 * np.log(high / low) / np.log(0.89 / 0.81)
        for name, b_phi in (("universal", "universality"), (f"measured, {response:.2f}", response)):
            given = [f"parameters.b_phi={b_phi}", "parameters.f_NL={uniform=[-3e3, 3e3]}"]
            fits = (urfeld.run_field(out / each / "field_z0.toml", out, given, overwrite=True) for each in settings[2:])
            control, found = (fit["parameters"]["f_NL"] for fit in fits)
            text = f"b_phi {name}: f_NL = -1000 and 1000 give {control['mean']:.0f} and {found['mean']:.0f}"
            yield (
                f"{text}, +- {found['sigma']:.0f}",
                name == "universal" or 1600 < found["mean"] - control["mean"] < 2400,
            )


def _pulls(fits, truths):
    return {
        name + str(place or ""): (fit.parameters[name].mean - truth) / fit.parameters[name].sigma
        for place, (fit, own) in enumerate(zip(fits, truths, strict=True))
        for name, truth in own.items()
    }


def masked(seed, soft):
    """Poisson points with signal up to 0.18 h/Mpc, fitted up to 0.12, so that the mask brings unmodelled modes down.

    `soft` = None is the control, which has no mask.
    """
    x = (np.arange(16) + 0.5) / 16
    mask = np.broadcast_to((x < 0.5)[:, None, None] * (0.2 + 0.8 * x[:, None] if soft else 1.0), (16,) * 3)
    model, bias, mask = ForwardModel(0.18), {"b1": 1.0, "b_sigma2": 0.2}, None if soft is None else mask
    with warnings.catch_warnings(action="ignore"):
        mock = urfeld.biased_mock(
            COSMOLOGY, box=400.0, redshift=1.0, bias=bias, nbar=3e-3, model=model, noise="poisson", seed=seed, mask=mask
        )
    fit = urfeld.fit_field(mock.tracers, mock.initial, COSMOLOGY, redshift=1.0, model=replace(model, k_max=0.12))
    return _pulls([fit], [{"alpha": 1.0, "b1": 1.0}]) | {"converged": fit.converged}


def two_tracers(seed, f_nl):
    """In redshift space, with noise that is anticorrelated as that of halos is."""
    model, biases = (
        ForwardModel(0.1, line_of_sight="z"),
        [{"b1": 1.3, "b_sigma2": -0.2}, {"b1": 2.6, "b_sigma2": 0.4, "c_mu2": 8.0}],
    )
    given = {"box": 640.0, "redshift": 0.5, "model": model, "seed": seed, "f_NL": f_nl, "n": 24}
    mocks = [urfeld.biased_mock(COSMOLOGY, bias=bias, nbar=1e-3, tracer=i, **given) for i, bias in enumerate(biases)]
    shared = urfeld.gaussian_field(lambda k: 400.0, mocks[0].initial.grid, seed, stream=9)
    samples = [
        urfeld.MeshField(mock.tracers.values + sign * shared, 640.0) for mock, sign in zip(mocks, (1, -1), strict=True)
    ]
    options = FitOptions(F_NL | RATE)
    fits = urfeld.fit_fields(
        samples, mocks[0].initial, COSMOLOGY, redshift=0.5, models=[model], options=options, joint=True
    )
    truth = {"alpha": 1.0, "f": urfeld.growth_rate(COSMOLOGY, 0.5), "f_NL": f_nl, "b1": 1.3, "P_cross_2": -400.0}
    return _pulls(fits, [truth, {"b1": 2.6}]) | {
        "converged": fits[0].converged,
        "sigma": fits[0].parameters["f_NL"].sigma,
    }


def spectrum_pulls(seed, f_nl):
    """Linear tracers of a non-Gaussian field, whose response to the potential is put in by hand."""
    grid, power = urfeld.Grid(4000.0, 48), urfeld.linear_power(COSMOLOGY, 1.0)
    growth = urfeld.growth_factor(COSMOLOGY, 1.0)

    def total(k):
        return (2 + f_nl * 2 * 1.686 / (growth * density_per_potential(COSMOLOGY, k))) ** 2 * power(k) + 1e3

    measured = urfeld.measure_power(urfeld.MeshField(urfeld.gaussian_field(total, grid, seed), grid.box), grid)
    spectra = {"gg": urfeld.Spectrum(measured.power, nbar=1e-3, shot_noise="included")}
    data = urfeld.SpectrumData(k=measured.k, spectra=spectra, redshift=1.0, bins=measured.bins, k_max=0.03)
    fixed = dict.fromkeys(("b2", "bG2", "bGamma3", "c0", "alphaP1"), 0.0) | {"h": 0.7, "omega_c": COSMOLOGY.omega_c}
    fit = urfeld.fit_spectrum(data, COSMOLOGY, fixed | F_NL, sampler=urfeld.Sampler(ess=1000))
    return _pulls([fit], [{"f_NL": f_nl}]) | {"converged": fit.converged, "sigma": fit.parameters["f_NL"].sigma}


def pulls(shared):
    cases = [
        (masked, False),
        (masked, True),
        (two_tracers, 0.0),
        (two_tracers, 100.0),
        (spectrum_pulls, 0.0),
        (spectrum_pulls, 100.0),
        (masked, None),
    ]
    for number, (function, setting) in enumerate(cases):
        found = over_mocks(function, [(1000 * number + seed, setting) for seed in range(MOCKS)])
        title, converged, sigma = f"{function.__name__}({setting})", found.pop("converged"), found.pop("sigma", None)
        yield (
            f"{title}: {converged.sum()} converge" + ("" if sigma is None else f"; sigma(f_NL) {np.median(sigma):.0f}"),
            converged.all(),
        )
        for name, values in found.items():
            mean, width, error = values.mean(), values.std(ddof=1), MOCKS**-0.5
            yield (
                f"  {name}: mean {mean:+.2f}, width {width:.2f}",
                abs(mean) < 3 * error and abs(width - 1) < 3 * error / 2**0.5,
            )


def free_phases(shared):
    model = ForwardModel(0.14, lpt_order=2, bias_order=2, particles=24, mesh=24, line_of_sight="z")
    bias = {"b1": 2.0, "b_sigma2": 0.2, "c_mu2": 5.0}
    mock = urfeld.biased_mock(COSMOLOGY, box=350.0, redshift=0.5, bias=bias, nbar=1e-3, model=model, f_NL=300.0)
    options = urfeld.SampleOptions({"f": Uniform(0, 2)} | F_NL, noise="gaussian", ess=100)
    found = urfeld.sample_field(
        mock.tracers, COSMOLOGY, redshift=0.5, nbar=1e-3, model=model, options=options, truth=mock.initial
    )
    for name, truth in {"alpha": 1.0, "f": urfeld.growth_rate(COSMOLOGY, 0.5), "f_NL": 300.0, "b1": 2.0}.items():
        yield _named(name, found.parameters[name], truth)
    yield (
        "R-hat {r_hat:.3f}, {ess:.0f} samples from {gradients:,} gradients".format(**found.diagnostics),
        found.converged,
    )


if __name__ == "__main__":
    parts = [desi, bispectrum, joint_spectra, growth_rate, no_f_nl, n_body_f_nl, pulls, free_phases]
    sys.exit(run_parts(parts, *sys.argv[1:]))
