"""The one-loop model and its fit against references: python validation/spectrum.py SHARED [PART ...]

The parts are theory, emulator, ring, nbody, ranks and nautilus; by default all run. It exits 1 if a check fails.
"""

import json
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from checks import run_parts
from scipy.stats import kstest

import urfeld
from urfeld import Sampler, Spectrum, SpectrumData, Uniform

FLAGSHIP = urfeld.Cosmology.preset("pezzotta2024")
RANGES = {
    "h": (0.55, 0.85), "omega_c": (0.08, 0.16), "omega_b": (0.020, 0.024), "n_s": (0.92, 1.01),
    "A_s": (1.5e-9, 2.7e-9), "m_nu": (0.0, 0.3), "w0": (-1.3, -0.7), "wa": (-0.5, 0.5),
}  # fmt: skip
BIAS = {"b1": 1.395, "b2": -0.95, "bG2": -0.15, "bGamma3": 0.31, "c0": 1.0, "alphaP1": 0.253}


def exact_terms(cosmology, redshift, k):
    power = urfeld.linear_power(cosmology, redshift)
    return urfeld.OneLoop(power.k, k, cosmology).terms(power.power)


def loop_errors(terms, reference):
    """Each term's largest error, relative to its largest size over a row and its two neighbours."""
    _, _, P22, P13, b1b2, coupling, propagator, b1bGamma3, b2b2, b2bG2, bG2bG2 = reference.T
    expected = {"P22": P22, "P13": P13, "b1b1": P22 + P13, "b1b2": b1b2, "b1bG2": coupling + propagator}
    expected |= {"b1bGamma3": b1bGamma3, "b2b2": b2b2, "b2bG2": b2bG2, "bG2bG2": bG2bG2}
    sizes = {name: np.pad(abs(values), 1, "edge") for name, values in expected.items()}
    sizes = {name: np.max([size[:-2], size[1:-1], size[2:]], axis=0) for name, size in sizes.items()}
    return {name: np.max(abs(terms[name] - values) / sizes[name]) for name, values in expected.items()}


def theory(shared):
    linear, loops, galaxies = (
        np.loadtxt(shared / f"reference/{name}.txt") for name in ("linear_camb", "loops_z0_quadrature", "pgg_z0.9")
    )
    for method in ("fftlog", "quadrature"):
        terms = urfeld.OneLoop(linear[:, 0], loops[:, 0], FLAGSHIP, wiggles="none", loops=method).terms(linear[:, 1])
        worst = max(loop_errors(terms, loops).values())
        yield f"loops by {method}: {worst:.1e}", worst < 1e-5
    k, short = galaxies[:, 0], linear[(linear[:, 0] >= 1e-4) & (linear[:, 0] <= 10)]
    sources = {
        "the table": (urfeld.OneLoop(linear[:, 0], k, FLAGSHIP).terms(linear[:, 2]), 3e-5),
        "the table from 1e-4 to 10": (urfeld.OneLoop(short[:, 0], k, FLAGSHIP).terms(short[:, 2]), 3e-5),
        "the cosmology": (exact_terms(FLAGSHIP, 0.9, k), 5e-4),
    }
    for name, (terms, limit) in sources.items():
        error = np.max(abs(urfeld.one_loop_power(terms, k, BIAS | {"alphaP2": 0.5}, nbar=0.002) / galaxies[:, 3] - 1))
        yield f"P_gg from {name}: {error:.1e}", error < limit


def emulator(shared):
    """At 12 fresh cosmologies, which crowd towards the edges of the ranges."""
    k = np.r_[np.geomspace(1e-3, 0.05, 30), np.linspace(0.055, 0.5, 90)]
    for count in (2, 5, 8):
        ranges = dict(list(RANGES.items())[:count])
        model, errors = urfeld.build_emulator(FLAGSHIP, ranges, 0.9, k), []
        for shares in np.random.default_rng(count).beta(0.5, 0.5, (12, count)):
            point = {
                name: low + (high - low) * at for (name, (low, high)), at in zip(ranges.items(), shares, strict=True)
            }
            pair = model.terms(**point), exact_terms(FLAGSHIP.changed(**point), 0.9, k)
            for spectrum in ("gg", "mm"):
                ours, exact = (
                    urfeld.one_loop_power(terms, k, BIAS, spectrum, 0.002 if spectrum == "gg" else None)
                    for terms in pair
                )
                errors.append(np.max(abs(ours / exact - 1)))
        calls = len(model.linear.shape.degrees)
        yield (
            f"{count} parameters, {calls} CAMB nodes: {max(errors):.1e} (its own check: {model.error:.1e})",
            max(errors) < 2e-4,
        )


def compared(found, mean, sigma):
    """The largest shift in standard deviations, and the largest fractional change of a width."""
    shift = max(abs(found[name]["mean"] - mean[name]) / sigma[name] for name in mean)
    return shift, max(abs(found[name]["sigma"] / sigma[name] - 1) for name in mean)


def run(config, *overrides):
    with tempfile.TemporaryDirectory() as out:
        return urfeld.run_fit(config, out, overrides)


def ring(shared):
    reference = json.loads((shared / "reference/posterior_summary.json").read_text())["runs"]["importance"]
    for seed in range(10):
        result = run(shared / "cases/fit_ring.toml", f"sampler.seed={seed}")
        shift, width = compared(result["parameters"], reference["mean"], reference["sigma"])
        evidence, ess = result["metrics"]["ln_z"] - reference["lnZ"], result["diagnostics"]["ess"]
        good = result["converged"] and shift < 0.07 and width < 0.04 and abs(evidence) < 0.1 and ess >= 1e4
        yield f"seed {seed}: means {shift:.3f} sigma, widths {width:.1%}, ln Z {evidence:+.3f}, size {ess:,.0f}", good


