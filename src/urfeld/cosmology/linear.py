"""The linear power spectrum, from CAMB or from a table."""

import functools
import math
import threading
from dataclasses import asdict, dataclass
from importlib.metadata import version
from typing import Any

import numpy as np

from urfeld.cosmology.parameters import Cosmology
from urfeld.cosmology.sampling import split_on_grid
from urfeld.errors import InputError
from urfeld.store.cache import cached_arrays

_REFERENCE_A_S = 2e-9
_K_RANGE = (1e-4, 10.0)  # h/Mpc
_STRETCHED_ROWS = 1024
_ONE_CAMB_CALL = threading.Lock()  # its Fortran has global state


@dataclass(frozen=True, eq=False)
class LinearPower:
    """P(k) [(Mpc/h)^3] of cold dark matter and baryons, tabulated at `k` [h/Mpc]. Call it at any k.

    Between the rows it is a cubic spline in log-log, and beyond them a power law. `total_sigma8` is the
    amplitude of all matter where neutrinos make it differ from the table's own.
    """

    k: np.ndarray
    power: np.ndarray
    total_sigma8: float | None = None

    def __post_init__(self) -> None:
        k, power = np.asarray(self.k, float), np.asarray(self.power, float)
        if k.ndim != 1 or k.shape != power.shape or len(k) < 8:
            raise InputError("a linear spectrum needs two columns, k and P, with at least 8 rows.")
        valid = np.isfinite(k * power) & (k > 0) & (power > 0) & (np.diff(k, prepend=0) > 0)
        if not valid.all():
            row = int(np.argmin(valid))
            raise InputError(
                f"row {row + 1} of the linear spectrum has k = {k[row]:g}, P = {power[row]:g}; "
                "give positive, finite values with k strictly increasing."
            )
        object.__setattr__(self, "k", k)
        object.__setattr__(self, "power", power)

    @functools.cached_property
    def _spline(self) -> Any:
        from scipy.interpolate import CubicSpline

        return CubicSpline(np.log(self.k), np.log(self.power), bc_type="natural")

    def __call__(self, k: Any) -> np.ndarray:
        k = np.asarray(k, float)
        log_k = np.log(np.where(k > 0, k, 1.0))
        inside = np.clip(log_k, *self._spline.x[[0, -1]])
        return np.where(k > 0, np.exp(self._spline(inside) + self._spline(inside, 1) * (log_k - inside)), 0.0)

    def sigma(self, radius: float) -> float:
        """The rms density contrast in spheres of `radius` [Mpc/h]."""
        x = np.geomspace(1e-3, 300, 4096)
        top_hat = 3 * (np.sin(x) - x * np.cos(x)) / x**3
        return math.sqrt(np.trapezoid(self.dimensionless(x / radius) * top_hat**2, np.log(x)))

    @property
    def sigma8(self) -> float:
        """The rms contrast of all matter in spheres of 8 Mpc/h, at the table's redshift."""
        return self.total_sigma8 or self.sigma(8.0)

    def dimensionless(self, k: Any) -> np.ndarray:
        """Delta^2 = k^3 P / (2 pi^2)."""
        return self(k) * np.asarray(k) ** 3 / (2 * math.pi**2)

    def scaled(self, amplitude: float) -> LinearPower:
        """The spectrum of the field multiplied by `amplitude`."""
        return LinearPower(self.k, self.power * amplitude**2, self.sigma8 * amplitude)

    def stretched(self, scale: float, cosmology: Cosmology) -> LinearPower:
        """P_nw(k) w(`scale` k), where P = P_nw w: a BAO scale `scale` times as long (Schmidt et al. 2019, Eq. 6.6).

        The sine transform finds the wiggles w, since it leaves no smooth trend in them. sigma8 keeps its value.
        """
        if scale == 1:
            return self
        k = np.geomspace(*_K_RANGE, _STRETCHED_ROWS)
        power, smooth = split_on_grid(self.k, k, cosmology, "sine")(self.power)
        rows = np.geomspace(self.k[0], self.k[-1], _STRETCHED_ROWS)  # a short table must stay short
        factor = LinearPower(k, LinearPower(k, power / smooth)(scale * k) * smooth / power)
        return LinearPower(rows, self(rows) * factor(np.clip(rows, *_K_RANGE)), self.sigma8)


def _run_camb(cosmology: Cosmology, redshift: float) -> dict[str, np.ndarray]:
    import camb

    settings = camb.set_params(
        H0=100 * cosmology.h,
        ombh2=cosmology.omega_b,
        omch2=cosmology.omega_c,
        mnu=cosmology.m_nu,
        nnu=cosmology.N_eff,
        TCMB=cosmology.T_cmb,
        YHe=0.2454,
        w=cosmology.w0,
        wa=cosmology.wa,
        dark_energy_model="ppf",  # allows w to cross -1
        As=_REFERENCE_A_S,
        ns=cosmology.n_s,
        WantCls=False,
        AccuracyBoost=2,  # with the next, converged to 2e-5 below 0.5 h/Mpc; the defaults of CAMB 2.0 give 1e-3
        lAccuracyBoost=3,
    )
    settings.set_matter_power(
        redshifts=sorted({redshift, 0.0}, reverse=True), kmax=_K_RANGE[1] * cosmology.h, silent=True
    )
    try:
        with _ONE_CAMB_CALL:
            results = camb.get_results(settings)
    except camb.CAMBError as error:
        raise InputError(f"CAMB cannot solve this cosmology ({error}); check its parameters.") from error
    k, _, power = results.get_linear_matter_power_spectrum("delta_nonu", "delta_nonu")
    return {"k": k, "power": power[-1], "sigma8": results.get_sigma8()}  # sigma8 runs forward in time


def linear_power(cosmology: Cosmology, redshift: float = 0.0) -> LinearPower:
    """CAMB's linear P(k) [(Mpc/h)^3] of cold dark matter and baryons at `redshift`, as a function of k [h/Mpc].

    It is tabulated from 1e-4 to 10 h/Mpc, and cached on disk for any amplitude.
    """
    if not 0 <= redshift <= 1000:
        raise InputError(f"the redshift is {redshift}; CAMB's spectrum needs one from 0 to 1000.")
    key = asdict(cosmology) | {"A_s": None, "sigma8": None, "redshift": float(redshift), "camb": version("camb")}
    del key["bao_scale"]
    table = cached_arrays("camb-2", key, lambda: _run_camb(cosmology, float(redshift)))
    then, today = table["sigma8"][[0, -1]].tolist()
    amplitude = math.sqrt(cosmology.A_s / _REFERENCE_A_S) if cosmology.A_s else cosmology.sigma8 / today
    return LinearPower(table["k"], table["power"], then).scaled(amplitude).stretched(cosmology.bao_scale, cosmology)


def with_primordial_amplitude(cosmology: Cosmology) -> Cosmology:
    """The same cosmology, stated by A_s."""
    if cosmology.sigma8 is None:
        return cosmology
    reference = linear_power(cosmology.changed(A_s=_REFERENCE_A_S, sigma8=None)).sigma8
    return cosmology.changed(A_s=_REFERENCE_A_S * (cosmology.sigma8 / reference) ** 2, sigma8=None)
