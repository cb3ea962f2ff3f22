"""The report of `urfeld field`, and its figures."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from urfeld.app.drawing import BLUE, GREY, ORANGE, PLAIN, as_data_uri, log_ticks, new_figure, title
from urfeld.app.report import render
from urfeld.field.result import FieldFit
from urfeld.mesh.spectra import plane_from_values
from urfeld.progress import Track, silent

_COLUMNS = 3


def posterior_and_power(fit: FieldFit) -> Figure:
    figure, (left, right) = new_figure(1, 2, 3.6)
    if curve := fit.posterior:
        left.plot(curve.values, curve.density, color=BLUE)
        inside = abs(curve.values - fit.alpha.mean) < fit.alpha.sigma
        left.fill_between(curve.values[inside], curve.density[inside], color=BLUE, alpha=0.2, linewidth=0)
        left.set_xlim(curve.values[0], curve.values[-1])
        left.set_ylim(bottom=0)
    left.axvline(1 if curve else fit.alpha.mean, color=GREY, linestyle=":")
    left.set(xlabel="alpha", ylabel="probability density")
    left.locator_params(nbins=6)
    title(left, "Posterior of alpha" if curve else "alpha is fixed")

    power = fit.residual_power
    right.plot(power.k, power.tracers, color=GREY, label="tracers")
    right.errorbar(
        power.k, power.residual, power.residual * np.sqrt(2 / power.modes), fmt=".", color=BLUE, label="residual"
    )
    right.plot(power.k, power.fitted, color=ORANGE, label="fitted variance")
    if shot_noise := fit.diagnostics["shot_noise"]:
        right.axhline(shot_noise, color="black", linestyle="--", linewidth=1, label="Poisson noise")
    right.set(xlabel="k [h/Mpc]", ylabel="P(k) [(Mpc/h)³]", yscale="log")
    ticks = log_ticks(power.residual.min(), power.tracers.max())
    right.yaxis.set(major_locator=ticks, major_formatter=PLAIN, minor_locator=NullLocator())
    right.margins(y=0.2)
    right.legend(loc="upper right", fontsize=8, frameon=False, ncols=2)
    title(right, "Residual power")
    return figure


def estimator_panels(fit: FieldFit) -> Figure:
    """Fig. 1 of Schmidt et al. (2019): each estimate against k, with 2 sigma errors."""
    total, shells = fit.cumulative, fit.per_shell
    names = ["alpha", *(name for name in total.values if name != "alpha")]
    rows = -(-len(names) // _COLUMNS)
    figure, panels = new_figure(rows, _COLUMNS, 1.9 * rows + 0.7, hspace=0.5)
    for index, (name, panel) in enumerate(zip(names, panels, strict=False)):
        scale = fit.box**3 / 1e3 if name == "V2" else 1
        value, sigma = total.values[name] * scale, 2 * total.sigmas[name] * scale
        panel.fill_between(total.k, value - sigma, value + sigma, color=BLUE, alpha=0.2, linewidth=0)
        panel.plot(total.k, value, color=BLUE, label="all modes up to k")
        if name in shells.values:
            panel.errorbar(
                shells.k, shells.values[name], 2 * shells.sigmas[name], fmt=".", color=ORANGE, label="shell at k"
            )
        panel.axvline(fit.model.cutoff, color=GREY, linestyle=":")
        upper = slice(len(value) // 2, None)  # the first bins' errors would flatten all the others
        reach = 2.5 * np.max(abs(value[upper] - value[-1]) + sigma[upper]) + 1e-6 * abs(value[-1])
        panel.set(xlim=(0, 1.04 * fit.model.cutoff), ylim=(value[-1] - reach, value[-1] + reach))
        panel.locator_params(nbins=4)
        panel.tick_params(labelsize=8)
        title(panel, "V2 × volume [1000 (Mpc/h)⁵]" if name == "V2" else name)  # noqa: RUF001
        if index >= len(names) - _COLUMNS:
            panel.set_xlabel("k [h/Mpc]")
    panels[0].axhline(1, color=GREY, linestyle=":")
    panels[0].legend(loc="lower right", fontsize=7, frameon=False)
    for panel in panels[len(names) :]:
        panel.remove()
    return figure


def slices(fit: FieldFit) -> Figure:
    modes = fit.model.modes(fit.box)
    n = max(256, 2 * modes.reach + 2)
    fields = {"Tracers": fit.data, "Model": fit.prediction, "Residual": fit.data - fit.prediction}
    planes = [plane_from_values(values, modes, n) for values in fields.values()]
    limit = 3 * planes[0].std()
    figure, panels = new_figure(1, 3, 3.5, wspace=0.06, right=0.89)
    for name, plane, panel in zip(fields, planes, panels, strict=True):
        image = panel.imshow(plane.T, "RdBu_r", vmin=-limit, vmax=limit, origin="lower", extent=(0, fit.box) * 2)
        panel.set_xlabel("x [Mpc/h]")
        panel.set_xticks(fit.box * np.array([0, 0.25, 0.5, 0.75]))
        title(panel, name)
    panels[0].set_ylabel("y [Mpc/h]")
    for panel in panels[1:]:
        panel.set_yticks([])
    figure.colorbar(image, cax=figure.add_axes((0.9, 0.16, 0.012, 0.75)), label="density contrast")
    return figure


def overview(fits: Sequence[FieldFit]) -> Figure:
    """alpha of each converged fit, numbered as in the report's table."""
    figure, (panel,) = new_figure(1, 1, 2.8)
    shown = [(number, fit.alpha.mean, fit.alpha.sigma) for number, fit in enumerate(fits, 1) if fit.converged]
    panel.errorbar(*np.reshape(shown, (-1, 3)).T, fmt="o", color=BLUE)
    panel.axhline(1, color=GREY, linestyle=":")
    panel.set(xlabel="fit", ylabel="alpha", xlim=(0.5, len(fits) + 0.5))
    panel.locator_params(axis="x", integer=True)
    return figure


def field_report(fits: Sequence[FieldFit], document: dict[str, Any], track: Track = silent) -> str:
    """The page for `fits`, whose stored result is `document`."""
    drawings = (posterior_and_power, estimator_panels, slices)
    return render(
        "field",
        document,
        fits=fits,
        images=[[as_data_uri(draw(fit)) for draw in drawings] for fit in track(fits, "Report")],
        overview=as_data_uri(overview(fits)) if len(fits) > 1 else None,
        has_matter="matter" in document["settings"],
    )
