"""The stages of `urfeld mock`. Each writes its files, so that a later run can start after it."""

import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from warnings import catch_warnings, warn_explicit

import jax
import numpy as np

from urfeld.app.mock_checkpoint import load_state, save_state
from urfeld.app.mock_config import MockConfig
from urfeld.app.mock_folder import CHECKPOINT, INITIAL
from urfeld.bias.model import ForwardModel
from urfeld.cosmology.growth import growth_factor
from urfeld.cosmology.linear import LinearPower
from urfeld.cosmology.parameters import Cosmology
from urfeld.errors import InputError
from urfeld.gravity.pm import State, initial_state, kicks, particles_of, step
from urfeld.io.meshes import read_mesh
from urfeld.io.mocks import write_arrays
from urfeld.machine import usable_memory
from urfeld.mesh.backend import on_cpu
from urfeld.mesh.field import MeshField
from urfeld.mesh.grid import Grid, fft_friendly
from urfeld.mesh.hosts import by_lead, device_memory, from_each, require_device_memory, whole
from urfeld.mesh.slabs import require_within_halo, spread
from urfeld.mocks.biased import biased_mock
from urfeld.mocks.fof import find_halos
from urfeld.mocks.gaussian import completed_field, gaussian_field, with_non_gaussianity
from urfeld.mocks.snapshot import matter_field, particle_mass
from urfeld.progress import Track

CHECKPOINT_SECONDS = 60.0
_STORED_K = 0.8  # h/Mpc: the Nyquist frequency of the stored fields, unless the particles' is lower


@dataclass(frozen=True, eq=False)
class Run:
    """`power` is the linear spectrum at z = 0. `settings` is what the simulation's files depend on."""

    config: MockConfig
    out: Path
    cosmology: Cosmology
    power: LinearPower
    settings: dict[str, Any]
    track: Track
    outdated: list[Path]
    """The files that --overwrite replaces. They stay until there is a first new one to write."""

    def path(self, what: str, redshift: float, suffix: str = "h5") -> Path:
        return self.out / f"{what}_z{redshift:.10g}.{suffix}"

    @property
    def lattice(self) -> Grid:
        return Grid(self.config.mock.box or 0, self.config.gravity.particles)

    @property
    def stored_size(self) -> int:
        return min(
            self.lattice.n, self.config.output.mesh or max(16, fft_friendly(_STORED_K * self.lattice.box / np.pi - 1))
        )

    def seed_at(self, redshift: float, own_seed: int = 0) -> int:
        """For noise and galaxies, which differ between initial fields, the two of a pair, and redshifts."""
        words = [self.config.initial.seed % 2**64, self.config.initial.paired, round(1e6 * (1 + redshift)), own_seed]
        return int(np.random.SeedSequence(words).generate_state(1)[0])

    def remove_outdated(self) -> None:
        while self.outdated:
            self.outdated.pop(0).unlink(missing_ok=True)

    def write(self, path: Path, arrays: dict[str, Any], box: float, redshift: float, **facts: Any) -> None:
        self.out.mkdir(parents=True, exist_ok=True)
        self.remove_outdated()
        truth = {"Omega_m": self.cosmology.Omega_m, "h": self.cosmology.h, "sigma8": self.power.sigma8}
        write_arrays(
            path, arrays, facts.pop("settings", self.settings), BoxSize=box, redshift=redshift, **truth, **facts
        )


def require_room(config: MockConfig) -> None:
    """Refuse a simulation that would not fit, and name the largest that would."""
    stepping, n = config.gravity.stepping(), config.gravity.particles

    def size(n: int) -> float:
        meshes = 1 if on_cpu() and jax.device_count() == 1 else 6  # the force works in place only there
        of_steps = 4 * (meshes * (stepping.mesh_factor * n + 8) ** 3 + 18 * n**3)
        return max(of_steps, 4 * n**3 * max(30, 14 * stepping.lpt_order - 4))

    if n < 16 or n % 2:
        raise InputError(f"gravity.particles is {n}. Give the number along one side: even, and at least 16.")
    is_shared = not device_memory() and jax.process_count() == 1  # or else the lead's host holds the particles besides
    room = (device_memory() or 0) * jax.device_count() or usable_memory() * jax.process_count()
    fitting = max(
        (side for side in range(16, 8000, 16) if size(side) < room and 60 * side**3 < usable_memory()), default=16
    )
    require_device_memory(
        size(n), 60.0 * n**3 * (not is_shared), f"a run of {n}^3 particles", f"gravity.particles = {fitting} would fit."
    )


def _linear_field(run: Run, grid: Grid) -> np.ndarray:
    """At z = 0. The seed supplies the modes that a user's field lacks."""
    initial = run.config.initial
    options: dict[str, Any] = {"seed": initial.seed, "fixed": initial.fixed, "paired": initial.paired}
    if initial.file is None:
        field = gaussian_field(run.power, grid, **options)
    else:
        given = read_mesh(initial.file, grid.box, dataset=initial.dataset)
        field = completed_field(
            given, 1 / float(growth_factor(run.cosmology, initial.redshift)), run.power, grid, **options
        )
    return with_non_gaussianity(field, grid, run.cosmology, initial.f_NL or 0.0)


