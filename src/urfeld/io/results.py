"""`result.json`: what a command found, and all that reproduces it."""

import functools
import json
import platform
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from urfeld.errors import InputError
from urfeld.inference.display import html_table, result_html
from urfeld.inference.estimate import Estimate
from urfeld.io.files import reading

if TYPE_CHECKING:
    from urfeld.field.free.result import Reconstruction
    from urfeld.field.result import FieldFit
    from urfeld.spectrum.result import SpectrumFit

FORMAT = "urfeld-result/1"
_CURVE_STRIDE = 20
_SAMPLER_PACKAGES = {"nautilus": ("nautilus-sampler",), "emcee": ("emcee",), "metropolis": ("blackjax", "jax")}


@functools.cache
def _version(package: str) -> str:
    return version(package)


def versions(*packages: str) -> dict[str, str]:
    names = ("urfeld", "numpy", "scipy", "camb", *packages)
    return {"python": platform.python_version()} | {name: _version(name) for name in names}


def _fit_entry(fit: FieldFit) -> dict[str, Any]:
    curve = fit.posterior
    return {
        "name": fit.name,
        "model": fit.model.settings(),
        "converged": fit.converged,
        "parameters": {name: asdict(estimate) for name, estimate in fit.parameters.items()},
        "metrics": fit.metrics,
        "diagnostics": fit.diagnostics,
        "warnings": fit.warnings,
        "posterior": curve and {"alpha": curve.values[::_CURVE_STRIDE], "density": curve.density[::_CURVE_STRIDE]},
        "per_shell": asdict(fit.per_shell),
        "cumulative": asdict(fit.cumulative),
        "residual_power": asdict(fit.residual_power),
    }


def field_document(fits: list[FieldFit], settings: dict[str, Any], inputs: dict[str, Any]) -> dict[str, Any]:
    """The result of `urfeld field`. The top level repeats the first fit, with every fit's warnings."""
    entries = [_fit_entry(fit) for fit in fits]
    return {
        "format": FORMAT,
        "command": "field",
        "converged": all(fit.converged for fit in fits),
        **{key: entries[0][key] for key in ("parameters", "metrics", "diagnostics")},
        "warnings": list(dict.fromkeys(warning for fit in fits for warning in fit.warnings)),
        "settings": settings,
        "seeds": {"bootstrap": settings["estimator"]["seed"]},
        "inputs": inputs,
        "versions": versions("jax", "numba"),
        "fits": entries,
    }


def _noise_scale(fit: SpectrumFit) -> float | None:
    """The k beyond which Poisson's noise exceeds the best fit's signal, if the data reach it."""
    data = fit.likelihood.prediction.data
    if (name := fit.likelihood.prediction.fitted[0]) not in ("gg", "P0"):
        return None
    above = np.flatnonzero(fit.spectra[name].best_fit > 2 * data.spectra[name].poisson)
    return float(data.k[above[-1] + 1]) if len(above) and above[-1] + 1 < len(data.k) else None


def fit_document(fit: SpectrumFit, settings: dict[str, Any], inputs: dict[str, Any]) -> dict[str, Any]:
    """The result of `urfeld fit`."""
    data, libraries = fit.likelihood.prediction.data, _SAMPLER_PACKAGES.get(settings["sampler"]["name"], ())
    return {
        "format": FORMAT,
        "command": "fit",
        "converged": fit.converged,
        "parameters": {name: asdict(estimate) for name, estimate in fit.parameters.items()},
        "metrics": fit.metrics,
        "diagnostics": fit.diagnostics,
        "warnings": fit.warnings,
        "settings": settings,
        "seeds": {"sampler": settings["sampler"]["seed"]} | {"noise": settings["data"].get("noise_seed")},
        "inputs": inputs,
        "versions": versions(*libraries),
        "truth": fit.truth,
        "covariance": {"names": fit.names, "matrix": fit.samples.covariance},
        "redshift": data.redshift,
        "k_sn": _noise_scale(fit),
        "k": data.k,
        **({"triangles": data.bispectrum.k} if data.bispectrum else {}),
        "modes": data.bins and data.bins.modes.astype(int),
        "spectra": {name: block._asdict() for name, block in fit.spectra.items()},
    }


def sample_document(found: Reconstruction, settings: dict[str, Any], inputs: dict[str, Any]) -> dict[str, Any]:
    """The result of `urfeld sample`. The most probable field alone has no parameters."""
    return {
        "format": FORMAT,
        "command": "sample",
        "converged": found.converged,
        "parameters": {name: asdict(estimate) for name, estimate in getattr(found, "parameters", {}).items()},
        "metrics": found.metrics,
        "diagnostics": found.diagnostics,
        "warnings": found.warnings,
        "settings": settings,
        "seeds": {"sampler": settings["sampler"]["seed"]},
        "inputs": inputs,
        "versions": versions("jax", "numba", "blackjax"),
        "correlation": found.correlation and found.correlation._asdict(),
    }


def to_json(document: dict[str, Any]) -> str:
    """Strict JSON: no NaN, no infinity."""
    return json.dumps(document, indent=1, allow_nan=False, default=lambda value: np.asarray(value).tolist())


class Result(dict[str, Any]):
    """The contents of a `result.json`. A notebook shows its summary."""

    def _repr_html_(self) -> str:
        name = f"urfeld {self['command']}"
        if rows := self.get("verdicts"):
            return html_table(name, list(rows[0]), [list(row.values()) for row in rows], self["warnings"])
        estimates = {key: Estimate(**entry) for key, entry in self.get("parameters", {}).items()}
        return result_html(name, estimates, self.get("metrics", {}), self["warnings"], self["converged"])


def read_result(path: str | Path) -> Result:
    """A stored result, from its file or its folder."""
    if (path := Path(path)).is_dir() and not (path := path / "result.json").exists():
        raise InputError(f"{path.parent} holds no result.json. If its run was interrupted, start it with --resume.")
    with reading(path):
        document = json.loads(path.read_bytes())
        found = document.get("format") if isinstance(document, dict) else None
        if found != FORMAT:
            raise InputError(f"its format is {found!r}, not '{FORMAT}'. If a later urfeld wrote it, upgrade.")
    return Result(document)
