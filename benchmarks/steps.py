"""One particle-mesh step of each code, as a function that moves the same clustered particles on at every call."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

import urfeld
from urfeld.gravity import pm

COSMOLOGY = urfeld.Cosmology.preset("schmidt2019")
SPACING = 2.0  # Mpc/h
HALF, ALPHA, BETA = 0.01, 0.8, 0.3


def evolved(n, redshift):
    grid = urfeld.Grid(SPACING * n, n)
    field = urfeld.gaussian_field(urfeld.linear_power(COSMOLOGY), grid)
    return grid, np.asarray(urfeld.pm_particles(field, grid, COSMOLOGY, [redshift])[0].positions)


def displacements(n):
    """(3, n, n, n) in Mpc/h, at z = 1. They also serve as the velocities."""
    grid, positions = evolved(n, 1.0)
    return positions.T.reshape(3, *grid.shape) - np.float32(SPACING) * np.indices(grid.shape, np.float32)


def stepper(step, state):
    def call():
        nonlocal state
        state = jax.block_until_ready(step(state))
        return state

    return call


def urfeld_step(moved, mesh_factor=1):
    grid, kick = urfeld.Grid(SPACING * len(moved[0]), len(moved[0])), jnp.array([HALF, ALPHA, BETA])
    state = pm.State(tuple(map(jnp.array, moved)), tuple(map(jnp.array, moved)))
    return stepper(lambda state: pm.step(state, kick, grid, pm.Stepping(1, mesh_factor)), state)


def jaxpm_step(moved):
    """Its mesh must be the particles' own."""
    from jaxpm.pm import pm_forces

    @functools.partial(jax.jit, donate_argnums=0)
    def step(state):
        middle = state[0] + HALF * state[1]
        velocities = ALPHA * state[1] + BETA * pm_forces(middle + 0.5, moved.shape[1:])
        return middle + HALF * velocities, velocities

    in_cells = jnp.moveaxis(moved, 0, -1) / SPACING
    return stepper(step, (jnp.moveaxis(jnp.indices(moved.shape[1:], np.float32), 0, -1) + in_cells, in_cells))


def pmwd_step(moved, mesh_factor=1):
    import pmwd

    settings = pmwd.Configuration(SPACING, moved.shape[1:], mesh_shape=mesh_factor)
    cosmology = pmwd.SimpleLCDM(settings)

    @functools.partial(jax.jit, donate_argnums=0)
    def step(particles):
        middle = particles.replace(disp=particles.disp + HALF * particles.vel)
        velocities = ALPHA * middle.vel + BETA * pmwd.gravity(1.0, middle, cosmology, settings)
        return middle.replace(disp=middle.disp + HALF * velocities, vel=velocities)

    flat = jnp.asarray(moved).reshape(3, -1)
    return stepper(step, pmwd.Particles.gen_grid(settings).replace(disp=flat.T, vel=flat.T))
