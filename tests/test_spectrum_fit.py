"""The emulator, the likelihood and the commands. They share one emulator, so they share one file."""

import html
import json
import re
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import urfeld
from urfeld import Spectrum, SpectrumData
from urfeld.cosmology import linear
from urfeld.spectrum.covariance import errors_of
from urfeld.store.cache import cache_folder

FLAGSHIP = urfeld.Cosmology.preset("pezzotta2024")
RANGES = {"h": (0.55, 0.85), "omega_c": (0.08, 0.16)}
FIXED = {"h": 0.67, "omega_c": 0.121203}
BIAS = {"b1": 1.8, "b2": -0.5, "bG2": -0.3, "bGamma3": 0.4, "c0": 2.0, "alphaP1": 0.2}
BINS, NBAR = urfeld.Bins.even(1000.0, 40), 1e-3
QUICK = urfeld.Sampler(ess=2000)


def exact_terms(cosmology, k):
    power = urfeld.linear_power(cosmology, 0.9)
    return urfeld.OneLoop(power.k, k, cosmology).terms(power.power)


@pytest.fixture(scope="module")
def lattice():
    """Each mode's bin, and its exact spectra."""
    k = urfeld.ModeSet(1000.0, BINS.high[-1]).k
    shells, index = np.unique(k, return_inverse=True)
    terms = exact_terms(FLAGSHIP, shells)
    spectra = {
        name: urfeld.one_loop_power(terms, shells, BIAS | {"cs2": 1.0}, name, None if name == "mm" else NBAR)[index]
        for name in ("gg", "gm", "mm")
    }
    return np.searchsorted(BINS.high, k), spectra


def binned(owner, values):
    return np.bincount(owner, values) / np.bincount(owner)


def data_of(powers, **options):
    noise = {"gg": {"nbar": NBAR, "shot_noise": "included"}, "gm": {"nbar": NBAR}, "mm": {"shot_noise": "neglected"}}
    spectra = {name: Spectrum(values, **noise[name]) for name, values in powers.items()}
    return SpectrumData(**{"k": BINS.mean_k, "spectra": spectra, "redshift": 0.9, "box": 1e3, "k_max": 0.26} | options)


@pytest.fixture(scope="module")
def exact(lattice):
    return {name: binned(lattice[0], values) for name, values in lattice[1].items()}


def test_the_emulator_is_accurate_cached_and_made_of_few_camb_calls(monkeypatch):
    calls, run, k = [], linear._run_camb, np.geomspace(1e-3, 0.5, 150)
    monkeypatch.setattr(linear, "_run_camb", lambda *arguments: calls.append(1) or run(*arguments))
    emulator = urfeld.build_emulator(FLAGSHIP, RANGES, 0.9, k)
    assert len(calls) <= 12
    point = {"h": 0.58, "omega_c": 0.153}
    ours, fresh = emulator.terms(**point), exact_terms(FLAGSHIP.changed(**point), k)
    np.testing.assert_allclose(*(urfeld.one_loop_power(t, k, BIAS, nbar=NBAR) for t in (ours, fresh)), 2e-4)
    np.testing.assert_allclose(replace(emulator, series=None).terms(**point)["tree"], fresh["tree"], 2e-4)
    with pytest.raises(urfeld.InputError, match=r"h = 0\.9 is outside"):
        emulator.terms(h=[0.6, 0.9], omega_c=0.1)

    calls.clear()
    for entry in (cache_folder() / "one-loop-1").iterdir():
        entry.write_bytes(entry.read_bytes()[:5000])
    assert urfeld.build_emulator(FLAGSHIP, RANGES, 0.9, k).terms(**point)["b1b2"] == pytest.approx(ours["b1b2"])
    assert not calls


