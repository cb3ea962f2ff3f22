"""Every command and public function at three sizes: python benchmarks/everything.py [NAME ...]

A NAME is `commands`, `functions`, or one of either. The sizes that take minutes run only where their case is named.

A command runs twice at each size. Its first run has no cache of urfeld's; Numba's is empty at the smallest size only,
since no loop depends on the size. A function has its own process and the user's caches, and its first call at the
smallest size also imports what it needs. The peak memory includes the input, all of which is made here.
"""

import contextlib
import inspect
import multiprocessing
import resource
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

import numpy as np
from watch import watched

import urfeld as u

BOX, PRESET = 1000.0, "schmidt2019"
CELLS, POINTS, BINS = (16, 100, 210), (10**3, 10**6, 10**7), (20, 200, 2000)
BOXES, FREE_BOXES = (300, 1000, 2150), (200, 300, 650)  # Mpc/h, with the initial field known and free
FEW_POINTS = (10**3, 10**5, 10**6)


def saved(path, content):
    """Writes text, an npy array or a text table."""
    write = Path.write_text if isinstance(content, str) else np.save if path.endswith(".npy") else np.savetxt
    write(Path(path), content)
    return path


def cosmology():
    return u.Cosmology.preset(PRESET)


@cache
def power():
    return u.linear_power(cosmology())


def k_of(count):
    return np.linspace(0.01, 0.3, count)


