"""Text tables that `numpy.loadtxt` reads, and chains that GetDist reads."""

import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from urfeld.inference.priors import Normal
from urfeld.io.spectra import POWER_FORMAT

if TYPE_CHECKING:
    from urfeld.measure.bispectrum import Bispectrum
    from urfeld.measure.power import PowerSpectrum
    from urfeld.spectrum.result import SpectrumFit

CHAIN_FILES = ("chain.txt", "chain.paramnames", "chain.ranges", "chain.properties.ini")
_LABELS = {
    "omega_c": r"\omega_c", "omega_b": r"\omega_b", "m_nu": r"m_\nu", "w0": "w_0", "wa": "w_a", "b1": "b_1",
    "b2": "b_2", "bG2": r"b_{\mathcal{G}_2}", "bGamma3": r"b_{\Gamma_3}", "c0": "c_0", "cs2": "c_s^2",
    "alphaP1": r"\alpha_{P,1}", "alphaP2": r"\alpha_{P,2}", "alphaPm": r"\alpha_{P,m}", "chi2": r"\chi^2",
}  # fmt: skip


def table_text(format_name: str, notes: Sequence[str], columns: Mapping[str, np.ndarray], digits: int = 10) -> str:
    """The header has the format's name and version, then the `notes`, then the columns' names."""
    lines = [line for note in (f"format: {format_name}", *notes, " ".join(columns)) for line in note.splitlines()]
    values = np.column_stack(list(columns.values()))
    row = " ".join([f"%.{digits}g"] * len(columns)) + "\n"
    return "".join(f"# {line}\n" for line in lines) + row * len(values) % tuple(values.ravel().tolist())


def chain_files(fit: "SpectrumFit") -> dict[str, str]:
    """The tied parameters and chi2 are GetDist's derived ones."""
    samples, likelihood, columns = fit.samples, fit.likelihood, fit.columns | {"chi2": fit.samples.chi2}
    log_posterior = likelihood.problem.log_likelihood(samples.chi2) + likelihood.log_prior(samples.points)
    first = {"weight": samples.weights / samples.weights.max(), "minus_log_posterior": -log_posterior}
    free = likelihood.prediction.parameters.free
    contents = (
        table_text("urfeld-chain/1", ["The samples hold no burn-in."], first | columns, digits=8),
        "".join(f"{name}{'' if name in free else '*'} {_LABELS.get(name, name)}\n" for name in columns),
        "".join(
            f"{name} {p.low!r} {p.high!r}\n".replace("inf", "N")
            for name, p in free.items()
            if not isinstance(p, Normal)
        ),
        f"burn_removed = T\nsampler = {'mcmc' if samples.ln_z is None else 'uncorrelated'}\n",
    )
    return dict(zip(CHAIN_FILES, contents, strict=True))


def power_text(spectrum: "PowerSpectrum", redshift: float | None, notes: Sequence[str]) -> str:
    """`power.txt`. Its line of facts is what a fit needs besides the columns."""
    autos, bins = spectrum.autos or (spectrum,), spectrum.bins
    facts = {
        "box": bins.box,
        "redshift": redshift,
        "nbar": [1 / auto.shot_noise if auto.shot_noise else None for auto in autos],
        "shot_noise": "subtracted" if spectrum.subtracted else "included",
        "line_of_sight": spectrum.line_of_sight,
        "rows": len(bins.low),
    }
    columns = {"k": spectrum.k, "P": spectrum.power, "modes": spectrum.modes, "k_low": bins.low, "k_high": bins.high}
    columns["sigma"] = spectrum.sigma
    for order in list(spectrum.multipoles)[1:]:
        columns |= {f"P{order}": spectrum.multipoles[order], f"sigma{order}": spectrum.sigmas[order]}
    for fields, auto in zip(("11", "22"), spectrum.autos, strict=False):
        columns |= {f"P_{fields}": auto.power, f"sigma_{fields}": auto.sigma}
    noises = " and ".join(f"{auto.shot_noise:.8g}" for auto in autos)
    conventions = [
        "k [h/Mpc] is the mean over the modes with k_low <= k < k_high, which count k and -k.",
        "P and its Gaussian error sigma are in (Mpc/h)^3."
        + " P is the cross spectrum of P_11 and P_22." * len(spectrum.autos[:1]),
        f"The shot noise 1 / nbar = {noises} is {facts['shot_noise']}.",
    ]
    return table_text(POWER_FORMAT, [*conventions, f"facts: {json.dumps(facts)}", *notes], columns, digits=12)


def bispectrum_text(spectrum: "Bispectrum", notes: Sequence[str]) -> str:
    sides = {f"k{side + 1}": spectrum.k[:, side] for side in range(3)}
    values = {"B": spectrum.bispectrum, "triangles": spectrum.triangles, "shot_noise": spectrum.shot_noise}
    edges = {
        f"k{side + 1}_{end}": getattr(spectrum.bins, end)[spectrum.indices[:, side]]
        for side in range(3)
        for end in ("low", "high")
    }
    conventions = [
        "k1, k2, k3 [h/Mpc] are means over the triangles, which count each (k1, k2, k3) with its sides in those bins.",
        "B, its shot noise and its Gaussian error sigma are in (Mpc/h)^6.",
        f"The shot noise is {'subtracted' if spectrum.subtracted else 'included'}.",
        f"The box is {spectrum.bins.box:.10g} Mpc/h.",
    ]
    columns = sides | values | {"sigma": spectrum.sigma} | edges
    return table_text("urfeld-bispectrum/1", [*conventions, *notes], columns, digits=12)
