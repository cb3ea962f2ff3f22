"""`urfeld field`: from a config to a stored result."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from urfeld.app.config import CosmologySection, load_config
from urfeld.app.field_config import FieldConfig, MeshSection
from urfeld.app.field_report import field_report
from urfeld.app.output import REPORT, finished_result, input_hashes, require_free, write_result
from urfeld.cosmology.linear import LinearPower
from urfeld.cosmology.parameters import Cosmology
from urfeld.errors import InputError
from urfeld.field.fit import fit_fields
from urfeld.field.result import FieldFit
from urfeld.io.catalogues import CatalogueFile, open_catalogue
from urfeld.io.meshes import read_mesh
from urfeld.io.results import field_document
from urfeld.measure.catalogue import Catalogue
from urfeld.mesh.field import MeshField
from urfeld.progress import Track, silent


def _power_today(section: CosmologySection, cosmology: Cosmology) -> LinearPower | None:
    """The user's table at z = 0, with the config's amplitude where it states one."""
    table = section.table_at(0.0)
    return (
        table
        if table is None or cosmology.m_nu
        else replace(table.scaled(table.sigma8 / table.sigma(8.0)), total_sigma8=table.sigma8)
    )


def _read_mesh(section: MeshSection, box: float) -> MeshField:
    return read_mesh(section.file, box, **section.model_dump(include={"dataset", "window", "axes", "shift"}))


def _opened(config: FieldConfig) -> tuple[FieldConfig, CatalogueFile]:
    """The tracers' file, and the config with the box and the redshift that the file states."""
    tracers = config.tracers
    reader = tracers.model_dump(include={"length_unit", "columns", "dataset", "redshift"})
    file = open_catalogue(tracers.file, tracers.box, h=config.cosmology.build().h, **reader)
    known = {"box": file.box, "redshift": file.redshift}
    for name, value in known.items():
        if value is None:
            raise InputError(f"tracers.{name} is missing, and {tracers.file} does not state it. Add it.")
    return config.model_copy(update={"tracers": tracers.model_copy(update=known)}), file


def _fit(config: FieldConfig, file: CatalogueFile, track: Track) -> list[FieldFit]:
    cosmology, tracers = config.cosmology.build(), config.tracers
    catalogue = Catalogue.from_stream(file.stream(subhalos=bool(tracers.subhalos)))
    assert catalogue.redshift is not None
    return fit_fields(
        [catalogue.in_mass_bin(*edges) for edges in tracers.mass_bins()] or [catalogue],
        _read_mesh(config.initial, catalogue.box),
        cosmology,
        redshift=catalogue.redshift,
        models=config.models(),
        options=config.options(),
        initial_redshift=config.initial.redshift,
        matter=_read_mesh(config.matter, catalogue.box) if config.matter else None,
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
    settings["cosmology"] = config.cosmology.resolved()
    return settings


def _inputs(config: FieldConfig, tracers: CatalogueFile) -> dict[str, Any]:
    files = {
        **{f"tracers {index}" if index else "tracers": path for index, path in enumerate(tracers.layout.files)},
        "initial": config.initial.file,
        "matter": config.matter.file if config.matter else None,
        "linear_power": config.cosmology.linear_power,
    }
    return input_hashes(files)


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
    (config, file), out = _opened(load_config(Path(config_file), FieldConfig, overrides)), Path(out)
    settings = _settings(config)
    if resume and not overwrite and (document := finished_result(out, settings, _inputs(config, file))):
        return document
    require_free(out, overwrite or resume)
    fits = _fit(config, file, track)
    document = field_document(fits, settings, _inputs(config, file))
    return write_result(out, document, {REPORT: field_report(fits, document, track)}, overwrite or resume)
