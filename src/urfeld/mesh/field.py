"""A stored field, with what is needed to interpret it."""

import math
from dataclasses import dataclass

import numpy as np

from urfeld.errors import InputError
from urfeld.mesh.grid import Grid
from urfeld.mesh.modes import ModeSet
from urfeld.mesh.spectra import cropped_spectrum, field_from_half_complex, padded_spectrum, take, wave_indices
from urfeld.mesh.windows import support_of, window_transform


@dataclass(frozen=True, eq=False)
class MeshField:
    """A density on an (n, n, n) grid, in a periodic box of side `box` [Mpc/h].

    `values` is a contrast (mean 0), or a density in any unit (such as 1 + contrast), which is divided by its
    mean. `window` names the assignment window that is still in the values. `axes` is where the array's
    axes point, such as "zyx" or "x-yz" (y mirrored), and `shift` is the position of element [0, 0, 0] in Mpc/h.
    `name` stands for the field in messages, and `redshift` is the one that its file states.
    """

    values: np.ndarray
    box: float
    window: str | None = None
    axes: str = "xyz"
    shift: tuple[float, float, float] = (0.0, 0.0, 0.0)
    name: str = "the field"
    redshift: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "values", np.asanyarray(self.values))
        shape, dtype = self.values.shape, self.values.dtype
        if len(shape) != 3 or len(set(shape)) != 1 or shape[0] % 2 or not shape[0] or dtype.kind not in "fiu":
            raise InputError(
                f"{self.name} holds {dtype} values of shape {shape}; "
                "give real numbers on a cubic grid (n, n, n) with n even."
            )
        if self.window is not None:
            support_of(self.window)
        self._oriented()

    @property
    def grid(self) -> Grid:
        return Grid(self.box, len(self.values))

    def _oriented(self) -> tuple[np.ndarray, np.ndarray]:
        """A view of the values with axes (x, y, z), and the position of its first element."""
        letters = self.axes.lower().replace(",", "").replace(" ", "")
        names = letters.replace("-", "")
        mirrored = np.array([f"-{name}" in letters for name in "xyz"])
        if sorted(names) != list("xyz") or mirrored.sum() != letters.count("-"):
            raise InputError(
                f"'{self.axes}' is not an order of axes; write x, y and z once each, as in 'zyx' or 'x-yz'."
            )
        values = self.values.transpose([names.index(name) for name in "xyz"])
        # A flip moves element 0 to -1, which is one cell short of where a mirror leaves it.
        return np.flip(values, tuple(np.flatnonzero(mirrored).tolist())), self.shift + self.grid.cell * mirrored

    def require_modes(self, k_max: float) -> None:
        if ModeSet(self.box, k_max).reach >= self.grid.n // 2:
            raise InputError(
                f"{self.name} ({self.grid.n}^3 cells) holds only k < {self.grid.k_nyquist:.3g} h/Mpc, but a cutoff "
                f"of {k_max:g} was asked for. Lower the cutoff, or supply a finer field."
            )

    def _is_density(self, mean: float, spread: float) -> bool:
        """A density is nowhere negative, unless it is band-limited. A contrast's mean is far below its fluctuations."""
        if mean > 0.3 * spread or abs(mean - 1) < 0.01 or (mean > 0 and self.values.min() >= 0):
            return True
        if mean > 0.05 * spread:
            raise InputError(
                f"{self.name} has negative values and the mean {mean:.3g}, so it may be a contrast or a density. "
                "Save a contrast with mean 0, or 1 + contrast."
            )
        return False

    def spectrum(self, n: int) -> np.ndarray:
        """The contrast's spectrum on a grid of at most `n`, with the window and the shift taken out."""
        n, (values, origin) = min(n, self.grid.n), self._oriented()
        with np.errstate(invalid="ignore"):
            spectrum = cropped_spectrum(values, n)
        mean = spectrum[0, 0, 0].real
        if not math.isfinite(mean):
            raise InputError(f"{self.name} holds NaN or infinite values; write it again with finite numbers.")
        spectrum[0, 0, 0] = 0
        if self._is_density(mean, float(np.linalg.norm(spectrum))):
            spectrum /= mean
        for index, shift in zip(wave_indices(n), origin, strict=True):
            window = window_transform(index, self.grid.n, self.window) if self.window else 1
            spectrum *= np.exp(-1j * self.grid.k_fundamental * index * shift) / window
        return spectrum

    def resized(self, n: int) -> np.ndarray:
        """The contrast in float32 on n^3 nodes, with the modes that both grids hold."""
        return field_from_half_complex(padded_spectrum(self.spectrum(n).astype(np.complex64), n))

    def modes(self, modes: ModeSet) -> np.ndarray:
        """The contrast on `modes`."""
        self.require_modes(modes.k_max)
        return take(self.spectrum(2 * modes.reach + 2), modes)
