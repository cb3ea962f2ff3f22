"""Tracers that follow the forward model exactly, plus noise."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from urfeld.bias.lagrangian import lagrangian_operators
from urfeld.bias.model import ForwardModel
from urfeld.cosmology.growth import growth_factor
from urfeld.cosmology.linear import LinearPower, linear_power
from urfeld.cosmology.parameters import Cosmology
from urfeld.errors import require_choice, require_positive
from urfeld.machine import require_memory
from urfeld.measure.catalogue import Catalogue
from urfeld.mesh.field import MeshField
from urfeld.mesh.grid import Grid, fft_friendly
from urfeld.mesh.modes import ModeSet
from urfeld.mesh.spectra import field_from_values
from urfeld.mesh.windows import window_transform
from urfeld.mocks.gaussian import gaussian_field

_NOISE_STREAM = 1


@dataclass(frozen=True, eq=False)
class Mock:
    """The linear field at z = 0, the tracers, and the share of the volume where their mean was clipped at 0."""

    initial: MeshField
    tracers: Catalogue | MeshField
    clipped: float = 0.0


def _poisson_sample(signal: np.ndarray, modes: ModeSet, nbar: float, seed: int) -> tuple[Catalogue, float]:
    grid = Grid(modes.box, fft_friendly(4 * modes.reach))
    # Points spread evenly over their cell carry the NGP window, so it is divided out beforehand.
    window = window_transform(modes.indices, grid.n, "ngp").prod(axis=0)
    density = 1 + field_from_values(signal / window, modes, grid.n)
    generator = np.random.default_rng([seed, _NOISE_STREAM])
    positive = np.maximum(density, 0)
    counts = generator.poisson(positive * (nbar * grid.cell**3 / positive.mean()))
    cells = np.stack(np.unravel_index(np.repeat(np.arange(counts.size), counts.ravel()), grid.shape), axis=1)
    positions = (cells + generator.uniform(-0.5, 0.5, cells.shape)) * grid.cell % grid.box
    return Catalogue(positions, grid.box), float(np.mean(density < 0))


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
) -> Mock:
    """Tracers of `alpha` times a seeded linear field, with the coefficients `bias` (the others are 0).

    The signal holds the modes of the Lagrangian `model` up to its k_max. "gaussian" noise gives a field with
    white noise of power 1 / `nbar` [(Mpc/h)^3]; "poisson" gives points of mean density `nbar`. `n` is the
    size of the returned grids, and `power` replaces CAMB's spectrum at z = 0. An `initial` field at z = 0 replaces
    the seeded one.
    """
    model = model or ForwardModel()
    require_choice("noise", noise, ("gaussian", "poisson"))
    require_positive("nbar", nbar)
    require_positive("alpha", alpha)
    orders = {operator.coefficient: operator.order for operator in model.operators}
    for name in bias:
        require_choice("bias coefficient", name, orders)
    points = nbar * box**3 if noise == "poisson" else 0
    require_memory(model.memory(box) + 120 * points, "this mock", "Lower the box size, the cutoff or nbar.")
    least = Grid(box, fft_friendly(model.cutoff * box / math.pi))
    if initial is None:
        power, grid = power or linear_power(cosmology), least if n is None else Grid(box, n)
        initial = MeshField(gaussian_field(power, grid, seed), box, name="the mock's initial field")
        today = gaussian_field(power, least, seed)
    else:
        grid, today = initial.grid, initial.resized(least.n)
    initial.require_modes(model.cutoff)

    linear = today * np.float32(growth_factor(cosmology, redshift))
    scaled = np.array([bias.get(name, 0.0) * alpha**order for name, order in orders.items()])
    signal, modes = scaled @ np.asarray(lagrangian_operators(linear, least, model, alpha)), model.modes(box)
    if noise == "gaussian":
        white = gaussian_field(lambda k: 1 / nbar, grid, seed, dtype=np.float64, stream=_NOISE_STREAM)
        return Mock(initial, MeshField(field_from_values(signal, modes, grid.n) + white, box, name="the mock"))
    tracers, clipped = _poisson_sample(signal, modes, nbar, seed)
    if clipped > 1e-3:
        warnings.warn(
            f"the mean density is negative in {clipped:.1%} of the box and was clipped at 0, so the mock departs "
            "from the model. Lower the cutoff or the bias, raise the redshift, or use Gaussian noise.",
            stacklevel=2,
        )
    return Mock(initial, tracers, clipped)
