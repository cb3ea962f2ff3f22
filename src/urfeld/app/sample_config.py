"""The config of `urfeld sample`. One of `urfeld field` will do: its initial field is then the truth."""

from typing import Annotated

from pydantic import Field, StrictInt

from urfeld.app.config import CosmologySection, Number, PriorTable, Section, build_prior
from urfeld.app.field_config import InitialSection, ModelSection, TracerSection
from urfeld.bias.model import ForwardModel
from urfeld.errors import InputError, require_choice
from urfeld.field.free.options import DEFAULT_MODEL, SampleOptions
from urfeld.inference.kernels import TARGET_ACCEPTANCE


class SampledTracers(TracerSection):
    nbar: Number | None = None


class LikelihoodSection(Section):
    noise: str | None = None
    noise_order: StrictInt | None = None


class SamplerSection(Section):
    name: str = "adjusted"
    chains: StrictInt | None = None
    ess: Number | None = None
    max_gradients: StrictInt | None = None
    seed: StrictInt | None = None
    processes: StrictInt | None = None
    spread: str | None = None
    fields_every: Annotated[StrictInt, Field(ge=1)] | None = None


class SampleConfig(Section):
    """Keys left at None take the defaults of `ForwardModel` and `SampleOptions`."""

    cosmology: CosmologySection
    tracers: SampledTracers
    initial: InitialSection | None = None
    model: ModelSection = ModelSection()
    likelihood: LikelihoodSection = LikelihoodSection()
    sampler: SamplerSection = SamplerSection()
    parameters: dict[str, Number | PriorTable] = Field(default_factory=dict)

    def forward_model(self) -> ForwardModel:
        models = self.model.models(cutoff=DEFAULT_MODEL.cutoff, line_of_sight=self.tracers.line_of_sight)
        if len(models) > 1 or len(self.tracers.mass_bins()) > 1:
            raise InputError("urfeld sample takes one cutoff, one k_max and one mass bin. Give each its own run.")
        return models[0]

    def options(self) -> SampleOptions:
        require_choice("sampler.name", self.sampler.name, [*TARGET_ACCEPTANCE, "map"])
        given = self.sampler.model_dump(exclude_none=True, exclude={"name", "fields_every"})
        given |= self.likelihood.model_dump(exclude_none=True)
        given |= {"sampler": self.sampler.name} if self.sampler.name != "map" else {}
        return SampleOptions({name: build_prior(name, entry) for name, entry in self.parameters.items()}, **given)
