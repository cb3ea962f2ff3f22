import itertools
import re
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import urfeld
from urfeld.measure.triangles import triangle_averages
from urfeld.spectrum.blocks import _multipole_maps
from urfeld.spectrum.covariance import errors_of
from urfeld.spectrum.kernels import density_and_velocity, galileon

FLAGSHIP = urfeld.Cosmology.preset("pezzotta2024")
BIAS = {"b1": 1.395, "b2": -0.95, "bG2": -0.15, "bGamma3": 0.31, "c0": 1.0, "alphaP1": 0.253, "alphaP2": 0.5}
ANISOTROPIC = BIAS | {"c2": 10.0, "c4": -3.0, "alphaP3": -1.0}
FIXED = {"h": 0.67, "omega_c": 0.121203, "A_s": 2.094314e-9}
K = np.linspace(0.01, 0.3, 30)
LEGENDRE = [np.polynomial.Legendre.basis(order) for order in (0, 2, 4)]


@pytest.fixture(scope="module")
def linear():
    return urfeld.linear_power(FLAGSHIP, 0.9)


def blank(names, bins, **more):
    spectra = {name: urfeld.Spectrum(np.ones(len(bins.low)), nbar=2e-3, shot_noise="included") for name in names}
    return urfeld.SpectrumData(
        **{"k": bins.mean_k, "spectra": spectra, "redshift": 0.9, "bins": bins, "k_max": 0.2} | more
    )


def test_the_multipoles_are_those_of_pbj_and_velocileptors(shared):
    table, reference = (np.loadtxt(shared / f"reference/{name}.txt").T for name in ("linear_camb", "multipoles_z0.9"))
    for wiggles, first, limit in (("gaussian", 1, 3e-4), ("none", 7, 6e-4), ("none", 10, 6e-4)):
        terms = urfeld.OneLoop(table[0], reference[0], FLAGSHIP, wiggles=wiggles).multipoles(table[-1], 0.861904)
        error = abs(urfeld.multipole_power(terms, reference[0], ANISOTROPIC, 0.002) - reference[first : first + 3])
        print(wiggles, first, (error / reference[first]).max(axis=1))
        assert (error / reference[first]).max() < limit


@pytest.mark.parametrize("scheme", ["inside", "outside"])
def test_real_space_is_the_case_without_growth(linear, scheme):
    model = urfeld.OneLoop(linear.k, K, FLAGSHIP, resummation=scheme)
    found = urfeld.multipole_power(model.multipoles(linear.power, 0.0), K, BIAS, 0.002)
    assert found[0] == pytest.approx(urfeld.one_loop_power(model.terms(linear.power), K, BIAS, nbar=0.002), rel=1e-7)
    assert abs(found[1:]).max() < 1e-8


