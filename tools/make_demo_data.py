"""Cut the bundled demo data from the full COLA simulation: python tools/make_demo_data.py COLA_FOLDER"""

import sys
from pathlib import Path

import h5py
import numpy as np

import urfeld

source, target = Path(sys.argv[1]), Path(__file__).parents[1] / "src/urfeld/app/data"
linear = np.load(source / "linear_field.npy")
np.save(target / "linear_field.npy", urfeld.resize(linear, urfeld.Grid(1000.0, len(linear)), 64))
halos = np.load(source / "halos_z0.npy")
with h5py.File(target / "halos.h5", "w") as file:
    for name in ("x", "y", "z", "mass"):
        column = halos[name] if name == "mass" else np.round(halos[name] * 64) / 64 % 1000
        file.create_dataset(name, data=column, compression="gzip", shuffle=True, chunks=column.shape)