@pytest.mark.parametrize("stored", [True, False], ids=["series", "loops"])
def test_jax_differentiates_the_emulator(stored):
    import jax

    k = np.linspace(0.02, 0.3, 15)
    ranges = RANGES if stored else RANGES | {"n_s": (0.94, 1.0), "A_s": (1.094314e-9, 3.094314e-9)}
    emulator = urfeld.build_emulator(FLAGSHIP, ranges, 0.9, k)
    emulator = emulator if stored else replace(emulator, series=None)
    others = {} if stored else {"n_s": 0.945, "A_s": 2.7e-9}

    def model(h):
        return urfeld.one_loop_power(emulator.terms(h=h, omega_c=0.11, **others), k, BIAS, nbar=NBAR)

    fresh = exact_terms(FLAGSHIP.changed(h=0.7, omega_c=0.11, **others), k)
    with jax.enable_x64(not stored):
        np.testing.assert_allclose(jax.jit(model)(0.7), urfeld.one_loop_power(fresh, k, BIAS, nbar=NBAR), 2e-4)
    if not stored:
        with pytest.raises(urfeld.InputError, match="float64"):
            jax.jit(model)(0.7)
    with jax.enable_x64():
        slope = jax.jit(jax.jacfwd(model))(0.7)
        assert np.isnan(jax.jit(model)(0.9)).all()
    np.testing.assert_allclose(slope, (model(0.70001) - model(0.69999)) / 2e-5, 1e-4, 1e-2)


def test_the_likelihood_is_that_of_the_bin_averaged_model(exact, rng):
    likelihood = urfeld.spectrum_likelihood(data_of({"gg": exact["gg"]}), FLAGSHIP)
    truth = [(FIXED | BIAS)[name] for name in likelihood.names]
    np.testing.assert_allclose(likelihood.model(truth)["gg"], exact["gg"], 1e-4)
    sigma = likelihood.errors.sigma
    np.testing.assert_allclose(sigma, exact["gg"] * np.sqrt(2 / BINS.modes), 1e-3)
    points = likelihood.prior_transform(rng.random((2, 3, 8)))
    direct = [[-np.sum(((likelihood.model(p)["gg"] - exact["gg"]) / sigma) ** 2) / 2 for p in row] for row in points]
    np.testing.assert_allclose(likelihood.log_likelihood(points), direct, 1e-6)
    assert likelihood.log_likelihood([0.9, *truth[1:]]) == -np.inf
    assert likelihood.log_prior(truth) == pytest.approx(-np.log(0.3 * 0.08 * 3.75 * 20 * 8 * 16 * 200 * 3))


@pytest.mark.parametrize("correction", ["hartlap", "sellentin-heavens"])
def test_a_covariance_from_mocks_with_volume_and_theory_error(exact, rng, correction):
    mixing = (np.eye(40) + 0.1 * rng.normal(size=(40, 40))) * exact["gg"][:, None] / 20
    covariance, measured = mixing @ mixing.T, exact["gg"] + mixing @ rng.normal(size=40)
    options = {"mocks": 100, "mock_correction": correction, "volume": 5e8, "theory_error": 0.01, "k_max": 0.19}
    data = data_of({"gg": measured}, covariance=covariance, **options)
    likelihood = urfeld.spectrum_likelihood(data, FLAGSHIP, FIXED | BIAS | {"b1": "free"})
    best = likelihood.model(likelihood.problem.to_values(likelihood.peaks.unit[0]))["gg"]
    total = 2 * covariance[:30, :30] * (99 / 68 if correction == "hartlap" else 1) + np.diag(
        (best - 1 / NBAR) ** 2 / 1e4
    )
    residual = (measured - exact["gg"])[:30]
    chi2 = residual @ np.linalg.solve(total, residual)
    expected = -chi2 / 2 if correction == "hartlap" else -50 * np.log1p(chi2 / 99)
    assert likelihood.log_likelihood([1.8]) == pytest.approx(expected, rel=1e-3)


