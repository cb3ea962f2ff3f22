"""`urfeld fit`: from a config to a stored result."""

from collections.abc import Sequence
from dataclasses import asdict, astuple
from pathlib import Path
from typing import Any

from urfeld.app.config import load_config
from urfeld.app.fit_config import FitConfig
from urfeld.app.output import REPORT, RESULT, Files, claimed, finished_result, input_hashes, require_free, write_result
from urfeld.errors import naming
from urfeld.inference.priors import Normal, Prior, Uniform
from urfeld.io.results import fit_document
from urfeld.io.writers import arviz_file, chain_files, stored_chains
from urfeld.progress import Track, silent
from urfeld.spectrum.data import SpectrumData
from urfeld.spectrum.fit import fit_spectrum, fitted_spectra
from urfeld.spectrum.models import MODELS
from urfeld.spectrum.parameters import with_defaults
from urfeld.spectrum.result import SpectrumFit


def _as_written(entry: Prior | str) -> Any:
    return {type(entry).__name__.lower(): list(astuple(entry))} if isinstance(entry, Uniform | Normal) else entry


def fit_settings(config: FitConfig, data: SpectrumData) -> dict[str, Any]:
    """The config with its defaults filled in."""
    fitted, tabulated = fitted_spectra(data, config.model.name), bool(config.cosmology.linear_power)
    parameters = with_defaults(config.priors(), MODELS[config.model.name], fitted, tabulated)
    settings = config.model_dump(mode="json", exclude_none=True)
    settings["sampler"] |= asdict(config.sampling())
    if config.model.name != "hybrid":
        settings["model"].setdefault("theory_error", 0.0)
    written = {name: _as_written(entry) for name, entry in parameters.items()}
    return settings | {"cosmology": config.cosmology.resolved(), "parameters": written}


def fit_config(config: FitConfig, data: SpectrumData, track: Track = silent) -> SpectrumFit:
    return fit_spectrum(
        data,
        config.cosmology.build(),
        config.priors(),
        **config.model_options(data.redshift),
        sampler=config.sampling(),
        projection=config.sampler.projection is not False,
        track=track,
    )


def run_fit(
    config_file: str | Path,
    out: str | Path,
    overrides: Sequence[str] = (),
    *,
    overwrite: bool = False,
    resume: bool = False,
    track: Track = silent,
) -> dict[str, Any]:
    """Run a config, write `result.json`, `report.html` and the chain to `out`, and return the result.

    With `resume`, a finished run of the same settings and files is returned as it is.
    """
    config, out = load_config(Path(config_file), FitConfig, overrides), Path(out)
    with claimed(out):
        data, inputs = config.read_data(), input_hashes(config.files())
        with naming(config_file):
            settings = fit_settings(config, data)
        if resume and not overwrite and (document := finished_result(out, settings, inputs)):
            return document
        require_free(out, overwrite, (RESULT, REPORT, *(path.name for path in stored_chains(out))))
        with naming(config_file):
            fit = fit_config(config, data, track)
        from urfeld.app.fit_report import fit_report  # Matplotlib is slow to import, and a refusal need not wait for it

        document, chain = fit_document(fit, settings, inputs), fit.chain
        files: Files = {**chain_files(chain, joined=True), **arviz_file(chain), REPORT: fit_report(fit, document)}
        return write_result(out, document, files, overwrite, stored_chains(out))
