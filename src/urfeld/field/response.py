"""The operators of a known initial field as a function of its amplitude alpha.

They are smooth in alpha, so a few runs of the forward model give a Chebyshev series that serves every tracer
sample and every alpha.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import chebyshev

from urfeld.bias.eulerian import eulerian_fields, evolved_spectrum
from urfeld.bias.model import ForwardModel
from urfeld.cosmology.linear import LinearPower
from urfeld.field.renormalisation import COUNTERTERM_SHARES, counterterm
from urfeld.inference.priors import Uniform
from urfeld.mesh.fourier import resize_spectrum
from urfeld.mesh.hosts import whole
from urfeld.progress import Track

DEGREES = (8, 16, 32)  # the nodes of each hold those of the one before
TOLERANCE = 3e-4  # rms of the last term over that of the first, in the worst field
FieldsAt = Callable[[float], np.ndarray]


@dataclass(frozen=True, eq=False)
class AmplitudeResponse:
    """The modes of a model's fields, each divided by alpha^(its order), for alpha in `span`."""

    span: Uniform
    series: np.ndarray  # (terms, fields, modes)

    def weights(self, alpha: float, derivative: int = 0) -> np.ndarray:
        """Of the series' terms."""
        half = (self.span.high - self.span.low) / 2
        terms = chebyshev.chebder(np.eye(len(self.series)), derivative, 1 / half)
        return np.asarray(chebyshev.chebval((alpha - self.span.low) / half - 1, terms))

    def _combine(self, alpha: float, derivative: int) -> np.ndarray:
        flat = self.series.reshape(len(self.series), -1).view(np.float64)
        return (self.weights(alpha, derivative) @ flat).view(np.complex128).reshape(self.series.shape[1:])

    def __call__(self, alpha: float) -> np.ndarray:
        return self._combine(alpha, 0)

    def slope(self, alpha: float) -> np.ndarray:
        return self._combine(alpha, 1)

    @functools.cached_property
    def error(self) -> float:
        """A field that is faint beside the density, as the stretch is for a small f, is compared with that."""
        first, last = np.linalg.norm(self.series[[0, -1]], axis=-1)
        return float(np.max(last / np.maximum(first, 0.1 * first[0])))


def tabulate(fields_at: FieldsAt, span: Uniform, track: Track) -> AmplitudeResponse:
    """Run the forward model at Chebyshev nodes in `span`, doubling their number until the series converges."""
    runs: dict[float, np.ndarray] = {}
    for degree in DEGREES:
        turns = (np.arange(degree + 1) / degree).tolist()
        for turn in track([turn for turn in turns if turn not in runs], "Forward model"):
            runs[turn] = fields_at(float(span.low + (span.high - span.low) * (1 + np.cos(np.pi * turn)) / 2))
        to_series = np.linalg.inv(chebyshev.chebvander(np.cos(np.pi * np.array(turns)), degree))
        values = np.array([runs[turn] for turn in turns], complex).view(np.float64)
        response = AmplitudeResponse(span, np.tensordot(to_series, values, 1).view(np.complex128))
        if response.error < TOLERANCE:
            break
    return response


def eulerian_response(
    linear: np.ndarray, evolved: np.ndarray | None, power: LinearPower, box: float, model: ForwardModel
) -> FieldsAt:
    """The renormalised operators of delta(alpha) = alpha delta_linear + alpha^2 (delta_evolved - delta_linear).

    `evolved` is the spectrum of a user's matter field, or None for LPT. `power` is that of `linear`.
    """
    linear = linear.astype(np.complex64)
    matter = evolved_spectrum(linear, box, model) if evolved is None else evolved.astype(np.complex64)
    first, full = (whole(resize_spectrum(part, model.alias_free_size(box, 2))) for part in (linear, matter))
    subtracted = COUNTERTERM_SHARES[:, None] * counterterm(model.modes(box), power, model.cutoff, model.filter)

    def fields_at(alpha: float) -> np.ndarray:
        bare = whole(eulerian_fields(first + alpha * (full - first), box, model))  # of delta(alpha) / alpha
        return (bare - alpha * subtracted * bare[0])[: len(model.fields)]  # Sigma^2 scales as alpha^2

    return fields_at
