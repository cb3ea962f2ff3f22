"""Checks that the initial field, the cosmology and the tracers belong together."""

import itertools
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize

from urfeld.cosmology.linear import LinearPower
from urfeld.errors import InputError
from urfeld.mesh.field import MeshField
from urfeld.mesh.fourier import field_from_values
from urfeld.mesh.grid import fft_friendly
from urfeld.mesh.modes import ModeSet

_SEARCH_REACH = 24  # fundamental modes; enough to tell any match from chance
_SIGNIFICANT = 5.0  # sigmas, for the orientation as given
_SIGNIFICANT_IN_SEARCH = 7.0  # sigmas, for the best of 48 orientations at every offset
_SHIFT_CHI2 = 40.0  # for three components: 1e-8 by chance
_HARMLESS_PHASE = 0.03  # k_max |shift|


@dataclass(frozen=True)
class Amplitude:
    """The rms of the initial field over the cosmology's: as `measured`, and as `adopted` for sigma8."""

    measured: float
    measured_sigma: float
    shape_agrees: bool

    @property
    def is_rescaled(self) -> bool:
        """Whether sample variance, and 0.5 % between Boltzmann codes, cannot explain it."""
        return abs(self.measured - 1) > 4 * self.measured_sigma + 0.005

    @property
    def adopted(self) -> float:
        return self.measured if self.is_rescaled else 1.0


def measure_amplitude(linear: np.ndarray, modes: ModeSet, power: LinearPower, name: str) -> Amplitude:
    """Compare the modes of the initial field with `power`, and refuse one that cannot be a linear density."""
    ratios = abs(linear) ** 2 * modes.box**3 / power(modes.k)
    mean = float(ratios.mean())
    held = np.flatnonzero(ratios > 1e-6 * mean)
    if not len(held) or modes.size - held[-1] > 3:
        raise InputError(
            f"{name} holds no power above k = {modes.k[held[-1]] if len(held) else 0:.3g} h/Mpc, which is below "
            f"the cutoff {modes.k_max:g}. Lower the cutoff, or supply the unfiltered field."
        )
    bands = [
        band for band in np.split(ratios, np.searchsorted(modes.k, modes.k_max * np.arange(1, 5) / 5)) if len(band)
    ]
    tilt = max(abs(np.log(band.mean() / mean)) - 5 / np.sqrt(len(band)) for band in bands)
    amplitude = Amplitude(mean**0.5, 0.5 * (mean / modes.size) ** 0.5, tilt < 0.05)
    if tilt > 0.25:
        raise InputError(
            f"the power of {name} has another shape than the cosmology's linear spectrum: their ratio goes from "
            f"{bands[0].mean():.3g} at low k to {bands[-1].mean():.3g} at the cutoff. Supply the linear density "
            "(not white noise, a potential or a smoothed field), and check the box size and the cosmology."
        )
    if not 1 / 3 < amplitude.measured < 3:
        raise InputError(
            f"{name} has {amplitude.measured:.3g} times the amplitude of the cosmology's linear density. If it is "
            "scaled to another time than z = 0, give that as initial.redshift; otherwise check its normalisation."
        )
    return amplitude


def _best_shift(cross: np.ndarray, modes: ModeSet, start: np.ndarray) -> tuple[np.ndarray, float]:
    """The s near `start` that maximises sum Re(cross exp(i k.s)), and its chi^2 against no shift.

    With cross = data reference*, the data are the reference moved by s. The errors come from the modes' scatter.
    """
    k, cross = modes.vectors / modes.k_max, cross / abs(cross).sum()

    def cost(phase: np.ndarray) -> tuple[float, np.ndarray]:
        moved = cross * np.exp(1j * (phase @ k))
        return -moved.real.sum(), k @ moved.imag

    phase = minimize(cost, start * modes.k_max, jac=True, method="BFGS").x
    moved = cross * np.exp(1j * (phase @ k))
    pull = (k * moved.real) @ k.T @ phase
    return phase / modes.k_max, float(pull @ np.linalg.pinv((k * moved.imag**2) @ k.T) @ pull)


def _shift_setting(shift: np.ndarray, section: str) -> str:
    return f"{section}.shift = [{', '.join(f'{round(value, 2) + 0:g}' for value in shift.tolist())}]"


