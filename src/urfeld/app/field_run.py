"""`urfeld field`: from a config to a stored result."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from urfeld.app.config import CosmologySection, load_config
from urfeld.app.field_config import FieldConfig, MeshSection
from urfeld.app.output import finished_result, require_free, write_result
from urfeld.app.report import field_report
from urfeld.cosmology.growth import growth_factor
from urfeld.cosmology.linear import LinearPower, linear_power
from urfeld.cosmology.parameters import Cosmology
from urfeld.errors import InputError
from urfeld.field.fit import fit_fields
from urfeld.field.result import FieldFit
from urfeld.io.catalogues import read_catalogue
from urfeld.io.meshes import read_mesh
from urfeld.io.results import field_document
from urfeld.io.spectra import read_linear_power
from urfeld.mesh.field import MeshField
from urfeld.progress import Track, silent
from urfeld.store.cache import content_hash

_TABLE_TOLERANCE = 0.03  # neutrinos of 0.3 eV raise the sigma8 of a table without them by 2 %


def _power_today(section: CosmologySection, cosmology: Cosmology) -> LinearPower | None:
    """The user's table at z = 0. An amplitude in the config must agree with it, and is then the reference."""
    if section.linear_power is None:
        return None
    table = read_linear_power(section.linear_power).scaled(1 / growth_factor(cosmology, section.linear_power_redshift))
    if not section.states_amplitude:
        return table
    stated = cosmology.sigma8 or linear_power(cosmology).sigma8
    if abs(table.sigma8 / stated - 1) > _TABLE_TOLERANCE:
        raise InputError(
            f"{section.linear_power} has sigma8 = {table.sigma8:.4g} at z = 0, but the cosmology has {stated:.4g}. "
            "Set cosmology.linear_power_redshift, and check that the table is linear and in units of h."
        )
    return replace(table, total_sigma8=stated) if cosmology.m_nu else table.scaled(stated / table.sigma8)


def _read_mesh(section: MeshSection, box: float) -> MeshField:
    return read_mesh(section.file, box, **section.model_dump(include={"dataset", "window", "axes", "shift"}))


def _fit(config: FieldConfig, track: Track) -> list[FieldFit]:
    cosmology, tracers = config.cosmology.build(), config.tracers
    reader = tracers.model_dump(include={"length_unit", "columns", "dataset"})
    catalogue = read_catalogue(tracers.file, tracers.box, h=cosmology.h, **reader)
    return fit_fields(
        [catalogue.in_mass_bin(*edges) for edges in tracers.mass_bins()] or [catalogue],
        _read_mesh(config.initial, tracers.box),
        cosmology,
        redshift=tracers.redshift,
        models=config.models(),
        options=config.options(),
        initial_redshift=config.initial.redshift,
        matter=_read_mesh(config.matter, tracers.box) if config.matter else None,
        power=_power_today(config.cosmology, cosmology),
        track=track,
    )


def _settings(config: FieldConfig) -> dict[str, Any]:
    """The config with its defaults filled in. It is itself a valid config."""
    settings, options = config.model_dump(mode="json", exclude_none=True), config.options()
    models = [model.settings() for model in config.models()]
    scanned = {name: [model[name] for model in models] for name in ("cutoff", "k_max") if len(models) > 1}
    settings["model"] |= {name: value for name, value in models[0].items() if value is not None} | scanned
    for section in ("likelihood", "estimator"):
        settings[section] = {name: getattr(options, name) for name in type(getattr(config, section)).model_fields}
    cosmology = asdict(config.cosmology.build())
    hidden = () if config.cosmology.states_amplitude else ("sigma8",)
    table = {name: value for name, value in settings["cosmology"].items() if name.startswith("linear_power")}
    settings["cosmology"] = {
        name: value for name, value in cosmology.items() if value is not None and name not in hidden
    } | table
    return settings


def _inputs(config: FieldConfig) -> dict[str, Any]:
    files = {
        "tracers": config.tracers.file,
        "initial": config.initial.file,
        "matter": config.matter and config.matter.file,
        "linear_power": config.cosmology.linear_power,
    }
    return {
        role: {"file": str(path), "sha256": content_hash(path)}
        for role, path in files.items()
        if path and path.exists()
    }


def run_field(
    config_file: str | Path,
    out: str | Path,
    overrides: Sequence[str] = (),
    *,
    overwrite: bool = False,
    resume: bool = False,
    track: Track = silent,
) -> dict[str, Any]:
    """Run a config, write `result.json` and `report.html` to `out`, and return the result.

    With `resume`, a finished run of the same settings and files is returned as it is.
    """
    config, out = load_config(Path(config_file), FieldConfig, overrides), Path(out)
    settings = _settings(config)
    if resume and not overwrite and (document := finished_result(out, settings, _inputs(config))):
        return document
    require_free(out, overwrite or resume)
    fits = _fit(config, track)
    document = field_document(fits, settings, _inputs(config))
    return write_result(out, document, field_report(fits, document, track), overwrite or resume)
