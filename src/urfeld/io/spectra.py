"""Tabulated spectra, measured or linear, from any format that is read, in urfeld's units."""

import json
import math
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from urfeld.errors import InputError, require_choice
from urfeld.io.containers import open_container
from urfeld.io.files import format_of, open_npy, reading
from urfeld.io.finders import stated_by
from urfeld.io.tables import Columns, Table, array_table, column_key, column_place, text_table
from urfeld.io.text import TextTable, read_text
from urfeld.measure.bins import Bins

POWER_FORMAT = "urfeld-power/1"

_NAMES = {
    "k": ("k", "kmean", "kavg", "keff", "ks", "kcen", "kcenter", "kcentre", "kmid", "kh", "wavenumber"),
    "P": ("p", "pk", "power", "pofk", "p0", "power0"),
    "modes": ("modes", "nmodes", "nk"),
    "k_low": ("klow", "kmin"),
    "k_high": ("khigh", "kmax"),
    "sigma": (),  # only when it is asked for
}
_OF_A_SPECTRUM = {name: (f"p{name}", f"pk{name}") for name in ("gg", "gm", "mm")}
_MULTIPOLES = {f"P{order}": tuple(f"{stem}{order}" for stem in ("p", "pk", "power", "pell")) for order in (0, 2, 4)}
_EXPECTED = [
    name
    for names in (*_NAMES.values(), *_OF_A_SPECTRUM.values(), *_MULTIPOLES.values(), ("sigma", "error", "err"))
    for name in names
]
_WITHOUT_H = re.compile(r"(?<!h/)(?<!h )(?<!h\^-1 )(?<!h\^-1)mpc(?!.*h)", re.IGNORECASE)
_NOT_A_POWER = re.compile(r"log|ln|delta|kp|k\dp|sig|err|.*modes|nk$|pk?(gg|gm|mm)$")


@dataclass(frozen=True, eq=False)
class SpectrumFile:
    """`table` has "k" [h/Mpc] and "P" [(Mpc/h)^3], and any of "sigma", "modes" (k and -k), "k_low" and "k_high".

    The rest is None where the file does not say. `columns` tells where each was read.
    """

    format: str
    table: dict[str, np.ndarray]
    columns: dict[str, str | int] = field(default_factory=dict)
    box: float | None = None
    redshift: float | None = None
    nbar: float | None = None
    shot_noise: str | None = None
    line_of_sight: str | None = None

    @property
    def empty(self) -> np.ndarray:
        """The rows with no mode, with k = 0 alone, or with neither k nor P."""
        k = self.table["k"]
        return (k == 0) | (self.table.get("modes", np.nan) == 0) | (np.isnan(k) & np.isnan(self.table["P"]))

    @property
    def k(self) -> np.ndarray:
        """Without the empty rows."""
        return self.table["k"][~self.empty]

    @property
    def power(self) -> np.ndarray:
        return self.table["P"][~self.empty]


def _named_place(table: Table, *preferences: tuple[str, ...]) -> int | None:
    keys = ["kh" if name.lower() == "k/h" else column_key(name) for name in table.names]
    for names in preferences:
        if len(places := [place for place, key in enumerate(keys) if key in names]) == 1:
            return places[0]
    return None


def _places(table: Table, columns: Columns, spectrum: str | None) -> dict[str, int]:
    """Those that the user names, then those with usual names; k and P may also go by their order."""
    places = {role: column_place(table, column) for role, column in columns.items()}
    own = [(_OF_A_SPECTRUM | _MULTIPOLES)[name] for name in ([spectrum] if spectrum else _OF_A_SPECTRUM)]
    if spectrum in _MULTIPOLES and "P" not in places and _named_place(table, *own, ("p",) * (spectrum == "P0")) is None:
        raise InputError(
            f"no column is named {spectrum}. Say which it is, as in columns = {{ k = 0, P0 = 1, P2 = 2 }}."
        )
    for role, names in _NAMES.items():
        found = _named_place(table, *(own if role == "P" else []), names[:1], names)
        free = [place for place in range(len(table.names)) if place not in places.values()]
        if found is None and role in ("k", "P") and role not in places:
            by_order = not any(table.names) or len(table.names) == 2
            if not (free and by_order) or _NOT_A_POWER.match(column_key(table.names[free[0]])):
                listed = ", ".join(table.names) if any(table.names) else "too few columns"
                raise InputError(
                    f"no single column holds {role}; it has {listed}. Name it, as in columns = {{ k = 0, P = 1 }}."
                )
            found = free[0]
        if found in free:
            places.setdefault(role, found)  # type: ignore[arg-type]
    if "P" not in places or len(set(places.values())) < len(places):
        raise InputError("two quantities are read from one column. Give each its own in `columns`.")
    for role in ("k", "P"):
        if _WITHOUT_H.search(table.names[places[role]]):
            raise InputError(f"its column {table.names[places[role]]} has no h. Convert to h/Mpc and (Mpc/h)^3.")
    return places


