"""Auto and cross power spectra in a periodic box, with their multipoles and Gaussian errors."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.polynomial import legendre

from urfeld.errors import InputError, require_choice
from urfeld.measure.bins import Bins
from urfeld.measure.covariance import gaussian_covariance
from urfeld.measure.density import Density, as_source, density_of, require_room
from urfeld.measure.points import PointStream
from urfeld.mesh.grid import Grid
from urfeld.mesh.shells import shell_sums

ORDERS = (0, 2, 4)
_FROM_POWERS_OF_MU = np.array([[1, 0, 0], [-5 / 2, 15 / 2, 0], [27 / 8, -270 / 8, 315 / 8]])  # (2l + 1) L_l


@dataclass(frozen=True, eq=False)
class PowerSpectrum:
    """`power` [(Mpc/h)^3] and its Gaussian error `sigma`, at the mean `k` [h/Mpc] of the `modes` in each of `bins`.

    `modes` counts k and -k. `shot_noise` is in `power` unless it was `subtracted`; it is 0 for a mesh and for a cross
    spectrum, whose two auto spectra are its `autos`. With a `line_of_sight`, `multipoles` and `sigmas` have the
    orders 0, 2 and 4.
    """

    bins: Bins
    multipoles: dict[int, np.ndarray]
    sigmas: dict[int, np.ndarray]
    shot_noise: float
    subtracted: bool
    count: int | None
    line_of_sight: str | None
    autos: tuple[PowerSpectrum, ...] = field(default=(), repr=False)

    @property
    def k(self) -> np.ndarray:
        return self.bins.mean_k

    @property
    def modes(self) -> np.ndarray:
        return self.bins.modes.astype(np.int64)

    @property
    def power(self) -> np.ndarray:
        return self.multipoles[0]

    @property
    def sigma(self) -> np.ndarray:
        return self.sigmas[0]


def bins_on(grid: Grid, edges: Any = None) -> Bins:
    """Between `edges` [h/Mpc], without the empty ones; by default, every whole bin of one fundamental."""
    if edges is None:
        return Bins.even(grid.box, grid.n // 2 - 1)
    edges = np.asarray(edges, float)
    if edges.ndim != 1 or len(edges) < 2 or not (edges[0] >= 0 and np.all(np.diff(edges) > 0)):
        raise InputError("the bins' edges must be two or more increasing values of k, from 0 up.")
    if edges[-1] > grid.k_nyquist * (1 + 1e-6):
        raise InputError(
            f"the bins reach {edges[-1]:g} h/Mpc, beyond the mesh's Nyquist frequency, {grid.k_nyquist:g}. End them "
            "sooner, or use a finer mesh."
        )
    bins = Bins(grid.box, edges[:-1], np.minimum(edges[1:], grid.k_nyquist))
    if not bins.modes.any():
        raise InputError(f"no bin holds a mode. The lowest has k = {grid.k_fundamental:g} h/Mpc.")
    return bins.subset(bins.modes > 0)


def _errors(name: str, totals: dict[str, np.ndarray], modes: np.ndarray) -> np.ndarray:
    """sigma_l^2 = (2l + 1)^2 times the mean over mu of L_l^2 Var P(k, mu). `totals` has multipoles (orders, bins)."""
    orders, (mu, weights) = np.array(ORDERS[: len(totals[name])]), legendre.leggauss(9)
    shapes = legendre.legvander(mu, 4)[:, orders]
    along_mu = {key: (shapes @ multipoles).ravel() for key, multipoles in totals.items()}
    variance = gaussian_covariance([name], along_mu, np.tile(modes, len(mu))).reshape(len(mu), -1)
    return (2 * orders[:, None] + 1) * np.sqrt(np.abs(shapes.T**2 * weights / 2 @ variance))


def power_of(densities: list[Density], n: int, bins: Bins, line_of_sight: str | None, subtract: bool) -> PowerSpectrum:
    """The spectrum of one density, or the cross spectrum of two."""
    volume, axis = bins.box**3, None if line_of_sight is None else "xyz".index(line_of_sight)
    pairs = {"aa": (0, 0)} | ({"bb": (1, 1), "ab": (0, 1)} if len(densities) == 2 else {})
    noise = {name: densities[a].shot_noise * (a == b) for name, (a, b) in pairs.items()}
    # From each mode, since on a lattice a constant has a hexadecapole too.
    products = [(a, b, subtract * noise[name] / volume) for name, (a, b) in pairs.items()]
    sums = shell_sums([density.planes for density in densities], n, products, bins.shell_ranges, axis)
    found = dict(
        zip(pairs, (volume * _FROM_POWERS_OF_MU @ sums / bins.modes)[:, : 1 if axis is None else 3], strict=True)
    )
    totals = {name: values + subtract * noise[name] * np.eye(len(values), 1) for name, values in found.items()}

    def spectrum(name: str, count: int | None, *autos: PowerSpectrum) -> PowerSpectrum:
        values, errors = (
            dict(zip(ORDERS, rows, strict=False)) for rows in (found[name], _errors(name, totals, bins.modes))
        )
        return PowerSpectrum(bins, values, errors, noise[name], subtract, count, line_of_sight, autos)

    autos = [spectrum(name, density.count) for name, density in zip(("aa", "bb"), densities, strict=False)]
    return spectrum("ab", None, *autos) if len(autos) == 2 else autos[0]


def measure_power(
    positions: Any,
    grid: Grid,
    window: str = "pcs",
    interlace: bool = True,
    *,
    weights: Any = None,
    cross: Any = None,
    edges: Any = None,
    line_of_sight: str | None = None,
    subtract_shot_noise: bool = False,
) -> PowerSpectrum:
    """The power spectrum of `positions` (N, 3) [Mpc/h], a mesh, a `Catalogue`, a `PointStream` or a `MeshField`.

    Points are assigned to `grid` with the `window` "ngp", "cic", "tsc" or "pcs", which is then divided out. `cross`
    is a second source of any of these kinds. The bins are one fundamental wide and centred on its multiples, up to
    the Nyquist frequency, or lie between `edges` [h/Mpc]. A `line_of_sight`, "x", "y" or "z", adds the multipoles.

    P = box^3 <|delta(k)|^2> [(Mpc/h)^3] over each bin's modes, with delta(k) = n^-3 sum_x delta(x) exp(-i k x).
    """
    sources = [as_source(positions, grid, weights), *([] if cross is None else [as_source(cross, grid)])]
    shifted = {axis for source in sources if (axis := getattr(source, "line_of_sight", None))}
    if len(axes := shifted | {line_of_sight} - {None}) > 1:
        raise InputError(f"the lines of sight differ: {', '.join(sorted(map(str, axes)))}. Use one.")
    if (line_of_sight := next(iter(axes), None)) is not None:
        require_choice("line of sight", line_of_sight, "xyz")
    require_room(sources, grid, interlace)
    bins = bins_on(grid, edges)
    sources = [source.checked() if isinstance(source, PointStream) else source for source in sources]
    densities = [density_of(source, grid, window, interlace) for source in sources]
    return power_of(densities, grid.n, bins, line_of_sight, subtract_shot_noise)
