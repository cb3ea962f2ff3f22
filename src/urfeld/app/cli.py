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
ConfigFile = Annotated[Path, typer.Argument(metavar="CONFIG", help="A TOML file; paths in it are relative to it.")]
Out = Annotated[Path, typer.Option(metavar="DIR", help="The folder for the results.")]
Overrides = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a key; repeatable.")]
Resume = Annotated[bool, typer.Option("--resume", help="Keep a finished run of the same config; else run it.")]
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
    _conclude(result, out)


def _summarise_fit(result: dict[str, Any], out: Path) -> None:
    from urfeld.app.report import with_error
    from urfeld.inference.estimate import Estimate

    metrics, diagnostics = result["metrics"], result["diagnostics"]
    print(f"{metrics['n_bins']} bins up to k = {result['k'][-1]:.3g} h/Mpc; effective size {diagnostics['ess']:,.0f}")
    if result["converged"]:
        for name, estimate in result["parameters"].items():
            print(f"  {name:7} = {with_error(Estimate(**estimate)).replace('±', '+-')}")
        print("  chi2: best {chi2_min:.1f}, mean {chi2_mean:.1f}, for {n_dof} degrees of freedom".format(**metrics))
        if metrics["fob"] is not None:
            projection = "" if metrics["fob_noiseless"] is None else f"; {metrics['fob_noiseless']:.2f} without noise"
            print("  FoB {fob:.2f} (68 %: {fob_thresholds[0]:.2f}{}), FoM {fom:.3g}".format(projection, **metrics))
    else:
        print("  did not converge")
    _conclude(result, out)


def _conclude(result: dict[str, Any], out: Path) -> None:
    for warning in result["warnings"]:
        print(f"warning: {warning}", file=sys.stderr)
    print(f"Results: {out / 'result.json'}, {out / 'report.html'}")
    if not result["converged"]:
        raise typer.Exit(FAILED)


@app.command()
def field(
    config: ConfigFile, out: Out, overrides: Overrides = None, overwrite: Overwrite = False, resume: Resume = False
) -> None:
    """Infer sigma8 at the field level, with the initial field known.

    Example: urfeld field halos.toml --out run --set model.cutoff=0.1
    """
    with _progress_bars() as track:
        result = urfeld.run_field(config, out, overrides or (), overwrite=overwrite, resume=resume, track=track)
    _summarise(result, out)


@app.command()
def theory(
    config: ConfigFile, out: Out, overrides: Overrides = None, overwrite: Overwrite = False, resume: Resume = False
) -> None:
    """Tabulate the one-loop power spectrum and its terms.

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
    _summarise_fit(result, out)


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
