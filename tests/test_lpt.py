import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from scipy.optimize import brentq

import urfeld
from urfeld import Grid


def phases(grid):
    return np.indices(grid.shape) * 2 * np.pi / grid.n


def gradients(vectors, grid):
    """d vector_i / d q_j with NumPy: (..., 3, n, n, n) gives (..., n, n, n, 3, 3)."""
    k = np.array(np.meshgrid(*[np.fft.fftfreq(grid.n, grid.cell / (2 * np.pi))] * 3, indexing="ij"))
    axes = (-3, -2, -1)
    tensor = np.fft.ifftn(1j * k * np.fft.fftn(vectors, axes=axes)[..., None, :, :, :], axes=axes).real
    return np.moveaxis(tensor, (-5, -4), (-2, -1))


def test_a_plane_wave_is_exact_at_first_order():
    grid = Grid(50.0, 16)
    k = np.array([1, 2, -1]) * grid.k_fundamental
    phase = np.tensordot([1, 2, -1], phases(grid), 1)
    psi = urfeld.lpt_displacements(0.7 * np.cos(phase), grid, 3)
    np.testing.assert_allclose(psi[0], -0.7 * np.multiply.outer(k / (k @ k), np.sin(phase)), atol=1e-13)
    np.testing.assert_allclose(psi[1:], 0, atol=1e-13)


def test_a_cubic_peak_follows_spherical_collapse_order_by_order():
    # At the peak of cos x + cos y + cos z the distortion is isotropic, and evolves as a top hat does.
    grid, delta = Grid(1.0, 12), 0.2
    angle = brentq(lambda t: 0.6 * (0.75 * (t - np.sin(t))) ** (2 / 3) - delta, 0.1, 3, xtol=1e-15)
    radius = (2 / 9 * (1 - np.cos(angle)) ** 3 / (angle - np.sin(angle)) ** 2) ** (1 / 3)
    psi = urfeld.lpt_displacements(delta / 3 * np.cos(phases(grid)).sum(axis=0), grid, 5)
    errors = abs(1 + np.cumsum(gradients(psi, grid)[:, 0, 0, 0, 0, 0]) - radius)
    assert np.all(errors[1:] < 0.11 * errors[:-1])
    assert errors[-1] < 1e-7


def test_fourth_order_solves_the_equations_of_motion_with_its_transverse_part(rng):
    grid = Grid(2 * np.pi, 20)
    delta = urfeld.sharp_k(rng.normal(size=grid.shape), grid, 2.0)
    m = gradients(urfeld.lpt_displacements(delta / delta.std(), grid, 4), grid)
    n = np.arange(1, 5)

    def residuals(growth):
        jacobian = np.eye(3) + np.tensordot(growth**n, m, 1)
        velocity, force = np.tensordot(n * growth**n, m, 1), np.tensordot(n * (n + 0.5) * growth**n, m, 1)
        volume = np.linalg.det(jacobian)
        poisson = volume * np.trace(np.linalg.solve(jacobian, force), axis1=-2, axis2=-1) - 1.5 * (volume - 1)
        vorticity = velocity.swapaxes(-1, -2) @ jacobian
        return np.array([poisson.std(), (vorticity - vorticity.swapaxes(-1, -2)).std()])

    np.testing.assert_allclose(np.log2(residuals(0.02) / residuals(0.01)), 5, atol=0.05)
    assert (m[2] - m[2].swapaxes(-1, -2)).std() > 0.1 * m[2].std()


def test_two_waves_couple_through_the_f2_kernel():
    grid, a, b = Grid(100.0, 64), np.array([1, 0, 1]), np.array([0, 2, -1])
    linear = 0.01 * (np.cos(np.tensordot(a, phases(grid), 1)) + np.cos(np.tensordot(b, phases(grid), 1)))
    density = np.fft.fftn(urfeld.lpt_density(linear, grid, 2, "pcs", deconvolve=True), norm="forward")
    assert density[tuple(a)] == pytest.approx(0.005, rel=1e-3)
    for other in (b, -b):
        dot = a @ other
        f2 = 5 / 7 + 2 / 7 * dot**2 / (a @ a * (b @ b)) + dot / 2 * (1 / (a @ a) + 1 / (b @ b))
        assert density[tuple(a + other)] == pytest.approx(2 * f2 * 0.005**2, rel=5e-3)


def test_the_density_works_under_jit_grad_and_vmap(platform, rng):
    grid = Grid(60.0, 6)
    fields = 0.5 * rng.normal(size=(2, *grid.shape))
    with jax.enable_x64():
        check_grads(lambda field: urfeld.lpt_density(field, grid, 3, "tsc"), (fields[0],), 1, ["rev"], eps=1e-6)
    gradient = jax.grad(lambda field: jnp.sum(urfeld.lpt_density(field, grid) ** 2))
    single = fields.astype(np.float32)
    np.testing.assert_allclose(jax.jit(jax.vmap(gradient))(single), [gradient(one) for one in single], atol=1e-4)


def test_the_gradient_on_a_grid_that_takes_the_threaded_transforms(power):
    grid = Grid(1000.0, 90)
    field, direction = (urfeld.gaussian_field(power, grid, seed, dtype=np.float64) for seed in (1, 2))
    with jax.enable_x64():
        loss = jax.jit(jax.value_and_grad(lambda linear: jnp.sum(urfeld.lpt_density(linear, grid, 2, "pcs") ** 2)))
        slope = (loss(field + 1e-5 * direction)[0] - loss(field - 1e-5 * direction)[0]) / 2e-5
        assert np.vdot(loss(field)[1], direction) == pytest.approx(float(slope), rel=1e-5)


def test_residuals_against_an_n_body_run(shared, cosmology):
    cola, fine = shared / "data/cola", Grid(1000.0, 192)
    modes = urfeld.ModeSet(1000.0, 0.105)
    matter = urfeld.read_mesh(cola / "matter_z1.npy", 1000.0).modes(modes)
    linear = urfeld.resize(np.load(cola / "linear_field.npy"), Grid(1000.0, 128), 192)
    linear = linear * np.float32(urfeld.growth_factor(cosmology, 1.0))
    for order, expected in {1: (1.1e-3, 5.2e-3), 2: (3.8e-5, 2.8e-4), 3: (2.9e-6, 4.4e-5)}.items():
        model = urfeld.MeshField(urfeld.lpt_density(linear, fine, order, "pcs"), 1000.0, "pcs").modes(modes)
        shells = [abs(modes.k - k) < 0.005 for k in (0.05, 0.1)]
        found = [np.sum(abs(model - matter)[shell] ** 2) / np.sum(abs(matter[shell]) ** 2) for shell in shells]
        print(f"order {order}: residual over matter power at k = 0.05 and 0.1: {found[0]:.2e}, {found[1]:.2e}")
        np.testing.assert_allclose(found, expected, rtol=0.2)
