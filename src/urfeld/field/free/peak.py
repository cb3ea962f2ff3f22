"""The most probable initial field at given parameters."""

from collections.abc import Mapping, Sequence

import jax
import numpy as np
from scipy.optimize import minimize

from urfeld.field.free.frame import Frame, Point, bands, slopes_on_host, to_point
from urfeld.field.free.moves import Target, resident
from urfeld.field.free.shear import shear_grid
from urfeld.inference.whitening import Whitening
from urfeld.mesh.resident import on_host, split


def prior_widths(target: Target) -> np.ndarray:
    """About the prior's width along each coordinate."""
    parameters = target.posterior.parameters
    low, high = parameters.bounds(target.data.shot_noise)
    unbounded = [parameters.coordinate_prior(name).sigma for name in parameters.free[len(low) :]]
    return np.append((high - low) / np.sqrt(12), unbounded)


def first_frame(target: Target, values: Mapping[str, float]) -> Frame:
    """The linear Wiener filter's, about `values`. Each coordinate's scale is a guess at its width at known phases."""
    posterior, shot_noise = target.posterior, target.data.shot_noise
    centre, size = posterior.parameters.coordinates(values, shot_noise), posterior.initial.size
    factor = np.diag(prior_widths(target) / np.sqrt(size))
    rows = 1 + len(centre)
    return Frame(
        Whitening(centre, factor, *posterior.parameters.bounds(shot_noise)),
        np.zeros((rows, 2, size), np.float32),
        np.zeros((rows, len(bands(posterior)))),
        np.zeros((7, *shear_grid(posterior.initial).shape), np.float32),
    )


def climb(
    target: Target, frame: Frame, varied: Sequence[str], most_steps: int, jolt: np.ndarray | float = 0.0
) -> tuple[Point, int, float]:
    """The peak over the modes and the `varied` parameters, by L-BFGS, with `jolt` added to its u.

    Also returns the gradients used and the rms slope that is left, which is 1 at a typical sample.
    """
    posterior, free = target.posterior, target.posterior.parameters.free
    moving = np.append([name in varied for name in free], np.ones(2 * posterior.initial.size))

    def cost(position: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = slopes_on_host(position, posterior, frame, data)
        return -float(value), -gradient * moving

    with jax.enable_x64():
        frame, data = resident(frame._replace(whitening=frame.whitening.without_bounds()), target.data)
        options = {"maxiter": most_steps, "ftol": 0, "gtol": 0.01}
        found = minimize(cost, np.zeros(len(moving)), jac=True, method="L-BFGS-B", options=options)
        found.x[len(free) :] += jolt
        point = on_host(to_point(split(found.x), posterior, frame, data)[0])
    return point, found.nfev, float(np.sqrt(np.mean(found.jac**2)))
