"""The config of `urfeld sample`. One of `urfeld field` will do: its initial field is then the truth."""

from typing import Annotated, Any

from pydantic import Field, StrictInt

from urfeld.app.config import STARTED_COSMOLOGY, CosmologySection, Number, Section, build_prior, shown
from urfeld.app.field_config import InitialSection, ModelSection, Numbers, Priors, TracerSection
from urfeld.bias.model import ForwardModel
from urfeld.errors import InputError, require_choice
from urfeld.field.free.options import DEFAULT_MODEL, SampleOptions
from urfeld.inference.kernels import TARGET_ACCEPTANCE


class SampledTracers(TracerSection):
    nbar: Number | None = shown(None, "only for a mesh, in (h/Mpc)^3", 1e-3)


class SampledModel(ModelSection):
    cutoff: Numbers | None = shown(None, "in h/Mpc; the cost grows as its cube or faster", DEFAULT_MODEL.cutoff)


class LikelihoodSection(Section):
    noise: str | None = shown(None, "that of discrete tracers, or gaussian", "density")
    noise_order: StrictInt | None = None


class SamplerSection(Section):
    name: str = shown("adjusted", "or nuts; map gives only the most probable field, in seconds")
    chains: StrictInt | None = shown(None, "2 or more", SampleOptions.chains)
    ess: Number | None = shown(None, "the effective size to reach; --resume can raise it", SampleOptions.ess)
    max_gradients: StrictInt | None = None
    seed: StrictInt | None = shown(None, "of the chains", SampleOptions.seed)
    processes: StrictInt | None = None
    spread: str | None = None
    fields_every: Annotated[StrictInt, Field(ge=1)] | None = None


class SampleConfig(Section):
    """Keys left at None take the defaults of `ForwardModel` and `SampleOptions`."""

    started = STARTED_COSMOLOGY
    cosmology: CosmologySection = shown(..., "the fiducial one")
    tracers: SampledTracers
    initial: InitialSection | None = shown(None, "the true field, if known; it is only compared with the result")
    model: SampledModel = SampledModel()
    likelihood: LikelihoodSection = LikelihoodSection()
    sampler: SamplerSection = SamplerSection()
    parameters: Priors = shown(
        {},
        "a prior or a fixed number; alpha is sigma8 over the cosmology's",
        {"alpha": {"uniform": [0.4, 1.8]}, "bao_scale": {"uniform": [0.8, 1.2]}},
    )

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
        priors: dict[str, Any] = {name: build_prior(name, entry) for name, entry in self.parameters.items()}
        return SampleOptions(priors, **given)
