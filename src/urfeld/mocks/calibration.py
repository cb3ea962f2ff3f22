"""An HOD that gives a wanted number density and linear bias."""

import math
from dataclasses import replace

import numpy as np
from scipy.optimize import brentq

from urfeld.cosmology.linear import LinearPower, linear_power
from urfeld.cosmology.parameters import Cosmology
from urfeld.errors import InputError, require_positive
from urfeld.measure.catalogue import Catalogue
from urfeld.mesh.field import MeshField
from urfeld.mesh.filters import deconvolve
from urfeld.mesh.grid import Grid, fft_friendly
from urfeld.mesh.modes import ModeSet
from urfeld.mesh.particles import read_out
from urfeld.mesh.spectra import field_from_values
from urfeld.mocks.abundance import tinker_bias
from urfeld.mocks.hod import HOD, halo_masses, halo_redshift

_LINEAR_K = 0.05  # h/Mpc
_LEAST_FUNDAMENTALS = 4
_FEWEST_HOSTS = 100
_USUAL = HOD()


def halo_bias(
    halos: Catalogue, cosmology: Cosmology, matter: MeshField | None = None, power: LinearPower | None = None
) -> np.ndarray:
    """A number for each halo, whose mean over any sample of them is that sample's linear bias.

    With the `matter` field that is P_hm / P_mm below 0.05 h/Mpc, or below four fundamentals in a small box. Without
    it, it is the fit of Tinker et al. (2010) for the linear `power` at the halos' redshift, by default CAMB's.
    """
    if matter is None:
        return tinker_bias(
            halo_masses(halos), power or linear_power(cosmology, max(0, halo_redshift(halos))), cosmology.Omega_cb
        )
    modes = ModeSet(halos.box, max(_LINEAR_K, _LEAST_FUNDAMENTALS * 2 * math.pi / halos.box))
    grid, values = Grid(halos.box, fft_friendly(6 * modes.reach)), matter.modes(modes)
    field = field_from_values(values / (2 * np.sum(abs(values) ** 2)), modes, grid.n)
    return np.asarray(read_out(deconvolve(field, grid, "pcs"), halos.positions, grid, "pcs"))


def calibrate_hod(
    halos: Catalogue, bias: np.ndarray, *, nbar: float, b1: float | None = None, shape: HOD = _USUAL
) -> HOD:
    """Move the three masses of `shape` together to reach `b1`, and scale f_max and f_min to reach `nbar` [(h/Mpc)^3].

    `bias` is the `halo_bias`. Without `b1`, the masses are moved to reach `nbar`. `log_M_min` stays at or above the
    lightest halo, since the galaxies below it would have no hosts.
    """
    require_positive("nbar", nbar)
    require_positive("b1", 1.0 if b1 is None else b1)
    # Halos of nearly one mass count as one, so a trial costs the same for any number of them.
    bins, owner, counts = np.unique(
        np.rint(1e3 * np.log10(np.maximum(halo_masses(halos), 1e5))), return_inverse=True, return_counts=True
    )
    mass, summed_bias = 10 ** (bins / 1e3), np.bincount(owner, bias)

    def moved(log_M_min: float) -> HOD:
        by = log_M_min - shape.log_M_min
        return replace(shape, log_M_min=log_M_min, log_M_drop=shape.log_M_drop + by, log_M1=shape.log_M1 + by)

    def density_and_bias(log_M_min: float) -> tuple[float, float]:
        occupation = moved(log_M_min).centrals(mass) + moved(log_M_min).satellites(mass)
        return occupation @ counts / halos.box**3, occupation @ summed_bias / (occupation @ counts)

    lightest = bins[0] / 1e3
    heaviest = max(lightest + 1e-3, np.repeat(bins, counts)[-min(_FEWEST_HOSTS, len(halos) // 5 + 1)] / 1e3)
    resolution = f"the lightest of {halos.name} has log10 M = {lightest:.2f}"
    which, name, wanted = (0, "nbar", nbar) if b1 is None else (1, "b1", b1)
    trials = np.linspace(lightest, heaviest, 40)
    misses = np.array([density_and_bias(trial)[which] for trial in trials]) - wanted
    if not len(crossings := np.flatnonzero(misses[:-1] * misses[1:] <= 0)):
        needs_lighter = (misses[0] < 0) == (b1 is None)
        cause = (
            f"{resolution}. Use more particles or a smaller box"
            if needs_lighter
            else "too few halos are massive enough. Use a larger box"
        )
        raise InputError(
            f"{name} = {wanted:g} is beyond the halos' {'mass resolution' if needs_lighter else 'abundance'}: "
            f"this HOD reaches {wanted + misses.min():.3g} to {wanted + misses.max():.3g}, and {cause}, or ask for a "
            "value in that range."
        )
    found = brentq(lambda trial: density_and_bias(trial)[which] - wanted, *trials[crossings[0] :][:2])
    scale = 1.0 if b1 is None else nbar / density_and_bias(found)[0]
    if scale * shape.f_max > 1:
        raise InputError(
            f"nbar = {nbar:g} is beyond the halos with b1 = {b1:g}: a central in every one gives "
            f"{nbar / scale / shape.f_max:.3g}. Lower nbar or b1, or lower log_M1 for more satellites; {resolution}."
        )
    return replace(moved(found), f_max=scale * shape.f_max, f_min=scale * shape.f_min)
