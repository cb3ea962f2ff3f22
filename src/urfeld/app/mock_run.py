"""`urfeld mock`: from a config to catalogues with a known truth, their spectra, and configs that analyse them."""

import json
import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from urfeld.app.config import load_config, require_same_matter
from urfeld.app.long_run import claimed_by_lead, put_in_place, working_folder
from urfeld.app.mock_checkpoint import remove_checkpoint
from urfeld.app.mock_config import MockConfig
from urfeld.app.mock_folder import CONFIG_MARK, INITIAL, all_own_files, from_other_settings, own_files
from urfeld.app.mock_galaxies import occupy, require_enough_halos, write_galaxies
from urfeld.app.mock_report import Epoch, mock_report
from urfeld.app.mock_stages import Run, bias_tracers, require_room, simulate
from urfeld.app.output import REPORT, finished_result, input_hashes, origin_notes, write_result
from urfeld.bias.model import FREE_FIELD_CUTOFF, ForwardModel
from urfeld.cosmology.growth import growth_factor, growth_rate
from urfeld.errors import InputError
from urfeld.gravity.reach import halo_for
from urfeld.io.catalogues import read_catalogue
from urfeld.io.meshes import read_mesh
from urfeld.io.mocks import read_array
from urfeld.io.results import FORMAT, versions
from urfeld.io.writers import power_text
from urfeld.measure.catalogue import Catalogue
from urfeld.measure.power import measure_power
from urfeld.mesh.field import MeshField
from urfeld.mesh.grid import Grid, fft_friendly
from urfeld.mesh.hosts import by_lead, devices_in_use, is_lead
from urfeld.mesh.slabs import sharded
from urfeld.mocks.calibration import halo_bias
from urfeld.progress import Track, silent

_FEWEST_HALOS = 50
_BOXES = (1, 20_000)  # Mpc/h, for a simulation; a larger one was meant in kpc/h
_MEASURED_K = 0.6  # h/Mpc
_FITTED_K = (0.2, 0.4)  # h/Mpc: the usual cut, and the most that a small box is given
_FEWEST_BINS, _FEWEST_FUNDAMENTALS = 9, 3  # for a fit to the spectrum, and below the cutoff of one to the field


def _epoch(run: Run, redshift: float, given: Catalogue | None, warnings: list[str]) -> Epoch:
    """Add the galaxies at one redshift, and measure all that there is."""
    fields: dict[str, Catalogue | MeshField] = {}
    truth: dict[str, Any] = {}
    galaxies = None
    if run.config.tracers:
        reader: Any = read_mesh if run.config.tracers.noise == "gaussian" else read_catalogue
        fields["tracers"] = reader(run.path("tracers", redshift))
        truth["tracers"] = {"nbar": run.config.tracers.nbar, "bias": run.config.tracers.bias}
    else:
        matter, halos = None, given
        if given is None:
            fields["matter"] = matter = read_mesh(run.path("matter", redshift))
            if (count := len(read_array(run.path("halos", redshift), "members"))) >= _FEWEST_HALOS:
                halos = read_catalogue(run.path("halos", redshift), velocities=True)
            else:
                warnings.append(
                    f"at z = {redshift:g} there are only {count} halos. Use more particles or a smaller box."
                )
                truth["halos"] = {"count": count}
        if halos:
            fields["halos"] = halos
            truth["halos"] = {"b1": float(halo_bias(halos, run.cosmology, matter).mean())} if matter else {}
            if run.config.galaxies:
                galaxies, truth["galaxies"] = occupy(run, halos, matter, warnings)
                fields["galaxies"] = galaxies.catalogue
        elif run.config.galaxies:
            raise InputError(warnings[-1])
    box = next(iter(fields.values())).box
    usual = min(512, max(32, fft_friendly(_MEASURED_K * box / 3.14)))
    along = run.config.tracers.line_of_sight if run.config.tracers else None
    spectra = {
        name: measure_power(each, each.grid if isinstance(each, MeshField) else Grid(box, usual), line_of_sight=along)
        for name, each in fields.items()
    }
    for name, each in fields.items():
        if isinstance(each, Catalogue):
            truth[name] |= {"count": len(each), "nbar": 1 / each.shot_noise}
    growth = {
        "growth_factor": float(growth_factor(run.cosmology, redshift)),
        "growth_rate": float(growth_rate(run.cosmology, redshift)),
    }
    return Epoch(redshift, fields, spectra, {"redshift": redshift} | growth | truth, galaxies)


def _toml(tables: dict[str, dict[str, Any]], comment: str) -> str:
    lines = [comment]
    for name, table in tables.items():
        lines += [
            "",
            f"[{name}]",
            *(f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in table.items()),
        ]
    return "\n".join(lines) + "\n"


