"""What a fit assumes beyond its forward model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

import numpy as np

from urfeld.bias.model import ForwardModel
from urfeld.bias.primordial import require_stated_response
from urfeld.errors import InputError, require_choice, require_positive
from urfeld.field.likelihood import TREATMENTS
from urfeld.field.noise import polynomial_basis
from urfeld.field.shape import SHAPE
from urfeld.inference.priors import Normal, Uniform

ALPHA_SPAN = Uniform(0.4, 1.8)
SURVEY = ("f", "f_NL")
UNIVERSAL = "universality"
_MOST_RESAMPLES = 10_000


def require_constrained(priors: Mapping[str, Any], model: ForwardModel) -> None:
    """Refuse a parameter of redshift space or of f_NL on which nothing depends."""
    if absent := [name for name in ("f", "b_v", "c_mu2", "c_mu4") if name in priors and not model.line_of_sight]:
        raise InputError(
            f"real-space tracers cannot constrain {absent[0]}. Remove it, or set tracers.line_of_sight for a catalogue "
            "in redshift space."
        )
    require_stated_response(priors)
    response = priors.get("b_phi")
    is_known = response == UNIVERSAL or (isinstance(response, Real) and response != 0)
    if "b_phi" in priors and not ("f_NL" in priors and is_known):
        raise InputError(
            f'the data fix only f_NL times b_phi. Give f_NL, and b_phi as a number other than 0 or as "{UNIVERSAL}".'
        )
    if isinstance(rate := priors.get("f"), Real) and not -1 <= float(rate) <= 3:
        raise InputError(f"the growth rate f is {rate}. Give one from 0 to 3.")


@dataclass(frozen=True)
class FitOptions:
    """`priors` maps "alpha" or a bias coefficient to a `Normal` or a fixed number; alpha may be `Uniform`.
    So may "bao_scale", "n_s" and "omega_c", which reshape the initial field; the growth rate "f" in redshift space, by
    default the cosmology's; and "f_NL", which if free needs its response "b_phi": a number or "universality".

    Without one, the scaled coefficient b alpha^order has a flat prior, and alpha is uniform where it gives 0.4
    to 1.8 times the cosmology's sigma8. `coefficients` is "marginalise" or "profile". The variance runs to
    k^`noise_order`, and `noise_template` adds the higher-order template of App. D. `bootstrap` resamples of
    the tracers, drawn with `seed`, give the errors of the estimator in bins of k; with 0 the likelihood does.
    """

    priors: Mapping[str, Any] = field(default_factory=dict)
    coefficients: str = "marginalise"
    noise_order: int = 4
    noise_template: bool = False
    bootstrap: int = 64
    seed: int = 0

    def __post_init__(self) -> None:
        require_choice("treatment of the coefficients", self.coefficients, TREATMENTS)
        polynomial_basis(np.ones(1), 1.0, self.noise_order)
        if not isinstance(self.bootstrap, Integral) or not (
            self.bootstrap == 0 or 8 <= self.bootstrap <= _MOST_RESAMPLES
        ):
            raise InputError(f"bootstrap is {self.bootstrap!r}; give 0, or 8 to {_MOST_RESAMPLES} resamples.")
        if not isinstance(self.seed, Integral) or self.seed < 0:
            raise InputError(f"the seed is {self.seed!r}; give a whole number, 0 or more.")
        for name, prior in self.priors.items():
            if isinstance(prior, str) and name != "b_phi":
                raise InputError(f"{name} is {prior!r}, but only b_phi can be tied here. Give a number or a prior.")
            if name == "alpha" and not isinstance(prior, Normal):
                require_positive("the least alpha", prior.low if isinstance(prior, Uniform) else prior)
            elif isinstance(prior, Uniform) and name not in (*SHAPE, *SURVEY):
                raise InputError(
                    f"{name} has a uniform prior, but bias coefficients are integrated out analytically. Give a "
                    "normal prior or a fixed number, or leave it out for a flat prior."
                )

    def require_known(self, model: ForwardModel) -> None:
        require_constrained(self.priors, model)
        for name in self.priors:
            require_choice(
                "parameter", name, ["alpha", *SHAPE, *SURVEY, "b_phi", *(op.coefficient for op in model.operators)]
            )
            if name in SHAPE and model.basis == "eulerian":
                raise InputError(
                    f"{name} changes the initial field, which only the Lagrangian basis follows. Use that."
                )

    def alpha_span(self, amplitude: float) -> Uniform:
        """Where alpha may lie, for an initial field of `amplitude` times the cosmology's."""
        prior = self.priors.get("alpha")
        if isinstance(prior, Uniform):
            return prior
        if prior is None or isinstance(prior, Normal):
            return Uniform(ALPHA_SPAN.low / amplitude, ALPHA_SPAN.high / amplitude)
        return Uniform(0.9 * prior, 1.1 * prior)

    def scaled_priors(self, model: ForwardModel, alpha: float) -> tuple[np.ndarray, np.ndarray]:
        """The prior mean and width of each beta = b alpha^order; the width is inf if flat, 0 if fixed."""
        rows = []
        for operator in model.operators:
            prior = self.priors.get(operator.coefficient, 1.0 if operator.coefficient == "b_v" else None)
            moments = (prior.mean, prior.sigma) if isinstance(prior, Normal) else (prior, 0.0)
            rows.append(np.array((0.0, np.inf) if prior is None else moments) * alpha**operator.order)
        mean, sigma = np.transpose(rows)
        return mean, sigma
