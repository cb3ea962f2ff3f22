"""The report of `urfeld mock`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator
from scipy.ndimage import gaussian_filter

from urfeld.app.drawing import BLUE, GREY, ORANGE, PLAIN, as_data_uri, log_ticks, new_figure, title
from urfeld.app.mock_stages import Run
from urfeld.app.report import render
from urfeld.measure.catalogue import Catalogue
from urfeld.measure.power import PowerSpectrum
from urfeld.mesh.field import MeshField
from urfeld.mocks.abundance import watson_density
from urfeld.mocks.hod import HOD, Galaxies
from urfeld.mocks.snapshot import particle_mass

_SLAB = 20.0  # Mpc/h
_COLOURS = {"matter": "black", "halos": BLUE, "galaxies": ORANGE, "tracers": BLUE}


@dataclass(frozen=True, eq=False)
class Epoch:
    """What a mock holds at one redshift, by name."""

    redshift: float
    fields: dict[str, Catalogue | MeshField]
    spectra: dict[str, PowerSpectrum]
    truth: dict[str, Any]
    galaxies: Galaxies | None


def _slice(panel: Any, name: str, field: Catalogue | MeshField) -> None:
    box = field.box
    if isinstance(field, MeshField):
        image = field.values[:, :, : max(1, round(_SLAB / field.grid.cell))].mean(axis=2)
        image = gaussian_filter(image, 0.8, mode="wrap")  # a band-limited field rings around its peaks
    else:
        x, y, z = field.positions.T % box
        image = np.histogram2d(x[z < _SLAB], y[z < _SLAB], 100, [(0, box)] * 2)[0]
    panel.imshow(
        image.T, "magma", origin="lower", extent=(0, box) * 2, vmax=max(np.percentile(image, 99.5), image.max() / 10)
    )
    panel.set(xlabel="x [Mpc/h]", ylabel="y [Mpc/h]")
    title(panel, f"The {name} in a slab of {min(_SLAB, box):g} Mpc/h")


def _spectra(panel: Any, epoch: Epoch, run: Run) -> None:
    for name, spectrum in epoch.spectra.items():
        panel.plot(spectrum.k, spectrum.power, color=_COLOURS[name], linewidth=1, label=name)
        if spectrum.shot_noise:
            panel.axhline(spectrum.shot_noise, color=_COLOURS[name], linestyle="--", linewidth=0.7)
    k = np.geomspace(spectrum.k[0], spectrum.k[-1], 200)
    panel.plot(k, run.power(k) * epoch.truth["growth_factor"] ** 2, color=GREY, linestyle=":", label="linear")
    panel.set(xlabel="k [h/Mpc]", ylabel="P(k) [(Mpc/h)³]", xscale="log", yscale="log")
    for axis, limits in ((panel.xaxis, panel.get_xlim()), (panel.yaxis, panel.get_ylim())):
        axis.set(major_locator=log_ticks(*limits), major_formatter=PLAIN, minor_locator=NullLocator())
    panel.legend(fontsize=8, frameon=False, loc="lower left")
    title(panel, "Spectra, with their shot noise (dashed)")


def _mass_function(panel: Any, halos: Catalogue, epoch: Epoch, run: Run) -> None:
    mass = halos.mass[halos.mass > 0]  # type: ignore[index, operator]
    edges = np.geomspace(mass.min(), 1.001 * mass.max(), 13)
    if "matter" in epoch.fields:  # between whole numbers of particles
        particle = particle_mass(run.lattice, run.cosmology)
        edges = particle * (np.unique(np.ceil(edges / particle - 1e-6)) - 0.5)
    counts, widths = np.histogram(mass, edges)[0], np.diff(np.log10(edges))
    centres, per_dex = np.log10(edges[:-1]) + widths / 2, 1 / (halos.box**3 * widths)
    panel.errorbar(centres, counts * per_dex, np.sqrt(counts) * per_dex, fmt=".", color=BLUE, label="halos")
    expected = watson_density(edges, run.power.scaled(epoch.truth["growth_factor"]), run.cosmology.Omega_cb)
    panel.plot(centres, expected / widths, color=GREY, label="Watson et al. (2013)")
    panel.set(xlabel="log10 M [Msun/h]", ylabel="dn / dlog10 M [(h/Mpc)³]", yscale="log")
    panel.legend(fontsize=8, frameon=False, loc="lower left")
    title(panel, "The mass function")


def _occupation(panel: Any, halos: Catalogue, hod: HOD) -> None:
    """Fig. 1 of Pezzotta et al. (2024)."""
    mass = np.geomspace(10 ** (hod.log_M_min - 3 * min(hod.sigma_log_M, 1)), halos.mass.max(), 200)  # type: ignore[union-attr]
    panel.plot(np.log10(mass), hod.centrals(mass), color=ORANGE, label="centrals")
    panel.plot(np.log10(mass), hod.satellites(mass), color=ORANGE, linestyle="--", label="satellites")
    panel.set(xlabel="log10 M [Msun/h]", ylabel="mean number", yscale="log")
    panel.set_ylim(bottom=1e-3 * hod.f_max)
    panel.legend(fontsize=8, frameon=False, loc="upper left")
    title(panel, "The halo occupation")


def _figure(epoch: Epoch, run: Run) -> Figure:
    halos = epoch.fields.get("halos")
    figure, panels = new_figure(2 if halos else 1, 2, 8.2 if halos else 4.2, hspace=0.3, wspace=0.3)
    _slice(panels[0], *next(iter(epoch.fields.items())))
    _spectra(panels[1], epoch, run)
    if isinstance(halos, Catalogue):
        _mass_function(panels[2], halos, epoch, run)
        if "galaxies" in epoch.truth:
            _occupation(panels[3], halos, HOD(**epoch.truth["galaxies"]["hod"]))
        else:
            panels[3].remove()
    return figure


def mock_report(epochs: list[Epoch], run: Run, document: dict[str, Any]) -> str:
    images = [as_data_uri(_figure(epoch, run)) for epoch in run.track(epochs, "Report")]
    box = next(iter(epochs[0].fields.values())).box
    return render(
        "mock", document, result=document, box=box, outputs=list(zip(document["outputs"], images, strict=True))
    )
