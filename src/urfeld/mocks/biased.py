"""Tracers that follow the forward model exactly, plus noise."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from urfeld.bias.lagrangian import advect, lagrangian_fields
from urfeld.bias.model import ForwardModel
from urfeld.bias.primordial import potential_bias
from urfeld.cosmology.growth import growth_factor, growth_rate
from urfeld.cosmology.linear import LinearPower, linear_power
from urfeld.cosmology.parameters import Cosmology
from urfeld.cosmology.primordial import density_per_potential
from urfeld.errors import InputError, require_choice, require_positive
from urfeld.measure.catalogue import Catalogue
from urfeld.measure.mask import Mask, cells_of
from urfeld.mesh.field import MeshField
from urfeld.mesh.grid import Grid, fft_friendly
from urfeld.mesh.hosts import require_device_memory, whole
from urfeld.mesh.modes import ModeSet
from urfeld.mesh.slabs import require_within_halo
from urfeld.mesh.spectra import by_wavenumber, cropped_spectrum, field_from_values, take, wavenumbers
from urfeld.mesh.windows import window_transform
from urfeld.mocks.gaussian import gaussian_field, with_non_gaussianity

_NOISE_STREAM = 1


@dataclass(frozen=True, eq=False)
class Mock:
    """What `biased_mock` returns: the `initial` linear density contrast at z = 0, and the `tracers`.

    `clipped` is the share of the volume where their mean density was negative, and was set to 0.
    """

    initial: MeshField
    tracers: Catalogue | MeshField
    clipped: float = 0.0


def _poisson_sample(
    signal: np.ndarray, modes: ModeSet, nbar: float, seed: list[int], mask: Any
) -> tuple[Catalogue, float]:
    grid = Grid(modes.box, fft_friendly(4 * modes.reach))
    # Points spread evenly over their cell carry the NGP window, so it is divided out beforehand.
    window = window_transform(modes.indices, grid.n, "ngp").prod(axis=0)
    density = 1 + field_from_values(signal / window, modes, grid.n)
    generator = np.random.default_rng(seed)
    positive = np.maximum(density, 0)
    counts = generator.poisson(positive * (nbar * grid.cell**3 / positive.mean()))
    cells = np.stack(np.unravel_index(np.repeat(np.arange(counts.size), counts.ravel()), grid.shape), axis=1)
    positions = (cells + generator.uniform(-0.5, 0.5, cells.shape)) * grid.cell % grid.box
    if mask is not None:
        mask = mask if isinstance(mask, Mask) else Mask(mask)
        positions = positions[
            generator.random(len(positions)) < mask.values[tuple(cells_of(positions, grid.box, len(mask.values)))]
        ]
    return Catalogue(positions, grid.box, mask=mask), float(np.mean(density < 0))


def biased_mock(
    cosmology: Cosmology,
    *,
    box: float,
    redshift: float,
    bias: Mapping[str, float],
    nbar: float,
    model: ForwardModel | None = None,
    noise: str = "gaussian",
    alpha: float = 1.0,
    seed: int = 0,
    n: int | None = None,
    power: LinearPower | None = None,
    initial: MeshField | None = None,
    f_NL: float = 0.0,
    f: float | None = None,
    mask: Any = None,
    tracer: int = 0,
) -> Mock:
    """Tracers of `alpha` times a seeded linear field, with the coefficients `bias` (the others are 0).

    delta = sum_O b_O O + noise, in a periodic `box` [Mpc/h] at `redshift`.

    The signal holds the modes of the Lagrangian `model` up to its k_max. "gaussian" noise gives a field with
    white noise of power 1 / `nbar` [(Mpc/h)^3]; "poisson" gives points of mean density `nbar`. `n` is the
    size of the returned grids, and `power` replaces CAMB's spectrum at z = 0. An `initial` field at z = 0 replaces
    the seeded one, and should hold any non-Gaussianity itself. With `f_NL` the tracers follow the potential, by the
    universal response. A model with a line of sight has the growth rate `f`, by default the cosmology's. A `mask`
    thins the points. Each number of a `tracer` gives independent noise on the same field.
    """
    model = replace(model or ForwardModel(), primordial=bool(f_NL))
    if (mask is not None and noise != "poisson") or (f is not None and not model.line_of_sight):
        raise InputError('a mask needs noise = "poisson", and f a model with a line of sight. Give those too.')
    require_choice("noise", noise, ("gaussian", "poisson"))
    require_positive("nbar", nbar)
    require_positive("alpha", alpha)
    orders = {operator.coefficient: operator.order for operator in model.operators}
    for name in bias:
        require_choice("bias coefficient", name, orders)
    points = nbar * box**3 if noise == "poisson" else 0
    require_device_memory(model.memory(box), 120 * points, "this mock", "Lower the box size, the cutoff or nbar.")
    least = Grid(box, fft_friendly(model.cutoff * box / math.pi))
    if initial is None:
        power, grid = power or linear_power(cosmology), least if n is None else Grid(box, n)
        field = with_non_gaussianity(gaussian_field(power, grid, seed), grid, cosmology, f_NL)
        initial = MeshField(field, box, name="the mock's initial field")
        today = initial.resized(least.n) if f_NL else gaussian_field(power, least, seed)
    else:
        grid, today = initial.grid, initial.resized(least.n)
    initial.require_modes(model.cutoff)

    growth, modes, potential = growth_factor(cosmology, redshift), model.modes(box), None
    spectrum = cropped_spectrum(today, least.n).astype(np.complex64)
    if f_NL:
        transfer = density_per_potential(cosmology, wavenumbers(box, least.n))
        potential = spectrum * by_wavenumber((1 / transfer).astype(np.float32), least.n)
    rate = growth_rate(cosmology, redshift) if f is None else f
    fields = whole(
        advect(lagrangian_fields(spectrum * np.float32(growth), box, model, potential), alpha, box, model, rate)
    )
    require_within_halo(fields)
    scaled = np.array([bias.get(name, float(name == "b_v")) * alpha**order for name, order in orders.items()])
    signal = scaled @ model.templates(fields, modes)
    if f_NL:
        variance = 2 * (alpha * growth) ** 2 * np.sum(abs(take(spectrum, ModeSet(box, model.cutoff))) ** 2)
        signal += f_NL * potential_bias({"b1": 0.0, **bias}, variance) * alpha * fields[-1]
    if noise == "gaussian":
        white = gaussian_field(lambda k: 1 / nbar, grid, seed, dtype=np.float64, stream=_NOISE_STREAM + tracer)
        return Mock(initial, MeshField(field_from_values(signal, modes, grid.n) + white, box, name="the mock"))
    tracers, clipped = _poisson_sample(signal, modes, nbar, [seed, _NOISE_STREAM + tracer], mask)
    if clipped > 1e-3:
        warnings.warn(
            f"the mean density is negative in {clipped:.1%} of the box and was clipped at 0, so the mock departs "
            "from the model. Lower the cutoff or the bias, raise the redshift, or use Gaussian noise.",
            stacklevel=2,
        )
    return Mock(initial, tracers, clipped)
