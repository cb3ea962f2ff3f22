"""Field-level inference with the initial field known: from the inputs to the fits."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from urfeld.bias.model import ForwardModel
from urfeld.cosmology.growth import growth_factor
from urfeld.cosmology.linear import LinearPower, linear_power
from urfeld.cosmology.parameters import Cosmology
from urfeld.errors import InputError
from urfeld.field import diagnostics, matching
from urfeld.field.amplitude import compared_modes, measure_amplitude
from urfeld.field.bands import Bands, NoiseModel
from urfeld.field.description import Solution, Tracers, described
from urfeld.field.masked import Survey
from urfeld.field.masked_solver import MaskedSolver
from urfeld.field.noise import polynomial_basis
from urfeld.field.options import FitOptions
from urfeld.field.refinement import refined_posterior
from urfeld.field.response import DEGREES, AmplitudeResponse, eulerian_response, tabulate
from urfeld.field.result import FieldFit
from urfeld.field.setup import Setup
from urfeld.field.shape import build_shape
from urfeld.field.solvers import PeriodicSolver, Solver
from urfeld.inference.priors import Normal, Uniform
from urfeld.measure.catalogue import RESAMPLES_PER_PASS, Catalogue
from urfeld.mesh.field import MeshField
from urfeld.mesh.hosts import require_device_memory
from urfeld.mesh.modes import ModeSet
from urfeld.mesh.spectra import take, wavenumbers
from urfeld.progress import Track, silent

_ALIKE = 1e-7
_LEAST_MODES_PER_PARAMETER, _MOST_JOINT = 8, 8


def _require_feasible(
    samples: Sequence[Tracers], initial: MeshField, matter: MeshField | None, model: ForwardModel, options: FitOptions
) -> None:
    """All that can be refused before any work."""
    box = initial.box
    options.require_known(model)
    for other in (*samples, *([matter] if matter else [])):
        matching.require_same_box(other, initial)
    if matter and model.basis != "eulerian":
        raise InputError(
            f"{matter.name} has no particles to carry Lagrangian operators. Use the Eulerian basis with it."
        )
    grids = model.grids(box)
    for field in (initial, matter):
        if field:
            field.require_modes(model.cutoff)
    half_modes = 2 / 3 * math.pi * (model.k_limit * box / (2 * math.pi)) ** 3
    series = 56 * (DEGREES[1] + 1) * len(model.fields) * half_modes
    points = max(len(sample) if isinstance(sample, Catalogue) else 0 for sample in samples)
    resampling = bool(options.bootstrap and points) * RESAMPLES_PER_PASS * (20 * points + 16 * grids.mesh.n**3)
    require_device_memory(
        max(model.memory(box), resampling),
        series + 48 * points,
        f"a grid of {grids.particles.n}^3 particles and {grids.mesh.n}^3 cells",
        "Lower the cutoff, or the grid sizes if they were set.",
    )
    require_enough_modes(model, box)


def require_enough_modes(model: ForwardModel, box: float) -> None:
    count, least = 2 * model.modes(box).size, _LEAST_MODES_PER_PARAMETER * (len(model.operators) + 4)
    if count < least:
        raise InputError(
            f"k_max = {model.k_limit:g} h/Mpc leaves {count} modes in a box of {box:g} Mpc/h, and this model needs "
            f"{least}. Raise the cutoff and k_max, or lower the bias order."
        )


def _matched_modes(sample: Tracers, model: ForwardModel, setup: Setup) -> tuple[np.ndarray, float]:
    """The tracers' modes up to k_max, and their correlation with the initial field, once the two are seen to match.

    A low k_max hardly shows a shift, so a catalogue is then compared with the linear field up to the cutoff.
    """
    fitted = model.modes(sample.box)
    if isinstance(sample, MeshField):
        modes, data = fitted, sample.modes(fitted)
    elif sample.mask:
        modes, data = fitted, Survey.of([sample], Bands(fitted)).modes()[0]
    else:
        modes = ModeSet(sample.box, model.cutoff)
        with setup.on_devices(model):
            data = sample.modes(modes, model.grids(sample.box).mesh, model.window)
    linear = take(setup.linear, modes)
    correlation = matching.require_correlation(data, sample.name, linear, setup.initial, fitted)
    if modes != fitted:
        matching.require_alignment(data, sample.name, linear, setup.initial, modes)
    return data[: fitted.size], correlation


def _checked_matter(
    matter: MeshField, sample: Tracers, data: np.ndarray, model: ForwardModel, setup: Setup
) -> np.ndarray:
    """The spectrum of `matter`, once it is seen to match the tracers' `data` and the initial field."""
    modes, spectrum = model.modes(matter.box), matter.spectrum(model.alias_free_size(matter.box, 2))
    evolved, linear = take(spectrum, modes), take(setup.linear, modes)
    matching.require_correlation(data, sample.name, evolved, matter, modes, "matter")
    matching.require_alignment(data, sample.name, evolved, matter, modes, "matter")
    matching.require_alignment(evolved, matter.name, linear, setup.initial, modes)
    matching.require_same_amplitude(evolved, linear, modes, (matter.name, setup.initial.name))
    return spectrum


