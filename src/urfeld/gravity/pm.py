"""Particle-mesh N-body gravity, started by LPT and stepped by BullFrog (Rampf, List & Hahn 2025).

Time is the growth factor D, and v = dx/dD. A step drifts by half of dD, kicks, and drifts again:

    v -> alpha v + (1 - alpha) force(x) / D_half,    alpha = (E'(D_end) - F) / (E'(D_start) - F),

with the second-order growth E and F = (E(D_start) + E'(D_start) dD / 2) / D_half - D_half. So the first two orders
of LPT are exact in any number of steps. A step can be undone, so a gradient stores none of them.
"""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from urfeld.cosmology.growth import growth_factor, growth_rate, hubble_rate, second_order_growth
from urfeld.cosmology.parameters import Cosmology
from urfeld.errors import InputError
from urfeld.gravity.lpt import displaced_density, solve_lpt
from urfeld.mesh.backend import as_real, keeps_precision
from urfeld.mesh.force import mesh_force
from urfeld.mesh.fourier import to_fourier
from urfeld.mesh.grid import Grid
from urfeld.mesh.particles import displaced_lattice, halo_cells
from urfeld.mesh.slabs import checks_halo

Vectors = tuple[jax.Array, ...]
MOST_STEPS = 1000
_EARLY = 0.2  # of the final growth, where a forward model's steps start


class State(NamedTuple):
    """Each particle's displacement from its lattice node [Mpc/h], and its slope in D: three arrays (n, n, n) each."""

    displacement: Vectors
    velocity: Vectors


class Particles(NamedTuple):
    """(n^3, 3) positions [Mpc/h], not wrapped, and peculiar velocities [km/s], in the order of the lattice."""

    positions: Any
    velocities: Any


@dataclass(frozen=True)
class Stepping:
    """How particle-mesh gravity runs: `steps` even in the growth factor, from LPT of `lpt_order` at redshift `start`.

    The force mesh has `mesh_factor` cells between particles.
    """

    steps: int = 10
    mesh_factor: int = 2
    start: float = 19.0
    lpt_order: int = 2

    def __post_init__(self) -> None:
        for name, most in (("steps", MOST_STEPS), ("mesh_factor", 8), ("lpt_order", 4)):
            if not isinstance(value := getattr(self, name), Integral) or not 1 <= int(value) <= most:
                raise InputError(f"{name} is {value!r}; give a whole number from 1 to {most}.")
        if not 0 < self.start <= 1000:
            raise InputError(f"the start is at redshift {self.start:g}; give one above 0 and up to 1000.")

    def growths(self, cosmology: Cosmology, redshifts: Sequence[float]) -> list[np.ndarray]:
        """For each of the decreasing `redshifts`, D at the ends of the steps that lead to it from the one before."""
        if not all(0 <= z < self.start for z in redshifts) or len(redshifts) > self.steps:
            raise InputError(
                f"the output redshifts {list(redshifts)} must lie from 0 to before the start at z = {self.start:g}, "
                f"and number no more than the {self.steps} steps. Change them, the start or the steps."
            )
        ends = growth_factor(cosmology, [self.start, *redshifts])
        counts = np.ones(len(redshifts), int)
        for _ in range(self.steps - len(redshifts)):
            counts[np.argmax(np.diff(ends) / counts)] += 1
        return [np.linspace(*pair, count + 1) for pair, count in zip(itertools.pairwise(ends), counts, strict=True)]


def kicks(growth: np.ndarray, cosmology: Cosmology | None) -> np.ndarray:
    """For each step between values of `growth`: dD / 2, alpha, and (1 - alpha) / D_half. None is a matter universe."""
    E, slope = second_order_growth(cosmology, growth) if cosmology else (-3 / 7 * growth**2, -6 / 7 * growth)
    half, middle = np.diff(growth) / 2, (growth[1:] + growth[:-1]) / 2
    F = (E[:-1] + slope[:-1] * half) / middle - middle
    alpha = (slope[1:] - F) / (slope[:-1] - F)
    return np.column_stack([half, alpha, (1 - alpha) / middle])


def _sum(*terms: tuple[Any, Any]) -> Vectors:
    return tuple(functools.reduce(jnp.add, (factor * vectors[axis] for factor, vectors in terms)) for axis in range(3))


def lpt_state(orders: Sequence[Sequence[jax.Array]], factors: Sequence[tuple[Any, Any]]) -> State:
    """From each order's displacement, with its growth and the slope of that."""
    return State(
        *(_sum(*((pair[which], tuple(psi)) for pair, psi in zip(factors, orders, strict=True))) for which in (0, 1))
    )


@functools.partial(jax.jit, static_argnames=("grid", "cosmology", "stepping"))
def initial_state(delta_linear: jax.Array, grid: Grid, cosmology: Cosmology, stepping: Stepping) -> State:
    """From the linear field at z = 0."""
    growth = float(growth_factor(cosmology, stepping.start))
    factors = [(growth**n, n * growth ** (n - 1)) for n in range(1, stepping.lpt_order + 1)]
    displacements, _ = solve_lpt(to_fourier(delta_linear), grid, stepping.lpt_order, delta_linear)
    if stepping.lpt_order > 1:
        E, slope = second_order_growth(cosmology, np.array(growth))
        factors[1] = -7 / 3 * float(E), -7 / 3 * float(slope)
    return lpt_state([psi.components(grid) for psi in displacements], factors)


def _force(displacement: Vectors, grid: Grid, stepping: Stepping) -> Vectors:
    # Half a cell off the nodes, where a cloud-in-cell density responds linearly to small displacements.
    mesh = Grid(grid.box, grid.n * stepping.mesh_factor)
    cells = tuple(axis + 0.5 for axis in displaced_lattice(displacement, grid, mesh))
    return tuple(mesh.cell * force.reshape(grid.shape) for force in mesh_force(cells, mesh.n, halo_cells(mesh.cell)))


