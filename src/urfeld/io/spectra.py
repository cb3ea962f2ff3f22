"""Tabulated spectra."""

from pathlib import Path

from urfeld.cosmology.linear import LinearPower
from urfeld.errors import InputError
from urfeld.io.files import reading
from urfeld.io.text import read_text

_LEAST_RANGE = (0.01, 1.0)  # h/Mpc; sigma8 then rests on the table, not on its extrapolation


def read_linear_power(path: str | Path) -> LinearPower:
    """A text table of k [h/Mpc] and the linear P(k) [(Mpc/h)^3]: the columns so named, or the first two."""
    with reading(Path(path)):
        table = read_text(Path(path))
        initials = ([name[:1].lower() for name in names] for names in table.headers())
        named = ([row.index("k"), row.index("p")] for row in initials if row.count("k") == row.count("p") == 1)
        k, values = table.columns(next(named, [0, 1]))
        power = LinearPower(k, values)
        if power.k[0] > _LEAST_RANGE[0] or power.k[-1] < _LEAST_RANGE[1]:
            raise InputError(
                f"it covers {power.k[0]:.3g} <= k <= {power.k[-1]:.3g} h/Mpc. If it is truncated, copy it again; "
                f"it must reach from {_LEAST_RANGE[0]:g} to {_LEAST_RANGE[1]:g} at least."
            )
    return power