def _from_table(kind: str, table: Table, columns: Columns, spectrum: str | None) -> SpectrumFile:
    places = _places(table, columns, spectrum)
    loaded = table.load(list(places.values()))
    if any(column.dtype.kind not in "fiuc" for column in loaded):
        raise InputError("its columns are not numbers. Save k and P as plain floats.")
    values = {role: column.real.astype(float) for role, column in zip(places, loaded, strict=True)}
    power = values["P"][np.isfinite(values["P"])]
    guessed = "P" not in columns and not any(table.names) and len(table.names) > 2
    if guessed and len(power) > 4 and np.mean(np.diff(power) > 0) > 0.8:
        raise InputError(
            "its columns have no names, and the second rises as k or a count of modes does. Say which is which, "
            "as in columns = { k = 0, P = 2 }."
        )
    return SpectrumFile(kind, values, {role: table.names[place] or place for role, place in places.items()})


def facts_line(text: TextTable) -> str:
    """The JSON in the header of one of urfeld's own tables, or nothing."""
    return next((line[9:] for line in text.preamble if line.startswith("# facts: ")), "")


def _hexadecapole_of_one(bins: Bins) -> np.ndarray:
    """9 <L4> on the lattice. urfeld subtracts the shot noise from each mode, and a fit restores it to P0 alone."""
    nodes = np.geomspace(bins.k_fundamental / 2, 2 * bins.high[-1], 16)
    return 9 / 8 * (35 * bins.averaging(nodes, 4).sum(axis=1) - 7)


def _own(text: TextTable, table: Table, columns: Columns, spectrum: str | None) -> SpectrumFile:
    """A cross spectrum's file also has the two auto spectra, which stand for gg and mm in that order."""
    if (found := text.preamble[0].split()[-1]) != POWER_FORMAT:
        raise InputError(f"its format is {found!r}, not '{POWER_FORMAT}'. If a later urfeld wrote it, upgrade.")
    facts = json.loads(facts_line(text))
    is_cross = len(facts["nbar"]) > 1
    if spectrum == "gm" and not is_cross:
        raise InputError("it holds an auto spectrum, not P_gm. Measure with --cross.")
    default = {"gg": "P_11", "mm": "P_22"}.get(spectrum or "", "P") if is_cross else "P"
    if spectrum in _MULTIPOLES:
        if is_cross or not facts["line_of_sight"]:
            raise InputError("it holds no multipoles of one sample. Measure with --line-of-sight, and without --cross.")
        default = spectrum.removesuffix("0")
    if columns.get("sigma") == "sigma":
        columns = {**columns, "sigma": str(columns.get("P", default)).replace("P", "sigma")}
    file = _from_table(POWER_FORMAT, table, {"P": default, **columns}, None)
    if len(file.table["k"]) != facts["rows"]:
        raise InputError(
            f"its header counts {facts['rows']} rows, and it has {len(file.table['k'])}. Measure it again."
        )
    nbar = facts["nbar"][file.columns["P"] == "P_22"]
    if file.columns["P"] == "P4" and nbar and facts["shot_noise"] == "subtracted":
        file.table["P"] += _hexadecapole_of_one(Bins(facts["box"], file.table["k_low"], file.table["k_high"])) / nbar
    noise = facts["shot_noise"] if nbar else "neglected" if spectrum == "mm" else None
    return replace(
        file, nbar=nbar, shot_noise=noise, **{key: facts[key] for key in ("box", "redshift", "line_of_sight")}
    )


