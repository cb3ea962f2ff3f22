"""Checks that the initial field, the tracers and a matter field belong together."""

import itertools
import math
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize

from urfeld.errors import InputError
from urfeld.measure.catalogue import Catalogue
from urfeld.mesh.field import MeshField
from urfeld.mesh.grid import fft_friendly
from urfeld.mesh.modes import ModeSet
from urfeld.mesh.spectra import field_from_values

_SEARCH_REACH = 24  # fundamental modes; enough to tell any match from chance
_SIGNIFICANT = 5.0  # sigmas, for the orientation as given
_SIGNIFICANT_IN_SEARCH = 7.0  # sigmas, for the best of 48 orientations at every offset
_CLEAR_CHI2 = 40.0  # for three components: 1e-8 by chance
_LEAST_GROWTH_RATE = 0.1
_HARMLESS_PHASE = 0.03  # k_max |shift|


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
    return [
        "".join(map(str.__add__, sign, order, strict=True)) for sign in signs for order in itertools.permutations("xyz")
    ]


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
    return float(np.mean(cross * np.exp(1j * (shift @ modes.vectors))).real), axes, shift * (chi2 > _CLEAR_CHI2)


def require_same_box(first: Catalogue | MeshField, second: MeshField) -> None:
    if not math.isclose(first.box, second.box, rel_tol=1e-6):
        raise InputError(
            f"{first.name} has a box of {first.box:g} Mpc/h and {second.name} of {second.box:g}; they must agree."
        )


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
            "same seed) and the same box, and that there are enough tracers (widen a sparse mass bin)."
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
    if chi2 > _CLEAR_CHI2 and np.linalg.norm(shift) * modes.k_max > _HARMLESS_PHASE:
        raise InputError(
            f"{field.name} is shifted against {name} by {np.linalg.norm(shift):.2f} Mpc/h ({chi2**0.5:.0f} sigma). "
            f"If the box size is right, set {_shift_setting(shift + field.shift, section)}; values that belong to "
            f"cell centres need {field.grid.cell / 2:.4g} along each axis."
        )
    return shift


def require_line_of_sight(
    residual: np.ndarray, density: np.ndarray, variance: np.ndarray, modes: ModeSet, name: str, stated: str | None
) -> None:
    """Refuse tracers whose `residual` holds the f mu^2 delta of redshift space along an axis that is not `stated`."""
    templates = ((modes.vectors / modes.k) ** 2 - 1 / 3) * density
    scores = (templates.conj() * residual).real / variance
    rates = scores.sum(axis=1) / (abs(templates) ** 2 / variance).sum(axis=1)
    axis = np.argmax(np.where([letter == stated for letter in "xyz"], -np.inf, rates))
    if rates[axis] > _LEAST_GROWTH_RATE and scores[axis].sum() ** 2 > _CLEAR_CHI2 * np.sum(scores[axis] ** 2):
        if stated:
            raise InputError(
                f"{name}: the clustering is not that of redshift space along {stated}. Check line_of_sight. To shift "
                "real-space positions by their velocities, set tracers.redshift_space = true; or free f."
            )
        raise InputError(
            f"{name}: the clustering is stronger along {'xyz'[axis]}, as in redshift space. Set "
            f'tracers.line_of_sight = "{"xyz"[axis]}", or supply real-space positions.'
        )


def require_same_amplitude(matter: np.ndarray, linear: np.ndarray, modes: ModeSet, names: tuple[str, str]) -> None:
    """Refuse an evolved field that does not tend to the `linear` one on the largest scales."""
    slope, sigma = large_scale_slope(matter, linear, modes)
    if abs(slope - 1) > 0.05 + 5 * sigma:
        raise InputError(
            f"{names[0]} is {slope:.2f} times {names[1]} grown to the tracers' redshift, on scales where they must "
            "agree. Supply the matter at the tracers' redshift, and the initial field that it grew from, unscaled."
        )


def large_scale_slope(data: np.ndarray, reference: np.ndarray, modes: ModeSet) -> tuple[float, float]:
    """The regression of `data` on `reference` below 0.05 h/Mpc (on 40 modes at least), and its error."""
    count = max(int(np.searchsorted(modes.k, 0.05)), 40)
    data, reference = data[:count], reference[:count]
    norm = np.linalg.norm(reference)
    slope = np.vdot(reference, data).real / norm**2
    return float(slope), float(np.linalg.norm(data - slope * reference) / norm / np.sqrt(2 * len(data)))
