"""Several processes that run one command through JAX's distributed runtime, and the devices that they have.

All of them run the same steps. The first is the lead, which alone prints and writes results.
"""

import os
import pickle
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from urfeld.errors import InputError
from urfeld.machine import require_memory

LOOPBACK = "127.0.0.1:29517"
_HEARTBEAT_SECONDS = 20
_LEAD_SECONDS = 86_400  # for which the others wait at the end, while it finds halos and draws the report
_LAUNCHERS = {"OMPI_MCA_orte_hnp_uri": "ompi", "SLURM_STEP_NODELIST": "slurm"}


def connect(coordinator: str | None = None, processes: int | None = None, rank: int | None = None) -> None:
    """Join the other processes, before any other use of JAX. Slurm and Open MPI supply all three arguments.

    Without them, give the number of `processes` and this one's `rank` from 0. The `coordinator`, HOST:PORT, is where
    the first one listens: by default on this machine's loopback.
    """
    launcher = next((name for variable, name in _LAUNCHERS.items() if variable in os.environ), None)
    if processes is not None or rank is not None or launcher is None:
        if processes is None or rank is None or not 0 <= rank < processes:
            raise InputError(
                "a distributed run needs srun or mpirun, or else --processes N and each process's own --rank, from 0 "
                "to N - 1."
            )
        launcher, coordinator = "deactivate", coordinator or LOOPBACK
    if coordinator and not coordinator.rpartition(":")[2].isdecimal():
        raise InputError(f"the coordinator {coordinator!r} has no port. Write it as HOST:PORT.")
    is_local = bool(coordinator and coordinator.startswith(("127.", "localhost:", "[::1]")))
    jax.distributed.initialize(
        coordinator,
        processes,
        rank,
        cluster_detection_method=launcher,
        coordinator_bind_address=coordinator if is_local else None,
        heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
        shutdown_timeout_seconds=_LEAD_SECONDS,
    )


def is_lead() -> bool:
    return jax.process_index() == 0


def whole(array: Any) -> np.ndarray:
    """On the host of every process, however it is split."""
    if not isinstance(array, jax.Array) or array.is_fully_addressable or array.is_fully_replicated:
        return np.asarray(array)
    with jax.set_mesh(None):
        return multihost_utils.process_allgather(array, tiled=True)


def from_each[Value](value: Value) -> list[Value]:
    """The `value` of every process. None goes on before all have come."""
    if jax.process_count() == 1:
        return [value]
    content = np.frombuffer(pickle.dumps(value), np.uint8)
    with jax.set_mesh(None):
        sizes = multihost_utils.process_allgather(np.uint32(len(content)))
        room = 1 << int(sizes.max()).bit_length()  # few sizes need few programs
        rows = multihost_utils.process_allgather(np.pad(content, (0, room - len(content))))
    return [pickle.loads(row[:size].tobytes()) for row, size in zip(rows, sizes, strict=True)]


def by_lead(work: Callable[[], object]) -> None:
    """The lead changes files only once all have read them, and the others go on only once it has."""
    from_each(None)
    if is_lead():
        work()
    from_each(None)


def devices_in_use() -> dict[str, Any]:
    return {"devices": jax.device_count(), "device": jax.devices()[0].device_kind, "hosts": jax.process_count()}


def device_memory() -> float | None:
    """The bytes of one device, or None where that is the host's own memory."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit") if jax.default_backend() != "cpu" else None


def require_device_memory(of_grids: float, on_host: float, what: str, remedy: str) -> None:
    """Refuse a job whose grids, split over all the devices, would not fit."""
    if (limit := device_memory()) is None:
        on_host += of_grids / jax.process_count()
    elif of_grids / jax.device_count() > limit:
        raise InputError(
            f"{what} needs about {of_grids / 1e9:,.1f} GB, and the {jax.device_count()} devices have "
            f"{limit / 1e9:,.1f} GB each. Use more of them, or JAX_PLATFORMS=cpu. {remedy}"
        )
    require_memory(on_host, what, remedy)
