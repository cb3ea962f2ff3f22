"""The config of `urfeld fit`."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, StrictBool, StrictInt, StrictStr

from urfeld.app.config import (
    STARTED_COSMOLOGY,
    CosmologySection,
    File,
    Multipoles,
    Number,
    PriorTable,
    Section,
    agreed,
    build_prior,
    differ,
    shown,
)
from urfeld.cosmology.distances import shell_volume
from urfeld.errors import InputError, require_choice, require_positive
from urfeld.inference.sampler import Sampler
from urfeld.io.bispectra import bispectrum_facts, read_bispectrum
from urfeld.io.spectra import SpectrumFile, read_covariance, read_matrix, read_spectrum
from urfeld.measure.bins import MOST_FUNDAMENTALS, Bins
from urfeld.spectrum.cuts import MOST_BINS, Window
from urfeld.spectrum.data import Spectrum, SpectrumData
from urfeld.spectrum.hybrid.emulator import hybrid_emulator
from urfeld.spectrum.models import SPECTRA
from urfeld.spectrum.multipoles import NAMES as MULTIPOLES
from urfeld.spectrum.synthetic import synthetic_data, with_noise

_CUTS = {"k_min", "k_max", "bin_average", "mocks", "mock_correction"}


class SpectrumSection(Section):
    file: File | None = shown(None, "that of `urfeld measure` needs only k_max besides", "spectrum/power.txt")
    columns: dict[str, StrictInt | StrictStr | Literal[False]] = Field(default_factory=dict)
    nbar: Number | None = shown(None, "in (h/Mpc)^3, where the file has none", 1e-3)
    shot_noise: str | None = shown(None, "or subtracted, where the file does not say", "included")


class EvenEdges(Section):
    start: Number
    step: Number


class Shell(Section):
    area: Number
    redshifts: tuple[Number, Number]


class SyntheticSection(Section):
    model: str = "eulerian"
    parameters: dict[str, Number | StrictStr] = Field(default_factory=dict)


class WindowSection(Section):
    file: File
    k: File
    multipoles: Multipoles

    def read(self) -> Window:
        return Window(read_matrix(self.file), read_matrix(self.k).ravel(), tuple(f"P{n}" for n in self.multipoles))


class BispectrumSection(Section):
    file: File
    k_max: Number


class DataSection(SpectrumSection):
    synthetic: SyntheticSection | None = None
    noise_seed: StrictInt | Literal[False] | None = None
    spectrum: str = "gg"
    use: Annotated[list[str], Field(min_length=1)] | None = None
    gm: SpectrumSection | None = None
    mm: SpectrumSection | None = None
    multipoles: Multipoles | None = shown(None, "only for a spectrum in redshift space", [0, 2])
    layout: tuple[str, ...] | None = None
    window: WindowSection | None = None
    fiducial: CosmologySection | None = None
    alcock_paczynski: StrictBool | None = None
    bispectrum: BispectrumSection | None = None
    redshift: Number | None = shown(None, "where the file has none", 0.0)
    box: Number | None = shown(None, "in Mpc/h, where the file has none", 1000.0)
    k_min: Number = shown(0.0, "in h/Mpc")
    k_max: Number = shown(..., "in h/Mpc; `urfeld scan` finds how far a model holds", 0.2)
    bin_edges: EvenEdges | list[Number] | None = None
    bin_unit: str = "fundamental"
    bin_closed: str = "lower"
    bin_average: StrictBool = True
    covariance: File | None = shown(None, "a matrix; by default the Gaussian one of the best fit", "covariance.txt")
    mocks: StrictInt | None = shown(None, "how many that matrix comes from", 1000)
    mock_correction: str = "sellentin-heavens"
    volume: Number | None = None
    shell: Shell | None = None
    rescaling: Annotated[Number, Field(ge=0, le=1)] | None = None

    def sections(self) -> dict[str, SpectrumSection]:
        """The spectrum of [data] itself, then those of its sub-tables."""
        require_choice("data.spectrum", self.spectrum, SPECTRA)
        others = {name: section for name, section in (("gm", self.gm), ("mm", self.mm)) if section}
        if self.spectrum in others:
            raise InputError(f"[data] and [data.{self.spectrum}] both hold P_{self.spectrum}. Remove one of them.")
        sections = {self.spectrum: self} | others
        if self.multipoles:
            if others or self.spectrum != "gg":
                raise InputError("data.multipoles are those of the galaxies alone. Remove the other spectra.")
            sections = dict.fromkeys((f"P{order}" for order in sorted(self.multipoles)), self)
        for name in self.use or ():
            require_choice("spectrum in data.use", name, sections)
        return {name: section for name, section in sections.items() if name in (self.use or sections)}

    @property
    def is_noisy(self) -> bool:
        return self.noise_seed is not None and self.noise_seed is not False

    def files(self) -> dict[str, Path | None]:
        files = {name: section.file or self.file for name, section in self.sections().items()}
        if self.window:
            files |= {"window": self.window.file, "window_k": self.window.k}
        return files | {"covariance": self.covariance, "bispectrum": self.bispectrum.file if self.bispectrum else None}

    def bins(self, table: dict[str, np.ndarray], box: float | None) -> Bins | None:
        """From `bin_edges`, or else from the file's columns."""
        edges, listed = self.bin_edges, [table[name] for name in ("k_low", "k_high") if name in table]
        if edges is None and len(listed) < 2:
            if {"k_low", "k_high"} & {role for role, column in self.columns.items() if column is not False}:
                raise InputError("the bins need both of the columns k_low and k_high. Name the other.")
            return None
        if box is None:
            raise InputError("data.box is missing. The bins' edges need it, to count their modes.")
        if edges is None:
            return Bins(box, listed[0], listed[1], self.bin_closed)
        return self.listed_bins(edges, len(table["k"]), box)

    def listed_bins(self, edges: EvenEdges | list[float], count: int, box: float) -> Bins:
        require_positive("data.box", box)
        units = {"fundamental": 2 * math.pi / box, "h/Mpc": 1.0}
        require_choice("data.bin_unit", self.bin_unit, units)
        values = edges.start + edges.step * np.arange(count + 1) if isinstance(edges, EvenEdges) else edges
        scaled = units[self.bin_unit] * np.array(values)
        return Bins(box, scaled[:-1], scaled[1:], self.bin_closed)


