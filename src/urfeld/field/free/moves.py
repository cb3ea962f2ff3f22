"""What one chain does between two checkpoints. Each function is pure, and takes and returns NumPy arrays."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from blackjax.mcmc.integrators import IntegratorState

from urfeld.field.free.density import Data, JointPosterior
from urfeld.field.free.frame import Frame, Point, log_density, to_point, to_position, value_and_gradient
from urfeld.field.free.mass import slowed
from urfeld.inference.kernels import TARGET_ACCEPTANCE, Tally, transition
from urfeld.mesh.slabs import require_within_halo
from urfeld.mesh.spectra import field_from_values

LENGTH = 2 * math.pi  # of a trajectory: the period of a typical mode
_FIELD_STRIDE = 2  # transitions between two fields that enter the moments


class Target(NamedTuple):
    posterior: JointPosterior
    data: Data
    kernel: str


class Curvature(NamedTuple):
    """Of -ln(posterior). `hessian` is that in the coordinates, at fixed u. `stiffening` is the gradient along them of
    the trace of that in the modes, and `slope` sets the modes' mass.
    """

    hessian: np.ndarray
    stiffening: np.ndarray
    slope: Any


class Chain(NamedTuple):
    """`gradients` counts all that it has used."""

    point: Point
    frame: Frame
    curvature: Curvature
    step: float
    gradients: int


class Stretch(NamedTuple):
    """`rows` has the coordinates and ln(posterior) after each transition, and `tallies` its `Tally`."""

    chain: Chain
    rows: np.ndarray
    tallies: np.ndarray
    points: list[Any]


@functools.partial(jax.jit, static_argnames="posterior")
def with_mass(vector: Any, posterior: JointPosterior, frame: Frame, curvature: Curvature) -> jax.Array:
    """A displacement or a gradient, times the inverse square root of the mass."""
    count = len(curvature.hessian)
    return jnp.append(vector[:count], slowed(vector[count:], curvature.slope, frame.background[0], posterior.initial))


@functools.partial(jax.jit, static_argnames=("posterior", "kernel"))
def _transition(posterior: JointPosterior, kernel: str, fixed: Any, state: Any, move: Any) -> Any:
    """The kernel's position is the displacement from an origin, in units of the mass."""
    (data, frame, curvature, origin), (seed, step, length) = fixed, move

    def density(displacement: jax.Array) -> jax.Array:
        return log_density(origin + with_mass(displacement, posterior, frame, curvature), posterior, frame, data)

    stiffening = curvature.stiffening @ frame.whitening.factor
    state, tally = transition(kernel, density, state, jax.random.key(seed), step, length, stiffening)
    return state, tally, origin + with_mass(state.position, posterior, frame, curvature)


def walk(
    target: Target, chain: Chain, generator: np.random.Generator, count: int, length: float, gain: float
) -> Stretch:
    """`count` transitions. After each, ln(step) moves by `gain` times the excess of its acceptance."""
    posterior, step, rows, tallies, points = target.posterior, float(chain.step), [], [], []
    origin = to_position(chain.point, posterior, chain.frame, target.data)
    data, frame, curvature, _ = fixed = jax.tree.map(jnp.asarray, (target.data, chain.frame, chain.curvature, origin))
    height, gradient = value_and_gradient(origin, posterior, frame, data)
    require_within_halo(height)
    direction = generator.normal(size=len(origin))
    start = 0 * origin, direction / np.linalg.norm(direction), height, with_mass(gradient, posterior, frame, curvature)
    state = IntegratorState(*map(jnp.asarray, start))
    for seed in generator.integers(2**62, size=count):
        state, tally, position = _transition(posterior, target.kernel, fixed, state, (seed, step, length))
        (point, log_jacobian), tally = jax.device_get((to_point(position, posterior, frame, data), tally))
        step *= math.exp(gain * (float(tally.acceptance) - TARGET_ACCEPTANCE[target.kernel]))
        step = min(step, 1.2)
        points.append(point)
        rows.append(np.append(point.coordinates, float(state.logdensity) - log_jacobian))
        tallies.append(tally)
    used = chain.gradients + 1 + int(Tally(*np.sum(tallies, axis=0)).gradients)
    return Stretch(chain._replace(point=point, step=step, gradients=used), np.array(rows), np.array(tallies), points)


@functools.partial(jax.jit, static_argnames="posterior")
def _fields(point: Point, posterior: JointPosterior, data: Data) -> Any:
    return posterior.fields(posterior.parameters.values(point.coordinates, data.shot_noise)[0], point.modes, data)


def real_fields(target: Target, point: Point) -> np.ndarray:
    """The linear field at the tracers' redshift and the evolved matter, on the particles' grid."""
    posterior = target.posterior
    linear, _, matter = jax.device_get(_fields(point, posterior, target.data))
    n = posterior.model.grids(posterior.box).particles.n
    return np.array([field_from_values(linear, posterior.initial, n), field_from_values(matter, posterior.observed, n)])


def draw(target: Target, chain: Chain, seed: list[int], count: int) -> tuple[Stretch, np.ndarray, np.ndarray]:
    """Sample. Also returns the mean of the `real_fields` and of their squares, and the last of them."""
    with jax.enable_x64():
        stretch = walk(target, chain, np.random.default_rng(seed), count, LENGTH, 0.0)
        if Tally(*stretch.tallies.sum(axis=0)).non_finite:  # to reject such steps would cut the posterior at the halo
            require_within_halo(np.nan)
        chosen, sums = stretch.points[_FIELD_STRIDE - 1 :: _FIELD_STRIDE], np.zeros(())
        for point in chosen:
            fields = real_fields(target, point)
            sums = sums + np.array([fields, fields.astype(float) ** 2])
    return stretch._replace(points=[]), sums / len(chosen), fields
