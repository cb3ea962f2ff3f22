import re
from pathlib import Path

import numpy as np
import pytest

import urfeld
from urfeld.app.config import load_config
from urfeld.app.fit_config import FitConfig

MANUAL = (Path(__file__).parents[1] / "docs/other-tools.md").read_text()


@pytest.fixture(scope="module")
def config_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("cobaya") / "fit.toml"
    path.write_text(re.search(r"```toml\n(.*?)```", MANUAL, re.DOTALL)[1])
    return path


@pytest.fixture(scope="module")
def fit(config_file):
    config = load_config(config_file, FitConfig)
    return urfeld.fit_spectrum(
        config.read_data(), config.cosmology.build(), config.priors(), sampler=urfeld.Sampler(ess=2000)
    )


@pytest.mark.long
def test_a_cobaya_chain_agrees_with_the_fit(config_file, fit, monkeypatch):
    cobaya = pytest.importorskip("cobaya")
    monkeypatch.chdir(config_file.parent)
    info = cobaya.yaml.yaml_load(re.search(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)[1])
    info["sampler"]["mcmc"] |= {"seed": 0, "max_samples": 700, "Rminus1_stop": 0, "oversample_power": 0}
    draws = cobaya.run(info | {"output": None, "debug": 40})[1].samples(skip_samples=0.3, to_getdist=True)
    for ours, theirs, factor in (("h", "H0", 100), ("b1", "b1", 1)):
        expected = fit.parameters[ours]
        assert draws.mean(theirs) / factor == pytest.approx(expected.mean, abs=0.7 * expected.sigma)
        assert draws.std(theirs) / factor == pytest.approx(expected.sigma, rel=0.4)


def test_either_theory_gives_the_likelihood_of_the_fit(config_file, fit):
    cobaya = pytest.importorskip("cobaya")
    component = {"config": str(config_file)}
    info = {"likelihood": {"urfeld.cobaya.Likelihood": component}, "debug": 50}
    ours = cobaya.get_model(
        info | {"theory": {"urfeld.cobaya.Theory": component}, "params": {"H0": {"prior": [50, 90]}}}
    )
    with pytest.raises(urfeld.InputError, match="Widen the prior on h"):
        ours.loglike({"H0": 55, "b1": 1.5, "c0": 0})
    sampler = {"mcmc": {"max_samples": 6, "seed": 0, "measure_speeds": False}}
    draws = cobaya.run(info | {"theory": {"camb": {"extra_args": {"nnu": 3.046}}}, "sampler": sampler})[1].samples()
    points = np.c_[draws["H0"] / 100, draws["b1"], draws["c0"]]
    assert -draws["chi2"].to_numpy() / 2 == pytest.approx(fit.likelihood.log_likelihood(points), abs=0.1)
    found = ours.loglike({"H0": 69, "b1": 1.5, "c0": 0}, return_derived=False)
    assert found == pytest.approx(fit.likelihood.log_likelihood([0.69, 1.5, 0]), abs=0.01) and found < -5


def test_the_hybrid_model_needs_no_theory_in_cobaya(config_file):
    cobaya, file = pytest.importorskip("cobaya"), config_file.with_name("hybrid.toml")
    file.write_text(
        'model.name = "hybrid"\n' + config_file.read_text().partition('b2 = "halo"\n')[0] + "b2L = 0.0\nbs2L = 0.0"
    )
    model = cobaya.get_model({"likelihood": {"urfeld.cobaya.Likelihood": {"config": str(file)}}, "debug": 50})
    config = load_config(file, FitConfig)
    expected = urfeld.spectrum_likelihood(config.read_data(), config.cosmology.build(), config.priors(), model="hybrid")
    found = model.loglike({"H0": 68, "b1L": 0.5, "bLapL": 0, "alphaP1": 0}, return_derived=False)
    assert found == pytest.approx(expected.log_likelihood([0.68, 0.5, 0, 0]), abs=0.05)


def test_a_fit_opens_in_getdist_and_shows_in_a_notebook(fit):
    samples = fit.chain.to_getdist()
    assert (samples.mean("h"), samples.std("b2")) == pytest.approx(
        (fit.parameters["h"].mean, fit.parameters["b2"].sigma)
    )
    assert samples.ranges.getUpper("h") == 0.75 and samples.paramNames.parWithName("b2").isDerived
    assert fit.chain.thinned(2000).columns["h"].std() == pytest.approx(fit.parameters["h"].sigma, rel=0.05)
    assert "<td>h</td>" in fit._repr_html_() and len(repr(fit)) < 80
    with pytest.raises(urfeld.InputError, match="Markov"):
        fit.chain.to_arviz()


def test_markov_chains_open_in_arviz(config_file, tmp_path):
    import arviz

    result = urfeld.run_fit(
        config_file, tmp_path, ["sampler={name='emcee', ess=100, max_calls=40000, projection=false}"]
    )
    draws = arviz.from_netcdf(tmp_path / "chains.nc").posterior["h"].values
    assert len(draws) == 128 and draws.mean() == pytest.approx(result["parameters"]["h"]["mean"])
    assert np.corrcoef(draws[:, 1:].ravel(), draws[:, :-1].ravel())[0, 1] > 0.3  # a row is one walker


def test_a_cosmology_from_camb_has_its_spectrum():
    import camb

    settings = camb.set_params(
        H0=70, ombh2=0.023, omch2=0.11, mnu=0.12, As=2.2e-9, ns=0.9, pivot_scalar=0.002, w=-0.9, redshifts=[0], kmax=2
    )
    cosmology = urfeld.Cosmology.from_camb(settings)
    assert cosmology.m_nu == pytest.approx(0.12, rel=1e-6)
    k, _, power = camb.get_results(settings).get_linear_matter_power_spectrum("delta_nonu", "delta_nonu")
    assert urfeld.linear_power(cosmology)(k[k > 0.01]) == pytest.approx(power[0, k > 0.01], rel=5e-3)


def test_a_cosmology_from_class_and_astropy():
    from astropy.cosmology import Planck18

    given = {"H0": 67.36, "omega_b": 0.02237, "omega_cdm": 0.12, "ln10^{10}A_s": 3.036394, "n_s": "0.9649"}
    found = urfeld.Cosmology.from_class(
        given | {"N_ur": 2.0328, "N_ncdm": 1, "omega_ncdm": "0.0006442", "output": "mPk"}
    )
    expected = vars(urfeld.Cosmology.preset("abacus_c000"))
    assert vars(found) | {"sigma8": 0} == pytest.approx(expected | {"sigma8": 0}, rel=2e-5, abs=0)
    planck = urfeld.Cosmology.from_astropy(Planck18)
    assert (planck.m_nu, planck.sigma8, planck.n_s) == (0.06, 0.8102, 0.9665)
    distance = Planck18.comoving_distance(1).value * Planck18.h
    assert urfeld.comoving_distance(planck, 1.0) == pytest.approx(distance, rel=2e-4)
    assert urfeld.Cosmology.from_astropy(Planck18, A_s=2e-9).sigma8 is None
    for more in ({"Omega_k": 0.01}, {"alpha_s": 0.01}, {"w0_fld": -0.9}, {"N_ncdm": 1, "deg_ncdm": 3, "m_ncdm": 0.02}):
        with pytest.raises(urfeld.InputError):
            urfeld.Cosmology.from_class(given | more)
