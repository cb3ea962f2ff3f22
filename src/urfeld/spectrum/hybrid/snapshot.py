"""The 15 spectra of a simulation's snapshot, from its particles' IDs and its initial field."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from urfeld.cosmology.growth import growth_factor
from urfeld.cosmology.linear import LinearPower, linear_power
from urfeld.cosmology.parameters import Cosmology
from urfeld.errors import InputError, require_choice, require_positive
from urfeld.machine import require_memory
from urfeld.measure.bins import Bins
from urfeld.measure.points import Points
from urfeld.mesh.field import MeshField
from urfeld.mesh.grid import Grid
from urfeld.mesh.interlacing import particle_modes
from urfeld.mesh.modes import ModeSet, band_means
from urfeld.spectrum.hybrid.advected import BYTES_PER_PARTICLE, carried, control_variate, cross_spectra, layout
from urfeld.spectrum.hybrid.basis import FIRST, SECOND, SMOOTHING, TERMS
from urfeld.spectrum.hybrid.zeldovich import control_spectra

_MOST_K, _OF_NYQUIST = 1.0, 0.75  # h/Mpc; and of the lattice's Nyquist frequency
_LEAST_CORRELATION, _GROWTH_TOLERANCE = 0.6, 0.1
_POWER_TOLERANCE = 0.01  # beyond four times the sample variance
_SAMPLE = 100_000  # particles whose displacements are checked


@dataclass(frozen=True, eq=False)
class BasisSpectra:
    """What `measure_basis` returns: the `terms` of `HybridEmulator.terms`, averaged over the modes of `bins`.

    `k` [h/Mpc] is the bins' mean, and `smoothing` [Mpc/h] is the radius of the weights' filter.
    """

    bins: Bins
    terms: dict[str, np.ndarray]
    smoothing: float

    @property
    def k(self) -> np.ndarray:
        return self.bins.mean_k


def _nodes(ids: np.ndarray, lattice: int | None, first_id: int | None, id_order: str) -> tuple[np.ndarray, int]:
    """Each particle's place in the lattice, counted with z fastest, and the lattice's size."""
    require_choice("id_order", id_order, ("xyz", "zyx"))
    n = lattice or round(len(ids) ** (1 / 3))
    if len(ids) != n**3 and (lattice is None or first_id is None):
        raise InputError(f"{len(ids):,} particles fill no lattice. For a random subsample, give lattice and first_id.")
    require_memory(BYTES_PER_PARTICLE * n**3, f"a lattice of {n}^3", "Use a smaller simulation, or more memory.")
    first = int(ids.min()) if first_id is None else first_id
    nodes = ids.astype(np.int64) - first
    if nodes.min() < 0 or nodes.max() >= n**3 or np.bincount(nodes).max() > 1:
        raise InputError(
            f"the IDs run from {ids.min()} to {ids.max()}, but must be different numbers from {first} to "
            f"{first + n**3 - 1}, in the order of the lattice. Check lattice and first_id."
        )
    indices = np.unravel_index(nodes, (n,) * 3)
    return nodes if id_order == "xyz" else np.ravel_multi_index(indices[::-1], (n,) * 3), n


def _require_match(positions: np.ndarray, nodes: np.ndarray, zeldovich: list[Any], lattice: Grid) -> None:
    """Refuse particles that have not moved as the initial field says."""
    chosen = slice(None, None, max(1, len(nodes) // _SAMPLE))
    origins = np.transpose(np.unravel_index(nodes[chosen], lattice.shape)) * lattice.cell
    moved = (positions[chosen] - origins + lattice.box / 2) % lattice.box - lattice.box / 2
    expected = np.transpose([np.asarray(psi).ravel()[nodes[chosen]] for psi in zeldovich])
    (own, shared), (_, of_field) = np.cov((moved - moved.mean(axis=0)).ravel(), expected.ravel())
    if not shared > _LEAST_CORRELATION * np.sqrt(own * of_field):
        raise InputError(
            "the particles have not moved as the initial field says. Check id_order, the field's axes and sign, and "
            "that the positions are in Mpc/h."
        )
    if abs(shared / of_field - 1) > _GROWTH_TOLERANCE:
        raise InputError(
            f"the particles have moved {shared / of_field:.3g} times as far as the initial field says. Check redshift "
            "and initial_redshift."
        )


def _require_power(field: MeshField, growth: float, table: LinearPower, modes: ModeSet) -> None:
    """The control variate takes the spectra to the mean of the `table`, which must therefore be the field's own."""
    ratios = abs(growth * field.modes(modes)) ** 2 * modes.box**3 / table(modes.k)
    counts, means = band_means(modes.k, [modes.k, ratios], 4)
    for count, k, ratio in zip(counts, *means, strict=True):
        if abs(ratio - 1) > _POWER_TOLERANCE + 4 / np.sqrt(count):
            raise InputError(
                f"near k = {k:.2g} h/Mpc the initial field has {ratio:.3g} times the linear spectrum at the snapshot's "
                "redshift. Check the cosmology, initial_redshift and any `power`, or pass control=False."
            )