def _response(model: ForwardModel, evolved: np.ndarray | None, setup: Setup) -> AmplitudeResponse:
    if model.basis == "lagrangian":
        fields_at = setup.fields_at(model, setup.start(model))
    else:
        power = setup.power.scaled(setup.amplitude.adopted)
        with setup.on_devices(model):
            fields_at = setup.run_on_devices(
                eulerian_response(setup.linear, evolved, power, setup.initial.box, model), model
            )
    return tabulate(fields_at, setup.span, setup.track)


def _solver(samples: Sequence[Tracers], data: np.ndarray, model: ForwardModel, setup: Setup) -> Solver:
    modes, options = model.modes(setup.initial.box), setup.options
    bands = Bands(modes, model.axis)
    k = bands.mean(modes.k)
    functions = [*polynomial_basis(k, modes.k_max, options.noise_order)]
    if options.noise_template:
        functions.append(diagnostics.higher_order_template(k, modes.k_max, setup.power))
    signed = (
        [bands.mean(modes.mu2(model.axis) * (modes.k / modes.k_max) ** 2)]
        if model.axis is not None and options.noise_order
        else []
    )
    noise = NoiseModel(np.array(functions + signed), bands.counts, len(signed))
    if len(data) > 1 and np.linalg.eigvalsh(np.corrcoef(data.view(float)))[0] < _ALIKE:
        raise InputError("one of the joint tracers repeats another, or is a sum of others. Give each point once.")
    if not (masked := [sample for sample in samples if isinstance(sample, Catalogue) and sample.mask]):
        return PeriodicSolver(bands, noise, data)
    if len(masked) < len(samples):
        raise InputError(f"{masked[0].name} has a mask and another tracer has none. Give joint tracers one mask.")
    return MaskedSolver.of(Survey.of(masked, bands), noise)


