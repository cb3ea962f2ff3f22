"""The cost of sampling with the initial field free: python benchmarks/sample.py SHARED [PART ...]

A cost is the gradients after the warm-up for one effective sample of alpha.
"""

import contextlib
import json
import math
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
import psutil

import urfeld
from urfeld.field.free import chains, frame, moves, peak, problem
from urfeld.inference.convergence import effective_draws
from urfeld.progress import silent
from urfeld.workers import Workers

COSMOLOGY, REDSHIFT, NBAR = urfeld.Cosmology.preset("schmidt2019"), 0.5, 1e-3
# The energy variance a dimension that leaves P_noise 75 % high. BlackJAX's default, 5e-4, triples it.
PUBLIC_ERROR = 6e-6
PUBLIC_MEMORY, PUBLIC_TUNING = 30.0, 10  # the momentum's, in oscillator time; blocks of 100 steps
GAUSSIAN = {"noise": "gaussian", "noise_order": 0, "ess": 10_000}


def small_problem(seed, box=500.0):
    """Its tracers and its model. 500 Mpc/h take 32^3 particles."""
    size = round(32 * box / 500)
    model = urfeld.ForwardModel(0.14, lpt_order=2, bias_order=2, particles=size, mesh=size)
    bias = {operator.coefficient: 0.2 for operator in model.operators} | {"b1": 2.0}
    mock = urfeld.biased_mock(COSMOLOGY, box=box, redshift=REDSHIFT, bias=bias, nbar=NBAR, model=model, seed=seed)
    return mock.tracers, model


def cost(diagnostics):
    return diagnostics["sampling_gradients"] / diagnostics["ess_by_parameter"]["alpha"]


def ours(seed, box, gradients):
    """Prints one run, and gives its cost and its effective samples a second, with warm-up and compilation."""
    (tracers, model), start = small_problem(seed, box), time.perf_counter()
    options = urfeld.SampleOptions(max_gradients=gradients, **GAUSSIAN)
    found = urfeld.sample_field(tracers, COSMOLOGY, redshift=REDSHIFT, nbar=NBAR, model=model, options=options)
    seconds, checks, noise = time.perf_counter() - start, found.diagnostics, found.parameters["P_noise"]
    size = checks["ess_by_parameter"]["alpha"]
    print(
        f"{box:g} Mpc/h, seed {seed}, {found.metrics['n_free_modes']:,} modes: cost {cost(checks):.0f} after "
        f"{checks['gradients'] - checks['sampling_gradients']:,} of warm-up; step {checks['step']:.2f}; {size:.0f} "
        f"samples in {seconds:.0f} s; alpha {found.alpha.mean:.2f} +- {found.alpha.sigma:.2f}, "
        f"P_noise {noise.mean:.0f}",
        flush=True,
    )
    return cost(checks), size / seconds


def posed(seed):
    tracers, model = small_problem(seed)
    options = urfeld.SampleOptions(max_gradients=1, **GAUSSIAN)
    return problem.pose(tracers, COSMOLOGY, REDSHIFT, NBAR, model, options, None, None, 0.0, silent)


def seconds_per_gradient(target, chain):
    """In a chain with its fields' moments; of the density that it samples; and of the density in the bare modes."""
    with jax.enable_x64():
        data, own = jax.device_put((target.data, chain.frame))
        position = jnp.asarray(frame.to_position(chain.point, target.posterior, chain.frame, data))
        values = target.posterior.parameters.values(chain.point.coordinates, target.data.shot_noise)[0]
        bare = jax.jit(jax.value_and_grad(target.posterior.log_density, (0, 1)))
        gradients = (
            partial(frame.value_and_gradient, position, target.posterior, own, data),
            partial(bare, *jax.device_put((values, chain.point.modes, data))),
        )
        times = []
        for _ in range(8):
            start = time.perf_counter()
            used = moves.draw(target, chain, [0], chains.ROUND)[0].chain.gradients - chain.gradients
            times.append([(time.perf_counter() - start) / used])
            for gradient in gradients:
                start = time.perf_counter()
                for _ in range(100):
                    jax.block_until_ready(gradient())
                times[-1].append((time.perf_counter() - start) / 100)
    return np.median(times[1:], axis=0)


def overhead(_):
    small = posed(0)
    history, _ = chains.run_chains(small, None, None, silent)
    with Workers(2) as workers:
        run = workers.in_order
        ((inside, sampled, bare),) = 1e3 * np.array(
            run([partial(seconds_per_gradient, small.target, history.chains[0])])
        )
    print(
        f"a gradient takes {inside:.2f} ms in a chain, and {sampled:.2f} ms alone: {inside / sampled - 1:+.0%} "
        f"(at most 15 %). Without the change of coordinates it takes {bare:.2f} ms: {inside / bare - 1:+.0%}"
    )


