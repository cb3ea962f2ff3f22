"""`urfeld sample`: from a config to chains, fields and a stored result."""

import contextlib
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from urfeld.app.config import load_config
from urfeld.app.field_run import opened_tracers, read_section, tracer_files, tracer_samples
from urfeld.app.long_run import claimed_by_lead, put_in_place, remove, result_to_resume, working_folder
from urfeld.app.output import REPORT, RESULT, input_hashes, write_result
from urfeld.app.sample_config import SampleConfig
from urfeld.errors import InputError
from urfeld.field.free.problem import sampled_model
from urfeld.field.free.result import FieldPosterior, Reconstruction
from urfeld.field.free.sample import reconstruct_field, sample_field
from urfeld.io.mocks import read_facts, write_arrays
from urfeld.io.results import read_result, sample_document
from urfeld.io.writers import arviz_file, chain_files, stored_chains
from urfeld.mesh.field import MeshField
from urfeld.mesh.hosts import by_lead, is_lead
from urfeld.progress import Track, silent
from urfeld.store.checkpoints import checkpoints_in

FIELDS, FIELDS_FORMAT = "fields.h5", "urfeld-fields/1"
_FIELD_FILES = re.compile(r"fields(-\d+)?\.h5")


def _with_stated_noise(config: SampleConfig) -> SampleConfig:
    """A mesh from `urfeld mock` says how noisy it is."""
    with contextlib.suppress(InputError, KeyError):
        stated = read_facts(config.tracers.file)["settings"]["tracers"]
        tracers = config.tracers.model_copy(update={"nbar": config.tracers.nbar or stated["nbar"]})
        likelihood = config.likelihood.model_copy(update={"noise": config.likelihood.noise or stated["noise"]})
        return config.model_copy(update={"tracers": tracers, "likelihood": likelihood})
    return config


def _settings(config: SampleConfig, box: float) -> dict[str, Any]:
    """The config with its defaults filled in. It is itself a valid config."""
    settings, options = config.model_dump(mode="json", exclude_none=True), config.options()
    model = sampled_model(config.forward_model(), box).settings()
    settings["model"] |= {name: value for name, value in model.items() if value is not None}
    settings["likelihood"] = {"noise": options.noise or "density", "noise_order": options.noise_order}
    settings["sampler"] |= {name: getattr(options, name) for name in ("chains", "ess", "max_gradients", "seed")}
    return settings | {"cosmology": config.cosmology.resolved()}


def _earlier_files(out: Path) -> list[Path]:
    """The result first, since it marks a finished run."""
    others = stored_chains(out) + sorted(path for path in out.glob("*") if _FIELD_FILES.fullmatch(path.name))
    return [out / name for name in (RESULT, REPORT) if (out / name).exists()] + checkpoints_in(out) + others


def _store(
    found: Reconstruction, out: Path, settings: dict[str, Any], inputs: dict[str, Any], facts: dict[str, Any]
) -> dict[str, Any]:
    from urfeld.app.sample_report import sample_report

    document = sample_document(found, settings, inputs)
    if not is_lead():
        return document
    files: dict[str, Any] = {REPORT: sample_report(found, document)}
    files[FIELDS] = lambda path: write_arrays(path, found.fields, settings, **facts)
    if isinstance(found, FieldPosterior):
        files |= chain_files(found.chain) | arviz_file(found.chain)
    return write_result(out, document, files, overwrite=True)


def run_sample(
    config_file: str | Path,
    out: str | Path,
    overrides: Sequence[str] = (),
    *,
    overwrite: bool = False,
    resume: bool = False,
    track: Track = silent,
) -> dict[str, Any]:
    """Run a config, write the result, the report, the chains and the fields to `out`, and return the result.

    With `resume`, the chains go on from their checkpoint. `sampler.ess` and `sampler.max_gradients` may have changed.
    """
    config, out = load_config(Path(config_file), SampleConfig, overrides), Path(out)
    with claimed_by_lead(out):
        return _sample_into(out, config, overwrite, resume, track)


def _sample_into(out: Path, config: SampleConfig, overwrite: bool, resume: bool, track: Track) -> dict[str, Any]:
    config, file = opened_tracers(config)
    config = _with_stated_noise(config) if isinstance(file, MeshField) else config
    assert file.box and file.redshift is not None
    settings, is_map, every = _settings(config, file.box), config.sampler.name == "map", config.sampler.fields_every
    sources = tracer_files(config.tracers, file) | {"linear_power": config.cosmology.linear_power}
    sources |= {"initial": config.initial and config.initial.file}
    work = working_folder(out, _earlier_files, sources.values(), afresh=overwrite, may_change=overwrite or resume)
    inputs, earlier = input_hashes(sources), _earlier_files(work)
    if earlier and not overwrite:
        of_another = (work / RESULT).exists() and read_result(work).get("command") != "sample"
        if is_map or of_another or not checkpoints_in(work):
            result = result_to_resume(earlier, settings, inputs)
            by_lead(lambda: put_in_place(work, out, _earlier_files))
            return result
    remove_outdated = partial(remove, earlier if overwrite else [])
    facts = {"format": FIELDS_FORMAT, "BoxSize": file.box, "tracer_redshift": file.redshift}

    def on_fields(number: int, fields: np.ndarray) -> None:
        if every and number % every == 0:
            names = [f"{name}_{chain + 1}" for chain in range(len(fields)) for name in ("initial", "evolved")]
            arrays = dict(zip(names, np.concatenate(fields), strict=True))
            write_arrays(work / f"fields-{number:06}.h5", arrays, settings, **facts)

    (tracers,) = tracer_samples(config, config.tracers, file)
    given: dict[str, Any] = {
        "redshift": file.redshift,
        "nbar": config.tracers.nbar,
        "model": config.forward_model(),
        "options": config.options(),
        "power": config.cosmology.table_today(),
        "truth": config.initial and read_section(config.initial, file.box),
        "truth_redshift": config.initial.redshift if config.initial else 0.0,
        "track": track,
    }
    cosmology = config.cosmology.build()
    if is_map:
        found = reconstruct_field(tracers, cosmology, **given)
        by_lead(remove_outdated)
    else:
        found = sample_field(
            tracers,
            cosmology,
            checkpoints=work,
            on_fields=on_fields if every else None,
            on_start=remove_outdated,
            **given,
        )
    result = _store(found, work, settings, inputs, facts)
    if is_lead():
        put_in_place(work, out, _earlier_files)
    return result