def _analyses(run: Run, epoch: Epoch, record: dict[str, Any], warnings: list[str]) -> dict[str, str]:
    """The spectrum of the last kind of tracer, and configs that run on it as they stand."""
    name, z, cosmology, section = list(epoch.fields)[-1], epoch.redshift, run.settings["cosmology"], run.config.tracers
    if name == "matter":
        return {}
    table, fundamental = run.path("power", z, "txt").name, 2 * math.pi / epoch.fields[name].box
    files = {table: power_text(epoch.spectra[name], z, origin_notes({"settings": record}))}
    needed, cutoff = (_FEWEST_BINS + 0.4) * fundamental, section.cutoff if section else ForwardModel().cutoff
    k_max = cutoff / 2 if section else min(max(needed, _FITTED_K[0]), _FITTED_K[1])
    data: dict[str, Any] = {"file": table, "k_max": round(k_max, 4)}
    if section and section.noise == "gaussian":
        data |= {"nbar": section.nbar, "shot_noise": "included"}
    along = {"line_of_sight": section.line_of_sight} if section and section.line_of_sight else {}
    response = {"b_phi": "universality"} if section else {}  # that of halos is not known, and is left to the user
    primordial = {"parameters": {"f_NL.uniform": [-1e4, 1e4]} | response} if run.config.initial.f_NL else {}
    data |= {"multipoles": [0, 2]} if along else {}
    configs: dict[str, tuple[Any, bool]] = {"fit": ({"data": data} | primordial, k_max >= needed)}
    if run.config.kind != "hod":
        tables: dict[str, dict[str, Any]] = {
            "tracers": {"file": run.path(name, z).name} | along,
            "initial": {"file": INITIAL},
            "model": {"cutoff": cutoff},
            **primordial,
        }
        if name == "galaxies" and not primordial and cutoff >= 2 * _FEWEST_FUNDAMENTALS * fundamental:
            tables["model"] |= {"bias_order": 4}  # for their massive hosts, third order is about 1 % high in sigma8
        configs["field"] = tables, cutoff >= _FEWEST_FUNDAMENTALS * fundamental
        free = cutoff if section else max(FREE_FIELD_CUTOFF, min(cutoff, 2 * _FEWEST_FUNDAMENTALS * fundamental))
        if free >= _FEWEST_FUNDAMENTALS * fundamental:
            configs["sample"] = tables | {"model": {"cutoff": round(free, 4)}}, True
    for command, (sections, possible) in configs.items():
        if possible:
            text = _toml({"cosmology": cosmology} | sections, f"{CONFIG_MARK}, for urfeld {command} on the {name}.")
            files[run.path(command, z, "toml").name] = text
        else:
            warnings.append(f"the box has too few modes for urfeld {command}, so there is no config for it.")
    return files


def _given_halos(config: MockConfig) -> Catalogue | None:
    if config.halos.file is None:
        return None
    if len(config.mock.redshifts or []) > 1:
        raise InputError("halos.file is at one redshift, but mock.redshifts has several. Give one.")
    options = config.halos.model_dump(include={"length_unit", "columns", "dataset"})
    redshift = config.mock.redshifts[0] if config.mock.redshifts else None
    halos = read_catalogue(
        config.halos.file, config.mock.box, h=config.cosmology.build().h, redshift=redshift, velocities=True, **options
    )
    if halos.redshift is None:
        raise InputError(f"mock.redshifts is missing, and {config.halos.file} does not state one. Add it.")
    require_same_matter(halos.name, halos.Omega_m, config.cosmology.build())
    if halos.mass is not None and halos.mass.min() == halos.mass.max():
        raise InputError(f"all of {halos.name} has one mass, as particles do. Give a list of halos.")
    return halos


def _require_possible(config: MockConfig) -> None:
    """All that can be refused before any work."""
    cosmology = config.cosmology.build()
    if config.galaxies:
        config.galaxies.hod()
        config.galaxies.targets(config.mock.redshifts or [0.0], 0)
    if config.kind == "n-body":
        if not _BOXES[0] <= (config.mock.box or 0) <= _BOXES[1]:
            raise InputError(f"mock.box is {config.mock.box:g}. Give it in Mpc/h, from {_BOXES[0]} to {_BOXES[1]:,}.")
        config.gravity.stepping().growths(cosmology, config.redshifts)
        require_room(config)
        require_enough_halos(config)


