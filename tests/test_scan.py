import csv
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import urfeld
from urfeld.app.scan.config import Case, load_scan
from urfeld.app.scan.table import Row
from urfeld.app.scan.verdict import answers, curves_of, verdict_of
from urfeld.workers import Workers

ROOT = Path(__file__).parents[1]
BASE = """
cosmology.preset = "pezzotta2024"
sampler.ess = 300
parameters = { h = 0.67, omega_c = 0.121203, b2 = -0.5, bG2 = "coevolution", bGamma3 = "coevolution" }
[data]
redshift = 0.9
box = 1000.0
nbar = 2e-3
k_max = 0.2
synthetic.parameters = { b1 = 1.4, b2 = -0.5, bG2 = "coevolution", bGamma3 = "coevolution", alphaP1 = 0.2 }
"""


def scan_file(folder, text):
    (folder / "fit.toml").write_text(BASE)
    (folder / "scan.toml").write_text(f'base = "fit.toml"\n{text}')
    return folder / "scan.toml"


def table(out):
    with (out / "scan.csv").open(newline="", encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr("urfeld.app.scan.report._plates", lambda *_: [])


def test_the_abacus_case_gives_the_reference_fits(shared, tmp_path):
    urfeld.run_scan(shared / "cases/scan_abacus.toml", tmp_path, ["sampler={ess=3000, projection=false}"], workers=1)
    reference = json.loads((shared / "reference/fits_nbody.json").read_text())["fits"]
    for row in table(tmp_path):
        expected = reference[f"lrg_kmax{row['data.k_max']}_{'coev' if 'coev' in row['model'] else 'free'}"]["result"]
        for name in ("h", "omega_c"):
            mean, sigma = expected["mean"][name], expected["sigma"][name]
            assert float(row[f"{name}_mean"]) == pytest.approx(mean, abs=0.2 * sigma)
            assert float(row[f"{name}_sigma"]) == pytest.approx(sigma, rel=0.12)
    assert "could not be drawn" not in (tmp_path / "report.html").read_text()


def test_a_scan_is_its_fits_and_does_only_those_missing(tmp_path, command, no_figures):
    file, out = scan_file(tmp_path, "scan.data.k_max = [0.1, 0.2]"), tmp_path / "out"
    run = partial(command, "scan", file, "--out", out, "--workers", 1)
    assert run()[0] == 0
    alone = urfeld.run_fit(tmp_path / "fit.toml", tmp_path / "alone")
    assert float(table(out)[1]["b1_mean"]) == alone["parameters"]["b1"]["mean"]
    assert "Pass --resume" in run()[2]
    (out / table(out)[0]["fit"] / "result.json").write_text('{"format": "urf')
    assert "3 fits: 2 computed, 1 kept" in run("--resume", "--set", 'scan."data.k_max"=[0.1, 0.15, 0.2]')[1]
    assert "0 computed, 2 kept" in run("--resume")[1]
    assert "2 computed, 0 kept" in run("--overwrite")[1]
    assert "Choose another" in command("scan", file, "--out", tmp_path / "alone", "--resume")[2]


def test_a_changed_file_is_fitted_again_and_a_moved_one_is_not(tmp_path, no_figures):
    k = urfeld.Bins.even(1000.0, 30).mean_k
    (tmp_path / "a").mkdir()
    file = scan_file(tmp_path / "a", "")
    (tmp_path / "a/fit.toml").write_text(BASE.partition("synthetic")[0] + 'file = "p.txt"\nshot_noise = "included"')
    counts = []
    for amplitude, name in ((500, "b"), (500, "c"), (600, "d")):
        np.savetxt(file.parent / "p.txt", np.c_[k, amplitude / k])
        counts.append(urfeld.run_scan(file, tmp_path / "out", workers=1, resume=True)["diagnostics"]["computed"])
        file = file.parent.rename(tmp_path / name) / file.name
    assert counts == [1, 0, 1]


def test_failures_stay_in_their_rows_and_names_stay_text(tmp_path, command):
    text = """
    scan.data.k_max = [0.005, 0.15]
    samples = { "<b>x</b> $^$" = {}, "=1+1" = { data.nbar = 1e-3 }, gone = { data.file = "none.txt" } }
    models = { "@<i>" = { parameters.alphaP2 = "free" } }
    """
    status, _, errors = command("scan", scan_file(tmp_path, text), "--out", tmp_path / "out", "--workers", 1)
    rows, page = table(tmp_path / "out"), (tmp_path / "out/report.html").read_text()
    assert status == 1 and "fits failed" in errors
    assert [row["status"] for row in rows] == ["failed", "ok", "failed", "ok", "failed", "failed"]
    assert "no row has" in rows[0]["message"] and "does not exist" in rows[5]["message"]
    assert (rows[1]["sample"], rows[3]["sample"], rows[3]["model"]) == ("<b>x</b> $^$", "'=1+1", "'@<i>")
    assert "<b>x" not in page and "<i>" not in page and "&lt;b&gt;x&lt;/b&gt;" in page
    assert page.count("<img") == 6 and "synthetic" in rows[1]["data"] and "Synthetic vectors" in page
    assert "<b>x" not in urfeld.read_result(tmp_path / "out")._repr_html_()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("scan.data.kmax = [0.1]", "Did you mean 'k_max'"),
        ('scan.data.k_max = [0.1, "a"]', "k_max = 'a' is not valid"),
        ("scan.data.k_max = []", "has no values"),
        ("scan.data.k_max = [0.001, 0.002]", "every fit is refused"),
        ("scan.sampler.seed = [1, 2]", "both set and scanned"),
        ('models.a = {}\nscan.models = ["b"]', "unknown model 'b'"),
        ("sacn.data.k_max = [0.1]", "Did you mean 'scan'"),
        (f"scan = {{ data.noise_seed = {list(range(999))}, data.box = {list(range(999))} }}", "over the limit"),
    ],
    ids=range(8),
)
def test_a_bad_config_is_refused_and_leaves_nothing(tmp_path, command, text, message):
    options = "--out", tmp_path / "out", "--workers", 1, "--set=sampler.seed=1"
    status, _, errors = command("scan", scan_file(tmp_path, text), *options)
    assert (status, message in errors, (tmp_path / "out").exists()) == (2, True, False), errors


