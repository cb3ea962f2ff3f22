"""`urfeld field`: from a config to a stored result."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from urfeld.app.config import agreed, load_config
from urfeld.app.field_config import FieldConfig, MeshSection, TracerSection
from urfeld.app.output import REPORT, finished_result, input_hashes, require_free, write_result
from urfeld.errors import InputError
from urfeld.field.fit import fit_fields
from urfeld.field.result import FieldFit
from urfeld.io.catalogues import CatalogueFile, open_catalogue
from urfeld.io.describe import holds_a_mesh
from urfeld.io.meshes import read_mesh
from urfeld.io.results import field_document
from urfeld.measure.catalogue import Catalogue
from urfeld.mesh.field import MeshField
from urfeld.progress import Track, silent


def read_section(section: MeshSection, box: float) -> MeshField:
    return read_mesh(section.file, box, **section.model_dump(include={"dataset", "window", "axes", "shift"}))


def opened_tracers(config: Any) -> tuple[Any, CatalogueFile | MeshField]:
    """The tracers' file, and the config with the box and the redshift that the file states."""
    tracers = config.tracers
    file: CatalogueFile | MeshField
    if holds_a_mesh(tracers.file, tracers.dataset):
        if tracers.log_mass or tracers.columns or tracers.length_unit:
            raise InputError(f"{tracers.file} is a mesh, which has no columns, units or masses. Drop those keys.")
        mesh = read_mesh(tracers.file, tracers.box, dataset=tracers.dataset)
        file = replace(mesh, redshift=agreed(f"the redshift of {mesh.name}", tracers.redshift, mesh.redshift, 0.01))
    else:
        reader = tracers.model_dump(include={"length_unit", "columns", "dataset", "redshift"})
        file = open_catalogue(tracers.file, tracers.box, h=config.cosmology.build().h, **reader)
    known = {"box": file.box, "redshift": file.redshift}
    for name, value in known.items():
        if value is None:
            raise InputError(f"tracers.{name} is missing, and {tracers.file} does not state it. Add it.")
    return config.model_copy(update={"tracers": tracers.model_copy(update=known)}), file


def tracer_samples(section: TracerSection, file: CatalogueFile | MeshField) -> list[Catalogue] | list[MeshField]:
    if isinstance(file, MeshField):
        return [file]
    catalogue = Catalogue.from_stream(file.stream(subhalos=bool(section.subhalos)))
    return [catalogue.in_mass_bin(*edges) for edges in section.mass_bins()] or [catalogue]


def fit_config(config: FieldConfig, file: CatalogueFile | MeshField, track: Track) -> list[FieldFit]:
    cosmology = config.cosmology.build()
    assert file.box and file.redshift is not None
    return fit_fields(
        tracer_samples(config.tracers, file),
        read_section(config.initial, file.box),
        cosmology,
        redshift=file.redshift,
        models=config.models(),
        options=config.options(),
        initial_redshift=config.initial.redshift,
        matter=read_section(config.matter, file.box) if config.matter else None,
        power=config.cosmology.table_today(),
        track=track,
    )


def field_settings(config: FieldConfig) -> dict[str, Any]:
    """The config with its defaults filled in. It is itself a valid config."""
    settings, options = config.model_dump(mode="json", exclude_none=True), config.options()
    models = [model.settings() for model in config.models()]
    scanned = {name: [model[name] for model in models] for name in ("cutoff", "k_max") if len(models) > 1}
    settings["model"] |= {name: value for name, value in models[0].items() if value is not None} | scanned
    for section in ("likelihood", "estimator"):
        settings[section] = {name: getattr(options, name) for name in type(getattr(config, section)).model_fields}
    settings["cosmology"] = config.cosmology.resolved()
    return settings


def tracer_files(section: TracerSection, file: CatalogueFile | MeshField) -> dict[str, Any]:
    parts = [section.file] if isinstance(file, MeshField) else file.layout.files
    return {f"tracers {index}" if index else "tracers": path for index, path in enumerate(parts)}


def field_inputs(config: FieldConfig, tracers: CatalogueFile | MeshField) -> dict[str, Any]:
    files = tracer_files(config.tracers, tracers) | {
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
    (config, file), out = opened_tracers(load_config(Path(config_file), FieldConfig, overrides)), Path(out)
    settings = field_settings(config)
    if resume and not overwrite and (document := finished_result(out, settings, field_inputs(config, file))):
        return document
    require_free(out, overwrite or resume)
    fits = fit_config(config, file, track)
    from urfeld.app.field_report import field_report  # a scan's workers need no Matplotlib

    document = field_document(fits, settings, field_inputs(config, file))
    return write_result(out, document, {REPORT: field_report(fits, document, track)}, overwrite or resume)
