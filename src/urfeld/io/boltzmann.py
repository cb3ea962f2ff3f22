"""Linear spectra, as CAMB and CLASS or a user write them."""

from pathlib import Path

import numpy as np

from urfeld.cosmology.linear import LinearPower, with_primordial_amplitude
from urfeld.cosmology.parameters import Cosmology
from urfeld.errors import InputError
from urfeld.io.files import reading
from urfeld.io.spectra import class_redshift, is_transfer
from urfeld.io.text import TextTable, read_text

_LEAST_RANGE = (0.01, 1.0)  # h/Mpc; sigma8 then rests on the table, not on its extrapolation
_WITHOUT_NEUTRINOS = 7  # the place of "no_nu" in CAMB's transfer table


def _from_transfer(table: TextTable, cosmology: Cosmology | None) -> LinearPower:
    """CAMB's columns are delta / k^2 with k in 1/Mpc, for a unit curvature perturbation."""
    if cosmology is None:
        raise InputError("it holds CAMB's transfer functions. They need a cosmology with h, n_s and A_s or sigma8.")
    k, transfer = table.columns([0, min(_WITHOUT_NEUTRINOS, table.width - 1)])
    h, amplitude = cosmology.h, with_primordial_amplitude(cosmology).A_s
    return LinearPower(k, 2 * np.pi**2 * amplitude * (k * h / 0.05) ** (cosmology.n_s - 1) * k * h**4 * transfer**2)  # type: ignore[operator]


def stated_redshift(path: Path) -> float | None:
    with reading(path):
        return class_redshift(read_text(path))


def read_linear_power(path: str | Path, cosmology: Cosmology | None = None) -> LinearPower:
    """A text table of k [h/Mpc] and the linear P(k) [(Mpc/h)^3]: the columns so named, or the first two.

    With a `cosmology` it may be CAMB's transfer table, which gives the spectrum of cold dark matter and baryons.
    """
    with reading(Path(path)):
        table = read_text(Path(path))
        class_redshift(table)
        initials = ([name[:1].lower() for name in names] for names in table.headers())
        named = ([row.index("k"), row.index("p")] for row in initials if row.count("k") == row.count("p") == 1)
        k, values = table.columns(next(named, [0, 1]))
        power = _from_transfer(table, cosmology) if is_transfer(table) else LinearPower(k, values)
        if power.k[0] > _LEAST_RANGE[0] or power.k[-1] < _LEAST_RANGE[1]:
            raise InputError(
                f"it covers {power.k[0]:.3g} <= k <= {power.k[-1]:.3g} h/Mpc. If it is truncated, copy it again; "
                f"it must reach from {_LEAST_RANGE[0]:g} to {_LEAST_RANGE[1]:g} at least."
            )
    return power
