"""BlackJAX's gradient kernels behind one interface, for a density whose coordinates have about unit scale.

"adjusted" runs Langevin trajectories with a Metropolis test (Riou-Durand & Vogrinc 2022), and "mclmc" microcanonical
ones without (Robnik & Seljak 2023). A step is in the time of a unit oscillator, for all kernels.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from blackjax.mcmc import adjusted_mclmc, hmc, integrators, mclmc, nuts

TARGET_ACCEPTANCE = {"adjusted": 0.8, "nuts": 0.8, "mclmc": 0.92}
_DIVERGENT = 1000.0  # in energy
_MOST_DOUBLINGS, _MOST_STEPS = 6, 40
_FRICTION = 0.35  # on the momentum. Without it the modes in resonance with a trajectory keep their energy.
_EXCESS = 0.02  # McLachlan's integrator conserves the energy plus this times step^2 times the trace of the Hessian

Density = Callable[[jax.Array], jax.Array]


class Tally(NamedTuple):
    """What a transition did. `acceptance` is the Metropolis probability, also where it is not applied."""

    gradients: Any
    acceptance: Any
    divergent: Any
    non_finite: Any


def _kinetic(momentum: jax.Array) -> jax.Array:
    return momentum @ momentum / 2


def _mclachlan(generate: Callable[[list[Any]], Any], *arguments: Any, **named: Any) -> Any:
    """BlackJAX's McLachlan step as a loop over its two halves, so that the gradient is compiled once."""
    outer = integrators.mclachlan_coefficients[0]

    def whole(state: integrators.IntegratorState, step: Any) -> Any:
        def half(state: integrators.IntegratorState, kick: Any) -> Any:
            moved = generate([kick, 0.5, 0.5 - kick])(*arguments, **named)(state, step)
            if isinstance(moved, integrators.IntegratorState):
                return moved, _kinetic(moved.momentum) - _kinetic(state.momentum)
            return moved

        state, kinetic_changes = jax.lax.scan(half, state, jnp.array([outer, 0.5 - outer]))
        return state, kinetic_changes.sum()

    return whole


def _langevin(log_density: Density, state: integrators.IntegratorState, step: Any, memory: Any, key: jax.Array) -> Any:
    """Renew part of the momentum, then take a step. Only the step's change of kinetic energy is an error."""
    kept = jnp.exp(-step / memory)
    momentum = kept * state.momentum + jnp.sqrt(1 - kept**2) * jax.random.normal(key, state.momentum.shape)
    move = _mclachlan(integrators.generate_euclidean_integrator, log_density, _kinetic)
    return move(state._replace(momentum=momentum), step)


def _unadjusted(
    log_density: Density, state: integrators.IntegratorState, key: jax.Array, step: Any, steps: Any
) -> tuple[integrators.IntegratorState, Tally]:
    speed = math.sqrt(len(state.position))
    move = mclmc.build_kernel(functools.partial(_mclachlan, integrators.generate_isokinetic_integrator))

    def one(index: jax.Array, carry: Any) -> Any:
        moved, info = move(jax.random.fold_in(key, index), carry[0], log_density, 1.0, speed / _FRICTION, step * speed)
        return moved, carry[1] + info.energy_change, carry[2] & info.nonans

    state, error, finite = jax.lax.fori_loop(0, steps, one, (state, 0.0, True))
    return state, Tally(2 * steps, jnp.minimum(1, jnp.exp(-error)) * finite, error > _DIVERGENT, ~finite)


def transition(
    kernel: str,
    log_density: Density,
    state: integrators.IntegratorState,
    key: jax.Array,
    step: Any,
    length: Any,
    stiffening: Any,
) -> tuple[integrators.IntegratorState, Tally]:
    """Move on for a time of about `length`; NUTS finds its own. Only "mclmc" keeps the momentum.

    The first few coordinates are parameters on which all the others depend, and `stiffening` is the mean gradient of
    the trace of the Hessian along them. The energy error along it grows with the dimension, so a constant force cancels
    it. The Metropolis test sees the true density, so any such force leaves it exact. The parameters get no friction:
    the other coordinates give them too much.
    """
    key, for_momentum, jitter = jax.random.split(key, 3)
    for_length, for_step = jax.random.uniform(jitter, (2,))
    steps = jnp.clip(length / step * (0.75 + for_length / 2) + 0.5, 1, _MOST_STEPS).astype(int)
    step *= jnp.minimum(1, 0.2 + 8 * for_step)  # a rare short step frees a chain from a corner that is too stiff
    if kernel == "mclmc":
        return _unadjusted(log_density, state, key, step, steps)
    places = jnp.arange(len(state.position))  # XLA splits what follows from them over devices, but not a padding
    force = _EXCESS * step**2 * sum(jnp.where(places == place, part, 0) for place, part in enumerate(stiffening))

    def pushed(position: jax.Array) -> jax.Array:
        return log_density(position) + force @ (position - jax.lax.stop_gradient(position))

    start = hmc.HMCState(state.position, state.logdensity, state.logdensity_grad + force)
    if kernel == "nuts":
        move = nuts.build_kernel(integrators.mclachlan, _DIVERGENT)
        end, info = move(key, start, pushed, step, jnp.ones(len(state.position)), _MOST_DOUBLINGS)
        finite = jnp.isfinite(info.trajectory_leftmost_state.logdensity + info.trajectory_rightmost_state.logdensity)
    else:
        langevin, momentum = functools.partial(_langevin, pushed), jax.random.normal(for_momentum, force.shape)
        memory = jnp.where(places < len(stiffening), jnp.inf, 1 / _FRICTION)
        propose = adjusted_mclmc.adjusted_mclmc_proposal(langevin, step, memory, steps, _DIVERGENT)
        end, info, _ = propose(key, state._replace(momentum=momentum, **start._asdict()))
        finite = jnp.isfinite(info.energy + _kinetic(info.proposal.momentum))
    tally = Tally(2 * info.num_integration_steps, info.acceptance_rate, info.is_divergent & finite, ~finite)
    return integrators.IntegratorState(end.position, state.momentum, end.logdensity, end.logdensity_grad - force), tally
