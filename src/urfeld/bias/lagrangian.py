"""Lagrangian bias: operators built from the cut initial field, and carried by the particles."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from urfeld.bias.basis import DENSITY, GRADIENT_SQUARED, LAGRANGIAN_TRACES
from urfeld.bias.model import ForwardModel
from urfeld.errors import InputError
from urfeld.gravity.lpt import Tensor, solve_lpt
from urfeld.gravity.pm import stepped_displacement
from urfeld.mesh.backend import keeps_precision
from urfeld.mesh.filters import cut_spectrum
from urfeld.mesh.fourier import GRADIENT, derivatives, resize_spectrum, to_fourier
from urfeld.mesh.grid import Grid
from urfeld.mesh.interlacing import particle_modes
from urfeld.mesh.particles import displaced_lattice


class LagrangianFields(NamedTuple):
    """What does not depend on the amplitude: psi_n as [order][axis], and (particles, fields) operators."""

    displacements: list[list[jax.Array]]
    weights: jax.Array


def _trace(tensors: list[Tensor]) -> Any:
    """The trace of the product of one to three tensors."""
    first, *others = tensors
    if not others:
        return sum(first[i][i] for i in range(3))
    if len(others) == 2:
        first = [[sum(first[i][k] * others[0][k][j] for k in range(3)) for j in range(3)] for i in range(3)]
    # `first` is symmetric in every operator, so only the symmetric part of the last factor contributes.
    return sum(first[i][j] * others[-1][j][i] for i in range(3) for j in range(3))


@functools.partial(jax.jit, static_argnames=("box", "model"))
def lagrangian_fields(spectrum: jax.Array, box: float, model: ForwardModel) -> LagrangianFields:
    """Solve LPT and build the operators, from the linear spectrum at the tracers' redshift on any grid."""
    lattice = model.grids(box).particles
    cut = cut_spectrum(resize_spectrum(spectrum, lattice.n), lattice, model.cutoff, model.filter)
    displacements, distortions = solve_lpt(cut, lattice, max(model.lpt_order, model.bias_order))

    def weight(name: str) -> jax.Array:
        if name == DENSITY:
            return jnp.ones(lattice.shape, cut.real.dtype)
        if name == GRADIENT_SQUARED:
            operator: Any = sum(slope**2 for slope in derivatives(cut, lattice, GRADIENT))
        else:
            operator = math.prod(_trace([distortions[n - 1] for n in orders]) for orders in LAGRANGIAN_TRACES[name])
        return operator - operator.mean()

    return LagrangianFields(
        [psi.components(lattice) for psi in displacements[: model.lpt_order]],
        jnp.stack([weight(name).ravel() for name in model.fields], axis=1),
    )


@functools.partial(jax.jit, static_argnames=("box", "model"))
def advect(fields: LagrangianFields, alpha: Any, box: float, model: ForwardModel) -> jax.Array:
    """The modes of `model.fields` at amplitude `alpha`, each divided by alpha^(its order).

    O(k) = mean over q of O(q) exp(-i k.(q + sum_n alpha^n psi_n(q))).
    """
    grids = model.grids(box)
    alpha = jnp.asarray(alpha, fields.weights.dtype)
    total: Any = [sum(alpha ** (n + 1) * psi[axis] for n, psi in enumerate(fields.displacements)) for axis in range(3)]
    if model.gravity == "pm":
        total = stepped_displacement(fields.displacements, alpha, grids.particles, model.steps)
    cells = displaced_lattice(total, grids.particles, grids.mesh)
    modes = particle_modes(cells, fields.weights, grids.mesh, model.window, model.modes(box))
    return modes.at[0].divide(alpha)


@keeps_precision
def lagrangian_operators(delta_linear: Any, grid: Grid, model: ForwardModel, alpha: Any = 1.0) -> jax.Array:
    """The bias operators of alpha `delta_linear` on `model.modes(grid.box)`: shape (operators, modes).

    Row i belongs to `model.operators[i]` and is divided by alpha^order, so that its coefficient is the scaled
    one, beta = b alpha^order. Differentiable in the field and in `alpha`.
    """
    grid.require_shape(delta_linear.shape, "the linear field")
    modes = model.modes(grid.box)
    if model.basis != "lagrangian" or model.cutoff >= grid.k_nyquist:
        raise InputError(f"give a Lagrangian model whose cutoff is below the field's {grid.k_nyquist:.3g} h/Mpc.")
    fields = lagrangian_fields(to_fourier(delta_linear), grid.box, model)
    return model.templates(advect(fields, alpha, grid.box, model), modes)
