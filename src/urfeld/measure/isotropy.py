"""Whether a density is in redshift space: there its large-scale power goes as (1 + beta mu^2)^2 about one axis."""

import numpy as np

from urfeld.measure.density import Density
from urfeld.mesh.grid import Grid
from urfeld.mesh.modes import ModeSet, band_means
from urfeld.mesh.shells import values_on

_LINEAR_K, _MOST_REACH = 0.15, 32  # h/Mpc, and fundamentals
_SIGMAS, _LEAST_SLOPE = 5.0, 0.1


def apparent_line_of_sight(density: Density, grid: Grid) -> str | None:
    """The axis along which the power, over its mean at that |k|, clearly rises with mu^2, if there is one."""
    modes = ModeSet(grid.box, min(_LINEAR_K, grid.k_nyquist / 2, _MOST_REACH * grid.k_fundamental))
    if modes.reach < 2:
        return None
    power = abs(values_on(density.planes, grid.n, modes)) ** 2
    counts, (means,) = band_means(modes.k, [power], modes.reach)
    excess = power / np.where(means > 0, means, 1).repeat(counts) - 1
    shapes = np.array([modes.mu2(axis) - 1 / 3 for axis in range(3)])
    axis = np.argmax(shapes @ excess)
    score, scatter = shapes[axis] @ excess, np.linalg.norm(shapes[axis] * excess)
    return "xyz"[axis] if score > max(_SIGMAS * scatter, _LEAST_SLOPE * shapes[axis] @ shapes[axis]) else None
