"""The config of `urfeld fit`."""

import math
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field, StrictBool, StrictInt, StrictStr

from urfeld.app.config import CosmologySection, File, Number, PriorTable, Section
from urfeld.cosmology.distances import shell_volume
from urfeld.errors import InputError, require_choice, require_positive
from urfeld.io.spectra import read_covariance, read_spectrum
from urfeld.measure.bins import Bins
from urfeld.spectrum.data import Spectrum, SpectrumData
from urfeld.spectrum.eulerian import SPECTRA


class SpectrumSection(Section):
    file: File | None = None
    columns: dict[str, StrictInt | StrictStr | Literal[False]] = Field(default_factory=dict)
    nbar: Number | None = None
    shot_noise: str | None = None


class EvenEdges(Section):
    start: Number
    step: Number


class Shell(Section):
    area: Number
    redshifts: tuple[Number, Number]


class DataSection(SpectrumSection):
    file: File
    spectrum: str = "gg"
    gm: SpectrumSection | None = None
    mm: SpectrumSection | None = None
    redshift: Number
    box: Number | None = None
    k_min: Number = 0.0
    k_max: Number
    bin_edges: EvenEdges | list[Number] | None = None
    bin_unit: str = "fundamental"
    bin_closed: str = "lower"
    bin_average: StrictBool = True
    covariance: File | None = None
    mocks: StrictInt | None = None
    mock_correction: str = "sellentin-heavens"
    volume: Number | None = None
    shell: Shell | None = None

    def sections(self) -> dict[str, SpectrumSection]:
        """The spectrum of [data] itself, then those of its sub-tables."""
        require_choice("data.spectrum", self.spectrum, SPECTRA)
        others = {name: section for name, section in (("gm", self.gm), ("mm", self.mm)) if section}
        if self.spectrum in others:
            raise InputError(f"[data] and [data.{self.spectrum}] both hold P_{self.spectrum}. Remove one of them.")
        return {self.spectrum: self} | others

    def files(self) -> dict[str, Path | None]:
        return {name: section.file or self.file for name, section in self.sections().items()} | {
            "covariance": self.covariance
        }

    def bins(self, table: dict[str, np.ndarray]) -> Bins | None:
        edges, listed = self.bin_edges, [table[name] for name in ("k_low", "k_high") if name in table]
        if edges is None and not listed:
            return None
        if self.box is None:
            raise InputError("data.box is missing. The bins' edges need it, to count their modes.")
        if edges is None and len(listed) == 2:
            return Bins(self.box, listed[0], listed[1], self.bin_closed)
        if edges is None or listed:
            raise InputError("give the bins either as data.bin_edges, or as both of the columns k_low and k_high.")
        require_positive("data.box", self.box)
        units = {"fundamental": 2 * math.pi / self.box, "h/Mpc": 1.0}
        require_choice("data.bin_unit", self.bin_unit, units)
        values = edges.start + edges.step * np.arange(len(table["k"]) + 1) if isinstance(edges, EvenEdges) else edges
        scaled = units[self.bin_unit] * np.array(values)
        return Bins(self.box, scaled[:-1], scaled[1:], self.bin_closed)


class ModelSection(Section):
    name: str = "eulerian"
    wiggles: str = "gaussian"
    theory_error: Number = 0.0


class SamplerSection(Section):
    name: str | None = None
    ess: Number | None = None
    seed: StrictInt | None = None
    max_calls: StrictInt | None = None


class FitConfig(Section):
    cosmology: CosmologySection
    data: DataSection
    model: ModelSection = ModelSection()
    sampler: SamplerSection = SamplerSection()
    parameters: dict[str, Number | StrictStr | PriorTable] = Field(default_factory=dict)

    def read_data(self) -> SpectrumData:
        """The files' contents, checked and cut."""
        data, tables, spectra = self.data, {}, {}
        for name, section in data.sections().items():
            file = section.file or data.file
            tables[name] = table = read_spectrum(
                file, {role: at for role, at in section.columns.items() if at is not False}, name
            )
            first = tables[data.spectrum]
            if table["k"].shape != first["k"].shape or not np.allclose(table["k"], first["k"], 1e-4, equal_nan=True):
                raise InputError(f"{file} lists other k than {data.file}. Measure both spectra in the same bins.")
            if table is not first and np.array_equal(table["P"], first["P"], equal_nan=True):
                raise InputError(
                    f"{file}: P_{name} repeats P_{data.spectrum}. Give its own file or columns in [data.{name}]."
                )
            nbar = section.nbar or (data.nbar if name == "gm" and data.spectrum == "gg" else section.nbar)
            spectra[name] = Spectrum(table["P"], nbar=nbar, shot_noise=section.shot_noise, sigma=table.get("sigma"))
        if data.shell and data.volume is not None:
            raise InputError("data has both volume and shell. Keep one of them.")
        volume = (
            shell_volume(self.cosmology.build(), data.shell.area, *data.shell.redshifts) if data.shell else data.volume
        )
        covariance = data.covariance and read_covariance(data.covariance)
        same = {"redshift", "box", "k_min", "k_max", "bin_average", "mocks", "mock_correction"}
        try:
            return SpectrumData(
                k=first["k"],
                spectra=spectra,
                bins=data.bins(first),
                covariance=covariance,
                volume=volume,
                theory_error=self.model.theory_error,
                **data.model_dump(include=same),
            ).used()
        except InputError as error:
            files = dict.fromkeys(str(file) for file in data.files().values() if file)
            raise InputError(f"{', '.join(files)}: {error}") from error
