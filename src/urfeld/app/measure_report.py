"""The report of `urfeld measure`."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from urfeld.app.drawing import BLUE, GREY, ORANGE, PLAIN, as_data_uri, log_ticks, new_figure, title
from urfeld.app.report import render
from urfeld.measure.bispectrum import Bispectrum
from urfeld.measure.power import PowerSpectrum

if TYPE_CHECKING:
    from urfeld.app.measure_run import Measurement

_COLOURS = (BLUE, ORANGE, GREY)


def _power(spectrum: PowerSpectrum) -> Figure:
    """Fig. 2 of Pezzotta et al. (2024), with the multipoles beside it."""
    figure, (left, right) = new_figure(1, 2, 3.8, left=0.11)
    curves = dict(
        zip(("cross", "first", "second") if spectrum.autos else ("P",), (spectrum, *spectrum.autos), strict=True)
    )
    for (label, each), colour in zip(curves.items(), _COLOURS, strict=False):
        left.plot(
            each.k,
            np.where(each.power > 0, each.power, np.nan),
            ".-",
            color=colour,
            markersize=3,
            linewidth=0.7,
            label=label,
        )
        if each.shot_noise:
            left.axhline(each.shot_noise, color=colour, linestyle="--", linewidth=0.8)
    left.set(xlabel="k [h/Mpc]", ylabel="P(k) [(Mpc/h)³]", xscale="log")
    if any(np.any(each.power > 0) for each in curves.values()):
        left.set_yscale("log")
    for axis, limits in ((left.xaxis, left.get_xlim()), (left.yaxis, left.get_ylim())):
        if axis.get_scale() == "log":
            axis.set(major_locator=log_ticks(*limits), major_formatter=PLAIN, minor_locator=NullLocator())
    title(left, "The power spectrum, and the shot noise (dashed)")
    for (order, values), colour in zip(spectrum.multipoles.items(), _COLOURS, strict=False):
        k, sigma = spectrum.k, spectrum.sigmas[order]
        right.fill_between(k, k * (values - sigma), k * (values + sigma), color=colour, alpha=0.25, linewidth=0)
        right.plot(k, k * values, color=colour, linewidth=1, label=f"l = {order}")
    right.set(xlabel="k [h/Mpc]", ylabel="k P(k) [(Mpc/h)²]")
    title(right, "With its Gaussian errors")
    for panel, count in ((left, len(curves)), (right, len(spectrum.multipoles))):
        if count > 1:
            panel.legend(fontsize=8, frameon=False, loc="upper right" if panel is left else "upper left")
    return figure


def _bispectrum(spectrum: Bispectrum) -> Figure:
    figure, (panel,) = new_figure(1, 1, 3.2)
    scale, rows = spectrum.k.prod(axis=1), np.arange(len(spectrum.k))
    low, high = (scale * (spectrum.bispectrum + sign * spectrum.sigma) for sign in (-1, 1))
    panel.fill_between(rows, low, high, color=BLUE, alpha=0.25, linewidth=0)
    panel.plot(rows, scale * spectrum.bispectrum, color=BLUE, linewidth=0.7, label="B")
    panel.plot(rows, scale * spectrum.shot_noise, color=ORANGE, linewidth=0.7, label="shot noise")
    panel.set(xlabel="row of bispectrum.txt", ylabel="k1 k2 k3 B [(Mpc/h)³]")
    panel.legend(fontsize=8, frameon=False, loc="upper left")
    title(panel, "The bispectrum, with its Gaussian errors")
    return figure


def measure_report(found: Measurement, names: list[str], method: str, record: dict[str, Any]) -> str:
    return render(
        "measure",
        record | {"warnings": found.notes},
        found=found,
        spectra=list(zip(names, found.power.autos or (found.power,), strict=True)),
        method=method,
        power=as_data_uri(_power(found.power)),
        bispectrum=found.bispectrum and as_data_uri(_bispectrum(found.bispectrum)),
    )
