"""Tabulated spectra."""

import re
from pathlib import Path

import numpy as np

from urfeld.cosmology.linear import LinearPower
from urfeld.errors import InputError, require_choice
from urfeld.io.files import format_of, open_npy, reading
from urfeld.io.tables import Columns, Table, column_key, column_place, open_table
from urfeld.io.text import read_text

_LEAST_RANGE = (0.01, 1.0)  # h/Mpc; sigma8 then rests on the table, not on its extrapolation
_ROLES = ("k", "P", "sigma", "k_low", "k_high")
_K_NAMES = ("k", "kmean", "kavg", "keff", "kcen", "kcenter", "kcentre", "kmid", "kh")
_P_NAMES = ("p", "pk", "power", "pofk", "p0")
_OTHER_NAMES = ("sigma", "error", "err", "modes", "nmodes", "nk", "pgg", "pgm", "pmm", "pkgg", "pkgm", "pkmm")
_WITHOUT_H = re.compile(r"[\[(][^h]*mpc[^h]*[\])]$", re.IGNORECASE)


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


def _place_of(table: Table, role: str, spectrum: str, taken: list[int]) -> int:
    """The one column with a usual name for `role`; without names, the first that is not taken."""
    keys = [column_key(name) for name in table.names]
    usual = [("k",), _K_NAMES] if role == "k" else [(f"p{spectrum}", f"pk{spectrum}"), _P_NAMES]
    for names in usual:
        if len(places := [place for place, key in enumerate(keys) if key in names]) == 1:
            return places[0]
    free = [place for place in range(len(keys)) if place not in taken]
    if free and (not any(keys) or (len(keys) == 2 and keys[free[0]] not in _OTHER_NAMES)):
        return free[0]
    found = ", ".join(table.names) if any(keys) else "too few columns"
    raise InputError(f"no single column holds {role}; it has {found}. Name it, as in columns = {{ k = 0, P = 1 }}.")


def read_spectrum(path: str | Path, columns: Columns | None = None, spectrum: str = "gg") -> dict[str, np.ndarray]:
    """The columns "k" [h/Mpc] and "P" [(Mpc/h)^3] of a table in text, npy or HDF5.

    `columns` maps those, and "sigma", "k_low" and "k_high" if wanted, to names or to places counted from 0. k and P
    are otherwise found by their names, or are the first two columns. `spectrum` picks among P_gg, P_gm and P_mm.
    """
    path, columns = Path(path), columns or {}
    for role in columns:
        require_choice("entry of `columns`", role, _ROLES)
    with reading(path), open_table(path, None, (*_K_NAMES, *_P_NAMES, *_OTHER_NAMES, *columns.values())) as table:
        places = {role: column_place(table, column) for role, column in columns.items()}
        for role in ("k", "P"):
            places[role] = places[role] if role in places else _place_of(table, role, spectrum, [*places.values()])
            if _WITHOUT_H.search(table.names[places[role]]):
                raise InputError(f"its column {table.names[places[role]]} has no h. Convert to h/Mpc and (Mpc/h)^3.")
        if len(set(places.values())) < len(places):
            raise InputError(f"two of {', '.join(places)} are read from one column. Give each its own in `columns`.")
        loaded = table.load(list(places.values()))
        if any(column.dtype.kind not in "fiu" for column in loaded):
            raise InputError("its columns are not real numbers. Save k and P as plain floats.")
        values = {role: column.astype(float) for role, column in zip(places, loaded, strict=True)}
        power = values["P"][np.isfinite(values["P"])]
        guessed = "P" not in columns and not any(table.names) and len(table.names) > 2
        if guessed and len(power) > 4 and np.mean(np.diff(power) > 0) > 0.8:
            raise InputError(
                "its columns have no names, and the second rises as k or a count of modes does. Say which is which, "
                "as in columns = { k = 0, P = 2 }."
            )
    return values


def read_covariance(path: str | Path) -> np.ndarray:
    """A square matrix from npy or text."""
    with reading(path := Path(path)):
        if format_of(path) == "npy":
            matrix = open_npy(path)
        else:
            table = read_text(path)
            matrix = np.array(table.columns(list(range(table.width)))).T
        if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or matrix.dtype.kind not in "fiu":
            raise InputError(f"the covariance has shape {matrix.shape}. Save a square matrix of real numbers alone.")
    return matrix
