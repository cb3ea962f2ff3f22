"""How the initial field's spectrum follows the BAO scale, n_s and omega_c, at a fixed sigma8 and h."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from urfeld.cosmology.growth import growth_factor
from urfeld.cosmology.interpolant import build_interpolant, require_valid
from urfeld.cosmology.linear import LinearPower, with_primordial_amplitude
from urfeld.cosmology.parameters import Cosmology
from urfeld.errors import InputError
from urfeld.inference.priors import Normal, Prior, Uniform
from urfeld.interpolation.polynomial import Polynomial, interpolate
from urfeld.progress import Track

SHAPE = ("bao_scale", "n_s", "omega_c")
_TABLE = np.geomspace(2e-4, 8.0, 1024)  # h/Mpc
_TOLERANCE, _MOST_TERMS = 1e-4, 2000


@dataclass(frozen=True)
class Shape:
    """`series` is ln(amplitude / the fiducial one) at some wavenumbers. Shapes of equal content compile once."""

    names: tuple[str, ...]
    series: Polynomial = field(compare=False)
    digest: str

    def amplitude(self, values: Mapping[str, Any], xp: Any) -> Any:
        return xp.exp(self.series(xp.asarray([[values[name] for name in self.names]]))[0])


def build_shape(
    priors: Mapping[str, Prior], cosmology: Cosmology, power: LinearPower, redshift: float, k: np.ndarray, track: Track
) -> Shape | None:
    """At `k`, for a field at `redshift` whose fiducial spectrum is `power`. None where no prior is about its shape."""
    given = {name: priors[name] for name in SHAPE if name in priors}
    if not given:
        return None
    spans = {name: prior.span() for name, prior in given.items() if isinstance(prior, Uniform | Normal)}
    ranges = {name: (span.low, span.high) for name, span in spans.items()}
    fixed: dict[str, Any] = {name: prior for name, prior in given.items() if name not in spans}
    require_valid(cosmology.changed(**fixed), ranges)
    of_camb: Any = {name: ranges.get(name, (given[name],) * 2) for name in given if name != "bao_scale"}
    fiducial = {name: getattr(cosmology, name) for name in SHAPE}
    if of_camb:
        box = {
            name: (min(low, 0.999 * fiducial[name]), max(high, 1.001 * fiducial[name]))
            for name, (low, high) in of_camb.items()
        }
        linear = build_interpolant(with_primordial_amplitude(cosmology), box, redshift, _TABLE, "none", 1e-4, track)

    def per_sigma8(values: dict[str, float]) -> np.ndarray:
        """P(k, z) / sigma8(z = 0)^2."""
        table = LinearPower(_TABLE, linear(np.array([[values[name] for name in of_camb]]))[0][0])
        return table.power * (growth_factor(cosmology.changed(**values), redshift) / table.sigma8) ** 2

    base = power(_TABLE) / (per_sigma8(fiducial) if of_camb else 1)

    def log_amplitude(point: np.ndarray) -> np.ndarray:
        values = fiducial | fixed | dict(zip(ranges, point.tolist(), strict=True))
        trial = LinearPower(_TABLE, base * (per_sigma8(values) if of_camb else 1))
        stretched = trial.stretched(values["bao_scale"] / cosmology.bao_scale, cosmology.changed(**values))
        return np.log(stretched(k) / power(k)) / 2

    low, high = np.reshape(list(ranges.values()), (-1, 2)).T
    series = interpolate(lambda points: np.array([*map(log_amplitude, points)]), low, high, _TOLERANCE, _MOST_TERMS)
    if series is None:
        raise InputError(f"the priors on {', '.join(ranges)} are too wide to interpolate. Narrow them.")
    digest = hashlib.sha256(b"".join(array.tobytes() for array in series.arrays("").values())).hexdigest()
    return Shape(tuple(ranges), series, digest)