class ModelSection(Section):
    name: str = shown("eulerian", "one-loop; or hybrid")
    wiggles: str = "gaussian"
    resummation: str | None = None
    theory_error: Number | None = None
    emulator: File | None = None


class SamplerSection(Section):
    name: str | None = shown(None, "or nautilus, emcee, metropolis", Sampler.name)
    ess: Number | None = shown(None, "the effective size to reach", Sampler.ess)
    seed: StrictInt | None = None
    max_calls: StrictInt | None = None
    projection: StrictBool | None = None


class FitConfig(Section):
    started = (*STARTED_COSMOLOGY, "data.file")
    cosmology: CosmologySection = shown(..., "the fixed values, and the truth for the figure of bias")
    data: DataSection
    model: ModelSection = ModelSection()
    sampler: SamplerSection = SamplerSection()
    parameters: dict[str, Number | StrictStr | PriorTable] = shown(
        {},
        "a prior, a fixed number or a relation; h, omega_c and the biases are free",
        {"h": 0.7, "omega_c": {"uniform": [0.08, 0.16]}, "c0": {"normal": [0.0, 30.0]}, "bGamma3": "coevolution"},
    )

    def files(self) -> dict[str, Path | None]:
        return self.data.files() | {"linear_power": self.cosmology.linear_power, "emulator": self.model.emulator}

    def sampling(self) -> Sampler:
        return Sampler(**self.sampler.model_dump(exclude_none=True, exclude={"projection"}))

    def priors(self) -> dict[str, Any]:
        return {name: build_prior(name, entry) for name, entry in self.parameters.items()}

    def model_options(self, redshift: float) -> dict[str, Any]:
        """The keywords of `fit_spectrum` that choose the model."""
        model = self.model
        emulator = hybrid_emulator(model.emulator) if model.emulator else None
        return {
            "model": model.name,
            "wiggles": model.wiggles,
            "resummation": model.resummation,
            "power": self.cosmology.table_at(redshift),
            "emulator": emulator,
        }

    def read_data(self) -> SpectrumData:
        """The files' contents or the synthetic vector, checked and cut."""
        data, files, sections = self.data, {}, self.data.sections()
        for name, section in sections.items():
            if path := section.file or data.file:
                columns = {role: column for role, column in section.columns.items() if column is not False}
                if data.multipoles:
                    own = {"P": columns[name]} if name in columns else {}
                    columns = {role: column for role, column in columns.items() if role not in MULTIPOLES} | own
                files[name] = read_spectrum(path, columns, name)
        if data.shell and data.volume is not None:
            raise InputError("data has both volume and shell. Keep one of them.")
        shell, covariance = data.shell, data.covariance and read_covariance(data.covariance)
        volume = shell_volume(self.cosmology.build(), shell.area, *shell.redshifts) if shell else data.volume
        if data.rescaling and volume is None:
            raise InputError("data.rescaling leads towards data.volume or data.shell. Add one of them.")
        others: dict[str, Any] = {
            "theory_error": self.model.theory_error,
            "layout": data.layout,
            "window": data.window and data.window.read(),
            "fiducial": data.fiducial and data.fiducial.build(),
            "alcock_paczynski": data.alcock_paczynski is not False,
            "bispectrum": data.bispectrum and read_bispectrum(data.bispectrum.file),
            "bispectrum_k_max": data.bispectrum and data.bispectrum.k_max,
        }
        try:
            found = _combined(data, files) if len(files) == len(sections) else _blank(data)
            found = replace(found, covariance=covariance, volume=volume, **others).used()
            if data.bispectrum:
                _require_same_sample(bispectrum_facts(data.bispectrum.file), found)
        except InputError as error:
            names = dict.fromkeys(str(file) for file in data.files().values() if file)
            raise InputError(f"{', '.join(names) or 'data'}: {error}") from error
        if found.box and volume and data.rescaling is not None:
            found = replace(found, volume=found.box**3 / (1 + data.rescaling * (found.eta - 1)))
        if made := data.synthetic:
            options: dict[str, Any] = self.model_options(found.redshift) | {"model": made.model}
            found = synthetic_data(found, self.cosmology.build(), made.parameters, **options)
        return with_noise(found, data.noise_seed or 0) if data.is_noisy else found