def _orientations() -> list[str]:
    signs = list(itertools.product(("", "-"), repeat=3))
    return ["".join(map(str.__add__, sign, order)) for sign in signs for order in itertools.permutations("xyz")]


def _whitened(values: np.ndarray, modes: ModeSet) -> np.ndarray:
    values = values[: modes.size]
    shell_power = np.add.reduceat(abs(values) ** 2, modes.shell_starts) / modes.shell_sizes
    return values / np.repeat(np.sqrt(np.maximum(shell_power, 1e-300)), modes.shell_sizes)


def _search(data: np.ndarray, field: MeshField, modes: ModeSet) -> tuple[float, str, np.ndarray]:
    """The highest correlation of whitened `data` with `field`, and the axes and the shift that give it."""
    n = fft_friendly(3 * modes.reach)
    stored = _whitened(replace(field, axes="xyz", shift=(0.0, 0.0, 0.0)).modes(modes), modes)
    coarse = MeshField(field_from_values(stored, modes, n), modes.box)
    peaks = []
    for axes in _orientations():
        cross = data * replace(coarse, axes=axes).modes(modes).conj()
        by_offset = field_from_values(cross, modes, n) / (2 * modes.size)
        peaks.append((by_offset.max(), axes, cross, np.unravel_index(by_offset.argmax(), by_offset.shape)))
    _, axes, cross, node = max(peaks, key=lambda entry: entry[0])
    shift, chi2 = _best_shift(cross, modes, ((np.array(node) + n // 2) % n - n // 2) * coarse.grid.cell)
    return float(np.mean(cross * np.exp(1j * (shift @ modes.vectors))).real), axes, shift * (chi2 > _SHIFT_CHI2)


def require_correlation(
    data: np.ndarray, name: str, reference: np.ndarray, field: MeshField, modes: ModeSet, section: str = "initial"
) -> float:
    """The correlation coefficient of two fields on large scales. If there is none, say what would give one.

    `data` is called `name`. `reference` holds the modes of `field`, which is configured in `section`.
    """
    low = ModeSet(modes.box, min(modes.k_max, _SEARCH_REACH * 2 * np.pi / modes.box))
    data, chance = _whitened(data, low), 1 / np.sqrt(2 * low.size)  # the rms of r between unrelated fields
    r = float(np.mean(data * _whitened(reference, low).conj()).real)
    if r > max(0.4, _SIGNIFICANT * chance):
        return r
    start = f"{field.name} does not correlate with {name} (r = {r:.2f} for k < {low.k_max:.2g} h/Mpc)"
    if r < -max(0.4, _SIGNIFICANT * chance):
        raise InputError(f"{start}: its sign is reversed. Supply the density contrast of this run, not of its pair.")
    peak, axes, shift = _search(data, field, low)
    if r > _SIGNIFICANT * chance and r > 0.8 * peak:
        return r  # sparse tracers, but in place
    if peak < _SIGNIFICANT_IN_SEARCH * chance:
        raise InputError(
            f"{start}, in any order of its axes or at any offset. Check that both come from the same run (the "
            "same seed) and the same box, and that there are enough tracers."
        )
    swapped = axes != field.axes
    remedies = [f'{section}.axes = "{axes}"'] * swapped
    remedies += [_shift_setting(shift, section)] * (not swapped or not np.array_equal(shift, field.shift))
    cause = f"read with its axes in the order {axes}" if swapped else "shifted"
    raise InputError(f"{start}, but it does when {cause} (r = {peak:.2f}). Set {' and '.join(remedies)}.")


def require_alignment(
    data: np.ndarray, name: str, reference: np.ndarray, field: MeshField, modes: ModeSet, section: str = "initial"
) -> np.ndarray:
    """The offset [Mpc/h] of `data` from the `reference` that `field` predicts. One that matters is refused."""
    shift, chi2 = _best_shift(data * reference.conj(), modes, np.zeros(3))
    if chi2 > _SHIFT_CHI2 and np.linalg.norm(shift) * modes.k_max > _HARMLESS_PHASE:
        raise InputError(
            f"{field.name} is shifted against {name} by {np.linalg.norm(shift):.2f} Mpc/h ({chi2**0.5:.0f} sigma). "
            f"If the box size is right, set {_shift_setting(shift + field.shift, section)}; values that belong to "
            f"cell centres need {field.grid.cell / 2:.4g} along each axis."
        )
    return shift