def test_a_killed_scan_resumes_and_a_dask_cluster_gives_the_same(tmp_path, no_figures):
    distributed = pytest.importorskip("distributed")
    file, out = scan_file(tmp_path, f"scan.data.noise_seed = {list(range(24))}"), tmp_path / "out"
    process = subprocess.Popen([sys.executable, "-m", "urfeld", "scan", file, "--out", out, "--workers", "2"])
    while len(list(out.glob("fits/*/result.json"))) < 2 and process.poll() is None:
        time.sleep(0.005)
    process.kill()
    process.wait()
    local = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with distributed.LocalCluster(**local) as cluster:
        counts = urfeld.run_scan(file, out, resume=True, cluster=cluster.scheduler_address, workers=1)["diagnostics"]
    assert counts["kept"] >= 2 and counts["computed"] == 24 - counts["kept"] > 0
    rows = table(out)
    urfeld.run_scan(file, tmp_path / "here", ["scan.data.noise_seed=[23]"], workers=1)
    assert float(rows[-1]["b1_mean"]) == pytest.approx(float(table(tmp_path / "here")[0]["b1_mean"]), rel=1e-6)
    # The noise has the covariance that the fit assumes.
    freedom = int(rows[0]["n_dof"])
    assert np.mean([float(row["chi2_min"]) for row in rows]) == pytest.approx(
        freedom, abs=3 * (2 * freedom / 24) ** 0.5
    )


def test_a_worker_that_dies_fails_its_own_job_alone():
    jobs = [partial(abs, -1), lambda: os.kill(os.getpid(), signal.SIGKILL), partial(abs, -3), partial(int, "a"), int]
    with Workers(2) as workers:
        found = dict(workers.as_finished(jobs))
    assert [type(found[place]) for place in range(5)] == [int, ChildProcessError, int, ValueError, int]


def test_the_verdict_ends_at_the_first_failure():
    def verdict(fobs, chi2s):
        case, rows = Case("", {}, {}, dict.fromkeys(("sample", "model", "volume", "sampler"), "")), []
        for k, (fob, chi2) in enumerate(zip(fobs, chi2s, strict=True), 1):
            numbers = {"fob": fob, "fob_68": 1.5, "fob_95": 2.5, "chi2_min": chi2, "chi2_95": 10, "fom": 10 * k}
            rows.append(Row(case, "", "ok" if fob else "not converged", "", "measured", k, numbers))
        found = verdict_of("", *curves_of(rows))
        return [found[key] for key in ("unbiased", "unbiased_95", "fits", "holds", "fom")]

    assert verdict([2, 1, 1, 2, 1], [5, 5, 5, 5, 11]) == [[2, 3], [1, 5], [1, 4], [2, 3], 30]
    assert verdict([1, 0, 1], [5, 5, 5]) == [[1, 1]] * 4 + [10]
    assert verdict([3, 3], [5, 5]) == [[], [], [1, 2], [], None]