def _power_i4(path: Path, text: TextTable, spectrum: str | None) -> SpectrumFile:
    """Its first line has N and the shot noise; its powers lack (2 pi)^3, and it counts only one of k and -k."""
    count, noise = (
        float(word.lower().replace("d", "e")) * unit
        for word, unit in zip(text.first_row, (1, (2 * np.pi) ** 3), strict=True)
    )
    rows = read_text(path, skip=len(text.preamble) + 1)
    place = 2 + (list(_MULTIPOLES).index(spectrum) if spectrum in _MULTIPOLES and rows.width > 4 else 0)
    centres, k, power, modes = rows.columns([0, 1, place, rows.width - 1])
    half = np.median(np.diff(centres)) / 2 if len(centres) > 1 else centres[0] / 2
    table = {
        "k": k,
        "P": power * (2 * np.pi) ** 3,
        "modes": 2 * modes,
        "k_low": centres - half,
        "k_high": centres + half,
    }
    axis = "z" if rows.width > 4 else None  # then it holds multipoles
    box = float(f"{math.cbrt(count * noise):.6g}") if noise > 0 else None
    return SpectrumFile(
        "poweri4", table, {"k": 1, "P": place}, box, None, 1 / noise if noise > 0 else None, "included", axis
    )


def _is_power_i4(path: Path, text: TextTable) -> bool:
    if text.preamble or text.width != 2 or not text.first_row[0].isdigit():
        return False
    with path.open(encoding="utf-8-sig") as stream:
        row = [stream.readline(), stream.readline()][1].split()
    return len(row) in (4, 6) and row[-1].isdigit() and "E" in row[0].upper().replace("D", "E")


def _with_pylians_bins(file: SpectrumFile) -> SpectrumFile:
    """Pylians lists the mean k of the bins from n to n + 1 fundamentals, which gives the box away."""
    k, means = file.table["k"][:8], Bins.even(2 * np.pi, 8, start=1).mean_k
    if len(k) < 8 or not 0 < k[0] < np.inf or not np.allclose(k / k[0], means / means[0], 2e-5):
        return file
    box = float(f"{2 * np.pi * np.mean(means / k):.5g}")
    bins = Bins.even(box, len(file.table["k"]), start=1)
    return replace(file, format="pylians", table={"k_low": bins.low, "k_high": bins.high} | file.table, box=box)


def class_redshift(text: TextTable) -> float | None:
    """What the header of CLASS says, which also counts the rows."""
    header = " ".join(" ".join(text.preamble).split())
    stated = re.search(r"number of wavenumbers equal to (\d+)", header)
    if stated and (rows := len(text.columns([0])[0])) != int(stated[1]):
        raise InputError(f"its header counts {stated[1]} rows, and it has {rows}. Write or copy it again.")
    found = re.search(r"at redshift z=([-+\d.eE]+)", header)
    return float(found[1]) if found and stated else None


def is_transfer(text: TextTable) -> bool:
    """CAMB's table of k/h and the transfer functions, of which the first two are equal on large scales."""
    if any({"cdm", "baryon"} <= set(map(str.lower, names)) for names in text.headers()):
        return True
    return (
        text.width in (13, 15)  # the latter from CAMB 2.1
        and not text.headers()
        and text.first_row[1][:5] == text.first_row[2][:5] == text.first_row[6][:5]
    )


def _from_text(path: Path, columns: Columns, spectrum: str | None) -> SpectrumFile:
    text = read_text(path)
    if _is_power_i4(path, text):
        return _power_i4(path, text, spectrum)
    if is_transfer(text):
        raise InputError("it holds CAMB's transfer functions, not a spectrum. It can serve as cosmology.linear_power.")
    table = text_table(text, (*_EXPECTED, *columns.values()))
    if not any(table.names) and text.headers() and not ("k" in columns and "P" in columns):
        nearest = text.headers()[0]  # unusual names must not pass for no names, but they may be a title
        if nearest[0].lower().startswith(("k", "wave")) or any(column_key(name) in _EXPECTED[:5] for name in nearest):
            table = replace(table, names=nearest)
    if text.preamble and text.preamble[0].startswith("# format: urfeld-power"):
        return _own(text, table, columns, spectrum)
    file = _from_table("text" if text.delimiter is None else "csv", table, columns, spectrum)
    if (redshift := class_redshift(text)) is not None:
        return replace(file, format="class", redshift=redshift)
    return replace(file, format="camb") if file.columns["k"] == "k/h" else _with_pylians_bins(file)


