"""Making an emulator: the runs, each kept in a checkpoint as it ends, and then their distillation."""

import math
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from urfeld.errors import InputError
from urfeld.machine import require_memory
from urfeld.progress import Track, silent
from urfeld.spectrum.hybrid.advected import BYTES_PER_PARTICLE
from urfeld.spectrum.hybrid.design import Design, Training, design_of
from urfeld.spectrum.hybrid.distil import distil
from urfeld.spectrum.hybrid.emulator import HybridEmulator
from urfeld.spectrum.hybrid.runs import simulate
from urfeld.store.checkpoints import load_checkpoint, save_checkpoint


def train_emulator(
    training: Training | None = None,
    *,
    checkpoints: str | Path | None = None,
    on_start: Callable[[], None] | None = None,
    track: Track = silent,
) -> HybridEmulator:
    """An emulator of the hybrid model. It keeps `checkpoints` in that folder, and goes on from those that it finds.

    `on_start()` is called once the input has passed its checks.
    """
    training, folder = training or Training(), Path(checkpoints) if checkpoints else None
    require_memory(BYTES_PER_PARTICLE * training.particles**3, f"{training.particles}^3 particles", "Use fewer.")
    identity, design = asdict(training), design_of(training)
    if training.reach * design.coarse[0].box < 2 * math.pi:
        raise InputError(f"k_max = {training.k_max:g} leaves the smallest box no mode. Raise it, or the particles.")
    if on_start:
        on_start()
    done = (load_checkpoint(folder, identity)[0] if folder else None) or {}
    runs = {f"{kind}_{index}": run for kind in Design._fields for index, run in enumerate(getattr(design, kind))}
    for name in track([name for name in runs if name not in done], "Particle-mesh runs"):
        done[name] = simulate(runs[name])
        if folder:
            save_checkpoint(folder, len(done), identity, done)
    found = {kind: [done[name] for name in runs if name.startswith(f"{kind}_")] for kind in Design._fields}
    return distil(training, design, found, track)