def drawn_spectra(lattice, rng):
    """The three spectra of two correlated Gaussian fields, in the first bins."""
    owner, spectra = lattice[0][:3000], {name: values[:3000] for name, values in lattice[1].items()}
    first, second = rng.normal(size=(2, 3000, 2)) / np.sqrt(2)
    matter = np.sqrt(spectra["mm"])[:, None] * first
    galaxies = (spectra["gm"] / spectra["mm"])[:, None] * matter
    galaxies += np.sqrt(spectra["gg"] - spectra["gm"] ** 2 / spectra["mm"])[:, None] * second
    pairs = (galaxies, galaxies), (galaxies, matter), (matter, matter)
    return [binned(owner, (a * b).sum(axis=1))[:10] for a, b in pairs]


def test_the_joint_and_the_ratio_errors_are_those_of_gaussian_fields(lattice, exact, rng):
    draws = np.array([drawn_spectra(lattice, rng) for _ in range(1500)])
    power = {name: values[:10] for name, values in exact.items()}
    data = data_of(exact, k_max=BINS.high[9]).used()
    whitened = errors_of(data, ["gg", "gm", "mm"], power).whiten(draws - np.array(list(power.values())))
    assert abs(np.cov(whitened.T) - np.eye(30)).max() < 0.25
    slope = (power["gm"] / power["mm"]) ** 2
    sigma = errors_of(data, ["ratio"], {"ratio": power["gg"], "noise": power["gg"] - slope * power["mm"]}).sigma
    np.testing.assert_allclose((draws[:, 0] - slope * draws[:, 2]).std(axis=0), sigma, 0.08)


@pytest.mark.parametrize("names", [["mm"], ["gm"], ["gg", "gm"], ["gg", "gm", "mm"]], ids="+".join)
def test_each_set_of_spectra_recovers_its_truth(exact, names):
    parameters = {} if names == ["mm"] else FIXED | {"b2": -0.5, "bG2": -0.3} | ({} if "gg" in names else {"cs2": 1.0})
    fit = urfeld.fit_spectrum(data_of({name: exact[name] for name in names}), FLAGSHIP, parameters, sampler=QUICK)
    assert (fit.converged, fit.metrics["n_bins"]) == (True, 40 * len(names))
    assert fit.metrics["chi2_min"] < 1e-3
    for name, estimate in fit.parameters.items():
        assert abs(estimate.best - (FIXED | BIAS | {"cs2": 1.0})[name]) < 0.03 * estimate.sigma, name


def test_the_ratio_model_cancels_sample_variance(exact, rng):
    matter = exact["mm"] * (1 + np.sqrt(2 / BINS.modes) * rng.normal(size=40))
    data = data_of({"gg": 4 * matter + 1.3 / NBAR, "mm": matter}, k_max=0.08)
    fit = urfeld.fit_spectrum(data, FLAGSHIP, model="ratio", sampler=QUICK)
    assert [fit.parameters[name].best for name in ("b1", "alphaP1")] == pytest.approx([2, 0.3], abs=1e-3)
    assert fit.metrics["fob"] is None


def test_subtracted_shot_noise_gives_the_same_fit_and_a_poor_one_warns(exact):
    data, parameters = data_of({"gg": exact["gg"]}), FIXED | {"bG2": "excursion-set", "b2": "halo"}
    subtracted = replace(data, spectra={"gg": Spectrum(exact["gg"] - 1 / NBAR, nbar=NBAR, shot_noise="subtracted")})
    first, second = (urfeld.fit_spectrum(each, FLAGSHIP, parameters, sampler=QUICK) for each in (data, subtracted))
    assert first.parameters["alphaP1"].best == pytest.approx(second.parameters["alphaP1"].best, abs=1e-4)
    assert list(first.parameters)[-2:] == ["b2", "bG2"]
    poor = urfeld.fit_spectrum(data, FLAGSHIP, FIXED | BIAS | {"b1": urfeld.Uniform(1, 1.5)}, sampler=QUICK)
    assert re.search(r"b1 reaches the upper edge.*far too high", " ".join(poor.warnings))