def _from_nbodykit(path: Path) -> SpectrumFile:
    """The result of FFTPower or a BinnedStatistic: its monopole, or its mean over mu."""

    def decoded(entry: dict[str, Any]) -> Any:
        if "__complex__" in entry:
            return entry["__complex__"][0]
        if "__dtype__" not in entry:
            return entry
        values = np.array(entry["__data__"], float)
        names = entry["__dtype__"]
        return values if isinstance(names, str) else {name[0]: values[..., i] for i, name in enumerate(names)}

    try:
        document = json.loads(path.read_bytes(), object_hook=decoded)
        attributes, found = document.get("attrs", {}), document.get("power") or document["data"]
        rows = {name: np.reshape(values, (len(values), -1)) for name, values in found.items()}
        modes = np.nan_to_num(rows["modes"])
        means = {
            role: np.nansum(rows[name] * modes, axis=1) / np.where(modes.any(axis=1), modes.sum(axis=1), np.nan)
            for role, name in (("k", "k"), ("P", "power" if "power" in rows else "power_0"))
        }
        edges = np.ravel(document["edges"][0] if isinstance(document["edges"], list) else document["edges"])
    except (KeyError, TypeError, AttributeError, IndexError) as error:
        raise InputError("it is JSON, but not a spectrum of nbodykit. Save k and P as a table.") from error
    sides = np.ravel(attributes.get("BoxSize", [attributes.get(f"L{axis}", 0) for axis in "xyz"]))
    box, noise = float(sides[0]) if sides.min() == sides.max() > 0 else None, attributes.get("shotnoise")
    nbar = 1 / noise if noise else attributes.get("N1", 0) / box**3 if box and noise is None else None
    table = means | {"modes": modes.sum(axis=1), "k_low": edges[:-1], "k_high": edges[1:]}
    return SpectrumFile(
        "nbodykit", table, {}, box, attributes.get("redshift"), nbar or None, "included" if noise else None
    )


def read_spectrum(path: str | Path, columns: Columns | None = None, spectrum: str | None = None) -> SpectrumFile:
    """A power spectrum, with what its file says of the box, the bins and the shot noise.

    `columns` maps "k", "P", "sigma", "modes", "k_low" and "k_high" to names or to places counted from 0. Without it
    they are found by their names, or k and P are the first two. `spectrum` picks among "gg", "gm" and "mm",
    or the multipoles "P0", "P2" and "P4".
    """
    path, columns = Path(path), columns or {}
    for role in columns:
        require_choice("entry of `columns`", role, _NAMES)
    if spectrum is not None:
        require_choice("spectrum", spectrum, _OF_A_SPECTRUM | _MULTIPOLES)
    with reading(path):
        if (kind := format_of(path)) == "text":
            return _from_text(path, columns, spectrum)
        if kind == "json":
            return _from_nbodykit(path)
        container = open_container(path, kind)
        table = array_table({name: array for name, array in container.arrays.items() if array.shape}, container.units)
        stated = stated_by(container)
        return replace(_from_table(kind, table, columns, spectrum), box=stated["box"], redshift=stated["redshift"])


def read_matrix(path: Path) -> np.ndarray:
    """From npy or text."""
    with reading(path):
        if format_of(path) == "npy":
            matrix = open_npy(path)
        else:
            table = read_text(path, or_column=True)
            matrix = np.array(table.columns(list(range(table.width)))).T
        if matrix.dtype.kind not in "fiu":
            raise InputError(f"it holds {matrix.dtype} values. Save real numbers alone.")
    return matrix


def read_covariance(path: str | Path) -> np.ndarray:
    """A square matrix from npy or text."""
    matrix = read_matrix(Path(path))
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise InputError(
            f"{path}: the covariance has shape {matrix.shape}. Save a square matrix of real numbers alone."
        )
    return matrix
