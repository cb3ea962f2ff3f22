"""`urfeld measure`: from a catalogue or a mesh to stored spectra."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from urfeld.app.config import agreed
from urfeld.app.output import REPORT, claimed, is_finished_table, origin_notes, require_free, write_files
from urfeld.errors import InputError, require_choice, require_positive
from urfeld.io.catalogues import open_catalogue
from urfeld.io.describe import holds_a_mesh
from urfeld.io.meshes import read_mesh
from urfeld.io.results import versions
from urfeld.io.writers import bispectrum_text, power_text, sample_facts
from urfeld.measure.bispectrum import Bispectrum, bispectrum_of, triangle_bins
from urfeld.measure.density import Source, as_source, density_of, require_room
from urfeld.measure.isotropy import apparent_line_of_sight
from urfeld.measure.points import PointStream
from urfeld.measure.power import PowerSpectrum, bins_on, power_of
from urfeld.mesh.grid import Grid
from urfeld.mesh.windows import support_of
from urfeld.progress import Track, silent
from urfeld.store.cache import content_hash

POWER, BISPECTRUM = "power.txt", "bispectrum.txt"
_USUAL_MESH, _MOST_BINS = 256, 100_000
_LARGEST_BOX = 20_000  # Mpc/h


@dataclass(frozen=True)
class InputFile:
    """A catalogue with the options of `read_catalogue`, or a mesh with the assignment `window` that is still in it."""

    path: str | Path
    length_unit: str | None = None
    columns: dict[str, str | int] = field(default_factory=dict)
    dataset: str | None = None
    log_mass: tuple[float, float] | None = None
    subhalos: bool = False
    window: str | None = None


@dataclass(frozen=True, kw_only=True)
class MeasureOptions:
    """The options of `urfeld measure`, under the same names."""

    box: float | None = None
    mesh: int | None = None
    window: str = "pcs"
    interlace: bool = True
    edges: tuple[float, ...] | None = None
    k_step: float | None = None
    subtract_shot_noise: bool = False
    line_of_sight: str | None = None
    redshift_space: bool = False
    redshift: float | None = None
    Omega_m: float | None = None
    h: float | None = None
    bispectrum: float | None = None
    bispectrum_step: float | None = None

    def edges_on(self, grid: Grid) -> Any:
        if self.k_step is None:
            return self.edges
        require_positive("k_step", self.k_step)
        if self.edges or not 1 <= grid.k_nyquist / self.k_step <= _MOST_BINS:
            raise InputError(
                f"k_step must leave 1 to {_MOST_BINS:,} bins below the Nyquist frequency, with no edges beside it."
            )
        return self.k_step * np.arange(int(grid.k_nyquist / self.k_step) + 1)


@dataclass(frozen=True, eq=False)
class Measurement:
    power: PowerSpectrum
    bispectrum: Bispectrum | None
    grid: Grid
    redshift: float | None
    notes: list[str]


def _opened(given: InputFile, box: float | None, options: MeasureOptions) -> tuple[Source, list[Path], list[str]]:
    """The source, its files, and what the user should know of them."""
    path = Path(given.path)
    if holds_a_mesh(path, given.dataset):
        if given.log_mass or given.columns or given.length_unit or options.redshift_space:
            raise InputError(
                f"{path} is a mesh, which has no columns, units, masses or velocities. Drop those options."
            )
        mesh = read_mesh(path, box, dataset=given.dataset, window=given.window)
        redshift = agreed(f"the redshift of {path}", options.redshift, mesh.redshift, 0.01)
        return replace(mesh, redshift=redshift), [path], []
    if given.window:
        raise InputError(f"{path} is a catalogue, which holds no window. Drop the mesh's window.")
    reader = {key: getattr(given, key) for key in ("length_unit", "columns", "dataset")}
    file = open_catalogue(path, box, h=options.h, redshift=options.redshift, **reader)
    stream, notes = file.stream(subhalos=given.subhalos, velocities=options.redshift_space), list(file.layout.notes)
    if "parent" in file.columns and not given.subhalos and next(file.rows(), (None, None))[1] is not None:
        notes.append(f"its subhalos, by the column {file.columns['parent']}, are left out.")
    if "weight" in file.columns:
        notes.append(f"its points are weighted by the column {file.columns['weight']}.")
    stream = stream.in_mass_bin(*given.log_mass) if given.log_mass else stream
    return stream, file.layout.files, [f"{path.name}: {note}" for note in notes]


def _redshift_of(sources: list[Source], options: MeasureOptions) -> float | None:
    stated = [source.redshift for source in sources if source.redshift is not None]
    return stated[0] if stated else options.redshift


def _measure(sources: list[Source], options: MeasureOptions, notes: list[str], track: Track) -> Measurement:
    if options.box is None and sources[0].box > _LARGEST_BOX:
        raise InputError(
            f"{sources[0].name} states a box of {sources[0].box:g}, which may be in kpc/h. Give the box in Mpc/h, and "
            "for a catalogue the length unit."
        )
    cells = [source.grid.n for source in sources if not isinstance(source, PointStream)]
    grid = Grid(sources[0].box, min(cells, default=_USUAL_MESH) if options.mesh is None else options.mesh)
    sources, axis = [as_source(source, grid) for source in sources], options.line_of_sight
    if options.bispectrum is not None and len(sources) > 1:
        raise InputError("the bispectrum is that of one catalogue. Drop --cross or --bispectrum.")
    require_room(sources * (1 if options.bispectrum is None else 2), grid, options.interlace)
    bins = bins_on(grid, options.edges_on(grid))
    triangles = None if options.bispectrum is None else triangle_bins(grid, options.bispectrum, options.bispectrum_step)

    def prepared(source: Source) -> Source:
        if not isinstance(source, PointStream):
            return source
        return source.in_redshift_space(axis or "z", options.Omega_m) if options.redshift_space else source.checked()

    sources = [prepared(source) for source in track(sources, "Reading")]
    densities = [density_of(source, grid, options.window, options.interlace) for source in track(sources, "Assigning")]
    axis = axis or ("z" if options.redshift_space else None)
    if axis is None and (axis := apparent_line_of_sight(densities[0], grid)):  # or a fit would take it for real space
        notes = [
            *notes,
            f"The clustering is stronger along {axis}, as in redshift space, so that is the line of sight.",
        ]
    power, subtract = power_of(densities, grid.n, bins, axis, options.subtract_shot_noise), options.subtract_shot_noise
    bispectrum = None
    if triangles:
        bispectrum = bispectrum_of(
            sources[0], densities[0], grid, options.window, options.interlace, triangles, subtract
        )
    return Measurement(power, bispectrum, grid, _redshift_of(sources, options), notes)


def run_measure(
    file: str | Path | InputFile,
    out: str | Path,
    options: MeasureOptions = MeasureOptions(),
    *,
    cross: str | Path | InputFile | None = None,
    overwrite: bool = False,
    resume: bool = False,
    track: Track = silent,
) -> Measurement | None:
    """Measure a file, or two, and write `power.txt`, `report.html` and, if it is asked for, `bispectrum.txt` to `out`.

    With `resume`, a finished run of the same options and files is left as it is, and None is returned.
    """
    out, given = Path(out), [each if isinstance(each, InputFile) else InputFile(each) for each in (file, cross) if each]
    with claimed(out):
        return _measure_into(out, given, options, overwrite, resume, track)


def _measure_into(
    out: Path, given: list[InputFile], options: MeasureOptions, overwrite: bool, resume: bool, track: Track
) -> Measurement | None:
    require_free(out, overwrite or (resume and (out / POWER).exists()), (POWER, BISPECTRUM, REPORT))
    support_of(options.window)
    require_positive("1 + redshift", 1 + (options.redshift or 0))
    if options.line_of_sight is not None:
        require_choice("line of sight", options.line_of_sight, "xyz")
    if options.bispectrum_step is not None and options.bispectrum is None:
        raise InputError("--bispectrum-step needs --bispectrum K_MAX. Add it.")
    sources: list[Source] = []
    files: list[Path] = []
    notes: list[str] = []
    for each in given:
        shared = replace(options, redshift=_redshift_of(sources, options))
        source, own_files, own_notes = _opened(each, sources[0].box if sources else options.box, shared)
        sources, files, notes = [*sources, source], [*files, *own_files], [*notes, *own_notes]

    def record() -> dict[str, Any]:
        inputs = [asdict(each) | {"path": str(Path(each.path).absolute())} for each in given]
        return {
            "settings": asdict(options) | {"files": inputs},
            "inputs": {str(path.absolute()): content_hash(path) for path in files},
        }

    if resume and not overwrite and (out / POWER).exists() and is_finished_table(out / POWER, record()):
        return None
    found = _measure(sources, options, notes, track)
    from urfeld.app.measure_report import measure_report  # Matplotlib is slow to import

    origin = record() | {"versions": versions("numba")}
    method = f"The mesh has {found.grid.n}^3 cells; points are assigned by {options.window.upper()}"
    lines = [method + ", interlaced." * options.interlace + "." * (not options.interlace), *origin_notes(origin)]
    written = {REPORT: measure_report(found, [Path(each.path).name for each in given], lines[0], origin)}
    if found.bispectrum:
        written[BISPECTRUM] = bispectrum_text(found.bispectrum, sample_facts(found.power, found.redshift), lines)
    written[POWER] = power_text(found.power, found.redshift, lines)
    write_files(out, written, overwrite, [out / BISPECTRUM])  # an earlier one would pass for this run's
    return found