@pytest.mark.parametrize("prior", [urfeld.Uniform(0, 1000), urfeld.Normal(1.5, 3)])
def test_a_wide_prior_on_b1_brings_no_mirror_image_and_no_warning(exact, prior):
    parameters = FIXED | BIAS | {"b1": prior, "b2": 0.0, "bG2": 0.0, "bGamma3": 0.0, "c0": "free"}
    fit = urfeld.fit_spectrum(data_of({"gg": exact["gg"]}, k_max=0.1), FLAGSHIP, parameters, sampler=QUICK)
    assert fit.samples.points[:, 0].min() > 1.5
    assert "edge" not in " ".join(fit.warnings)


def test_joint_fits_of_noisy_spectra_have_the_expected_chi2(lattice, rng):
    least = []
    for _ in range(20):
        data = data_of(dict(zip(("gg", "gm"), drawn_spectra(lattice, rng), strict=False)), k=BINS.mean_k[:10])
        likelihood = urfeld.spectrum_likelihood(data, FLAGSHIP, FIXED | {"b2": -0.5, "bG2": -0.3, "bGamma3": 0.4})
        assert likelihood.settled
        least.append(likelihood.peaks.cost[0])
    assert np.mean(least) == pytest.approx(20 - 3, abs=4.5)


# The commands

CONFIG = """
cosmology.preset = "pezzotta2024"
sampler.ess = 500
[data]
file = "<b>power.txt"
box = 1000.0
redshift = 0.9
nbar = 1e-3
shot_noise = "included"
k_max = 0.26
[parameters]
h = 0.67
omega_c = 0.121203
bG2 = "excursion-set"
"""


@pytest.fixture
def fit(command, tmp_path, exact):
    table = np.column_stack([BINS.mean_k, BINS.modes, exact["gg"], exact["gg"] * np.sqrt(2 / BINS.modes)])
    (tmp_path / "fit.toml").write_text(CONFIG)

    def run(*settings, change=None, flags=()):
        np.savetxt(tmp_path / "<b>power.txt", change(table.copy()) if change else table, header="k modes P sigma")
        return command(
            "fit", tmp_path / "fit.toml", "--out", tmp_path / "out", *flags, *(f"--set={s}" for s in settings)
        )

    return run


def test_a_fit_is_stored_for_getdist_and_never_overwritten_unasked(fit, tmp_path):
    import getdist

    out = tmp_path / "out"
    assert fit("parameters.b2={normal=[0, 1]}")[0] == 0
    result, chain = urfeld.read_result(out), getdist.loadMCSamples(str(out / "chain"), no_cache=True)
    for name in ("b1", "bG2", "alphaP1"):
        estimate = result["parameters"][name]
        assert (chain.mean(name), chain.std(name)) == pytest.approx((estimate["mean"], estimate["sigma"]), rel=1e-5)
    assert (chain.getLower("alphaP1"), chain.mean("chi2")) == (-1, pytest.approx(result["metrics"]["chi2_mean"]))
    page = (out / "report.html").read_text()
    assert "<b>power" not in page
    assert "<b>power.txt" in html.unescape(page)

    stored = {path: path.read_bytes() for path in out.iterdir()}
    assert fit("parameters.b2={normal=[0, 1]}")[0] == fit(flags=["--resume"])[0] == 2
    assert fit("parameters.b2={normal=[0, 1]}", flags=["--resume"])[0] == 0
    assert fit("parameters.b2={normal=[0, 1]}", flags=["--overwrite"])[0] == 0
    assert stored == {path: path.read_bytes() for path in out.iterdir()}


def test_an_unconverged_fit_says_so_and_fails(fit, tmp_path):
    status, out, error = fit("sampler.ess=1e5", "sampler.max_calls=5000")
    assert (status, "did not converge" in out, "max_calls" in error, "b1 " in out) == (1, True, True, False)
    assert not urfeld.read_result(tmp_path / "out")["converged"]


def with_cell(row, column, value):
    def change(table):
        table[row, column] = value
        return table

    return change


