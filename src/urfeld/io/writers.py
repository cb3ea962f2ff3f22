"""Text tables that `numpy.loadtxt` reads, and chains that GetDist and ArviZ read."""

import io
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from urfeld.inference.chain import Chain, label
from urfeld.io.bispectra import BISPECTRUM_FORMAT
from urfeld.io.spectra import POWER_FORMAT

if TYPE_CHECKING:
    from urfeld.measure.power import PowerSpectrum
    from urfeld.measure.triangles import Bispectrum

_CHAIN_FORMAT = "urfeld-chain/1"


def stored_chains(folder: Path) -> list[Path]:
    """The chains of any command. GetDist reads all such tables in a folder as one run."""
    pattern = r"chain((_\d+)?\.txt|\.paramnames|\.ranges|\.properties\.ini|s\.nc)"
    return sorted(path for path in folder.glob("chain*") if re.fullmatch(pattern, path.name))


def table_text(format_name: str, notes: Sequence[str], columns: Mapping[str, np.ndarray], digits: int = 10) -> str:
    """The header has the format's name and version, then the `notes`, then the columns' names."""
    lines = [line for note in (f"format: {format_name}", *notes, " ".join(columns)) for line in note.splitlines()]
    values = np.column_stack(list(columns.values()))
    row = " ".join([f"%.{digits}g"] * len(columns)) + "\n"
    return "".join(f"# {line}\n" for line in lines) + row * len(values) % tuple(values.ravel().tolist())


def chain_files(chain: Chain, *, joined: bool = False) -> dict[str, str]:
    """GetDist's files: a table for each Markov chain, or one for them all if they are `joined`."""
    weights = np.ones(chain.log_posterior.shape) if chain.weights is None else chain.weights / chain.weights.max()
    columns = {"weight": weights, "minus_log_posterior": -chain.log_posterior, **chain.columns}
    parts: dict[str, Any] = {f"chain_{row + 1}.txt": row for row in range(len(weights))}
    files = {
        "chain.paramnames": "".join(f"{name}{'*' * (name in chain.derived)} {label(name)}\n" for name in chain.columns),
        "chain.ranges": "".join(
            f"{name} {low!r} {high!r}\n".replace("inf", "N") for name, (low, high) in chain.limits.items()
        ),
        "chain.properties.ini": f"burn_removed = T\nsampler = {chain.kind}\n",
    }
    for file, rows in ({"chain.txt": slice(None)} if joined else parts).items():
        table = {name: draws[rows].ravel() for name, draws in columns.items()}
        files[file] = table_text(_CHAIN_FORMAT, ["The samples hold no burn-in."], table, digits=8)
    return files


def arviz_file(chain: Chain) -> dict[str, bytes]:
    """ArviZ's netCDF-4 file, which is HDF5 with named dimensions. Weighted draws have none."""
    if chain.weights is not None:
        return {}
    import h5netcdf

    stream = io.BytesIO()
    with h5netcdf.File(stream, "w") as file:
        file.attrs["format"] = _CHAIN_FORMAT
        for title, variables in (("posterior", chain.columns), ("sample_stats", {"lp": chain.log_posterior})):
            group = file.create_group(title)
            group.dimensions = sizes = dict(zip(("chain", "draw"), chain.log_posterior.shape, strict=True))
            for name, size in sizes.items():
                group.create_variable(name, (name,), data=np.arange(size))
            for name, draws in variables.items():
                group.create_variable(name, tuple(sizes), data=draws)
    return {"chains.nc": stream.getvalue()}


def sample_facts(spectrum: PowerSpectrum, redshift: float | None) -> dict[str, Any]:
    """What a fit needs besides a table's columns."""
    return {
        "box": spectrum.bins.box,
        "redshift": redshift,
        "nbar": [1 / auto.shot_noise if auto.shot_noise else None for auto in spectrum.autos or (spectrum,)],
        "shot_noise": "subtracted" if spectrum.subtracted else "included",
        "line_of_sight": spectrum.line_of_sight,
    }


def power_text(spectrum: PowerSpectrum, redshift: float | None, notes: Sequence[str]) -> str:
    """`power.txt`."""
    autos, bins = spectrum.autos or (spectrum,), spectrum.bins
    facts = sample_facts(spectrum, redshift) | {"rows": len(bins.low)}
    columns = {"k": spectrum.k, "P": spectrum.power, "modes": spectrum.modes, "k_low": bins.low, "k_high": bins.high}
    columns["sigma"] = spectrum.sigma
    for order in list(spectrum.multipoles)[1:]:
        columns |= {f"P{order}": spectrum.multipoles[order], f"sigma{order}": spectrum.sigmas[order]}
    for fields, auto in zip(("11", "22"), spectrum.autos, strict=False):
        columns |= {f"P_{fields}": auto.power, f"sigma_{fields}": auto.sigma}
    noises = " and ".join(f"{auto.shot_noise:.8g}" for auto in autos)
    conventions = [
        "k [h/Mpc] is the mean over the modes with k_low <= k < k_high, which count k and -k.",
        "P and its Gaussian error sigma are in (Mpc/h)^3."
        + " P is the cross spectrum of P_11 and P_22." * len(spectrum.autos[:1]),
        f"The shot noise 1 / nbar = {noises} is {facts['shot_noise']}.",
    ]
    return table_text(POWER_FORMAT, [*conventions, f"facts: {json.dumps(facts)}", *notes], columns, digits=12)


def bispectrum_text(spectrum: Bispectrum, facts: dict[str, Any], notes: Sequence[str]) -> str:
    sides = {f"k{side + 1}": spectrum.k[:, side] for side in range(3)}
    values = {"B": spectrum.bispectrum, "triangles": spectrum.triangles, "shot_noise": spectrum.shot_noise}
    edges = {
        f"k{side + 1}_{end}": getattr(spectrum.bins, end)[spectrum.indices[:, side]]
        for side in range(3)
        for end in ("low", "high")
    }
    conventions = [
        "k1, k2, k3 [h/Mpc] are means over the triangles, which count each (k1, k2, k3) with its sides in those bins.",
        "B, its shot noise and its Gaussian error sigma are in (Mpc/h)^6.",
        f"The shot noise is {'subtracted' if spectrum.subtracted else 'included'}.",
        f"The box is {spectrum.bins.box:.10g} Mpc/h.",
        f"facts: {json.dumps(facts)}",
    ]
    columns = sides | values | {"sigma": spectrum.sigma} | edges
    return table_text(BISPECTRUM_FORMAT, [*conventions, *notes], columns, digits=12)
