"""Catalogues from any format that is read, in urfeld's units."""

import glob
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path

import numpy as np

from urfeld.errors import InputError, require_positive
from urfeld.io.bigfile import block_folders
from urfeld.io.containers import open_container
from urfeld.io.files import GIVE_BOX, format_of, reading, within
from urfeld.io.finders import stated_by, text_layout
from urfeld.io.gadget import gadget_layout, is_gadget
from urfeld.io.layout import Layout, length_in_mpc_over_h, mass_in_msun_over_h, speed_in_km_per_s
from urfeld.io.roles import POSITION, USUAL_NAMES, VELOCITY, find_roles, require_roles
from urfeld.io.simulations import bigfile_layout, compaso_layout
from urfeld.io.tables import LENGTH_UNIT, Columns, array_table, column_key, column_place
from urfeld.measure.catalogue import Catalogue
from urfeld.measure.points import Points, PointStream

_IN_A_FOLDER = ("halo_info_*.asdf", "halo_info/halo_info_*.asdf", "*.AHF_halos", "*.parquet", "*.0.hdf5", "*.0")
_SAME_REDSHIFT = 0.01  # in ln(1 + z); codes do not stop exactly at the redshift that names an output


def files_of(path: Path) -> list[Path]:
    """What a path stands for: a file, a bigfile, the parts in a folder, a pattern with *, or NAME for NAME.0."""
    if path.is_dir() and not block_folders(path):
        found = next(filter(None, (sorted(path.glob(pattern)) for pattern in _IN_A_FOLDER)), [])
        if not found:
            raise InputError(f"{path} is a folder with no bigfile block or parts of a catalogue. Give a file.")
        return found
    if path.exists():
        return [path]
    matches = sorted(map(Path, glob.glob(str(path)))) if "*" in str(path) else []  # noqa: PTH207
    return matches or [next((part for end in (".0", ".0.hdf5") if (part := Path(f"{path}{end}")).exists()), path)]


def _layout_of(path: Path, dataset: str | None, columns: Columns) -> Layout:
    kind = format_of(path)
    if kind == "text":
        return text_layout(path, (*USUAL_NAMES, *columns.values()))
    container = None if kind == "gadget" else open_container(path, kind)
    if container is None or is_gadget(container):
        return gadget_layout(path, container, dataset)
    if "x_L2com" in container.arrays:
        return compaso_layout(path, container)
    if kind == "bigfile":
        return bigfile_layout(path, container, dataset)
    arrays = {name: array for name, array in within(container.arrays, dataset).items() if array.shape}
    table = array_table(arrays, container.units, whole=kind == "asdf")
    return Layout(kind, [path], [table], **stated_by(container, dataset))  # type: ignore[arg-type]


def _joined_layout(path: Path, dataset: str | None, columns: Columns) -> Layout:
    layouts: list[Layout] = []
    for file in files_of(path):
        if not any(file in layout.files for layout in layouts):
            with reading(file):
                layouts.append(_layout_of(file, dataset, columns))
    starts: dict[tuple[int, bytes], Path] = {}
    for file in (layout.files[0] for layout in layouts if layout.files[0].is_file() and len(layouts) > 1):
        with file.open("rb") as stream:
            if (first := starts.setdefault((file.stat().st_size, sha256(stream.read(2**20)).digest()), file)) != file:
                raise InputError(f"{file} repeats {first.name}. Give each part of the catalogue once.")
    for other in layouts[1:]:
        if any(
            getattr(other, key) != getattr(layouts[0], key) for key in ("format", "box", "redshift", "length", "mass")
        ):
            raise InputError(
                f"{other.files[0]} has another format, box or redshift than {layouts[0].files[0].name}. Give the parts "
                "of one catalogue."
            )
    files, tables = ([item for layout in layouts for item in getattr(layout, key)] for key in ("files", "tables"))
    return replace(layouts[0], files=files, tables=tables)


def _unit_in(name: str) -> str | None:
    """What follows a column's name in brackets, or as in x_Mpc."""
    if bracketed := re.search(r"\[([^\[\]]+)\]$|\((\D.*|\d+[e^].*)\)$", name):
        return bracketed[1] or bracketed[2]
    return found[0].lstrip("_ ") if (found := LENGTH_UNIT.search(name)) else None


