"""The report of `urfeld sample`, and its figures."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from urfeld.app.corner import corner_plot
from urfeld.app.drawing import BLUE, GREY, as_data_uri, new_figure, title
from urfeld.app.report import render
from urfeld.field.free.result import Correlation, FieldPosterior, Reconstruction

_COLUMNS = 3
_MOST_POINTS = 1000  # of a trace


def traces(found: FieldPosterior) -> Figure:
    chains = {name: draws for name, draws in found.chains.items() if name != "sigma8"}
    chains["ln posterior"] = found.log_posterior - found.log_posterior.mean()
    rows, length = -(-len(chains) // _COLUMNS), found.log_posterior.shape[1]
    figure, panels = new_figure(rows, _COLUMNS, 1.5 * rows + 0.8, hspace=0.55)
    shown = np.arange(0, length, -(-length // _MOST_POINTS))
    for index, ((name, draws), panel) in enumerate(zip(chains.items(), panels, strict=False)):
        panel.plot(shown * found.diagnostics["thinning"], draws[:, shown].T, linewidth=0.5)
        panel.locator_params(nbins=4)
        panel.tick_params(labelsize=8)
        panel.set_xlabel("transition" * (index >= len(chains) - _COLUMNS))
        title(panel, name)
    for panel in panels[len(chains) :]:
        panel.remove()
    return figure


def slices(found: Reconstruction) -> Figure:
    """The plane z = 0 of each field. A mean and its truth share their colours."""
    rows = [{"initial": found.fields["initial"]}, {"evolved": found.fields["evolved"]}]
    for row, name in zip(rows, ("initial", "evolved"), strict=True):
        if (variance := found.fields.get(f"{name}_variance")) is not None:
            row[f"{name}: standard deviation"] = np.sqrt(np.maximum(variance[..., :1], 0))
    if found.truth is not None:
        rows[0]["initial: the truth"] = found.truth
    rows = rows if len(rows[1]) > 1 else [rows[0] | rows[1]]
    figure, panels = new_figure(
        len(rows), len(rows[0]), 0.6 + 7.6 / len(rows[0]) * len(rows), right=0.94, wspace=0.3, hspace=0.25
    )
    for start, row in zip(range(0, len(panels), len(rows[0])), rows, strict=True):
        limit = 3 * next(iter(row.values())).std()
        for (name, field), panel in zip(row.items(), panels[start:], strict=False):
            colours = {"cmap": "viridis"} if "deviation" in name else {"cmap": "RdBu_r", "vmin": -limit, "vmax": limit}
            image = panel.imshow(
                field[:, :, 0].T, origin="lower", extent=(0, found.box) * 2, interpolation="lanczos", **colours
            )
            figure.colorbar(image, cax=panel.inset_axes((1.02, 0, 0.04, 1))).ax.tick_params(labelsize=8)
            panel.tick_params(labelsize=8)
            title(panel, name)
            panel.set_xlabel("x [Mpc/h]" * (row is rows[-1]))
        panels[start].set_ylabel("y [Mpc/h]")
    for panel in panels[sum(map(len, rows)) :]:
        panel.remove()
    return figure


def correlation(found: Correlation) -> Figure:
    figure, (panel,) = new_figure(1, 1, 3.0)
    panel.plot(found.k, found.field, "o-", color=BLUE, label="this reconstruction")
    panel.plot(found.k, found.wiener, ".--", color=GREY, label="linear Wiener filter")
    panel.set(xlabel="k [h/Mpc]", ylabel="correlation with the truth")
    panel.legend(frameon=False)
    return figure


def sample_report(found: Reconstruction, document: dict[str, Any]) -> str:
    """The page for `found`, whose stored result is `document`."""
    figures = {"slices": slices(found)} | ({"correlation": correlation(found.correlation)} if found.correlation else {})
    if isinstance(found, FieldPosterior):
        columns = {name: draws.ravel() for name, draws in found.chains.items() if name != "sigma8"}
        weights = np.full(found.log_posterior.size, 1 / found.log_posterior.size)
        medians = {name: estimate.best for name, estimate in found.parameters.items()}
        smoothing = 14 * found.diagnostics["ess"] ** (-1 / 3)
        figures |= {"traces": traces(found), "corner": corner_plot(columns, weights, medians, {}, max(1.2, smoothing))}
    images = {name: as_data_uri(figure) for name, figure in figures.items()}
    return render("sample", document, found=found, images=images, settings=document["settings"])
