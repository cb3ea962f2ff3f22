"""The rows of a scan, and `scan.csv`."""

import csv
import io
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from urfeld.app.scan.config import Case, as_text

FORMAT = "urfeld-scan/1"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
_LEVELS = ("68", "95")


@dataclass(frozen=True, slots=True)
class Row:
    """A fit, or one mass bin and cutoff of a field-level one. `numbers` has its metrics and parameters by column.

    `status` is "ok", "not converged" or "failed". `source` says whether the data are measured or synthetic.
    """

    case: Case
    fit: str
    status: str
    message: str
    source: str
    k_max: float | None
    numbers: dict[str, Any]

    @property
    def sample(self) -> str:
        return self.case.labels["sample"]

    @property
    def variant(self) -> str:
        return "; ".join(filter(None, (self.case.labels[role] for role in ("model", "volume", "sampler"))))

    def get(self, column: str) -> Any:
        """None unless the fit converged."""
        return self.numbers.get(column) if self.status == "ok" else None


def data_source(config: Any) -> str:
    if not (data := getattr(config, "data", None)):
        return "measured"
    if not data.synthetic:
        return "measured" + ", with added noise" * data.is_noisy
    return f"synthetic ({data.synthetic.model}), {'noisy' if data.is_noisy else 'noiseless'}"


def failed_row(case: Case, config: Any, error: BaseException) -> Row:
    message = str(error) if isinstance(error, ValueError | OSError) else f"{type(error).__name__}: {error}"
    k_max = config.data.k_max if hasattr(config, "data") else config.model.k_max or config.model.cutoff
    return Row(case, "", "failed", message, data_source(config), k_max if isinstance(k_max, float) else None, {})


def _numbers(entry: Mapping[str, Any]) -> dict[str, Any]:
    numbers: dict[str, Any] = {}
    for name, value in entry["metrics"].items():
        if name.endswith("_thresholds"):
            numbers |= {
                name.replace("thresholds", level): point for level, point in zip(_LEVELS, value or (), strict=False)
            }
        else:
            numbers[name] = value
    for name, estimate in entry["parameters"].items():
        numbers |= {f"{name}_{kind}": value for kind, value in estimate.items()}
    return numbers


def _tested_cut(k_max: float, k: Sequence[float]) -> float:
    """A cut far beyond the last bin tests a model only up to that bin."""
    width = max((high - low for low, high in itertools.pairwise(k)), default=k[0])
    return k_max if k_max < k[-1] + 1.5 * width else float(f"{k[-1]:.3g}")


def rows_of(case: Case, config: Any, fit: str, document: Mapping[str, Any]) -> Iterator[Row]:
    entries = document.get("fits", [document])
    for entry in entries:
        numbers, own = _numbers(entry), case
        if document["command"] == "fit":
            k_max = _tested_cut(config.data.k_max, entry["k"])
            numbers |= {key: entry["diagnostics"][key] for key in ("ess", "eta")}
            numbers |= {key: entry[key] for key in ("redshift", "k_sn")} | {"fom_of": " ".join(entry["truth"])}
        else:
            k_max, alpha = entry["model"]["k_max"], entry["parameters"]["alpha"]
            numbers |= {"cutoff": entry["model"]["cutoff"], "redshift": document["settings"]["tracers"]["redshift"]}
            if alpha["sigma"]:
                numbers |= {"fob": abs(alpha["mean"] - 1) / alpha["sigma"], "fob_68": 1.0, "fob_95": 2.0}
                numbers |= {"fom": 1 / alpha["sigma"]}
            extra = {"sample": Path(entry["name"]).name * (len({each["name"] for each in entries}) > 1)}
            is_own_axis = config.model.k_max is not None or k_max != entry["model"]["cutoff"]
            extra["model"] = f"cutoff = {entry['model']['cutoff']:g}" * is_own_axis
            labels = {role: ", ".join(filter(None, (text, extra.get(role)))) for role, text in case.labels.items()}
            own = replace(case, labels=labels)
        status = "ok" if entry["converged"] else "not converged"
        yield Row(own, fit, status, " ".join(entry["warnings"]), data_source(config), k_max, numbers)


def _cell(value: Any) -> Any:
    """A spreadsheet takes text with such a start for a formula, unless an apostrophe goes before it."""
    if isinstance(value, str):
        return "'" + value if value.lstrip(" ").startswith(_FORMULA_STARTS) else value
    return as_text(value) if isinstance(value, bool | list | dict) else value


def csv_text(rows: Sequence[Row]) -> str:
    keys = list(dict.fromkeys(key for row in rows for key in row.case.values))
    numbers = list(dict.fromkeys(key for row in rows for key in row.numbers))
    stream = io.StringIO()
    writer = csv.writer(stream)
    writer.writerow(
        map(_cell, ["study", "sample", "model", *keys, "k_max", "data", "status", *numbers, "message", "fit", "format"])
    )
    for row in rows:
        case = row.case
        settings = [case.study, row.sample, case.labels["model"], *map(case.values.get, keys), row.k_max, row.source]
        results = [row.status, *map(row.numbers.get, numbers), row.message, row.fit and f"fits/{row.fit}", FORMAT]
        writer.writerow(map(_cell, settings + results))
    return stream.getvalue()
