import jax
import numpy as np
import pytest
from jax.test_util import check_grads

import urfeld
from urfeld import Grid, MeshField, ModeSet
from urfeld.mesh import fourier, spectra
from urfeld.mesh.grid import fft_friendly


def wave(grid, index, phase=0.3):
    return np.cos(2 * np.pi * np.tensordot(index, np.indices(grid.shape), 1) / grid.n + phase)


@pytest.mark.parametrize("n", [6, 94])  # XLA's transform, and the threaded one on a size with a large prime
def test_transforms_and_derivatives_match_numpy(n, rng):
    grid, field = Grid(7.0, n), rng.normal(size=(2, n, n, n))
    expected = np.fft.rfftn(field, axes=(1, 2, 3), norm="forward")
    spectrum = fourier.to_fourier(field)
    np.testing.assert_allclose(spectrum, expected, atol=1e-14)
    np.testing.assert_allclose(fourier.to_real(spectrum), field, atol=1e-12)
    k = np.array([1, -2, 2]) * grid.k_fundamental
    found = fourier.derivatives(fourier.to_fourier(wave(grid, [1, -2, 2])), grid, ((1, 1, 0), (0, 0, 1), (1, 0, 0)))
    sine = wave(grid, [1, -2, 2], 0.3 + np.pi / 2)
    np.testing.assert_allclose(found, [-k[0] * k[1] * wave(grid, [1, -2, 2]), k[2] * sine, k[0] * sine], atol=1e-10)


@pytest.mark.parametrize("n", [6, 94])
def test_adjoints_of_the_transforms(n, rng):
    grid = Grid(100.0, n)
    field, spectrum = rng.normal(size=grid.shape), rng.normal(size=(n, n, n // 2 + 1, 2)) @ [1, 1j]
    with jax.enable_x64():
        check_grads(fourier.to_fourier, (field,), order=1, modes=["rev"])
        orders = ((0, 0, 0), (1, 0, 1), (1, 0, 0), (2, 0, 0))
        check_grads(lambda one: fourier.derivatives(one, grid, orders), (spectrum,), order=1, modes=["rev"])


def test_sharp_filters_cut_on_whole_wave_numbers():
    grid = Grid(300.0, 16)
    edge, corner, outside = wave(grid, [3, -4, 0]), wave(grid, [5, 5, -5]), wave(grid, [0, 0, 6])
    field, cutoff = (edge + corner + outside).astype(np.float32), 5 * grid.k_fundamental
    np.testing.assert_allclose(urfeld.sharp_k(field, grid, cutoff), edge, atol=1e-5)
    np.testing.assert_allclose(urfeld.sharp_k(field, grid, cutoff, "cube"), edge + corner, atol=1e-5)


@pytest.mark.parametrize("n", [10, 16, 26])
def test_resizing_keeps_the_shared_modes(n):
    def field(grid):
        return 2 + wave(grid, [-4, 4, 1]) + wave(grid, [1, -3, 0])

    grid = Grid(1.0, 16)
    resized = urfeld.resize(field(grid) + (n < 16) * wave(grid, [5, 0, 1]), grid, n)
    np.testing.assert_allclose(resized, field(Grid(1.0, n)), atol=1e-12)


def test_a_mode_set_holds_one_of_each_pair(rng):
    modes = ModeSet(2 * np.pi, 5.0)
    lattice = np.indices((11, 11, 11)).reshape(3, -1).T - 5
    inside = {tuple(n) for n in lattice.tolist() if 0 < np.dot(n, n) <= 25}
    assert {tuple(sign * n) for n in modes.indices.T for sign in (1, -1)} == inside
    assert 2 * modes.size == len(inside)
    smaller = ModeSet(2 * np.pi, 3.0)
    assert np.array_equal(modes.indices[:, : smaller.size], smaller.indices)

    values = rng.normal(size=(modes.size, 2)) @ [1, 1j]
    field = spectra.field_from_values(values, modes, 12)
    np.testing.assert_allclose(MeshField(field, 2 * np.pi).modes(modes), values, atol=1e-12)
    np.testing.assert_allclose(spectra.plane_from_values(values, modes, 12), field[:, :, 0], atol=1e-11)
    assert modes.shell_products(values[None]).sum() == pytest.approx(np.mean(field**2))  # Parseval


def test_a_stored_field_is_read_with_its_window_shift_axes_and_mean(rng):
    grid, modes = Grid(80.0, 8), ModeSet(80.0, 0.25)
    field = wave(grid, [1, 2, -1]) + wave(grid, [0, 1, 2], 1.0)
    expected = MeshField(field, 80.0).modes(modes)
    centred = wave(grid, [1, 2, -1], 0.3 + 2 * np.pi / 8) + wave(grid, [0, 1, 2], 1.0 + 3 * np.pi / 8)
    mirrored = np.roll(np.flip(field, 1), 1, axis=1).transpose(1, 2, 0)
    for stored in (
        MeshField(7e10 * (1 + field), 80.0),
        MeshField(centred, 80.0, shift=(5.0, 5.0, 5.0)),
        MeshField(mirrored, 80.0, axes="-yzx"),
    ):
        np.testing.assert_allclose(stored.modes(modes), expected, atol=1e-12)
    windowed = MeshField(field, 80.0, "tsc").modes(modes)
    np.testing.assert_allclose(windowed * np.sinc(modes.indices / 8).prod(axis=0) ** 3, expected, atol=1e-12)


def test_fft_friendly_sizes_match_a_search(rng):
    smooth = sorted(2**a * 3**b * 5**c for a in range(1, 14) for b in range(9) for c in range(6))
    for minimum in [0, 1, 2, 96, 127.5, *rng.uniform(0, 3000, 200)]:
        assert fft_friendly(minimum) == next(size for size in smooth if size > minimum)
