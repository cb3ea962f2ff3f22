"""The paper's findings on the Flagship study, and a scan of AbacusSummit: python validation/scan.py SHARED [PART ...]

The scans go to build/, and resume there.
"""

import csv
import json
import sys
from pathlib import Path

import numpy as np
from checks import run_parts
from hybrid import DENSITIES

import urfeld

OUT = Path("build")


def _rows(out):
    with (out / "scan.csv").open() as stream:
        return list(csv.DictReader(stream))


def flagship(shared):
    """Whether a finding is reproduced is a result. Only a missing fit fails."""
    result = urfeld.run_scan(urfeld.example_config("flagship"), OUT / "flagship", resume=True)
    yield f"{result['diagnostics']}, {result['warnings']}", result["converged"]
    rows = _rows(OUT / "flagship")

    def grid(study, model, column, samples=8):
        """(samples, ..., k_max) flattened behind the first axis."""
        values = [float(row[column]) for row in rows if (row["study"], row["model"]) == (study, model)]
        return np.reshape(values, (samples, -1))

    def span(values):
        return f"{np.min(values):.2f} to {np.max(values):.2f} (median {np.median(values):.2f})"

    truths = [sample["reference"] for sample in result["settings"]["samples"].values()]
    for study, samples in (("fixed", 8), ("noisy", 4)):
        for model in ("all free", "bG2 tied", "bGamma3 tied", "both tied"):
            for name in ("b1", "alphaP1"):
                truth = np.array([[entry[name][0]] for entry in truths[:samples]])
                shift = grid(study, model, f"{name}_mean", samples) - truth
                pulls, high = shift / grid(study, model, f"{name}_sigma", samples), np.mean(shift > 0)
                print(f"     {study}, {model}: {name} is off by {span(pulls)} sigma; {high:.0%} high")
            p_v = grid(study, model, "p_v", samples)
            print(f"     {study}, {model}: p_V {span(p_v)}; {np.mean(p_v < 6):.0%} under 6")
    free, tied = (grid("cosmology", model, "fom") for model in ("all free", "bGamma3 tied"))
    print(f"     FoM at 0.45 over that at 0.1, all free, by sample: {np.round(free[:, -1] / free[:, 0], 1)}")
    print(f"       with bGamma3 tied, over the same: {np.round(tied[:, -1] / free[:, 0], 1)}")
    by_k_max = np.round(np.median(tied / free, 0), 2)
    print(f"     FoM with bGamma3 tied over all free: {span(tied / free)}; by k_max {by_k_max}")
    for model in ("bGamma3 tied", "all free"):
        merit, eta = (grid("volume", model, column).reshape(8, 8, 5) for column in ("fom", "eta"))
        powers = np.log(merit[..., -1] / merit[..., 0]) / np.log(eta[..., -1])
        print(f"     {model}: FoM goes as eta to the power {span(powers)}")
    for line in result["answers"]["no_tides"] + result["answers"]["models"]:
        print("    ", line)


def abacus(shared):
    """The number densities of the single box are estimates, so its noise has a wide prior."""
    table = (shared / "cases/fit_abacus.toml").read_text().partition("[parameters]")[0]
    (OUT / "abacus").mkdir(parents=True, exist_ok=True)
    mean = json.dumps(str(shared / "data/spectra/abacus_lrg_ext/pk_gg_abacus_avg.txt"))
    lines = [
        table,
        "[parameters]\nalphaP1 = { uniform = [-10.0, 10.0] }",
        "[scan]\ndata.k_max = [0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45]",
        '[models]\n"all free" = {}\n"bGamma3 tied".parameters.bGamma3 = "coevolution"\nhybrid.model.name = "hybrid"',
        f'[samples]\n"LRG, z = 0.5, mean of boxes".data.file = {mean}',
    ]
    for name, nbar in DENSITIES.items():
        file = json.dumps(str(shared / f"data/spectra/desc_abacus/power_{name}.asdf"))
        data = f'file = {file}, redshift = {name[-5:]}, nbar = {nbar}, shot_noise = "subtracted", bin_closed = "upper"'
        lines.append(f'"{name}".data = {{ {data} }}')
    (OUT / "abacus/scan.toml").write_text("\n".join(lines))
    result = urfeld.run_scan(OUT / "abacus/scan.toml", OUT / "abacus", resume=True)
    yield f"{result['diagnostics']}, {result['warnings']}", result["converged"]
    for verdict in result["verdicts"]:
        print("    ", ", ".join(f"{value}" for value in list(verdict.values())[1:]))


if __name__ == "__main__":
    sys.exit(run_parts([flagship, abacus], *sys.argv[1:]))