def _step(state: State, kick: jax.Array, grid: Grid, stepping: Stepping) -> State:
    half, alpha, beta = kick.astype(state.velocity[0].dtype)
    middle = _sum((1, state.displacement), (half, state.velocity))
    velocity = _sum((alpha, state.velocity), (beta, _force(middle, grid, stepping)))
    return State(_sum((1, middle), (half, velocity)), velocity)


step = jax.jit(_step, static_argnames=("grid", "stepping"), donate_argnames="state")
"""One row of `kicks`. It uses up the state that it is given."""


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def evolve(state: State, rows: jax.Array, grid: Grid, stepping: Stepping) -> State:
    """Through all the `rows` of `kicks`. Differentiable in the state."""
    return jax.lax.scan(lambda state, kick: (_step(state, kick, grid, stepping), None), state, rows)[0]


def _evolve_forward(state: State, rows: jax.Array, grid: Grid, stepping: Stepping) -> Any:
    end = evolve(state, rows, grid, stepping)
    return end, (end, rows)


def _evolve_backward(grid: Grid, stepping: Stepping, saved: Any, cotangent: State) -> tuple[State, None]:
    def undo(carry: tuple[State, State], kick: jax.Array) -> Any:
        (x, v), (by_x, by_v), (half, alpha, beta) = *carry, kick.astype(saved[0].velocity[0].dtype)
        middle, by_v = _sum((1, x), (-half, v)), _sum((1, by_v), (half, by_x))
        force, pull_back = jax.vjp(lambda middle: _force(middle, grid, stepping), middle)
        by_x = _sum((1, by_x), (beta, pull_back(by_v)[0]))
        # Only a first step can have alpha near 0, and nothing reads the state before that.
        v = _sum((1 / alpha, v), (-beta / alpha, force))
        return (State(_sum((1, middle), (-half, v)), v), State(by_x, _sum((alpha, by_v), (half, by_x)))), None

    return jax.lax.scan(undo, (saved[0], cotangent), saved[1], reverse=True)[0][1], None


evolve.defvjp(_evolve_forward, _evolve_backward)


def stepped_displacement(orders: Sequence[Sequence[jax.Array]], alpha: Any, grid: Grid, steps: int) -> Vectors:
    """What takes the place of sum_n alpha^n psi_n. Like LPT's kernels, its steps are those of a matter universe."""
    factors = [((alpha * _EARLY) ** n, n * alpha**n * _EARLY ** (n - 1)) for n in range(1, len(orders) + 1)]
    rows = jnp.asarray(kicks(np.linspace(_EARLY, 1, steps + 1), None))
    return evolve(lpt_state(orders, factors), rows, grid, Stepping(steps)).displacement


@functools.partial(jax.jit, static_argnames=("grid", "cosmology", "redshift"))
def particles_of(state: State, grid: Grid, cosmology: Cosmology, redshift: float) -> Particles:
    rate = hubble_rate(cosmology, redshift) * growth_rate(cosmology, redshift) * growth_factor(cosmology, redshift)
    positions = grid.cell * jnp.stack(displaced_lattice(state.displacement, grid, grid), axis=1)
    return Particles(
        positions, float(rate / (1 + redshift)) * jnp.stack([axis.ravel() for axis in state.velocity], axis=1)
    )


def _states(
    delta_linear: Any, grid: Grid, cosmology: Cosmology, redshifts: Sequence[float], stepping: Stepping
) -> dict[float, State]:
    grid.require_shape(delta_linear.shape, "the linear field")
    ordered, states = sorted(set(redshifts), reverse=True), {}
    growths, state = (
        stepping.growths(cosmology, ordered),
        initial_state(as_real(delta_linear), grid, cosmology, stepping),
    )
    for redshift, growth in zip(ordered, growths, strict=True):
        states[redshift] = state = evolve(state, jnp.asarray(kicks(growth, cosmology)), grid, stepping)
    return states


@functools.partial(jax.jit, static_argnames=("grid", "cosmology", "redshifts", "stepping"))
def _particles(
    delta_linear: Any, grid: Grid, cosmology: Cosmology, redshifts: tuple[float, ...], stepping: Stepping
) -> list[Particles]:
    states = _states(delta_linear, grid, cosmology, redshifts, stepping)
    return [particles_of(states[redshift], grid, cosmology, redshift) for redshift in redshifts]


@checks_halo
@keeps_precision
def pm_particles(
    delta_linear: Any,
    grid: Grid,
    cosmology: Cosmology,
    redshifts: Sequence[float] = (0.0,),
    stepping: Stepping = Stepping(),
) -> list[Particles]:
    """The n^3 particles at each of `redshifts`, from the linear density contrast (n, n, n) scaled to z = 0.

    Works under jit and grad, whose memory does not grow with the number of steps.
    """
    return _particles(delta_linear, grid, cosmology, tuple(map(float, redshifts)), stepping)


@checks_halo
@keeps_precision
@functools.partial(jax.jit, static_argnames=("grid", "cosmology", "redshift", "stepping", "window"))
def pm_density(
    delta_linear: Any,
    grid: Grid,
    cosmology: Cosmology,
    redshift: float = 0.0,
    stepping: Stepping = Stepping(),
    window: str = "cic",
) -> jax.Array:
    """The density contrast on `grid` of `pm_particles`, with the assignment `window` left in."""
    state = _states(delta_linear, grid, cosmology, [redshift], stepping)[redshift]
    return displaced_density(state.displacement, grid, grid, window)
