"""`urfeld scan`: from a config to its fits, table and report."""

import contextlib
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from urfeld.app.output import REPORT, RESULT, claimed, require_free, tidy, write_files, write_result
from urfeld.app.scan.config import Case, Scan, load_scan
from urfeld.app.scan.jobs import Inputs, identity, job, kept_result
from urfeld.app.scan.table import Row, csv_text, failed_row, rows_of
from urfeld.app.scan.verdict import answers, curves_of, grouped, verdict_of
from urfeld.errors import InputError, naming
from urfeld.io.results import FORMAT, read_result, versions
from urfeld.machine import thread_count
from urfeld.progress import Track, silent
from urfeld.workers import Finished, Job, Workers, dask_cluster

TABLE, FITS = "scan.csv", "fits"
_SHOWN_FAILURES = 5


class _Jobs(Sequence[Job]):
    """Each is built when it is sent, so a long scan holds no more than its cases."""

    def __init__(self, scan: Scan, cases: list[Case], inputs: Inputs) -> None:
        self.scan, self.cases, self.inputs = scan, cases, inputs

    def __len__(self) -> int:
        return len(self.cases)

    def __getitem__(self, place: Any) -> Any:
        config = self.scan.config_of(self.cases[place])
        return job(self.scan.command, config, self.inputs(config), self.scan.config.whole_chains)


def _identities(scan: Scan, cases: list[Case], inputs: Inputs) -> list[str | Exception]:
    """A config that is not valid is refused here, before any fit runs. A file that is not fails only its own."""
    found: list[str | Exception] = []
    for case in cases:
        config = scan.config_of(case)
        try:
            found.append(identity(config, inputs(config), scan.config.whole_chains))
        except InputError as error:
            found.append(error)
    return found


def _compute(
    jobs: _Jobs, names: list[str], folder: Path, run: Callable[[Sequence[Job]], Finished], track: Track
) -> dict[str, Exception]:
    """Store each fit as it ends. Gives the errors of the others."""
    errors = {}
    for _, (place, outcome) in zip(track(names, "Fits"), run(jobs), strict=True):
        if isinstance(outcome, BaseException):
            errors[names[place]] = outcome
        else:
            write_files(folder / names[place], outcome, overwrite=True)
    return errors  # type: ignore[return-value]


def _usual_workers(scan: Scan) -> int:
    """One a core, but only one process can have a GPU's memory."""
    if scan.command == "fit":
        return thread_count()
    from urfeld.mesh.backend import on_cpu

    return thread_count() if on_cpu() else 1


def _warnings(rows: list[Row]) -> list[str]:
    missing = grouped((row for row in rows if row.status != "ok"), lambda row: (row.status, row.message))
    lines = [
        f"{len(same)} of {len(rows):,} fits {'failed' if status == 'failed' else 'did not converge'}, the first at "
        f"{same[0].case or 'the base'}: {message}"
        for (status, message), same in missing.items()
    ]
    more = [f"{sum(map(len, list(missing.values())[_SHOWN_FAILURES:]))} more fits are missing; {TABLE} says why."]
    return lines[:_SHOWN_FAILURES] + more * (len(lines) > _SHOWN_FAILURES)


def _document(scan: Scan, rows: list[Row], counts: dict[str, int], inputs: dict[str, Any]) -> dict[str, Any]:
    curves = {study: curves_of(members) for study, members in grouped(rows, lambda row: row.case.study).items()}
    return {
        "format": FORMAT,
        "command": "scan",
        "converged": all(row.status == "ok" for row in rows),
        "answers": {study: answers(study, members) for study, members in curves.items()},
        "verdicts": [verdict_of(study, curve) for study, members in curves.items() for curve in members],
        "diagnostics": counts,
        "warnings": _warnings(rows),
        "settings": scan.common | scan.config.model_dump(mode="json", exclude_defaults=True, exclude={"base"}),
        "inputs": inputs,
        "versions": versions(),
    }


