"""Where the chains run: in processes on a CPU's cores, on groups of devices, or all on one grid over every device."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import jax

from urfeld.field.free.options import SampleOptions
from urfeld.machine import in_parallel, thread_count
from urfeld.mesh import hosts
from urfeld.mesh.backend import on_cpu
from urfeld.mesh.resident import on_host
from urfeld.mesh.slabs import sharded
from urfeld.workers import Job, Workers


def process_count(options: SampleOptions) -> int:
    """Of this machine's own. They are of use only on one CPU device."""
    return (
        1 if jax.device_count() > 1 else min(options.chains, options.processes or (thread_count() if on_cpu() else 1))
    )


def device_groups(options: SampleOptions, size: float) -> list[list[Any]] | None:
    """This host's, each of which runs its own chains of `size` bytes. None where one grid is split over all hosts.

    Chains need no communication, so there are as many groups as there are chains and as memory allows.
    """
    local, share, room = jax.local_devices(), options.chains // jax.process_count(), hosts.device_memory()
    counts = [count for count in range(1, share + 1) if len(local) % count == 0]
    if options.spread is None:
        counts = [count for count in counts if room is None or size * count / len(local) < room]
    if options.spread == "grid" or not counts:
        return None
    width = len(local) // max(counts)
    return [local[start : start + width] for start in range(0, len(local), width)]


def _fetched(job: Job) -> Any:
    return on_host(job())


def _on(devices: list[Any], halo: float, jobs: Sequence[Job]) -> list[Any]:
    with sharded(halo, devices):
        return [_fetched(job) for job in jobs]


def _on_groups(groups: list[list[Any]], halo: float, jobs: Sequence[Job]) -> list[Any]:
    slots, first = jax.process_count() * len(groups), jax.process_index() * len(groups)
    own = [partial(_on, group, halo, jobs[first + place :: slots]) for place, group in enumerate(groups)]
    by_slot = [results for of_host in hosts.from_each(in_parallel(own)) for results in of_host]
    return [by_slot[place % slots][place // slots] for place in range(len(jobs))]


@contextlib.contextmanager
def chain_runner(options: SampleOptions, size: float, halo: float) -> Iterator[Callable[[Sequence[Job]], list[Any]]]:
    """A function that runs one job for each chain, and gives every process all the results.

    Where the chains take turns on the same devices, their results stay there. Otherwise they come to the host.
    """
    if (processes := process_count(options)) > 1:
        with Workers(processes) as workers:
            yield lambda jobs: workers.in_order([partial(_fetched, job) for job in jobs])
    elif jax.device_count() > 1 and (groups := device_groups(options, size)):
        yield partial(_on_groups, groups, halo)
    else:
        with Workers(1) as here, sharded(halo):
            yield here.in_order
