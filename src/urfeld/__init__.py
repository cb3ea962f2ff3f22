"""Cosmology from halos and galaxies with the effective field theory of large-scale structure.

This file lists the public names. Each is imported on first use, so that `import urfeld` is instant.
"""

from importlib import import_module
from typing import Any

_PUBLIC = {
    "errors": ["InputError"],
    "cosmology.parameters": ["Cosmology"],
    "cosmology.growth": ["growth_factor", "growth_rate"],
    "cosmology.distances": ["comoving_distance", "shell_volume"],
    "cosmology.linear": ["LinearPower", "linear_power"],
    "mesh.grid": ["Grid"],
    "mesh.modes": ["ModeSet"],
    "mesh.field": ["MeshField"],
    "mesh.particles": ["assign", "read_out"],
    "mesh.slabs": ["sharded"],
    "mesh.hosts": ["connect"],
    "mesh.filters": ["deconvolve", "resize", "sharp_k"],
    "inference.priors": ["Normal", "Uniform"],
    "inference.estimate": ["Estimate"],
    "inference.chain": ["Chain"],
    "inference.sampler": ["Sampler"],
    "gravity.lpt": ["lpt_density", "lpt_displacements"],
    "gravity.pm": ["Particles", "Stepping", "pm_density", "pm_particles"],
    "bias.model": ["ForwardModel"],
    "bias.lagrangian": ["lagrangian_operators"],
    "bias.relations": ["convert_bias"],
    "measure.bins": ["Bins"],
    "measure.catalogue": ["Catalogue"],
    "measure.mask": ["Mask"],
    "measure.points": ["PointStream"],
    "measure.power": ["PowerSpectrum", "measure_power"],
    "measure.triangles": ["Bispectrum"],
    "measure.bispectrum": ["measure_bispectrum"],
    "mocks.gaussian": ["gaussian_field", "with_non_gaussianity"],
    "mocks.fof": ["Halos", "find_halos"],
    "mocks.hod": ["HOD", "Galaxies", "populate"],
    "mocks.calibration": ["calibrate_hod", "halo_bias"],
    "mocks.biased": ["Mock", "biased_mock"],
    "spectrum.oneloop": ["OneLoop"],
    "spectrum.emulator": ["Emulator", "build_emulator"],
    "spectrum.models": ["hybrid_power", "multipole_power", "one_loop_power"],
    "spectrum.bispectrum": ["tree_bispectrum"],
    "spectrum.hybrid.emulator": ["HybridEmulator", "hybrid_emulator"],
    "spectrum.hybrid.snapshot": ["BasisSpectra", "measure_basis"],
    "spectrum.hybrid.design": ["Training"],
    "spectrum.hybrid.training": ["train_emulator"],
    "spectrum.data": ["Spectrum", "SpectrumData"],
    "spectrum.cuts": ["Window"],
    "spectrum.synthetic": ["synthetic_data", "with_noise"],
    "spectrum.likelihood": ["SpectrumLikelihood"],
    "spectrum.result": ["SpectrumFit"],
    "spectrum.fit": ["fit_spectrum", "spectrum_likelihood"],
    "field.noise": ["IsotropicNoise", "NoiseOperator"],
    "field.likelihood": ["log_likelihood"],
    "field.renormalisation": ["sigma13_squared"],
    "field.options": ["FitOptions"],
    "field.result": ["FieldFit"],
    "field.fit": ["fit_field", "fit_fields"],
    "field.free.options": ["SampleOptions"],
    "field.free.result": ["FieldPosterior", "Reconstruction"],
    "field.free.sample": ["reconstruct_field", "sample_field"],
    "io.catalogues": ["open_catalogue", "read_catalogue"],
    "io.meshes": ["read_mask", "read_mesh"],
    "io.spectra": ["SpectrumFile", "read_covariance", "read_spectrum"],
    "io.bispectra": ["read_bispectrum"],
    "io.boltzmann": ["read_linear_power"],
    "io.describe": ["describe"],
    "io.results": ["read_result"],
    "app.field_run": ["run_field"],
    "app.fit_run": ["run_fit"],
    "app.measure_run": ["InputFile", "MeasureOptions", "run_measure"],
    "app.mock_run": ["run_mock"],
    "app.sample_run": ["run_sample"],
    "app.scan.config": ["example_config"],
    "app.scan.run": ["run_scan"],
    "app.theory_run": ["run_theory"],
    "app.train_run": ["run_train"],
}
_HOME = {name: module for module, names in _PUBLIC.items() for name in names}
__all__ = sorted(_HOME)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("urfeld")
    if name not in _HOME:
        raise AttributeError(f"module 'urfeld' has no attribute '{name}'")
    return getattr(import_module(f"urfeld.{_HOME[name]}"), name)


def __dir__() -> list[str]:
    return __all__
