"""Catalogues in text: the lists of AHF, Rockstar and consistent-trees, ECSV, and plain tables."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from urfeld.errors import InputError
from urfeld.io.containers import Container
from urfeld.io.layout import Layout
from urfeld.io.tables import Table, column_key, text_table
from urfeld.io.text import TextTable, read_text

_NUMBER = r"\s*([-+.\deE]+)"
_AHF_START = ["ID", "hostHalo", "numSubStruct", "Mvir", "npart", "Xc", "Yc", "Zc", "VXc", "VYc", "VZc"]


def _stated(text: TextTable, label: str) -> float | None:
    found = re.search(label + _NUMBER, "\n".join(text.preamble), re.IGNORECASE)
    return float(found[1]) if found else None


def _first_of(table: Table, *keys: str) -> int | None:
    found = [column_key(name) for name in table.names]
    return next((found.index(key) for key in keys if key in found), None)


def _ahf(path: Path, text: TextTable, table: Table) -> Layout:
    """Positions are in comoving kpc/h. Of the parts of a parallel run, only the first has a header."""
    if not any(table.names):
        table = replace(table, names=[*_AHF_START, *map(str, range(len(_AHF_START), text.width))][: text.width])
    columns: dict[str, str | int] = {role: f"{role.upper()}c" for role in ("x", "y", "z", "vx", "vy", "vz")}
    named = {"mass": _first_of(table, "mvir", "mhalo"), "parent": _first_of(table, "hosthalo")}
    columns |= {role: place for role, place in named.items() if place is not None}
    found = re.search(r"\.z(-?\d+\.\d+)\.AHF", path.name)
    return Layout("ahf", [path], [table], columns, length=1e-3, redshift=float(found[1]) if found else None)


def _rockstar(path: Path, text: TextTable, names: list[str]) -> Layout:
    """Rockstar's parent finder keeps the header of its input, but writes fewer columns and PID last."""
    if len(names) > text.width and column_key(names[-1]) == "pid":
        names = [*names[: text.width - 1], names[-1]]
    if len(names) != text.width:
        raise InputError(
            f"its header names {len(names)} columns and its first row has {text.width}. Repair the header."
        )
    table = Table([re.sub(r"\(\d+\)$", "", name) for name in names], text.chunks)
    mass = _first_of(table, "mvir")
    mass = next((i for i, name in enumerate(names) if re.match(r"(?i)m\d+[bcm]", name)), None) if mass is None else mass
    named = {"mass": mass, "parent": _first_of(table, "upid", "pid"), "scale": _first_of(table, "scale")}
    columns: dict[str, str | int] = {role: place for role, place in named.items() if place is not None}
    scale = _stated(text, "#a =") if named["scale"] is None else float(text.first_row[named["scale"]])
    return Layout(
        "rockstar" if named["scale"] is None else "consistent-trees",
        [path],
        [table],
        columns,
        length=1.0,
        box=_stated(text, "box size ?[:=]"),
        redshift=1 / scale - 1 if scale else None,
        Omega_m=_stated(text, "#(?:Om|Omega_M) ="),
        h=_stated(text, "; h0? ="),
        notes=()
        if "parent" in columns
        else ("it has no parent column, so subhalos cannot be told apart and are kept.",),
    )


def _ecsv(text: TextTable) -> tuple[list[str], Container]:
    """The columns' names with their units, and the metadata."""
    from astropy.table import meta

    try:
        header = meta.get_header_from_yaml(line[2:] for line in text.preamble[1:] if line.startswith("# "))
        names = [
            column["name"] + (f"[{column['unit']}]" if column.get("unit") else "") for column in header["datatype"]
        ]
    except (meta.YamlParseError, KeyError, TypeError) as error:
        raise InputError("its ECSV header cannot be read. Write it again, or remove the header's lines.") from error
    if len(names) != text.width:
        raise InputError(
            f"its header names {len(names)} columns and its first row has {text.width}. Save plain columns."
        )
    return names, Container({}, {str(key): value for key, value in dict(header.get("meta") or {}).items()})


def stated_by(container: Container, dataset: str | None = None) -> dict[str, float | None]:
    """What the attributes of a file of no particular code say, apart from those of groups beside `dataset`."""

    def applies(path: str) -> bool:
        owner, chosen = f"{path.rpartition('/')[0]}/".lstrip("/"), f"{(dataset or '').strip('/')}/".lstrip("/")
        return chosen.startswith(owner) or owner.startswith(chosen) or owner.lower().startswith("header")

    container = Container(
        *({k: v for k, v in own.items() if applies(k)} for own in (container.arrays, container.attributes))
    )
    return {
        "box": container.number("BoxSize", "box_size", "box", "Lbox"),
        "redshift": container.number("redshift"),
        "Omega_m": container.number("Omega_m", "Omega0", "OmegaM", "Om0"),
    }


def text_layout(path: Path, expected: Iterable[str | int]) -> Layout:
    """`expected` has the names that tell a plain table's header from its title."""
    text = read_text(path)
    top = text.preamble[0].lstrip("#").split() if text.preamble else []
    keys = {column_key(name) for name in top}
    if keys >= {"id", "x", "vmax"} and keys & {"descid", "nump", "descscale"}:
        return _rockstar(path, text, top)
    if top[:1] == ["%ECSV"]:
        names, container = _ecsv(text)
        return Layout("ecsv", [path], [Table(names, text.chunks)], **stated_by(container))  # type: ignore[arg-type]
    table = text_table(text, [*expected, "hostHalo", "Xc", "Yc"])
    if {column_key(name) for name in table.names} >= {"hosthalo", "xc"} or path.name.endswith("AHF_halos"):
        return _ahf(path, text, table)
    return Layout("text" if text.delimiter is None else "csv", [path], [table])