def public_chain(target, values, seed, steps, bare):
    """alpha and P_noise after each step of unadjusted MCLMC, with the modes scaled by their fixed linear width.

    BlackJAX's tuner diverges here. So the diagonal mass comes from the curvature, and the step from the energy error.
    It moves the `bare` bias coefficients as published, or else urfeld's combinations of them with alpha and b1.
    """
    posterior, data, parameters = target.posterior, target.data, target.posterior.parameters
    first, count = peak.first_frame(target, values), len(parameters.free)
    point = peak.climb(target, first, (), 25, np.random.default_rng(seed).normal(size=2 * posterior.initial.size))[0]
    orders = {operator.coefficient: operator.order for operator in posterior.model.operators}
    powers, b1 = np.array([orders.get(name, 0) for name in parameters.free]), parameters.free.index("b1")
    start = first.whitening
    if bare:
        start = start._replace(centre=np.where(powers, [values[name] for name in parameters.free], start.centre))

    def to_coordinates(position, whitening):
        moved, log_jacobian = whitening.parameters(position[:count])
        if not bare:
            return moved, log_jacobian
        coordinates = (moved / moved[b1] ** powers).at[b1].set(jnp.log(moved[b1] * moved[0]))
        return coordinates, log_jacobian - powers.sum() * jnp.log(moved[b1])

    with jax.enable_x64():
        width = np.exp(frame.unit_modes(point, posterior, first, data)[1].log_width)

        def log_density(position, whitening):
            coordinates, log_jacobian = to_coordinates(position, whitening)
            named, log_prior = parameters.values(coordinates, data.shot_noise)
            modes = width * position[count:].reshape(2, -1)
            return posterior.log_density(named, modes, data) + log_prior + log_jacobian

        position, slope = np.append(np.zeros(count), point.modes / width), jax.jit(jax.grad(log_density))
        shifts = 0.1 * np.eye(count, len(position))
        changes = [slope(position - shift, start) - slope(position + shift, start) for shift in shifts]
        whitening = start._replace(factor=start.factor / np.sqrt(abs(np.diag(changes[:]) / 0.2)))
        density, kernel = partial(log_density, whitening=whitening), blackjax.mclmc.build_kernel()
        speed, key = math.sqrt(len(position)), jax.random.key(seed)

        @jax.jit
        def hundred(state, key, step):
            def one(state, key):
                state, info = kernel(key, state, density, 1.0, PUBLIC_MEMORY * speed, step * speed)
                return state, (to_coordinates(state.position, whitening)[0], info.energy_change)

            return jax.lax.scan(one, state, jax.random.split(key, 100))

        state, step, rows = blackjax.mclmc.init(jnp.asarray(position), density, key), 0.3, []
        for block in range(steps // 100):
            state, (coordinates, errors) = hundred(state, jax.random.fold_in(key, block), step)
            if block < PUBLIC_TUNING:
                step *= np.clip(PUBLIC_ERROR * len(position) / np.var(errors), 0.1, 10) ** (1 / 8)
            else:
                rows.append(coordinates)
    named = parameters.values(np.concatenate(rows).T, data.shot_noise)[0]
    return np.transpose([named["alpha"], named["P_noise"]]), step


def public(bare, steps):
    """Its effective samples a second. It starts at the fiducial values."""
    small, start = posed(0), time.perf_counter()
    with Workers(2) as workers:
        run = workers.in_order
        jobs = [
            partial(public_chain, small.target, problem.first_values(small), seed, steps, bare) for seed in range(2)
        ]
        draws, step = map(np.array, zip(*run(jobs), strict=True))
    seconds, size = time.perf_counter() - start, effective_draws(draws)[0]
    print(
        f"the public recipe{' in our parameters' * (not bare)}: cost {2 * draws[..., 0].size / size:.0f}; "
        f"step {step.mean():.2f}; {size:.0f} samples in "
        f"{seconds:.0f} s; alpha {draws[..., 0].mean():.2f} +- {draws[..., 0].std():.2f}, "
        f"P_noise {draws[..., 1].mean():.0f}",
        flush=True,
    )
    return size / seconds


def small(_):
    costs, rates = zip(*(ours(seed, 500.0, 40_000) for seed in range(3)), strict=True)
    print(f"mean cost {np.mean(costs):.0f} (at most 200)")
    print(
        f"on the first mock urfeld gives {rates[0] / public(True, 25_000):.1f} times its samples a second (at least 5)"
    )
    print(f"on the first mock urfeld gives {rates[0] / public(False, 12_000):.1f} times its samples a second")


def volume(_):
    """The third box is that of `small`."""
    for box in (250.0, 375.0):
        for seed in range(3):
            ours(seed, box, 25_000)


def cola(shared):
    """The whole command. The memory is that of all its processes together, with shared pages counted once."""
    with tempfile.TemporaryDirectory() as out:
        line = [sys.executable, "-m", "urfeld", "sample", shared / "cases/sample_cola.toml", "--out", out]
        start, memory = time.perf_counter(), 0
        process = psutil.Popen(
            [*line, "--set", "initial.file='../data/cola/linear_field.npy'"], stdin=subprocess.DEVNULL
        )
        while process.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                memory = max(memory, sum(each.memory_full_info().pss for each in [process, *process.children(True)]))
            time.sleep(0.5)
        result = json.loads(Path(out, "result.json").read_text())
    checks, alpha = result["diagnostics"], result["parameters"]["alpha"]
    print(
        f"cost {cost(checks):.0f} (at most 500) for {checks['ess_by_parameter']['alpha']:.0f} samples of alpha; the "
        f"truth is {(1 - alpha['mean']) / alpha['sigma']:+.2f} sigma away; {time.perf_counter() - start:.0f} s; "
        f"{memory / 1e9:.2f} GB (at most 2)"
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (small, volume, overhead, cola)}
    for name in sys.argv[2:] or parts:
        parts[name](Path(sys.argv[1]).resolve())
