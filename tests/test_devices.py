"""JAX fixes its devices when it starts, so these tests start processes. validation/devices.py has the long checks."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import urfeld
from urfeld.field.free.history import from_arrays, to_arrays, to_pieces
from urfeld.store.checkpoints import Parts, checkpoints_in, load_checkpoint, save_checkpoint, save_part

MANUAL = (Path(__file__).parents[1] / "docs/devices.md").read_text()
SPLIT = """
import json, re, jax, pytest
from urfeld.mesh.slabs import spread

def loss(field):
    return (urfeld.lpt_density(field, grid, 1, "pcs") ** 2).mean()

programs, gradients = [], []
for count in (1, 4, 3):  # three do not divide the grid
    with urfeld.sharded(20.0, jax.devices()[:count]):
        programs.append(jax.jit(jax.grad(loss)).lower(spread(linear)).compile())
        gradients.append(np.asarray(programs[-1](spread(linear))))
assert all(abs(each - gradients[0]).max() < 1e-5 * abs(gradients[0]).max() for each in gradients)
assert "all-to-all" in programs[1].as_text() and "all-gather" not in programs[1].as_text()
whole, quarter = (program.memory_analysis().temp_size_in_bytes for program in programs[:2])
assert quarter < 0.4 * whole
with urfeld.sharded(halo=60.0), pytest.raises(urfeld.InputError, match="further than the halo"):
    urfeld.lpt_density(100 * linear, grid, order=1)
"""
VECTORS = """
import jax.numpy as jnp
from urfeld.mesh.resident import on_host, opened, own_pieces, split
from urfeld.mesh.spectra import spectrum_from_values, take
from urfeld.mesh.vectors import joined, parted, window

modes, fewer = urfeld.ModeSet(1000.0, 0.096), urfeld.ModeSet(1000.0, 0.05)
position = np.random.default_rng(0).normal(size=3 + 2 * modes.size).astype(np.float32)

def height(position):
    first, parts = parted(opened(position), 3, 2)
    spectrum = spectrum_from_values(jax.lax.complex(*parts), modes, 32)
    long = window(take(spectrum + spectrum[::-1], fewer), 0, modes.size)
    moved = joined(first**2, jnp.stack([long.real, long.imag]) + parts)
    return (moved * opened(position)).sum() + (spectrum.imag * jnp.arange(32)[:, None]).sum(), split(moved)

programs, results = [], []
for count in (1, 4, 3):
    with urfeld.sharded(devices=jax.devices()[:count]):
        programs.append(jax.jit(jax.grad(height, has_aux=True)).lower(split(position)).compile())
        results.append(np.array(on_host(programs[-1](split(position)))))
        pieces = own_pieces(split(position), -1)
    assert len(pieces) == count and (np.concatenate([pieces[at] for at in sorted(pieces)]) == position).all()
    assert np.allclose(results[-1], results[0], atol=1e-4)
shared = re.findall(r"= (.+?) (all-gather|all-reduce|constant)\\(", programs[1].as_text())
sizes = [np.prod(json.loads(shape)) for result, _ in shared for shape in re.findall(r"\\[[\\d,]*\\]", result)]
assert max(sizes) < modes.size / 4
arguments = re.findall(r"\\[[\\d,]*\\]", re.search("ENTRY.*", programs[1].as_text())[0])  # with the large constants
assert max(np.prod(json.loads(shape)) for shape in arguments) < modes.size
"""
INTERRUPTED = """
import os, signal, urfeld.app.cli, urfeld.app.mock_stages as stages, jax

def save_and_die(*arguments, save=stages.save_state):
    save(*arguments)
    if jax.process_index():
        os.kill(os.getpid(), signal.SIGKILL)

