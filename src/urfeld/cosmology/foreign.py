"""The parameters of CAMB, CLASS and astropy, as keywords of `Cosmology`. What it cannot hold is refused."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from urfeld.errors import InputError

EV_PER_OMEGA_NU = 93.14  # omega_nu = m_nu / 93.14 eV
PIVOT = 0.05  # 1/Mpc

_CLASS_NAMES = {
    "h": "h", "omega_b": "omega_b", "Omega_b": "Omega_b", "omega_cdm": "omega_c", "Omega_cdm": "Omega_c",
    "Omega_m": "Omega_m", "n_s": "n_s", "A_s": "A_s", "sigma8": "sigma8", "T_cmb": "T_cmb", "w0_fld": "w0",
    "wa_fld": "wa",
}  # fmt: skip
_CLASS_ZEROS = (
    "Omega_k",
    "alpha_s",
    "beta_s",
    "ksi_ncdm",
    "Omega_scf",
    "Omega_dcdmdr",
    "omega_dcdmdr",
    "f_idm",
    "N_idr",
)
_CLASS_T_NCDM = 0.71611  # of a massive species, over the photons'


def _require_zero(**values: Any) -> None:
    for name, value in values.items():
        if abs(float(value)) > 1e-10:
            raise InputError(f"{name} is {value}, but urfeld has only flat w0waCDM with a power law. Set it to 0.")


def _one_species(masses: Sequence[float], changes: Mapping[str, Any]) -> float:
    if sum(mass > 0 for mass in masses) > 1 and "m_nu" not in changes:
        raise InputError(
            f"there are several massive neutrinos, and urfeld has one. Pass m_nu={sum(masses):.4g} to put their "
            "mass in it, which changes the spectrum's shape a little."
        )
    return float(sum(masses))


def _at_our_pivot(values: dict[str, Any], pivot: float) -> dict[str, Any]:
    if "A_s" in values and "n_s" in values:
        values["A_s"] *= (PIVOT / pivot) ** (values["n_s"] - 1)
    return values


def of_camb(settings: Any, changes: Mapping[str, Any]) -> dict[str, Any]:
    import camb

    if isinstance(settings, Mapping):
        settings = camb.set_params(**settings)
    primordial, dark = settings.InitPower, settings.DarkEnergy
    if not hasattr(primordial, "As") or getattr(dark, "use_tabulated_w", True):
        raise InputError("the primordial spectrum or the dark energy is not parametric. Give As, ns, w and wa.")
    _require_zero(omk=settings.omk, nrun=primordial.nrun, nrunrun=primordial.nrunrun)
    mass = settings.omnuh2 * EV_PER_OMEGA_NU
    if mass:  # CAMB keeps the density alone; its own conversion gives the mass back
        trial = camb.set_params(H0=settings.H0, mnu=mass, nnu=settings.N_eff, TCMB=settings.TCMB)
        mass *= settings.omnuh2 / trial.omnuh2
    count = max(1, settings.num_nu_massive)
    values = {"h": settings.H0 / 100, "omega_c": settings.omch2, "omega_b": settings.ombh2, "T_cmb": settings.TCMB}
    values |= {"n_s": primordial.ns, "A_s": primordial.As, "w0": dark.w, "wa": dark.wa, "N_eff": settings.N_eff}
    return _at_our_pivot(values | {"m_nu": _one_species([mass / count] * count, changes)}, primordial.pivot_scalar)


def of_class(settings: Any, changes: Mapping[str, Any]) -> dict[str, Any]:
    given = dict(getattr(settings, "pars", settings))

    def listed(name: str, default: float) -> list[float]:
        value = given.get(name, [default] * int(given.get("N_ncdm", 0)))
        return [float(entry) for entry in (value if isinstance(value, list | tuple) else str(value).split(","))]

    _require_zero(**{name: given[name] for name in _CLASS_ZEROS if name in given})
    if "Omega_Lambda" not in given and {"w0_fld", "wa_fld"} & given.keys():
        raise InputError("CLASS ignores w0_fld and wa_fld unless Omega_Lambda = 0. Add that, or remove them.")
    if {"w0_fld", "wa_fld"} & given.keys():
        _require_zero(Omega_Lambda=given["Omega_Lambda"])
    values = {ours: float(given[name]) for name, ours in _CLASS_NAMES.items() if name in given}
    if "H0" in given:
        values["h"] = float(given["H0"]) / 100
    for name in {"ln10^{10}A_s", "ln_A_s_1e10"} & given.keys():
        values["A_s"] = math.exp(float(given[name])) * 1e-10
    h = changes.get("h", values.get("h", 0.0))
    if "omega_m" in given and h:
        values["Omega_m"] = float(given["omega_m"]) / h**2
    per_density = {"m_ncdm": 1.0, "omega_ncdm": EV_PER_OMEGA_NU, "Omega_ncdm": EV_PER_OMEGA_NU * h**2}
    name = next((name for name in per_density if name in given), "m_ncdm")
    degeneracies, masses = listed("deg_ncdm", 1.0), []
    for value, count in zip(listed(name, 0.0), degeneracies, strict=False):
        masses += [value * per_density[name] / (1 if name == "m_ncdm" else count)] * round(count)
    massive = zip(degeneracies, listed("T_ncdm", _CLASS_T_NCDM), strict=False)
    n_eff = float(given.get("N_ur", given.get("N_eff", 3.044))) + sum(
        n * t**4 * (11 / 4) ** (4 / 3) for n, t in massive
    )
    values |= {"m_nu": _one_species(masses, changes), "N_eff": n_eff}
    return _at_our_pivot(values, float(given.get("k_pivot", PIVOT)))


def of_astropy(universe: Any, changes: Mapping[str, Any]) -> dict[str, Any]:
    from astropy.cosmology import LambdaCDM, w0waCDM, wCDM

    if not isinstance(universe, LambdaCDM | wCDM | w0waCDM):
        raise InputError(f"{type(universe).__name__} is not a w0waCDM cosmology. Convert it to Flatw0waCDM.")
    _require_zero(Ok0=universe.Ok0)
    values = {"h": float(universe.h), "w0": float(universe.w(0)), "wa": float(getattr(universe, "wa", 0))}
    values |= {
        ours: universe.meta[name] for name, ours in (("n", "n_s"), ("sigma8", "sigma8")) if name in universe.meta
    }
    baryons = changes.get("Omega_b") or changes.get("omega_b", 0) / universe.h**2 or universe.Ob0
    if not baryons:
        raise InputError("the astropy cosmology has no baryons. Give it Ob0, or pass Omega_b.")
    values |= {"Omega_b": baryons, "Omega_c": universe.Om0 - baryons}  # astropy's Om0 leaves out the neutrinos
    if universe.Tcmb0.value:
        masses = [] if universe.m_nu is None else universe.m_nu.to_value("eV").tolist()
        values |= {"T_cmb": universe.Tcmb0.value, "N_eff": universe.Neff, "m_nu": _one_species(masses, changes)}
    return values
