"""The parameters of a flat w0waCDM universe with massive neutrinos."""

import math
from dataclasses import asdict, dataclass
from typing import Any

from urfeld.cosmology.foreign import EV_PER_OMEGA_NU, of_astropy, of_camb, of_class
from urfeld.errors import InputError, require_choice, require_positive

PRESETS: dict[str, dict[str, float]] = {
    # Schmidt et al. (2019), Sect. 7, which leaves Omega_b open.
    "schmidt2019": {"h": 0.7, "Omega_m": 0.3, "Omega_b": 0.045, "n_s": 0.967, "sigma8": 0.85},
    # Euclid Flagship I: Pezzotta et al. (2024), Table 1. This A_s gives sigma8 = 0.83.
    "pezzotta2024": {"h": 0.67, "omega_c": 0.121203, "omega_b": 0.0219961, "n_s": 0.97, "A_s": 2.094314e-9},
    "abacus_c000": {
        "h": 0.6736, "omega_c": 0.12, "omega_b": 0.02237, "n_s": 0.9649, "A_s": 2.083e-9, "m_nu": 0.06,
        "N_eff": 3.046,
    },
    "quijote": {"h": 0.6711, "Omega_m": 0.3175, "Omega_b": 0.049, "n_s": 0.9624, "sigma8": 0.834},
}  # fmt: skip

_SPELLINGS = (("omega_c", "Omega_c", "Omega_m"), ("omega_b", "Omega_b"), ("A_s", "sigma8"))
_RANGES = {
    "h": (0.2, 2.0), "omega_c": (1e-3, 1.0), "omega_b": (5e-3, 0.1), "n_s": (0.2, 2.0), "A_s": (1e-11, 1e-7),
    "sigma8": (0.01, 10.0), "m_nu": (0.0, 5.0), "N_eff": (1.1, 10.0), "w0": (-3.0, 0.0), "wa": (-5.0, 3.0),
    "T_cmb": (2.0, 3.5), "bao_scale": (0.7, 1.3),
}  # fmt: skip


@dataclass(frozen=True, init=False)
class Cosmology:
    """A flat w0waCDM universe with massive neutrinos. h is H0 over 100 km/s/Mpc, and `T_cmb` is in K.

    Give one of `omega_c`, `Omega_c` and `Omega_m`; one of `omega_b` and `Omega_b`; one of `A_s` and `sigma8`.

    omega = Omega h^2. `Omega_m` and `sigma8` (z = 0) include the neutrinos, whose mass `m_nu` [eV] is in one
    species. `A_s` is at 0.05 / Mpc. Dark energy has w(a) = w0 + wa (1 - a). The amplitude that was not given
    is None; `linear_power(cosmology).sigma8` has it either way. `bao_scale` multiplies the sound horizon in the
    spectrum's wiggles and changes nothing else.
    """

    h: float
    omega_c: float
    omega_b: float
    n_s: float
    A_s: float | None
    sigma8: float | None
    m_nu: float
    N_eff: float
    w0: float
    wa: float
    T_cmb: float
    bao_scale: float

    def __init__(
        self,
        *,
        h: float,
        n_s: float,
        omega_c: float | None = None,
        omega_b: float | None = None,
        Omega_m: float | None = None,
        Omega_c: float | None = None,
        Omega_b: float | None = None,
        A_s: float | None = None,
        sigma8: float | None = None,
        m_nu: float = 0.0,
        N_eff: float = 3.044,
        w0: float = -1.0,
        wa: float = 0.0,
        T_cmb: float = 2.7255,
        bao_scale: float = 1.0,
    ) -> None:
        given = {name: value for name, value in locals().items() if value is not None}
        for names in _SPELLINGS:
            found = [name for name in names if name in given]
            if len(found) != 1:
                problem = f"both {' and '.join(found)}" if found else f"no {names[0]}"
                raise InputError(f"the cosmology has {problem}; give exactly one of {', '.join(names)}.")
        require_positive("h", h)
        if Omega_b is not None:
            given["omega_b"] = Omega_b * h**2
        if Omega_c is not None:
            given["omega_c"] = Omega_c * h**2
        if Omega_m is not None:
            given["omega_c"] = Omega_m * h**2 - given["omega_b"] - m_nu / EV_PER_OMEGA_NU
        for name, (low, high) in _RANGES.items():
            value = given.get(name)
            if value is not None and not low <= value <= high:
                raise InputError(
                    f"the cosmology has {name} = {value:g}, outside {low:g} to {high:g}. Check its unit "
                    "(h = H0 / 100; omega = Omega h^2; A_s is about 2e-9)."
                )
            object.__setattr__(self, name, None if value is None else float(value))
        if self.Omega_m > 1 + 1e-9 or w0 + wa >= 0:
            raise InputError(
                f"the cosmology has Omega_m = {self.Omega_m:g} and w0 + wa = {w0 + wa:g}; a flat universe with "
                "an early matter era needs Omega_m <= 1 and w0 + wa < 0."
            )

    @classmethod
    def preset(cls, name: str, **changes: Any) -> Cosmology:
        """One of `PRESETS`, with any parameter changed, in either spelling."""
        require_choice("cosmology preset", name, PRESETS)
        return cls._amended(PRESETS[name], changes)

    @classmethod
    def _amended(cls, values: dict[str, Any], changes: dict[str, Any]) -> Cosmology:
        replaced = {old for names in _SPELLINGS if changes.keys() & names for old in names}
        values = {key: value for key, value in values.items() if key not in replaced} | changes
        if missing := [name for name in ("h", "n_s") if name not in values]:
            raise InputError(f"the parameters do not state {' or '.join(missing)}. Pass {missing[0]}=... beside them.")
        return cls(**values)

    @classmethod
    def from_camb(cls, settings: Any, **changes: Any) -> Cosmology:
        """From a `CAMBparams`, or the keywords of `camb.set_params`. CAMB's default has a neutrino of 0.06 eV."""
        return cls._amended(of_camb(settings, changes), changes)

    @classmethod
    def from_class(cls, settings: Any, **changes: Any) -> Cosmology:
        """From CLASS's input parameters, or the `Class` that was given them. Densities have no default."""
        return cls._amended(of_class(settings, changes), changes)

    @classmethod
    def from_astropy(cls, universe: Any, **changes: Any) -> Cosmology:
        """From a flat astropy cosmology. Pass `n_s` and an amplitude, unless its `meta` has them as Planck18's does."""
        return cls._amended(of_astropy(universe, changes), changes)

    def changed(self, **changes: Any) -> Cosmology:
        """With other values of the stored parameters."""
        return Cosmology(**asdict(self) | changes)

    @property
    def Omega_cb(self) -> float:
        """Cold dark matter and baryons today: the matter that tracers follow."""
        return (self.omega_c + self.omega_b) / self.h**2

    @property
    def Omega_m(self) -> float:
        """All matter today, with the neutrinos."""
        return self.Omega_cb + self.m_nu / EV_PER_OMEGA_NU / self.h**2

    def dark_energy_density(self, a: Any) -> Any:
        """rho_DE(a) over the critical density today."""
        return (1 - self.Omega_m) * a ** (-3 * (1 + self.w0 + self.wa)) * math.e ** (-3 * self.wa * (1 - a))