def test_the_loops_are_the_integrals_of_the_redshift_space_kernels():
    """By brute force, with a spectrum that is cut off at both ends."""
    f, b1, b2, bG2, k, mu = 0.8, 1.7, 0.6, -0.4, 0.15, np.polynomial.legendre.leggauss(10)
    sight = np.array([np.sqrt(1 - mu[0][5:] ** 2), 0 * mu[0][5:], mu[0][5:]])[:, :, None, None, None]

    def power(q):
        return 4e3 * np.exp(-((np.log(q / 0.12) / 0.6) ** 2)) + 1e-3 * q / (1 + (30 * q) ** 4)

    (log_q, w_q), (x, w_x) = (np.polynomial.legendre.leggauss(n) for n in (40, 20))
    size, x, angle = 0.12 * np.exp(2.2 * log_q)[:, None, None], x[:, None], np.arange(6) * np.pi / 3 + 0.1
    q = np.array(np.broadcast_arrays(*(size * np.sqrt(1 - x**2) * t(angle) for t in (np.cos, np.sin)), size * x))
    weights = 2.2 * w_q[:, None, None] * size**3 * w_x[:, None] / 12 / (2 * np.pi**2) * power(size)
    wave = np.array([0, 0, k])[:, None, None, None] + 0 * q

    def kernel(*legs):
        return (1, 1) if len(legs) == 1 else density_and_velocity(*legs)

    def shift(*legs):
        total = sum(legs)
        squared = np.where((total**2).sum(0) > 1e-20, (total**2).sum(0), np.inf)
        return f * k * sight[2] * (total[:, None] * sight).sum(0) / squared * kernel(*legs)[1]

    def second(a, b):
        return (
            b1 * kernel(a, b)[0] + b2 / 2 + bG2 * galileon(a, b) + shift(a, b) + b1 * shift(b) + shift(a) * shift(b) / 2
        )

    def third(a, b, c):
        tidal = 2 * bG2 * galileon(a, b + c + 1e-12) * kernel(b, c)[0]
        moved = (b1 * kernel(a, b)[0] + shift(a, b) + b1 * shift(b) / 2 + shift(a) * shift(b) / 6) * shift(c)
        return b1 * kernel(a, b, c)[0] + tidal + shift(a, b, c) + b1 * shift(b, c) + moved

    z1, rest = b1 + f * mu[0][5:] ** 2, np.linalg.norm(wave - q, axis=0)
    pairs = 2 * ((second(q, wave - q) + second(wave - q, q)) / 2) ** 2 * power(rest) - b2**2 / 2 * power(size)
    singles = sum(third(*legs) for legs in itertools.permutations((q, -q, wave))) * power(k)
    loop = (pairs * weights).sum(axis=(1, 2, 3)) + z1 * (singles * weights).sum(axis=(1, 2, 3))
    expected = [(2 * p.degree() + 1) * (mu[1][5:] * p(mu[0][5:])) @ (z1**2 * power(k) + loop) for p in LEGENDRE]
    table = np.geomspace(1e-4, 10, 600)
    terms = urfeld.OneLoop(table, [k], FLAGSHIP, wiggles="none").multipoles(power(table), f)
    found = urfeld.multipole_power(terms, [k], {"b1": b1, "b2": b2, "bG2": bG2})[:, 0]
    assert found == pytest.approx(expected, abs=2e-3 * abs(loop).max()) and abs(loop).max() > 0.05 * expected[0]


def test_alcock_paczynski_is_a_change_of_coordinates(linear):
    faint, (mu, weights), (along, across) = 1e-9 * linear.power, np.polynomial.legendre.leggauss(40), (1.06, 0.95)
    terms = urfeld.OneLoop(linear.k, K, FLAGSHIP).multipoles(faint, 0.8, along, across)
    k_along, k_across = np.outer(K, mu) / along, np.outer(K, np.sqrt(1 - mu**2)) / across
    k = np.hypot(k_along, k_across)
    kaiser = (2 + 0.8 * (k_along / k) ** 2) ** 2 * linear(k) / (along * across**2)
    expected = np.array([kaiser @ (weights * p(mu)) * (p.degree() + 0.5) for p in LEGENDRE])
    assert (abs(1e9 * urfeld.multipole_power(terms, K, {"b1": 2}) - expected) / expected[0]).max() < 3e-4


def test_the_bins_and_errors_are_those_of_the_lattice(rng):
    bins, nodes, modes = urfeld.Bins.even(500.0, 14), np.geomspace(0.01, 0.2, 30), urfeld.ModeSet(500.0, 0.1822)
    data, mu = blank(("P0", "P2", "P4"), bins).used(), modes.vectors[2] / modes.k
    true = np.array([[3.0], [2.0], [0.5]]) * -np.log(nodes)
    power = sum(a * p(mu) for a, p in zip((3, 2, 0.5), LEGENDRE, strict=True)) * -np.log(modes.k)
    place = np.searchsorted(bins.high, modes.k)
    estimator = np.array(
        [(2 * p.degree() + 1) * p(mu) * (place == i) / np.sum(place == i) for p in LEGENDRE for i in range(14)]
    )
    maps = _multipole_maps(data, data.names, nodes)
    assert np.concatenate([row @ true.ravel() for row in maps.values()]) == pytest.approx(estimator @ power, rel=1e-8)
    draws = (rng.exponential(size=(2000, modes.size)) - 1) * power @ estimator.T
    continuum = dict(zip(data.names, np.outer([3, 2, 0.5], -np.log(bins.mean_k)), strict=True))
    whitened = errors_of(data, data.names, continuum).whiten(draws).reshape(-1, 3, 14)[..., 6:]
    assert np.einsum("nsb,ntb->st", whitened, whitened) / whitened[:, 0].size == pytest.approx(np.eye(3), abs=0.08)


