"""alpha from N-body halos against independent values: python validation/nbody.py SHARED

SHARED holds data/cola and data/fields. The expected values come from a separate implementation with its own
grids, a profile likelihood and a variance to k^2. Exits with 1 if any check fails.
"""

import sys
from dataclasses import replace
from pathlib import Path

import urfeld
from urfeld import ForwardModel

cola = Path(sys.argv[1]) / "data/cola"
gadget = Path(sys.argv[1]) / "data/fields/ms_gadget_403"
cosmology, options = urfeld.Cosmology.preset("schmidt2019"), urfeld.FitOptions(bootstrap=0)
initial = urfeld.read_mesh(cola / "linear_field.npy", 1000.0)
COLA = {z: (urfeld.read_catalogue(cola / f"halos_z{z}.npy", 1000.0), initial, cosmology, z) for z in (0, 1)}
GADGET = (
    urfeld.read_catalogue(next(gadget.glob("fof_*")), 500.0, length_unit="box"),
    urfeld.read_mesh(gadget / "IC_LinearMesh_z0_Ng64", 500.0),
    urfeld.Cosmology(h=0.6774, Omega_m=0.307494, Omega_b=0.04861, n_s=0.9667, sigma8=0.8159),
    0.6,
)
SECOND_ORDER = ForwardModel(lpt_order=2, bias_order=2)
ROWS = [
    ("paper, 0.1, k_max 0.05", ForwardModel.schmidt2019(), COLA[0], 1.12, 0.06),
    ("paper, 0.1", ForwardModel.schmidt2019(k_max=0.1), COLA[0], 1.082, 0.010),
    ("second order, 0.14", SECOND_ORDER, COLA[0], 1.042, 0.006),
    ("second order, 0.14", SECOND_ORDER, COLA[1], 1.006, 0.011),
    ("default, 0.1", ForwardModel(0.1), COLA[0], 1.022, 0.012),
    ("default, 0.1", ForwardModel(0.1), COLA[1], 1.020, 0.025),
    ("default, 0.14", ForwardModel(), COLA[0], 1.007, 0.006),
    ("default, 0.14", ForwardModel(), COLA[1], 0.996, 0.011),
    ("default, 0.2", ForwardModel(0.2), COLA[0], 1.003, 0.002),
    ("default, 0.2", ForwardModel(0.2), COLA[1], 1.003, 0.005),
    ("default, 0.14, MP-Gadget", ForwardModel(), GADGET, 1.005, 0.032),
]
passed = []


def fit(model, tracers, initial, cosmology, redshift, **more):
    return urfeld.fit_field(tracers, initial, cosmology, redshift=redshift, model=model, options=options, **more)


def report(text, good):
    passed.append(good)
    print(f"{text}  {'ok' if good else 'FAILED'}", flush=True)


for z, run in COLA.items():
    found = fit(ForwardModel(gravity="pm"), *run)
    report(
        f"particle-mesh, 0.14, z = {z}  alpha = {found.alpha.mean:.4f} +- {found.alpha.sigma:.4f}",
        found.converged and abs(found.alpha.mean - 1) < 2 * found.alpha.sigma,
    )

for label, model, run, expected, error in ROWS:
    found, grids = fit(model, *run), model.grids(run[0].box)
    doubled = fit(replace(model, particles=2 * grids.particles.n, mesh=2 * grids.mesh.n), *run)
    moved = (doubled.alpha.mean - found.alpha.mean) / found.alpha.sigma
    report(
        f"{label:26} z = {run[3]:<3}  alpha = {found.alpha.mean:.4f} +- {found.alpha.sigma:.4f}  "
        f"expected {expected:.3f} +- {error:.3f}  doubled grids: {moved:+.3f} sigma",
        found.converged and abs(found.alpha.mean - expected) < error and abs(moved) < 0.1,
    )

for z, (tracers, *_) in COLA.items():
    for factor in (0.8, 1.0, 1.25):
        found = fit(ForwardModel(), tracers, replace(initial, values=factor * initial.values), cosmology, z)
        report(
            f"initial field x {factor:<4}  z = {z}  alpha x factor = {found.alpha.mean * factor:.4f}  "
            f"sigma8 = {found.sigma8.mean:.4f} +- {found.sigma8.sigma:.4f}",
            abs(found.alpha.mean * factor - 1) < 0.02 and abs(found.sigma8.mean / 0.85 - 1) < 0.02,
        )
    found = fit(ForwardModel(lpt_order=4, bias_order=4), *COLA[z])
    report(f"fourth order, 0.14  z = {z}  {found!r}".replace(found.name, "cola"), abs(found.alpha.mean - 1) < 0.02)
sys.exit(0 if all(passed) else 1)