@dataclass(frozen=True, eq=False)
class CatalogueFile:
    """A catalogue on disk, with what is known before its rows are read. `box` is in Mpc/h."""

    path: Path
    layout: Layout
    places: list[dict[str, int]]
    box: float | None
    redshift: float | None
    length: float
    mass: float | None
    hosts_may_be_zero: bool

    @property
    def columns(self) -> dict[str, str | int]:
        """The name, or else the place, of the column that has each role."""
        return {role: self.layout.tables[0].names[place] or place for role, place in self.places[0].items()}

    def rows(self, velocities: bool = False) -> Iterator[tuple[Points, np.ndarray | None]]:
        """Every row, a chunk at a time, with which of them are subhalos where that is known."""
        files, done, marks = self.layout.files, 0, None
        for index, (table, places) in enumerate(zip(self.layout.tables, self.places, strict=True)):
            wanted = {role: place for role, place in places.items() if velocities or role not in VELOCITY}
            one_each = len(files) == len(self.places)
            with reading(files[index] if one_each else files[0]):
                done *= not one_each
                for chunk in table.chunks(list(wanted.values())):
                    if not len(chunk[0]):
                        continue
                    values = dict(zip(wanted, chunk, strict=True))
                    if any(column.dtype.kind not in "fiu" for column in chunk):
                        raise InputError("its columns are not real numbers. Choose with `dataset` or `columns`.")
                    (points := self._points(values)).require_valid(done)
                    done += len(points.positions)
                    if "parent" in values and marks is None:
                        # AHF marks a host by -1 where it counts its halos from 0, and otherwise by 0.
                        marks = [-1] if values["parent"].min() < 0 else [0] * self.hosts_may_be_zero
                    yield points, values["parent"] != marks[0] if marks and "parent" in values else None

    def _points(self, values: dict[str, np.ndarray]) -> Points:
        def vectors(roles: tuple[str, ...], unit: float | None) -> np.ndarray | None:
            if unit is None or not values.keys() >= set(roles):
                return None
            single = unit == 1 and all(
                values[role].dtype.itemsize == 4 and values[role].dtype.kind == "f" for role in roles
            )
            stacked = np.stack([values[role] for role in roles], axis=1, dtype=np.float32 if single else np.float64)
            return stacked if unit == 1 else np.multiply(stacked, unit, out=stacked)

        if "scale" in values and np.any(abs(values["scale"] * (1 + (self.layout.redshift or 0)) - 1) > 1e-4):
            raise InputError("its rows are at several redshifts, as in a tree file. Give the hlist of one.")
        with np.errstate(over="ignore"):  # a mass taken for its logarithm is refused as infinite
            mass = 10.0 ** values["log_mass"].astype(float) if "log_mass" in values else values.get("mass")
        positions, weights = vectors(POSITION, self.length), values.get("weight")
        assert positions is not None
        return Points(
            positions,
            None if mass is None or self.mass is None else np.multiply(mass, self.mass, dtype=float),
            vectors(VELOCITY, self.layout.velocity),
            None if weights is None else np.array(weights, float),
        )

    def ids(self, column: str | int = "ParticleIDs") -> np.ndarray:
        """The whole numbers of a `column`, one for each row; by default the IDs of a Gadget snapshot."""
        with reading(self.layout.files[0]):
            ids = np.concatenate([table.load([column_place(table, column)])[0] for table in self.layout.tables])
            if ids.dtype.kind not in "iuf" or (ids.dtype.kind == "f" and not np.all(ids % 1 == 0)):
                raise InputError(f"its column {column!r} does not hold whole numbers. Name that of the IDs.")
            return ids.astype(np.int64)

    def stream(self, *, subhalos: bool = False, velocities: bool = False) -> PointStream:
        """The points, without subhalos unless they are asked for."""
        if self.box is None:
            raise InputError(f"{self.path} does not say how large its box is. {GIVE_BOX}")

        def read() -> Iterator[Points]:
            for points, are_subhalos in self.rows(velocities):
                yield points if subhalos or are_subhalos is None else points.subset(~are_subhalos)

        return PointStream(read, self.box, str(self.path), self.redshift, self.layout.Omega_m)


