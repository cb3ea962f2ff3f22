"""Fields on a grid from npy, npz, HDF5 and bigfile."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from urfeld.errors import InputError
from urfeld.io.containers import Container, open_container
from urfeld.io.files import GIVE_BOX, format_of, reading, within
from urfeld.io.finders import stated_by
from urfeld.machine import require_memory
from urfeld.measure.mask import Mask
from urfeld.mesh.field import MeshField
from urfeld.mesh.spectra import field_from_half_complex


def cubes_in(container: Container, dataset: str | None) -> dict[str, Any]:
    """The arrays of three dimensions that are not one small matrix for each row; or a bigfile's "Field" alone."""
    cubes = {name: array for name, array in within(container.arrays, dataset).items() if len(array.shape) == 3}
    cubes = {name: array for name, array in cubes.items() if array.shape[0] == array.shape[1] or array.shape[1] > 8}
    return {"Field": cubes["Field"]} if "Field" in cubes else cubes


def _values(container: Container, kind: str, dataset: str | None) -> tuple[np.ndarray, dict[str, Any]]:
    """The one mesh, and the attributes that apply to it."""
    arrays = cubes_in(container, dataset)
    if not arrays and kind in ("npy", "bigfile"):  # a flat block is a cube, and npy has nothing else to offer
        arrays = within(container.arrays, dataset)
        arrays = {"Field": arrays["Field"]} if "Field" in arrays else arrays
    if len(arrays) != 1:
        advice = f"Choose one of {', '.join(arrays)} with `dataset`." if arrays else "Store the field as (n, n, n)."
        raise InputError(
            f"it has {len(arrays)} {'blocks' if kind == 'bigfile' else 'three-dimensional datasets'}. {advice}"
        )
    ((name, array),) = arrays.items()
    if kind != "npy":
        size = math.prod(array.shape) * array.dtype.itemsize * (3 if array.dtype.kind == "c" else 1)
        require_memory(size, "this mesh", "Supply it on a coarser grid, or as npy, which is read in parts.")
    values, n = array[...], array.shape[0]
    if kind == "bigfile" and values.ndim == 1:
        values = values.reshape((round(math.cbrt(n)),) * 3)
    elif kind == "bigfile" and values.dtype.kind == "c" and values.shape == (n, n, n // 2 + 1):
        values = field_from_half_complex(values)
    owners = (path.rpartition("/") for path in container.attributes)
    return values, {key: container.attributes[f"{owner}/{key}"] for owner, _, key in owners if owner in ("", name)}


def _stated_window(attributes: dict[str, Any]) -> str | None:
    """The window that nbodykit says it left in a mesh."""
    window = attributes.get("MeshSource_window", attributes.get("MeshSource_resampler"))
    if window is None or np.all(attributes.get("MeshSource_compensated", False)):
        return None
    return "ngp" if window in ("nearest", "nnb") else window


def read_mask(path: str | Path) -> Mask:
    """The one array of three dimensions in an npy, npz or HDF5 file."""
    with reading(path := Path(path)):
        if (kind := format_of(path)) not in ("npy", "npz", "hdf5", "bigfile"):
            raise InputError("it is not a mask in a known format. Give an (n, n, n) array in an npy or HDF5 file.")
        values = _values(open_container(path, kind), kind, None)[0]
    return Mask(values, str(path))


def read_mesh(
    path: str | Path,
    box: float | None = None,
    *,
    dataset: str | None = None,
    window: str | None = None,
    axes: str = "xyz",
    shift: tuple[float, float, float] = (0.0, 0.0, 0.0),
) -> MeshField:
    """A density on a grid in a box of side `box` [Mpc/h], by default the file's. An npy file is mapped, not loaded.

    `dataset` picks an array or a bigfile block. `window` is the assignment window still in the values ("none" for
    none); it defaults to what the file says. `axes` is the order of the array's axes, and `shift` the position of
    its first element in Mpc/h.
    """
    with reading(path := Path(path)):
        if (kind := format_of(path)) not in ("npy", "npz", "hdf5", "bigfile"):
            raise InputError("it is not a mesh in a known format. Give an npy file, an HDF5 file or a bigfile folder.")
        container = open_container(path, kind)
        (values, attributes), facts = _values(container, kind, dataset), stated_by(container, dataset)
        stated = np.ravel(attributes.get("BoxSize", facts["box"] or []))
        sides = stated.tolist() if stated.dtype.kind in "fiu" else []
        if box is None and not sides:
            raise InputError(f"it does not say how large its box is. {GIVE_BOX}")
        box = sides[0] if box is None else box
        for side in sides:
            if not any(math.isclose(side, box * unit, rel_tol=1e-4) for unit in (1, 1000)):
                raise InputError(
                    f"its BoxSize is {side:g}, but the box was given as {box:g} Mpc/h. Correct the box size."
                )
    window = window or _stated_window(attributes)
    return MeshField(values, box, None if window == "none" else window, axes, shift, str(path), facts["redshift"])
