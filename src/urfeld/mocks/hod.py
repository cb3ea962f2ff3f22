"""The halo occupation distribution of Pezzotta et al. (2024), Eqs. 1-2, with NFW satellites."""

import math
from dataclasses import astuple, dataclass
from numbers import Integral

import numpy as np
from scipy.special import erf, expit, lambertw

from urfeld.cosmology.parameters import Cosmology
from urfeld.errors import InputError
from urfeld.machine import require_memory
from urfeld.measure.catalogue import CRITICAL_DENSITY, Catalogue

_GRAVITY = 4.30091e-9  # Mpc (km/s)^2 / Msun
_OVERDENSITY = 200  # of a halo, over the mean density
_HOD_STREAM = 2


@dataclass(frozen=True, kw_only=True)
class HOD:
    """A halo occupation (Pezzotta et al. 2024, Eqs. 1-2). Masses are log10(M h / Msun), and

    <N_cen> = f_max / 2 [1 + erf((log M - log_M_min) / sigma_log_M)] [1 - (1 - f_min / f_max) / (1 + 10^x)],
    <N_sat> = <N_cen> (M / M1)^alpha,    with x = 2 (log M - log_M_drop) / k.

    So the second bracket runs from f_min / f_max to 1 with rising mass, and back for a negative k. By default it
    is 1, `log_M_drop` is half a dex above `log_M_min`, and `log_M1` 1.3 dex.
    """

    log_M_min: float = 13.0
    sigma_log_M: float = 0.3
    f_max: float = 1.0
    f_min: float = math.nan
    log_M_drop: float = math.nan
    k: float = 1.0
    log_M1: float = math.nan
    alpha: float = 1.0

    def __post_init__(self) -> None:
        defaults = {"f_min": self.f_max, "log_M_drop": self.log_M_min + 0.5, "log_M1": self.log_M_min + 1.3}
        for name, default in defaults.items():
            if math.isnan(getattr(self, name)):
                object.__setattr__(self, name, default)
        masses = (self.log_M_min, self.log_M_drop, self.log_M1)
        rules = {
            "finite numbers": all(map(math.isfinite, astuple(self))),
            "log_M_min, log_M_drop and log_M1 as log10(M h / Msun), from 5 to 20": 5
            <= min(masses)
            <= max(masses)
            <= 20,
            "probabilities with 0 <= f_min <= f_max <= 1 and f_max > 0": 0 <= self.f_min <= self.f_max <= 1
            and self.f_max,
            "sigma_log_M above 0": self.sigma_log_M > 0,
            "a k other than 0": self.k != 0,
            "alpha from 0 to 5": 0 <= self.alpha <= 5,
        }
        for rule, holds in rules.items():
            if not holds:
                raise InputError(f"{self} is not possible. Give {rule}.")

    def centrals(self, mass: np.ndarray) -> np.ndarray:
        """The mean number in a halo of `mass` [Msun/h]."""
        with np.errstate(divide="ignore"):
            log_mass = np.log10(mass)
        below_drop = expit(-2 * math.log(10) / self.k * (log_mass - self.log_M_drop))
        step = (1 + erf((log_mass - self.log_M_min) / self.sigma_log_M)) / 2
        return step * (self.f_max - (self.f_max - self.f_min) * below_drop)

    def satellites(self, mass: np.ndarray) -> np.ndarray:
        """The mean number in a halo of `mass` [Msun/h]."""
        return self.centrals(mass) * (mass / 10**self.log_M1) ** self.alpha


@dataclass(frozen=True, eq=False)
class Galaxies:
    """What `populate` returns. The `catalogue`'s mass [Msun/h] is the host's.

    `host` indexes the halos, and those that `is_central` marks come first.
    """

    catalogue: Catalogue
    host: np.ndarray
    is_central: np.ndarray


def halo_masses(halos: Catalogue) -> np.ndarray:
    if halos.mass is None or halos.mass.min() < 0 or not halos.mass.max() > 1e5:
        raise InputError(f"{halos.name} has no masses in Msun/h to occupy by. Name their column in `columns`.")
    return halos.mass.astype(float)


def halo_redshift(halos: Catalogue) -> float:
    if halos.redshift is None:
        raise InputError(f"{halos.name} has no redshift, which sets the halos' sizes and bias. Give it.")
    return halos.redshift


def nfw_radii(shares: np.ndarray, concentration: np.ndarray) -> np.ndarray:
    """The radius, over the halo's, inside which lie those `shares` of the mass of an NFW profile."""
    enclosed = shares * (np.log1p(concentration) - concentration / (1 + concentration))
    return (-1 / lambertw(-np.exp(-1 - np.maximum(enclosed, 1e-14))).real - 1) / concentration


def populate(
    halos: Catalogue, hod: HOD, cosmology: Cosmology, *, seed: int = 0, concentration: float | None = None
) -> Galaxies:
    """The galaxies of an `hod` in `halos`, which need their masses [Msun/h] and redshift.

    Centrals sit at their halo's centre, and satellites are Poisson whether or not it has one.

    They follow an NFW profile out to 200 times the mean density, with the `concentration` of Duffy et al. (2008)
    unless one is given. Their velocities scatter about the halo's by (G M / 2 R)^(1/2) along each axis.
    """
    mass, redshift = halo_masses(halos), halo_redshift(halos)
    if not (isinstance(seed, Integral) and seed >= 0 and (concentration is None or 0.1 <= concentration <= 1000)):
        raise InputError("the seed must be a whole number from 0 up, and the concentration from 0.1 to 1000.")
    generator, expected = np.random.default_rng([seed, _HOD_STREAM]), hod.satellites(mass)
    require_memory(250 * (expected.sum() + len(mass)), f"an HOD with {expected.sum():.3g} satellites", "Raise log_M1.")
    centrals = np.flatnonzero(generator.random(len(mass)) < hod.centrals(mass))
    hosts = np.repeat(np.arange(len(mass)), generator.poisson(expected))
    host = np.concatenate([centrals, hosts])
    if not len(host):
        raise InputError(
            f"the HOD puts no galaxy in {halos.name}, whose log masses reach {math.log10(mass.max()):.2f}. "
            "Lower log_M_min."
        )

    radius = np.cbrt(3 * mass[hosts] / (4 * np.pi * _OVERDENSITY * CRITICAL_DENSITY * cosmology.Omega_m))  # comoving
    duffy = 10.14 * (mass[hosts] / 2e12) ** -0.081 * (1 + redshift) ** -1.01
    distance = radius * nfw_radii(generator.random(len(hosts)), np.broadcast_to(concentration or duffy, len(hosts)))
    directions, kicks = generator.standard_normal((2, len(hosts), 3))
    positions, velocities = halos.positions[host].astype(float), halos.velocities
    positions[len(centrals) :] += directions * (distance / np.linalg.norm(directions, axis=1))[:, None]
    if velocities is not None:
        velocities = velocities[host].astype(float)
        velocities[len(centrals) :] += kicks * np.sqrt(_GRAVITY * mass[hosts] * (1 + redshift) / (2 * radius))[:, None]
    known = {"velocities": velocities, "redshift": redshift, "Omega_m": cosmology.Omega_m}
    catalogue = Catalogue(positions % halos.box, halos.box, mass[host], "the galaxies", **known)  # type: ignore[arg-type]
    return Galaxies(catalogue, host, np.arange(len(host)) < len(centrals))
