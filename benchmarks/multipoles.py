"""One-loop multipoles of a new linear spectrum, beside PBJ and velocileptors: python benchmarks/multipoles.py SHARED

PBJ pins old versions of CAMB and FAST-PT, so give it an environment of its own: pip install . pbjcosmo velocileptors
"""

import statistics
import sys
import time
from pathlib import Path

import numpy as np
from pbjcosmo import Theory
from velocileptors.EPT.ept_fullresum_fftw import REPT

import urfeld

FLAGSHIP, RATE = urfeld.Cosmology.preset("pezzotta2024"), 0.861904
BIAS = {"b1": 1.395, "b2": -0.95, "bG2": -0.15, "bGamma3": 0.31, "c0": 1.0, "c2": 10.0, "c4": -3.0}
NOISE = {"alphaP1": 0.253, "alphaP2": 0.5, "alphaP3": -1.0}


def codes(table, k, stretch):
    """Each takes the linear spectrum at the table's k. All else is prepared once, where a code can."""
    ours, pbj = urfeld.OneLoop(table, k, FLAGSHIP), Theory()
    cosmology = {"h": 0.67, "Obh2": FLAGSHIP.omega_b, "Och2": FLAGSHIP.omega_c, "ns": 0.97, "Mnu": 0.0, "Tcmb": 2.7255}
    theirs = {"bG3" if name == "bGamma3" else name: value for name, value in BIAS.items()}
    theirs |= {"aP": 0.253, "e0k2": 0.5, "e2k2": -1.0, "Psn": 500.0}
    distortion = {"do_AP": True, "AP_as_nuisance": True, "alpha_par": stretch[0], "alpha_perp": stretch[1]}

    on_its_grid = urfeld.LinearPower(table, LINEAR[-1])(pbj.kL)

    def by_pbj(power):
        pbj._Pgg_kmu_terms(on_its_grid * (power[0] / LINEAR[-1, 0]), cosmology, do_AP=True)
        return pbj.P_kmu_z(0.9, False, k, f=RATE, cosmo=cosmology, **theirs, **distortion if stretch != (1, 1) else {})

    def by_rept(power):
        smooth = np.interp(table, *smoothing) * power
        model = REPT(table, power, pnw=smooth, kmin=k[0], kmax=k[-1], nk=len(k), cutoff=10, N=2000, threads=2)
        parameters = [1.395, -0.75, -0.15, 0.39, -2.0, -17.23807, 4.45727, 0.0, 306.49004, -500.0, 0.0]
        return model.compute_redshift_space_power_multipoles(parameters, RATE, apar=stretch[0], aperp=stretch[1])

    inside = table[(table > 1e-4) & (table < 10)]
    terms = urfeld.OneLoop(table, inside, FLAGSHIP).terms(LINEAR[-1])
    smoothing = inside, terms["no_wiggle"] / terms["linear"]
    return {
        "urfeld": lambda power: urfeld.multipole_power(ours.multipoles(power, RATE, *stretch), k, BIAS | NOISE, 0.002),
        "PBJ": by_pbj,
        "REPT": by_rept,
    }


if __name__ == "__main__":
    LINEAR, reference = (
        np.loadtxt(Path(sys.argv[1]) / f"reference/{n}.txt").T for n in ("linear_camb", "multipoles_z0.9")
    )
    for k, stretch in (
        (reference[0], (1, 1)),
        (reference[0], (1.02, 0.99)),
        (np.linspace(0.01, 0.3, 30), (1.02, 0.99)),
    ):
        functions, times = codes(LINEAR[0], k, stretch), {}
        for turn in range(5):
            for name, function in functions.items():
                for call in range({"urfeld": 100, "PBJ": 5, "REPT": 1}[name]):
                    power, start = LINEAR[-1] * (1 + 1e-9 * (call + turn)), time.perf_counter()
                    function(power)
                    times.setdefault(name, []).append(time.perf_counter() - start)
        medians = {name: statistics.median(values) for name, values in times.items()}
        found = (f"{name} {1e3 * t:.2f} ms ({t / medians['urfeld']:.0f}x)" for name, t in medians.items())
        print(f"{len(k)} k, stretches {stretch}:", ", ".join(found), flush=True)
        if stretch == (1, 1):
            for name in ("urfeld", "PBJ"):
                error = np.max(abs(functions[name](LINEAR[-1]) - reference[1:4]) / reference[1])
                print(f"  {name} is within {error:.1e} of P0 of PBJ's converged multipoles")
