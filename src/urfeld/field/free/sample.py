"""Field-level inference with the initial field free."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from urfeld.bias.model import ForwardModel
from urfeld.cosmology.linear import LinearPower
from urfeld.cosmology.parameters import Cosmology
from urfeld.field.fit import as_inputs
from urfeld.field.free.chains import OnFields, run_chains
from urfeld.field.free.moves import real_fields
from urfeld.field.free.options import DEFAULT_MODEL, SampleOptions
from urfeld.field.free.peak import climb, first_frame
from urfeld.field.free.problem import first_values, pose
from urfeld.field.free.result import FieldPosterior, Reconstruction
from urfeld.field.free.summary import described, summarise
from urfeld.mesh.hosts import by_lead
from urfeld.mesh.resident import on_host
from urfeld.mesh.slabs import require_within_halo, sharded
from urfeld.progress import Track, silent

_MOST_CLIMBS, _FLAT = 1000, 0.02


def sample_field(
    tracers: Any,
    cosmology: Cosmology,
    *,
    redshift: float,
    box: float | None = None,
    nbar: float | None = None,
    model: ForwardModel = DEFAULT_MODEL,
    options: SampleOptions | None = None,
    power: LinearPower | None = None,
    truth: Any = None,
    truth_redshift: float = 0.0,
    checkpoints: str | Path | None = None,
    on_start: Callable[[], None] | None = None,
    on_fields: OnFields | None = None,
    track: Track = silent,
) -> FieldPosterior:
    """The joint posterior of sigma8, bias, noise and the initial field, from tracers at `redshift`.

    It samples Eq. 3.12 of Schmidt et al. (2019).

    `tracers` is (N, 3) positions in a `box` [Mpc/h], a `Catalogue`, or a `MeshField` with its number density `nbar`
    [(h/Mpc)^3]. `power` replaces CAMB's linear spectrum at z = 0. `truth` is the linear field scaled to
    `truth_redshift`, which is only compared with the result. A run keeps `checkpoints` in that folder, and goes on
    from those that it finds. `on_start()` is called once the input has passed its checks.
    `on_fields(round, fields)` gets one sample of each chain every 20 transitions: the
    "initial" and "evolved" fields, as (chains, 2, n, n, n).
    """
    tracers, truth = as_inputs(tracers, truth, box)
    problem = pose(
        tracers, cosmology, redshift, nbar, model, options or SampleOptions(), power, truth, truth_redshift, track
    )
    if on_start:
        by_lead(on_start)
    scales = np.float32([1 / problem.growth, 1]).reshape(2, 1, 1, 1)  # type: ignore
    scaled = on_fields and (lambda number, fields: on_fields(number, fields * scales))
    return summarise(problem, *run_chains(problem, Path(checkpoints) if checkpoints else None, scaled, track))


def reconstruct_field(
    tracers: Any,
    cosmology: Cosmology,
    *,
    redshift: float,
    box: float | None = None,
    nbar: float | None = None,
    model: ForwardModel = DEFAULT_MODEL,
    options: SampleOptions | None = None,
    power: LinearPower | None = None,
    truth: Any = None,
    truth_redshift: float = 0.0,
    track: Track = silent,
) -> Reconstruction:
    """The most probable initial field. The arguments are those of `sample_field`.

    The joint peak is a biased estimate of the parameters, so none is returned. alpha, the cosmology and the noise are
    held at their fiducial values, and only the bias up to second order moves with the field.
    """
    tracers, truth = as_inputs(tracers, truth, box)
    options = replace(options or SampleOptions(), processes=1)
    problem = pose(tracers, cosmology, redshift, nbar, model, options, power, truth, truth_redshift, track)
    target, values = problem.target, first_values(problem)
    varied = [operator.coefficient for operator in model.operators if operator.order <= 2 and not operator.laplacians]
    with sharded(problem.halo), jax.enable_x64():
        ((point, gradients, slope),) = (
            climb(target, frame, varied, _MOST_CLIMBS)
            for frame in track([first_frame(target, values)], "Reconstruction")
        )
        fields = real_fields(point.on_devices(), target.posterior, target.data.on_devices())
        initial, evolved = on_host(require_within_halo(fields))
    held = {name: value for name, value in values.items() if name not in varied}
    found = {"sampler": "map", "gradients": gradients, "slope": slope, "held": held}
    failure = f"Not converged: the rms slope is still {slope:.2g} after {gradients} gradients. Lower the cutoff."
    return Reconstruction(
        **described(problem, {"initial": initial / problem.growth, "evolved": evolved}, found),
        warnings=[] if slope < _FLAT else [failure],
        converged=slope < _FLAT,
    )
