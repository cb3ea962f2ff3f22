"""From the inputs to the density that is sampled, and the chains' first values."""

import hashlib
from dataclasses import asdict, dataclass, replace
from typing import Any

import jax
import numpy as np

from urfeld.bias.model import ForwardModel
from urfeld.cosmology.growth import growth_factor, growth_rate
from urfeld.cosmology.linear import LinearPower, linear_power
from urfeld.cosmology.parameters import Cosmology
from urfeld.cosmology.primordial import density_per_potential
from urfeld.errors import InputError, require_positive
from urfeld.field import matching
from urfeld.field.description import Tracers
from urfeld.field.fit import require_enough_modes
from urfeld.field.free.density import Data, JointPosterior
from urfeld.field.free.moves import Target
from urfeld.field.free.options import SampleOptions
from urfeld.field.free.placement import device_groups, process_count
from urfeld.field.shape import build_shape
from urfeld.gravity.reach import halo_for
from urfeld.inference.priors import Normal, Uniform
from urfeld.measure.catalogue import Catalogue
from urfeld.mesh.field import MeshField
from urfeld.mesh.hosts import from_each, require_device_memory
from urfeld.mesh.modes import ModeSet
from urfeld.progress import Track

_PROCESS_BYTES = 6e8
_FORWARD_RUNS_HELD = 6  # by a gradient
_SIGNIFICANT = 5.0  # sigmas of clustering
_FIRST_F_NL = 400.0
_MOST_AMPLITUDE = 30.0  # b1 alpha


@dataclass(frozen=True, eq=False)
class Problem:
    """`amplitude` is b1 alpha from the tracers' power. `truth` has the true linear modes at the tracers' redshift.

    `identity` is all that the chains depend on. A gradient holds `size` bytes, and particles move less than `halo`.
    """

    target: Target
    tracers: Tracers
    cosmology: Cosmology
    options: SampleOptions
    sigma8: float
    growth: float
    rate: float
    amplitude: float
    truth: np.ndarray | None
    identity: dict[str, Any]
    size: float
    halo: float


def sampled_model(model: ForwardModel, box: float) -> ForwardModel:
    """With the particles that keep the second order free of aliasing. What the third adds is far below the errors."""
    if model.filter != "sphere":
        raise InputError("the free modes fill a sphere, so the filter cannot be a cube. Leave it out.")
    if model.particles or model.gravity == "pm":
        return model
    size = model.alias_free_size(box, 2)
    return replace(model, particles=size, mesh=model.mesh or size * max(1, model.default_mesh(box, size) // size - 1))


def _shot_noise(tracers: Tracers, nbar: float | None, options: SampleOptions) -> float:
    if isinstance(tracers, Catalogue):
        if nbar is not None:
            raise InputError(f"{tracers.name} is a catalogue, whose number density is counted. Leave nbar out.")
        return tracers.shot_noise
    if nbar is None or options.noise is None:
        raise InputError(
            f"{tracers.name} is a mesh, which does not say how noisy it is. Give tracers.nbar in (h/Mpc)^3, and "
            'likelihood.noise: "density" for counts of points, or "gaussian".'
        )
    require_positive("nbar", nbar)
    return 1 / nbar


def _amplitude(data: Data, modes: ModeSet, name: str, line_of_sight: str | None) -> float:
    """The rms of (b1 + f mu^2) alpha in linear theory. Tracers that do not cluster as stated are refused."""
    linear, noise = data.amplitude[: modes.size] ** 2, data.shot_noise / modes.box**3
    excess, squared = abs(data.tracers) ** 2 - noise, 0.0
    if not excess @ linear > _SIGNIFICANT * noise * np.linalg.norm(linear):
        raise InputError(
            f"{name}: no clustering shows above the shot noise for k < {modes.k_max:g} h/Mpc. Use more tracers, and "
            "check the box size and the number density."
        )
    for _ in range(8):
        weights = linear / (squared * linear + noise) ** 2
        squared = max(weights @ excess / (weights @ linear), 1e-3)
    if squared > _MOST_AMPLITUDE**2:
        raise InputError(f"{name} would need a bias of {squared**0.5:.3g}. Check the redshift, the box and sigma8.")
    matching.require_line_of_sight(data.tracers, data.tracers, squared * linear + noise, modes, name, line_of_sight)
    return float(np.sqrt(squared))


def _digest(*arrays: np.ndarray) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(np.ascontiguousarray(a).data).digest() for a in arrays)).hexdigest()


def _identity(tracers: Tracers, options: SampleOptions, model: ForwardModel, **others: Any) -> dict[str, Any]:
    if isinstance(tracers, Catalogue):
        data: list[Any] = [_digest(tracers.positions)]
    else:
        data = [_digest(tracers.values), tracers.window, tracers.axes, tracers.shift]
    fixed = {name: getattr(options, name) for name in ("noise_order", "sampler", "chains", "seed")}
    priors = {name: repr(prior) for name, prior in options.parameters(model).priors}
    return {"tracers": [*data, tracers.box], "model": model.settings(), "noise": options.noise or "density",
            "priors": priors} | fixed | others  # fmt: skip