def _finished(out: Path, settings: dict[str, Any], inputs: dict[str, Any]) -> dict[str, Any] | None:
    try:
        document = finished_result(out, settings, inputs)
    except InputError as error:
        raise InputError(f"{error} With both --resume and --overwrite, an unchanged simulation is kept.") from error
    for name in document["files"] if document else ():
        if not (out / name).exists():
            raise InputError(f"{out / name} is missing. Pass both --resume and --overwrite to make it again.")
    return document


def run_mock(
    config_file: str | Path,
    out: str | Path,
    overrides: Sequence[str] = (),
    *,
    overwrite: bool = False,
    resume: bool = False,
    track: Track = silent,
) -> dict[str, Any]:
    """Run a config, write its files to `out`, and return the `result.json` that lists them with their truth.

    With `resume`, an interrupted run continues, and a finished one is returned as it is. With `overwrite` too, an
    unchanged simulation is kept and all that derives from it is replaced.
    """
    config, out = load_config(Path(config_file), MockConfig, overrides), Path(out)
    try:
        _require_possible(config)
    except InputError as error:
        raise InputError(f"{config_file}: {error}") from error
    with claimed_by_lead(out):
        return _mock_into(out, config_file, config, overwrite, resume, track)


def _mock_into(
    out: Path, config_file: str | Path, config: MockConfig, overwrite: bool, resume: bool, track: Track
) -> dict[str, Any]:
    sources = {
        "initial": config.initial.file,
        "halos": config.halos.file,
        "linear_power": config.cosmology.linear_power,
    }
    settings, inputs = config.settings(), input_hashes(sources)
    record = settings | {"inputs": inputs}
    of_simulation = {key: value for key, value in record.items() if key != "galaxies"}
    afresh = overwrite and not (resume and from_other_settings(own_files(out)[1], of_simulation) is None)
    work = working_folder(out, all_own_files, sources.values(), afresh=afresh, may_change=overwrite or resume)
    derived, simulated = own_files(work)
    if resume and not overwrite and (document := _finished(work, settings, inputs)):
        by_lead(lambda: put_in_place(work, out, all_own_files))
        return document
    other = from_other_settings(simulated, of_simulation)
    if other and not overwrite:
        raise InputError(
            f"{other} comes from other settings or input files, so it cannot be resumed. Choose another --out, or "
            "pass --overwrite to replace it."
        )

    warnings: list[str] = []
    cosmology, given = config.cosmology.build(), _given_halos(config)
    outdated = derived + simulated if other or not resume else []
    run = Run(config, work, cosmology, config.cosmology.power_today(), of_simulation, track, outdated)
    farthest = ForwardModel(line_of_sight=config.tracers.line_of_sight if config.tracers else None).farthest(1.0)
    with sharded(halo_for(run.power, farthest * growth_factor(cosmology, config.redshifts[-1]))):
        if config.kind == "n-body":
            simulate(run, warnings)
        elif config.kind == "bias":
            bias_tracers(run, warnings)
    by_lead(lambda: remove_checkpoint(work))
    if not is_lead():
        return {}
    redshifts = [given.redshift or 0.0] if given else config.redshifts
    try:
        epochs = [_epoch(run, redshift, given, warnings) for redshift in track(redshifts, "Spectra")]
    except InputError as error:
        kept = " If only [galaxies] changes, --resume keeps the simulation." * (config.kind == "n-body")
        raise InputError(f"{config_file}: {error}{kept}") from error

    files: dict[str, Any] = {}
    for epoch in epochs:
        files |= _analyses(run, epoch, record, warnings)
        if epoch.galaxies:
            write = partial(write_galaxies, run, epoch.galaxies, epoch.truth["galaxies"]["hod"], record)
            files[run.path("galaxies", epoch.redshift).name] = write
    run.remove_outdated()
    document = {
        "format": FORMAT,
        "command": "mock",
        "converged": True,
        "truth": {
            "sigma8": run.power.sigma8,
            "h": cosmology.h,
            "omega_c": cosmology.omega_c,
            "Omega_m": cosmology.Omega_m,
            "f_NL": config.initial.f_NL or 0.0,
        },
        "diagnostics": devices_in_use(),
        "outputs": [epoch.truth for epoch in epochs],
        "files": sorted([*files, *(path.name for path in own_files(work)[1])]),
        "warnings": list(dict.fromkeys(warnings)),
        "settings": settings,
        "seeds": {name: settings[name]["seed"] for name in ("initial", "galaxies") if name in settings},
        "inputs": inputs,
        "versions": versions("jax", "numba"),
    }
    result = write_result(work, document, files | {REPORT: mock_report(epochs, run, document)}, True, derived)
    put_in_place(work, out, all_own_files)
    return result
