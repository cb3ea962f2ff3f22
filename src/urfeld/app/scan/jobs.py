"""One fit of a scan: what identifies it, how a worker runs it, and how it is kept."""

import functools
import hashlib
import json
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from urfeld.app.output import RESULT, input_hashes
from urfeld.errors import InputError
from urfeld.io.results import field_document, fit_document, read_result, to_json
from urfeld.io.writers import arviz_file, chain_files

KEPT_DRAWS = 2000
_RELEASE = version("urfeld")


class Inputs:
    """The hashes of configs' files. Each set of files is read once."""

    def __init__(self, command: str) -> None:
        self._command, self._known = command, dict[str, Any]()

    def __call__(self, config: Any) -> dict[str, Any]:
        if self._command == "fit":
            key, find = str(config.files()), lambda: input_hashes(config.files())
        else:
            from urfeld.app.field_run import field_inputs, opened_tracers

            tracers = config.tracers
            key = str(
                [
                    tracers.file,
                    tracers.mask,
                    tracers.others,
                    config.initial,
                    config.matter,
                    config.cosmology.linear_power,
                ]
            )
            find = lambda: field_inputs(*opened_tracers(config))  # noqa: E731
        if key not in self._known:
            self._known[key] = find()
        return self._known[key]


def identity(config: Any, inputs: Mapping[str, Any], whole_chains: bool) -> str:
    """Of the release, the settings and the files' contents, wherever those files lie."""
    settings = config.model_dump(exclude_defaults=True)
    hashes = {role: entry["sha256"] for role, entry in inputs.items()}
    text = json.dumps([_RELEASE, settings, hashes, whole_chains], sort_keys=True, default=lambda path: path.exists())
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _require_same(found: Mapping[str, Any], expected: Mapping[str, Any]) -> None:
    if found != expected:
        raise InputError(
            "a worker finds other input files than the scan began with. Leave them as they are while it runs, and put "
            "them where every machine of a cluster has the same path."
        )


def _fit_files(config: Any, inputs: dict[str, Any], whole_chains: bool) -> dict[str, Any]:
    from urfeld.app.fit_run import fit_config, fit_settings

    data = config.read_data()
    _require_same(input_hashes(config.files()), inputs)
    settings, fit = fit_settings(config, data), fit_config(config, data)
    chain = fit.chain if whole_chains else fit.chain.thinned(KEPT_DRAWS)
    return {
        **chain_files(chain, joined=True),
        **arviz_file(chain),
        RESULT: to_json(fit_document(fit, settings, inputs)),
    }


def _field_files(config: Any, inputs: dict[str, Any], whole_chains: bool) -> dict[str, Any]:
    from urfeld.app.field_run import field_inputs, field_settings, fit_config, opened_tracers
    from urfeld.progress import silent

    config, file = opened_tracers(config)
    _require_same(field_inputs(config, file), inputs)
    return {RESULT: to_json(field_document(fit_config(config, file, silent), field_settings(config), inputs))}


def job(command: str, config: Any, inputs: dict[str, Any], whole_chains: bool) -> functools.partial:
    """It gives the files of the fit's folder, with the result last."""
    return functools.partial({"fit": _fit_files, "field": _field_files}[command], config, inputs, whole_chains)


def kept_result(folder: Path) -> dict[str, Any] | None:
    """None where the fit is missing or damaged. One in a later format is refused."""
    try:
        json.loads((folder / RESULT).read_bytes())
    except FileNotFoundError, ValueError:
        return None
    return read_result(folder)
