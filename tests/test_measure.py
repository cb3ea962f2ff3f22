import itertools

import numpy as np
import pytest
from scipy.special import eval_legendre

import urfeld
from urfeld import Grid, InputError, machine
from urfeld.mesh import tiles

BOX = 200.0


def clustered(rng, count, box=BOX):
    centres = rng.uniform(0, box, (count // 20, 3))
    return (centres[rng.integers(len(centres), size=count)] + rng.normal(0, box / 50, (count, 3))) % box


def direct_modes(positions, reach, weights=None):
    """The contrast on the cube of integer vectors up to `reach`, by summing over the points."""
    axis, weights = np.arange(-reach, reach + 1), np.ones(len(positions)) if weights is None else weights
    x, y, z = (np.exp(-2j * np.pi * np.outer(axis, along) / BOX) for along in positions.T)
    modes = np.array([(row * y) @ z.T for row in x * weights]) / weights.sum()
    return modes, np.array(np.meshgrid(axis, axis, axis, indexing="ij"))


def in_bins(values, vectors, count):
    owner = np.rint(np.linalg.norm(vectors, axis=0)).astype(int).ravel()
    return (np.bincount(owner, values.ravel()) / np.bincount(owner))[1 : count + 1]


@pytest.mark.parametrize("n", [32, 50])
def test_interlaced_pcs_agrees_with_a_direct_sum(rng, n):
    positions = clustered(rng, 4000)
    found, (modes, vectors) = urfeld.measure_power(positions, Grid(BOX, n)), direct_modes(positions, n // 2)
    error = abs(found.power / in_bins(BOX**3 * abs(modes) ** 2, vectors, n // 2 - 1) - 1)
    assert error[: n // 3].max() < 1e-4
    assert error.max() < 1e-3
    np.testing.assert_allclose(found.k, in_bins(np.linalg.norm(vectors, axis=0), vectors, n // 2 - 1) * 2 * np.pi / BOX)
    assert (found.modes[:3].tolist(), found.shot_noise) == ([18, 62, 98], pytest.approx(BOX**3 / 4000))


@pytest.mark.parametrize(("window", "n"), [("ngp", 6), ("cic", 18), ("tsc", 34), ("pcs", 4), ("pcs", 48), ("pcs", 64)])
def test_tiles_assign_as_the_differentiable_loops_do(rng, monkeypatch, window, n):
    monkeypatch.setattr(tiles, "capacity", lambda _: 1000)
    positions, weights, grid = rng.uniform(-BOX, 2 * BOX, (2600, 3)), rng.normal(size=2600), Grid(BOX, n)
    chunks = [(positions[part], weights[part]) for part in (slice(300), slice(0), slice(300, None))]
    for offset, mesh in zip((0, 0.5), tiles.assign_points(chunks, grid, window, (0, 0.5)), strict=True):
        expected = urfeld.assign(positions + offset * grid.cell, grid, window, weights=weights)
        np.testing.assert_allclose(mesh[..., :n], expected, atol=1e-4)


def test_a_dense_clump_loses_nothing_and_threads_change_nothing(rng, monkeypatch):
    positions, grid = rng.normal(31, 0.5, (3_000_000, 3)).astype(np.float32), Grid(BOX, 34)
    assert tiles.assign_points([(positions, None)], grid, "pcs", [0])[0].sum(dtype=float) == pytest.approx(
        3e6, rel=2e-5
    )
    positions = clustered(rng, 600_000)
    expected = urfeld.measure_power(positions, grid).power
    monkeypatch.setenv("NUMBA_NUM_THREADS", "5")
    assert machine.thread_count() == 5
    assert urfeld.measure_power(positions, grid).power.tolist() == expected.tolist()


@pytest.mark.parametrize("window", ["ngp", "cic", "tsc", "pcs"])
def test_poisson_points_give_their_shot_noise(rng, window):
    found = urfeld.measure_power(rng.uniform(0, BOX, (50_000, 3)), Grid(BOX, 96), window)
    pulls = ((found.power - BOX**3 / 50_000) / found.sigma)[3 : 12 if window == "ngp" else 28]
    assert abs(pulls.mean()) < 3.5 / np.sqrt(len(pulls))
    assert 0.5 < pulls.std() < 1.6


@pytest.mark.parametrize("axis", "xz")
def test_weighted_cross_multipoles_agree_with_a_direct_sum(rng, axis):
    first, weights = clustered(rng, 3000), rng.lognormal(30, 0.5, 3000)
    second = first[::2] + rng.normal(0, [4, 1, 7], (1500, 3))
    options = {"weights": weights, "cross": second, "line_of_sight": axis, "subtract_shot_noise": True}
    found = urfeld.measure_power(first, Grid(BOX, 48), **options)
    (a, vectors), (b, _) = direct_modes(first, 13, weights), direct_modes(second, 13)
    mu = vectors["xyz".index(axis)] / np.maximum(np.linalg.norm(vectors, axis=0), 1)
    products = (a * b.conj()).real, abs(a) ** 2 - weights @ weights / weights.sum() ** 2, abs(b) ** 2 - 1 / 1500
    for (spectrum, product), order in itertools.product(zip((found, *found.autos), products, strict=True), (0, 2, 4)):
        expected = (2 * order + 1) * BOX**3 * in_bins(product * eval_legendre(order, mu), vectors, 12)
        np.testing.assert_allclose(spectrum.multipoles[order][:12], expected, atol=1e-4 * spectrum.power.max())


def test_a_mesh_is_measured_with_its_window_divided_out_once(rng):
    positions, grid, edges = clustered(rng, 5000), Grid(BOX, 32), [0, 0.01, 0.1, 0.25, 0.4]
    counts = urfeld.assign(positions, grid, "tsc")
    of_points = urfeld.measure_power(positions, grid, "tsc", interlace=False, edges=edges)
    of_mesh = urfeld.measure_power(urfeld.MeshField(counts, BOX, "tsc"), grid, edges=edges)
    assert (of_mesh.bins.low.tolist(), of_mesh.shot_noise) == (edges[1:-1], 0)
    np.testing.assert_allclose(of_mesh.power, of_points.power, 1e-5)
    crossed = urfeld.measure_power(positions, Grid(BOX, 16), cross=urfeld.MeshField(counts, BOX, "tsc"))
    np.testing.assert_allclose(crossed.power[:4], crossed.autos[0].power[:4], 2e-3)


def test_gaussian_errors_are_the_scatter_of_gaussian_fields(rng):
    grid, found, bispectra = Grid(BOX, 20), [], []
    for first, other in rng.normal(size=(300, 2, 20, 20, 20)):
        first, other = first - first.mean(), other - other.mean()
        found.append(urfeld.measure_power(first, grid, cross=first + other, line_of_sight="y"))
        bispectra += [urfeld.measure_bispectrum(first, grid, k_max=0.18)] if len(found) <= 100 else []
    for order in (0, 2, 4):
        scatter = np.std([each.multipoles[order] for each in found], axis=0)
        ratio = scatter / np.mean([each.sigmas[order] for each in found], axis=0)
        assert ratio[3:].mean() == pytest.approx(1, abs=0.07)
    ratio = np.std([each.bispectrum for each in bispectra], axis=0) / np.mean(
        [each.sigma for each in bispectra], axis=0
    )
    assert np.median(ratio) == pytest.approx(1, abs=0.08)


@pytest.mark.parametrize("weighted", [False, True])
def test_the_bispectrum_agrees_with_brute_force_triangles(rng, weighted):
    positions, fundamental = clustered(rng, 400), 2 * np.pi / BOX
    weights = rng.uniform(0.2, 3, 400) if weighted else np.ones(400)
    options = {"k_max": 4.5 * fundamental, "weights": weights if weighted else None}
    found = urfeld.measure_bispectrum(positions, Grid(BOX, 48), **options)
    (modes, vectors), (squared, _) = (direct_modes(positions, 8, w) for w in (weights, weights**2))
    lengths, share = np.linalg.norm(vectors, axis=0), weights / weights.sum()
    owner, rows = np.rint(lengths).astype(int) - 1, []
    for i, j, last in itertools.product(range(4), repeat=3):
        first, second = vectors[:, owner == i, None], vectors[:, owner == j][:, None]
        sides = np.array(np.broadcast_arrays(first, second, -first - second)) + 8
        closed = owner[tuple(sides[2])] == last
        if i >= j >= last and closed.any():
            places = [tuple(side[:, closed]) for side in sides]
            pairs = sum(squared[at] * modes[at].conj() for at in places).real.mean()
            noise = BOX**6 * (share @ share * pairs - 2 * np.sum(share**3))
            product = BOX**6 * np.prod([modes[at] for at in places], axis=0).real.mean()
            rows.append([closed.sum(), product, noise, *(fundamental * lengths[at].mean() for at in places)])
    triangles, product, noise, *k = np.transpose(rows)
    assert found.triangles.tolist() == triangles.tolist()
    np.testing.assert_allclose(found.k.T, k)
    np.testing.assert_allclose([found.bispectrum, found.shot_noise], [product, noise], atol=1e-4 * product.max())


def test_poisson_points_have_no_bispectrum_beyond_their_shot_noise(rng):
    options = {"k_max": 0.4, "step": 0.1, "subtract_shot_noise": True}
    found = [
        urfeld.measure_bispectrum(
            rng.uniform(0, BOX, (30, 3)), Grid(BOX, 32), weights=rng.exponential(size=30), **options
        )
        for _ in range(20)
    ]
    assert abs(np.mean([each.bispectrum / each.shot_noise for each in found])) < 0.1


def test_velocities_shift_by_v_over_aH(rng):
    positions, velocities, grid = clustered(rng, 4000), rng.normal(0, 400, (4000, 3)), Grid(BOX, 24)
    catalogue = urfeld.Catalogue(positions, BOX, velocities=velocities, redshift=1.0)
    moved = positions + velocities * [0, 1, 0] / (0.5 * 100 * np.sqrt(0.3 * 8 + 0.7))
    found = urfeld.measure_power(catalogue.in_redshift_space("y", Omega_m=0.3), grid)
    np.testing.assert_allclose(
        found.multipoles[2], urfeld.measure_power(moved, grid, line_of_sight="y").multipoles[2], 1e-4
    )


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda p: 1000 * p, {}, "in Mpc/h"),
        (lambda p: p / BOX, {}, "in Mpc/h"),
        (lambda p: p.T, {}, "shape"),
        (lambda p: np.where(p == p[7, 1], np.nan, p), {}, "NaN .* row 8"),
        (np.asarray, {"weights": np.zeros(100)}, "positive sum"),
        (np.asarray, {"weights": np.ones(99)}, "weight has shape"),
        (np.asarray, {"edges": [0.1, 0.9]}, "Nyquist"),
        (np.asarray, {"window": "pcf"}, "Did you mean 'pcs'"),
        (np.asarray, {"line_of_sight": "xy"}, "line of sight"),
    ],
)
def test_bad_input_is_refused(rng, change, options, message):
    with pytest.raises(InputError, match=message):
        urfeld.measure_power(change(rng.uniform(0, BOX, (100, 3))), Grid(BOX, 16), **options)


def test_a_sparse_mesh_of_counts_is_a_density_and_an_offset_contrast_is_refused(rng):
    positions, grid = rng.uniform(0, BOX, (100, 3)), Grid(BOX, 64)
    counts = urfeld.assign(positions, grid, "ngp")
    assert urfeld.measure_power(counts, grid).power[10:].mean() == pytest.approx(BOX**3 / 100, rel=0.05)
    with pytest.raises(InputError, match="a contrast or a density"):
        urfeld.measure_power(rng.normal(0.01, 0.1, grid.shape), grid)
