"""The config of `urfeld scan`, and the cases that it spans."""

import itertools
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import Field, StrictBool, StrictStr

from urfeld.app.config import (
    File,
    Number,
    Section,
    is_prior,
    key_parts,
    merge,
    nested,
    read_table,
    shown,
    validated,
    with_whole_paths,
)
from urfeld.errors import InputError, naming, require_choice

MOST_FITS = 50_000
_EXAMPLES = {"flagship": Path(__file__).parents[1] / "data/flagship.toml"}
_VARIANTS = {"samples": "sample", "models": "model"}
_ROLES = {  # by the start of a key; the first that matches
    "scale": ("data.k_max", "model.cutoff", "model.k_max"),
    "volume": ("data.volume", "data.shell", "data.rescaling"),
    "noise": ("data.noise_seed",),
    "sampler": ("sampler.", "estimator."),
    "model": (
        "model.",
        "parameters.",
        "likelihood.",
        "data.use",
        "data.k_min",
        "data.multipoles",
        "data.bispectrum.k_max",
    ),
    "sample": ("",),
}
Table = dict[str, Any]


def example_config(name: str) -> Path:
    """The file of a bundled scan: "flagship" is the study of Pezzotta et al. (2024), on synthetic vectors."""
    require_choice("example", name, _EXAMPLES)
    return _EXAMPLES[name]


class _References(Section):
    reference: dict[str, tuple[Number, Number]] = Field(default_factory=dict)


class ScanConfig(Section):
    started = ("base", "scan", "models")
    base: File | None = shown(None, "the config of `urfeld fit` or of `urfeld field`", "fit.toml")
    note: StrictStr = ""
    whole_chains: StrictBool = False
    scan: Table = shown(
        {}, "lists for any keys of the base; every combination is fitted", {"data.k_max": [0.2, 0.3, 0.4]}
    )
    studies: dict[str, Table] = Field(default_factory=dict)
    samples: dict[str, Table] = shown(
        {}, "named sets of keys", {"faint.data.file": "faint/power.txt", "bright.data.file": "bright/power.txt"}
    )
    models: dict[str, Table] = shown(
        {},
        "likewise; the verdict says how far each holds",
        {
            "free.model.name": "eulerian",
            "tied.parameters": {"bG2": "excursion-set", "bGamma3": "coevolution"},
            "hybrid.model.name": "hybrid",
        },
    )


