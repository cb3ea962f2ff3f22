"""The config of `urfeld mock`."""

from dataclasses import asdict
from typing import Annotated, Any, Literal

from pydantic import Field, StrictBool, StrictInt, StrictStr

from urfeld.app.config import STARTED_COSMOLOGY, CosmologySection, File, Number, Section, shown
from urfeld.errors import InputError
from urfeld.gravity.pm import Stepping
from urfeld.mocks.hod import HOD

_MOST_REDSHIFTS = 100
Positive = Annotated[Number, Field(gt=0)]


class InitialSection(Section):
    seed: StrictInt = shown(0, "it gives the same large scales at any resolution")
    fixed: StrictBool = shown(False, "true puts every mode at its mean power")
    paired: StrictBool = False
    file: File | None = None
    dataset: str | None = None
    redshift: Number = 0.0
    f_NL: Annotated[Number, Field(ge=-1e4, le=1e4)] | None = None


class GravitySection(Section):
    particles: StrictInt = shown(128, "along one side")
    mesh_factor: StrictInt | None = None
    steps: StrictInt | None = shown(None, "even in the growth factor", Stepping.steps)
    start: Number | None = None
    lpt_order: StrictInt | None = None

    def stepping(self) -> Stepping:
        return Stepping(**self.model_dump(exclude_none=True, exclude={"particles"}))


class HalosSection(Section):
    b: Annotated[Number, Field(ge=0.01, le=0.5)] = shown(0.2, "the linking length over the particles' spacing")
    min_members: Annotated[StrictInt, Field(ge=2)] = shown(20, "of the smallest halo")
    file: File | None = None
    length_unit: str | None = None
    columns: dict[str, StrictInt | StrictStr] = Field(default_factory=dict)
    dataset: str | None = None


class GalaxiesSection(Section):
    log_M_min: Number | None = None
    sigma_log_M: Number | None = None
    f_max: Number | None = None
    f_min: Number | None = None
    log_M_drop: Number | None = None
    k: Number | None = None
    log_M1: Number | None = None
    alpha: Number | None = None
    nbar: Positive | list[Positive] | None = shown(None, "in (h/Mpc)^3; the HOD is calibrated to it", 2e-5)
    b1: Positive | list[Positive] | None = None
    concentration: Annotated[Number, Field(ge=0.1, le=1000)] | None = None
    seed: Annotated[StrictInt, Field(ge=0)] = 0

    def targets(self, redshifts: list[float], index: int) -> dict[str, float]:
        """What to calibrate for at one of the `redshifts`, in the config's order."""
        given = self.model_dump(include={"nbar", "b1"}, exclude_none=True)
        for name, value in given.items():
            if isinstance(value, list) and len(value) != len(redshifts):
                raise InputError(f"galaxies.{name} has {len(value)} values. Give one, or one for each redshift.")
        return {name: value[index] if isinstance(value, list) else value for name, value in given.items()}

    def hod(self) -> HOD:
        if self.nbar is None and (self.log_M_min is None or self.b1 is not None):
            raise InputError(
                "[galaxies] needs log_M_min, or a number density nbar to calibrate for, as b1 does. Add one."
            )
        return HOD(**self.model_dump(exclude_none=True, include=set(HOD.__dataclass_fields__)))


class TracersSection(Section):
    bias: dict[str, Number] = shown(..., "the others are 0", {"b1": 1.5, "b_sigma2": 0.2})
    nbar: Number = shown(..., "in (h/Mpc)^3", 1e-3)
    noise: str = shown("gaussian", "gives a mesh; poisson gives a catalogue")
    cutoff: Number = shown(0.14, "in h/Mpc")
    line_of_sight: Literal["x", "y", "z"] | None = None


class OutputSection(Section):
    mesh: Annotated[StrictInt, Field(ge=16, multiple_of=2)] | None = None
    particles: StrictBool = False


class MockSection(Section):
    box: Positive | None = shown(None, "in Mpc/h", 300.0)
    redshifts: Annotated[list[Number], Field(min_length=1, max_length=_MOST_REDSHIFTS)] | None = shown(
        None, "of the outputs", [0.0]
    )


class MockConfig(Section):
    started = (*STARTED_COSMOLOGY, "mock.box", "mock.redshifts")
    cosmology: CosmologySection = shown(..., "the truth")
    mock: MockSection = MockSection()
    initial: InitialSection = InitialSection()
    gravity: GravitySection = GravitySection()
    halos: HalosSection = HalosSection()
    galaxies: GalaxiesSection | None = shown(None, "puts galaxies in the halos")
    tracers: TracersSection | None = shown(None, "fast bias and noise, in place of [gravity], [halos] and [galaxies]")
    output: OutputSection = OutputSection()

    @property
    def kind(self) -> str:
        """ "bias" for tracers of the forward model, "hod" for galaxies in given halos, or "n-body"."""
        kind = "bias" if self.tracers else "hod" if self.halos.file else "n-body"
        unused = {"bias": {"gravity", "halos", "galaxies"}, "hod": {"gravity", "initial", "output"}, "n-body": set()}[
            kind
        ]
        if extra := sorted(unused & self.model_fields_set):
            raise InputError(
                f"[{extra[0]}] has no use beside {'[tracers]' if self.tracers else 'halos.file'}. Remove one."
            )
        if self.halos.file and (self.halos.b, self.halos.min_members) != (HalosSection().b, HalosSection().min_members):
            raise InputError("halos.b and halos.min_members have no use beside halos.file. Remove them.")
        if not self.initial.file and (self.initial.redshift or self.initial.dataset):
            raise InputError(
                "initial.redshift and initial.dataset describe initial.file. For the start, set gravity.start."
            )
        if kind == "hod" and not self.galaxies:
            raise InputError("halos.file needs [galaxies] to put in them. Add that table.")
        if kind != "hod" and self.mock.box is None:
            raise InputError("mock.box is missing. Add it, in Mpc/h.")
        return kind

    @property
    def redshifts(self) -> list[float]:
        """From the earliest on."""
        return sorted(set(self.mock.redshifts or [0.0]), reverse=True)

    def settings(self) -> dict[str, Any]:
        """The sections that this kind of mock uses, with their defaults filled in. It is itself a valid config."""
        used = {"bias": {"initial", "tracers", "output"}, "hod": {"halos", "galaxies"}}.get(
            self.kind, {"initial", "gravity", "halos", "galaxies", "output"}
        )
        settings = self.model_dump(mode="json", exclude_none=True, include={"mock", *used})
        if "gravity" in used:
            settings["gravity"] |= asdict(self.gravity.stepping())
        return {"cosmology": self.cosmology.resolved()} | settings
