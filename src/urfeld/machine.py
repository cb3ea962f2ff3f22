"""The cores and the memory that this process may use."""

import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
from threadpoolctl import threadpool_limits

from urfeld.errors import InputError

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def thread_count() -> int:
    """NUMBA_NUM_THREADS where it is set, else every core that the process may run on."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return int(os.environ.get("NUMBA_NUM_THREADS", cores))


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_name_prefix="urfeld", max_workers=thread_count())


if hasattr(os, "register_at_fork"):  # a child process inherits the pool but not its threads
    os.register_at_fork(after_in_child=_pool.cache_clear)


def split_over_threads(work: Callable[[int, int], object], size: int) -> None:
    """Call `work(start, stop)` on one part of `range(size)` per thread. It should release the GIL."""
    parts = max(1, min(thread_count(), size))
    edges = [size * part // parts for part in range(parts + 1)]
    others = [_pool().submit(work, edges[part], edges[part + 1]) for part in range(1, parts)]
    try:
        work(edges[0], edges[1])
    finally:
        for other in others:
            other.result()


def in_parallel[Result](jobs: Sequence[Callable[[], Result]]) -> list[Result]:
    """The results of a few jobs that are mostly NumPy calls. Unlike `split_over_threads`, calls may be nested."""
    if thread_count() == 1 or len(jobs) < 2:
        return [job() for job in jobs]
    with ThreadPoolExecutor(len(jobs) - 1, "urfeld") as pool:
        others = [pool.submit(job) for job in jobs[1:]]
        return [jobs[0](), *(other.result() for other in others)]


def one_blas_thread() -> threadpool_limits:
    """A context for many small matrix products. More threads would spin, and on a busy machine wait for one another."""
    return threadpool_limits(1, "blas")


def usable_memory() -> int:
    """Bytes that are free now, within the limits of the container and of `ulimit -v`."""
    process = psutil.Process()
    used = process.memory_info()
    limits = [psutil.virtual_memory().available]
    if _CONTAINER_LIMIT.is_file() and (limit := _CONTAINER_LIMIT.read_text().strip()).isdigit():
        limits.append(int(limit) - used.rss)
    if psutil.LINUX and (address_space := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        limits.append(address_space - used.vms)
    return min(limits)


def require_memory(size: float, what: str, remedy: str) -> None:
    """Refuse a job of `size` bytes that would not fit, before anything is allocated."""
    usable = usable_memory()
    if size > usable:
        needed = f"{size / 1e9:,.1f}" if size < 1e15 else f"{size / 1e9:.1e}"
        raise InputError(f"{what} needs about {needed} GB of memory and {usable / 1e9:,.1f} GB is free. {remedy}")
