"""All that a run has found so far, in a size that does not grow with its length, and as a checkpoint's arrays."""

import operator
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from urfeld.field.free.frame import Frame, Point
from urfeld.field.free.moves import Chain, Curvature, Stretch
from urfeld.inference.whitening import Whitening
from urfeld.mesh.resident import MODES, PLANES, on_host, own_pieces, split
from urfeld.store.checkpoints import Piece

ROUND = 20  # transitions
_MOST_ROWS = 16_384  # of each chain; beyond that every other one is dropped
_LARGE = {"modes": MODES, "shift": MODES, "background": PLANES, "moments": PLANES}  # and the axis that is split


class History(NamedTuple):
    """After some `stages` of the warm-up and `rounds` of sampling.

    `rows` is (chains, draws, coordinates and ln posterior), with every `stride`-th transition. `tallies` holds the sum
    of the `Tally` of all of them, and `moments` the sum over rounds of the mean fields and of their mean squares.
    """

    chains: list[Chain]
    stages: int
    rounds: int
    stride: int
    rows: np.ndarray
    tallies: np.ndarray
    moments: Any


def begun(chains: list[Chain]) -> History:
    return History(
        chains, 0, 0, 1, np.zeros((len(chains), 0, len(chains[0].point.coordinates) + 1)), np.zeros(4), np.zeros(())
    )


def _added(history: History, moments: Sequence[Any]) -> Any:
    """The sum is made where the `moments` are: on the host or on the devices."""
    with jax.enable_x64():
        mean = jax.tree.map(lambda *of_chains: sum(of_chains) / len(of_chains), *moments)
        if not history.rounds:
            return mean
        earlier = history.moments if isinstance(mean, np.ndarray) else split(history.moments, PLANES)
        return jax.tree.map(operator.add, earlier, mean)


def extended(history: History, stretches: Sequence[Stretch], moments: Sequence[Any]) -> History:
    """With one more round of each chain."""
    kept = (history.rounds * ROUND + np.arange(ROUND)) % history.stride == 0
    rows = np.concatenate([history.rows, np.array([stretch.rows[kept] for stretch in stretches])], axis=1)
    thinning = 1 + (rows.shape[1] > _MOST_ROWS)
    return History(
        [stretch.chain for stretch in stretches],
        history.stages,
        history.rounds + 1,
        history.stride * thinning,
        rows[:, ::thinning],
        history.tallies + sum(stretch.tallies.sum(axis=0) for stretch in stretches),
        _added(history, moments),
    )


def _flat(chain: Chain) -> dict[str, Any]:
    groups = chain, chain.point, chain.frame, chain.frame.whitening, chain.curvature
    return {name: part for group in groups for name, part in group._asdict().items() if not isinstance(part, tuple)}


def to_arrays(history: History, without: Collection[str] = ()) -> dict[str, Any]:
    chains = [_flat(chain) for chain in history.chains]
    stacked = {name: np.array(on_host([chain[name] for chain in chains])) for name in chains[0] if name not in without}
    if "shift" in stacked:  # the format has the real and imaginary parts in one row
        stacked["shift"] = stacked["shift"].reshape(*stacked["shift"].shape[:2], -1)
    return stacked | {name: on_host(getattr(history, name)) for name in History._fields[1:] if name not in without}


def to_pieces(history: History) -> tuple[dict[str, Any], list[Piece]]:
    """The small arrays, and this process's share of the large ones."""
    chains, pieces = [_flat(chain) for chain in history.chains], []
    large = {name: axis for name, axis in _LARGE.items() if name != "moments" or history.rounds}
    for name, axis in large.items():
        if name == "moments":
            own = own_pieces(history.moments, axis)
        else:
            of_chains = [own_pieces(chain[name], axis) for chain in chains]
            own = {start: np.array([each[start] for each in of_chains]) for start in of_chains[0]}
        pieces += [Piece(name, axis, start, values) for start, values in own.items()]
    return to_arrays(history, large), pieces


def from_arrays(arrays: Mapping[str, np.ndarray]) -> History:
    nested = {"point": Point, "frame": Frame, "whitening": Whitening, "curvature": Curvature}
    arrays = {**arrays, "shift": arrays["shift"].reshape(*arrays["shift"].shape[:2], 2, -1)}

    def built(kind: Any, index: Any) -> Any:
        parts = (built(nested[name], index) if name in nested else arrays[name][index] for name in kind._fields)
        return kind(*parts)

    counts = (int(arrays[name]) for name in ("stages", "rounds", "stride"))
    chains = [built(Chain, index) for index in range(len(arrays["step"]))]
    return History(chains, *counts, arrays["rows"], arrays["tallies"], arrays["moments"])  # type: ignore