def fit_fields(
    samples: Sequence[Tracers],
    initial: MeshField,
    cosmology: Cosmology,
    *,
    redshift: float,
    models: Sequence[ForwardModel] = (ForwardModel(),),
    options: FitOptions | None = None,
    initial_redshift: float = 0.0,
    matter: MeshField | None = None,
    power: LinearPower | None = None,
    joint: bool = False,
    track: Track = silent,
) -> list[FieldFit]:
    """Fit each of `samples`, at `redshift`, with each of `models`; the samples vary fastest in the result.

    `initial` is the linear density contrast scaled to `initial_redshift`. `matter` is an evolved density at
    `redshift` that stands in for LPT in Eulerian models. `power` replaces CAMB's linear spectrum at z = 0.
    All samples share a model's forward runs, and so do models that differ only in k_max. `joint` samples have one
    likelihood, with their cross noise: their fits then share alpha, f and f_NL, and each has its own bias.
    """
    options, box = options or FitOptions(), initial.box
    if not samples or not models:
        raise InputError("there is nothing to fit; give at least one sample and one model.")
    if joint and not 1 < len(samples) <= _MOST_JOINT:
        raise InputError(
            f"a joint fit takes 2 to {_MOST_JOINT} samples, not {len(samples)}. Give mass bins, or several files."
        )
    models = [replace(model, primordial="f_NL" in options.priors) for model in models]
    for model in models:
        _require_feasible(samples, initial, matter, model, options)
    growth = float(growth_factor(cosmology, redshift))
    cutoff = max(model.cutoff for model in models)
    compared = compared_modes(initial, cutoff)
    sizes = [2 * compared.reach + 2, *(model.grids(box).particles.n for model in models if model.basis == "eulerian")]
    linear = initial.spectrum(max(sizes)) * (growth / growth_factor(cosmology, initial_redshift))
    today = power or linear_power(cosmology)
    amplitude = measure_amplitude(
        take(linear, compared), compared, cutoff, today.scaled(growth), initial.name, is_own_spectrum=bool(power)
    )
    shape = build_shape(options.priors, cosmology, today.scaled(growth), redshift, wavenumbers(box, len(linear)), track)
    setup = Setup(
        initial, linear, today.scaled(growth), amplitude, today.sigma8, cosmology, redshift, options, shape, track
    )

    families: dict[ForwardModel, list[ForwardModel]] = {}
    for model in models:
        families.setdefault(replace(model, k_max=None), []).append(model)
    groups = [list(range(len(samples)))] if joint else [[index] for index in range(len(samples))]
    fits: dict[tuple[ForwardModel, int], FieldFit] = {}
    for family in families.values():
        widest = max(family, key=lambda model: model.k_limit)
        grids = widest.grids(box)
        data, correlations = zip(*(_matched_modes(sample, widest, setup) for sample in samples), strict=True)
        evolved = _checked_matter(matter, samples[0], data[0], widest, setup) if matter else None
        response = _response(widest, evolved, setup)
        if not any(isinstance(options.priors.get(name), Uniform | Normal) for name in setup.start(widest)):
            setup.release()
        for model, group in track([(model, group) for model in family for group in groups], "Fits"):
            shared = replace(model, particles=grids.particles.n, mesh=grids.mesh.n)
            values = np.array([data[index][: model.modes(box).size] for index in group])
            solver = _solver([samples[index] for index in group], values, shared, setup)
            result, final, solver, failures = refined_posterior(solver, response, shared, widest, setup)
            solution = Solution(result, final, solver, failures, solver.completed(result.prediction, options.seed))
            for place, index in enumerate(group):
                fits[model, index] = described(solution, place, samples[index], correlations[index], shared, setup)
        setup.release()
    return [fits[model, index] for model in models for index in range(len(samples))]


def as_inputs(tracers: Any, initial: Any, box: float | None) -> tuple[Tracers, Any]:
    """Plain arrays become a `Catalogue` and a `MeshField`, in the one box that the inputs state."""
    boxes = {size for size in (box, getattr(tracers, "box", None), getattr(initial, "box", None)) if size is not None}
    if len(boxes) != 1:
        raise InputError(f"the inputs state {len(boxes)} box sizes, {sorted(boxes)}; give one, as box in Mpc/h.")
    box = boxes.pop()
    return (
        tracers if isinstance(tracers, Tracers) else Catalogue(tracers, box),
        initial if isinstance(initial, MeshField | None) else MeshField(initial, box, name="the initial field"),
    )


def fit_field(
    tracers: Any,
    initial: Any,
    cosmology: Cosmology,
    *,
    redshift: float,
    box: float | None = None,
    model: ForwardModel | None = None,
    options: FitOptions | None = None,
    initial_redshift: float = 0.0,
    matter: Any = None,
    power: LinearPower | None = None,
    track: Track = silent,
) -> FieldFit:
    """sigma8, bias and noise of one sample whose initial field is known. See `fit_fields` for the keywords.

    `tracers` is (N, 3) positions in Mpc/h, a `Catalogue`, or a `MeshField` of their density. `initial` and
    `matter` are (n, n, n) arrays or `MeshField`s. `box` [Mpc/h] is needed where both are plain arrays.
    """
    tracers, initial = as_inputs(tracers, initial, box)
    box = tracers.box
    return fit_fields(
        [tracers],
        initial,
        cosmology,
        redshift=redshift,
        models=[model or ForwardModel()],
        options=options,
        initial_redshift=initial_redshift,
        matter=matter if isinstance(matter, MeshField | None) else MeshField(matter, box, name="the matter field"),
        power=power,
        track=track,
    )[0]
