"""Learning the frame, the parameters' scales and the step.

The parameters move slowly because the modes pull on them at random. That pull is least where the mean of
d/d(coordinate) of the modes' gradient vanishes, which finite differences at the chain's own samples give. The
parameters stand still meanwhile: a frame that followed the current sample would push them.

This algebra is the host's, on whole vectors.
"""

from collections.abc import Callable, Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from urfeld.field.free.frame import Frame, background, bands, recentred, slopes_on_host, unit_modes
from urfeld.field.free.mass import stiffness_slope
from urfeld.field.free.moves import LENGTH, Chain, Curvature, Target, resident, walk, with_mass
from urfeld.field.free.peak import climb, first_frame, prior_widths
from urfeld.mesh.resident import on_host, split

# Each stage is (probes of the frame, transitions). The chains share their frames before the last.
STAGES = ((3, 5), (3, 8), (4, 12), (6, 16), (12, 0), (0, 25))
_CLIMBS, _TRIES = 25, 5
_DIFFERENCE, _MODE_DIFFERENCE = 0.1, 0.5
_FREQUENCY = 1.3  # of the parameters, over that of the modes


def first_chain(target: Target, values: Mapping[str, float], seed: list[int]) -> Chain:
    """At the parameter `values`, with the modes scattered about their peak."""
    frame = first_frame(target, values)
    jolt = np.random.default_rng(seed).normal(scale=0.8, size=2 * target.posterior.initial.size)
    point, gradients, _ = climb(target, frame, (), _CLIMBS, jolt)
    unknown = Curvature(np.zeros_like(frame.whitening.factor), np.zeros_like(point.coordinates), np.zeros(()))
    return Chain(point, frame, unknown, 0.2, gradients)


def _renew_modes(target: Target, chain: Chain, generator: np.random.Generator, count: int) -> Chain:
    """`count` accepted quarter periods of the modes alone."""
    whitening = chain.frame.whitening.without_bounds()
    frozen = chain.frame._replace(whitening=whitening._replace(factor=1e-6 * whitening.factor))
    moved, accepted = chain._replace(frame=frozen), 0
    for _ in range(_TRIES * count):
        before, length = moved.point.modes, min(np.pi / 2, 5 * moved.step)
        moved = on_host(walk(target, moved, generator, 1, length, 0.4).chain)
        accepted += not np.allclose(before, moved.point.modes, atol=1e-3)
        if accepted == count:
            break
    return moved._replace(point=moved.point._replace(coordinates=chain.point.coordinates), frame=chain.frame)


def _damped(pull: np.ndarray, stiffness: Callable[[np.ndarray], np.ndarray], rate: float) -> np.ndarray:
    """About (1 + rate H)^-1 `pull`, by two steps of least residual. A plain step would blow up at dense peaks."""
    once = pull + rate * stiffness(pull)
    twice = once + rate * stiffness(once)
    if not np.isfinite(twice).all():
        return np.zeros_like(pull)
    return np.linalg.lstsq(np.transpose([once, twice]), pull)[0] @ np.array([pull, once])


