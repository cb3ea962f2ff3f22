from dataclasses import replace

import jax
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import urfeld
from urfeld import Grid, Stepping
from urfeld.gravity import pm
from urfeld.mesh.force import mesh_force


def displacements(particles, grid):
    return np.asarray(particles.positions).T.reshape(3, *grid.shape) - grid.cell * np.indices(grid.shape)


def plane_wave(grid, amplitude):
    phase = 2 * np.pi * np.arange(grid.n)[:, None, None] / grid.n * np.ones(grid.shape)
    return amplitude * np.cos(phase), -amplitude * np.sin(phase) / grid.k_fundamental


@pytest.mark.parametrize("n", [6, 20])
def test_the_force_is_the_stated_one_on_every_device(platform, rng, n):
    cells = rng.uniform(-2 * n, 3 * n, (3, 300))
    weights = np.maximum(0, 1 - abs((cells[..., None] - np.arange(n) + n / 2) % n - n / 2))
    k = 2 * np.pi * np.array(np.meshgrid(*[np.fft.fftfreq(n)] * 3, indexing="ij"))
    squared = np.where(k.any(axis=0), (k**2).sum(axis=0), np.inf)
    density = np.fft.fftn(np.einsum("pi,pj,pk->ijk", *weights)) * n**3 / 300
    slopes = np.fft.ifftn(1j * (8 * np.sin(k) - np.sin(2 * k)) / 6 * density / squared, axes=(1, 2, 3)).real
    found = jax.jit(mesh_force, static_argnums=1)(tuple(cells.astype(np.float32)), n)
    expected = np.einsum("aijk,pi,pj,pk->ap", slopes, *weights, optimize=True)
    np.testing.assert_allclose(found, expected, atol=1e-4 * expected.std())
    assert abs(np.mean(found, axis=1)).max() < 1e-5 * expected.std()  # momentum is conserved


def test_a_plane_wave_follows_the_exact_solution(cosmology):
    grid, cosmology = Grid(1000.0, 96), replace(cosmology, w0=-0.8, wa=0.3)
    field, exact = plane_wave(grid, 0.02)
    found = urfeld.pm_particles(field.astype(np.float32), grid, cosmology, [0.0, 1.0], Stepping(4))
    for redshift, particles in zip([0.0, 1.0], found, strict=True):
        growth, a = urfeld.growth_factor(cosmology, redshift), 1 / (1 + redshift)
        hubble = 100 * np.sqrt(0.3 / a**3 + 0.7 * a**-1.5 * np.exp(0.9 * (a - 1)))
        speed = a * hubble * urfeld.growth_rate(cosmology, redshift) * growth
        moved, velocity = displacements(particles, grid)[0], np.reshape(particles.velocities[:, 0], grid.shape)
        assert np.sum(moved * exact) / np.sum(exact**2) == pytest.approx(growth, rel=1e-3)
        assert np.sum(velocity * exact) / np.sum(exact**2) == pytest.approx(speed, rel=1e-3)


def test_the_steps_converge_on_spherical_collapse(cosmology):
    """A shell at r = 1 feels r (1 - r^-3) / 3 as its force."""

    def slopes(a, state):
        squared = 0.3 / a**3 + 0.7
        return state[1] / (a**3 * squared**0.5), 0.15 * state[0] * (1 - state[0] ** -3) / (a**2 * squared**0.5)

    first, rate = urfeld.growth_factor(cosmology, 999.0), (0.3 / 1e-9) ** 0.5
    start = 1 - first / 3 - first**2 / 21, -1 / 3 - 2 * first / 21
    exact = solve_ivp(slopes, (1e-3, 1), [start[0], start[1] * first * rate * 1e-6], rtol=1e-11, atol=1e-14).y[0, -1]
    errors = []
    for steps in (8, 32):
        r, v = start
        for half, alpha, beta in pm.kicks(Stepping(steps, start=999.0).growths(cosmology, [0.0])[0], cosmology):
            r += half * v
            v = alpha * v + beta * r * (1 - r**-3) / 3
            r += half * v
        errors.append(abs(r / exact - 1))
    assert errors[1] < min(2e-4, errors[0] / 10)


