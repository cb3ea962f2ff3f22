"""The arguments and options that commands share."""

import pkgutil
from pathlib import Path
from typing import Annotated

import typer

from urfeld.errors import InputError

SCHEMAS = {
    "mock": "urfeld.app.mock_config:MockConfig",
    "field": "urfeld.app.field_config:FieldConfig",
    "sample": "urfeld.app.sample_config:SampleConfig",
    "theory": "urfeld.app.theory_run:TheoryConfig",
    "fit": "urfeld.app.fit_config:FitConfig",
    "scan": "urfeld.app.scan.config:ScanConfig",
    "train": "urfeld.app.train_run:TrainConfig",
}


def _show_starter(context: typer.Context, asked: bool) -> None:
    if asked:
        from urfeld.app.starter import starter

        command = str(context.info_name)
        print(starter(command, pkgutil.resolve_name(SCHEMAS[command])))
        raise typer.Exit


Starter = Annotated[
    bool, typer.Option("--starter", callback=_show_starter, is_eager=True, help="Print a commented config to edit.")
]
ConfigFile = Annotated[Path, typer.Argument(metavar="CONFIG", help="A TOML file; paths in it are relative to it.")]
Out = Annotated[Path, typer.Option(metavar="DIR", help="The folder for the results.")]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a key of the config; repeatable.")
]
Resume = Annotated[bool, typer.Option("--resume", help="Go on with a run, and keep what it finished.")]
Box = Annotated[float | None, typer.Option(metavar="L", help="The box in Mpc/h, where the file has none.")]
LengthUnit = Annotated[str | None, typer.Option(metavar="UNIT", help="Mpc/h, kpc/h, box; or with --h Mpc, kpc.")]
Hubble = Annotated[float | None, typer.Option("--h", metavar="VALUE", help="For units that hold no h.")]
Column = Annotated[list[str] | None, typer.Option(metavar="ROLE=NAME", help="As mass=M200c or weight=4; repeatable.")]
Dataset = Annotated[str | None, typer.Option(metavar="NAME", help="A group of arrays, or a snapshot's particles.")]
MassBin = Annotated[tuple[float, float] | None, typer.Option(metavar="LOW HIGH", help="A cut in log10(M h / Msun).")]
MeshWindow = Annotated[str | None, typer.Option(metavar="NAME", help="The window that is still in a mesh file.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the results in the output folder.")]
Distributed = Annotated[
    bool, typer.Option("--distributed", help="Be one of several processes, as under srun or mpirun.")
]
Coordinator = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", help="Of the first process; by default loopback.")
]
Processes = Annotated[int | None, typer.Option(metavar="N", help="How many there are, without srun or mpirun.")]
Rank = Annotated[int | None, typer.Option(metavar="I", help="Which one this is, from 0.")]


def parsed_columns(assignments: list[str] | None) -> dict[str, str | int]:
    pairs = [assignment.partition("=") for assignment in assignments or []]
    if not all(role and column for role, _, column in pairs):
        raise InputError("a column is named as ROLE=NAME or ROLE=NUMBER, such as mass=M200c or x=3.")
    return {role: int(column) if column.isdecimal() else column for role, _, column in pairs}


def parsed_edges(listed: str | None) -> tuple[float, ...] | None:
    try:
        return None if listed is None else tuple(map(float, listed.split(",")))
    except ValueError as error:
        raise InputError(f"--edges {listed!r} is not a list of numbers. Write it as 0.01,0.02,0.05.") from error
