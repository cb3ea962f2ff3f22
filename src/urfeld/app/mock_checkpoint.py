"""The particles of an unfinished mock. With several hosts, each writes its own slabs, and any number can read them."""

from pathlib import Path
from typing import Any

import jax
import numpy as np

from urfeld.app.mock_folder import CHECKPOINT
from urfeld.errors import InputError
from urfeld.gravity.pm import State
from urfeld.io.mocks import read_array, read_facts, write_arrays
from urfeld.mesh import hosts
from urfeld.mesh.slabs import spread

_NAMES = [f"{name}_{axis}" for name in State._fields for axis in "xyz"]


def _part(out: Path, step: int, host: int) -> Path:
    return out / f"checkpoint-{step}-{host}.h5"


def remove_checkpoint(out: Path, keep: int | None = None) -> None:
    """All of it, or all but that of the step to `keep`."""
    if keep is None:
        (out / CHECKPOINT).unlink(missing_ok=True)
    for path in set(out.glob("checkpoint-*-*.h5")) - set(out.glob(f"checkpoint-{keep}-*.h5")):
        path.unlink(missing_ok=True)


def save_state(out: Path, state: State, step: int, settings: dict[str, Any]) -> None:
    """checkpoint.h5 has the arrays, or is written last to say that all the parts are whole."""
    arrays: dict[str, Any] = dict(zip(_NAMES, jax.tree.leaves(state), strict=True))
    if jax.process_count() > 1:
        own = {
            name: [each for each in array.addressable_shards if not each.replica_id] for name, array in arrays.items()
        }
        firsts = {name: [each.index[0].start or 0 for each in shards] for name, shards in own.items()}
        slabs = {f"{name}_{each.index[0].start or 0}": each.data for name, shards in own.items() for each in shards}
        write_arrays(_part(out, step, jax.process_index()), slabs, settings, **firsts)
        arrays = {}

    def finish() -> None:
        write_arrays(out / CHECKPOINT, arrays, settings, step=step, parts=jax.process_count() * (not arrays))
        remove_checkpoint(out, keep=step)

    hosts.by_lead(finish)


def load_state(out: Path, n: int) -> tuple[int, State]:
    """The step, and the state of n^3 particles after it."""
    facts = read_facts(out / CHECKPOINT)
    parts = [_part(out, facts["step"], host) for host in range(facts.get("parts", 0))]

    def whole(name: str) -> np.ndarray:
        slabs = sorted((int(first), path) for path in parts for first in read_facts(path)[name])
        pieces = [read_array(path, f"{name}_{first}") for first, path in slabs] or [read_array(out / CHECKPOINT, name)]
        if sum(map(len, pieces)) != n:
            raise InputError(f"{out / CHECKPOINT} lacks some particles.")
        return np.concatenate(pieces)

    arrays = [spread(whole(name)) for name in _NAMES]
    return int(facts["step"]), State(tuple(arrays[:3]), tuple(arrays[3:]))
