"""What all fits of one initial field share."""

import functools
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np

from urfeld.bias.lagrangian import LagrangianFields, advect, lagrangian_fields
from urfeld.bias.model import ForwardModel
from urfeld.cosmology.growth import growth_factor, growth_rate
from urfeld.cosmology.linear import LinearPower
from urfeld.cosmology.parameters import Cosmology
from urfeld.cosmology.primordial import density_per_potential
from urfeld.field.amplitude import Amplitude
from urfeld.field.options import FitOptions
from urfeld.field.response import FieldsAt
from urfeld.field.shape import Shape
from urfeld.gravity.reach import halo_for
from urfeld.inference.priors import Normal, Uniform
from urfeld.mesh.field import MeshField
from urfeld.mesh.hosts import whole
from urfeld.mesh.slabs import require_within_halo, sharded
from urfeld.mesh.spectra import by_wavenumber, wavenumbers
from urfeld.progress import Track


@dataclass(frozen=True, eq=False)
class Setup:
    """`linear` and `power` are at the tracers' `redshift`. `shape` is on the `wavenumbers` of `linear`."""

    initial: MeshField
    linear: np.ndarray
    power: LinearPower
    amplitude: Amplitude
    sigma8: float
    cosmology: Cosmology
    redshift: float
    options: FitOptions
    shape: Shape | None
    track: Track

    @property
    def span(self) -> Uniform:
        return self.options.alpha_span(self.amplitude.adopted)

    def start(self, model: ForwardModel) -> dict[str, float]:
        """The first values of the parameters on which the fields depend, besides alpha."""
        values = {name: getattr(self.cosmology, name) for name in (self.shape.names if self.shape else ())}
        if model.line_of_sight:
            values["f"] = float(growth_rate(self.cosmology, self.redshift))
        for name, value in values.items():
            if isinstance(prior := self.options.priors.get(name, value), Uniform | Normal):
                prior = float(np.clip(value, prior.span().low, prior.span().high))
            values[name] = prior
        return values

    @functools.lru_cache(maxsize=1)  # noqa: B019
    def _solved(self, model: ForwardModel, shape: tuple[float, ...]) -> LagrangianFields:
        linear, potential = self.linear, None
        if self.shape:
            linear = linear * by_wavenumber(
                self.shape.amplitude(dict(zip(self.shape.names, shape, strict=True)), np), len(linear)
            )
        if model.primordial:
            k = wavenumbers(self.initial.box, len(linear))
            transfer = density_per_potential(self.cosmology, k) * growth_factor(self.cosmology, self.redshift)
            potential = (self.linear * by_wavenumber(1 / transfer, len(linear))).astype(np.complex64)
        with self.on_devices(model):
            return lagrangian_fields(linear.astype(np.complex64), self.initial.box, model, potential)

    def fields_at(self, model: ForwardModel, values: Mapping[str, float]) -> FieldsAt:
        """Of a Lagrangian `model`. LPT is solved once for all alpha and f, since psi_n scales as alpha^n."""
        fields = self._solved(model, tuple(values[name] for name in (self.shape.names if self.shape else ())))
        return self.run_on_devices(
            lambda alpha: advect(fields, alpha, self.initial.box, model, values.get("f", 0.0)), model
        )

    def on_devices(self, model: ForwardModel) -> AbstractContextManager[None]:
        return sharded(halo_for(self.power, model.farthest(self.span.high * self.amplitude.adopted)))

    def run_on_devices(self, fields_at: Callable[[float], Any], model: ForwardModel) -> FieldsAt:
        def run(alpha: float) -> np.ndarray:
            with self.on_devices(model):
                return whole(require_within_halo(fields_at(alpha)))

        return run

    def release(self) -> None:
        self._solved.cache_clear()
