"""The config of `urfeld field`."""

import itertools
from typing import Annotated, Any

from pydantic import Field, StrictBool, StrictInt, StrictStr

from urfeld.app.config import STARTED_COSMOLOGY, CosmologySection, File, Number, PriorTable, Section, build_prior, shown
from urfeld.bias.model import ForwardModel
from urfeld.errors import InputError, require_choice
from urfeld.field.options import FitOptions

Numbers = Number | Annotated[list[Number], Field(min_length=1)]
Priors = dict[str, Number | StrictStr | PriorTable]
_MOST_FITS = 200


class TracerFile(Section):
    file: File = shown(..., "a catalogue or a mesh; `urfeld info FILE` shows what it states", "halos.h5")
    box: Number | None = shown(None, "in Mpc/h, where the file has none", 1000.0)
    redshift: Number | None = shown(None, "where the file has none", 0.0)
    subhalos: StrictBool | None = shown(None, "true keeps those that the file marks", False)
    log_mass: list[Number] | list[tuple[Number, Number]] | None = shown(
        None, "edges in log10(M h / Msun); by default all masses", [13.0, 16.0]
    )
    length_unit: str | None = shown(None, "or kpc/h, Mpc, kpc, box; by default the format's", "Mpc/h")
    columns: dict[str, StrictInt | StrictStr] = shown({}, "by name or by place from 0", {"x": 0, "y": 1, "z": 2})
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
    line_of_sight: str | None = shown(None, "only for positions in redshift space", "z")
    redshift_space: StrictBool | None = None
    mask: File | None = None


class JointTracers(TracerSection):
    joint: StrictBool | None = None
    others: list[TracerFile] | None = None


class MeshSection(Section):
    file: File = shown(..., "an (n, n, n) array in npy, HDF5 or bigfile", "initial.h5")
    dataset: str | None = None
    window: str | None = shown(None, "the assignment window that is still in it", "none")
    axes: str = shown("xyz", "where the array's axes point; x-yz mirrors y")
    shift: tuple[Number, Number, Number] = shown((0.0, 0.0, 0.0), "the position of element [0, 0, 0] in Mpc/h")


class InitialSection(MeshSection):
    redshift: Number = shown(0.0, "the time to which it is scaled")


class ModelSection(Section):
    preset: str = "default"
    cutoff: Numbers | None = shown(
        None, "of the initial field, in h/Mpc; a list gives several fits", ForwardModel.cutoff
    )
    k_max: Numbers | None = shown(None, "of the likelihood, in h/Mpc; by default the cutoff", 0.1)
    basis: str | None = None
    lpt_order: StrictInt | None = shown(None, "1 to 8", ForwardModel.lpt_order)
    bias_order: StrictInt | None = shown(None, "1 to 4", ForwardModel().bias_order)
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
    noise_order: StrictInt | None = shown(None, "the variance's highest power of k: 0, 2 or 4", FitOptions.noise_order)
    noise_template: bool | None = None


class EstimatorSection(Section):
    bootstrap: StrictInt | None = shown(None, "resamples for the report's errors against k", FitOptions.bootstrap)
    seed: StrictInt | None = None


class FieldConfig(Section):
    """Keys left at None take the defaults of `ForwardModel` and `FitOptions`."""

    started = STARTED_COSMOLOGY
    cosmology: CosmologySection = shown(..., "that of the simulation")
    tracers: JointTracers
    initial: InitialSection = shown(..., "the linear density contrast that seeded the tracers")
    matter: MeshSection | None = None
    model: ModelSection = ModelSection()
    likelihood: LikelihoodSection = LikelihoodSection()
    estimator: EstimatorSection = EstimatorSection()
    parameters: Priors = shown(
        {}, "a prior or a fixed number; alpha scales the initial field", {"alpha": {"uniform": [0.4, 1.8]}}
    )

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
