"""Up to which k_max each model is unbiased and fits, and which gives the most figure of merit."""

import itertools
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from urfeld.app.scan.table import Row

_UNNAMED = "the sample"
_LEAST_RESIDUAL_P = 0.0455  # the field level's test of the fit, at the level of chi^2's


def grouped[Item](items: Iterable[Item], key: Callable[[Item], Any]) -> dict[Any, list[Item]]:
    groups: dict[Any, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


@dataclass(frozen=True, eq=False)
class Curve:
    """One sample under one variant. `points` has the rows at each k_max: one for each draw of the noise."""

    sample: str
    variant: str
    points: dict[float, list[Row]]

    @property
    def rows(self) -> list[Row]:
        return [row for draws in self.points.values() for row in draws]

    @property
    def merit_of(self) -> str:
        """The parameters of its FoM. Only curves that have the same can be compared."""
        return next((names for row in self.rows if (names := row.get("fom_of"))), "")

    def at(self, k_max: float, column: str) -> float | None:
        """The median over the draws that converged."""
        values = [value for row in self.points[k_max] if (value := row.get(column)) is not None]
        return statistics.median(values) if values else None

    def has(self, column: str) -> bool:
        return any(row.get(column) is not None for row in self.rows)

    def below(self, k_max: float, column: str, limit: str) -> bool:
        value, threshold = self.at(k_max, column), self.at(k_max, limit)
        return value is not None and threshold is not None and value < threshold

    def fits(self, k_max: float) -> bool:
        if self.has("residual_p"):
            return (self.at(k_max, "residual_p") or 0) > _LEAST_RESIDUAL_P
        return self.below(k_max, "chi2_min", "chi2_95")

    def reach(self, passes: Callable[[float], bool]) -> list[float]:
        """The first unbroken run of cuts that pass. A later pass, after a failure, is taken for chance."""
        return list(itertools.takewhile(passes, itertools.dropwhile(lambda k: not passes(k), self.points)))


def curves_of(rows: Sequence[Row]) -> list[Curve]:
    """Of one study. A sample's noiseless and noisy vectors are kept apart, and synthetic ones are named so."""
    curves, known = [], [row for row in rows if row.k_max is not None]
    for (sample, source, variant), members in grouped(known, lambda row: (row.sample, row.source, row.variant)).items():
        points = dict(sorted(grouped(members, lambda row: row.k_max).items()))
        name = "; ".join(filter(None, (sample, source * (source != "measured")))) or _UNNAMED
        curves.append(Curve(name, variant or "the model", points))
    return curves


def verdict_of(study: str, curve: Curve) -> dict[str, Any]:
    """Each range is its first and last k_max, and is empty if no cut passes. It is None if there is no such test."""
    tests: dict[str, Callable[[float], bool]] = {
        "unbiased": lambda k: curve.below(k, "fob", "fob_68"),
        "unbiased_95": lambda k: curve.below(k, "fob", "fob_95"),
        "fits": curve.fits,
        "holds": lambda k: curve.fits(k) and (not curve.has("fob") or curve.below(k, "fob", "fob_68")),
    }
    reaches = {name: curve.reach(passes) for name, passes in tests.items()}
    ranges = {
        name: None if "unbiased" in name and not curve.has("fob") else reach[:1] + reach[-1:]
        for name, reach in reaches.items()
    }
    merit = curve.at(reaches["holds"][-1], "fom") if reaches["holds"] else None
    missing = sum(row.status != "ok" for row in curve.rows)
    scanned = [min(curve.points), max(curve.points)]
    return {
        "study": study,
        "sample": curve.sample,
        "model": curve.variant,
        "scanned": scanned,
        **ranges,
        "fom": merit,
        "fom_of": curve.merit_of,
        "missing": missing,
    }


def span_text(reach: Sequence[float] | None, scanned: Sequence[float]) -> str:
    if not reach:
        return "not tested" if reach is None else "at no cut"
    if reach[0] == reach[1]:
        return f"at {reach[0]:g}" + " only" * (scanned[0] != scanned[1])
    return f"up to {reach[1]:g}" if reach[0] == scanned[0] else f"from {reach[0]:g} to {reach[1]:g}"


def answers(study: str, curves: Sequence[Curve]) -> list[str]:
    """A sentence for each sample and volume."""
    lines = []
    for (sample, volume), members in grouped(curves, lambda c: (c.sample, c.rows[0].case.labels["volume"])).items():
        verdicts = [verdict_of(study, curve) for curve in members]
        for verdict in verdicts:
            verdict["model"] = verdict["model"].replace(f"; {volume}", "") if volume else verdict["model"]
        spans = grouped(
            verdicts, lambda v: span_text(v["holds"], v["scanned"]) + ", with fits missing" * bool(v["missing"])
        )
        what = "Unbiased and a good fit" if any(curve.has("fob") for curve in members) else "A good fit"
        parts = [f"{span}: {' | '.join(verdict['model'] for verdict in same)}" for span, same in spans.items()]
        subject = "; ".join(filter(None, (sample * (sample != _UNNAMED), volume)))
        line = f"{subject}. " * bool(subject) + f"{what} (k_max in h/Mpc) {'; '.join(parts)}."
        comparable = grouped((verdict for verdict in verdicts if verdict["fom"]), lambda verdict: verdict["fom_of"])
        for names, ranked in comparable.items():
            best, of = max(ranked, key=lambda verdict: verdict["fom"]), f" of {names}" * (len(comparable) > 1)
            line += f" Most FoM{of}: {best['model']}, {best['fom']:.3g} at k_max = {best['holds'][1]:g}."
        lines.append(line)
    return lines
