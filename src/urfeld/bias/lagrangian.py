"""Lagrangian bias: operators built from the cut initial field, and carried by the particles.

In redshift space the particles move on by f sum_n n psi_n along the line of sight. b1 multiplies the real-space density
there too. Weighted by their volume J, the particles are uniform, so that operator is the weight 1 - J, and the
weight J is the `STRETCH` that any tracer gets from the velocities.
"""

import functools
import math
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from urfeld.bias.basis import DENSITY, GRADIENT_SQUARED, LAGRANGIAN_TRACES, POTENTIAL, STRETCH
from urfeld.bias.model import ForwardModel
from urfeld.errors import InputError
from urfeld.gravity.lpt import Displacement, Tensor, jacobian, solve_lpt
from urfeld.gravity.pm import stepped_displacement
from urfeld.mesh.backend import keeps_precision
from urfeld.mesh.filters import cut_spectrum
from urfeld.mesh.fourier import GRADIENT, derivatives, resize_spectrum, to_fourier, to_real
from urfeld.mesh.grid import Grid
from urfeld.mesh.interlacing import particle_modes
from urfeld.mesh.particles import displaced_lattice
from urfeld.mesh.resident import table
from urfeld.mesh.slabs import checks_halo, evenly_split
from urfeld.mesh.spectra import take


class LagrangianFields(NamedTuple):
    """What does not depend on the amplitude: psi_n as [order][axis], and (particles, fields) operators.

    Redshift space also needs the `distortions` M_n. Each array is `evenly_split`.
    """

    displacements: list[list[jax.Array]]
    weights: jax.Array
    distortions: list[Tensor]


def _trace(tensors: list[Tensor]) -> Any:
    """The trace of the product of one to three tensors."""
    first, *others = tensors
    if not others:
        return sum(first[i][i] for i in range(3))
    if len(others) == 2:
        first = [[sum(first[i][k] * others[0][k][j] for k in range(3)) for j in range(3)] for i in range(3)]
    # `first` is symmetric in every operator, so only the symmetric part of the last factor contributes.
    return sum(first[i][j] * others[-1][j][i] for i in range(3) for j in range(3))


def _solved(
    spectrum: jax.Array, potential: jax.Array | None, box: float, model: ForwardModel
) -> tuple[list[Displacement], list[jax.Array], list[Tensor]]:
    """psi_n of each order, each of `model.fields` at the particles, and in redshift space each M_n."""
    lattice = model.grids(box).particles

    def cut_off(whole: Any) -> jax.Array:
        return cut_spectrum(resize_spectrum(whole, lattice.n), lattice, model.cutoff, model.filter)

    cut = cut_off(spectrum)
    displacements, distortions = solve_lpt(cut, lattice, max(model.lpt_order, model.bias_order))

    def weight(name: str) -> jax.Array:
        if name in (DENSITY, STRETCH):
            return to_real(cut) if model.gravity == "linear" else jnp.ones(lattice.shape, cut.real.dtype)
        if name == POTENTIAL:
            return to_real(cut_off(potential))
        if name == GRADIENT_SQUARED:
            operator: Any = sum(slope**2 for slope in derivatives(cut, lattice, GRADIENT))
        else:
            operator = math.prod(_trace([distortions[n - 1] for n in orders]) for orders in LAGRANGIAN_TRACES[name])
        return operator - operator.mean()

    moved = displacements[: model.lpt_order] if model.line_of_sight else []
    of_moved = distortions[: len(moved)] + [psi.distortion(lattice) for psi in moved[len(distortions) :]]
    return displacements[: model.lpt_order], [weight(name).ravel() for name in model.fields], of_moved


def _volumes(distortions: list[Tensor], alpha: Any) -> jax.Array:
    total = [[sum(alpha**n * m[i][j] for n, m in enumerate(distortions, 1)) for j in range(3)] for i in range(3)]
    return jacobian(total).ravel()


def _carried(
    orders: list[list[jax.Array]], alpha: Any, shift: Any, weights: jax.Array, box: float, model: ForwardModel
) -> Any:
    """O(k) = mean over q of O(q) exp(-i k.(q + sum_n alpha^n psi_n(q) + shift)), for each column O of `weights`."""
    grids, modes = model.grids(box), model.modes(box)
    if model.gravity == "linear":
        return take(to_fourier(weights.T.reshape(-1, *grids.particles.shape)), modes).at[0].multiply(alpha)
    total: Any = [sum(alpha ** (n + 1) * psi[axis] for n, psi in enumerate(orders)) for axis in range(3)]
    if model.gravity == "pm":
        total = stepped_displacement(orders, alpha, grids.particles, model.steps)
    if model.axis is not None:
        total[model.axis] += shift
    cells = displaced_lattice(total, grids.particles, grids.mesh)
    return particle_modes(cells, weights, grids.mesh, model.window, modes, of_lattice=True)


