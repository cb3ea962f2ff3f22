import itertools

import numpy as np
import pytest
from scipy.integrate import quad

import urfeld
from urfeld.bias.relations import BASES, with_ties
from urfeld.interpolation.polynomial import interpolate
from urfeld.spectrum import kernels
from urfeld.spectrum.resummation import BIAS_LOOPS

FLAGSHIP = urfeld.Cosmology.preset("pezzotta2024")
BIAS = {"b1": 1.395, "b2": -0.95, "bG2": -0.15, "bGamma3": 0.31, "c0": 1.0, "alphaP1": 0.253, "alphaP2": 0.5}
K = np.array([0.003, 0.04, 0.13, 0.31, 0.7])


def terms_of(power, cosmology, k=K, **options):
    return urfeld.OneLoop(power.k, k, cosmology, **options).terms(power.power)


def test_the_recursion_gives_the_known_second_order_kernels(rng):
    first, second = rng.normal(size=(2, 3, 20))
    lengths = np.linalg.norm(first, axis=0), np.linalg.norm(second, axis=0)
    mu = (first * second).sum(axis=0) / np.prod(lengths, axis=0)
    shift = mu / 2 * (lengths[0] / lengths[1] + lengths[1] / lengths[0])
    expected = [5 / 7 + shift + 2 / 7 * mu**2, 3 / 7 + shift + 4 / 7 * mu**2]
    np.testing.assert_allclose(kernels.density_and_velocity(first, second), expected, atol=1e-12)


@pytest.mark.parametrize("wiggles", ["gaussian", "none"])
def test_fftlog_agrees_with_quadrature_of_the_kernels(power, cosmology, wiggles):
    fast, direct = (terms_of(power, cosmology, wiggles=wiggles, loops=loops) for loops in ("fftlog", "quadrature"))
    for name in ("P22", "P13", "b1b1", *BIAS_LOOPS):
        np.testing.assert_allclose(fast[name], direct[name], rtol=1e-4, err_msg=name)


def test_the_loops_match_the_reference(shared):
    linear, loops = (np.loadtxt(shared / f"reference/{name}.txt") for name in ("linear_camb", "loops_z0_quadrature"))
    terms = urfeld.OneLoop(linear[:, 0], loops[:, 0], FLAGSHIP, wiggles="none").terms(linear[:, 1])
    P22, P13, b1b2, coupling, propagator, *others = loops.T[2:]
    expected = [P22, P13, P22 + P13, b1b2, coupling + propagator, *others]
    for name, values in zip(("P22", "P13", "b1b1", *BIAS_LOOPS), expected, strict=True):
        size = np.convolve(abs(values), np.ones(3) / 3, "same")
        assert np.max(abs(terms[name] - values) / size) < 1e-5, name


@pytest.mark.parametrize(("low", "high", "limit"), [(0, 200, 3e-6), (1e-4, 10, 3e-5), (1e-3, 5, 1e-4)])
def test_the_galaxy_spectrum_matches_the_reference_also_from_a_short_table(shared, low, high, limit):
    linear, galaxies = (np.loadtxt(shared / f"reference/{name}.txt") for name in ("linear_camb", "pgg_z0.9"))
    k, _, values = linear[(linear[:, 0] >= low) & (linear[:, 0] <= high)].T
    terms = urfeld.OneLoop(k, galaxies[:, 0], FLAGSHIP).terms(values)
    np.testing.assert_allclose(urfeld.one_loop_power(terms, galaxies[:, 0], BIAS, nbar=0.002), galaxies[:, 3], limit)


def test_the_resummation_damps_the_wiggles_by_equation_16(power, cosmology):
    from scipy.special import spherical_jn

    q = np.linspace(1e-4, 0.2, 2001)
    kernel = 1 - spherical_jn(0, 110 * q) + 2 * spherical_jn(2, 110 * q)
    exponent = K**2 * np.trapezoid(terms_of(power, cosmology, q)["no_wiggle"] * kernel, q) / (6 * np.pi**2)
    terms = terms_of(power, cosmology)
    wiggles = (power(K) - terms["no_wiggle"]) * np.exp(-exponent)
    np.testing.assert_allclose(terms["tree"], terms["no_wiggle"] + (1 + exponent) * wiggles, 1e-5)
    np.testing.assert_allclose(terms["counterterm"], -2 * K**2 * (terms["no_wiggle"] + wiggles), 1e-5)