@pytest.mark.parametrize(
    ("settings", "change", "message"),
    [
        ((), lambda table: table[[1, 0, *range(2, 40)]], "not sorted: row 2"),
        ((), lambda table: table[[0, *range(40)]], "repeated: row 2"),
        ((), with_cell(4, 2, np.nan), "row 5 .* P_gg = nan"),
        ((), with_cell(4, 0, np.nan), "row 5 has k = NaN"),
        (("data.columns.sigma=3",), with_cell(4, 3, 0), "sigma = 0"),
        (("data.covariance=small.txt",), None, r"has 3 rows.* needs 40"),
        (("data.covariance=flat.npy",), None, "not positive definite"),
        (("data.bin_edges={start=1.5, step=1}",), None, "row 1 .* outside its bin"),
        (("data.box=1100",), None, "bin_edges"),
        (("data.k_max=0.02",), None, "3 bins, fewer than the 5"),
        (("parameters.b1={uniform=[4, 1]}",), None, "parameters.b1.* low < high"),
        (("cosmology.A_s=2e-9", "cosmology.sigma8=0.8"), None, "both A_s and sigma8"),
        (("parameters.sigma8={uniform=[0.5, 1]}",), None, "amplitude of a fit is A_s"),
        (("cosmology.linear_power=short.txt", "cosmology.linear_power_redshift=0.9"), None, "too short"),
        (("parameters.bGama3=0",), None, "Did you mean 'bGamma3'"),
        (("parameters.bG2=coevolve",), None, "Did you mean 'coevolution'"),
        (("parameters.cs2=0",), None, "no parameter cs2"),
        (("parameters.h={uniform=[55, 85]}",), None, "Check its unit"),
        (("data.shot_noise=yes",), None, "included, subtracted"),
        (("data.volume=7.9",), None, "write 1 .* as 1e9"),
        (("data.mm.shot_noise=neglected",), None, "repeats P_gg"),
        (("model.name=ratio",), None, "P_mm of the same box"),
    ],
)
def test_bad_input_is_refused_with_its_cause(fit, tmp_path, settings, change, message):
    np.savetxt(tmp_path / "small.txt", np.eye(3))
    np.save(tmp_path / "flat.npy", np.ones((40, 40)))
    k = np.geomspace(0.005, 2, 200)
    np.savetxt(tmp_path / "short.txt", np.column_stack([k, urfeld.linear_power(FLAGSHIP, 0.9)(k)]))
    status, out, error = fit(*settings, change=change)
    assert (status, out, len(error.splitlines()), (tmp_path / "out").exists()) == (2, "", 1, False), error
    assert re.search(message, error), error
    assert str(tmp_path) in error


@pytest.mark.parametrize("missing", ["nbar", "shot_noise"])
def test_the_noise_is_never_guessed(fit, tmp_path, missing):
    (tmp_path / "fit.toml").write_text(re.sub(f"{missing} = .*", "", CONFIG))
    assert re.search(f"{missing} is missing", fit()[2])


def test_rows_outside_the_cuts_are_not_checked(fit, tmp_path):
    def change(table):
        table[0, 2] = table[-1, 0] = np.nan
        return table[[*range(38), 37, 38, 39]]

    assert fit("data.k_min=0.01", "data.k_max=0.2", change=change)[0] == 0
    assert urfeld.read_result(tmp_path / "out")["metrics"]["n_bins"] == 30


