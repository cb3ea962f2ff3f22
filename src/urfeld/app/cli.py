"""The command line. Each command imports what it needs when it runs, so that --help is instant."""

import contextlib
import json
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

import urfeld
from urfeld.app.summaries import (
    print_description,
    print_devices,
    print_field,
    print_fit,
    print_measurement,
    print_mock,
    print_sample,
    print_scan,
)
from urfeld.errors import InputError
from urfeld.progress import Track, silent

BAD_INPUT, FAILED = 2, 1
_LOG_SECONDS = 120  # between two lines of progress where there is no terminal

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
ConfigFile = Annotated[Path, typer.Argument(metavar="CONFIG", help="A TOML file; paths in it are relative to it.")]
Out = Annotated[Path, typer.Option(metavar="DIR", help="The folder for the results.")]
Overrides = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a key; repeatable.")]
Resume = Annotated[bool, typer.Option("--resume", help="Keep what a run of the same settings finished.")]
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


def _show_version(asked: bool) -> None:
    if asked:
        print(f"urfeld {urfeld.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Cosmology from halos and galaxies with the effective field theory of large-scale structure."""


@contextlib.contextmanager
def _progress_bars(shown: bool = True) -> Iterator[Track]:
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    if not shown:
        yield silent
        return
    with Progress(console=console, transient=True, speed_estimate_period=3600, disable=not console.is_terminal) as bars:

        def track(steps: Sequence[Any], description: str) -> Iterable[Any]:
            task = bars.add_task(description, total=len(steps))
            start = logged = time.monotonic()
            for done, step in enumerate(bars.track(steps, task_id=task)):
                if not console.is_terminal and time.monotonic() - logged > _LOG_SECONDS:
                    logged, left = time.monotonic(), (time.monotonic() - start) * (len(steps) / max(done, 1) - 1)
                    print(f"{description}: {done / len(steps):.0%}, about {left / 60:.0f} min left", file=sys.stderr)
                yield step
            bars.remove_task(task)

        yield track


@contextlib.contextmanager
def _among_hosts(distributed: bool, coordinator: str | None, processes: int | None, rank: int | None) -> Iterator[bool]:
    """Gives whether this process is the lead. One that fails must end at once, or the others would wait for it."""
    if not distributed:
        if (coordinator, processes, rank) != (None,) * 3:
            raise InputError("--coordinator, --processes and --rank belong to a distributed run. Add --distributed.")
        yield True
        return
    import jax

    urfeld.connect(coordinator, processes, rank)
    try:
        yield jax.process_index() == 0
    except BaseException as error:
        advice = (
            "" if isinstance(error, InputError) else " If another process ended, start them all again with --resume."
        )
        cause = str(error).partition("\n")[0] or type(error).__name__
        print(f"error in process {jax.process_index()}: {cause.rstrip('.')}.{advice}", file=sys.stderr, flush=True)
        os._exit(BAD_INPUT if isinstance(error, InputError) else FAILED)


def _conclude(result: dict[str, Any], out: Path, *products: str) -> None:
    for warning in result["warnings"]:
        print(f"warning: {warning}", file=sys.stderr)
    print("Results:", ", ".join(str(out / name) for name in ("result.json", *(products or ["report.html"]))))
    if not result["converged"]:
        raise typer.Exit(FAILED)


def _run_on_devices(
    run: Callable[[Track], dict[str, Any]],
    summarise: Callable[[dict[str, Any]], None],
    out: Path,
    hosts: contextlib.AbstractContextManager[bool],
) -> None:
    """Every process runs; only the lead shows progress and results."""
    with hosts as is_lead, _progress_bars(is_lead) as track:
        result = run(track)
    if is_lead:
        print_devices(result)
        summarise(result)
        _conclude(result, out)


@app.command()
def field(
    config: ConfigFile,
    out: Out,
    overrides: Overrides = None,
    overwrite: Overwrite = False,
    resume: Resume = False,
    distributed: Distributed = False,
    coordinator: Coordinator = None,
    processes: Processes = None,
    rank: Rank = None,
) -> None:
    """Infer sigma8 at the field level, with the initial field known.

    Example: urfeld field halos.toml --out run --set model.cutoff=0.1
    """
    _run_on_devices(
        lambda track: urfeld.run_field(config, out, overrides or (), overwrite=overwrite, resume=resume, track=track),
        print_field,
        out,
        _among_hosts(distributed, coordinator, processes, rank),
    )


@app.command()
def sample(
    config: ConfigFile,
    out: Out,
    overrides: Overrides = None,
    overwrite: Overwrite = False,
    resume: Resume = False,
    distributed: Distributed = False,
    coordinator: Coordinator = None,
    processes: Processes = None,
    rank: Rank = None,
) -> None:
    """Infer sigma8, the BAO scale and the initial field from the tracers alone.

    Example: urfeld sample halos.toml --out run --resume --set sampler.ess=400
    """
    _run_on_devices(
        lambda track: urfeld.run_sample(config, out, overrides or (), overwrite=overwrite, resume=resume, track=track),
        print_sample,
        out,
        _among_hosts(distributed, coordinator, processes, rank),
    )


@app.command()
def theory(
    config: ConfigFile, out: Out, overrides: Overrides = None, overwrite: Overwrite = False, resume: Resume = False
) -> None:
    """Tabulate the one-loop or the hybrid power spectrum and its terms.

    Example: urfeld theory model.toml --out model --set parameters.b1=2
    """
    table = urfeld.run_theory(config, out, overrides or (), overwrite=overwrite, resume=resume)
    print(f"{len(table['k'])} values of k, from {table['k'].min():g} to {table['k'].max():g} h/Mpc")
    print(f"Results: {out / 'theory.txt'}, {out / 'report.html'}")


@app.command()
def fit(
    config: ConfigFile, out: Out, overrides: Overrides = None, overwrite: Overwrite = False, resume: Resume = False
) -> None:
    """Infer cosmology and bias from a measured power spectrum.

    Example: urfeld fit galaxies.toml --out run --set data.k_max=0.2
    """
    with _progress_bars() as track:
        result = urfeld.run_fit(config, out, overrides or (), overwrite=overwrite, resume=resume, track=track)
    print_fit(result)
    _conclude(result, out)


@app.command()
def scan(
    out: Out,
    config: Annotated[Path | None, typer.Argument(metavar="CONFIG", help="A TOML file, or else --example.")] = None,
    example: Annotated[str | None, typer.Option(metavar="NAME", help="A bundled config: flagship.")] = None,
    study: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this study; repeatable.")] = None,
    workers: Annotated[int | None, typer.Option(metavar="N", help="Processes; by default one a core.")] = None,
    cluster: Annotated[str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler to run the fits on.")] = None,
    overrides: Overrides = None,
    overwrite: Overwrite = False,
    resume: Annotated[bool, typer.Option("--resume", help="Do only the fits that the folder lacks.")] = False,
) -> None:
    """Run many fits, over samples, scale cuts, models and volumes, and say which model holds to which scale.

    Example: urfeld scan study.toml --out study --resume --set "scan.data.k_max=[0.2, 0.3, 0.4]"
    """
    if (config is None) == (example is None):
        raise InputError("a scan takes either a CONFIG or --example flagship. Give one of them.")
    with _progress_bars() as track:
        result = urfeld.run_scan(
            config or urfeld.example_config(example), out, overrides or (), studies=study or (), workers=workers,
            cluster=cluster, overwrite=overwrite, resume=resume, track=track,
        )  # fmt: skip
    print_scan(result)
    _conclude(result, out, "scan.csv", "report.html")


@app.command()
def train(
    out: Out,
    config: Annotated[Path | None, typer.Argument(metavar="[CONFIG]", help="By default, the bundled one's.")] = None,
    overrides: Overrides = None,
    overwrite: Overwrite = False,
    resume: Resume = False,
) -> None:
    """Train an emulator of the hybrid model on particle-mesh runs.

    Example: urfeld train --out wide --resume --set "ranges.redshift=[0, 3]"
    """
    with _progress_bars() as track:
        result = urfeld.run_train(config, out, overrides or (), overwrite=overwrite, resume=resume, track=track)
    print(f"P_gg is off by {result['metrics']['held_out_error']:.2%} rms in the held-out runs, their noise included")
    _conclude(result, out, "emulator.npz")


@app.command()
def mock(
    config: ConfigFile,
    out: Out,
    overrides: Overrides = None,
    overwrite: Overwrite = False,
    resume: Resume = False,
    distributed: Distributed = False,
    coordinator: Coordinator = None,
    processes: Processes = None,
    rank: Rank = None,
) -> None:
    """Make halos, galaxies or biased tracers with a known truth.

    Example: urfeld mock box.toml --out box --set initial.seed=1
    """
    _run_on_devices(
        lambda track: urfeld.run_mock(config, out, overrides or (), overwrite=overwrite, resume=resume, track=track),
        print_mock,
        out,
        _among_hosts(distributed, coordinator, processes, rank),
    )


def _columns(assignments: list[str] | None) -> dict[str, str | int]:
    pairs = [assignment.partition("=") for assignment in assignments or []]
    if not all(role and column for role, _, column in pairs):
        raise InputError("a column is named as ROLE=NAME or ROLE=NUMBER, such as mass=M200c or x=3.")
    return {role: int(column) if column.isdecimal() else column for role, _, column in pairs}


def _edges(listed: str | None) -> tuple[float, ...] | None:
    try:
        return None if listed is None else tuple(map(float, listed.split(",")))
    except ValueError as error:
        raise InputError(f"--edges {listed!r} is not a list of numbers. Write it as 0.01,0.02,0.05.") from error


@app.command()
def measure(
    catalogue: Annotated[Path, typer.Argument(metavar="CATALOGUE", help="A catalogue, a snapshot or a mesh.")],
    out: Out,
    box: Box = None,
    mesh: Annotated[int | None, typer.Option(metavar="N", help="Cells a side: 256, or a mesh file's own.")] = None,
    window: Annotated[str, typer.Option(metavar="NAME", help="ngp, cic, tsc or pcs.")] = "pcs",
    interlace: Annotated[bool, typer.Option(help="Use two meshes, whose aliases cancel.")] = True,
    k_step: Annotated[float | None, typer.Option(metavar="DK", help="Bins this wide from 0, in h/Mpc.")] = None,
    edges: Annotated[str | None, typer.Option(metavar="K,K,...", help="The bins' edges, in h/Mpc.")] = None,
    subtract_shot_noise: Annotated[bool, typer.Option("--subtract-shot-noise", help="It is kept by default.")] = False,
    line_of_sight: Annotated[str | None, typer.Option(metavar="AXIS", help="x, y or z: adds multipoles.")] = None,
    redshift_space: Annotated[bool, typer.Option("--redshift-space", help="Shift by the velocities first.")] = False,
    redshift: Annotated[float | None, typer.Option(metavar="Z", help="Where the file has none.")] = None,
    omega_m: Annotated[float | None, typer.Option(metavar="VALUE", help="For the shift to redshift space.")] = None,
    bispectrum: Annotated[float | None, typer.Option(metavar="K_MAX", help="Also measure B up to here.")] = None,
    bispectrum_step: Annotated[float | None, typer.Option(metavar="DK", help="Its bins' width, in h/Mpc.")] = None,
    length_unit: LengthUnit = None,
    h: Hubble = None,
    column: Column = None,
    dataset: Dataset = None,
    log_mass: MassBin = None,
    subhalos: Annotated[bool, typer.Option("--subhalos", help="Keep the subhalos.")] = False,
    mesh_window: MeshWindow = None,
    cross: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A second catalogue or mesh; the --cross- options are its own.")
    ] = None,
    cross_length_unit: LengthUnit = None,
    cross_column: Column = None,
    cross_dataset: Dataset = None,
    cross_log_mass: MassBin = None,
    cross_mesh_window: MeshWindow = None,
    overwrite: Overwrite = False,
    resume: Resume = False,
) -> None:
    """Measure the power spectrum, and the bispectrum, in a periodic box.

    Example: urfeld measure out_14.list --mesh 256 --log-mass 13 14 --out spectrum
    """
    options = urfeld.MeasureOptions(
        box=box, mesh=mesh, window=window, interlace=interlace, edges=_edges(edges), k_step=k_step,
        subtract_shot_noise=subtract_shot_noise, line_of_sight=line_of_sight, redshift_space=redshift_space,
        redshift=redshift, Omega_m=omega_m, h=h, bispectrum=bispectrum, bispectrum_step=bispectrum_step,
    )  # fmt: skip
    first = urfeld.InputFile(catalogue, length_unit, _columns(column), dataset, log_mass, subhalos, mesh_window)
    of_second = cross_length_unit, _columns(cross_column), cross_dataset, cross_log_mass
    if cross is None and (any(of_second) or cross_mesh_window):
        raise InputError("a --cross- option is given without a second file. Add --cross FILE.")
    second = cross and urfeld.InputFile(cross, *of_second, subhalos, cross_mesh_window)
    with _progress_bars() as track:
        found = urfeld.run_measure(first, out, options, cross=second, overwrite=overwrite, resume=resume, track=track)
    if found:
        print_measurement(found)
    print(f"Results: {out / 'power.txt'}, {out / 'report.html'}")


@app.command()
def info(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A catalogue, a snapshot, a mesh or a spectrum.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    box: Box = None,
    length_unit: LengthUnit = None,
    h: Hubble = None,
    column: Column = None,
    dataset: Dataset = None,
) -> None:
    """Show what is read in a file.

    Example: urfeld info snapshot_004.hdf5
    """
    found = urfeld.describe(file, box, length_unit=length_unit, columns=_columns(column), dataset=dataset, h=h)
    if as_json:
        print(json.dumps(found, indent=1, allow_nan=False))
    else:
        print_description(found)


@app.command()
def demo(
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The output folder; by default a new urfeld-demo.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Recover sigma8 at the field level, and h and omega_c from the power spectrum, of bundled N-body halos."""
    from urfeld.app.demo import free_folder, run_demo

    out = out or free_folder()
    with _progress_bars() as track:
        of_field, of_spectrum = run_demo(out, overwrite=overwrite, track=track)
    print_field(of_field, f"   (true: {of_field['settings']['cosmology']['sigma8']:.4f})")
    print("Their power spectrum: ", end="")
    print_fit(of_spectrum, with_truth=True)
    _conclude({"warnings": of_field["warnings"], "converged": of_field["converged"] and of_spectrum["converged"]}, out)


def main() -> None:
    try:
        app(prog_name="urfeld")
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(BAD_INPUT)
    except ChildProcessError as error:
        print(f"error: {error}.", file=sys.stderr)
        sys.exit(FAILED)
    except OSError as error:
        print(f"error: {error}. No file is half written; free some space or choose another --out.", file=sys.stderr)
        sys.exit(FAILED)
