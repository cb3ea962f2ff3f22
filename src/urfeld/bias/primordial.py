"""How the Lagrangian model's tracers follow the primordial potential, for local non-Gaussianity."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

from urfeld.bias.relations import TIES
from urfeld.errors import InputError

# What each cubic operator gives for the linear density, over the variance of the cut field.
_LINEAR_RESPONSES = {"b_sigma3": -3.0, "b_sigma_trM1M1": -5 / 3, "b_trM1M1M1": -1.0, "b_trM1M2": 2 / 7}


def require_stated_response(priors: Mapping[str, Any]) -> None:
    """A measured f_NL is only as right as b_phi, for which no default holds."""
    if not isinstance(priors.get("f_NL", 0), Real) and "b_phi" not in priors:
        raise InputError(
            "f_NL is free, but the data fix only f_NL times b_phi. Set parameters.b_phi to these tracers' "
            '2 dln(nbar) / dln(sigma8), or to "universality" for 2 delta_c (b1 - 1), which can be off by a third '
            "for halos."
        )


def large_scale_bias(values: Mapping[str, Any], variance: Any) -> Any:
    """The renormalised b1, for the `variance` of the linear density below the cutoff."""
    return values["b1"] + variance * sum(share * values.get(name, 0.0) for name, share in _LINEAR_RESPONSES.items())


def potential_bias(values: Mapping[str, Any], variance: Any) -> Any:
    """The coefficient of f_NL phi. The tracers' whole response is `values["b_phi"]`, or without it the universal one.

    A long mode of phi raises the variance by 4 f_NL phi, so the quadratic operators already hold a part of it.
    """
    whole = values.get("b_phi", TIES["b_phi"]["universality"]({"b1": large_scale_bias(values, variance)}))
    return whole - 4 * variance * (values.get("b_sigma2", 0.0) + values.get("b_trM1M1", 0.0))
