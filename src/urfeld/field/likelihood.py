"""The EFT likelihood of a tracer field (Schmidt et al. 2019, Eq. 3.9), in NumPy or JAX."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from urfeld.errors import InputError, require_choice
from urfeld.field.noise import NoiseOperator
from urfeld.inference.linear import LinearSolution, solve_linear
from urfeld.mesh.backend import has_float64

TREATMENTS = ("marginalise", "profile")


def without_coefficients(solution: LinearSolution, log_determinant: Any, treatment: str) -> Any:
    """ln L with the bias coefficients marginalised or profiled."""
    return (solution.log_marginal if treatment == "marginalise" else solution.log_profile) - 0.5 * log_determinant


def log_likelihood(
    data: Any,
    operators: Any,
    noise: NoiseOperator,
    coefficients: Any = "marginalise",
    *,
    prior_mean: Any = 0.0,
    prior_sigma: Any = np.inf,
) -> Any:
    """ln L = -1/2 sum over k and -k of [ln sigma^2(k) + |data - coefficients . operators|^2 / sigma^2(k)].

    Eq. 3.9 of Schmidt et al. (2019), for modes f(k) = n^-3 sum_x f(x) exp(-i k x) of density contrasts.

    `data` is (modes,) and `operators` is (m, modes), on one `ModeSet`. `coefficients` is m numbers, or
    "profile" or "marginalise" to take them out under independent normal priors: an infinite `prior_sigma` is
    flat, and 0 fixes a coefficient at its `prior_mean`.

    The sums are float64 whatever the precision of the fields. JAX differentiates the result with respect to
    any argument; put `with jax.enable_x64():` around the whole call, outside `jit` and `grad`.
    """
    if operators.ndim != 2 or data.shape != operators.shape[1:]:
        raise InputError(
            f"data of shape {data.shape} and operators of shape {operators.shape} are not on the same modes."
        )
    log_determinant = noise.log_determinant()
    leaves = jax.tree.leaves((data, operators, coefficients, prior_mean, prior_sigma, log_determinant))
    uses_jax = any(isinstance(leaf, jax.Array) for leaf in leaves)
    if uses_jax and not has_float64():
        raise InputError(
            "the likelihood sums in float64, which JAX has switched off. Put `with jax.enable_x64():` around "
            "the whole call, outside jit and grad. The fields may stay float32."
        )
    xp: Any = jnp if uses_jax else np
    if not isinstance(coefficients, str):
        weights = xp.asarray(coefficients)
        if weights.shape != operators.shape[:1]:
            raise InputError(f"{weights.size} coefficients were given for {len(operators)} operators. Give one each.")
        # Products and sums, since a GPU's complex128 matrix product is slow for one row.
        residual = data - (weights[:, None] * operators.astype(np.complex128)).sum(axis=0, keepdims=True)
        return -(residual.conj() * noise.apply_inverse(residual)).real.sum() - 0.5 * log_determinant
    rows = xp.concatenate([operators, data[None]]).astype(np.complex128)
    products = 2 * (rows.conj() @ noise.apply_inverse(rows).T).real
    require_choice("treatment of the coefficients", coefficients, TREATMENTS)
    mean, sigma = (xp.broadcast_to(xp.asarray(value, float), len(operators)) for value in (prior_mean, prior_sigma))
    return without_coefficients(solve_linear(products, mean, sigma), log_determinant, coefficients)
