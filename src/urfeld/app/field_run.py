"""`urfeld field`: from a config to a stored result."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from urfeld.app.config import agreed, load_config, require_same_matter
from urfeld.app.field_config import FieldConfig, MeshSection, TracerFile, TracerSection
from urfeld.app.long_run import claimed_by_lead
from urfeld.app.output import REPORT, finished_result, input_hashes, require_free, write_result
from urfeld.cosmology.growth import hubble_rate
from urfeld.errors import InputError
from urfeld.field.description import Tracers
from urfeld.field.fit import fit_fields
from urfeld.field.result import FieldFit
from urfeld.io.catalogues import CatalogueFile, open_catalogue
from urfeld.io.describe import holds_a_mesh
from urfeld.io.meshes import read_mask, read_mesh
from urfeld.io.results import field_document
from urfeld.measure.catalogue import Catalogue
from urfeld.mesh.field import MeshField
from urfeld.mesh.hosts import is_lead
from urfeld.progress import Track, silent


def read_section(section: MeshSection, box: float) -> MeshField:
    return read_mesh(section.file, box, **section.model_dump(include={"dataset", "window", "axes", "shift"}))


def _opened(section: TracerFile, h: float) -> CatalogueFile | MeshField:
    if not holds_a_mesh(section.file, section.dataset):
        reader = section.model_dump(include={"length_unit", "columns", "dataset", "redshift"})
        return open_catalogue(section.file, section.box, h=h, **reader)
    if section.log_mass or section.columns or section.length_unit:
        raise InputError(f"{section.file} is a mesh, which has no columns, units or masses. Drop those keys.")
    mesh = read_mesh(section.file, section.box, dataset=section.dataset)
    return replace(mesh, redshift=agreed(f"the redshift of {mesh.name}", section.redshift, mesh.redshift, 0.01))


def opened_tracers(config: Any) -> tuple[Any, CatalogueFile | MeshField]:
    """The tracers' file, and the config with the box and the redshift that the file states."""
    tracers, file = config.tracers, _opened(config.tracers, config.cosmology.build().h)
    known = {"box": file.box, "redshift": file.redshift}
    for name, value in known.items():
        if value is None:
            raise InputError(f"tracers.{name} is missing, and {tracers.file} does not state it. Add it.")
    return config.model_copy(update={"tracers": tracers.model_copy(update=known)}), file


def tracer_samples(config: Any, section: TracerFile, file: CatalogueFile | MeshField) -> list[Tracers]:
    """Of one `section` of the config's tracers, all of which share the mask and the line of sight."""
    shared: TracerSection = config.tracers
    if isinstance(file, MeshField):
        if shared.mask or shared.redshift_space:
            raise InputError(f"{file.name} is a mesh, which cannot be masked or shifted. Give a catalogue.")
        return [file]
    stream = file.stream(subhalos=bool(section.subhalos), velocities=bool(shared.redshift_space))
    if shared.redshift_space:
        if not shared.line_of_sight:
            raise InputError('tracers.redshift_space needs an axis. Add line_of_sight = "z".')
        per_velocity = (1 + (shared.redshift or 0)) / hubble_rate(config.cosmology.build(), shared.redshift or 0)
        stream = stream.shifted(shared.line_of_sight, per_velocity)
    catalogue = Catalogue.from_stream(stream, read_mask(shared.mask) if shared.mask else None)
    return [catalogue.in_mass_bin(*edges) for edges in section.mass_bins()] or [catalogue]


def _other_tracers(config: FieldConfig) -> Iterator[tuple[TracerFile, CatalogueFile | MeshField]]:
    """What their sections leave out is as in the first."""
    first = config.tracers
    for section in first.others or ():
        for name in ("box", "redshift"):
            if getattr(section, name) not in (None, getattr(first, name)):
                raise InputError(
                    f"{section.file} has the {name} {getattr(section, name):g}, and {first.file} "
                    f"{getattr(first, name):g}. "
                    "Tracers that are fitted together must share their box and their redshift."
                )
        section = section.model_copy(update={"box": first.box, "redshift": first.redshift})
        yield section, _opened(section, config.cosmology.build().h)


def fit_config(config: FieldConfig, file: CatalogueFile | MeshField, track: Track) -> list[FieldFit]:
    cosmology = config.cosmology.build()
    assert file.box and file.redshift is not None
    if isinstance(file, CatalogueFile):
        require_same_matter(file.path, file.layout.Omega_m, cosmology)
    return fit_fields(
        [
            sample
            for each in [(config.tracers, file), *_other_tracers(config)]
            for sample in tracer_samples(config, *each)
        ],
        read_section(config.initial, file.box),
        cosmology,
        redshift=file.redshift,
        models=config.models(),
        options=config.options(),
        initial_redshift=config.initial.redshift,
        matter=read_section(config.matter, file.box) if config.matter else None,
        power=config.cosmology.table_today(),
        joint=bool(config.tracers.others) if config.tracers.joint is None else config.tracers.joint,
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


def tracer_files(section: TracerFile, file: CatalogueFile | MeshField) -> dict[str, Any]:
    parts = [section.file] if isinstance(file, MeshField) else file.layout.files
    return {f"tracers {index}" if index else "tracers": path for index, path in enumerate(parts)} | {
        "mask": getattr(section, "mask", None)
    }


def field_inputs(config: FieldConfig, tracers: CatalogueFile | MeshField) -> dict[str, Any]:
    files = tracer_files(config.tracers, tracers) | {
        "initial": config.initial.file,
        "matter": config.matter.file if config.matter else None,
        "linear_power": config.cosmology.linear_power,
    }
    for number, other in enumerate(_other_tracers(config), 2):
        files |= {f"{role} of sample {number}": path for role, path in tracer_files(*other).items()}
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
    config, out = load_config(Path(config_file), FieldConfig, overrides), Path(out)
    with claimed_by_lead(out):
        config, file = opened_tracers(config)
        settings = field_settings(config)
        if resume and not overwrite and (document := finished_result(out, settings, field_inputs(config, file))):
            return document
        require_free(out, overwrite)
        fits = fit_config(config, file, track)
        document = field_document(fits, settings, field_inputs(config, file))
        if not is_lead():
            return document
        from urfeld.app.field_report import field_report  # a scan's workers need no Matplotlib

        return write_result(out, document, {REPORT: field_report(fits, document, track)}, overwrite)
