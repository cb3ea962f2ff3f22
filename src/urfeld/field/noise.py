"""The covariance of the residual between the tracers and the model."""

import math
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from urfeld.errors import InputError
from urfeld.mesh.modes import ModeSet


class NoiseOperator(Protocol):
    """A covariance C between modes. It acts on vectors over a `ModeSet`, and counts both k and -k."""

    def apply_inverse(self, modes: Any) -> Any:
        """C^-1 applied along the last axis."""

    def log_determinant(self) -> Any: ...


@dataclass(frozen=True, eq=False)
class IsotropicNoise:
    """Independent modes, each with its `variance` sigma^2(k) = <|residual|^2> = P_noise(k) / box^3."""

    variance: Any

    def __post_init__(self) -> None:
        if np.ndim(self.variance) != 1:
            raise InputError("the variance must hold one value for each mode; use IsotropicNoise.polynomial.")

    @classmethod
    def polynomial(cls, modes: ModeSet, amplitudes: Any) -> IsotropicNoise:
        """sigma^2 = V0 + V2 k^2 + V4 k^4 (Eq. 3.10) from 1, 2 or 3 `amplitudes`, positive wherever they are.

        The first amplitude is sigma^2(0) and the last sigma^2(k_max). Equal ones give white noise.
        """
        return cls(amplitudes @ polynomial_basis(modes.k, modes.k_max, 2 * len(amplitudes) - 2))

    def apply_inverse(self, modes: Any) -> Any:
        return modes / self.variance

    def log_determinant(self) -> Any:
        return 2 * self.variance.__array_namespace__().log(self.variance).sum()


def polynomial_basis(k: np.ndarray, k_max: float, order: int) -> np.ndarray:
    """The Bernstein polynomials in x = (k / k_max)^2 up to k^`order`: none is negative, and they sum to 1."""
    if order not in (0, 2, 4):
        raise InputError(f"the noise order is {order!r}; give 0, 2 or 4, the highest power of k.")
    x, degree = np.minimum((k / k_max) ** 2, 1), order // 2
    return np.array([math.comb(degree, i) * x**i * (1 - x) ** (degree - i) for i in range(degree + 1)])


def to_powers_of_k(k_max: float, order: int) -> np.ndarray:
    """The matrix that turns the amplitudes of `polynomial_basis` into V0, V2, V4."""
    k = np.linspace(0, k_max, order // 2 + 1)
    return np.linalg.solve(np.vander(k**2, increasing=True), polynomial_basis(k, k_max, order).T)


def variance_covariance(basis: np.ndarray, counts: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """The inverse Fisher matrix of the amplitudes."""
    return np.linalg.pinv((basis * (counts / 2 / variance**2)) @ basis.T, hermitian=True)
