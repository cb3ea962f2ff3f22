"""The parts of the field sampler that know no physics."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from blackjax.mcmc import integrators
from blackjax.mcmc.integrators import IntegratorState
from jax.flatten_util import ravel_pytree
from scipy.signal import lfilter

from urfeld.field.free import history
from urfeld.field.free.frame import Point
from urfeld.field.free.moves import Chain, Stretch
from urfeld.inference.convergence import effective_draws, r_hat
from urfeld.inference.kernels import _mclachlan, transition
from urfeld.inference.whitening import Whitening


@pytest.mark.parametrize("memory", [0.0, 0.6, 0.9])
def test_the_effective_size_of_an_autoregressive_chain(rng, memory):
    draws = lfilter([1], [1, -memory], rng.normal(size=(4, 5000, 20)), axis=1)
    assert effective_draws(draws).mean() == pytest.approx(20_000 * (1 - memory) / (1 + memory), rel=0.07)
    assert r_hat(draws).max() < 1.02


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_chains_that_disagree_are_judged_as_arviz_does(rng):
    import arviz

    draws = lfilter([1], [1, -0.7], rng.normal(size=(4, 500, 4)), axis=1)
    draws[0, :, 1] += 1.5
    draws[1, :, 2] *= 3
    draws[..., 3] += np.linspace(0, 4, 500)
    each = np.moveaxis(draws, -1, 0)
    assert r_hat(draws) == pytest.approx([float(arviz.rhat(column)) for column in each], rel=1e-6)
    assert effective_draws(draws)[0] == pytest.approx(arviz.ess(each[0]), rel=0.03)
    assert (r_hat(draws) > 1.05).tolist() == [False, True, True, True]


def test_whitening_keeps_within_its_bounds_and_knows_its_jacobian(rng):
    for _ in range(20):
        factor = np.tril(rng.normal(size=(4, 4)), -1) + np.diag(rng.uniform(0.3, 2, 4))
        whitening = Whitening(rng.normal(size=4), factor, rng.uniform(-2, -1, 2), rng.uniform(0, 2, 2))
        excesses = []
        for unit in rng.normal(size=(4, 4)):
            values, log_jacobian = whitening.parameters(unit)
            assert (whitening.low < values[:2]).all() and (values[:2] < whitening.high).all()
            assert whitening.unit(values) == pytest.approx(unit, abs=1e-5)
            slopes = [whitening.parameters(unit + h)[0] - whitening.parameters(unit - h)[0] for h in 1e-4 * np.eye(4)]
            excesses.append(np.linalg.slogdet(slopes)[1] - log_jacobian)
        assert np.ptp(excesses) < 1e-4


def run_kernel(kernel, log_density, size, step, count, stiffening=(0.0,)):
    def one(state, key):
        state, tally = transition(kernel, log_density, state, key, step, 4.0, jnp.array(stiffening))
        return state, (state.position, tally)

    with jax.enable_x64():
        start = jnp.cos(jnp.arange(size) + 1.0)
        state = IntegratorState(start, start / jnp.linalg.norm(start), *jax.value_and_grad(log_density)(start))
        return jax.device_get(jax.lax.scan(one, state, jax.random.split(jax.random.key(0), count))[1])


@pytest.mark.parametrize(("kernel", "step"), [("adjusted", 0.7), ("nuts", 0.7), ("mclmc", 0.3)])
def test_each_kernel_samples_a_skewed_density(kernel, step):
    """The log of a gamma variate of shape 2."""
    draws, tally = run_kernel(kernel, lambda x: (2 * x - jnp.exp(x)).sum(), 30, step, 6000)
    assert (draws.mean(), draws.var()) == pytest.approx((1 - np.euler_gamma, np.pi**2 / 6 - 1), abs=0.015)
    assert 0.5 < tally.acceptance.mean() < 1


@pytest.mark.parametrize("kernel", ["adjusted", "nuts"])
def test_a_wrong_force_costs_acceptance_and_no_accuracy(kernel):
    """Left uncorrected, this force would move the mean by 0.4."""
    draws, tally = run_kernel(kernel, lambda x: -(x**2).sum() / 2, 5, 0.7, 10_000, (40.0,))
    assert (draws[:, 0].mean(), draws[:, 0].var()) == pytest.approx((0, 1), abs=0.06)
    assert tally.acceptance.mean() < 0.9


def test_the_right_force_cancels_the_energy_error_of_many_coordinates():
    def log_density(x):
        """The trace of the Hessian rises by 60 for each unit of x[0]."""
        return -(x[0] ** 2) / 2 - jnp.exp(0.02 * x[0]) * (x[1:] ** 2).sum() / 2 + 30 * x[0]

    rejected = [
        1 - run_kernel("adjusted", log_density, 3001, 0.7, 300, (s,))[1].acceptance[50:].mean() for s in (0, 60)
    ]
    assert rejected[1] < 0.7 * rejected[0]


def test_the_looped_integrator_is_blackjaxs():
    def log_density(x):
        return (2 * x - jnp.exp(x)).sum()

    start = jnp.cos(jnp.arange(9.0))
    state = IntegratorState(start, start[::-1] / jnp.linalg.norm(start), *jax.value_and_grad(log_density)(start))
    moves = (
        _mclachlan(integrators.generate_isokinetic_integrator, log_density),
        integrators.isokinetic_mclachlan(log_density),
    )
    ours, theirs = (ravel_pytree(move(state, 2.0))[0] for move in moves)
    assert np.asarray(ours) == pytest.approx(np.asarray(theirs), abs=1e-5)


def test_steps_that_are_not_finite_are_rejected_and_counted():
    draws, tally = run_kernel("adjusted", lambda x: -(x**2).sum() / 2 + 0 * jnp.sqrt(1.5 - x[0]), 10, 0.5, 500)
    assert np.isfinite(draws).all() and draws[:, 0].max() < 1.5
    assert 20 < tally.non_finite.sum() < 300


def test_a_long_history_is_thinned_evenly_and_stops_growing(monkeypatch):
    monkeypatch.setattr(history, "_MOST_ROWS", 100)
    chain = Chain(Point(np.zeros(0), None), None, None, 0.5, 0)
    found = history.begun([chain])
    for start in range(0, 300 * history.ROUND, history.ROUND):
        rows = start + np.arange(history.ROUND)[:, None]
        found = history.extended(found, [Stretch(chain, rows, np.ones((history.ROUND, 4)))], [np.ones(3)])
        assert found.rows.size <= 100
        assert found.rows.ravel().tolist() == list(range(0, start + history.ROUND, found.stride))