def _probe(target: Target, chain: Chain, index: int) -> Chain:
    """One implicit step of Robbins and Monro for a frame that is centred on the chain. The Hessian in u is H."""
    posterior, frame = target.posterior, chain.frame
    count, tents, rate = len(chain.point.coordinates), bands(posterior), min(0.4, 2 / (index + 2))
    straight, data = resident(frame._replace(whitening=frame.whitening.without_bounds()), target.data)
    unit, terms = on_host(found := unit_modes(chain.point.on_devices(), posterior, straight, data))
    start = np.append(np.zeros(count), unit)
    here = slopes_on_host(start, posterior, straight, data)[1]

    def change(direction: np.ndarray, distance: float) -> np.ndarray:
        """Of the gradient, along a `direction`."""
        step = distance / max(float(np.linalg.norm(direction)), 1e-30)
        return (slopes_on_host(start + step * direction, posterior, straight, data)[1] - here) / step

    def stiffness(modes: np.ndarray) -> np.ndarray:
        return -change(np.append(np.zeros(count), modes), _MODE_DIFFERENCE)[count:]

    inverse = np.linalg.inv(frame.whitening.factor).T
    slopes = inverse @ [change(direction, _DIFFERENCE) for direction in np.eye(count, len(start))]
    if not np.isfinite(slopes).all():
        return chain
    hessian = -inverse @ slopes[:, :count].T
    pulls = np.array([_damped(pull, stiffness, rate) for pull in slopes[:, count:]]).reshape(count, 2, -1)
    precision = tents @ (here[count:].reshape(2, -1) ** 2).mean(axis=0) / tents.sum(axis=1)
    widenings = np.vstack([-np.log(precision) @ tents, (unit * pulls).mean(axis=1)]) / 2
    shifts = np.concatenate([unit[None], pulls]) * np.exp(terms.log_width) / terms.gain
    straight = straight._replace(background=background(found[1], posterior))
    frame = frame._replace(
        shift=frame.shift + (rate * shifts).astype(np.float32),
        log_width=frame.log_width + rate * np.linalg.solve(tents @ tents.T, tents @ widenings.T).T,
        background=on_host(straight.background),
    )
    twice_slowed, curvature = split(here), jax.tree.map(jnp.asarray, chain.curvature)
    for _ in range(2):
        twice_slowed = with_mass(twice_slowed, posterior, straight, curvature)
    slope = stiffness_slope(split(here[count:].reshape(2, -1)), straight.background, posterior.initial)
    seen = (hessian + hessian.T) / 2, slopes[:, count:] @ on_host(twice_slowed)[count:], on_host(slope)
    weight, pairs = min(1, 3 / (index + 2)), zip(chain.curvature, seen, strict=True)
    curvature = Curvature(*(old + weight * np.nan_to_num(new - old, posinf=0, neginf=0) for old, new in pairs))
    return chain._replace(frame=frame, curvature=curvature, gradients=chain.gradients + 1 + 3 * count)


def _rescaled(target: Target, frame: Frame, hessian: np.ndarray) -> Frame:
    """With the factor that gives the parameters their `_FREQUENCY`. A bounded prior counts as a normal one."""
    bounded = np.arange(len(hessian)) < len(frame.whitening.low)
    factor = frame.whitening.factor
    precision = (hessian + np.diag(bounded / prior_widths(target) ** 2)) / _FREQUENCY**2
    values, vectors = np.linalg.eigh(factor.T @ precision @ factor)
    factor = factor @ np.linalg.cholesky(vectors / np.maximum(abs(values), 0.02) @ vectors.T)
    return frame._replace(whitening=frame.whitening._replace(factor=factor))


def warm(target: Target, chain: Chain, seed: list[int], probes: int, transitions: int) -> Chain:
    """One of the `STAGES`."""
    generator = np.random.default_rng(seed)
    with jax.enable_x64():
        if probes:
            chain = chain._replace(frame=recentred(chain.frame, chain.point.coordinates))
            for index in range(probes):
                chain = _probe(target, _renew_modes(target, chain, generator, 1 if index else 2), index)
            frame = _rescaled(target, chain.frame, chain.curvature.hessian)
            chain = _renew_modes(target, chain._replace(frame=frame), generator, 2)
        if transitions:
            length = min(LENGTH, 12 * chain.step) if probes else LENGTH
            chain = walk(target, chain, generator, transitions, length, 0.3 if probes else 0.15).chain
    return on_host(chain)


def with_shared_frame(target: Target, chains: Sequence[Chain]) -> list[Chain]:
    """The mean of the frames holds over all the ground that the chains cover, and has less noise."""
    centre = np.mean([chain.point.coordinates for chain in chains], axis=0)
    frames = [recentred(chain.frame, centre) for chain in chains]
    mean = Frame(frames[0].whitening, *(np.mean(parts, axis=0) for parts in list(zip(*frames, strict=True))[1:]))
    curvature = Curvature(
        *(np.mean(parts, axis=0) for parts in zip(*(chain.curvature for chain in chains), strict=True))
    )
    return [chain._replace(frame=_rescaled(target, mean, curvature.hessian), curvature=curvature) for chain in chains]