def test_a_window_and_a_layout_choose_the_same_data(rng):
    bins = urfeld.Bins.even(1000.0, 20)
    plain = blank(("P0", "P2"), bins, bin_average=False, k_max=0.1, covariance=np.diag(np.repeat([1e4, 9e4], 20)))
    plain = replace(plain, layout=("P0", "P2"))
    made = urfeld.synthetic_data(replace(plain, k_max=1.0), FLAGSHIP, ANISOTROPIC)
    window = urfeld.Window(np.eye(40), bins.mean_k, ("P2", "P0"))
    swapped = replace(
        made, k_max=0.1, layout=("P2", "P0"), covariance=np.diag(np.repeat([9e4, 1e4], 20)), window=window
    )
    fixed = FIXED | ANISOTROPIC | {"b1": urfeld.Uniform(1, 2)}
    first, second = (urfeld.spectrum_likelihood(data, FLAGSHIP, fixed) for data in (replace(made, k_max=0.1), swapped))
    assert first.best == pytest.approx([1.395], abs=1e-4)
    assert first.log_likelihood([1.4]) == pytest.approx(second.log_likelihood([1.4]), rel=1e-6)
    for change, message in (
        ({"layout": None}, "never guessed"),
        ({"layout": ("P0", "P4")}, "must name each"),
        ({"window": replace(window, matrix=np.eye(40, 39))}, "not transposed"),
        ({"window": window, "covariance": None}, "give the covariance"),
    ):
        with pytest.raises(urfeld.InputError, match=message):
            replace(plain, **change).used()


@pytest.mark.parametrize(
    ("names", "parameters", "message"),
    [
        (["gg"], {"f": 0.8}, "only multipoles"),
        (["gg"], {"c2": "free"}, "no parameter c2"),
        (["gg"], {"f_NL": "free", "b_phi": urfeld.Uniform(0, 5)}, "only f_NL times b_phi"),
        (["gg"], {"f_NL": "free", "b_phi": "universality", "b1": 1.0}, "cannot constrain f_NL"),
        (["gg"], {"f_NL": "free"}, "Set parameters.b_phi"),
        (["P0", "P2"], {"f": 0.0}, "cannot constrain c2"),
    ],
)
def test_a_parameter_without_effect_is_refused(names, parameters, message):
    data = urfeld.synthetic_data(blank(names, urfeld.Bins.even(1000.0, 15)), FLAGSHIP, BIAS)
    with pytest.raises(urfeld.InputError, match=message):
        urfeld.spectrum_likelihood(data, FLAGSHIP, FIXED | {"b2": 0.0, "bG2": 0.0} | parameters)


def test_f_nl_gives_the_known_scale_dependent_bias(linear):
    """Dalal et al. (2008): 3 f_NL (b1 - 1) delta_c Omega_m H0^2 / (k^2 T D), with T = 1 and D = a in the matter era."""
    from urfeld.cosmology.growth import log_growth_since_matter_era

    data = blank(["gg"], urfeld.Bins.even(60000.0, 3), bin_average=False)
    with_it, without = (
        urfeld.synthetic_data(data, FLAGSHIP, {"b1": 2.0, "f_NL": f}).values("gg") - 500 for f in (1, 0)
    )
    growth = 1e-6 * np.exp(log_growth_since_matter_era(FLAGSHIP, 0.9))
    expected = 3 * 1.686 * FLAGSHIP.Omega_m / (2997.92 * data.k) ** 2 / growth
    assert 2 * (np.sqrt(with_it / without) - 1) == pytest.approx(expected, rel=0.01)


