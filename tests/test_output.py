"""The output folder under kills, a full disk and a second run. validation/stress.py does this to every command."""

import contextlib
import errno
import io
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import portalocker
import pytest

from urfeld import InputError, hybrid_emulator, read_result
from urfeld.app import train_run
from urfeld.app.long_run import put_in_place, working_folder
from urfeld.app.output import REPLACEMENT, RESULT, claimed, write_files
from urfeld.io import mocks

STORED = Path(__file__).parent / "stored/0.4.0"
OLD = {"chain_1.txt": b"old", "chain_2.txt": b"old", "notes.txt": b"mine", RESULT: b"old"}
NEW = {"chain_1.txt": b"new", "z.h5": b"new", RESULT: b"new"}
HOLDER = """
import pathlib, sys
from urfeld.store.lock import locked
with locked(pathlib.Path(sys.argv[1])):
    print(flush=True)
    sys.stdin.read()
"""


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def own_files(folder):
    return [folder / name for name in OLD | NEW if name != "notes.txt" and (folder / name).exists()]


def replace_at_once(out):
    write_files(out, NEW, True, own_files(out))


def replace_after_a_long_run(out):
    work = working_folder(out, own_files, (), afresh=True, may_change=True)
    write_files(work, NEW, True)
    put_in_place(work, out, own_files)


@pytest.mark.parametrize("replace", [replace_at_once, replace_after_a_long_run])
def test_a_kill_at_any_step_leaves_the_old_run_or_the_new(tmp_path, monkeypatch, replace):
    out, moments, new = tmp_path / "out", [], NEW | {"notes.txt": b"mine"}
    write_files(out, OLD, False)

    def with_snapshot(step):
        def stepping(*arguments, **options):
            moments.append(shutil.copytree(out, tmp_path / str(len(moments))))
            return step(*arguments, **options)

        return stepping

    with monkeypatch.context() as patch:
        for name in ("replace", "unlink", "rmdir", "fsync"):
            patch.setattr(os, name, with_snapshot(getattr(os, name)))
        replace(out)
    assert files(out) == new and len(list(out.iterdir())) == len(new)
    assert any(RESULT not in files(folder) for folder in moments)
    for folder in moments:
        left = files(folder)
        assert RESULT not in left or left in (OLD, new)
        with claimed(folder):
            pass
        assert files(folder) in ([OLD, new] if left == OLD else [new])
        assert not list(folder.rglob(".*"))


def test_a_full_disk_leaves_the_old_run_alone(tmp_path):
    def too_large(path):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    write_files(tmp_path, OLD, False)
    with pytest.raises(OSError, match="No space"):
        write_files(tmp_path, NEW | {"z.h5": too_large}, True, own_files(tmp_path))
    assert files(tmp_path) == OLD and len(list(tmp_path.iterdir())) == len(OLD)


def test_no_failed_write_of_a_mocks_file_goes_unnoticed(tmp_path, monkeypatch):
    """The disk is full for one write only, as when another job frees space."""

    class Stream(io.BytesIO):
        writes = 0

        def write(self, content):
            self.writes += 1
            if self.writes == failing:
                raise OSError(errno.ENOSPC, "No space left on device")
            return super().write(content)

    def write():
        monkeypatch.setattr(mocks, "appearing_whole", lambda _: contextlib.nullcontext(stream))
        mocks.write_arrays(tmp_path / "a.h5", {"a": np.ones((16, 16, 16)), "b": np.ones(5), "c": np.ones(0)}, {})

    failing, stream = 0, Stream()
    write()
    assert stream.writes > 2
    for failing in range(1, stream.writes + 1):  # noqa: B007
        stream = Stream()
        with pytest.raises(OSError, match="No space"):
            write()


def test_an_interrupted_overwrite_spares_the_finished_run_and_resumes(tmp_path, monkeypatch):
    def interrupted(training, checkpoints, on_start, track):
        on_start()
        checkpoints.mkdir()
        shutil.copy(STORED / "train/checkpoint-000021.npz", checkpoints / "checkpoint-000001.npz")
        raise KeyboardInterrupt

    def resumed(training, checkpoints, on_start, track):
        on_start()
        assert list(files(checkpoints)) == ["checkpoint-000001.npz"]
        return hybrid_emulator(STORED / "train/emulator.npz")

    out = shutil.copytree(STORED / "train", tmp_path / "out")
    monkeypatch.setattr(train_run, "train_emulator", interrupted)
    with pytest.raises(KeyboardInterrupt):
        train_run.run_train(STORED / "train.toml", out, ["training.seed=1"], overwrite=True)
    assert files(out) == files(STORED / "train") and (out / REPLACEMENT).is_dir()
    monkeypatch.setattr(train_run, "train_emulator", resumed)
    train_run.run_train(STORED / "train.toml", out, ["training.seed=1"], resume=True)
    assert read_result(out)["seeds"] == {"training": 1}
    assert sorted(path.name for path in out.iterdir()) == ["checkpoint-000001.npz", "emulator.npz", RESULT]


def test_a_second_run_is_refused_until_the_first_is_dead(tmp_path, command):
    line = [sys.executable, "-c", HOLDER, tmp_path]
    with subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as first:
        first.stdout.readline()
        for name in ("fit", "theory", "scan", "mock", "sample", "train"):
            status, _, errors = command(name, STORED / f"{name}.toml", "--out", tmp_path, "--overwrite")
            assert (status, "another run" in errors) == (2, True), name
        first.kill()
    with claimed(tmp_path):
        pass
    assert not list(tmp_path.iterdir())


def test_a_file_system_without_locks_is_used_all_the_same(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(portalocker.portalocker, "LOCKER", unsupported)
    with claimed(tmp_path), claimed(tmp_path):
        write_files(tmp_path, NEW, False)
    assert files(tmp_path) == NEW


def test_a_refused_run_leaves_no_folder(tmp_path):
    with pytest.raises(InputError), claimed(tmp_path / "a/b"):
        raise InputError("bad input")
    assert not list(tmp_path.iterdir())


def test_resuming_replaces_no_file_of_another_command(tmp_path, command):
    (tmp_path / "report.html").write_text("of urfeld measure")
    for name in ("fit", "theory"):
        assert command(name, STORED / f"{name}.toml", "--out", tmp_path, "--resume")[0] == 2
    assert files(tmp_path) == {"report.html": b"of urfeld measure"}
