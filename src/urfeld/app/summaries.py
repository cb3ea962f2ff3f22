"""What the commands print."""

import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from urfeld.app.measure_run import Measurement


def gravity_name(model: dict[str, Any]) -> str:
    """For a model's settings."""
    if model.get("gravity") == "linear":
        return "linear growth"
    return f"{model['steps']} particle-mesh steps" if "steps" in model else f"{model['lpt_order']}LPT"


def _print_estimates(estimates: dict[str, Any], names: Iterable[str], truth: Mapping[str, float] | None = None) -> None:
    """Those of the `names` that have an estimate, each once."""
    from urfeld.inference.display import with_error
    from urfeld.inference.estimate import Estimate

    known = [name for name in dict.fromkeys(names) if name in estimates]
    for name in known:
        beside = f"   (true: {truth[name]:.4g})" if truth and name in truth else ""
        print(f"  {name:{max(map(len, known))}} = {with_error(Estimate(**estimates[name])).replace('±', '+-')}{beside}")


def print_devices(result: dict[str, Any]) -> None:
    if (found := result.get("diagnostics", {})).get("device"):
        hosts = f" in {found['hosts']} processes" * (found["hosts"] > 1)
        print(f"On {found['devices']} {found['device']} device{'s' * (found['devices'] > 1)}{hosts}")


def print_field(result: dict[str, Any], truth: Mapping[str, float] | None = None) -> None:
    for fit in result["fits"]:
        model, diagnostics = fit["model"], fit["diagnostics"]
        what = f"{diagnostics['tracers']:,} tracers" if diagnostics["tracers"] else "a mesh"
        print(f"{Path(fit['name']).name}: {what}, {fit['metrics']['n_modes']:,} modes")
        gravity = f"{gravity_name(model)} of {model['particles']}^3 particles"
        print(
            f"  cutoff {model['cutoff']:g}, k_max {model['k_max']:g} h/Mpc; "
            f"{'the supplied matter field' if 'matter' in result['settings'] else gravity}; "
            f"{model['basis'].title()} bias to order {model['bias_order']}; {model['mesh']}^3 cells"
        )
        if not fit["converged"]:
            print("  did not converge")
            continue
        _print_estimates(fit["parameters"], ["alpha", "sigma8", *result["settings"]["parameters"]], truth)


def print_sample(result: dict[str, Any]) -> None:
    metrics, found, estimates = result["metrics"], result["diagnostics"], result["parameters"]
    print(f"{metrics['n_free_modes']:,} free modes, {found['gradients']:,} gradients")
    if estimates:
        print(
            "  {chains} chains: R-hat {r_hat:.3f}, effective size {ess:.0f}; {divergent} divergent and {non_finite} "
            "non-finite of {transitions:,} transitions".format(**found)
        )
    else:
        print("  the most probable field alone, which gives no estimate of sigma8")
    if not result["converged"]:
        print("  did not converge")
        return
    _print_estimates(estimates, ["alpha", "sigma8", "f", "f_NL", "bao_scale", "n_s", "omega_c", "b1"])
    if "correlation" in metrics:
        print("  r = {correlation:.3f} with the true field; linear filter: {wiener_correlation:.3f}".format(**metrics))


def print_fit(result: dict[str, Any], with_truth: bool = False) -> None:
    metrics, diagnostics = result["metrics"], result["diagnostics"]
    if "synthetic" in result["settings"]["data"]:
        print("A synthetic vector: ", end="")
    print(f"{metrics['n_bins']} bins up to k = {result['k'][-1]:.3g} h/Mpc; effective size {diagnostics['ess']:,.0f}")
    if result["converged"]:
        bare = (name for name in result["parameters"] if not name.endswith("_scaled"))
        _print_estimates(result["parameters"], bare, result["truth"] if with_truth else None)
        print("  chi2: best {chi2_min:.1f}, mean {chi2_mean:.1f}, for {n_dof} degrees of freedom".format(**metrics))
        if metrics["fob"] is not None:
            projection = "" if metrics["fob_noiseless"] is None else f"; {metrics['fob_noiseless']:.2f} without noise"
            print("  FoB {fob:.2f} (68 %: {fob_thresholds[0]:.2f}{}), FoM {fom:.3g}".format(projection, **metrics))
    else:
        print("  did not converge")


def print_scan(result: dict[str, Any]) -> None:
    print("{fits:,} fits: {computed:,} computed, {kept:,} kept, {failed:,} failed".format(**result["diagnostics"]))
    for study, lines in result["answers"].items():
        for line in [f"{study}:"] * bool(study and lines) + [f"  {line}" for line in lines]:
            print(_plain(line))


def print_measurement(found: Measurement) -> None:
    power = found.power
    print(
        f"{len(power.k)} bins up to k = {power.k[-1]:.3g} h/Mpc, on {found.grid.n}^3 cells in {found.grid.box:g} Mpc/h"
    )
    for auto in power.autos or (power,):
        if auto.count:
            state = "subtracted" if auto.subtracted else "included"
            print(f"  {auto.count:,} points; their shot noise, {auto.shot_noise:.5g} (Mpc/h)^3, is {state}")
    if found.bispectrum:
        print(f"  the bispectrum in {len(found.bispectrum.k):,} bins of triangles")
    for note in found.notes:
        print(f"note: {note}", file=sys.stderr)


def print_mock(result: dict[str, Any]) -> None:
    print("The truth: sigma8 = {sigma8:.4f}, h = {h:g}, omega_c = {omega_c:g}".format(**result["truth"]))
    for output in result["outputs"]:
        for name in (name for name in ("halos", "galaxies", "tracers") if name in output):
            found = output[name]
            facts = [f"{key} = {found[key]:.3g}" for key in ("nbar", "b1") if key in found]
            what = f"{found['count']:,} {name}" if "count" in found else f"a field of {name}"
            print(f"  z = {output['redshift']:g}: {', '.join([what, *facts])}")


def _plain(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} {_plain(inner)}" for key, inner in value.items() if inner is not None) or "not stated"
    if isinstance(value, list | tuple):
        return f"({', '.join(map(_plain, value))})"
    text = "not stated" if value is None else f"{value:.7g}" if isinstance(value, float) else str(value)
    return text if text.isprintable() else repr(text)


def print_description(found: dict[str, Any]) -> None:
    units = {
        "box": " Mpc/h",
        "length_unit": " Mpc/h",
        "position_range": " Mpc/h",
        "mass_range": " Msun/h",
        "nbar": " (h/Mpc)^3",
    }
    for key, value in found.items():
        if key != "warnings":
            label, unit = key.replace("_", " ") if key.islower() else key, "" if value is None else units.get(key, "")
            print(f"{label:15}{_plain(value)}{unit}")
    for warning in found["warnings"]:
        print(f"warning: {warning}", file=sys.stderr)