def nbody(shared):
    with tempfile.TemporaryDirectory() as folder:
        quijote, table = Path(folder) / "quijote.toml", shared / "data/spectra/quijote/quijote_HR_spectra_z0.txt"
        quijote.write_text(
            f'cosmology.preset = "quijote"\n[data]\nfile = "{table}"\n'
            'spectrum = "mm"\nshot_noise = "neglected"\nbox = 1000.0\nredshift = 0.0\n'
        )
        for name, entry in json.loads((shared / "reference/fits_nbody.json").read_text())["fits"].items():
            config = shared / "cases/fit_abacus.toml" if name.startswith("lrg") else quijote
            result = run(config, f"data.k_max={entry['data']['kmax']}", *["parameters.bGamma3=free"] * ("free" in name))
            expected, metrics = entry["result"], result["metrics"]
            shift, width = compared(result["parameters"], expected["mean"], expected["sigma"])
            evidence, least = metrics["ln_z"] - expected["lnZ"], metrics["chi2_min"] - expected["chi2_min"]
            yield (
                f"{name}: all means {shift:.3f} sigma, widths {width:.1%}, ln Z {evidence:+.3f}, "
                f"least chi2 {least:+.3f}, noiseless FoB "
                f"{metrics['fob_noiseless']:.2f} for {entry['checks']['noiseless_projection']['FoB']:.2f}",
                result["converged"] and shift < 0.15 and width < 0.05 and metrics["n_bins"] == expected["N_bins"],
            )


def synthetic(redshift=0.9, k_max=0.3, bias=BIAS, nbar=2.04e-3, noise_seed=None):
    """A spectrum of the Flagship box, at the centres of its bins, with its Gaussian errors."""
    bins = urfeld.Bins.even(3780.0, 280)
    k = (bins.low + bins.high) / 2
    power = urfeld.one_loop_power(exact_terms(FLAGSHIP, redshift, k), k, bias, nbar=nbar)
    sigma = power * np.sqrt(2 / bins.modes)
    if noise_seed is not None:
        power = power + sigma * np.random.default_rng(noise_seed).standard_normal(len(k))
    spectrum = Spectrum(power, nbar=nbar, shot_noise="included", sigma=sigma)
    return SpectrumData(k=k, spectra={"gg": spectrum}, redshift=redshift, k_max=k_max, bin_average=False)


def ranks(shared):
    """Simulation-based calibration: the truth's rank in its posterior is uniform."""
    data = synthetic().used()
    likelihood, errors = urfeld.spectrum_likelihood(data, FLAGSHIP), data.spectra["gg"]
    found, failed = [], 0
    for seed in range(200):
        generator = np.random.default_rng(seed)
        truth = likelihood.prior_transform(generator.random(len(likelihood.names)))
        power = likelihood.model(truth)["gg"] + errors.sigma * generator.standard_normal(len(data.k))
        fit = urfeld.fit_spectrum(replace(data, spectra={"gg": replace(errors, power=power)}), FLAGSHIP)
        found.append(fit.samples.weights @ (fit.samples.points < truth))
        failed += not fit.converged
    yield f"{failed} of 200 fits did not converge", not failed
    for name, column in zip(likelihood.names, np.transpose(found), strict=True):
        p = kstest(column, "uniform").pvalue
        yield f"{name}: KS p = {p:.3f}", p > 0.01 or name not in ("h", "omega_c", "b1")


def nautilus(shared):
    distant = {"b1": 2.486, "b2": 0.6, "bG2": "excursion-set", "bGamma3": "coevolution", "c0": 1.0, "alphaP1": 0.346}
    cases = {
        "k_max = 0.1": (synthetic(k_max=0.1), {}),
        "k_max = 0.45": (synthetic(k_max=0.45), {}),
        "z = 1.8": (synthetic(1.8, bias=distant, nbar=3.13e-4), {}),
        "with noise": (synthetic(noise_seed=0), {}),
        "five cosmological parameters": (synthetic(), {name: Uniform(*RANGES[name]) for name in list(RANGES)[:5]}),
    }
    for name, (data, priors) in cases.items():
        ours, theirs = (
            urfeld.fit_spectrum(data, FLAGSHIP, priors, sampler=Sampler(method))
            for method in ("importance", "nautilus")
        )
        mean, sigma = (
            dict(zip(theirs.names, values, strict=True)) for values in (theirs.samples.mean, theirs.samples.sigma)
        )
        shift, width = compared({key: vars(value) for key, value in ours.parameters.items()}, mean, sigma)
        evidence, ess = ours.metrics["ln_z"] - theirs.metrics["ln_z"], ours.diagnostics["ess"]
        good = ours.converged and theirs.converged and shift < 0.07 and width < 0.04 and abs(evidence) < 0.1
        yield (
            f"{name}: means {shift:.3f} sigma, widths {width:.1%}, ln Z {evidence:+.3f}, size {ess:,.0f}",
            good and ess >= 1e4,
        )


if __name__ == "__main__":
    sys.exit(run_parts([theory, emulator, ring, nbody, ranks, nautilus], *sys.argv[1:]))