@pytest.mark.parametrize("wiggles", ["gaussian", "sine", "b-spline"])
def test_each_split_removes_the_wiggles_and_hardly_changes_the_model(power, cosmology, wiggles):
    k = np.linspace(0.05, 0.35, 301)
    terms = terms_of(power, cosmology, k, wiggles=wiggles)

    def roughness(values):
        return np.std(np.log(values) - np.polyval(np.polyfit(np.log(k), np.log(values), 4), np.log(k)))

    assert roughness(terms["no_wiggle"]) < roughness(terms["linear"]) / 30
    assert np.mean(terms["no_wiggle"] / terms["linear"]) == pytest.approx(1, abs=0.01)
    ours, default = (urfeld.one_loop_power(t, k, BIAS, nbar=0.002) for t in (terms, terms_of(power, cosmology, k)))
    np.testing.assert_allclose(ours, default, 6e-3)


def test_the_cross_spectrum_is_the_part_of_the_galaxy_spectrum_linear_in_the_bias(power, cosmology):
    """The field delta + e delta_g has the spectrum P_mm + 2 e P_gm + O(e^2)."""
    terms, cs2, laplacian = terms_of(power, cosmology), 1.5, -4.0

    def mixed(e):
        b1 = 1 + e * BIAS["b1"]
        bias = {name: e * BIAS[name] for name in ("b2", "bG2", "bGamma3")}
        return urfeld.one_loop_power(terms, K, bias | {"b1": b1, "c0": b1 * (b1 * cs2 + e * laplacian)})

    galaxies = {name: BIAS[name] for name in BASES["galileon"]}
    galaxies |= {"cs2": cs2, "c0": BIAS["b1"] * (BIAS["b1"] * cs2 + laplacian)}
    np.testing.assert_allclose(urfeld.one_loop_power(terms, K, galaxies, "gm"), (mixed(1) - mixed(-1)) / 4)
    np.testing.assert_allclose(urfeld.one_loop_power(terms, K, {"cs2": cs2}, "mm"), mixed(0))


def test_the_tidal_basis_gives_the_halo_matter_spectrum_of_schmidt_et_al(power, cosmology):
    """Their Eqs. A.1-A.2, summed directly."""
    k, tidal = 0.13, {"b1": 2.0, "b2": 0.7, "bK2": -0.4, "btd": 0.9}
    q, (mu, weights) = np.geomspace(1e-4, 100, 3000)[:, None], np.polynomial.legendre.leggauss(200)
    p = np.sqrt(k**2 + q**2 - 2 * k * q * mu)
    cosine = (k * mu - q) / p

    def F2(a, b, cosine):
        return 5 / 7 + cosine / 2 * (a / b + b / a) + 2 / 7 * cosine**2

    shapes = tidal["b2"] / 2 + tidal["bK2"] * (cosine**2 - 1 / 3)
    cubic = 4 * (tidal["bK2"] + 0.4 * tidal["btd"]) * (cosine**2 - 1) * F2(k, q, -mu) * power(k)
    integrand = (2 * shapes * F2(q, p, cosine) * power(p) + cubic) * power(q) * q**3 / (4 * np.pi**2)
    terms = terms_of(power, cosmology, [k], wiggles="none")
    ours = urfeld.one_loop_power(terms, k, urfeld.convert_bias(tidal, "tidal", "galileon"), "gm")
    matter = 2 * urfeld.one_loop_power(terms, k, {}, "mm")
    assert ours - matter == pytest.approx(np.trapezoid(integrand @ weights, np.log(q[:, 0])), rel=2e-3)


