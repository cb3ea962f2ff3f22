"""Running the chains side by side, from a checkpoint if there is one, until they agree.

Each stage and round has its own seed, so the chains do not depend on where a run was interrupted.
"""

import time
import uuid
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from urfeld.field.free.history import ROUND, History, begun, extended, from_arrays, to_arrays, to_pieces
from urfeld.field.free.moves import draw
from urfeld.field.free.placement import chain_runner
from urfeld.field.free.problem import Problem, first_values
from urfeld.field.free.warmup import STAGES, first_chain, warm, with_shared_frame
from urfeld.inference.convergence import effective_draws, r_hat
from urfeld.inference.kernels import Tally
from urfeld.mesh.hosts import by_lead, from_each, is_lead
from urfeld.mesh.resident import on_host
from urfeld.progress import Track
from urfeld.store.checkpoints import Parts, load_checkpoint, save_checkpoint, save_part

MOST_R_HAT = 1.05
CHECKPOINT_SECONDS = 2.0
_ROUNDS_TO_MOVE, _LEAST_ACCEPTANCE = 5, 0.02
OnFields = Callable[[int, np.ndarray], None]


def columns(problem: Problem, history: History) -> dict[str, np.ndarray]:
    """The draws of each free parameter: (chains, draws)."""
    parameters, coordinates = problem.target.posterior.parameters, np.moveaxis(history.rows[..., :-1], -1, 0)
    values = parameters.values(coordinates, problem.target.data.shot_noise)[0]
    return {name: values[name] for name in parameters.names if name in parameters.free}


def gradients(history: History) -> int:
    return int(sum(chain.gradients for chain in history.chains))


def is_stuck(history: History) -> bool:
    """Whether more rounds would be wasted."""
    transitions = len(history.chains) * history.rounds * ROUND
    return history.rounds >= _ROUNDS_TO_MOVE and Tally(*history.tallies).acceptance < _LEAST_ACCEPTANCE * transitions


def _share_done(problem: Problem, history: History) -> float:
    """1 or more once the chains may stop."""
    if not history.rounds:
        return 0.0
    if is_stuck(history):
        return 1.0
    draws = np.stack(list(columns(problem, history).values()), axis=-1)
    share = min(effective_draws(draws).min() / problem.options.ess, 1 if r_hat(draws).max() < MOST_R_HAT else 0.99)
    return max(share, gradients(history) / (problem.options.max_gradients or 1))


def _warm_up(problem: Problem, history: History | None, run: Any, track: Track) -> Iterator[History]:
    target, count, seed = problem.target, problem.options.chains, problem.options.seed
    for stage in track(range(history.stages if history else -1, len(STAGES)), "Warm-up"):
        seeds = [[seed, index, stage + 1] for index in range(count)]
        if history is None:
            starts = [first_values(problem, (index + 0.5) / count) for index in range(count)]
            history = begun(run([partial(first_chain, target, *each) for each in zip(starts, seeds, strict=True)]))
        else:
            last = stage == len(STAGES) - 1
            chains = with_shared_frame(target, history.chains) if last else history.chains
            chains = run([partial(warm, target, *each, *STAGES[stage]) for each in zip(chains, seeds, strict=True)])
            if last:
                step = float(np.median([chain.step for chain in chains]))
                chains = [chain._replace(step=step) for chain in chains]
            history = history._replace(chains=chains, stages=stage + 1)
        yield history


def _rounds(
    problem: Problem, history: History, run: Any, on_fields: OnFields | None, track: Track
) -> Iterator[History]:
    done = _share_done(problem, history)
    for percent in track(range(min(int(100 * done), 99) + 1, 101), "Sampling"):
        while done < percent / 100:
            seeds = [[problem.options.seed, i, 0, history.rounds + 1] for i in range(len(history.chains))]
            jobs = [partial(draw, problem.target, *each, ROUND) for each in zip(history.chains, seeds, strict=True)]
            stretches, moments, fields = zip(*run(jobs), strict=True)
            history = extended(history, stretches, moments)
            if on_fields:
                fields = on_host(fields)
                if is_lead():
                    on_fields(history.rounds, np.array(fields))
            del moments, fields  # or the devices would hold them through the next round
            done = _share_done(problem, history)
            yield history


def _save(folder: Path, identity: dict[str, Any], history: History) -> None:
    """With several processes each writes its own part, and the lead then the file that vouches for them."""
    number = history.stages + history.rounds
    if jax.process_count() == 1:
        return save_checkpoint(folder, number, identity, to_arrays(history))
    parts, (small, pieces) = Parts(jax.process_count(), from_each(uuid.uuid4().hex)[0]), to_pieces(history)
    save_part(folder, number, jax.process_index(), parts, pieces)
    by_lead(partial(save_checkpoint, folder, number, identity, small, parts))


def run_chains(
    problem: Problem, folder: Path | None, on_fields: OnFields | None, track: Track
) -> tuple[History, list[Path]]:
    """Also gives the damaged checkpoints that were passed over."""
    arrays, damaged = load_checkpoint(folder, problem.identity) if folder else (None, [])
    history = from_arrays(arrays) if arrays else None
    saved, due = history and history.stages + history.rounds, 0.0
    del arrays

    def reached(new: History, is_last: bool = False) -> None:
        nonlocal history, saved, due
        history = new
        if folder and new.stages + new.rounds != saved and (is_last or from_each(time.monotonic() >= due)[0]):
            start = time.monotonic()
            _save(folder, problem.identity, new)
            saved, due = (
                new.stages + new.rounds,
                start + max(CHECKPOINT_SECONDS, 50 * (time.monotonic() - start)),
            )  # 2 % of the time

    with chain_runner(problem.options, problem.size, problem.halo) as run:
        for each in _warm_up(problem, history, run, track):
            reached(each)
        assert history
        for each in _rounds(problem, history, run, on_fields, track):
            reached(each)
    reached(history, is_last=True)
    return history._replace(moments=on_host(history.moments)), damaged
