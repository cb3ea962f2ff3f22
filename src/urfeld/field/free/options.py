"""What a run with the initial field free assumes beyond its forward model, and how long it goes on."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Integral, Real

from urfeld.bias.model import FREE_FIELD_CUTOFF, ForwardModel
from urfeld.errors import InputError, require_choice, require_positive
from urfeld.field.free.parameters import ANISOTROPY, MODULATION, NOISE_SHAPE, Parameters
from urfeld.field.options import ALPHA_SPAN, SURVEY, UNIVERSAL, require_constrained
from urfeld.field.shape import SHAPE
from urfeld.inference.kernels import TARGET_ACCEPTANCE
from urfeld.inference.priors import Normal, Prior, Uniform

DEFAULT_MODEL = ForwardModel(cutoff=FREE_FIELD_CUTOFF)
_GRADIENTS_PER_SAMPLE = 5000
_LEAST_ALPHA = 0.02
_MOST_ESS = 10_000  # what the thinned draws of two chains can hold


@dataclass(frozen=True)
class SampleOptions:
    """The priors, the noise model and the chains of `sample_field` and `reconstruct_field`.

    `priors` maps a parameter to a `Normal` or a fixed number; all but the bias may also be `Uniform`.

    `noise` is "density", the default for a catalogue, or "gaussian". Its log variance runs to k^`noise_order`.
    `sampler` is "adjusted", "nuts" or "mclmc". The `chains` run until every parameter has `ess` effective samples and
    an R-hat below 1.05, or until they have used `max_gradients` between them. They share `processes`, by default one
    a core. On several devices, `spread` is "chains" or "grid"; by default the grid is split only as far as it must be.
    """

    priors: Mapping[str, Prior] = field(default_factory=dict)
    noise: str | None = None
    noise_order: int = 2
    sampler: str = "adjusted"
    chains: int = 4
    ess: float = 200
    max_gradients: int | None = None
    seed: int = 0
    processes: int | None = None
    spread: str | None = None

    def __post_init__(self) -> None:
        require_choice("noise", self.noise or "density", ("density", "gaussian"))
        require_choice("spread", self.spread or "chains", ("chains", "grid"))
        require_choice("sampler", self.sampler, TARGET_ACCEPTANCE)
        if self.noise_order not in (0, 2, 4):
            raise InputError(f"the noise order is {self.noise_order!r}; give 0, 2 or 4, the highest power of k.")
        if not 20 <= self.ess <= _MOST_ESS:
            raise InputError(f"the sampler's ess is {self.ess:g}; give one from 20 to {_MOST_ESS:,}.")
        if self.max_gradients is None:
            object.__setattr__(self, "max_gradients", int(_GRADIENTS_PER_SAMPLE * self.ess))
        for name, low, high in (
            ("chains", 2, 64),
            ("seed", 0, 2**32),
            ("max_gradients", 1, 10**12),
            ("processes", 1, 64),
        ):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Integral) and low <= int(value) <= high):
                raise InputError(f"the sampler's {name} is {value!r}; give a whole number from {low} to {high:,}.")

    def parameters(self, model: ForwardModel) -> Parameters:
        """The parameters of `model` and of the noise, with these priors."""
        bias = [operator.coefficient for operator in model.operators]
        modulation = MODULATION * (self.noise != "gaussian")
        anisotropy = [ANISOTROPY] * bool(model.line_of_sight and self.noise_order)
        noise = ("P_noise", *NOISE_SHAPE[: self.noise_order // 2], *anisotropy, *modulation)
        priors: dict[str, Prior] = {"alpha": ALPHA_SPAN} | dict.fromkeys(modulation, 1.0)
        priors |= {"b_v": 1.0} if model.line_of_sight else {}
        require_constrained(self.priors, model)
        for name, prior in self.priors.items():
            require_choice("parameter", name, ["alpha", *SHAPE, *SURVEY, "b_phi", *bias, *noise])
            if (name, prior) == ("b_phi", UNIVERSAL):  # it follows from the sampled bias
                continue
            if not isinstance(prior, Uniform | Normal) and not (isinstance(prior, Real) and math.isfinite(prior)):
                raise InputError(f"{name} is {prior!r}. Give a number, or a Uniform or Normal prior.")
            if isinstance(prior, Uniform) and name in bias:
                raise InputError(
                    f"{name} has a uniform prior, but the bias is sampled in units that change with alpha and b1. Give "
                    "a normal prior or a fixed number, or leave it out."
                )
            if name in ("alpha", "b1", "P_noise"):
                least = prior.low if isinstance(prior, Uniform) else prior.mean if isinstance(prior, Normal) else prior
                require_positive(f"the least {name}" if isinstance(prior, Uniform) else name, least)
            priors[name] = prior if isinstance(prior, Uniform | Normal) else float(prior)
        limits = {
            name: prior.span()
            for name, prior in priors.items()
            if isinstance(prior, Uniform) or (isinstance(prior, Normal) and name in ("alpha", *SHAPE, *SURVEY))
        }
        if isinstance(priors["alpha"], Normal):
            limits["alpha"] = Uniform(max(limits["alpha"].low, _LEAST_ALPHA), limits["alpha"].high)
        ordered = sorted(priors.items(), key=lambda entry: (entry[0] != "alpha", entry[0]))
        parameters = Parameters(model, noise, tuple(ordered), tuple(sorted(limits.items())))
        if not parameters.free:
            raise InputError("no parameter is free, so nothing would show when the chains agree. Free one, such as b1.")
        return parameters