def measure_basis(
    positions: Any,
    ids: Any,
    initial: Any,
    cosmology: Cosmology,
    *,
    box: float,
    redshift: float,
    initial_redshift: float = 0.0,
    k_max: float | None = None,
    lattice: int | None = None,
    first_id: int | None = None,
    id_order: str = "xyz",
    control: bool = True,
    power: LinearPower | None = None,
) -> BasisSpectra:
    """The hybrid model's spectra of particles at `positions` (N, 3) [Mpc/h] that started on a lattice.

    `initial` is the linear field, an array or a `MeshField`, scaled to `initial_redshift`. The particle from node
    (i, j, k) has the ID `first_id` + (i n + j) n + k, or with `id_order` "zyx" that of (k, j, i). For a random
    subsample give `first_id` and the `lattice`'s n; its shot noise is then removed. With `control`, a Zel'dovich
    control variate removes most of the sample variance. Its linear spectrum at `redshift` is CAMB's, or `power`.
    """
    positions, ids = np.asarray(positions), np.asarray(ids)
    Points(positions).require_valid()
    if ids.shape != positions.shape[:1] or ids.dtype.kind not in "iu" or not len(ids):
        raise InputError(f"the IDs have shape {ids.shape} and type {ids.dtype}. Give a whole number for each particle.")
    nodes, n = _nodes(ids, lattice, first_id, id_order)
    grid, field = Grid(box, n), initial if isinstance(initial, MeshField) else MeshField(initial, box)
    nyquist, smoothing = min(grid.k_nyquist, field.grid.k_nyquist), SMOOTHING * cosmology.h
    most = min(_MOST_K, _OF_NYQUIST * nyquist)
    require_positive("k_max", k_max := most if k_max is None else k_max)
    if not grid.k_fundamental <= k_max <= most or abs(field.box / box - 1) > 1e-4:
        raise InputError(f"give k_max from {grid.k_fundamental:.3g} to {most:.3g} h/Mpc, and one box for both inputs.")
    growth = np.divide(*growth_factor(cosmology, [redshift, initial_redshift]))
    loads, (bins, modes, mesh) = carried(np.float32(growth) * field.resized(n), grid, smoothing), layout(box, k_max)
    _require_match(positions, nodes, loads.displacement, grid)

    weights, cells = np.asarray(loads.weights)[nodes], tuple(np.float32(positions.T % box / mesh.cell))  # type: ignore
    spectra = cross_spectra(particle_modes(cells, weights, mesh, "pcs", modes), bins)
    if len(ids) < n**3:
        spectra -= (
            (1 / len(ids) - 1 / n**3) * box**3 * (weights.T.astype(float) @ weights / len(ids))[FIRST, SECOND, None]
        )
    if control:
        table, k = power or linear_power(cosmology, redshift), np.linspace(bins.low[0], bins.high[-1], 140)
        _require_power(field, growth, table, modes)
        # The share of a sphere of modes that lies within the lattice's cube.
        (mean,) = control_spectra(lambda q: table(q) * np.clip(3 * nyquist / q - 2, 0, 1), k, np.ones(1), smoothing)
        spectra += mean @ bins.averaging(k).T - control_variate(loads, 1.0, grid, k_max, smoothing)
    return BasisSpectra(bins, dict(zip(TERMS, spectra, strict=True)), smoothing)
