"""The command line. Each command imports what it needs when it runs, so that --help is instant."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

import urfeld
from urfeld.app.options import (
    Box,
    Column,
    ConfigFile,
    Coordinator,
    Dataset,
    Distributed,
    Hubble,
    LengthUnit,
    MassBin,
    MeshWindow,
    Out,
    Overrides,
    Overwrite,
    Processes,
    Rank,
    Resume,
    Starter,
    parsed_columns,
    parsed_edges,
)
from urfeld.app.summaries import (
    print_description,
    print_field,
    print_fit,
    print_measurement,
    print_mock,
    print_sample,
    print_scan,
)
from urfeld.app.terminal import BAD_INPUT, FAILED, among_hosts, conclude, kept_programs, progress_bars, run_on_devices
from urfeld.errors import InputError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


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
    """Cosmology from halos and galaxies with the effective field theory of large-scale structure.

    Begin with `urfeld demo`. Each command's --help has an example. The exit status is 2 for bad input, and 1 for a run
    that failed or did not converge.
    """


@app.command()
def demo(
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The output folder; by default a new urfeld-demo.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Run both routes on bundled N-body halos.

    It recovers sigma8 at the field level, and h and omega_c from their power spectrum.

    \b
    Example:
      urfeld demo
    """
    with kept_programs(), progress_bars() as track:
        from urfeld.app.demo import free_folder, run_demo  # it imports JAX, which then reads where programs are kept

        out = out or free_folder()
        of_field, of_spectrum = run_demo(out, overwrite=overwrite, track=track)
    print_field(of_field, of_field["settings"]["cosmology"])
    print("Their power spectrum: ", end="")
    print_fit(of_spectrum, with_truth=True)
    conclude({"warnings": of_field["warnings"], "converged": of_field["converged"] and of_spectrum["converged"]}, out)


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

    \b
    Example:
      urfeld info out_14.list
    """
    found = urfeld.describe(file, box, length_unit=length_unit, columns=parsed_columns(column), dataset=dataset, h=h)
    if as_json:
        print(json.dumps(found, indent=1, allow_nan=False))
    else:
        print_description(found)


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
    omega_m: Annotated[
        float | None, typer.Option(metavar="VALUE", help="Omega_m, with no h^2, for that shift.")
    ] = None,
    bispectrum: Annotated[
        float | None, typer.Option(metavar="K_MAX", help="Also measure B up to here, in h/Mpc.")
    ] = None,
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
    """Measure the power spectrum and the bispectrum of a box.

    \b
    Example:
      urfeld measure galaxies.csv --box 1000 --redshift 0 --out spectrum
    """
    options = urfeld.MeasureOptions(
        box=box, mesh=mesh, window=window, interlace=interlace, edges=parsed_edges(edges), k_step=k_step,
        subtract_shot_noise=subtract_shot_noise, line_of_sight=line_of_sight, redshift_space=redshift_space,
        redshift=redshift, Omega_m=omega_m, h=h, bispectrum=bispectrum, bispectrum_step=bispectrum_step,
    )  # fmt: skip
    first = urfeld.InputFile(catalogue, length_unit, parsed_columns(column), dataset, log_mass, subhalos, mesh_window)
    of_second = cross_length_unit, parsed_columns(cross_column), cross_dataset, cross_log_mass
    if cross is None and (any(of_second) or cross_mesh_window):
        raise InputError("a --cross- option is given without a second file. Add --cross FILE.")
    second = cross and urfeld.InputFile(cross, *of_second, subhalos, cross_mesh_window)
    with progress_bars() as track:
        found = urfeld.run_measure(first, out, options, cross=second, overwrite=overwrite, resume=resume, track=track)
    if found:
        print_measurement(found)
    print(f"Results: {out / 'power.txt'}, {out / 'report.html'}")


@app.command()
def mock(
    config: ConfigFile,
    out: Out,
    starter: Starter = False,
    overrides: Overrides = None,
    overwrite: Overwrite = False,
    resume: Resume = False,
    distributed: Distributed = False,
    coordinator: Coordinator = None,
    processes: Processes = None,
    rank: Rank = None,
) -> None:
    """Make halos, galaxies or biased tracers with a known truth.

    \b
    Example:
      urfeld mock --starter > mock.toml
      urfeld mock mock.toml --out mock --set initial.seed=1
    """
    run_on_devices(
        lambda track: urfeld.run_mock(config, out, overrides or (), overwrite=overwrite, resume=resume, track=track),
        print_mock,
        out,
        among_hosts(distributed, coordinator, processes, rank),
    )


@app.command()
def field(
    config: ConfigFile,
    out: Out,
    starter: Starter = False,
    overrides: Overrides = None,
    overwrite: Overwrite = False,
    resume: Resume = False,
    distributed: Distributed = False,
    coordinator: Coordinator = None,
    processes: Processes = None,
    rank: Rank = None,
) -> None:
    """Infer sigma8 at the field level, with the initial field known.

    \b
    Example:
      urfeld field --starter > field.toml
      urfeld field field.toml --out run --set model.cutoff=0.1
    """
    run_on_devices(
        lambda track: urfeld.run_field(config, out, overrides or (), overwrite=overwrite, resume=resume, track=track),
        print_field,
        out,
        among_hosts(distributed, coordinator, processes, rank),
    )


@app.command()
def sample(
    config: ConfigFile,
    out: Out,
    starter: Starter = False,
    overrides: Overrides = None,
    overwrite: Overwrite = False,
    resume: Resume = False,
    distributed: Distributed = False,
    coordinator: Coordinator = None,
    processes: Processes = None,
    rank: Rank = None,
) -> None:
    """Infer sigma8 and the initial field from the tracers alone.

    \b
    Example:
      urfeld sample --starter > sample.toml
      urfeld sample sample.toml --out run
      urfeld sample sample.toml --out run --resume --set sampler.ess=400
    """
    run_on_devices(
        lambda track: urfeld.run_sample(config, out, overrides or (), overwrite=overwrite, resume=resume, track=track),
        print_sample,
        out,
        among_hosts(distributed, coordinator, processes, rank),
    )


@app.command()
def theory(
    config: ConfigFile,
    out: Out,
    starter: Starter = False,
    overrides: Overrides = None,
    overwrite: Overwrite = False,
    resume: Resume = False,
) -> None:
    """Tabulate the one-loop or the hybrid spectrum and its terms.

    \b
    Example:
      urfeld theory --starter > theory.toml
      urfeld theory theory.toml --out model --set parameters.b1=2
    """
    table = urfeld.run_theory(config, out, overrides or (), overwrite=overwrite, resume=resume)
    print(f"{len(table['k'])} values of k, from {table['k'].min():g} to {table['k'].max():g} h/Mpc")
    print(f"Results: {out / 'theory.txt'}, {out / 'report.html'}")


@app.command()
def fit(
    config: ConfigFile,
    out: Out,
    starter: Starter = False,
    overrides: Overrides = None,
    overwrite: Overwrite = False,
    resume: Resume = False,
) -> None:
    """Infer cosmology and bias from a measured power spectrum.

    \b
    Example:
      urfeld fit --starter > fit.toml
      urfeld fit fit.toml --out run --set data.k_max=0.25
    """
    with progress_bars() as track:
        result = urfeld.run_fit(config, out, overrides or (), overwrite=overwrite, resume=resume, track=track)
    print_fit(result)
    conclude(result, out)


@app.command()
def scan(
    out: Out,
    config: Annotated[Path | None, typer.Argument(metavar="CONFIG", help="A TOML file, or else --example.")] = None,
    example: Annotated[str | None, typer.Option(metavar="NAME", help="A bundled config: flagship.")] = None,
    study: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this study; repeatable.")] = None,
    workers: Annotated[int | None, typer.Option(metavar="N", help="Processes; by default one a core.")] = None,
    cluster: Annotated[str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler to run the fits on.")] = None,
    starter: Starter = False,
    overrides: Overrides = None,
    overwrite: Overwrite = False,
    resume: Annotated[bool, typer.Option("--resume", help="Do only the fits that the folder lacks.")] = False,
) -> None:
    """Run many fits, and say which model holds to which scale.

    \b
    Example:
      urfeld fit --starter > fit.toml
      urfeld scan --starter > scan.toml
      urfeld scan scan.toml --out study --set "scan.data.k_max=[0.2, 0.3]"
    """
    if (config is None) == (example is None):
        raise InputError("a scan takes either a CONFIG or --example flagship. Give one of them.")
    with kept_programs(), progress_bars() as track:
        result = urfeld.run_scan(
            config or urfeld.example_config(example), out, overrides or (), studies=study or (), workers=workers,
            cluster=cluster, overwrite=overwrite, resume=resume, track=track,
        )  # fmt: skip
    print_scan(result)
    conclude(result, out, "scan.csv", "report.html")


@app.command()
def train(
    out: Out,
    config: Annotated[Path | None, typer.Argument(metavar="[CONFIG]", help="By default, the bundled one's.")] = None,
    starter: Starter = False,
    overrides: Overrides = None,
    overwrite: Overwrite = False,
    resume: Resume = False,
) -> None:
    """Train an emulator of the hybrid model on particle-mesh runs.

    \b
    Example:
      urfeld train --starter > train.toml
      urfeld train train.toml --out wide --set "ranges.redshift=[0, 3]"
    """
    with kept_programs(), progress_bars() as track:
        result = urfeld.run_train(config, out, overrides or (), overwrite=overwrite, resume=resume, track=track)
    print(f"P_gg is off by {result['metrics']['held_out_error']:.2%} rms in the held-out runs, their noise included")
    conclude(result, out, "emulator.npz")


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
