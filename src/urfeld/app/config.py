"""Reading a TOML config, applying `--set`, and the sections that commands share."""

import functools
import re
import tomllib
import typing
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, ValidationInfo

from urfeld.cosmology.growth import growth_factor
from urfeld.cosmology.linear import LinearPower, linear_power
from urfeld.cosmology.parameters import Cosmology
from urfeld.errors import InputError, suggest
from urfeld.inference.priors import Normal, Uniform
from urfeld.io.boltzmann import read_linear_power, stated_redshift
from urfeld.io.files import reading

_TABLE_TOLERANCE = 0.03  # neutrinos of 0.3 eV raise the sigma8 of a table without them by 2 %


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
    started: ClassVar[tuple[str, ...]] = ()  # the keys that a starter config sets, besides those required


def shown(default: Any, meaning: str, example: Any = None) -> Any:
    """A key that the starter config lists, with its `example` or else its `default`. A default of ... is required."""
    value = default if example is None else example
    return Field(default, description=meaning, examples=None if value in (None, ...) else [value])


def _beside_config(path: Path, info: ValidationInfo) -> Path:
    return ((info.context or {}).get("folder", Path()) / path.expanduser()).resolve()


File = Annotated[Path, AfterValidator(_beside_config)]
Number = Annotated[float, Field(strict=True)]  # a whole number will do; true and "1" will not
Multipoles = Annotated[list[Literal[0, 2, 4]], Field(min_length=1, max_length=3)]


def differ(what: str, given: Any, stated: Any, tolerance: float) -> bool:
    """Whether both are known and disagree. A number, or 1 + a redshift, may differ by the fraction `tolerance`."""
    if given is None or stated is None or given == stated:
        return False
    return isinstance(given, str) or abs(given - stated) > tolerance * abs(("redshift" in what) + stated)


def agreed[Fixed: float | str](
    what: str, given: Fixed | None, stated: Fixed | None, tolerance: float = 0.0
) -> Fixed | None:
    """What the config gives or a file states."""
    if differ(what, given, stated, tolerance):
        raise InputError(f"{what} is {stated!r} in the file, but {given!r} was given. Leave it out.")
    return stated if given is None else given


STARTED_COSMOLOGY = tuple(f"cosmology.{name}" for name in ("h", "Omega_m", "Omega_b", "n_s", "sigma8"))


class CosmologySection(Section):
    preset: str | None = shown(None, "then delete the next five keys, which would change it", "abacus_c000")
    h: Number | None = shown(None, "H0 over 100 km/s/Mpc", 0.7)
    omega_c: Number | None = None
    omega_b: Number | None = None
    Omega_m: Number | None = shown(None, "with neutrinos; or Omega_c, or omega_c = Omega_c h^2", 0.3)
    Omega_c: Number | None = None
    Omega_b: Number | None = shown(None, "or omega_b = Omega_b h^2", 0.045)
    n_s: Number | None = shown(None, "the tilt", 0.967)
    A_s: Number | None = None
    sigma8: Number | None = shown(None, "at z = 0; or A_s", 0.85)
    m_nu: Number | None = shown(None, "in eV, in one species", 0.0)
    N_eff: Number | None = None
    w0: Number | None = None
    wa: Number | None = None
    T_cmb: Number | None = None
    bao_scale: Number | None = None
    linear_power: File | None = shown(None, "k in h/Mpc and P in (Mpc/h)^3, in place of CAMB", "linear_power.txt")
    linear_power_redshift: Number | None = None

    @property
    def table_redshift(self) -> float:
        """That of `linear_power`: the config's or the file's, or else 0."""
        given, stated = self.linear_power_redshift, self.linear_power and stated_redshift(self.linear_power)
        return agreed(f"the redshift of {self.linear_power}", given, stated, 0.01) or 0.0  # type: ignore[arg-type]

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

    def resolved(self) -> dict[str, Any]:
        """The section with its preset and defaults filled in."""
        hidden = ["sigma8"] * (not self.states_amplitude) + ["bao_scale"] * (self.bao_scale is None)
        values = {
            name: value for name, value in asdict(self.build()).items() if value is not None and name not in hidden
        }
        table = self.model_dump(mode="json", exclude_none=True, include={"linear_power"})
        return values | table | {"linear_power_redshift": self.table_redshift}

    def table_today(self) -> LinearPower | None:
        """The user's linear spectrum at z = 0, with the config's amplitude where it states one."""
        table = self.table_at(0.0)
        if table is None or self.build().m_nu:
            return table
        return replace(table.scaled(table.sigma8 / table.sigma(8.0)), total_sigma8=table.sigma8)

    def power_today(self) -> LinearPower:
        return self.table_today() or linear_power(self.build())

    def table_at(self, redshift: float) -> LinearPower | None:
        """The user's linear spectrum, grown to `redshift`. An amplitude in the config must agree with it."""
        if self.linear_power is None:
            return None
        cosmology = self.build()
        table = read_linear_power(self.linear_power, cosmology if self.states_amplitude else None)
        is_dated = self.linear_power_redshift is not None or stated_redshift(self.linear_power) is not None
        if redshift and not (is_dated or self.states_amplitude):
            raise InputError(
                f"{self.linear_power} may be at z = 0 or at z = {redshift:g}, and no amplitude in the cosmology tells "
                "which. Set cosmology.linear_power_redshift."
            )
        growth = growth_factor(cosmology, self.table_redshift)
        if self.states_amplitude:
            stated = cosmology.sigma8 or linear_power(cosmology).sigma8
            if abs(table.sigma8 / growth / stated - 1) > _TABLE_TOLERANCE:
                raise InputError(
                    f"{self.linear_power} has sigma8 = {table.sigma8 / growth:.4g} at z = 0, but the cosmology has "
                    f"{stated:.4g}. Set cosmology.linear_power_redshift, and check that the table is linear and in "
                    "units of h."
                )
            table = replace(table, total_sigma8=stated * growth)
        return table.scaled(growth_factor(cosmology, redshift) / growth).stretched(cosmology.bao_scale, cosmology)


