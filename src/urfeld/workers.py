"""Jobs in other processes: on this machine's cores, or on a Dask cluster."""

import contextlib
import ctypes
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, wait
from typing import Any

from urfeld.errors import InputError, optional_module
from urfeld.machine import thread_count
from urfeld.store.programs import mend_entries

Job = Callable[[], Any]
Finished = Iterator[tuple[int, Any]]
"""The place of each job as it ends, with its result, or else the exception that it raised."""

_KILLED = "a worker process was killed, perhaps for want of memory"
_CONNECTION_SECONDS = 15


def _start_worker(cores: list[int], parent: int) -> None:
    if cores:
        os.sched_setaffinity(0, cores)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what an interrupt means
    mend_entries()

    def end_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()


def _release_memory() -> None:
    """glibc keeps what XLA's compiler has freed, some 400 MB, unless it is asked."""
    if sys.platform == "linux" and hasattr(library := ctypes.CDLL(None), "malloc_trim"):
        library.malloc_trim(0)


def _work(job: Job) -> Any:
    _release_memory()
    return job()


def _outcome(job: Job) -> Any:
    try:
        return job()
    except Exception as error:
        return error.with_traceback(None)


class Workers:
    """`count` processes, each on its own cores, for picklable jobs; or this process, where that is 1.

    On small grids XLA spends more on waking its threads than they save, so a job is fastest alone on its cores.
    """

    def __init__(self, count: int) -> None:
        self.count = count
        self._pools: dict[int, Any] = {}

    def __enter__(self) -> Workers:
        _release_memory()
        return self

    def __exit__(self, *_: object) -> None:
        for pool in self._pools.values():
            pool.shutdown(kill_workers=True)

    def _submit(self, worker: int, job: Job) -> Any:
        from loky import ProcessPoolExecutor

        if worker not in self._pools:
            cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
            own = cores[len(cores) * worker // self.count : len(cores) * (worker + 1) // self.count]
            threads = str(max(1, thread_count() // self.count))
            env = dict.fromkeys(("NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "MALLOC_ARENA_MAX"), threads)
            env["LOKY_MAX_MEMORY_LEAK_SIZE"] = "1e15"  # loky would take a compilation for a leak, and start again
            self._pools[worker] = ProcessPoolExecutor(
                1, initializer=_start_worker, initargs=(own, os.getpid()), env=env
            )
        return self._pools[worker].submit(_work, job)

    def in_order(self, jobs: Sequence[Job]) -> list[Any]:
        """Job i always goes to worker i, which keeps what it has compiled."""
        if self.count == 1:
            return [job() for job in jobs]
        from loky import BrokenProcessPool

        try:
            return [sent.result() for sent in [self._submit(i % self.count, job) for i, job in enumerate(jobs)]]
        except BrokenProcessPool as error:
            raise ChildProcessError(f"{_KILLED}. Pass --resume, with fewer sampler.processes") from error

    def as_finished(self, jobs: Sequence[Job]) -> Finished:
        """Each worker has its own stretch of the jobs, since neighbours share tables. An idle one helps another."""
        if self.count == 1 or len(jobs) == 1:
            yield from enumerate(map(_outcome, jobs))
            return
        from loky import BrokenProcessPool

        edges = [len(jobs) * part // self.count for part in range(self.count + 1)]
        stretches, running = [list(range(*edges[part : part + 2])) for part in range(self.count)], {}

        def feed(worker: int) -> None:
            if longest := stretches[worker] or max(stretches, key=len):
                place = longest.pop(0 if stretches[worker] else -1)
                running[self._submit(worker, jobs[place])] = worker, place

        for worker in range(self.count):
            feed(worker)
        while running:
            for sent in wait(running, return_when=FIRST_COMPLETED).done:
                (worker, place), error = running.pop(sent), sent.exception()
                if isinstance(error, BrokenProcessPool):
                    self._pools.pop(worker).shutdown()
                    error = ChildProcessError(f"{_KILLED}. Pass --resume, with fewer --workers.")
                feed(worker)
                yield place, error or sent.result()


@contextlib.contextmanager
def dask_cluster(address: str) -> Iterator[Callable[[Sequence[Job]], Finished]]:
    """As `Workers.as_finished`, on the cluster whose scheduler is at `address`."""
    distributed = optional_module("distributed", "dask", "a cluster")
    try:
        client = distributed.Client(address, timeout=_CONNECTION_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"no Dask scheduler answers at {address!r} ({error}). Start one with `dask scheduler`, and give the "
            "address that it prints."
        ) from error

    def as_finished(jobs: Sequence[Job]) -> Finished:
        places = {client.submit(_outcome, job, pure=False): place for place, job in enumerate(jobs)}
        for sent in distributed.as_completed(places, loop=client.loop):
            yield places.pop(sent), _outcome(sent.result)
            sent.release()

    with client:
        yield as_finished
