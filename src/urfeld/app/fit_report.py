"""The report of `urfeld fit`."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from urfeld.app.corner import corner_plot
from urfeld.app.drawing import BLUE, GREY, ORANGE, as_data_uri, new_figure, title
from urfeld.app.report import render
from urfeld.spectrum.result import SpectrumFit


def best_fit_and_residuals(fit: SpectrumFit) -> Figure:
    spectra = fit.spectra
    figure, panels = new_figure(len(spectra), 2, 0.5 + 2.8 * len(spectra), hspace=0.4)
    for (name, (measured, sigma, model)), left, right in zip(spectra.items(), panels[::2], panels[1::2], strict=True):
        data = fit.likelihood.prediction.data
        x, scale, labels = data.k, data.k, ("k [h/Mpc]", "k P(k) [(Mpc/h)²]")
        if name == "B" and data.bispectrum:
            x, scale = np.arange(len(model)), data.bispectrum.k.prod(axis=1)
            labels = "bin of triangles", "k1 k2 k3 B [(Mpc/h)³]"
        left.vlines(x, scale * (measured - sigma), scale * (measured + sigma), color=BLUE, linewidth=0.7)
        left.plot(x, scale * measured, ".", color=BLUE, markersize=3)
        left.plot(x, scale * model, color=ORANGE, linewidth=1)
        left.set(xlabel=labels[0], ylabel=labels[1])
        title(left, f"{'P_gg' if name == 'ratio' else 'P_' * name.islower() + name} and the best fit")
        right.axhspan(-1, 1, color=GREY, alpha=0.15, linewidth=0)
        right.plot(x, (measured - model) / sigma, ".", color=BLUE, markersize=4)
        right.set(xlabel=labels[0], ylabel="(data - model) / error")
        title(right, "Residuals")
        for panel in (left, right):
            panel.locator_params(nbins=5)
    return figure


def fit_report(fit: SpectrumFit, document: dict[str, Any]) -> str:
    """The page for `fit`, whose stored result is `document`."""
    columns = dict(zip(fit.names, fit.samples.points.T, strict=True))
    best = {name: estimate.best for name, estimate in fit.parameters.items()}
    return render(
        "fit",
        document,
        fit=fit,
        settings=document["settings"],
        data=fit.likelihood.prediction.data,
        corner=as_data_uri(corner_plot(columns, fit.samples.weights, best, fit.truth)),
        residuals=as_data_uri(best_fit_and_residuals(fit)),
    )