class PriorTable(Section):
    uniform: tuple[Number, Number] | None = None
    normal: tuple[Number, Number] | None = None


def build_prior[Fixed: float | str](name: str, entry: Fixed | PriorTable) -> Fixed | Uniform | Normal:
    if not isinstance(entry, PriorTable):
        return entry
    try:
        if entry.uniform and not entry.normal:
            return Uniform(*entry.uniform)
        if entry.normal and not entry.uniform:
            return Normal(*entry.normal)
    except InputError as error:
        raise InputError(f"parameters.{name}: {error}") from error
    raise InputError(f"parameters.{name} needs one of uniform = [low, high] and normal = [mean, sigma].")


def require_same_matter(name: object, stated: float | None, cosmology: Cosmology) -> None:
    """Of a simulation's file. Codes differ in whether their Omega_m holds the neutrinos."""
    if stated and min(abs(stated / own - 1) for own in (cosmology.Omega_m, cosmology.Omega_cb)) > 0.02:
        raise InputError(f"{name} states Omega_m = {stated:g}, not {cosmology.Omega_m:.4g}. Give its cosmology.")


def key_parts(key: str) -> list[str]:
    """The names in a dotted TOML key, any of which may be quoted."""
    return [
        bare.strip() or double or single for double, single, bare in re.findall(r""""(.*?)"|'(.*?)'|([^.]+)""", key)
    ]


def nested(names: Sequence[str], value: Any) -> dict[str, Any]:
    return functools.reduce(lambda inner, name: {name: inner}, reversed(names), value)


def apply_override(table: dict[str, Any], assignment: str) -> None:
    """Merge `a.b.c=VALUE` into `table`. A value that is not TOML is a string whose quotes the shell took."""
    key, equals, text = assignment.partition("=")
    if not equals or not all(key.strip().split(".")):
        raise InputError(f"--set {assignment!r} is not of the form section.key=VALUE.")
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        value = text.strip()
    merge(table, nested(key_parts(key.strip()), value))


def is_prior(value: Any) -> bool:
    return isinstance(value, dict) and bool(value.keys() & PriorTable.model_fields.keys())


def merge(table: dict[str, Any], changes: Mapping[str, Any]) -> None:
    """A prior of one kind replaces one of the other. The tables of `changes` are copied."""
    for key, value in changes.items():
        if isinstance(value, dict):
            if is_prior(value) or not isinstance(table.get(key), dict):
                table[key] = {}
            merge(table[key], value)
        else:
            table[key] = value


def sections_in(annotation: Any) -> list[type[Section]]:
    if isinstance(annotation, type) and issubclass(annotation, Section):
        return [annotation]
    return [section for inner in typing.get_args(annotation) for section in sections_in(inner)]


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
            (schema,) = sections_in(schema.model_fields[name].annotation)
    homes = [
        home
        for home, entry in schema.model_fields.items()
        for s in sections_in(entry.annotation)
        if names[-1] in s.model_fields
    ]
    advice = (
        f"It belongs in [{'.'.join([*names[:-1], homes[0]])}]." if homes else suggest(names[-1], schema.model_fields)
    )
    return f"unknown key '{'.'.join(names)}'. {advice}"


def with_whole_paths(table: Mapping[str, Any], schema: type[Section], folder: Path) -> dict[str, Any]:
    """The `table` of a config in `folder`, made to mean the same from anywhere."""
    result = dict(table)
    for name in table.keys() & schema.model_fields.keys():
        value, kind = table[name], schema.model_fields[name].annotation
        if isinstance(value, str) and (kind is Path or File in typing.get_args(kind)):
            result[name] = str((folder / Path(value).expanduser()).resolve())
        elif isinstance(value, dict) and len(inner := sections_in(kind)) == 1:
            result[name] = with_whole_paths(value, inner[0], folder)
        elif isinstance(value, list) and len(inner := sections_in(kind)) == 1:
            result[name] = [with_whole_paths(v, inner[0], folder) if isinstance(v, dict) else v for v in value]
    return result


def read_table(path: Path, overrides: Sequence[str] = ()) -> dict[str, Any]:
    with reading(path):
        try:
            table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except tomllib.TOMLDecodeError as error:
            raise InputError(
                f"it is not valid TOML: {error}. Strings need straight quotes, decimals a point, and paths forward "
                "slashes. Pasted text may hold no-break spaces; type that line again."
            ) from error
        for assignment in overrides:
            apply_override(table, assignment)
    return table


def validated[Config: Section](table: dict[str, Any], schema: type[Config], folder: Path) -> Config:
    try:
        return schema.model_validate(table, context={"folder": folder})
    except ValidationError as error:
        raise InputError(_explain(error, schema, table)) from error


def load_config[Config: Section](path: Path, schema: type[Config], overrides: Sequence[str] = ()) -> Config:
    """The config in `path` with `overrides` applied. Its paths, overridden ones too, are relative to it."""
    with reading(path):
        return validated(read_table(path, overrides), schema, path.parent)