def points(count):
    """Unsorted, and half of them in clumps of about 100."""
    rng = np.random.default_rng(0)
    found = rng.random((count, 3), np.float32) * np.float32(BOX)
    centres = found[rng.integers(count // 200, size=count // 2) * 2 + 1]
    found[::2] = centres + rng.standard_normal(centres.shape, np.float32) * np.float32(0.1 * BOX / count ** (1 / 3))
    return found % np.float32(BOX)


def halos(count):
    mass = 10 ** (12.5 + np.random.default_rng(1).exponential(0.4, count).clip(max=3))
    return u.Catalogue(points(count), BOX, mass, velocities=np.zeros((count, 3), np.float32), redshift=0.0)


def grid(n):
    return u.Grid(7.0 * n, n)


def linear(n):
    return u.gaussian_field(power(), grid(n))


def mock(box, **options):
    settings = {"redshift": 1.0, "bias": {"b1": 1.0}, "nbar": 3e-4, "noise": "poisson"}
    return u.biased_mock(cosmology(), box=float(box), **settings, **options)


def loops(count):
    return u.OneLoop(power().k, k_of(count), cosmology())


def spectrum(count):
    """Columns of k, P and sigma, with the same information in any number of bins."""
    k = k_of(count)
    galaxies = u.one_loop_power(loops(count).terms(power().power), k, {"b1": 1.5, "b2": -0.5}, nbar=1e-3)
    return np.c_[k, galaxies, galaxies * 2e-4 * count**0.5 / k]


def data(count):
    k, values, sigma = spectrum(count).T
    spectra = {"gg": u.Spectrum(values, nbar=1e-3, shot_noise="included", sigma=sigma)}
    return u.SpectrumData(k=k, spectra=spectra, redshift=0.0, k_max=0.3, bin_average=False)


def config(text, name="config.toml"):
    return saved(name, f'cosmology.preset = "{PRESET}"\n{text}')


def fit_config(count):
    return config(
        f'data = {{ file = "{saved("power.txt", spectrum(count))}", columns = {{ k = 0, P = 1, sigma = 2 }}, '
        'redshift = 0.0, nbar = 1e-3, shot_noise = "included", bin_average = false, k_max = 0.3 }'
    )


def scan_config(count):
    cuts = np.linspace(0.15, 0.3, count).round(4).tolist()
    return saved("scan.toml", f'base = "{fit_config(100)}"\n[scan]\n"data.k_max" = {cuts}')


def tracers_config(box, text):
    made = mock(box)
    saved("initial.npy", made.initial.values), saved("halos.npy", made.tracers.positions)
    return config(f'tracers = {{ file = "halos.npy", box = {box}.0, redshift = 1.0 }}\n{text}')


def theory_config(count):
    return config(f"data = {{ redshift = 0.0, k = {k_of(count).tolist()} }}\nparameters.b1 = 1.5")


def mock_config(n):
    return config(f"mock.box = {2 * n}\ngravity.particles = {n}")


def train_config(n):
    """Narrow ranges: the default ones take minutes of CAMB calls at any size."""
    ranges = "h = [0.66, 0.68], omega_c = [0.12, 0.122], omega_b = [0.0219, 0.0221], m_nu = [0, 1e-6]"
    runs = f"particles = {n}, pairs = 2, checks = 1, k_max = 0.4"
    return saved("train.toml", f"ranges = {{ {ranges}, redshift = [0.8, 1] }}\ntraining = {{ {runs} }}")


OUT = "--out", "out", "--overwrite"
SHORT_CHAINS = "model.cutoff = 0.1\nsampler = { chains = 2, max_gradients = 1 }"  # the warm-up and one round
COMMANDS = {  # the unit of the sizes, the sizes, and the arguments for one
    "--help": ("", [""], lambda _: []),
    "demo": ("", [""], lambda _: OUT),
    "info": ("points", POINTS, lambda n: [saved("points.npy", points(n)), "--box", BOX]),
    "measure": ("points, 210³", POINTS, lambda n: [saved("points.npy", points(n)), "--box", BOX, "--mesh", 210, *OUT]),
    "theory": ("k", BINS, lambda n: [theory_config(n), *OUT]),
    "fit": ("bins", BINS, lambda n: [fit_config(n), *OUT]),
    "scan": ("fits", (1, 2, 20), lambda n: [scan_config(n), *OUT]),
    "mock": ("particles a side", (32, 100, 210), lambda n: [mock_config(n), *OUT]),
    "field": ("Mpc/h", BOXES, lambda box: [tracers_config(box, 'initial.file = "initial.npy"'), *OUT]),
    "sample": ("Mpc/h", FREE_BOXES, lambda box: [tracers_config(box, SHORT_CHAINS), *OUT]),
    "train": ("particles a side", (32, 70), lambda n: [train_config(n), *OUT]),
}  # fmt: skip


def basis_inputs(n):
    positions = u.pm_particles(field := linear(n), grid(n), cosmology(), [1.0], u.Stepping(steps=2))[0].positions
    return given(positions, np.arange(n**3), field, cosmology(), box=grid(n).box, redshift=1.0)


def likelihood_inputs(box):
    size, rng = u.ForwardModel().modes(box).size, np.random.default_rng(0)
    modes = rng.normal(size=(9, size)) + 1j * rng.normal(size=(9, size))
    return given(modes[0], modes[1:], u.IsotropicNoise(np.ones(size)))


def field_inputs(box):
    return given((made := mock(box)).tracers, made.initial, cosmology(), redshift=1.0)


def fields_inputs(box):
    return given([(made := mock(box)).tracers] * 2, made.initial, cosmology(), redshift=1.0)


def given(*arguments, **options):
    return arguments, options


SIDE, K = "cells a side", "k"
FUNCTIONS = {  # the unit of the sizes, the sizes, and the arguments for one
    "linear_power": ("", [""], lambda _: given(cosmology())),
    "growth_factor": ("redshifts", FEW_POINTS, lambda n: given(cosmology(), np.linspace(0, 3, n))),
    "growth_rate": ("redshifts", FEW_POINTS, lambda n: given(cosmology(), np.linspace(0, 3, n))),
    "comoving_distance": ("redshifts", FEW_POINTS, lambda n: given(cosmology(), np.linspace(0, 3, n))),
    "gaussian_field": (SIDE, CELLS, lambda n: given(power(), grid(n))),
    "with_non_gaussianity": (SIDE, CELLS, lambda n: given(linear(n), grid(n), cosmology(), 100.0)),
    "deconvolve": (SIDE, CELLS, lambda n: given(linear(n), grid(n), "pcs")),
    "sharp_k": (SIDE, CELLS, lambda n: given(linear(n), grid(n), 0.1)),
    "resize": (SIDE, CELLS, lambda n: given(linear(n), grid(n), n + 10)),
    "lpt_displacements": (SIDE, CELLS, lambda n: given(linear(n), grid(n))),
    "lpt_density": (SIDE, CELLS, lambda n: given(linear(n), grid(n))),
    "pm_particles": (SIDE, (16, 48, 100), lambda n: given(linear(n), grid(n), cosmology())),
    "pm_density": (SIDE, (16, 48, 100), lambda n: given(linear(n), grid(n), cosmology())),
    "lagrangian_operators": (SIDE, CELLS, lambda n: given(linear(n), grid(n), u.ForwardModel(0.1))),
    "measure_basis": (SIDE, (16, 48, 100), basis_inputs),
    "assign": ("points, 210³", POINTS, lambda n: given(points(n), u.Grid(BOX, 210), "pcs")),
    "read_out": ("points, 210³", POINTS, lambda n: given(linear(210), points(n), u.Grid(BOX, 210), "pcs")),
    "measure_power": ("points, 210³", POINTS, lambda n: given(points(n), u.Grid(BOX, 210))),
    "measure_bispectrum": (SIDE, CELLS, lambda n: given(points(10**5), u.Grid(BOX, n), k_max=1.2e-3 * n)),
    "find_halos": ("points", POINTS, lambda n: given(points(n), BOX)),
    "halo_bias": ("halos", FEW_POINTS, lambda n: given(halos(n), cosmology())),
    "calibrate_hod": ("halos", FEW_POINTS, lambda n: given(h := halos(n), u.halo_bias(h, cosmology()), nbar=n / 3e9)),
    "populate": ("halos", FEW_POINTS, lambda n: given(halos(n), u.HOD(log_M1=14.0), cosmology())),
    "biased_mock": ("Mpc/h", BOXES, lambda box: given(cosmology(), box=box, redshift=1.0, bias={"b1": 1.0}, nbar=1e-3)),
    "ModeSet.shell_products": ("Mpc/h", BOXES, lambda box: given(m := u.ModeSet(box, 0.14), np.ones((9, m.size), "D"))),
    "log_likelihood": ("Mpc/h", BOXES, likelihood_inputs),
    "sigma13_squared": (K, BINS, lambda n: given(k_of(n) / 3, power(), 0.14)),
    "fit_field": ("Mpc/h", BOXES, field_inputs),
    "fit_fields": ("Mpc/h", BOXES, fields_inputs),
    "reconstruct_field": ("Mpc/h", FREE_BOXES, lambda box: given(mock(box).tracers, cosmology(), redshift=1.0)),
    "OneLoop": (K, BINS, lambda n: given(power().k, k_of(n), cosmology())),
    "OneLoop.terms": (K, BINS, lambda n: given(loops(n), power().power)),
    "OneLoop.multipoles": (K, BINS, lambda n: given(loops(n), power().power, 0.8, 1.01, 0.99)),
    "HybridEmulator.terms": (K, BINS, lambda n: given(u.hybrid_emulator(), cosmology(), 1.0, k_of(n))),
    "build_emulator": (K, BINS, lambda n: given(cosmology(), {"h": (0.6, 0.8)}, 0.0, k_of(n))),
    "tree_bispectrum": ("triangles", FEW_POINTS, lambda n: given(power(), k_of(n)[:, None] * [1, 0.8, 0.6], {"b1": 2})),
    "Bins.averaging": ("bins", BINS, lambda n: given(u.Bins(2 * BOX, *bin_edges(n)), np.geomspace(1e-3, 1, 100))),
    "synthetic_data": ("bins", BINS, lambda n: given(data(n), cosmology(), {"b1": 1.5})),
    "with_noise": ("bins", BINS, lambda n: given(data(n), 0)),
    "spectrum_likelihood": ("bins", BINS, lambda n: given(data(n), cosmology())),
    "fit_spectrum": ("bins", BINS, lambda n: given(data(n), cosmology())),
    "read_catalogue": ("rows of text", FEW_POINTS, lambda n: given(saved("points.txt", points(n)), BOX)),
    "describe": ("points", POINTS, lambda n: given(saved("points.npy", points(n)), BOX)),
    "read_mesh": (SIDE, CELLS, lambda n: given(saved("mesh.npy", linear(n)), BOX)),
    "read_mask": (SIDE, CELLS, lambda n: given(saved("mask.npy", np.ones((n, n, n))))),
    "read_spectrum": ("bins", BINS, lambda n: given(saved("power.txt", spectrum(n)), {"k": 0, "P": 1})),
    "read_covariance": ("bins", BINS, lambda n: given(saved("covariance.txt", np.eye(n)))),
}  # fmt: skip
SHORT = {"sample": 1, "train": 1, "fit_field": 2, "fit_fields": 2, "reconstruct_field": 2}  # how many sizes are quick
AS_COMMANDS = {f"run_{name}" for name in COMMANDS} | {"sample_field", "train_emulator"}
TRIVIAL = {
    "shell_volume", "convert_bias", "one_loop_power", "multipole_power", "hybrid_power", "hybrid_emulator", "sharded",
    "connect", "example_config", "open_catalogue", "read_bispectrum", "read_linear_power", "read_result",
}  # fmt: skip


def bin_edges(count):
    edges = np.linspace(0.1, 0.6, count + 1)
    return edges[:-1], edges[1:]


def require_complete():
    from urfeld.app.cli import app

    functions = {name for name in u.__all__ if not inspect.isclass(getattr(u, name))}
    commands = {command.callback.__name__ for command in app.registered_commands}
    if missing := (functions - FUNCTIONS.keys() - AS_COMMANDS - TRIVIAL) | (commands - COMMANDS.keys()):
        sys.exit(f"No case times {', '.join(sorted(missing))}. Add one, or list it as trivial.")


def shown(first, later, peak):
    def seconds(value):
        return f"{value:.1f} s" if value >= 1 else f"{float(f'{1e3 * value:.2g}'):g} ms"

    return f"{seconds(first)}, {seconds(later)}, {peak:.2f} GB"


def time_command(name, size):
    arguments = COMMANDS[name][2](size)
    with tempfile.TemporaryDirectory() as empty:
        caches = {"URFELD_CACHE": empty, "NUMBA_CACHE_DIR": str(Path("loops", name).absolute())}
        runs = [watched(name, *arguments, environment=caches, cut_short=name in ("sample", "train")) for _ in range(2)]
    return shown(runs[0][0], runs[1][0], max(peak for _, peak in runs))


def time_function(name, size):
    (arguments, options), times = FUNCTIONS[name][2](size), []
    owner, _, method = name.partition(".")
    while len(times) < 2 or (len(times) < 20 and sum(times[1:]) < 0.1):
        start = time.perf_counter()
        found = (getattr(getattr(u, owner), method) if method else getattr(u, owner))(*arguments, **options)
        if jax := sys.modules.get("jax"):
            jax.block_until_ready(found)
        times.append(time.perf_counter() - start)
        del found
    return shown(times[0], np.median(times[1:]), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024e-9)


def print_row(name, unit, sizes, timer):
    cells = [timer(name, size) for size in sizes] + [""] * (3 - len(sizes))
    listed = ", ".join(f"10{'⁰¹²³⁴⁵⁶⁷'[len(str(n)) - 1]}" if sizes in (POINTS, FEW_POINTS) else str(n) for n in sizes)
    print(f"| `{name}` | {listed} {unit} | {' | '.join(cells)} |", flush=True)


def apart(function, *arguments):
    """In a new process, so that this one stays small and has imported nothing."""
    process = multiprocessing.get_context("spawn").Process(target=function, args=arguments)
    process.start()
    process.join()
    return process.exitcode


def main(names):
    if unknown := set(names) - {"commands", "functions", *COMMANDS, *FUNCTIONS}:
        sys.exit(f"No case is called {', '.join(sorted(unknown))}.")
    if failed := apart(require_complete):
        return failed
    for kind, cases, timer in (("commands", COMMANDS, time_command), ("functions", FUNCTIONS, time_function)):
        if chosen := [name for name in cases if not names or kind in names or name in names]:
            print(f"\n| {kind}: first, later, peak memory | sizes | small | middle | large |")
            print("|---" * 5 + "|", flush=True)
        for name in chosen:
            unit, sizes, _ = cases[name]
            failed += bool(apart(print_row, name, unit, sizes if name in names else sizes[: SHORT.get(name)], timer))
    return failed


if __name__ == "__main__":
    asked = [name for name in sys.argv[1:] if "/" not in name]  # the other benchmarks take a folder
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        sys.exit(main(asked))