stages.CHECKPOINT_SECONDS, stages.save_state = 0, save_and_die
urfeld.app.cli.main()
"""


def test_slabs_give_the_values_of_one_device_in_a_share_of_its_memory():
    example = re.search(r"```py\n(.*?)```", MANUAL, re.DOTALL)[1]
    devices = {"XLA_FLAGS": "--xla_force_host_platform_device_count=4", "JAX_PLATFORMS": "cpu"}
    line = [sys.executable, "-c", example + SPLIT + VECTORS]
    done = subprocess.run(line, env=os.environ | devices, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


def test_a_chains_checkpoint_in_parts_is_read_only_when_it_is_whole(tmp_path, monkeypatch):
    stored = load_checkpoint(Path(__file__).parent / "stored", {})[0]

    def save(number, parts, ranks):
        for rank in ranks:
            with monkeypatch.context() as patch:
                patch.setattr("jax.process_count", lambda: parts.hosts)
                patch.setattr("jax.process_index", lambda rank=rank: rank)
                small, pieces = to_pieces(from_arrays(stored)._replace(rounds=number))
            save_part(tmp_path, number, rank, parts, pieces)
        if len(ranks) == parts.hosts:
            save_checkpoint(tmp_path, number, {}, small, parts)

    def latest():
        arrays, damaged = load_checkpoint(tmp_path, {})
        np.testing.assert_equal(to_arrays(from_arrays(arrays)) | {"rounds": stored["rounds"]}, stored)
        return arrays["rounds"], [path.name for path in damaged]

    for number, hosts in ((1, 2), (2, 2), (3, 3)):
        save(number, Parts(hosts, "first"), range(hosts))
    save(4, Parts(3, "first"), [0, 2])  # killed before the last part
    assert latest() == (3, []) and not list(tmp_path.glob("checkpoint-000001*"))
    assert set(checkpoints_in(tmp_path)) == set(tmp_path.iterdir())
    save(3, Parts(2, "second"), [1])
    assert latest() == (2, ["checkpoint-000003-1.npz"])
    (tmp_path / "checkpoint-000002-0.npz").unlink()
    with pytest.raises(urfeld.InputError, match="every checkpoint"):
        latest()


def test_one_process_resumes_what_two_began_before_one_was_killed(tmp_path, command):
    config = tmp_path / "mock.toml"
    config.write_text('cosmology.preset = "schmidt2019"\nmock.box = 100.0\ngravity = { particles = 32, steps = 4 }')
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
    line = [sys.executable, "-c", INTERRUPTED, "mock", config, "--out", tmp_path / "split", "--distributed"]
    line += ["--coordinator", address, "--processes", "2", "--rank"]
    on_cpu = os.environ | {"JAX_PLATFORMS": "cpu"}
    lead, other = (subprocess.Popen([*line, rank], stderr=subprocess.PIPE, env=on_cpu, text=True) for rank in "01")
    try:
        assert "--resume" in lead.communicate(timeout=120)[1] and lead.returncode == 1
    finally:
        for process in (lead, other):
            process.kill()
            process.communicate()
    assert len(list(tmp_path.glob("split/checkpoint-1-*.h5"))) == 2
    status, output, errors = command("mock", config, "--out", tmp_path / "split", "--resume")
    assert (status, "On 1 " in output, "afresh" in errors) == (0, True, False)
    assert not list(tmp_path.glob("split/checkpoint*"))
    assert urfeld.run_mock(config, tmp_path / "whole")["diagnostics"]["devices"] == 1
    split, whole = (urfeld.read_mesh(tmp_path / name / "matter_z0.h5").values for name in ("split", "whole"))
    assert abs(split - whole).max() < 1e-4 * whole.max()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--rank 1", "Add --distributed"),
        ("--distributed --processes 2 --rank 2", "from 0"),
        ("--distributed --processes 2 --rank 0 --coordinator localhost", "no port"),
    ],
)
def test_a_wrong_launch_is_refused(command, tmp_path, words, message):
    status, _, errors = command("mock", tmp_path / "mock.toml", "--out", tmp_path, *words.split())
    assert (status, message in errors) == (2, True)
