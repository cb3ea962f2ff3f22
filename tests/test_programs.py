"""Compiled programs: their calls to the host, and their cache."""

import ctypes
import json
import os
import shutil
import subprocess
import sys
import warnings

import jax
import numpy as np
import pytest

from urfeld.mesh import ffi
from urfeld.mesh.callbacks import on_host
from urfeld.store import programs

MOCK = """
cosmology.preset = "schmidt2019"
mock = { box = 200.0, redshifts = [1.0] }
tracers = { bias = { b1 = 1.2 }, nbar = 1e-3, cutoff = 0.1 }
"""
COUNTED = """
import collections, json
from numba.core import event
from urfeld.app import cli, terminal

counts, bars = collections.Counter(), terminal.progress_bars

def listening(shown):  # by now the command has set up its cache, and JAX may be imported
    import jax
    jax.monitoring.register_event_listener(lambda name, **_: counts.update([name.split("/")[-1]]))
    return bars(shown)

terminal.progress_bars = listening
with event.install_recorder("numba:compile") as loops:
    try:
        cli.main()
    finally:
        print(json.dumps({"loops": len(loops.buffer), **counts}))
"""
DAMAGED = """
from urfeld.store.programs import cache_folder, keeping_programs

with keeping_programs():
    import jax

    for _ in range(2):
        jax.clear_caches()
        assert jax.jit(jax.lax.abs)(-1.0) == 1
        (entry,) = cache_folder().glob("programs-*/*/jit_abs-*")
        assert len(content := entry.read_bytes()) > 99
        entry.write_bytes(content[:99])
"""
EARLY = """
import sys
from urfeld.app import cli
from urfeld.store import programs

programs.keeping_programs = lambda: sys.exit("jax" in sys.modules)
for name, *rest in (["scan", "a"], ["field", "a"], ["mock", "a"], ["sample", "a"], ["train"], ["demo"]):
    try:
        cli.app([name, *rest, "--out", "out"])
    except SystemExit as stop:
        assert stop.code is False, name
"""
INTERRUPTED = """
import signal, time, jax, numpy as np
from urfeld.mesh.callbacks import on_host

def add(outputs, inputs, seconds):
    time.sleep(seconds)
    outputs[0][...] = inputs[0] + 1

def program(steps, seconds, change):
    step = lambda _, x: on_host(add, [jax.ShapeDtypeStruct(x.shape, x.dtype)], [change(x)], settings=[seconds])[0]
    return jax.jit(lambda x: jax.lax.fori_loop(0, steps, step, x))

counting = program(10**6, 0, lambda x: x).lower(np.float32([0])).compile()
signal.signal(signal.SIGALRM, signal.default_int_handler)
for _ in range(40):
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.003)
        print("went on:", counting(np.float32([0])).block_until_ready())
    except (KeyboardInterrupt, jax.errors.JaxRuntimeError) as error:
        assert "KeyboardInterrupt" in repr(error)

time.sleep = lambda seconds, sleep=time.sleep: (sleep(seconds), print("called", flush=True))
program(3, 0.05, lambda x: x * x)(np.ones(10**5, np.float32))
"""
HEAD = "struct_size extension_start"
IN_HEADER = {  # each structure of ours, and the header's names for its fields
    "Api_Version": (ffi._Version, f"{HEAD} major_version minor_version"),
    "Metadata": (ffi._Metadata, "struct_size api_version traits"),
    "Metadata_Extension": (
        ffi._Extension,
        "extension_base.struct_size extension_base.type extension_base.next metadata",
    ),
    "Error_Create_Args": (ffi._Error, f"{HEAD} message errc"),
    "Api": (ffi._Api, f"{HEAD} api_version internal_api XLA_FFI_Error_Create"),
    "Buffer": (ffi._Buffer, f"{HEAD} dtype data rank dims"),
    "Args": (ffi._Buffers, f"{HEAD} size types args"),
    "Rets": (ffi._Buffers, f"{HEAD} size types rets"),
    "ByteSpan": (ffi._Text, "ptr len"),
    "Attrs": (ffi._Attributes, f"{HEAD} size types names attrs"),
    "CallFrame": (ffi._Frame, f"{HEAD} api ctx stage args rets attrs"),
}


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_the_structures_are_those_of_the_installed_header():
    claims = [
        f"XLA_FFI_API_MAJOR == {ffi._VERSION[0]} && XLA_FFI_API_MINOR >= {ffi._VERSION[1]}",
        f"XLA_FFI_Extension_Metadata == {ffi._METADATA_EXTENSION}",
        f"XLA_FFI_Error_Code_INTERNAL == {ffi._INTERNAL_ERROR}",
    ]
    for code, dtype in ffi._DTYPES.items():
        claims.append(f"XLA_FFI_DataType_{dtype.kind.upper().replace('I', 'S')}{8 * dtype.itemsize} == {code}")
    for name, (structure, theirs) in IN_HEADER.items():
        for (ours, kind), field in zip(structure._fields_, theirs.split(), strict=True):
            claims.append(f"offsetof(XLA_FFI_{name}, {field}) == {getattr(structure, ours).offset}")
            claims.append(f"sizeof(((XLA_FFI_{name} *) 0)->{field}) == {ctypes.sizeof(kind)}")
    source = '#include "xla/ffi/api/c_api.h"\n' + "".join(f'_Static_assert({claim}, "{claim}");\n' for claim in claims)
    line = ["cc", "-fsyntax-only", "-I", jax.ffi.include_dir(), "-x", "c", "-"]
    done = subprocess.run(line, input=source, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_second_run_compiles_nothing(tmp_path, power):
    (tmp_path / "mock.toml").write_text(MOCK)
    (tmp_path / "cache").mkdir()
    for kind in programs.cache_folder().glob("camb-*"):
        (tmp_path / "cache" / kind.name).symlink_to(kind)

    def run(name):
        line = [sys.executable, "-c", COUNTED, "mock", "mock.toml", "--out", name]
        done = subprocess.run(line, cwd=tmp_path, env=os.environ | {"URFELD_CACHE": "cache"}, capture_output=True)
        assert done.returncode == 0 and b"cache" not in done.stderr, done.stderr
        return json.loads(done.stdout.splitlines()[-1])

    first = run("first")
    assert first["cache_misses"] == first["compile_requests_use_cache"] > 0
    second = run("second")
    assert second["cache_hits"] == second["compile_requests_use_cache"] == first["cache_misses"]
    assert second["loops"] == 0
    assert (tmp_path / "first/tracers_z1.h5").read_bytes() == (tmp_path / "second/tracers_z1.h5").read_bytes()


def test_each_command_that_compiles_has_its_cache_before_jax_reads_the_settings(tmp_path):
    done = subprocess.run([sys.executable, "-c", EARLY], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_cache_is_bounded_and_leaves_the_settings_as_they_were(tmp_path, monkeypatch):
    monkeypatch.setenv("URFELD_CACHE", str(tmp_path))
    monkeypatch.setattr(programs, "_MOST_BYTES", 3 * 10**5)
    before = dict(os.environ)
    with pytest.warns(UserWarning) as shown, programs.keeping_programs():
        folder = tmp_path / os.environ["JAX_COMPILATION_CACHE_DIR"]
        for age in range(6):
            (folder / str(age)).touch()
            os.utime(folder / str(age), (100 - age, age))
        warnings.warn("another matter", stacklevel=1)
    assert sorted(path.name for path in folder.iterdir()) == ["0", "1", "2"] and len(shown) == 1
    assert dict(os.environ) == before

    monkeypatch.setenv("URFELD_CACHE", str(folder / "0"))  # a file, so nothing can be written
    with programs.keeping_programs(), warnings.catch_warnings():
        warnings.warn("Error writing persistent compilation cache entry for 'jit_f': OSError", stacklevel=1)

    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", "mine")
    with programs.keeping_programs():
        assert dict(os.environ) == before | {"JAX_COMPILATION_CACHE_DIR": "mine", "URFELD_CACHE": str(folder / "0")}


def test_a_host_function_can_fail_and_cannot_hide_state():
    def overwrite(outputs, inputs):
        inputs[0][0] = 1

    values = np.zeros(3, np.float32)
    results = [jax.ShapeDtypeStruct(values.shape, values.dtype)]
    with pytest.raises(jax.errors.JaxRuntimeError, match="read-only"):
        jax.block_until_ready(on_host(overwrite, results, [values]))

    def closure(outputs, inputs):
        outputs[0][:] = values

    with pytest.raises(TypeError, match="settings"):
        on_host(closure, results, [values])


def test_damage_is_mended_an_interrupt_stops_a_program_and_an_exit_waits(tmp_path, monkeypatch):
    monkeypatch.setenv("URFELD_CACHE", str(tmp_path))
    done = subprocess.run([sys.executable, "-c", DAMAGED + INTERRUPTED], capture_output=True, text=True, timeout=120)
    assert "cache" not in done.stderr
    assert (done.returncode, done.stdout) == (0, "called\n" * 3), done.stderr
