"""Text tables that `numpy.loadtxt` reads, and chains that GetDist reads."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from urfeld.inference.priors import Normal

if TYPE_CHECKING:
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