def test_the_flagship_example_has_the_tables_of_the_paper():
    scan = load_scan(urfeld.example_config("flagship"), [])
    cases = scan.chosen_cases([])
    assert sum(case.study == "cosmology" for case in cases) == 256
    for study in scan.config.studies:
        scan.config_of(next(case for case in reversed(cases) if case.study == study))
    last = next(case for case in reversed(cases) if case.study == "volume")
    data = scan.config_of(last).read_data()
    assert (data.eta, data.spectra["gg"].nbar * 3780**3) == pytest.approx((3.33, 16926864), rel=0.005)
    assert data.k[np.flatnonzero(data.spectra["gg"].power > 2 / data.spectra["gg"].nbar)[-1]] == pytest.approx(
        0.22, abs=0.03
    )


def test_noise_is_the_same_for_any_cut_and_differs_among_samples(cosmology):
    def pulls(k_max, nbar):
        bins = urfeld.Bins.even(2000.0, 90)
        spectra = {"gg": urfeld.Spectrum(np.full(90, 1e4), nbar=nbar, shot_noise="included")}
        data = urfeld.SpectrumData(k=bins.mean_k, spectra=spectra, redshift=0.0, bins=bins, k_max=k_max)
        noisy = urfeld.with_noise(data, 1)
        return (noisy.spectra["gg"].power / 1e4 - 1) * np.sqrt(noisy.bins.modes / 2)

    short, long, other = pulls(0.1, 1e-3), pulls(0.3, 1e-3), pulls(0.3, 2e-3)
    assert short == pytest.approx(long[: len(short)])
    assert long.std() == pytest.approx(1, abs=0.25) and abs(np.corrcoef(long, other)[0, 1]) < 0.35


def test_the_manual_s_scan_runs(tmp_path, command, monkeypatch):
    manual = (ROOT / "docs/scan.md").read_text()
    (tmp_path / "study.toml").write_text(re.search(r"```toml\n(.*?)```", manual, re.DOTALL)[1])
    monkeypatch.chdir(tmp_path)
    line = shlex.split(re.search(r"```sh\nurfeld (scan .*)\n", manual)[1])
    assert command(*line, "--workers", 1, "--set", "sampler.ess=300")[0] == 0
    ratios = [row for row in table(tmp_path / "study") if row["model"] == "ratio"]
    assert [row["k_max"] for row in ratios] == ["0.08"] * 2 and float(ratios[0]["b1_mean"]) == pytest.approx(
        1.4, abs=0.05
    )
    assert "could not be drawn" not in (tmp_path / "study/report.html").read_text()


def test_a_scan_of_the_field_level(tmp_path):
    (tmp_path / "scan.toml").write_text(f"""
    base = {json.dumps(str(ROOT / "src/urfeld/app/data/demo.toml"))}
    tracers.log_mass = [13.0, 13.8, 16.0]
    model = {{ cutoff = 0.06, lpt_order = 2 }}
    scan.model.bias_order = [1, 2]
    """)
    result = urfeld.run_scan(tmp_path / "scan.toml", tmp_path / "out", workers=1)
    rows = table(tmp_path / "out")
    assert len(rows) == len(result["verdicts"]) == 4 and len({row["sample"] for row in rows}) == 2
    assert all(float(row["fob"]) < 3 for row in rows[2:]) and rows[0]["alpha_mean"] != rows[2]["alpha_mean"]
    assert (tmp_path / "out/report.html").read_text().count("<img") == 2


def test_merit_is_compared_only_for_the_same_parameters():
    def row(model, merit, names):
        case = Case("", {}, {}, {"sample": "", "model": model, "volume": "", "sampler": ""})
        return Row(case, "", "ok", "", "measured", 0.2, {"chi2_min": 1, "chi2_95": 2, "fom": merit, "fom_of": names})

    (line,) = answers("", curves_of([row("loose", 40, "h"), row("tight", 50, "h"), row("more", 1e11, "h A_s")]))
    assert "Most FoM of h: tight" in line and "Most FoM of h A_s: more" in line


def test_no_model_is_said_to_hold_beyond_the_data(tmp_path, no_figures):
    edges = "data.bin_edges = [0.5, 4.5, 8.5, 12.5, 16.5, 20.5, 24.5]"  # up to 0.154 h/Mpc
    result = urfeld.run_scan(
        scan_file(tmp_path, f"{edges}\nscan.data.k_max = [0.12, 0.5]"), tmp_path / "out", workers=1
    )
    assert result["verdicts"][0]["holds"] == pytest.approx([0.12, 0.142], abs=1e-3)
    assert [row["data.k_max"] for row in table(tmp_path / "out")] == ["0.12", "0.5"]