def pose(
    tracers: Tracers,
    cosmology: Cosmology,
    redshift: float,
    nbar: float | None,
    model: ForwardModel,
    options: SampleOptions,
    power: LinearPower | None,
    truth: MeshField | None,
    truth_redshift: float,
    track: Track,
) -> Problem:
    box, shot_noise, growth = (
        tracers.box,
        _shot_noise(tracers, nbar, options),
        float(growth_factor(cosmology, redshift)),
    )
    model = replace(sampled_model(model, box), primordial="f_NL" in options.priors)
    rate = float(growth_rate(cosmology, redshift)) if model.line_of_sight else 0.0
    if model.line_of_sight:
        options = replace(options, priors={"f": rate, **options.priors})
    parameters, grids, processes = options.parameters(model), model.grids(box), process_count(options)
    held = grids.particles.n**3 * (64 + options.chains * (100 + 4 * len(parameters.free)))
    size = _FORWARD_RUNS_HELD * model.memory(box)
    groups = device_groups(options, size)
    require_device_memory(
        size * processes * (len(groups) * jax.process_count() if groups else 1),
        processes * _PROCESS_BYTES * (processes > 1) + held,
        f"sampling {grids.particles.n}^3 particles in {processes} process{'es' * (processes > 1)}",
        "Lower the cutoff or sampler.processes; on several devices, set sampler.spread = 'grid'.",
    )
    require_enough_modes(model, box)
    initial, observed, today = ModeSet(box, model.cutoff), model.modes(box), power or linear_power(cosmology)
    if isinstance(tracers, Catalogue) and tracers.mask:
        raise InputError("a mask needs the initial field to be known. Use urfeld field.")
    if isinstance(tracers, MeshField):
        modes = tracers.modes(observed)
    else:
        modes = tracers.modes(observed, replace(model, particles=None, mesh=None).grids(box).mesh, model.window)
    modes = from_each(modes)[0]  # a GPU's sums differ in their last digits, and all must take the same steps
    data = Data(modes.astype(np.complex64), growth * np.sqrt(today(initial.k) / box**3), shot_noise)
    if model.primordial:
        data = data._replace(transfer=np.float32(growth * density_per_potential(cosmology, initial.k)))
    amplitude, true_modes = _amplitude(data, observed, tracers.name, model.line_of_sight), None
    amplitude = max(amplitude - rate / 3, amplitude / 2)
    if truth:
        matching.require_same_box(tracers, truth)
        true_modes = truth.modes(initial) * growth / growth_factor(cosmology, truth_redshift)
        matching.require_correlation(modes, tracers.name, true_modes, truth, observed)
    shape = build_shape(options.priors, cosmology, today.scaled(growth), redshift, initial.shell_k, track)
    spectrum = {"cosmology": asdict(cosmology), "linear spectrum": power and _digest(power.k, power.power)}
    identity = _identity(tracers, options, model, redshift=redshift, nbar=nbar, **spectrum)
    identity |= {"line of sight": model.line_of_sight}
    target = Target(JointPosterior(box, parameters, shape), data, options.sampler)
    alpha = dict(parameters.limits).get("alpha") or Uniform(0, dict(parameters.priors)["alpha"])  # type: ignore[arg-type]
    halo = halo_for(today, model.farthest(growth * alpha.high))
    return Problem(
        target, tracers, cosmology, options, today.sigma8, growth, rate, amplitude, true_modes, identity, size, halo
    )


def first_values(problem: Problem, place: float | None = None) -> dict[str, float]:
    """alpha and the cosmology lie at `place`, from 0 to 1, across their priors; or else at their fiducial values."""
    parameters, values = problem.target.posterior.parameters, {}
    priors, limits = dict(parameters.priors), dict(parameters.limits)
    fiducial = vars(problem.cosmology) | {"alpha": 1.0, "f": problem.rate, "f_NL": 0.0}
    for name in parameters.names:
        prior = priors.get(name)
        if isinstance(prior, float):
            values[name] = prior
        elif name in limits and name not in parameters.noise_names:
            low, high = limits[name].low, limits[name].high
            if place is None:
                values[name] = float(np.clip(fiducial[name], low, high))
            else:
                spread = 1.0 if name == "alpha" and isinstance(prior, Uniform) else 0.5
                if name == "f_NL":  # its prior is often far wider than the posterior
                    low, high = np.clip([-_FIRST_F_NL, _FIRST_F_NL], low, high) if low < 0 < high else (low, high)
                values[name] = low + (high - low) * (0.5 + spread * (place - 0.5))
        elif name == "b1":
            values[name] = problem.amplitude / values["alpha"]
        elif prior:
            values[name] = prior.mean if isinstance(prior, Normal) else (prior.low + prior.high) / 2  # type: ignore
        else:
            values[name] = problem.target.data.shot_noise if name == "P_noise" else 0.0
    return values
