"""What one chain does between two checkpoints. Each function is pure.

The modes and the frame may come from the host, and then stay on the devices. Only a few numbers come back.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from blackjax.mcmc.integrators import IntegratorState

from urfeld.field.free.density import Data, JointPosterior
from urfeld.field.free.frame import Frame, Point, log_density, to_point, to_position, value_and_gradient
from urfeld.field.free.mass import slowed
from urfeld.inference.kernels import TARGET_ACCEPTANCE, Tally, transition
from urfeld.mesh.fourier import to_real
from urfeld.mesh.resident import PLANES, opened, split
from urfeld.mesh.slabs import require_within_halo
from urfeld.mesh.spectra import spectrum_from_values
from urfeld.mesh.vectors import joined, parted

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


def resident(frame: Frame, data: Data) -> tuple[Frame, Data]:
    """As the compiled functions take them, so that no call moves them again."""
    return jax.tree.map(jnp.asarray, frame.on_devices()), data.on_devices()


@functools.partial(jax.jit, static_argnames="posterior")
def with_mass(vector: Any, posterior: JointPosterior, frame: Frame, curvature: Curvature) -> Any:
    """A displacement or a gradient, times the inverse square root of the mass."""
    first, modes = parted(opened(vector), len(curvature.hessian), 2)
    return split(joined(first, slowed(modes, curvature.slope, opened(frame.background)[0], posterior.initial)))


@functools.partial(jax.jit, static_argnames=("posterior", "kernel"))
def _transition(posterior: JointPosterior, kernel: str, fixed: Any, state: Any, move: Any) -> Any:
    """The kernel's position is the displacement from an origin, in units of the mass."""
    (data, frame, curvature, origin), (seed, step, length) = fixed, move

    def position(displacement: jax.Array) -> Any:
        return split(opened(origin) + opened(with_mass(split(displacement), posterior, frame, curvature)))

    def density(displacement: jax.Array) -> jax.Array:
        return log_density(position(displacement), posterior, frame, data)

    stiffening = curvature.stiffening @ frame.whitening.factor
    state, tally = transition(kernel, density, opened(state), jax.random.key(seed), step, length, stiffening)
    return IntegratorState(*(split(part) if part.ndim else part for part in state)), tally, position(state.position)


def departure(target: Target, chain: Chain, generator: np.random.Generator) -> tuple[Any, IntegratorState]:
    """What is fixed during a `walk`, and the kernel's first state."""
    posterior, (frame, data) = target.posterior, resident(chain.frame, target.data)
    origin, curvature = to_position(chain.point, posterior, frame, data), jax.tree.map(jnp.asarray, chain.curvature)
    height, gradient = value_and_gradient(origin, posterior, frame, data)
    require_within_halo(height)
    direction = generator.normal(size=len(chain.point.coordinates) + 2 * posterior.initial.size)
    still, momentum = jax.tree.map(jnp.zeros_like, origin), split(direction / np.linalg.norm(direction))
    state = IntegratorState(still, momentum, height, with_mass(gradient, posterior, frame, curvature))
    return (data, frame, curvature, origin), state


def walk(
    target: Target,
    chain: Chain,
    generator: np.random.Generator,
    count: int,
    length: float,
    gain: float,
    on_point: Callable[[int, Point, Data], None] | None = None,
) -> Stretch:
    """`count` transitions, numbered from 1. After each, ln(step) moves by `gain` times the excess of its acceptance."""
    posterior, step, rows, tallies = target.posterior, float(chain.step), [], []
    fixed, state = departure(target, chain, generator)
    data, frame = fixed[:2]
    for number, seed in enumerate(generator.integers(2**62, size=count), 1):
        state, tally, position = _transition(posterior, target.kernel, fixed, state, (seed, step, length))
        point, log_jacobian = to_point(position, posterior, frame, data)
        if on_point:
            on_point(number, point, data)
        few = point.coordinates, state.logdensity, log_jacobian, tally
        coordinates, height, log_jacobian, tally = jax.device_get(few)
        step *= math.exp(gain * (float(tally.acceptance) - TARGET_ACCEPTANCE[target.kernel]))
        step = min(step, 1.2)
        rows.append(np.append(coordinates, height - log_jacobian))
        tallies.append(tally)
    used = chain.gradients + 1 + int(Tally(*np.sum(tallies, axis=0)).gradients)
    moved = chain._replace(point=Point(coordinates, point.modes), step=step, gradients=used)
    return Stretch(moved, np.array(rows), np.array(tallies))


@functools.partial(jax.jit, static_argnames="posterior")
def real_fields(point: Point, posterior: JointPosterior, data: Data) -> Any:
    """The linear field at the tracers' redshift and the evolved matter, on the particles' grid."""
    point, data = opened((point, data))
    values, n = (
        posterior.parameters.values(point.coordinates, data.shot_noise)[0],
        posterior.model.grids(posterior.box).particles.n,
    )
    linear, _, matter = posterior.fields(values, point.modes, data)
    spectra = spectrum_from_values(linear, posterior.initial, n), spectrum_from_values(matter, posterior.observed, n)
    return split(jnp.stack([to_real(spectrum) for spectrum in spectra]), PLANES)


@jax.jit
def _with_moments(total: Any, fields: Any, weight: float) -> Any:
    fields = opened(fields).astype(float)
    return split(opened(total) + weight * jnp.stack([fields, fields**2]), PLANES)


def draw(target: Target, chain: Chain, seed: list[int], count: int) -> tuple[Stretch, Any, Any]:
    """Sample. Also returns the mean of the `real_fields` and of their squares, and the last of them."""
    moments, fields = 0.0, None

    def on_point(number: int, point: Point, data: Data) -> None:
        nonlocal moments, fields
        if number % _FIELD_STRIDE == 0:
            fields = real_fields(point, target.posterior, data)
            moments = _with_moments(moments, fields, 1 / (count // _FIELD_STRIDE))

    with jax.enable_x64():
        chain = chain._replace(frame=chain.frame.on_devices())
        stretch = walk(target, chain, np.random.default_rng(seed), count, LENGTH, 0.0, on_point)
        if Tally(*stretch.tallies.sum(axis=0)).non_finite:  # to reject such steps would cut the posterior at the halo
            require_within_halo(np.nan)
    return stretch, moments, fields
