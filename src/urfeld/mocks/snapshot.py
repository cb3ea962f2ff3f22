"""What is kept of an N-body run at one redshift: its matter field and its halos."""

import numpy as np

from urfeld.cosmology.parameters import Cosmology
from urfeld.measure.catalogue import CRITICAL_DENSITY
from urfeld.measure.density import as_source, density_of
from urfeld.mesh.grid import Grid
from urfeld.mesh.shells import field_of


def particle_mass(grid: Grid, cosmology: Cosmology) -> float:
    """Msun/h. The particles are cold dark matter and baryons."""
    return CRITICAL_DENSITY * cosmology.Omega_cb * grid.cell**3


def matter_field(positions: np.ndarray, lattice: Grid, n: int) -> np.ndarray:
    """The density contrast on n^3 nodes, with no window left in it.

    It is assigned to a multiple of the particles' lattice, since any other mesh beats against it.
    """
    mesh = Grid(lattice.box, lattice.n * -(-3 * n // (2 * lattice.n)))
    return field_of(density_of(as_source(positions, mesh), mesh, "pcs", True).planes, mesh.n, n)
