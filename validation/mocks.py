"""Mocks against N-body results, and the closed loops: python validation/mocks.py SHARED [PART ...]

The parts are linear, abacus, convergence and halos; by default all run. It exits 1 if a check fails.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from checks import run_parts

import urfeld
from urfeld import Grid, Stepping
from urfeld.mocks.abundance import watson_density
from urfeld.mocks.snapshot import matter_field, particle_mass

ABACUS, COLA = (urfeld.Cosmology.preset(name) for name in ("abacus_c000", "schmidt2019"))
BANDS, REDSHIFTS = np.linspace(0.05, 0.5, 10), (1.1, 0.5)
# log10 M, and b1 with its error in the COLA run
COLA_BIAS = {
    0: [(13.47, 13.7, 1.309, 0.020), (13.7, 14, 1.592, 0.025), (14, 14.5, 2.172, 0.028), (14.5, 15, 3.449, 0.062)],
    1: [(13.47, 13.7, 3.063, 0.045), (13.7, 14, 3.756, 0.064), (14, 14.5, 5.281, 0.119)],
}


def percent(ratios):
    return " ".join(f"{100 * (ratio - 1):+.1f}" for ratio in ratios)


def linear(shared):
    """A faint field's longest modes grow as D. At full amplitude, a lattice twice as fine gives the same modes."""
    grid, fine, modes = Grid(1000.0, 128), Grid(1000.0, 256), urfeld.ModeSet(1000.0, 0.01)
    field = urfeld.gaussian_field(urfeld.linear_power(COLA), grid)

    def evolved(field, lattice):
        (particles,) = urfeld.pm_particles(field, lattice, COLA, [0.5])
        return urfeld.Catalogue(np.asarray(particles.positions) % grid.box, grid.box).modes(modes, fine)

    odd = (evolved(0.05 * field, grid) - evolved(-0.05 * field, grid)) / 0.1
    expected = urfeld.growth_factor(COLA, 0.5) * urfeld.MeshField(field, grid.box).modes(modes)
    error = abs(odd / expected - 1).max()
    yield f"linear growth below 0.01 h/Mpc: off by at most {error:.3%}", error < 1e-3
    found, expected = evolved(field, grid), evolved(np.asarray(urfeld.resize(field, grid, fine.n)), fine)
    noise = np.linalg.norm(found - expected) / np.linalg.norm(expected)
    yield f"lattice noise at a spacing of {grid.cell:.1f} Mpc/h: {noise:.3%}", round(noise, 3) <= 1e-3


def boosts(grid, stepping, seed=0, pairs=(False, True)):
    """P / P_linear(z = 0) in the bands at each redshift, from a pair of fixed fields."""
    power, found = urfeld.linear_power(ABACUS), []
    mesh = Grid(grid.box, 2 * int(0.3 * grid.box / np.pi + 1))
    for paired in pairs:
        field = urfeld.gaussian_field(power, grid, seed, fixed=True, paired=paired)
        outputs = urfeld.pm_particles(field, grid, ABACUS, REDSHIFTS, stepping)
        meshes = [matter_field(np.asarray(output.positions), grid, mesh.n) for output in outputs]
        meshes.append(urfeld.MeshField(field, grid.box).resized(mesh.n))
        *evolved, initial = (urfeld.measure_power(values, mesh, edges=BANDS).power for values in meshes)
        found.append(np.array(evolved) / initial)
        del outputs
    return np.mean(found, axis=0)


def abacus_boosts(shared):
    """The same from AbacusSummit: one box over its own initial spectrum, and at z = 0.5 also the mean of 13."""
    folder, power = shared / "data/spectra", urfeld.linear_power(ABACUS)
    one_box = [
        urfeld.read_spectrum(folder / f"desc_abacus/power_mat_z{z:.3f}.asdf", spectrum="mm").table for z in REDSHIFTS
    ]
    k, initial = one_box[0]["k"], np.load(folder / "desc_abacus/Pk_ICIC.npy").ravel()

    def in_bands(values):
        return np.histogram(k[: len(values)], BANDS, weights=k[: len(values)] ** 2 * values)[0]

    wide = (k > 0.05) & (k < 1)
    initial *= np.average(power(k[wide]) / initial[wide], weights=k[wide] ** 2)
    boxes = np.mean([np.loadtxt(path)[:, 1] for path in (folder / "abacus_lrg_ext/Pmm").iterdir()], axis=0)
    shot_noise = np.mean(
        np.loadtxt(folder / "abacus_lrg_ext/Pmm/ph006_lrg_ext_matter.txt")[100:160, 1] - one_box[1]["P"][100:160]
    )
    return [
        ("z = 1.1, one box", 0, in_bands(one_box[0]["P"]) / in_bands(initial)),
        ("z = 0.5, one box", 1, in_bands(one_box[1]["P"]) / in_bands(initial)),
        ("z = 0.5, 13 boxes", 1, in_bands(boxes - shot_noise) / in_bands(power(k))),
    ]


