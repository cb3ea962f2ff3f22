"""`urfeld train`: from a config to an emulator of the hybrid model."""

import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import StrictInt

from urfeld.app.config import Number, Section, load_config, shown
from urfeld.app.output import RESULT, finished_result, require_free, write_result
from urfeld.errors import InputError
from urfeld.io.results import FORMAT, versions
from urfeld.progress import Track, silent
from urfeld.spectrum.hybrid.checks import table_4_errors
from urfeld.spectrum.hybrid.design import RANGES, Training
from urfeld.spectrum.hybrid.training import train_emulator
from urfeld.store.atomic import write_atomically
from urfeld.store.checkpoints import checkpoints_in

EMULATOR = "emulator.npz"
_USUAL_ERROR = 0.005


class TrainingSection(Section):
    k_max: Number | None = shown(None, "in h/Mpc", Training.k_max)
    particles: StrictInt | None = shown(None, "along a side of the large boxes", Training.particles)
    pairs: StrictInt | None = shown(None, "of large boxes to learn from", Training.pairs)
    checks: StrictInt | None = shown(None, "pairs that are held out, to measure the error", Training.checks)
    seed: StrictInt | None = None


class TrainConfig(Section):
    ranges: dict[str, tuple[Number, Number]] = shown({}, "those of the bundled emulator; m_nu is in eV", RANGES)
    training: TrainingSection = TrainingSection()


def run_train(
    config_file: str | Path | None,
    out: str | Path,
    overrides: Sequence[str] = (),
    *,
    overwrite: bool = False,
    resume: bool = False,
    track: Track = silent,
) -> dict[str, Any]:
    """Write `emulator.npz` and `result.json` to `out`, and return the result. No config gives the bundled emulator.

    With `resume`, the particle-mesh runs that have finished are kept.
    """
    config, out = load_config(Path(config_file or os.devnull), TrainConfig, overrides), Path(out)
    training = Training(config.ranges, **config.training.model_dump(exclude_none=True))
    options = asdict(training)
    settings = {"ranges": {name: list(ends) for name, ends in options.pop("ranges").items()}, "training": options}
    if resume and not overwrite and (document := finished_result(out, settings, {})) and (out / EMULATOR).exists():
        return document
    earlier = checkpoints_in(out)
    require_free(out, overwrite or (resume and bool(earlier)), (RESULT, EMULATOR))
    if earlier and not (overwrite or resume):
        raise InputError(f"{earlier[0]} exists. Pass --resume to go on with its run, or --overwrite to replace it.")

    def remove_outdated() -> None:
        for path in (out / RESULT, *earlier) if overwrite else ():
            path.unlink(missing_ok=True)

    emulator = train_emulator(training, checkpoints=out, on_start=remove_outdated, track=track)
    write_atomically({out / EMULATOR: emulator.to_bytes()})
    error = float(np.sqrt(np.mean([np.mean(errors**2) for errors in table_4_errors(emulator, training.k_max)])))
    warning = f"P_gg is off by {error:.2%} rms in the held-out runs. Raise training.particles and training.pairs."
    document = {"format": FORMAT, "command": "train", "converged": True, "parameters": {}}
    document |= {"metrics": {"held_out_error": error}, "diagnostics": {"terms": len(emulator.series.degrees)}}
    document |= {"warnings": [warning] * (error > _USUAL_ERROR), "settings": settings, "inputs": {}}
    return write_result(out, document | {"seeds": {"training": training.seed}, "versions": versions("jax")}, {}, True)