def _require_own_folder(out: Path, overwrite: bool, resume: bool) -> None:
    require_free(out, True)
    if not overwrite and any((out / name).exists() for name in (RESULT, REPORT, TABLE)):
        is_scan = read_result(out).get("command") == "scan" if (out / RESULT).exists() else (out / FITS).is_dir()
        if not (is_scan and resume):
            remedy = "Pass --resume to keep its fits and add those missing" if is_scan else "Choose another --out"
            raise InputError(f"{out} holds results. {remedy}, or pass --overwrite to replace them.")


def run_scan(
    config_file: str | Path,
    out: str | Path,
    overrides: Sequence[str] = (),
    *,
    studies: Sequence[str] = (),
    workers: int | None = None,
    cluster: str | None = None,
    overwrite: bool = False,
    resume: bool = False,
    track: Track = silent,
) -> dict[str, Any]:
    """Run a config's `studies`, by default all. Write `scan.csv`, `report.html` and `result.json`, and return the last.

    The fits run in `workers` processes, or on the Dask scheduler at the address `cluster`. Each is kept in `out`/fits,
    and is not done again unless `overwrite` is given.
    """
    scan, out = load_scan(Path(config_file), overrides), Path(out)
    if workers is not None and not 1 <= workers <= 4 * thread_count():
        raise InputError(f"--workers is {workers}, on {thread_count()} cores. Give from 1 to {4 * thread_count()}.")
    with claimed(out):
        for interrupted in {path.parent for path in out.glob(f"{FITS}/*/.*")}:
            tidy(interrupted)
        return _scan_into(out, config_file, scan, studies, workers, cluster, overwrite, resume, track)


def _scan_into(
    out: Path,
    config_file: str | Path,
    scan: Scan,
    studies: Sequence[str],
    workers: int | None,
    cluster: str | None,
    overwrite: bool,
    resume: bool,
    track: Track,
) -> dict[str, Any]:
    inputs = Inputs(scan.command)
    with naming(config_file):
        cases = scan.chosen_cases(studies)
        identities = _identities(scan, cases, inputs)
    _require_own_folder(out, overwrite, resume)
    distinct = {name: case for name, case in zip(identities, cases, strict=True) if isinstance(name, str)}
    missing = [name for name in distinct if overwrite or not kept_result(out / FITS / name)]
    jobs = _Jobs(scan, [distinct[name] for name in missing], inputs)
    with Workers(min(workers or _usual_workers(scan), max(1, len(cases)))) as local:
        with dask_cluster(cluster) if cluster and missing else contextlib.nullcontext(local.as_finished) as run:
            errors = _compute(jobs, missing, out / FITS, run, track)
        outcomes = [errors.get(name, name) if isinstance(name, str) else name for name in identities]
        if all(isinstance(outcome, InputError) for outcome in outcomes):
            raise InputError(f"{config_file}: every fit is refused. At {cases[0] or 'the base'}: {outcomes[0]}")
        rows, files = list[Row](), dict[str, Any]()
        for case, outcome in zip(cases, outcomes, strict=True):
            if isinstance(outcome, str):
                stored = read_result(out / FITS / outcome)
                rows += rows_of(case, scan.config_of(case), outcome, stored)
                files |= {entry["file"]: entry for entry in stored["inputs"].values()}
            else:
                rows.append(failed_row(case, scan.config_of(case), outcome))
        failed = len(errors) + sum(not isinstance(name, str) for name in identities)
        counts = {"computed": len(missing) - len(errors), "kept": len(distinct) - len(missing), "failed": failed}
        document = _document(scan, rows, {"fits": sum(counts.values())} | counts, files)
        from urfeld.app.scan.report import scan_report

        report = scan_report(scan, rows, document, out / FITS, local, track)
    result = write_result(out, document, {TABLE: csv_text(rows), REPORT: report}, overwrite=True)
    for name in errors.keys() & missing if overwrite else ():
        shutil.rmtree(out / FITS / name, ignore_errors=True)  # a later --resume must not bring the old fit back
    return result