@functools.partial(jax.jit, static_argnames=("box", "model"))
def lagrangian_fields(
    spectrum: jax.Array, box: float, model: ForwardModel, potential: jax.Array | None = None
) -> LagrangianFields:
    """Solve LPT and build the operators, from the linear spectrum at the tracers' redshift on any grid."""
    displacements, weights, distortions = _solved(spectrum, potential, box, model)
    components = [psi.components(model.grids(box).particles) for psi in displacements]
    return jax.tree.map(evenly_split, LagrangianFields(components, jnp.stack(weights, 1), distortions))


@functools.partial(jax.jit, static_argnames=("box", "model"))
def advect(fields: LagrangianFields, alpha: Any, box: float, model: ForwardModel, f: Any = 0.0) -> jax.Array:
    """The modes of `model.fields` at amplitude `alpha` and growth rate `f`, each divided by alpha^(its order)."""
    n, (alpha, f) = model.grids(box).particles.n, (jnp.asarray(x, fields.weights.dtype) for x in (alpha, f))
    orders, weights, distortions = jax.tree.map(lambda part: part[: n if part.ndim == 3 else n**3], fields)
    if model.axis is None:
        return _carried(orders, alpha, None, weights, box, model).at[0].divide(alpha)
    shift, place = (
        f * sum(order * alpha**order * psi[model.axis] for order, psi in enumerate(orders, 1)),
        model.fields.index(STRETCH),
    )
    modes = _carried(orders, alpha, shift, weights.at[:, place].set(_volumes(distortions, alpha)), box, model)
    return modes.at[0].set((modes[0] - modes[place]) / alpha).at[place].divide(alpha)


def lagrangian_tracers(
    spectrum: jax.Array,
    bias: jax.Array,
    box: float,
    model: ForwardModel,
    f: Any = 0.0,
    potential: jax.Array | None = None,
) -> tuple[Any, Any]:
    """The modes of sum_O b_O O and of the matter, for the `bias` of each of `model.operators`.

    `potential` is the spectrum of phi times its coefficient. Operators with as many Laplacians are summed before they
    move, so their number costs no transforms.
    """
    (displacements, weights, distortions), lattice = (
        _solved(spectrum, potential, box, model),
        model.grids(box).particles,
    )
    modes, fields = model.modes(box), dict(zip(model.fields, weights, strict=True))
    minus_k2, factors = (table(values.astype(bias.dtype)) for values in (-(modes.k**2), model.factors(modes)))
    of_field: dict[str, Any] = {DENSITY: 0, STRETCH: 0}
    sums: dict[int, Any] = {0: fields[POTENTIAL]} if model.primordial else {}
    for operator, coefficient, factor in zip(model.operators, bias, factors, strict=True):
        if operator.field in of_field:
            of_field[operator.field] += coefficient * factor
        else:
            sums[operator.laplacians] = sums.get(operator.laplacians, 0) + coefficient * fields[operator.field]
    orders = displacements if model.gravity == "pm" else [sum(displacements[1:], displacements[0])]
    columns, shift = [weights[0], *sums.values()], None
    if model.axis is not None:
        velocity = sum((psi.scaled(n) for n, psi in enumerate(displacements[1:], 2)), displacements[0])
        columns, shift = [*columns, _volumes(distortions, 1.0)], f * velocity.components(lattice)[model.axis]
    matter, *others = _carried(
        [psi.components(lattice) for psi in orders], 1.0, shift, jnp.stack(columns, 1), box, model
    )
    stretched = (of_field[STRETCH] - of_field[DENSITY]) * others.pop() if model.line_of_sight else 0
    carried = sum(part * minus_k2**power for power, part in zip(sums, others, strict=True))
    return of_field[DENSITY] * matter + stretched + carried, matter


@checks_halo
@keeps_precision
def lagrangian_operators(
    delta_linear: Any, grid: Grid, model: ForwardModel, alpha: Any = 1.0, f: Any = None
) -> jax.Array:
    """The bias operators of alpha `delta_linear` on `model.modes(grid.box)`: shape (operators, modes).

    Row i belongs to `model.operators[i]` and is divided by alpha^order, so that its coefficient is the scaled
    one, beta = b alpha^order. A model with a line of sight needs the growth rate `f`. Differentiable in all three.
    """
    grid.require_shape(delta_linear.shape, "the linear field")
    modes = model.modes(grid.box)
    if model.basis != "lagrangian" or model.cutoff >= grid.k_nyquist:
        raise InputError(f"give a Lagrangian model whose cutoff is below the field's {grid.k_nyquist:.3g} h/Mpc.")
    if (f is None) != (model.line_of_sight is None):
        raise InputError("the growth rate f and the model's line_of_sight go together. Give both, or neither.")
    model = replace(model, primordial=False)
    fields = lagrangian_fields(to_fourier(delta_linear), grid.box, model)
    return model.templates(advect(fields, alpha, grid.box, model, 0.0 if f is None else f), modes)