def _agreed_box(given: float | None, layout: Layout, length: float, length_unit: str | None) -> float | None:
    """A plain table's attributes may be in any unit, so there the box that is given wins."""
    is_plain = layout.length is None
    stated = layout.box and layout.box * (1 if is_plain and str(length_unit).lower() == "box" else length)
    if given and stated and not is_plain and not math.isclose(given, stated, rel_tol=1e-4):
        hint = (
            "Its lengths may be in another unit: set length_unit."
            if abs(math.log10(given / stated)) > 2
            else "Leave it out."
        )
        raise InputError(f"its box is {stated:.7g} Mpc/h, but {given:g} was given. {hint}")
    return given or stated or None


def open_catalogue(
    path: str | Path,
    box: float | None = None,
    *,
    length_unit: str | None = None,
    columns: Columns | None = None,
    dataset: str | None = None,
    h: float | None = None,
    redshift: float | None = None,
) -> CatalogueFile:
    """Understand a catalogue without reading its rows. The arguments are those of `read_catalogue`."""
    path, columns = Path(path), columns or {}
    require_roles(columns)
    for name, value in (("the box size", box), ("h", h), ("1 + redshift", None if redshift is None else 1 + redshift)):
        if value is not None:
            require_positive(name, value)
    layout = _joined_layout(path, dataset, columns)
    with reading(layout.files[0]):
        places = [find_roles(table, layout.columns, columns) for table in layout.tables]
        names, h = {role: layout.tables[0].names[place] for role, place in places[0].items()}, h or layout.h
        if length_unit is None and layout.length is not None:
            length = layout.length
        else:
            length = length_in_mpc_over_h(length_unit or _unit_in(names["x"]) or "Mpc/h", box or layout.box, h)
        mass_name, speed_name = names.get("log_mass", names.get("mass", "")), names.get("vx", "")
        mass, speed = mass_in_msun_over_h(_unit_in(mass_name) or "", h), speed_in_km_per_s(_unit_in(speed_name))
        notes = [
            f"{name} is left out, since its unit is unknown or needs h."
            for name, unit in ((mass_name, mass), (speed_name, speed))
            if unit is None
        ]
        velocity = speed and layout.velocity and speed * layout.velocity
        layout = replace(layout, velocity=velocity, notes=(*layout.notes, *notes))
        if (
            redshift is not None
            and layout.redshift is not None
            and abs(math.log((1 + redshift) / (1 + layout.redshift))) > _SAME_REDSHIFT
        ):
            raise InputError(f"its redshift is {layout.redshift:.5g}, but {redshift:g} was given. Leave it out.")
        box, redshift = _agreed_box(box, layout, length, length_unit), layout.redshift if redshift is None else redshift
    may_be_zero = "parent" in columns or column_key(names.get("parent", "")) == "hosthalo"
    return CatalogueFile(path, layout, places, box, redshift, length, mass and mass * layout.mass, may_be_zero)


def read_catalogue(
    path: str | Path,
    box: float | None = None,
    *,
    length_unit: str | None = None,
    columns: Columns | None = None,
    dataset: str | None = None,
    h: float | None = None,
    redshift: float | None = None,
    subhalos: bool = False,
    velocities: bool = False,
) -> Catalogue:
    """The positions, and masses [Msun/h] if there are any, of the points in a periodic box.

    `box` [Mpc/h] and `redshift` default to the file's. `columns` maps "x", "y", "z" (or "position"), "mass" or
    "log_mass", "vx", "vy", "vz" (or "velocity"), "weight" and "parent" to names or to places counted from 0; common
    names need none. `dataset` picks a group of arrays, or a snapshot's particles. `length_unit` is "Mpc/h", "kpc/h",
    "box", or with `h` "Mpc" or "kpc"; it defaults to the format's, or to that in the column's name, or to Mpc/h.
    `subhalos` and `velocities` are read only when asked for.
    """
    file = open_catalogue(path, box, length_unit=length_unit, columns=columns, dataset=dataset, h=h, redshift=redshift)
    return Catalogue.from_stream(file.stream(subhalos=subhalos, velocities=velocities))
