"""The kernels of standard perturbation theory, from their recursion (Pezzotta et al. 2024, Eqs. 23 and 51-54).

A wave vector is an array whose first axis holds its components.
"""

import itertools
import math

import numpy as np


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (first * second).sum(axis=0)


def _ordered(vectors: tuple[np.ndarray, ...]) -> tuple[np.ndarray | float, np.ndarray | float]:
    """F_n and G_n before symmetrisation."""
    order = len(vectors)
    if order == 1:
        return 1.0, 1.0
    density: np.ndarray | float = 0.0
    velocity: np.ndarray | float = 0.0
    for cut in range(1, order):
        left, right = np.sum(vectors[:cut], axis=0), np.sum(vectors[cut:], axis=0)
        # Where a sum vanishes so does its kernel, and faster than these denominators.
        left_squared, right_squared = (np.where(_dot(k, k) > 0, _dot(k, k), np.inf) for k in (left, right))
        alpha = _dot(left + right, left) / left_squared
        beta = _dot(left + right, left + right) * _dot(left, right) / (2 * left_squared * right_squared)
        weight = _ordered(vectors[:cut])[1] / ((2 * order + 3) * (order - 1))
        f_right, g_right = _ordered(vectors[cut:])
        density = density + weight * ((2 * order + 1) * alpha * f_right + 2 * beta * g_right)
        velocity = velocity + weight * (3 * alpha * f_right + 2 * order * beta * g_right)
    return density, velocity


def density_and_velocity(*vectors: np.ndarray) -> np.ndarray:
    """The symmetric F_n and G_n of n >= 2 wave vectors, stacked."""
    orders = itertools.permutations(np.broadcast_arrays(*vectors))
    return np.array([_ordered(order) for order in orders]).sum(axis=0) / math.factorial(len(vectors))


def galileon(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """S = mu^2 - 1, the kernel of the operator G2."""
    return _dot(first, second) ** 2 / (_dot(first, first) * _dot(second, second)) - 1
