from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.special import erf

import urfeld
from urfeld import HOD, Catalogue
from urfeld.mocks.abundance import tinker_bias, watson_density


def assert_same_groups(positions, box, length):
    pairs = KDTree(np.asarray(positions, float) % box, boxsize=box).query_pairs(length, output_type="ndarray")
    count, expected = connected_components(coo_array((np.ones(len(pairs)), pairs.T), (len(positions),) * 2), False)
    found = urfeld.find_halos(positions, box, length, 1)
    assert len(found.members) == count == np.unique([expected, found.labels], axis=1).shape[1]
    np.testing.assert_array_equal(np.bincount(found.labels), found.members)


def clumps(rng, box, count=6000):
    centres, sizes = rng.uniform(0, box, (40, 3)), box * 10 ** rng.uniform(-3.5, -1, (40, 1))
    centres[:8] = box * rng.integers(0, 2, (8, 3)) + rng.normal(0, box / 200, (8, 3))
    owner = rng.choice(40, count, p=rng.dirichlet(np.full(40, 0.5)))
    return centres[owner] + sizes[owner] * rng.standard_normal((count, 3))


@pytest.mark.parametrize("seed", range(16))
def test_the_groups_are_those_of_a_k_d_tree(seed, monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", str(1 + seed % 5))
    rng = np.random.default_rng(seed)
    box = 10 ** rng.uniform(0, 3)
    positions = clumps(rng, box, 6000 if seed % 4 else 150).astype(np.float32 if seed % 2 else float)
    assert_same_groups(positions, box, box * 10 ** (rng.uniform(-3, -1.9) if seed % 4 else rng.uniform(-1.5, -0.91)))


@pytest.mark.parametrize("gap", [0.97, 1.002])
def test_two_crowds_link_only_when_they_touch(rng, gap):
    sheets = np.column_stack([np.repeat([0.0, gap], 1200), rng.uniform(0, 0.4, (2400, 2))])
    assert_same_groups(sheets @ stats.special_ortho_group.rvs(3, random_state=1), 20.0, 1.0)


def test_a_dense_clump_and_coincident_points_are_one_halo(rng):
    assert urfeld.find_halos(rng.normal(0, 0.01, (300_000, 3)), 100.0).members.tolist() == [300_000]
    assert urfeld.find_halos(np.full((300_000, 3), 5.0), 100.0).members.tolist() == [300_000]


def test_a_periodic_shift_moves_the_halos_and_nothing_else(rng):
    positions, velocities = clumps(rng, 64.0), rng.normal(size=(6000, 3))
    first = urfeld.find_halos(positions, 64.0, velocities=velocities, particle_mass=3.0)
    np.testing.assert_allclose(first.velocities[2], velocities[first.labels == 2].mean(axis=0))
    np.testing.assert_array_equal(first.mass, 3 * first.members)
    for shift in rng.uniform(-200, 200, (5, 3)):
        moved = urfeld.find_halos((positions + shift) % 64, 64.0)
        np.testing.assert_array_equal(moved.labels, first.labels)
        np.testing.assert_allclose((moved.positions - first.positions - shift + 32) % 64, 32, atol=1e-9)


def test_the_halos_of_another_finder(shared):
    snapshot = urfeld.read_catalogue(shared / "data/fof/gadget_z0.000.0", length_unit="Mpc/h", velocities=True)
    found = urfeld.find_halos(snapshot.positions, 100.0, velocities=snapshot.velocities)
    table = np.loadtxt(shared / "data/fof/halos_z0.000.txt")
    distances, rows = KDTree(table[:, 2:5] % 100, boxsize=100).query(found.positions)
    assert len(set(rows)) == len(table) == len(rows) == 765 and distances.max() < 2e-4
    np.testing.assert_array_equal(found.members, table[rows, 0])
    np.testing.assert_allclose(found.velocities, table[rows, 5:8], atol=2e-3)


@pytest.mark.parametrize(
    "positions, options",
    [
        (np.zeros((0, 3)), {}),
        (np.zeros((5, 2)), {}),
        (np.full((5, 3), np.nan), {}),
        (np.zeros((5, 3)), {"linking_length": 9}),
    ],
)
def test_the_finder_refuses_bad_input(positions, options):
    with pytest.raises(urfeld.InputError):
        urfeld.find_halos(positions, 10.0, **options)


def test_the_published_fits_agree_with_colossus(power):
    """The values of colossus 1.4.1, for 1000 Mpc/h."""
    edges = 1.47044e12 * np.array([68.5, 215.5, 680.5])
    np.testing.assert_allclose(1e9 * watson_density(edges, power, 0.3), [27796, 4930], rtol=0.02)
    assert 2.2 < tinker_bias(np.array([1.6e14]), power, 0.3)[0] < 2.4


def halos_of(mass, rng):
    velocities = rng.normal(0, 300, (len(mass), 3))
    return Catalogue(rng.uniform(0, 500, (len(mass), 3)), 500.0, mass, velocities=velocities, redshift=1.0)


def test_the_occupations_follow_their_formulae(cosmology, rng):
    hod = HOD(log_M_min=12.2, sigma_log_M=0.4, f_max=0.7, f_min=0.2, log_M_drop=12.8, k=-1.5, log_M1=13.1, alpha=0.8)
    log_mass, each = np.linspace(11.8, 14.2, 7), 20_000
    found = urfeld.populate(halos_of(np.repeat(10**log_mass, each), rng), hod, cosmology)
    centrals = (
        0.35 * (1 + erf((log_mass - 12.2) / 0.4)) * (1 - (1 - 2 / 7) / (1 + 10 ** (2 / -1.5 * (log_mass - 12.8))))
    )
    satellites = centrals * 10 ** (0.8 * (log_mass - 13.1))
    for chosen, mean, variance in (
        (found.is_central, centrals, centrals * (1 - centrals)),
        (~found.is_central, satellites, satellites),
    ):
        counts = np.bincount(found.host[chosen], minlength=7 * each).reshape(7, each)
        assert np.all(abs(counts.mean(axis=1) - mean) < 4 * np.sqrt(variance / each))
        assert counts[-1].var() == pytest.approx(variance[-1], rel=0.05)


def test_satellites_are_nfw_with_virial_velocities(cosmology, rng):
    halos = halos_of(np.full(500, 1e14), rng)
    found = urfeld.populate(halos, HOD(log_M_min=12, log_M1=12), cosmology, concentration=6.0)
    offsets = (found.catalogue.positions - halos.positions[found.host] + 250) % 500 - 250
    kicks = found.catalogue.velocities - halos.velocities[found.host]
    assert abs(offsets[found.is_central]).max() < 1e-9 and not kicks[found.is_central].any()
    offsets, radius = offsets[~found.is_central], (1e14 / (4 / 3 * np.pi * 200 * 0.3 * 2.775e11)) ** (1 / 3)
    distances = np.linalg.norm(offsets, axis=1)

    def enclosed(x):
        return np.log(1 + x) - x / (1 + x)

    assert stats.kstest(enclosed(6 * distances / radius) / enclosed(6), "uniform").pvalue > 1e-3
    assert stats.kstest(offsets[:, 2] / distances, "uniform", (-1, 2)).pvalue > 1e-3
    # G M / 2 R in SI units, with the physical radius at z = 1
    dispersion = np.sqrt(6.674e-11 * 1e14 * 1.989e30 / (radius * 3.0857e22)) / 1e3
    np.testing.assert_allclose(kicks[~found.is_central].std(axis=0), dispersion, rtol=0.015)


def test_calibration_reaches_what_the_halos_allow_and_names_the_limit(cosmology, rng):
    halos = halos_of(1e12 * (1 + rng.pareto(1.2, 200_000)), rng)
    bias = 1 + np.log10(halos.mass / 1e12)
    for wanted in ({"nbar": 1e-4, "b1": 2.0}, {"nbar": 3e-4}):
        found = urfeld.populate(halos, urfeld.calibrate_hod(halos, bias, **wanted), cosmology)
        assert len(found.host) / 500**3 == pytest.approx(wanted["nbar"], rel=0.03)
        assert "b1" not in wanted or bias[found.host].mean() == pytest.approx(2.0, rel=0.015)
    for wanted, cause in (
        ({"nbar": 1e-4, "b1": 1.1}, "mass resolution.*log10 M = 12.00"),
        ({"nbar": 1e-2}, "mass resolution"),
        ({"nbar": 1e-6, "b1": 9.0}, "larger box"),
        ({"nbar": 1e-3, "b1": 3.0}, "a central in every one"),
    ):
        with pytest.raises(urfeld.InputError, match=cause):
            urfeld.calibrate_hod(halos, bias, **wanted)


def test_the_measured_bias_is_that_of_the_sampling(cosmology, rng):
    matter = 0.2 * np.cos(2 * np.pi * np.arange(16) / 8)[:, None, None] * np.ones((16,) * 3)
    halos = halos_of(np.full(400_000, 1e13), rng)
    kept = rng.uniform(0, 2, len(halos)) < 1 + 3 * 0.2 * np.cos(2 * np.pi * halos.positions[:, 0] / 250)
    bias = urfeld.halo_bias(halos, cosmology, urfeld.MeshField(matter, 500.0))
    assert bias[kept].mean() == pytest.approx(3, abs=0.05) and bias.mean() == pytest.approx(0, abs=0.05)


@pytest.mark.parametrize(
    "values",
    [{"f_max": 1.2}, {"f_max": 0.5, "f_min": 0.6}, {"sigma_log_M": 0}, {"k": 0}, {"log_M1": 1e13}, {"alpha": -1}],
)
def test_impossible_occupations_are_refused(values):
    with pytest.raises(urfeld.InputError, match="not possible"):
        HOD(**values)


def test_an_hod_needs_masses_and_room(cosmology, rng):
    halos = halos_of(np.full(10, 1e15), rng)
    with pytest.raises(urfeld.InputError, match="Raise log_M1"):
        urfeld.populate(halos, HOD(log_M1=6, alpha=2), cosmology)
    with pytest.raises(urfeld.InputError, match="no masses"):
        urfeld.populate(replace(halos, mass=None), HOD(), cosmology)
