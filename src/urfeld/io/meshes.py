"""Fields on a grid from npy, HDF5 and bigfile."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from urfeld.errors import InputError
from urfeld.io.bigfile import read_block
from urfeld.io.files import format_of, hdf5_datasets, open_npy, reading
from urfeld.machine import require_memory
from urfeld.mesh.field import MeshField
from urfeld.mesh.fourier import field_from_half_complex


def _read_hdf5(path: Path, dataset: str | None) -> tuple[np.ndarray, dict[str, Any]]:
    import h5py

    with h5py.File(path, "r") as file:
        cubes = {name: item for name, item in hdf5_datasets(file, dataset).items() if item.ndim == 3}
        if len(cubes) != 1:
            advice = f"Choose one of {', '.join(cubes)} with `dataset`." if cubes else "Store the field as (n, n, n)."
            raise InputError(f"it has {len(cubes)} three-dimensional datasets. {advice}")
        (cube,) = cubes.values()
        require_memory(cube.nbytes, "this mesh", "Supply it on a coarser grid, or as npy, which is read in parts.")
        return cube[...], {**file.attrs, **cube.attrs}


def _stated_window(attributes: dict[str, Any]) -> str | None:
    """The window that nbodykit says it left in a mesh."""
    window = attributes.get("MeshSource_window", attributes.get("MeshSource_resampler"))
    if window is None or np.all(attributes.get("MeshSource_compensated", False)):
        return None
    return "ngp" if window in ("nearest", "nnb") else window


def read_mesh(
    path: str | Path,
    box: float,
    *,
    dataset: str | None = None,
    window: str | None = None,
    axes: str = "xyz",
    shift: tuple[float, float, float] = (0.0, 0.0, 0.0),
) -> MeshField:
    """A density on a grid in a box of side `box` [Mpc/h]. An npy file is mapped, not loaded.

    `dataset` picks an HDF5 dataset or a bigfile block. `window` is the assignment window still in the values
    ("none" for none); it defaults to what the file says. `axes` is the order of the array's axes, and `shift`
    the position of its first element in Mpc/h.
    """
    path = Path(path)
    attributes: dict[str, Any] = {}
    with reading(path):
        if path.is_dir():
            values, attributes = read_block(path, dataset)
            n = len(values)
            if values.dtype.kind == "c" and values.shape == (n, n, n // 2 + 1):
                require_memory(3 * values.nbytes, "this mesh", "Supply it on a coarser grid.")
                values = field_from_half_complex(values)
        elif (kind := format_of(path)) == "text":
            raise InputError("it is not a mesh in a known format. Give an npy file, an HDF5 file or a bigfile folder.")
        else:
            values, attributes = _read_hdf5(path, dataset) if kind == "hdf5" else (open_npy(path), {})
        stated = np.ravel(attributes.get("BoxSize", []))
        for side in stated.tolist() if stated.dtype.kind in "fiu" else []:
            if not any(math.isclose(side, box * unit, rel_tol=1e-4) for unit in (1, 1000)):
                raise InputError(
                    f"its BoxSize is {side:g}, but the box was given as {box:g} Mpc/h. Correct the box size."
                )
    window = window or _stated_window(attributes)
    return MeshField(values, box, None if window == "none" else window, axes, shift, str(path))
