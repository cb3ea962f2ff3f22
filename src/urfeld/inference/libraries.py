"""General samplers from other packages, run on the likelihood with its linear parameters integrated out."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from urfeld.errors import InputError
from urfeld.inference.conditional import complete, log_marginal
from urfeld.inference.convergence import r_hat
from urfeld.inference.importance import starting_points
from urfeld.inference.problem import Problem
from urfeld.inference.samples import Samples, smallest_effective_size
from urfeld.inference.search import Peaks

Advance = Callable[[int, int], np.ndarray]
"""Moves every chain by `states` times `thin` steps, and gives (states, chains, parameters)."""

_LIVE_POINTS, _CHAINS, _STATES = 1000, 128, 1000
_LEAST_LENGTH = 30  # autocorrelation times
_LARGEST_R_HAT = 1.05


def _with_two_dimensions(problem: Problem) -> Problem:
    if len(problem.priors) < 2:
        raise InputError("this sampler needs at least two free parameters. Use the default, 'importance'.")
    return problem if problem.nonlinear >= 2 else replace(problem, linear=0, amplitude=None)


def _log_posterior(problem: Problem, outer: np.ndarray) -> np.ndarray:
    inside, values = problem.outer.contains(outer), np.full(len(outer), -np.inf)
    values[inside] = log_marginal(problem, outer[inside]) + problem.outer.log_density(outer[inside])
    return values


def nested_sample(problem: Problem, peaks: Peaks, ess: float, most_calls: int, seed: int) -> Samples:
    """With nautilus (Lange 2023)."""
    import nautilus

    problem = _with_two_dimensions(problem)
    sampler = nautilus.Sampler(
        problem.outer.from_cube,
        lambda outer: log_marginal(problem, outer),
        n_dim=problem.nonlinear,
        n_live=_LIVE_POINTS,
        vectorized=True,
        pass_dict=False,
        seed=seed,
    )
    # The points that shaped its bounds would make the widths up to 4 % too small.
    finished = sampler.run(n_eff=ess, n_like_max=most_calls, discard_exploration=True)
    outer, log_weights, _ = sampler.posterior()
    kept = log_weights > log_weights.max() - 15
    weights = np.exp(log_weights[kept] - np.logaddexp.reduce(log_weights[kept]))
    unit, chi2 = complete(problem, outer[kept], np.random.default_rng(seed))
    return Samples(
        problem.to_values(unit),
        weights,
        chi2,
        smallest_effective_size(unit, weights),
        float(sampler.log_z),
        1 / math.sqrt(sampler.n_eff),
        {"calls": int(sampler.n_like)},
        () if finished else (f"it reached its limit of {most_calls:,} calls",),
    )


def _run_chains(problem: Problem, advance: Advance, ess: float, most_calls: int, seed: int) -> Samples:
    """Run ever longer stretches until one is long enough. All before it is burn-in, so memory stays fixed."""
    from emcee.autocorr import integrated_time

    states = int(np.clip(most_calls // (2 * _CHAINS), 8, _STATES))
    advance(states // 2, 1)
    calls, thin = _CHAINS * (states // 2), 1
    while True:
        chain = advance(states, thin)
        calls += _CHAINS * states * thin
        with np.errstate(invalid="ignore"):  # a chain that never moved
            time = float(np.clip(np.nan_to_num(integrated_time(chain, tol=0).max(), nan=states), 1, states))
        disagreement = float(r_hat(chain.swapaxes(0, 1)).max())
        size = _CHAINS * states / time
        checks = {
            f"its effective size is {size:,.0f}, under {ess:,.0f}": size >= ess,
            f"its chains span only {states / time:.0f} autocorrelation times": states >= _LEAST_LENGTH * time,
            f"its chains disagree (R-hat = {disagreement:.2f})": disagreement < _LARGEST_R_HAT,
        }
        affordable = (most_calls - calls) // (_CHAINS * states)
        if all(checks.values()) or affordable <= thin:
            break
        thin = min(affordable, math.ceil(thin * np.clip(1.3 * max(ess / size, _LEAST_LENGTH * time / states), 2, 8)))
    outer = chain[:: max(1, int(time / 4))].reshape(-1, problem.nonlinear)
    unit, chi2 = complete(problem, outer, np.random.default_rng(seed))
    diagnostics = {"calls": calls, "autocorrelation_time": time * thin, "r_hat": disagreement}
    failures = tuple(failure for failure, passed in checks.items() if not passed)
    weights = np.full(len(unit), 1 / len(unit))
    return Samples(
        problem.to_values(unit), weights, chi2, size, diagnostics=diagnostics, failures=failures, chains=_CHAINS
    )


def ensemble_sample(problem: Problem, peaks: Peaks, ess: float, most_calls: int, seed: int) -> Samples:
    """With emcee (Foreman-Mackey et al. 2013), by stretch and differential-evolution moves."""
    import emcee

    starts = starting_points(problem, peaks, _CHAINS, np.random.default_rng(seed))
    problem = _with_two_dimensions(problem)
    moves = [emcee.moves.StretchMove(), emcee.moves.DEMove(), emcee.moves.DEMove(gamma0=0.2)]
    sampler = emcee.EnsembleSampler(
        _CHAINS, problem.nonlinear, lambda outer: _log_posterior(problem, outer), moves=moves, vectorize=True
    )
    state = emcee.State(starts[:, : problem.nonlinear], random_state=np.random.RandomState(seed).get_state())

    def advance(states: int, thin: int) -> np.ndarray:
        nonlocal state
        sampler.reset()
        state = sampler.run_mcmc(state, states, thin_by=thin, skip_initial_state_check=True)
        return sampler.get_chain()

    return _run_chains(problem, advance, ess, most_calls, seed)


def metropolis_sample(problem: Problem, peaks: Peaks, ess: float, most_calls: int, seed: int) -> Samples:
    """With BlackJAX's random walk. Its step follows the chains' covariance, and is tuned between stretches."""
    import blackjax
    import jax

    starts = starting_points(problem, peaks, _CHAINS, np.random.default_rng(seed))
    problem = _with_two_dimensions(problem)
    positions, key, step = starts[:, : problem.nonlinear], jax.random.key(seed), 1 / math.sqrt(problem.nonlinear)
    kernel = blackjax.additive_step_random_walk.build_kernel()

    def log_density(point: jax.Array) -> jax.Array:
        # Where the callback runs, JAX may be in its float32 mode, so the float64 values travel as pairs of words.
        def on_host(words: jax.Array) -> np.ndarray:
            return _log_posterior(problem, np.array(words).view(np.float64)[..., 0])[:, None].view(np.uint32)

        words, result = jax.lax.bitcast_convert_type(point, np.uint32), jax.ShapeDtypeStruct((2,), np.uint32)
        values = jax.pure_callback(on_host, result, words, vmap_method="expand_dims")
        return jax.lax.bitcast_convert_type(values, np.float64)

    @jax.jit
    def walk(key: jax.Array, points: jax.Array, factor: jax.Array, steps: int) -> tuple[jax.Array, jax.Array]:
        def move(index: int, carry: tuple) -> tuple:
            keys = jax.random.split(jax.random.fold_in(key, index), _CHAINS)
            jump = blackjax.mcmc.random_walk.normal(factor)
            states, info = jax.vmap(lambda key, state: kernel(key, state, log_density, jump))(keys, carry[0])
            return states, carry[1] + info.acceptance_rate.mean()

        first = jax.vmap(lambda point: blackjax.additive_step_random_walk.init(point, log_density))(points)
        states, accepted = jax.lax.fori_loop(0, steps, move, (first, 0.0))
        return states.position, accepted / steps

    def advance(states: int, thin: int) -> np.ndarray:
        nonlocal positions, key, step
        chain, rates, factor = [], [], step * np.linalg.cholesky(np.cov(positions.T))
        with jax.enable_x64():
            for _ in range(states):
                key, used = jax.random.split(key)
                positions, rate = map(np.asarray, walk(used, positions, factor, thin))
                chain.append(positions)
                rates.append(rate)
        step *= float(np.clip(np.mean(rates) / 0.2, 0.2, 3)) ** 0.5
        return np.array(chain)

    return _run_chains(problem, advance, ess, most_calls, seed)