def test_the_bispectrum_is_averaged_over_every_triangle(linear, rng):
    measured = urfeld.measure_bispectrum(rng.uniform(0, 400, (500, 3)), urfeld.Grid(400.0, 32), k_max=0.1, step=0.025)
    half = urfeld.ModeSet(400.0, 0.1).vectors
    vectors = np.hstack([half, -half])
    one, two = np.broadcast_arrays(vectors[:, :, None], vectors[:, None])
    legs = [leg.reshape(3, -1) for leg in (one, two, -one - two)]
    sides = np.linalg.norm(legs, axis=1)
    places = np.where(sides < measured.bins.low[0], -1, np.searchsorted(measured.bins.high, sides))
    kept = (places[0] >= places[1]) & (places[1] >= places[2]) & (places[2] >= 0) & (places[0] < len(measured.bins.low))
    legs, power, places = [leg[:, kept] for leg in legs], linear(sides[:, kept]), places[:, kept]
    pairs = [
        np.array([2 * density_and_velocity(legs[i], legs[j])[0], 0.7 + 2 * -0.3 * galileon(legs[i], legs[j])])
        * power[i]
        * power[j]
        for i, j in ((1, 2), (0, 2), (0, 1))
    ]
    matter, local = sum(pairs)
    expected = {
        "mmm": matter,
        "gmm": 2 * matter + pairs[0][1],
        "ggg": 8 * matter + 4 * local + 4e3 * power.sum(0) + 1e6,
    }
    for name, values in expected.items():
        means = [values[(row == places.T).all(axis=1)].mean() for row in measured.indices]
        found = urfeld.tree_bispectrum(linear, measured, {"b1": 2, "b2": 0.7, "bG2": -0.3}, name, 1e-3)
        assert found == pytest.approx(means, rel=0.01)
        at_sides = urfeld.tree_bispectrum(linear, sides[:, kept].T[:50], {"b1": 2, "b2": 0.7, "bG2": -0.3}, name, 1e-3)
        assert at_sides == pytest.approx(values[:50], rel=1e-6)
    assert triangle_averages(measured.bins, measured.indices)[0] == pytest.approx(measured.triangles)


def test_the_manual_s_examples_run(tmp_path, command, monkeypatch):
    manual = (Path(__file__).parents[1] / "docs/redshift-space.md").read_text()
    halos = Path(urfeld.__file__).parent / "app/data/halos.h5"
    monkeypatch.chdir(tmp_path)
    for name, text in re.findall(r"```toml\n# (\S+)\n(.*?)```", manual, re.DOTALL):
        Path(name).write_text(text)
    quick = ["--set", "sampler={ess=500, projection=false}"]
    for line in re.findall(r"^urfeld (.*)$", manual, re.MULTILINE):
        status, _, errors = command(*shlex.split(line.replace("halos.h5", str(halos))), *quick * line.startswith("fit"))
        assert status == 0, errors
    found = urfeld.read_result("multipoles")["parameters"]
    assert abs(found["sigma8"]["mean"] - 0.83) < 0.5 * found["sigma8"]["sigma"] < 0.02
    found = urfeld.read_result("joint")["parameters"]
    assert abs(found["sigma8"]["mean"] - 0.85) < 2.5 * found["sigma8"]["sigma"] < 0.4


def test_a_fit_reads_the_same_sample_however_it_was_measured(tmp_path, rng, command):
    for name, count in (("all", 2000), ("few", 500)):
        np.save(tmp_path / f"{name}.npy", rng.uniform(0, 500, (count, 3)))

    def measured(name, out, flags):
        words = f"--box 500 --mesh 16 --bispectrum 0.04 {flags}".split()
        assert command("measure", tmp_path / f"{name}.npy", "--out", tmp_path / out, *words)[0] == 0
        return tmp_path / out / "power.txt"

    kept, subtracted = (
        urfeld.read_spectrum(measured("all", out, f"--redshift 0 --line-of-sight z {flag}"), spectrum="P4")
        for out, flag in (("along", ""), ("subtracted", "--subtract-shot-noise"))
    )
    np.testing.assert_allclose(subtracted.power, kept.power, atol=1e-4 / kept.nbar)
    measured("all", "real", "--redshift 0")
    measured("few", "other", "--redshift 0")
    (tmp_path / "fit.toml").write_text(
        'cosmology.preset = "schmidt2019"\ndata = {file = "real/power.txt", k_max = 0.09}'
    )
    for out, cause in (("along", "line of sight"), ("other", "nbar")):
        setting = f"--set=data.bispectrum={{file='{out}/bispectrum.txt', k_max=0.04}}"
        status, _, errors = command("fit", tmp_path / "fit.toml", "--out", tmp_path / "fit", setting)
        assert status == 2 and f"sample in real space: its {cause}" in errors
