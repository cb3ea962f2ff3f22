"""The galaxies of `urfeld mock`."""

import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from urfeld.app.mock_config import MockConfig
from urfeld.app.mock_stages import Run
from urfeld.cosmology.growth import growth_factor
from urfeld.errors import InputError
from urfeld.measure.catalogue import Catalogue
from urfeld.mesh.field import MeshField
from urfeld.mesh.grid import Grid
from urfeld.mocks.abundance import watson_density
from urfeld.mocks.calibration import calibrate_hod, halo_bias
from urfeld.mocks.hod import Galaxies, halo_masses, halo_redshift, populate
from urfeld.mocks.snapshot import particle_mass

_MARGIN = 3  # over the published mass function, for sample variance and other linking lengths


def require_enough_halos(config: MockConfig) -> None:
    """Refuse, before the simulation, a number density far beyond what its halos will allow."""
    if not (section := config.galaxies) or section.nbar is None or config.halos.b > 0.25:
        return
    cosmology, power = config.cosmology.build(), config.cosmology.power_today()
    lightest = config.halos.min_members * particle_mass(Grid(config.mock.box or 0, config.gravity.particles), cosmology)
    edges, hod = lightest * np.geomspace(1, 1e5, 51), section.hod()
    mass = np.sqrt(edges[1:] * edges[:-1]) * 10**hod.log_M_min / lightest  # as if log_M_min were the lightest
    occupation = (hod.centrals(mass) + hod.satellites(mass)) / hod.f_max
    for index, z in enumerate(redshifts := config.mock.redshifts or [0.0]):
        most = occupation @ watson_density(edges, power.scaled(float(growth_factor(cosmology, z))), cosmology.Omega_cb)
        if (nbar := section.targets(redshifts, index)["nbar"]) > _MARGIN * most:
            raise InputError(
                f"galaxies.nbar = {nbar:g} is beyond the mass resolution: halos from log10 M = "
                f"{math.log10(lightest):.2f} up allow about {most:.2g} at z = {z:g}. Use more particles or a smaller "
                "box, or lower nbar."
            )


def occupy(
    run: Run, halos: Catalogue, matter: MeshField | None, warnings: list[str]
) -> tuple[Galaxies, dict[str, Any]]:
    """The galaxies of `halos`, and their truth."""
    section, redshift, redshifts = run.config.galaxies, halo_redshift(halos), run.config.mock.redshifts or [0.0]
    assert section
    hod, targets = section.hod(), section.targets(redshifts, int(np.argmin(abs(np.array(redshifts) - redshift))))
    bias = halo_bias(halos, run.cosmology, matter, run.power.scaled(float(growth_factor(run.cosmology, redshift))))
    if targets:
        hod = calibrate_hod(halos, bias, shape=hod, **targets)
    elif hod.centrals(lightest := halo_masses(halos).min()) > 0.1 * hod.f_max:
        warnings.append(
            f"the HOD also occupies halos below the lightest, log10 M = {math.log10(lightest):.2f}, so the sample "
            "lacks their galaxies. Raise log_M_min, or use lighter halos."
        )
    seed = run.seed_at(redshift, section.seed)
    found = populate(halos, hod, run.cosmology, seed=seed, concentration=section.concentration)
    satellites = 1 - float(found.is_central.mean())
    return found, {"hod": asdict(hod), "b1": float(bias[found.host].mean()), "satellite_fraction": satellites}


def write_galaxies(run: Run, found: Galaxies, hod: dict[str, float], settings: dict[str, Any], path: Path) -> None:
    galaxies, redshift = found.catalogue, halo_redshift(found.catalogue)
    arrays = {"position": galaxies.positions, "velocity": galaxies.velocities, "mass": galaxies.mass}
    arrays |= {"host": found.host, "is_central": found.is_central.astype(np.uint8)}
    run.write(path, arrays, galaxies.box, redshift, settings=settings, **hod)
