"""Named samples, as other packages take them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from urfeld.errors import InputError, optional_module

_LABELS = {
    "omega_c": r"\omega_c", "omega_b": r"\omega_b", "m_nu": r"m_\nu", "w0": "w_0", "wa": "w_a", "b1": "b_1",
    "b2": "b_2", "bG2": r"b_{\mathcal{G}_2}", "bGamma3": r"b_{\Gamma_3}", "c0": "c_0", "cs2": "c_s^2",
    "alphaP1": r"\alpha_{P,1}", "alphaP2": r"\alpha_{P,2}", "alphaPm": r"\alpha_{P,m}", "chi2": r"\chi^2",
    "alpha": r"\alpha", "sigma8": r"\sigma_8", "bao_scale": r"\beta_{\rm BAO}",
    "b1L": "b_1^L", "b2L": "b_2^L", "bs2L": "b_{s^2}^L", "bLapL": r"b_{\nabla^2\delta}^L",
}  # fmt: skip


def label(name: str) -> str:
    """In LaTeX."""
    stem, _, index = name.partition("_")
    return _LABELS.get(name, rf"{stem}_{{\rm {index.replace('_', ',')}}}" if len(index) > 1 else name)


@dataclass(frozen=True, eq=False)
class Chain:
    """Each of `columns` is (chains, draws), as `log_posterior` is. Independent draws are one row, with `weights`.

    `derived` names the columns that follow from the others, and `limits` has the priors' ends.
    """

    columns: Mapping[str, np.ndarray]
    log_posterior: np.ndarray
    derived: tuple[str, ...]
    limits: Mapping[str, tuple[float, float]]
    weights: np.ndarray | None = None

    @property
    def kind(self) -> str:
        """In GetDist's words."""
        return "mcmc" if self.weights is None else "uncorrelated"

    def thinned(self, count: int) -> Chain:
        """`count` draws of equal weight, by systematic resampling."""
        weights = np.ones(self.log_posterior.size) if self.weights is None else self.weights.ravel()
        kept = np.searchsorted(np.cumsum(weights), (np.arange(count)[None] + 0.5) / count * weights.sum())
        columns = {name: draws.ravel()[kept] for name, draws in self.columns.items()}
        return replace(
            self, columns=columns, log_posterior=self.log_posterior.ravel()[kept], weights=np.ones(kept.shape)
        )

    def to_getdist(self) -> Any:
        """A `getdist.MCSamples`."""
        return optional_module("getdist", "getdist", "to_getdist").MCSamples(
            samples=list(np.stack(list(self.columns.values()), axis=-1)),
            weights=None if self.weights is None else list(self.weights),
            loglikes=list(-self.log_posterior),
            names=[name + "*" * (name in self.derived) for name in self.columns],
            labels=[label(name) for name in self.columns],
            ranges={name: [end if np.isfinite(end) else None for end in ends] for name, ends in self.limits.items()},
            sampler=self.kind,
        )

    def to_arviz(self) -> Any:
        """ArviZ's container, with the groups posterior and sample_stats."""
        if self.weights is not None:
            raise InputError("ArviZ needs Markov chains, and these are weighted draws. Use to_getdist, or 'emcee'.")
        arviz = optional_module("arviz", "arviz", "to_arviz")
        groups = {"posterior": dict(self.columns), "sample_stats": {"lp": self.log_posterior}}
        return arviz.from_dict(**groups) if arviz.__version__.startswith("0.") else arviz.from_dict(groups)
