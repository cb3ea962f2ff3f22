import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from scipy.interpolate import BSpline

import urfeld
from urfeld import Grid
from urfeld.mesh import loops_xla
from urfeld.mesh.particles import gather, scatter

SUPPORT = {"ngp": 1, "cic": 2, "tsc": 3, "pcs": 4}


def brute_force(positions, weights, grid, window):
    """Assignment with SciPy's B-splines, summed over periodic images."""
    spline = BSpline.basis_element(np.arange(SUPPORT[window] + 1) - SUPPORT[window] / 2, extrapolate=False)
    distance = (positions / grid.cell % grid.n)[:, :, None] - np.arange(grid.n)
    shares = sum(np.nan_to_num(spline(distance + image * grid.n)) for image in range(-2, 3))
    return np.einsum("...p,pi,pj,pk->...ijk", weights, *shares.transpose(1, 0, 2))


def test_assignment_and_read_out_match_b_splines(platform, rng):
    for window, n in [("ngp", 6), ("cic", 14), ("tsc", 10), ("pcs", 2), ("pcs", 22)]:
        grid = Grid(50.0, n)
        positions, weights = rng.uniform(-120, 170, (300, 3)), rng.normal(size=(3, 300))
        expected = brute_force(positions, weights, grid, window)
        np.testing.assert_allclose(urfeld.assign(positions, grid, window, weights), expected, atol=1e-12)
        field = rng.normal(size=(3, *grid.shape))
        read = urfeld.read_out(field, positions, grid, window)
        assert np.vdot(read, weights) == pytest.approx(np.vdot(field, expected), rel=1e-11)


@pytest.mark.parametrize(("window", "error"), [("ngp", 0.25), ("cic", 0.02), ("tsc", 2e-3), ("pcs", 2e-4)])
def test_deconvolved_assignment_matches_a_direct_fourier_sum(window, error, rng):
    grid, modes = Grid(100.0, 32), urfeld.ModeSet(100.0, 0.26)
    positions = rng.uniform(0, 100, (500, 3)).astype(np.float32)
    direct = np.exp(-1j * positions @ modes.vectors).sum(axis=0)
    field = urfeld.deconvolve(urfeld.assign(positions, grid, window), grid, window)
    plain = np.fft.fftn(np.asarray(field))[tuple(modes.indices)]
    interlaced = urfeld.Catalogue(positions, 100.0).modes(modes, grid, window) * 500
    assert np.linalg.norm(plain - direct) < error * np.linalg.norm(direct)
    assert np.linalg.norm(interlaced - direct) < 0.5 * np.linalg.norm(plain - direct)


def test_gradients_match_finite_differences(platform, rng):
    grid = Grid(10.0, 6)
    positions, weights, field = rng.uniform(0, 10, (40, 3)), rng.normal(size=(3, 40)), rng.normal(size=(3, 6, 6, 6))
    with jax.enable_x64():
        for window in SUPPORT:
            for function, arguments in [
                (lambda x, w, window=window: urfeld.assign(x, grid, window, w), (positions, weights)),
                (lambda f, x, window=window: urfeld.read_out(f, x, grid, window), (field, positions)),
            ]:
                check_grads(function, arguments, order=1, modes=["rev"], eps=1e-6)
        check_grads(lambda x: urfeld.assign(x, grid, "cic"), (positions,), order=1, modes=["rev"], eps=1e-6)


def test_vmap_of_grad_equals_a_loop(platform, rng):
    grid = Grid(10.0, 8)
    batch = rng.uniform(0, 10, (3, 50, 3)).astype(np.float32)
    gradient = jax.grad(lambda positions: jnp.sum(urfeld.assign(positions, grid, "cic") ** 2))
    np.testing.assert_allclose(jax.jit(jax.vmap(gradient))(batch), [gradient(one) for one in batch], atol=1e-5)


def test_slabs_add_up_to_the_whole_mesh(platform, rng, monkeypatch):
    monkeypatch.setattr(loops_xla, "_MOST_FLAT", 1000)  # the whole mesh then takes two indices, and a slab one
    cells = tuple(jnp.asarray(rng.uniform(0, 12, (3, 400)), np.float32))
    whole = scatter(cells, None, jnp.int32(0), (12, 12, 12), 4)
    slabs = {origin: scatter(cells, None, jnp.int32(origin), (6, 12, 12), 4) for origin in (-2, 4)}
    np.testing.assert_allclose(np.concatenate(list(slabs.values())), np.roll(whole, 2, axis=0), atol=1e-6)
    parts = sum(gather(slab, cells, jnp.int32(origin), 4) for origin, slab in slabs.items())
    np.testing.assert_allclose(parts, gather(whole, cells, jnp.int32(0), 4), rtol=1e-5)


def test_assignment_is_the_same_bit_for_bit_on_any_number_of_threads(rng, monkeypatch, repeatable):
    grid = Grid(1.0, 34)
    positions = rng.uniform(0, 1, (50_000, 3)).astype(np.float32)
    positions[:25_000] = positions[np.argsort(positions[:25_000, 0])]  # whole blocks then miss a slab
    fields = []
    for threads in ("1", "2", "7"):
        monkeypatch.setenv("NUMBA_NUM_THREADS", threads)
        fields.append(np.asarray(urfeld.assign(positions, grid, "pcs")))
    assert all(np.array_equal(fields[0], field) for field in fields)
    assert fields[0].sum(dtype=float) == pytest.approx(50_000, rel=1e-6)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_position_that_is_not_finite_shows_in_the_mesh(bad):
    positions = np.array([[bad, 1, 1], [1e30, 2, 2]], np.float32)
    assert np.isnan(urfeld.assign(positions, Grid(10.0, 8), "cic")).any()


def test_precision_follows_the_input(rng):
    positions, grid = rng.uniform(0, 1, (10, 3)), Grid(1.0, 4)
    assert urfeld.assign(positions, grid).dtype == np.float64
    assert urfeld.assign(positions.astype(np.float32), grid).dtype == np.float32
    assert jax.jit(lambda scale: scale * urfeld.assign(positions, grid))(2.0).sum() == pytest.approx(20)
    assert jnp.zeros(1).dtype == np.float32


def test_misuse_is_explained():
    with pytest.raises(urfeld.InputError, match=r"\(N, 3\)"):
        urfeld.assign(np.zeros((3, 10)), Grid(1.0, 4))
    with pytest.raises(urfeld.InputError, match="Did you mean 'pcs'"):
        urfeld.assign(np.zeros((10, 3)), Grid(1.0, 4), "pcss")
    with pytest.raises(urfeld.InputError, match="even"):
        Grid(1.0, 5)
