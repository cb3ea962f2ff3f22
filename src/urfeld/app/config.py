"""Reading a TOML config, applying `--set`, and the sections that commands share."""

import functools
import tomllib
import typing
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, ValidationInfo

from urfeld.cosmology.parameters import Cosmology
from urfeld.errors import InputError, suggest
from urfeld.inference.priors import Normal, Prior, Uniform
from urfeld.io.files import reading


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def _beside_config(path: Path, info: ValidationInfo) -> Path:
    return ((info.context or {}).get("folder", Path()) / path.expanduser()).resolve()


File = Annotated[Path, AfterValidator(_beside_config)]
Number = Annotated[float, Field(strict=True)]  # a whole number will do; true and "1" will not
Config = TypeVar("Config", bound=Section)


class CosmologySection(Section):
    preset: str | None = None
    h: Number | None = None
    omega_c: Number | None = None
    omega_b: Number | None = None
    Omega_m: Number | None = None
    Omega_c: Number | None = None
    Omega_b: Number | None = None
    n_s: Number | None = None
    A_s: Number | None = None
    sigma8: Number | None = None
    m_nu: Number | None = None
    N_eff: Number | None = None
    w0: Number | None = None
    wa: Number | None = None
    T_cmb: Number | None = None
    linear_power: File | None = None
    linear_power_redshift: Number = 0.0

    @property
    def states_amplitude(self) -> bool:
        return any(value is not None for value in (self.preset, self.A_s, self.sigma8))

    def build(self) -> Cosmology:
        given = self.model_dump(exclude_none=True, exclude={"preset", "linear_power", "linear_power_redshift"})
        if self.preset:
            return Cosmology.preset(self.preset, **given)
        for name in ("h", "n_s"):
            if name not in given:
                raise InputError(f"cosmology.{name} is missing. Add it, or name a cosmology.preset.")
        if self.linear_power and not self.states_amplitude:
            given["sigma8"] = 1.0  # never used: the table has the amplitude
        return Cosmology(**given)


class PriorTable(Section):
    uniform: tuple[Number, Number] | None = None
    normal: tuple[Number, Number] | None = None


def build_prior(name: str, entry: float | PriorTable) -> Prior:
    if not isinstance(entry, PriorTable):
        return entry
    if entry.uniform and not entry.normal:
        return Uniform(*entry.uniform)
    if entry.normal and not entry.uniform:
        return Normal(*entry.normal)
    raise InputError(f"parameters.{name} needs one of uniform = [low, high] and normal = [mean, sigma].")


def apply_override(table: dict[str, Any], assignment: str) -> None:
    """Merge `a.b.c=VALUE` into `table`. A value that is not TOML is a string whose quotes the shell took."""
    key, equals, text = assignment.partition("=")
    if not equals or not all(names := key.strip().split(".")):
        raise InputError(f"--set {assignment!r} is not of the form section.key=VALUE.")
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        value = text.strip()
    _merge(table, functools.reduce(lambda inner, name: {name: inner}, reversed(names), value))


def _merge(table: dict[str, Any], changes: dict[str, Any]) -> None:
    for key, value in changes.items():
        if isinstance(value, dict) and isinstance(table.get(key), dict):
            _merge(table[key], value)
        else:
            table[key] = value


def _sections(annotation: Any) -> list[type[Section]]:
    if isinstance(annotation, type) and issubclass(annotation, Section):
        return [annotation]
    return [section for inner in typing.get_args(annotation) for section in _sections(inner)]


def _explain(error: ValidationError, schema: type[Section], table: dict[str, Any]) -> str:
    """The most telling of pydantic's complaints, in the config's own words."""
    problem = min(error.errors(), key=lambda entry: (entry["type"] != "extra_forbidden", -len(entry["loc"])))
    names: list[str] = []
    value: Any = table
    for name in problem["loc"]:  # pydantic's path also holds the branches of unions
        if isinstance(name, str) and isinstance(value, dict) and name in value:
            names, value = [*names, name], value[name]
    if problem["type"] == "missing" and isinstance(problem["loc"][-1], str):
        return f"{'.'.join([*names, problem['loc'][-1]])} is missing. Add it."
    if problem["type"] != "extra_forbidden":
        return f"{'.'.join(names)} = {value!r} is not valid. {problem['msg']}."
    for name in names[:-1]:
        if name in schema.model_fields:
            (schema,) = _sections(schema.model_fields[name].annotation)
    homes = [
        home
        for home, entry in schema.model_fields.items()
        for s in _sections(entry.annotation)
        if names[-1] in s.model_fields
    ]
    advice = (
        f"It belongs in [{'.'.join([*names[:-1], homes[0]])}]." if homes else suggest(names[-1], schema.model_fields)
    )
    return f"unknown key '{'.'.join(names)}'. {advice}"


def load_config(path: Path, schema: type[Config], overrides: Sequence[str] = ()) -> Config:
    """The config in `path` with `overrides` applied. Its paths, overridden ones too, are relative to it."""
    with reading(path):
        try:
            table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"it is not valid TOML: {error}. Strings need quotes, and decimals a point.") from error
        for assignment in overrides:
            apply_override(table, assignment)
        try:
            return schema.model_validate(table, context={"folder": path.parent})
        except ValidationError as error:
            raise InputError(_explain(error, schema, table)) from error