def abacus(shared):
    pairs = [boosts(Grid(500.0, 432), Stepping(24, start=9.0, lpt_order=3), seed) for seed in range(3)]
    found, scatter = np.mean(pairs, axis=0), np.std(pairs, axis=0, ddof=1)
    print(f"     the error of the mean of three pairs is up to {np.max(scatter / found) / 3**0.5:.1%}", flush=True)
    for name, index, expected in abacus_boosts(shared):
        ratios = found[index] / expected
        yield f"{name}: {percent(ratios)} %", abs(ratios - 1).max() < 0.01


def convergence(shared):
    """One fixed field in 250 Mpc/h, against a run with more steps, particles and force cells."""
    finest = boosts(Grid(250.0, 256), Stepping(40), pairs=[False])
    for n, factor, steps in (
        (64, 2, 10),
        (96, 2, 10),
        (128, 2, 5),
        (128, 2, 10),
        (128, 2, 20),
        (128, 3, 20),
        (192, 2, 10),
        (192, 2, 20),
    ):
        ratios = boosts(Grid(250.0, n), Stepping(steps, factor), pairs=[False]) / finest
        print(
            f"     spacing {250 / n:.1f} Mpc/h, mesh_factor {factor}, {steps} steps:",
            *(f"z = {z}: {percent(row[[1, 4, 8]])} %" for z, row in zip(REDSHIFTS, ratios, strict=True)),
            flush=True,
        )
    yield from ()


def halos(shared):
    """The settings of the COLA run, with another seed."""
    config = """
    cosmology.preset = "schmidt2019"
    mock = { box = 1000.0, redshifts = [1.0, 0.0] }
    gravity = { particles = 384, steps = 12 }
    galaxies = { nbar = 4e-5 }
    """
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "mock.toml").write_text(config)
        urfeld.run_mock(folder / "mock.toml", folder / "mock")
        for z, bins in COLA_BIAS.items():
            yield from _abundance_and_bias(folder / "mock", z, bins)
            yield from _closed_loops(folder, z)


def _abundance_and_bias(folder, z, bins):
    found, matter = urfeld.read_catalogue(folder / f"halos_z{z}.h5"), urfeld.read_mesh(folder / f"matter_z{z}.h5")
    edges = particle_mass(Grid(1000.0, 384), COLA) * (
        np.array([100, 140, 200, 280, 400, 4000] if z == 0 else [100, 4000]) - 0.5
    )
    counts = np.histogram(found.mass, edges)[0]
    ratios = counts / (1e9 * watson_density(edges, urfeld.linear_power(COLA, z), COLA.Omega_cb))
    yield (
        f"z = {z}: {counts} halos, against Watson {percent(ratios)} %",
        counts.min() >= 1000 and abs(ratios - 1).max() < 0.15,
    )
    bias = urfeld.halo_bias(found, COLA, matter)
    for low, high, expected, error in bins:
        b1 = bias[(found.mass >= 10**low) & (found.mass < 10**high)].mean()
        pull = (b1 - expected) / (error * 2**0.5)
        yield f"z = {z}, log M {low}-{high}: b1 = {b1:.3f} against {expected} ({pull:+.1f} sigma)", abs(pull) < 2.5


def _closed_loops(folder, z):
    for tracers, settings in (("halos", ["model.bias_order=3"]), ("galaxies", [])):  # as `mock` writes for each
        file = f"{tracers}_z{z}.h5"
        result = urfeld.run_field(
            folder / f"mock/field_z{z}.toml", folder / "field", [f'tracers.file="{file}"', *settings], overwrite=True
        )
        sigma8 = result["parameters"]["sigma8"]
        message = "z = {z}, field on the {tracers}: sigma8 = {mean:.4f} +- {sigma:.4f}".format(
            z=z, tracers=tracers, **sigma8
        )
        yield message, result["converged"] and abs(sigma8["mean"] / 0.85 - 1) < 0.02
        options = urfeld.MeasureOptions(mesh=256)
        urfeld.run_measure(folder / "mock" / file, folder / "measure", options, overwrite=True)
        result = urfeld.run_fit(
            folder / f"mock/fit_z{z}.toml", folder / "fit", ['data.file="../measure/power.txt"'], overwrite=True
        )
        found = {name: result["parameters"][name] for name in ("h", "omega_c")}
        pulls = [(value["mean"] - getattr(COLA, name)) / value["sigma"] for name, value in found.items()]
        values = ", ".join("{} = {mean:.4f} +- {sigma:.4f}".format(name, **value) for name, value in found.items())
        yield f"z = {z}, fit on the {tracers}: {values}", result["converged"] and max(map(abs, pulls)) < 2.5


if __name__ == "__main__":
    sys.exit(run_parts([linear, abacus, convergence, halos], *sys.argv[1:]))
