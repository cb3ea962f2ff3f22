"""The command line. Each command imports what it needs when it runs, so that --help is instant."""

import contextlib
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

import urfeld
from urfeld.errors import InputError
from urfeld.progress import Track

BAD_INPUT, FAILED = 2, 1

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the results in the output folder.")]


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
def _progress_bars() -> Iterator[Track]:
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bars:

        def track(steps: Sequence[Any], description: str) -> Iterable[Any]:
            task = bars.add_task(description, total=len(steps))
            yield from bars.track(steps, task_id=task)
            bars.remove_task(task)

        yield track


def _summarise(result: dict[str, Any], out: Path, beside_sigma8: str = "") -> None:
    for fit in result["fits"]:
        model, diagnostics = fit["model"], fit["diagnostics"]
        print(f"{Path(fit['name']).name}: {diagnostics['tracers']:,} tracers, {fit['metrics']['n_modes']:,} modes")
        gravity = f"{model['lpt_order']}LPT of {model['particles']}^3 particles"
        print(
            f"  cutoff {model['cutoff']:g}, k_max {model['k_max']:g} h/Mpc; "
            f"{'the supplied matter field' if 'matter' in result['settings'] else gravity}; "
            f"{model['basis'].title()} bias to order {model['bias_order']}; {model['mesh']}^3 cells"
        )
        if not fit["converged"]:
            print("  did not converge")
            continue
        for name, note in (("alpha", ""), ("sigma8", beside_sigma8)):
            print(f"  {name:6} = {fit['parameters'][name]['mean']:.4f} +- {fit['parameters'][name]['sigma']:.4f}{note}")
    for warning in result["warnings"]:
        print(f"warning: {warning}", file=sys.stderr)
    print(f"Results: {out / 'result.json'}, {out / 'report.html'}")
    if not result["converged"]:
        raise typer.Exit(FAILED)


@app.command()
def field(
    config: Annotated[Path, typer.Argument(metavar="CONFIG", help="A TOML file; paths in it are relative to it.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for result.json and report.html.")],
    overrides: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a key; repeatable.")
    ] = None,
    overwrite: Overwrite = False,
    resume: Annotated[
        bool, typer.Option("--resume", help="Keep a finished run of the same config; else run it.")
    ] = False,
) -> None:
    """Infer sigma8 at the field level, with the initial field known.

    Example: urfeld field halos.toml --out run --set model.cutoff=0.1
    """
    with _progress_bars() as track:
        result = urfeld.run_field(config, out, overrides or (), overwrite=overwrite, resume=resume, track=track)
    _summarise(result, out)


@app.command()
def demo(
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The output folder; by default a new urfeld-demo.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Recover sigma8 from bundled N-body halos."""
    from urfeld.app.demo import free_folder, run_demo

    out = out or free_folder()
    with _progress_bars() as track:
        result = run_demo(out, overwrite=overwrite, track=track)
    _summarise(result, out, f"   (true: {result['settings']['cosmology']['sigma8']:.4f})")


def main() -> None:
    try:
        app(prog_name="urfeld")
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(BAD_INPUT)
    except OSError as error:
        print(f"error: {error}. No result was changed; free some space or choose another --out.", file=sys.stderr)
        sys.exit(FAILED)