def test_spectrum_tables_read_alike_however_they_are_saved(tmp_path, rng):
    k, power, path = np.arange(1, 9) / 100, rng.uniform(1e3, 1e4, 8).round(2), tmp_path / "power.csv"
    for _ in range(40):
        separator, header = rng.choice([" ", "\t", ",", ";"]), rng.choice(["", "# "])
        names = [rng.choice(["k", "K", "k_mean", "k[h/Mpc]"]), rng.choice(["P", "Pk", "POWER", "P(k)"]), "modes"]
        order, spelling = rng.permutation(3), rng.choice(["{:.6f}", "{:.8E}"])
        rows = [separator.join(spelling.format(row[i]) for i in order) for row in zip(k, power, 100 * k, strict=True)]
        lines = [*["My spectrum", ""] * rng.integers(2), header + separator.join(names[i] for i in order), *rows, ""]
        path.write_text(rng.choice(["\n", "\r\n"]).join(lines), rng.choice(["utf-8", "utf-8-sig"]), newline="")
        table = urfeld.read_spectrum(path)
        np.testing.assert_allclose([table.k, table.power], [k, power], err_msg=path.read_text())
    np.savetxt(path, np.column_stack([k, 100 * k, power]))
    with pytest.raises(urfeld.InputError, match="which is which"):
        urfeld.read_spectrum(path)
    np.savetxt(path, np.column_stack([k, power]), header="k[1/Mpc] P")
    with pytest.raises(urfeld.InputError, match="has no h"):
        urfeld.read_spectrum(path)


def test_the_manuals_examples_run_without_jax(tmp_path):
    manual = (Path(__file__).parents[1] / "docs/spectrum.md").read_text()
    configs, commands = (re.findall(rf"```{kind}\n(.*?)```", manual, re.DOTALL) for kind in ("toml", "sh"))
    script = "import sys, urfeld.app.cli as cli\ntry: cli.main()\nfinally: assert 'jax' not in sys.modules"
    for config, line in zip(configs, commands, strict=False):
        arguments = shlex.split(line)[1:]
        (tmp_path / arguments[1]).write_text(config)
        subprocess.run([sys.executable, "-c", script, *arguments], cwd=tmp_path, check=True)
    result = urfeld.read_result(tmp_path / "run")
    assert result["metrics"]["fob"] == pytest.approx(result["metrics"]["fob_noiseless"], abs=0.1)
    assert result["parameters"]["h"]["best"] == pytest.approx(0.67, abs=2e-4)


def test_the_theory_case(command, shared, tmp_path):
    arguments = ("theory", shared / "cases/theory_flagship.toml", "--out", tmp_path)
    assert command(*arguments)[0] == command(*arguments, "--resume")[0] == 0
    assert command(*arguments)[0] == command(*arguments, "--resume", "--set=parameters.b1=2")[0] == 2
    ours, reference = np.loadtxt(tmp_path / "theory.txt"), np.loadtxt(shared / "reference/pgg_z0.9.txt")[:100]
    np.testing.assert_allclose(ours[:, :2], reference[:, [0, 3]], 5e-4)  # CAMB's versions differ by 1e-4
    np.savetxt(tmp_path / "linear.txt", np.loadtxt(shared / "reference/linear_camb.txt")[:, [0, 2]])
    table = f"--set=cosmology.linear_power='{tmp_path / 'linear.txt'}'", "--set=cosmology.linear_power_redshift=0.9"
    assert command(*arguments[:3], tmp_path / "tabulated", *table)[0] == 0
    np.testing.assert_allclose(np.loadtxt(tmp_path / "tabulated/theory.txt")[:, :2], reference[:, [0, 3]], 3e-5)


def test_the_ring_case(shared, tmp_path):
    result = urfeld.run_fit(shared / "cases/fit_ring.toml", tmp_path)
    reference = json.loads((shared / "reference/posterior_summary.json").read_text())["runs"]["importance"]
    for name, sigma in reference["sigma"].items():
        assert result["parameters"][name]["mean"] == pytest.approx(reference["mean"][name], abs=0.07 * sigma)
        assert result["parameters"][name]["sigma"] == pytest.approx(sigma, rel=0.04)
    expected = {"fob": "FoB", "fob_noiseless": "FoB", "fom": "FoM", "chi2_mean": "mean_chi2", "p_v": "p_V"}
    for ours, theirs in expected.items():
        assert result["metrics"][ours] == pytest.approx(reference[theirs], rel=0.15 if "fob" in ours else 0.06)
    assert result["metrics"]["ln_z"] == pytest.approx(reference["lnZ"], abs=0.1)
    assert result["diagnostics"]["ess"] >= 1e4
