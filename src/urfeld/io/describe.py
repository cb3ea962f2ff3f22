"""What is understood of a file: `urfeld info`."""

import contextlib
import functools
import operator
import re
from pathlib import Path
from typing import Any

import numpy as np

from urfeld.errors import InputError
from urfeld.io.catalogues import CatalogueFile, files_of, open_catalogue
from urfeld.io.containers import open_container
from urfeld.io.files import format_of, reading
from urfeld.io.finders import stated_by
from urfeld.io.gadget import is_gadget
from urfeld.io.meshes import cubes_in, read_mesh
from urfeld.io.spectra import SpectrumFile, is_transfer, read_spectrum
from urfeld.io.tables import Columns
from urfeld.io.text import read_text
from urfeld.measure.extent import Extent

_LONGEST_SPECTRUM = 2**22  # bytes
_UNSTATED: dict[str, Any] = {
    "rows": None,
    "box": None,
    "redshift": None,
    "first": {"position": None, "mass": None},
    "warnings": [],
}


def holds_a_mesh(path: Path, dataset: str | None) -> bool:
    with reading(file := files_of(path)[0]):
        if (kind := format_of(file)) not in ("npy", "npz", "hdf5", "bigfile"):
            return False
        container = open_container(file, kind)
        return not is_gadget(container) and bool(cubes_in(container, dataset))


def _of_mesh(path: Path, box: float | None, dataset: str | None) -> dict[str, Any]:
    stated = stated_by(open_container(path, format_of(path)), dataset)
    mesh = read_mesh(path, box or stated["box"] or 1.0, dataset=dataset)
    known = {"rows": mesh.values.size, "box": box or stated["box"], "redshift": stated["redshift"]}
    return (
        {"format": format_of(path), "kind": "mesh"}
        | _UNSTATED
        | known
        | {"shape": mesh.values.shape, "window": mesh.window}
    )


def _of_spectrum(file: SpectrumFile) -> dict[str, Any]:
    valid = np.flatnonzero(np.isfinite(file.k) & np.isfinite(file.power))
    first = {"k": file.k[valid[0]], "power": file.power[valid[0]]} if len(valid) else {}
    return {"format": file.format, "kind": "spectrum"} | _UNSTATED | {
        "rows": len(file.empty),
        "empty_rows": int(file.empty.sum()),
        "first": _UNSTATED["first"] | first,
        "warnings": [f"{len(file.k) - len(valid)} row(s) hold NaN."] * (len(valid) < len(file.k)),
        **{key: getattr(file, key) for key in ("box", "redshift", "nbar", "shot_noise", "columns")},
    }  # fmt: skip


def _of_catalogue(file: CatalogueFile) -> dict[str, Any]:
    first, extents, subhalos, masses, warnings = None, [], None, [], list(file.layout.notes)
    for points, are_subhalos in file.rows():
        first = first or points.subset(np.array([0]))
        extents.append(Extent.of(points.positions, file.box or 1.0))
        subhalos = None if are_subhalos is None else (subhalos or 0) + int(are_subhalos.sum())
        masses += [] if points.mass is None else [points.mass.min(), points.mass.max()]
    if first is None:
        raise InputError(f"{file.path} holds no rows. Write it again.")
    extent = functools.reduce(operator.or_, extents)
    if file.box and (problem := extent.contradiction()):
        warnings.append(problem)
    return {
        "format": file.layout.format,
        "kind": "catalogue",
        "rows": extent.size,
        "box": file.box,
        "redshift": file.redshift,
        "first": {"position": first.positions[0].tolist(), "mass": None if first.mass is None else first.mass[0]},
        "subhalos": subhalos,
        "position_range": [extent.low.tolist(), extent.high.tolist()],
        "mass_range": [min(masses), max(masses)] if masses else None,
        "length_unit": file.length,
        "Omega_m": file.layout.Omega_m,
        "columns": file.columns,
        "files": len(file.layout.files),
        "warnings": warnings,
    }


def _as_spectrum(path: Path) -> SpectrumFile | None:
    """Without names, a table is a spectrum if its first column increases and is far smaller than its second."""
    if not path.is_file() or path.stat().st_size > _LONGEST_SPECTRUM:
        return None
    with reading(path):
        kind = format_of(path)
        top = path.read_bytes()[:1000] if kind == "text" else b""
    if re.match(rb"# format: urfeld-(bispectrum|chain)", top):
        raise InputError(
            f"{path} is an output that no command reads. Its header explains it; open it with numpy.loadtxt."
        )
    if kind == "json" or b"urfeld-power" in top or b"number of wavenumbers" in top:
        return read_spectrum(path)
    with contextlib.suppress(InputError):
        file = read_spectrum(path)
        k, is_named = file.k[np.isfinite(file.k)], isinstance(file.columns["k"], str) or file.format == "poweri4"
        if is_named or (len(k) > 1 and np.all(np.diff(k, prepend=0) > 0) and np.nanmax(file.power) > 30 * k[-1]):
            return file
    return None


def describe(
    path: str | Path,
    box: float | None = None,
    *,
    length_unit: str | None = None,
    columns: Columns | None = None,
    dataset: str | None = None,
    h: float | None = None,
) -> dict[str, Any]:
    """What is read in a catalogue, a mesh or a spectrum, with None for what the file does not say.

    It has `format`, `kind`, `rows` (before any cut), `box`, `redshift`, `first` (`position`, `mass`) and `warnings`,
    and more for each kind. The options are those of `read_catalogue`.
    """
    path = Path(path)
    if holds_a_mesh(path, dataset):
        return _of_mesh(path, box, dataset)
    if columns and "P" in columns:
        return _of_spectrum(read_spectrum(path, columns))
    if not columns and (spectrum := _as_spectrum(path)):
        return _of_spectrum(spectrum)
    if path.is_file():
        with reading(path):
            if format_of(path) == "text" and is_transfer(text := read_text(path)):
                return {"format": "camb-transfer", "kind": "transfer"} | _UNSTATED | {"rows": len(text.columns([0])[0])}
    return _of_catalogue(open_catalogue(path, box, length_unit=length_unit, columns=columns, dataset=dataset, h=h))
