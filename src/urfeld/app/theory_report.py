"""The report of `urfeld theory`."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from urfeld.app.drawing import PLAIN, as_data_uri, new_figure, title
from urfeld.app.report import render
from urfeld.cosmology.linear import LinearPower
from urfeld.cosmology.parameters import Cosmology
from urfeld.cosmology.sampling import split_on_grid
from urfeld.cosmology.wiggles import SPLITS
from urfeld.spectrum import multipoles
from urfeld.spectrum.models import HYBRID
from urfeld.spectrum.resummation import BIAS_LOOPS


def _spectrum_and_terms(table: dict[str, np.ndarray]) -> Figure:
    ordered = {name: values[np.argsort(table["k"])] for name, values in table.items()}
    k, style = ordered["k"], ".-" if len(table["k"]) < 20 else "-"
    figure, (left, right) = new_figure(1, 2, 4.0)
    spectra: list[str] = [name for name in ("P", "P0", "P2", "P4") if name in table]
    if "P" in table:
        matter, *terms = ("linear", "b1b1", *BIAS_LOOPS) if "linear" in table else HYBRID.terms
        spectra.append(matter)
    else:
        matter, terms = "linear", [f"{name}_{spectra[0][1]}" for name in multipoles.TERMS[:-3]]
    for name in spectra:
        left.plot(k, k * ordered[name], style, label=name)
    for name in terms:
        right.plot(k, k * ordered[name], style if "lap" not in name else ":", label=name, linewidth=1)
    for panel, heading in ((left, "The model"), (right, "The terms, without their biases")):
        panel.set(xlabel="k [h/Mpc]", ylabel="k P(k) [(Mpc/h)²]")
        title(panel, heading)
    left.legend(fontsize=8, frameon=False, ncols=2, loc="lower right")
    right.legend(
        fontsize=8, frameon=False, ncols=len(terms) // 4 + 1, loc="lower left" if matter == "linear" else "upper right"
    )
    return figure


def _splits(power: LinearPower, cosmology: Cosmology) -> Figure:
    """Fig. 15 of Pezzotta et al. (2024)."""
    k = np.geomspace(1e-5, 100, 2000)
    figure, (panel,) = new_figure(1, 1, 3.2)
    for method in SPLITS[:-1]:
        linear, smooth = split_on_grid(power.k, k, cosmology, method)(power.power)
        panel.plot(k, smooth / linear, label=method, linewidth=1)
    panel.set(xlabel="k [h/Mpc]", ylabel="no-wiggle over linear", xscale="log", xlim=(1e-3, 2))
    panel.xaxis.set(major_formatter=PLAIN, minor_locator=NullLocator())
    panel.legend(fontsize=8, frameon=False, loc="upper left")
    title(panel, "The three wiggle splits")
    return figure


def theory_report(
    table: dict[str, np.ndarray], power: LinearPower | None, cosmology: Cosmology, summary: str, record: dict[str, Any]
) -> str:
    spectrum, splits = as_data_uri(_spectrum_and_terms(table)), power and as_data_uri(_splits(power, cosmology))
    return render("theory", record, summary=summary, spectrum=spectrum, splits=splits)