def as_text(value: Any) -> str:
    """As it is written in a config."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {as_text(inner)}" for key, inner in value.items()) + "}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _leaves(table: Mapping[str, Any], prefix: str = "") -> Table:
    """By dotted key. A prior is a leaf."""
    found: Table = {}
    for key, value in table.items():
        found |= (
            _leaves(value, f"{prefix}{key}.")
            if isinstance(value, dict) and not is_prior(value)
            else {prefix + key: value}
        )
    return found


def _tree(leaves: Mapping[str, Any]) -> Table:
    table: Table = {}
    for key, value in leaves.items():
        merge(table, nested(key_parts(key), value))
    return table


def _role(key: str) -> str:
    return next(role for role, starts in _ROLES.items() if key.startswith(starts))


@dataclass(frozen=True)
class Case:
    """One fit of a `study`: the names of its sample and model, and its `values` of the keys that the study sets.

    `labels` tells it from the others of its study, in each of the `_ROLES`.
    """

    study: str
    names: dict[str, str]
    values: Table
    labels: dict[str, str]

    def __str__(self) -> str:
        return ", ".join(filter(None, (self.study, *self.labels.values())))


@dataclass(frozen=True, eq=False)
class Scan:
    """`common` is the base with the scan's own sections on top. `variants` has the named samples and models."""

    config: ScanConfig
    folder: Path
    command: str
    schema: type[Section]
    common: Table
    variants: dict[str, dict[str, Table]]
    references: dict[str, dict[str, tuple[float, float]]]

    def axes(self, study: str) -> Table:
        """Each key's values, or its one value. The names of samples and of models come first."""
        given = _leaves(self.config.scan) | _leaves(self.config.studies.get(study, {}))
        given.pop("note", None)
        axes = {kind: list(self.variants[kind]) for kind in _VARIANTS if self.variants[kind]} | given
        axes = {key: value if isinstance(value, list) else [value] for key, value in axes.items()}
        for key, values in axes.items():
            if not values:
                raise InputError(f"the scan over {key} has no values. List at least one.")
            for name in values if key in _VARIANTS else ():
                require_choice(_VARIANTS[key], as_text(name), self.variants[key])
        return axes

    def cases(self, study: str) -> Iterator[Case]:
        """A model's own settings go before those of the scan, so some combinations are the same case."""
        axes, seen = self.axes(study), set()
        for choice in itertools.product(*axes.values()):
            values = dict(zip(axes, choice, strict=True))
            names = {name: as_text(values.pop(kind)) for kind, name in _VARIANTS.items() if kind in values}
            own = _leaves(self.variants["models"].get(names.get("model", ""), {}))
            values = {key: own.get(key, value) for key, value in values.items()}
            parts: dict[str, list[str]] = {role: [names[role]] if role in names else [] for role in reversed(_ROLES)}
            for key, value in values.items():
                if len(axes[key]) > 1:
                    short = key.partition(".")[2] if key.count(".") == 1 else key.split(".", 1)[-1]
                    parts[_role(key)].append(
                        as_text(value) if short in ("name", "file") else f"{short} = {as_text(value)}"
                    )
            case = Case(study, names, values, {role: ", ".join(part) for role, part in parts.items()})
            if str(case) not in seen:
                seen.add(str(case))
                yield case

    def config_of(self, case: Case) -> Any:
        table: Table = {}
        sample, model = (self.variants[kind].get(case.names.get(name, ""), {}) for kind, name in _VARIANTS.items())
        for layer in (self.common, sample, _tree(case.values), model):
            merge(table, layer)
        with naming(case or "the base"):
            return validated(table, self.schema, self.folder)

    def chosen_cases(self, studies: Sequence[str]) -> list[Case]:
        for study in studies:
            if not self.config.studies:
                raise InputError("--study is given, but the config has no [studies]. Leave it out.")
            require_choice("study", study, self.config.studies)
        names = [name for name in self.config.studies if name in studies or not studies] or [""]
        count = sum(math.prod(map(len, self.axes(name).values())) for name in names)
        if count > MOST_FITS:
            raise InputError(
                f"the scan has {count:,} fits, over the limit of {MOST_FITS:,}. Split it over several runs."
            )
        return [case for name in names for case in self.cases(name)]


def load_scan(path: Path, overrides: Sequence[str]) -> Scan:
    table = read_table(path, overrides)
    sections = (
        "cosmology",
        "data",
        "model",
        "sampler",
        "parameters",
        "tracers",
        "initial",
        "matter",
        "likelihood",
        "estimator",
    )
    own = {key: table.pop(key) for key in sections if key in table}
    with naming(path):
        config = validated(table, ScanConfig, path.parent)
        base = read_table(config.base) if config.base else {}
        if not (base or own or config.samples):
            raise InputError('there is nothing to fit. Name the config of one fit, as base = "fit.toml".')
        overridden = {".".join(key_parts(assignment.partition("=")[0])) for assignment in overrides}
        if both := overridden & _leaves(config.scan).keys():
            raise InputError(f"{(key := min(both))} is both set and scanned. To change its values, set scan.{key}.")
        variants = {
            kind: {name: _tree(_leaves(entry)) for name, entry in getattr(config, kind).items()} for kind in _VARIANTS
        }
        references = {
            name: validated({"reference": entry.pop("reference", {})}, _References, path.parent).reference
            for name, entry in variants["samples"].items()
        }
    schema: type[Section]
    if is_field := any("tracers" in entry for entry in (base, own, *variants["samples"].values())):
        from urfeld.app.field_config import FieldConfig as schema
    else:
        from urfeld.app.fit_config import FitConfig as schema
    common = with_whole_paths(base, schema, config.base.parent if config.base else path.parent)
    merge(common, own)
    return Scan(config, path.parent, "field" if is_field else "fit", schema, common, variants, references)