def test_bias_bases_convert_back_and_local_lagrangian_bias_coevolves(rng):
    for source, target in itertools.permutations(BASES, 2):
        start = dict(zip(BASES[source], rng.normal(size=4), strict=True))
        assert urfeld.convert_bias(urfeld.convert_bias(start, source, target), target, source) == pytest.approx(start)
    local = {"b1L": 1.2, "b2L": 0.25}
    expected = {"b1": 2.2, "b2": 0.5 + 8 / 21 * 1.2, "bK2": -2 / 7 * 1.2, "btd": 23 / 42 * 1.2}
    assert urfeld.convert_bias(local, "lagrangian", "tidal") == pytest.approx(expected)
    eulerian = urfeld.convert_bias(local, "lagrangian", "galileon")
    assert eulerian["b2"] == pytest.approx(0.5)  # in this basis a local bias stays as it was
    assert with_ties(eulerian | {"bG2": "coevolution", "bGamma3": "coevolution"}) == pytest.approx(eulerian)
    assert with_ties({"b1": 1.395, "bG2": "excursion-set"})["bG2"] == pytest.approx(-0.14954785)


@pytest.mark.parametrize(
    ("k", "change", "message"),
    [
        (np.geomspace(0.01, 1, 99), None, "too short"),
        (np.geomspace(1e-4, 10, 99)[::-1], None, "increasing"),
        (np.geomspace(1e-4, 10, 99), lambda p: np.where(np.arange(99) == 7, np.nan, p), "row 8"),
        (np.geomspace(1e-4, 10, 99), lambda p: p[1:], "two columns"),
    ],
)
def test_a_bad_linear_table_is_refused(power, cosmology, k, change, message):
    with pytest.raises(urfeld.InputError, match=message):
        urfeld.OneLoop(k, K, cosmology).terms((change or np.asarray)(power(k)))


def test_the_sparse_polynomial_spends_its_nodes_where_they_matter(rng):
    def function(points):
        return np.column_stack([np.sin(3 * points[:, 0]) * np.exp(points[:, 1] / 5), points[:, 0] ** 2])

    low, high = np.array([-1.0, 0.0, 5.0]), np.array([2.0, 1.0, 9.0])
    polynomial, points = interpolate(function, low, high, 1e-8, 500), rng.uniform(low, high, (200, 3))
    np.testing.assert_allclose(polynomial(points), function(points), atol=1e-6)
    assert polynomial.degrees.max(axis=0)[2] == 1
    assert interpolate(function, low, high, 1e-8, 20) is None


def test_shell_volumes_give_the_papers_volume_factors():
    shells = [(0.9, 1.1), (1.1, 1.3), (1.3, 1.5), (1.5, 1.8)]
    factors = [3780.0**3 / urfeld.shell_volume(FLAGSHIP, 15_000, *shell) for shell in shells]
    assert factors == pytest.approx([6.79, 5.89, 5.36, 3.32], abs=0.01)
    exact = quad(lambda z: (FLAGSHIP.Omega_m * ((1 + z) ** 3 - 1) + 1) ** -0.5, 0, 3)[0]
    assert urfeld.comoving_distance(FLAGSHIP, 3.0) == pytest.approx(2997.92458 * exact)


@pytest.mark.parametrize(("start", "step", "closed"), [(0.5, 1, "lower"), (0, 1, "upper"), (1, 2, "lower")])
def test_bins_count_and_average_the_lattice_modes(start, step, closed):
    bins, axis = urfeld.Bins.even(700.0, 9, start, step, closed), np.arange(-20, 21)
    n = np.sqrt(axis[:, None, None] ** 2 + axis[:, None] ** 2 + axis**2).ravel()
    owner = np.digitize(n, start + step * np.arange(10), right=closed == "upper")
    members = [n[(owner == index + 1) & (n > 0)] * 2 * np.pi / 700 for index in range(9)]
    assert bins.modes.tolist() == [len(k) for k in members]
    printed = (np.array([f"{edge:g}" for edge in edges], float) for edges in (bins.low, bins.high))
    assert urfeld.Bins(700.0, *printed, closed).modes.tolist() == bins.modes.tolist()
    np.testing.assert_allclose(bins.mean_k, [k.mean() for k in members])
    nodes = np.geomspace(0.005, 0.2, 150)
    np.testing.assert_allclose(
        bins.averaging(nodes) @ np.sin(30 * nodes), [np.sin(30 * k).mean() for k in members], 1e-6
    )
