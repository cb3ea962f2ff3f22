"""Catalogues in the containers of particular codes: Abacus's CompaSO, and the bigfiles of FastPM and MP-Gadget."""

from pathlib import Path

import numpy as np

from urfeld.errors import InputError
from urfeld.io.containers import Container
from urfeld.io.files import within
from urfeld.io.finders import stated_by
from urfeld.io.layout import Layout
from urfeld.io.tables import array_table

_MPC, _SOLAR_MASS = 3.085678e24, 1.989e33  # in cm and g


def compaso_layout(path: Path, container: Container) -> Layout:
    """A halo_info file. Positions are fractions of a box centred on 0, and a halo's mass is its particles'."""
    box, mass = container.number("BoxSizeHMpc", "BoxSize"), container.number("ParticleMassHMsun")
    speed, Omega_m = container.number("VelZSpace_to_kms"), container.number("Omega_M")
    if not (box and mass):
        raise InputError("its header has no BoxSize or ParticleMassHMsun. Give a halo_info file of Abacus.")
    columns: dict[str, str | int] = {"position": "x_L2com", "velocity": "v_L2com", "mass": "N"}
    table, note = array_table(container.arrays, whole=True), "the halos are read as stored, without Abacus's cleaning."
    redshift = container.number("Redshift")
    return Layout("compaso", [path], [table], columns, box, mass, speed, 1.0, redshift, Omega_m, notes=(note,))


def bigfile_layout(path: Path, container: Container, dataset: str | None) -> Layout:
    """By default the halos where there are any, then the dark matter.

    FastPM and MP-Gadget state their units in a Header. Without one, as from nbodykit, they are Mpc/h, Msun/h and km/s.
    """
    groups = sorted({name.rpartition("/")[0] for name in container.arrays if name.endswith("Position")})
    preferred = [name for name in groups if name.startswith(("LL-", "FOFGroups"))] or [
        name for name in groups if name == "1"
    ]
    if dataset is None and len(preferred or groups) > 1:
        raise InputError(f"it holds several catalogues. Choose one of {', '.join(groups)} with `dataset`.")
    dataset = dataset or next(iter(preferred or groups), None) or None
    arrays = {name.rpartition("/")[2]: array for name, array in within(container.arrays, dataset).items()}
    number, stated = container.number, stated_by(container)
    scale = number("ScalingFactor", "Time")
    if stated["redshift"] is None and scale:
        stated["redshift"] = 1 / scale - 1
    if not any(
        key.lower().startswith("header/") and key.endswith(("/Time", "/ScalingFactor")) for key in container.attributes
    ):
        return Layout("bigfile", [path], [array_table(arrays)], **stated)  # type: ignore[arg-type]

    is_fastpm = number("ScalingFactor") is not None
    columns: dict[str, str | int] = {
        role: prefix + name
        for role, name in (("position", "Position"), ("velocity", "Velocity"))
        for prefix in ("", "MassCenter")
        if prefix + name in arrays
    }
    mass = float(f"{(number('UnitMass_in_g') or 1e10 * _SOLAR_MASS) / _SOLAR_MASS:.4g}")
    table = np.ravel(container.attributes.get("Header/MassTable", []))
    particle = number("M0") or (table[1] if len(table) > 1 else None)
    if "Mass" not in arrays and "Length" in arrays and particle:
        columns["mass"], mass = "Length", mass * particle
    length = float(f"{(number('UnitLength_in_cm') or _MPC / (1 if is_fastpm else 1000)) / _MPC:.5g}")
    peculiar = number("UsePeculiarVelocity") or (is_fastpm and number("UsePeculiarVelocity") is None)
    velocity = 1.0 if peculiar else scale and 1 / scale  # otherwise they are stored times a
    return Layout("bigfile", [path], [array_table(arrays)], columns, length, mass, velocity, **stated)  # type: ignore[arg-type]