def _start(run: Run) -> State:
    field, lattice = _linear_field(run, run.lattice), run.lattice
    by_lead(
        lambda: run.write(
            run.out / INITIAL, {"delta": MeshField(field, lattice.box).resized(run.stored_size)}, lattice.box, 0.0
        )
    )
    return initial_state(spread(field), lattice, run.cosmology, run.config.gravity.stepping())


def _observe(run: Run, redshift: float, positions: np.ndarray, velocities: np.ndarray) -> None:
    lattice, section = run.lattice, run.config.halos
    mass, where = particle_mass(lattice, run.cosmology), (lattice.box, redshift)
    run.write(run.path("matter", redshift), {"delta": matter_field(positions, lattice, run.stored_size)}, *where)
    if run.config.output.particles:
        arrays = {"position": positions % np.float32(lattice.box), "velocity": velocities}
        run.write(run.path("particles", redshift), arrays, *where, particle_mass=mass)
    halos = find_halos(
        positions, lattice.box, section.b * lattice.cell, section.min_members, velocities=velocities, particle_mass=mass
    )
    arrays = {"position": halos.positions, "velocity": halos.velocities, "mass": halos.mass, "members": halos.members}
    run.write(run.path("halos", redshift), arrays, *where, particle_mass=mass)


def _restored(run: Run, warnings: list[str]) -> tuple[int, State] | None:
    path = run.out / CHECKPOINT
    if run.outdated or not path.exists():
        return None
    try:
        return load_state(run.out, run.lattice.n)
    except InputError:
        warnings.append(f"{path} was damaged, so the simulation started afresh.")
        return None


def simulate(run: Run, warnings: list[str]) -> None:
    """From the checkpoint, if there is one. Every step is the same compiled program, so a resumed run is identical."""
    stepping, redshifts, rows, ends = run.config.gravity.stepping(), run.config.redshifts, [], {}
    growths = stepping.growths(run.cosmology, redshifts)
    kinds = ["matter", "halos"] + ["particles"] * run.config.output.particles

    def is_stored(redshift: float) -> bool:
        return (run.out / INITIAL).exists() and all(run.path(what, redshift).exists() for what in kinds)

    if not run.outdated and all(map(is_stored, redshifts)):
        return
    for redshift, growth in zip(redshifts, growths, strict=True):
        rows += list(kicks(growth, run.cosmology))
        ends[len(rows)] = redshift
    restored = _restored(run, warnings)
    if restored and not all(is_stored(z) for end, z in ends.items() if end <= restored[0]):
        restored = None
    (done, state), saved = restored or (0, _start(run)), time.monotonic()
    del restored
    for number in run.track(range(done + 1, len(rows) + 1), "Gravity and halos"):
        state = step(state, np.float32(rows[number - 1]), run.lattice, stepping)
        require_within_halo(state.velocity[0].block_until_ready())
        if number in ends:
            particles = map(whole, particles_of(state, run.lattice, run.cosmology, ends[number]))
            by_lead(partial(_observe, run, ends[number], *particles))
            del particles
        if any(from_each(time.monotonic() - saved >= CHECKPOINT_SECONDS)) and number < len(rows):
            save_state(run.out, state, number, run.settings)
            saved = time.monotonic()


def bias_tracers(run: Run, warnings: list[str]) -> None:
    section, box = run.config.tracers, run.config.mock.box
    assert section and box
    model = ForwardModel(section.cutoff, line_of_sight=section.line_of_sight)
    require_device_memory(model.memory(box), 0, "this mock", "Lower the box size or the cutoff.")
    grid = Grid(box, run.config.output.mesh or model.grids(box).particles.n)
    initial = MeshField(_linear_field(run, grid), box, name="the initial field")
    for redshift in run.track(run.config.redshifts, "Tracers"):
        given: dict[str, Any] = section.model_dump(exclude={"cutoff", "line_of_sight"})
        given |= {"seed": run.seed_at(redshift), "f_NL": run.config.initial.f_NL or 0.0}
        with catch_warnings(record=True, action="always", category=UserWarning) as caught:
            tracers = biased_mock(
                run.cosmology, box=box, redshift=redshift, model=model, initial=initial, **given
            ).tracers
        for warning in caught:
            if warning.filename == __file__:
                warnings.append(f"at z = {redshift:g} {warning.message}")
            else:  # a library's, which says nothing of the mock
                warn_explicit(warning.message, warning.category, warning.filename, warning.lineno)
        arrays = {"delta": tracers.values} if isinstance(tracers, MeshField) else {"position": tracers.positions}
        by_lead(partial(run.write, run.path("tracers", redshift), arrays, box, redshift))
    by_lead(partial(run.write, run.out / INITIAL, {"delta": initial.values}, box, 0.0))
