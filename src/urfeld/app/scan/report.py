"""The report of `urfeld scan`: which figures suit each study."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from urfeld.app.drawing import as_data_uri
from urfeld.app.report import render
from urfeld.app.scan import posteriors
from urfeld.app.scan.config import Scan
from urfeld.app.scan.curves import Sheet, Style, along_redshift, has, metrics_figure, parameters_figure
from urfeld.app.scan.table import Row
from urfeld.app.scan.verdict import Curve, curves_of, grouped, span_text
from urfeld.io.results import read_result
from urfeld.progress import Track
from urfeld.spectrum.synthetic import synthetic_parameters
from urfeld.workers import Workers

_COLOURS = (
    "#1f5fa8",
    "#d9731a",
    "#2a9150",
    "#c03049",
    "#222222",
    "#8250b4",
    "#21a5b8",
    "#99791a",
    "#dd70b0",
    "#888888",
)
_DASHES = ("-", "--", ":")
_COLUMNS, _MOST_SAMPLES, _MOST_ROWS, _MOST_CUTS = 4, 24, 4, 8
_PARAMETERS = (
    "alpha",
    "f",
    "f_NL",
    "h",
    "omega_c",
    "omega_b",
    "n_s",
    "A_s",
    "sigma8",
    "m_nu",
    "w0",
    "wa",
    "bao_scale",
    "b1",
    "b1L",
    "alphaP1",
    "cs2",
)
_METRICS = (
    "The grey bands end at the 68 % and 95 % points, for the first model. Thick χ² lines are posterior means, and thin "
    "ones minima. FoM is over that of the first model at its smallest cut. A dotted line marks k_sn, where shot noise "
    "overtakes the signal. Over several draws of the noise, each point is the median."
)


class _Plate(NamedTuple):
    heading: str
    caption: str
    legend: list[tuple[str, Style]]
    draw: Callable[[], Figure]


def _styles(curves: Sequence[Curve]) -> dict[str, Style]:
    """Colours tell volumes or samplers apart where those vary, with dashes for the models; or else the models."""
    labels = {curve.variant: curve.rows[0].case.labels for curve in curves}
    models = list(dict.fromkeys(each["model"] for each in labels.values()))
    others = list(dict.fromkeys((each["volume"], each["sampler"]) for each in labels.values()))
    if len(others) > 2 and len(models) <= len(_DASHES):
        places = {
            name: (others.index((e["volume"], e["sampler"])), models.index(e["model"])) for name, e in labels.items()
        }
    elif 1 < len(others) <= 2 and len(models) > 1:
        places = {
            name: (models.index(e["model"]), others.index((e["volume"], e["sampler"]))) for name, e in labels.items()
        }
    else:
        places = {name: divmod(place, len(_COLOURS))[::-1] for place, name in enumerate(labels)}
    return {name: Style(_COLOURS[c % len(_COLOURS)], _DASHES[d % len(_DASHES)]) for name, (c, d) in places.items()}


def _truths(curves: Sequence[Curve], folder: Path) -> dict[str, float]:
    truths = {"alpha": 1.0}
    for row in (row for curve in curves for row in curve.rows[:1] if row.fit):
        result = read_result(folder / row.fit)
        made = result["settings"].get("data", {}).get("synthetic")
        truths |= result.get("truth", {}) | (synthetic_parameters(made["parameters"], made["model"]) if made else {})
    return truths


def _references(scan: Scan, curves: Sequence[Curve]) -> dict[str, tuple[float, float]]:
    """Those that the sample states, or else its ratio fit."""
    rows = [row for curve in curves for row in curve.rows]
    ratio = (
        [row for row in rows if row.status == "ok" and scan.config_of(row.case).model.name == "ratio"]
        if scan.command == "fit"
        else []
    )
    fitted = {
        name: (row.get(f"{name}_mean"), row.get(f"{name}_sigma")) for row in ratio[:1] for name in ("b1", "alphaP1")
    }
    return {name: band for name, band in fitted.items() if band[1]} | scan.references.get(
        rows[0].case.names.get("sample", ""), {}
    )


def _along_cuts(sheet: Sheet) -> Iterator[_Plate]:
    legend = list(sheet.styles.items())
    if has(sheet, "fob") or has(sheet, "chi2_mean") or has(sheet, "residual_p"):
        yield _Plate("Bias, goodness of fit and merit", _METRICS, legend, partial(metrics_figure, sheet))
    if names := [name for name in _PARAMETERS if has(sheet, f"{name}_sigma")]:
        caption = (
            "Dots are posterior means with their errors, and stars best fits. A dashed line is the truth. A grey band "
            "is the sample's reference, or its large-scale ratio fit."
        )
        yield _Plate("Parameters", caption, legend, partial(parameters_figure, sheet, names))


def _of_draws(sheet: Sheet, folder: Path) -> Iterator[_Plate]:
    curves = [curve for members in sheet.columns.values() for curve in members]
    cuts = sorted({k for curve in curves for k in curve.points})

    def plate(heading: str, caption: str, column: str, rows: int, most: int, draw: Any, *more: Any) -> Iterator[_Plate]:
        if variants := list(dict.fromkeys(curve.variant for curve in curves if curve.has(column)))[:rows]:
            colours = posteriors.cut_colours(cuts[::-1][:: -(-len(cuts) // most)][::-1])
            legend = [(f"k_max = {k:g}", Style(to_hex(colour), "-")) for k, colour in colours.items()]
            yield _Plate(heading, caption, legend, partial(draw, sheet, variants, colours, folder, *more))

    caption = "The contours hold 68 % and 95 % of the posterior. Stars are best fits, and grey bands the reference."
    if has(sheet, "b1L_sigma"):
        caption += " The hybrid model's b1 is 1 + b1L."
    if has(sheet, "b1_sigma") or has(sheet, "b1L_sigma"):
        yield from plate("Linear bias and noise", caption, "alphaP1_sigma", 3, 4, posteriors.plane_figure)
    caption = "The posterior of alphaP2 in (Mpc/h)², over its peak."
    yield from plate(
        "Scale-dependent noise", caption, "alphaP2_sigma", _MOST_ROWS, 4, posteriors.marginal_figure, "alphaP2"
    )
    caption = "The data over the best fit, less 1, in per cent. The grey band is the error of one bin."
    yield from plate("Residuals", caption, "chi2_min", 3, _MOST_CUTS, posteriors.residual_figure)
    caption = "χ² over the posterior. A vertical line is its mean, and the triangles are the 68 % and 95 % points."
    yield from plate("The distribution of χ²", caption, "chi2_95", 1, 4, posteriors.chi2_figure)
    rivals = grouped(curves, lambda c: (c.sample, c.rows[0].case.labels["model"], c.rows[0].case.labels["volume"]))
    for (sample, *_), same in itertools.islice(rivals.items(), _MOST_ROWS):
        if len(same) > 1 and same[0].at(max(same[0].points), "ess"):
            legend = [(curve.variant, sheet.styles[curve.variant]._replace(dashes="-")) for curve in same]
            caption = f"{sample}, at k_max = {max(same[0].points):g}. The contours hold 68 % and 95 %."
            yield _Plate(
                "The samplers compared", caption, legend, partial(posteriors.samplers_figure, sheet, same, folder)
            )


def _plates(scan: Scan, curves: list[Curve], folder: Path) -> Iterator[_Plate]:
    styles = _styles(curves[: _MOST_SAMPLES * len(_COLOURS) * len(_DASHES)])
    shown = list(styles)[: len(_COLOURS) * len(_DASHES)]
    styles = {name: styles[name] for name in shown}
    samples = dict(
        itertools.islice(grouped((c for c in curves if c.variant in styles), lambda c: c.sample).items(), _MOST_SAMPLES)
    )
    truths = {sample: _truths(members, folder) for sample, members in samples.items()}
    references = {sample: _references(scan, members) for sample, members in samples.items()}
    ordered = sorted(samples, key=lambda name: samples[name][0].rows[0].source)
    sheets = [
        Sheet({name: samples[name] for name in ordered[at : at + _COLUMNS]}, styles, truths, references)
        for at in range(0, len(ordered), _COLUMNS)
    ]
    joined = sheets and along_redshift(sheets[0], [curve for members in samples.values() for curve in members])
    for sheet in [joined] if joined else sheets:
        yield from _along_cuts(sheet)
    for sheet in sheets if scan.command == "fit" else ():
        yield from _of_draws(sheet, folder)


def _image(draw: Callable[[], Figure]) -> str:
    return as_data_uri(draw())


def scan_report(
    scan: Scan, rows: Sequence[Row], document: dict[str, Any], folder: Path, workers: Workers, track: Track
) -> str:
    """`folder` holds the fits."""
    studies = grouped(rows, lambda row: row.case.study)
    plates = {name: list(_plates(scan, curves_of(members), folder.absolute())) for name, members in studies.items()}
    for members in plates.values():
        headings = [plate.heading for plate in members]
        members.sort(key=lambda plate: headings.index(plate.heading))
    jobs = [partial(_image, plate.draw) for members in plates.values() for plate in members]
    images = dict(finished for _, finished in zip(track(jobs, "Figures"), workers.as_finished(jobs), strict=True))
    return render(
        "scan",
        document,
        result=document,
        note=scan.config.note,
        notes={name: scan.config.studies.get(name, {}).get("note", "") for name in studies},
        synthetic={name: any("synthetic" in row.source for row in members) for name, members in studies.items()},
        rescaled={
            name: any(row.source == "measured" and (row.get("eta") or 1) != 1 for row in members)
            for name, members in studies.items()
        },
        smooth={
            name: any(
                row.source == "measured" and row.get("n_dof") and row.get("chi2_min_percentile") < 0.1
                for row in members
            )
            for name, members in studies.items()
        },
        warned={name: sum("edge of its prior" in row.message for row in members) for name, members in studies.items()},
        is_field=scan.command == "field",
        plates=plates,
        images=iter(images[place] for place in range(len(jobs))),
        next=next,
        span=span_text,
        limits=(_MOST_SAMPLES, len(_COLOURS) * len(_DASHES)),
    )
