"""The config of `urfeld field`."""

import itertools
from typing import Annotated, Any

from pydantic import Field, StrictBool, StrictInt, StrictStr

from urfeld.app.config import CosmologySection, File, Number, PriorTable, Section, build_prior
from urfeld.bias.model import ForwardModel
from urfeld.errors import InputError, require_choice
from urfeld.field.options import FitOptions

Numbers = Number | Annotated[list[Number], Field(min_length=1)]
_MOST_FITS = 200


class TracerFile(Section):
    file: File
    box: Number | None = None
    redshift: Number | None = None
    subhalos: StrictBool | None = None
    log_mass: list[Number] | list[tuple[Number, Number]] | None = None
    length_unit: str | None = None
    columns: dict[str, StrictInt | StrictStr] = Field(default_factory=dict)
    dataset: str | None = None

    def mass_bins(self) -> list[tuple[float, float]]:
        """From edges, or from pairs. Empty where there is no cut."""
        if self.log_mass is None:
            return []
        entries: list[Any] = self.log_mass
        bins = entries if entries and isinstance(entries[0], tuple) else list(itertools.pairwise(entries))
        if not bins or any(low >= high for low, high in bins):
            raise InputError(
                f"tracers.log_mass = {self.log_mass} gives an empty mass bin. Give increasing edges, such as "
                "[13.0, 13.5, 14.0], or pairs, such as [[13.0, 14.0], [13.5, 16.0]]."
            )
        return bins


class TracerSection(TracerFile):
    line_of_sight: str | None = None
    redshift_space: StrictBool | None = None
    mask: File | None = None


class JointTracers(TracerSection):
    joint: StrictBool | None = None
    others: list[TracerFile] | None = None


class MeshSection(Section):
    file: File
    dataset: str | None = None
    window: str | None = None
    axes: str = "xyz"
    shift: tuple[Number, Number, Number] = (0.0, 0.0, 0.0)


class InitialSection(MeshSection):
    redshift: Number = 0.0


class ModelSection(Section):
    preset: str = "default"
    cutoff: Numbers | None = None
    k_max: Numbers | None = None
    basis: str | None = None
    lpt_order: StrictInt | None = None
    bias_order: StrictInt | None = None
    derivative_order: StrictInt | None = None
    filter: str | None = None
    window: str | None = None
    particles: StrictInt | None = None
    mesh: StrictInt | None = None
    gravity: str | None = None
    steps: StrictInt | None = None

    def models(self, **defaults: Any) -> list[ForwardModel]:
        """One for each cutoff and k_max. Two lists are paired."""
        require_choice("model.preset", self.preset, ("default", "schmidt2019"))
        given = defaults | self.model_dump(exclude_none=True, exclude={"preset"})
        scanned = {name: given.pop(name) for name in ("cutoff", "k_max") if isinstance(given.get(name), list)}
        if len({len(values) for values in scanned.values()}) > 1:
            raise InputError(
                "model.cutoff and model.k_max are lists of different lengths. Pair them, or make one a number."
            )
        rows = [dict(zip(scanned, row, strict=True)) for row in zip(*scanned.values(), strict=True)] or [{}]
        build = ForwardModel.schmidt2019 if self.preset == "schmidt2019" else ForwardModel
        return [build(**given, **row) for row in rows]


class LikelihoodSection(Section):
    coefficients: str | None = None
    noise_order: StrictInt | None = None
    noise_template: bool | None = None


class EstimatorSection(Section):
    bootstrap: StrictInt | None = None
    seed: StrictInt | None = None


class FieldConfig(Section):
    """Keys left at None take the defaults of `ForwardModel` and `FitOptions`."""

    cosmology: CosmologySection
    tracers: JointTracers
    initial: InitialSection
    matter: MeshSection | None = None
    model: ModelSection = ModelSection()
    likelihood: LikelihoodSection = LikelihoodSection()
    estimator: EstimatorSection = EstimatorSection()
    parameters: dict[str, Number | PriorTable] = Field(default_factory=dict)

    def models(self) -> list[ForwardModel]:
        models = self.model.models(
            line_of_sight=self.tracers.line_of_sight, **{"basis": "eulerian"} if self.matter else {}
        )
        if len(models) * max(1, len(self.tracers.mass_bins())) > _MOST_FITS:
            raise InputError(f"the mass bins and cutoffs make over {_MOST_FITS} fits. Split them over several runs.")
        return models

    def options(self) -> FitOptions:
        given = self.likelihood.model_dump(exclude_none=True) | self.estimator.model_dump(exclude_none=True)
        if self.model.preset == "schmidt2019":
            given.setdefault("noise_order", 2)
        return FitOptions({name: build_prior(name, entry) for name, entry in self.parameters.items()}, **given)
