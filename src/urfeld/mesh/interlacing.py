"""The Fourier modes of a set of particles, nearly free of aliasing."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from urfeld.mesh.filters import deconvolve_spectrum
from urfeld.mesh.fourier import to_fourier
from urfeld.mesh.grid import Grid
from urfeld.mesh.modes import ModeSet
from urfeld.mesh.particles import Cells, assign_cells
from urfeld.mesh.resident import table
from urfeld.mesh.spectra import take

# Two meshes half a cell apart along the diagonal cancel every alias whose indices have an odd sum. For
# particles near a lattice on the nodes, the extra eighth puts the next alias out of phase with the signal.
_INTERLACED = (1 / 8, 5 / 8)


@functools.partial(jax.jit, static_argnames=("grid", "window", "modes", "interlace", "of_lattice"))
def particle_modes(
    cells: Cells,
    weights: jax.Array | None,
    grid: Grid,
    window: str,
    modes: ModeSet,
    interlace: bool = True,
    of_lattice: bool = False,
) -> jax.Array:
    """The mean over particles of weight exp(-i k.x), by way of `grid`: shape (channels, modes)."""
    offsets = _INTERLACED if interlace else (0.0,)
    turns = modes.indices.sum(axis=0) / grid.n
    phases = np.exp(2j * np.pi * np.outer(offsets, turns)) * grid.n**3 / len(cells[0]) / len(offsets)

    def on_one_mesh(offset_and_phase: tuple[jax.Array, jax.Array]) -> jax.Array:
        offset, phase = offset_and_phase
        fields = assign_cells(tuple(axis + offset for axis in cells), weights, grid, window, of_lattice)
        return take(deconvolve_spectrum(to_fourier(fields), grid, window), modes) * phase

    real = cells[0].dtype
    steps = jnp.asarray(offsets, real), table(phases.astype(np.result_type(real, np.complex64)))
    return jax.lax.map(on_one_mesh, steps).sum(axis=0)  # one mesh in memory at a time
