"""JAX fixes its devices when it starts, so these tests start processes. validation/devices.py has the long checks."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import urfeld

MANUAL = (Path(__file__).parents[1] / "docs/devices.md").read_text()
SPLIT = """
import jax, pytest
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
    done = subprocess.run([sys.executable, "-c", example + SPLIT], env=os.environ | devices, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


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
