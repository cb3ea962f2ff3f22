"""A tabulated linear spectrum and its smooth part on another grid, which may reach beyond the table."""

import math
from collections.abc import Callable

import numpy as np

from urfeld.cosmology.parameters import Cosmology
from urfeld.cosmology.wiggles import smooth_template, smoother
from urfeld.interpolation.local import interpolation_matrix

_POINTS = 6


def split_on_grid(
    k_table: np.ndarray, k_grid: np.ndarray, cosmology: Cosmology, wiggles: str
) -> Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]:
    """The map from P at `k_table` to (P, P_nw) at `k_grid`, which is evenly spaced in ln k.

    The ratio to the smooth template is interpolated in log-log. Beyond the table it is the power law of its last
    octave, which follows the true tails far better than a power law of P does.
    """
    nodes, targets = np.log(k_table), np.log(k_grid)
    inside = np.clip(targets, nodes[0], nodes[-1])
    octave = np.sign(targets - inside) * math.log(2)
    reach = np.abs(targets - inside)[:, None] / math.log(2)
    edge, inner = (interpolation_matrix(nodes, at, _POINTS) for at in (inside, inside - octave))
    resample = (edge * (1 + reach) - inner * reach).tocsr()
    resample.eliminate_zeros()
    on_table, on_grid = smooth_template(k_table, cosmology), smooth_template(k_grid, cosmology)
    smooth = smoother(k_grid, cosmology, wiggles)

    def split(power: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        ratio = np.exp(resample @ np.log(power / on_table))
        return on_grid * ratio, on_grid * smooth(ratio)

    return split