def _combined(data: DataSection, files: dict[str, SpectrumFile]) -> SpectrumData:
    """What the config leaves out comes from the files, and what both give must agree."""
    (leader, first), *_ = files.items()
    box, redshift, spectra = data.box, data.redshift, {}  # type: ignore[var-annotated]
    for (name, file), section in zip(files.items(), data.sections().values(), strict=True):
        k, power = file.table["k"], file.table["P"]
        if file.line_of_sight and not data.multipoles:
            raise InputError("it has a line of sight, so it is in redshift space. Set data.multipoles, such as [0, 2].")
        if k.shape != first.table["k"].shape or not np.allclose(k, first.table["k"], 1e-4, equal_nan=True):
            raise InputError(f"P_{name} is at other k than P_{leader}. Measure both in the same bins.")
        if file is not first and np.array_equal(power, first.table["P"], equal_nan=True):
            raise InputError(f"P_{name} repeats P_{leader}. Give its own file or columns in [data.{name}].")
        box, redshift = agreed("the box", box, file.box, 1e-4), agreed("the redshift", redshift, file.redshift, 0.01)
        nbar = agreed(f"nbar of P_{name}", section.nbar, file.nbar, 0.02)
        if name == "gm" and "gg" in spectra and section.nbar is None:
            nbar = spectra["gg"].nbar
        is_neglected = name == "mm" and section.shot_noise == "neglected"
        noise = "neglected" if is_neglected else agreed(f"shot_noise of P_{name}", section.shot_noise, file.shot_noise)
        spectra[name] = Spectrum(power, nbar=nbar, shot_noise=noise, sigma=file.table.get("sigma"))
    if redshift is None:
        raise InputError("data.redshift is missing, and the file does not state it. Add it.")
    bins, cuts = data.bins(first.table, box), data.model_dump(include=_CUTS)
    return SpectrumData(
        k=first.table["k"], empty=first.empty, spectra=spectra, redshift=redshift, box=box, bins=bins, **cuts
    )


def _require_same_sample(facts: dict[str, Any], found: SpectrumData) -> None:
    """`facts` are what the bispectrum's header states."""
    for what, of_power, stated, tolerance in (
        ("redshift", found.redshift, facts.get("redshift"), 0.01),
        ("nbar", found.spectra["gg"].nbar, facts.get("nbar", [None])[0], 0.02),
        ("line of sight", "none", facts.get("line_of_sight"), 0.0),
    ):
        if differ(what, of_power, stated, tolerance):
            raise InputError(
                f"the bispectrum is not that of P_gg's sample in real space: its {what} is {stated!r}, not "
                f"{of_power!r}. Measure both in one run."
            )


def _blank(data: DataSection) -> SpectrumData:
    """The bins of a synthetic vector that has no file. By default they are centred on the fundamental's multiples."""
    if not data.synthetic:
        raise InputError("data.file is missing. Add it, or a table [data.synthetic].")
    if data.box is None or data.redshift is None:
        raise InputError("a synthetic vector needs data.box and data.redshift. Add them.")
    edges = data.bin_edges
    bins = data.listed_bins(edges, MOST_BINS, data.box) if edges else Bins.even(data.box, MOST_FUNDAMENTALS)
    bins = bins.subset(bins.low <= max(data.k_max, bins.low[0]))
    spectra = {}
    for name, section in data.sections().items():
        nbar = data.nbar if name == "gm" else section.nbar
        spectra[name] = Spectrum(
            np.ones(len(bins.low)), nbar=nbar, shot_noise="included" if nbar or name != "mm" else "neglected"
        )
    cuts = data.model_dump(include=_CUTS)
    return SpectrumData(
        k=bins.mean_k, empty=bins.modes == 0, spectra=spectra, redshift=data.redshift, box=data.box, bins=bins, **cuts
    )
