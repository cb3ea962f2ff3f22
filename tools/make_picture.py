"""Draw the README's picture from the bundled demo data: python tools/make_picture.py"""

import io
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

import urfeld
from urfeld.app.drawing import BLUE, ORANGE
from urfeld.mesh.spectra import field_from_values

ROOT = Path(__file__).parents[1]
DATA, BOX, PIXELS = ROOT / "src/urfeld/app/data", 1000.0, 192

cosmology, halos = urfeld.Cosmology.preset("schmidt2019"), urfeld.read_catalogue(DATA / "halos.h5", BOX)
fit = urfeld.fit_field(halos, urfeld.read_mesh(DATA / "linear_field.npy", BOX), cosmology, redshift=0.0)
observed, predicted = (field_from_values(each, fit.model.modes(BOX), PIXELS)[0] for each in (fit.data, fit.prediction))

figure = Figure(figsize=(10, 3.45), layout="constrained")
*maps, curve = figure.subplots(1, 3, width_ratios=(1, 1, 1.15))
titles = f"{len(halos):,} halos, k < {fit.model.k_limit:g} h/Mpc", "The model, from the initial field"
limit = 3.5 * observed.std()
for axes, plane, title in zip(maps, (observed, predicted), titles, strict=True):
    axes.imshow(plane, cmap="RdBu_r", vmin=-limit, vmax=limit, origin="lower", extent=(0, BOX, 0, BOX))
    axes.set(title=title, xlabel="Mpc/h", xticks=np.linspace(0, BOX, 3), yticks=[])

curve.fill_between(fit.posterior.values * fit.sigma8.mean / fit.alpha.mean, fit.posterior.density, color=BLUE)
curve.axvline(cosmology.sigma8, color=ORANGE, label="the simulation's")
curve.set(title=rf"$\sigma_8$ = {fit.sigma8.mean:.3f} ± {fit.sigma8.sigma:.3f}", xlabel=r"$\sigma_8$", yticks=[])
curve.set(xlim=(0.8, 0.9), ylim=(0, None))
curve.legend(loc="upper left", frameon=False, handlelength=1)

drawn = io.BytesIO()
figure.savefig(drawn, dpi=90)
Image.open(drawn).convert("RGB").quantize(96).save(ROOT / "docs/demo.png", optimize=True)
print(fit)