def spectral_force(cells, n, halo):
    k = 2 * np.pi * np.array(np.meshgrid(*[np.fft.fftfreq(n)] * 3, indexing="ij"), np.float32)
    positions, mesh = jax.numpy.stack(cells, axis=1), Grid(n, n)
    density = jax.numpy.fft.fftn(urfeld.assign(positions, mesh, "cic")) * n**3 / len(positions)
    potential = density / np.where(k.any(axis=0), (k**2).sum(axis=0), np.inf)
    return [urfeld.read_out(jax.numpy.fft.ifftn(1j * axis * potential).real, positions, mesh, "cic") for axis in k]


def test_the_lattice_leaves_far_less_noise_than_with_a_spectral_gradient(cosmology, power, monkeypatch):
    grid, modes = Grid(1000.0, 64), urfeld.ModeSet(1000.0, 0.02)
    field = urfeld.gaussian_field(power, grid, 1)
    linear = field * np.float32(urfeld.growth_factor(cosmology, 1.0))
    expected = urfeld.MeshField(np.asarray(urfeld.lpt_density(linear, grid, 3, "pcs")), 1000.0).modes(modes)

    def noise():
        found = np.asarray(urfeld.pm_density(field, grid, cosmology, 1.0, window="pcs"))
        jax.clear_caches()
        return np.linalg.norm(urfeld.MeshField(found, 1000.0).modes(modes) - expected) / np.linalg.norm(expected)

    ours = noise()
    monkeypatch.setattr(pm, "mesh_force", spectral_force)
    assert ours < 0.006 and noise() > 0.03


def test_the_gradient_is_that_of_finite_differences(platform, cosmology, power):
    grid = Grid(200.0, 8)
    field, direction, target = (urfeld.gaussian_field(power, grid, seed, dtype=float) for seed in range(3))

    def loss(field):
        return (urfeld.pm_density(field, grid, cosmology, 0.0, Stepping(3), "pcs") * target).sum()

    with jax.enable_x64():
        slope = float(np.sum(jax.grad(loss)(field) * direction))
        assert slope == pytest.approx(
            float(loss(field + 1e-6 * direction) - loss(field - 1e-6 * direction)) / 2e-6, 1e-5
        )


def test_a_gradient_needs_no_more_memory_for_more_steps(cosmology):
    def memory(steps):
        gradient = jax.grad(lambda field: (urfeld.pm_density(field, grid, cosmology, 0.0, Stepping(steps)) ** 2).sum())
        return jax.jit(gradient).lower(np.zeros(grid.shape, np.float32)).compile().memory_analysis().temp_size_in_bytes

    grid = Grid(200.0, 16)
    assert memory(200) < 1.05 * memory(3)


@pytest.mark.parametrize(
    "settings, redshifts, message",
    [
        ({"start": 2.0}, [3.0], "before the start"),
        ({}, [-0.5], "from 0"),
        ({"steps": 1}, [0.0, 1.0], "no more than"),
        ({"mesh_factor": 1.5}, [0.0], "whole number"),
    ],
)
def test_impossible_steps_are_refused(cosmology, settings, redshifts, message):
    with pytest.raises(urfeld.InputError, match=message):
        urfeld.pm_particles(np.zeros((8, 8, 8)), Grid(100.0, 8), cosmology, redshifts, Stepping(**settings))


def test_fixed_and_paired_fields(power):
    grid, modes = Grid(300.0, 16), urfeld.ModeSet(300.0, 0.14)
    plain, fixed, paired = (
        urfeld.MeshField(urfeld.gaussian_field(power, grid, 4, dtype=float, **options), 300.0).modes(modes)
        for options in ({}, {"fixed": True}, {"paired": True})
    )
    np.testing.assert_allclose(fixed, plain / abs(plain) * np.sqrt(power(modes.k) / 300.0**3), 1e-8)
    np.testing.assert_allclose(paired, -plain, 1e-8)
