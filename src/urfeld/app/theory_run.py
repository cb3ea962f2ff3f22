"""`urfeld theory`: a model spectrum and its terms."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field, StrictInt, StrictStr

from urfeld.app.config import STARTED_COSMOLOGY, CosmologySection, File, Multipoles, Number, Section, load_config, shown
from urfeld.app.output import REPORT, claimed, input_hashes, is_finished_table, origin_notes, require_free, write_files
from urfeld.app.theory_report import theory_report
from urfeld.cosmology.linear import LinearPower, linear_power, with_primordial_amplitude
from urfeld.errors import InputError, naming, require_choice
from urfeld.io.results import versions
from urfeld.io.writers import table_text
from urfeld.spectrum.eulerian import PRIMORDIAL
from urfeld.spectrum.hybrid.emulator import hybrid_emulator
from urfeld.spectrum.models import MODELS, SPECTRA, model_power, require_own_options
from urfeld.spectrum.oneloop import OneLoop
from urfeld.spectrum.recipe import Recipe

TABLE = "theory.txt"
_MOST_POINTS = {"fftlog": 100_000, "quadrature": 5000}
_TERMS = {
    "eulerian": (
        "The terms hold no bias, and are resummed as model.wiggles says. By Eqs. 34 and 58 of Pezzotta et al. (2024),\n"
        "P_gg = b1^2 (tree + b1b1) + b1 b2 b1b2 + ... + bG2^2 bG2bG2 + c0 counterterm"
    ),
    "hybrid": (
        "The terms are the spectra of the advected 1, delta, delta^2, s^2 and laplacian(delta). By Eq. 40 of Pezzotta\n"
        "et al. (2024), P_gg = 1_1 + 2 b1L 1_d + b1L^2 d_d + ... + bLapL^2 lap_lap"
    ),
}
_OF_MULTIPOLES = (
    "A term is named after its factor and its multipole: P2 = 1_2 + b1 b1_2 + b1^2 b1b1_2 + ... + c4 c4_2,\n"
    "plus the multipole of (1 + alphaP1 + alphaP2 k^2 + alphaP3 k^2 mu^2) / nbar"
)
_NOISE = " + (1 + alphaP1 + alphaP2 k^2) / nbar"


class Range(Section):
    min: Number
    max: Number
    step: Number | None = None
    points: StrictInt | None = None


class DataSection(Section):
    redshift: Number = shown(..., "of the spectrum", 1.0)
    k: Range | Annotated[list[Number], Field(min_length=1)] = shown(
        ..., "in h/Mpc; or a list", {"min": 0.005, "max": 0.3, "step": 0.005}
    )
    spectrum: str = shown("gg", "galaxies; or gm, mm with matter")
    multipoles: Multipoles | None = shown(None, "for redshift space", [0, 2, 4])
    fiducial: CosmologySection | None = None
    nbar: Number | None = shown(None, "in (h/Mpc)^3; by default there is no noise", 1e-3)
    shot_noise: str = "included"

    def wavenumbers(self, most: int) -> np.ndarray:
        k = self.k
        if isinstance(k, list):
            count = len(k)
        elif not 0 < k.min <= k.max or (k.step is None) == (k.points is None) or (k.step or k.points or 0) <= 0:
            raise InputError("data.k needs 0 < min <= max, and either a step or a number of points, above 0.")
        else:
            count = k.points or math.floor(min((k.max - k.min) / (k.step or 1) + 1e-9, 1e18)) + 1
        if count > most:
            raise InputError(f"data.k has {count:,} values, over the limit of {most:,}. Ask for fewer.")
        if isinstance(k, list):
            return np.array(k)
        return k.min + k.step * np.arange(count) if k.step else np.geomspace(k.min, k.max, count)


class ModelSection(Section):
    name: str = shown("eulerian", "one-loop; or hybrid, with b1L, b2L, bs2L and bLapL")
    wiggles: str = "gaussian"
    loops: str = "fftlog"
    resummation: str | None = None
    emulator: File | None = None


class TheoryConfig(Section):
    started = (*STARTED_COSMOLOGY, "parameters")
    cosmology: CosmologySection
    data: DataSection
    model: ModelSection = ModelSection()
    parameters: dict[str, Number | StrictStr] = shown(
        {}, "a number or a relation; those left out are 0", {"b1": 1.5, "b2": "halo", "bG2": "coevolution"}
    )


def _eulerian_terms(config: TheoryConfig, power: LinearPower, k: np.ndarray, f: Any) -> dict[str, np.ndarray]:
    data, model, cosmology = config.data, config.model, config.cosmology.build()
    loops = OneLoop(power.k, k, cosmology, wiggles=model.wiggles, loops=model.loops, resummation=model.resummation)
    if f is not None and not (isinstance(f, float) and 0 <= f <= 3):
        raise InputError(f"parameters.f is {f!r}. Give a growth rate from 0 to 3, or leave it to the cosmology.")
    recipe = Recipe(
        k,
        data.redshift,
        model.wiggles,
        model.resummation or ("outside" if data.multipoles else "inside"),
        bool(data.multipoles),
        data.fiducial.build() if data.fiducial else None,
        f,
        primordial=bool(config.parameters.keys() & set(PRIMORDIAL)),
    )
    terms = (
        loops.multipoles(power.power, *recipe.background(cosmology)) if data.multipoles else loops.terms(power.power)
    )
    if recipe.primordial:
        table = recipe.table(power, with_primordial_amplitude(cosmology))
        shape = np.shape(terms["b1b2"])
        terms |= {name: row.reshape(shape) for name, row in zip(recipe.terms, table, strict=True) if "phi" in name}
    return terms


def _compute(config: TheoryConfig) -> tuple[dict[str, np.ndarray], LinearPower | None]:
    data, model, cosmology = config.data, config.model, config.cosmology.build()
    require_choice("model.name", model.name, _TERMS)
    require_choice("model.loops", model.loops, _MOST_POINTS)
    require_choice("data.shot_noise", data.shot_noise, ("included", "subtracted"))
    require_choice("data.spectrum", data.spectrum, SPECTRA)
    kind, given = "multipoles" if data.multipoles else data.spectrum, dict(config.parameters)
    if data.multipoles and (model.name, data.spectrum) != ("eulerian", "gg"):
        raise InputError("only the galaxies of the Eulerian model have multipoles. Remove data.multipoles.")
    if data.fiducial and not data.multipoles:
        raise InputError("data.fiducial distorts the multipoles alone. Add data.multipoles, or remove it.")
    optional = PRIMORDIAL * (model.name == "eulerian" and kind != "mm") + ("f",) * bool(data.multipoles)
    for name, value in given.items():
        require_choice(f"parameter of P_{data.spectrum}", name, MODELS[model.name].parameters[kind] + optional)
        if not isinstance(value, str) and abs(value) > 1e12:
            raise InputError(f"parameters.{name} is {value:g}. Check it; no bias is so large.")
    k = data.wavenumbers(_MOST_POINTS[model.loops])
    power, changed = config.cosmology.table_at(data.redshift), model.model_dump(exclude_defaults=True, exclude={"name"})
    require_own_options(model.name, power=power, **changed)
    if model.name == "hybrid":
        terms = hybrid_emulator(model.emulator).terms(cosmology, data.redshift, k)
    else:
        power = power or linear_power(cosmology, data.redshift)
        terms = _eulerian_terms(config, power, k, given.pop("f", None))
    total = model_power(MODELS[model.name], terms, k, given, kind, data.nbar)
    poisson = (data.shot_noise == "subtracted" and data.spectrum != "gm") / (data.nbar or np.inf)
    if not data.multipoles:
        return {"k": k, "P": total - poisson} | terms, power
    total[0] -= poisson
    columns = {f"P{order}": total[order // 2] for order in data.multipoles}
    return {"k": k} | columns | {
        f"{name}_{n}": rows[n // 2] for n in data.multipoles for name, rows in terms.items()
    }, power


def run_theory(
    config_file: str | Path,
    out: str | Path,
    overrides: Sequence[str] = (),
    *,
    overwrite: bool = False,
    resume: bool = False,
) -> dict[str, np.ndarray]:
    """Run a config, write `theory.txt` and `report.html` to `out`, and return the table's columns.

    With `resume`, a table from the same settings is left as it is.
    """
    config, out = load_config(Path(config_file), TheoryConfig, overrides), Path(out)
    with claimed(out):
        return _tabulate(config_file, config, out, overwrite, resume)


def _tabulate(
    config_file: str | Path, config: TheoryConfig, out: Path, overwrite: bool, resume: bool
) -> dict[str, np.ndarray]:
    require_free(out, overwrite or (resume and (out / TABLE).exists()), (TABLE, REPORT))
    with naming(config_file):
        table, power = _compute(config)
    data = config.data
    record = {
        "settings": config.model_dump(mode="json", exclude_none=True) | {"cosmology": config.cosmology.resolved()},
        "inputs": input_hashes({"linear_power": config.cosmology.linear_power, "emulator": config.model.emulator}),
    }
    if resume and not overwrite and is_finished_table(out / TABLE, record):
        return table
    record["versions"] = versions()
    noise = f"Poisson's 1 / nbar is {data.shot_noise}" if data.nbar and data.spectrum != "gm" else "it has no 1 / nbar"
    what = "The multipoles of P_gg" if data.multipoles else f"P is P_{data.spectrum}"
    summary = f"{what} at z = {data.redshift:g}; {noise}. k is in h/Mpc, and P in (Mpc/h)^3."
    notes = [summary, _OF_MULTIPOLES if data.multipoles else _TERMS[config.model.name] + _NOISE, *origin_notes(record)]
    report = theory_report(table, power, config.cosmology.build(), summary, record)
    write_files(out, {REPORT: report, TABLE: table_text("urfeld-theory/1", notes, table)}, overwrite)
    return table
