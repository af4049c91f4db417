import errno
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from simmer import InputError
from simmer.artifacts.workspace import Workspace


def write_output(directory, files):
    with Workspace(directory).lock() as workspace:
        workspace.check_output_directory("model")
        workspace.stage(files)
        report = {"simmer": "1", "files": [*workspace.list_staged_files(), "report.json"]}
        workspace.stage({"report.json": json.dumps(report).encode()})
        workspace.commit()


def read_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file() and path.name != "report.json")
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def test_commit_replaces_generated_files_and_keeps_user_files(tmp_path):
    directory = tmp_path / "out"
    write_output(directory, {"firmware/a.c": b"old"})
    (directory / "firmware/main.c").write_bytes(b"mine")
    write_output(directory, {"firmware/b.c": b"new"})
    assert read_files(directory) == {"firmware/b.c": b"new", "firmware/main.c": b"mine"}
    assert list(tmp_path.iterdir()) == [directory]
    with pytest.raises(InputError, match=r"main\.c is not Simmer's"):
        write_output(directory, {"firmware/main.c": b"new"})
    assert read_files(directory) == {"firmware/b.c": b"new", "firmware/main.c": b"mine"}


@pytest.mark.parametrize("has_hard_links", [True, False])
def test_commit_keeps_user_directories_and_symlinks(tmp_path, monkeypatch, has_hard_links):
    def reject_link(*_, **__):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    directory = tmp_path / "out"
    write_output(directory, {"a": b"old"})
    (directory / "empty").mkdir(mode=0o700)
    (directory / "notes").write_bytes(b"mine")
    (directory / "link").symlink_to("empty")
    if not has_hard_links:
        monkeypatch.setattr(os, "link", reject_link)
    write_output(directory, {"a": b"new"})
    assert read_files(directory) == {"a": b"new", "notes": b"mine"}
    assert (directory / "empty").stat().st_mode & 0o777 == 0o700
    assert (directory / "link").readlink() == Path("empty")


def test_directory_of_another_program_is_rejected(tmp_path):
    (tmp_path / "report.json").write_text("{}")
    with pytest.raises(InputError, match="did not write"):
        write_output(tmp_path, {})
    assert (tmp_path / "report.json").read_text() == "{}"


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
@pytest.mark.parametrize(
    ("call", "success_count"), [("fsync", 0), ("fsync", 1), ("rename", 0), ("rename", 1)]
)
def test_failed_commit_preserves_output(tmp_path, monkeypatch, failure, call, success_count):
    directory, original, calls = tmp_path / "out", getattr(os, call), []
    write_output(directory, {"a": b"old"})

    def fail_once(*arguments):
        calls.append(arguments)
        if len(calls) == success_count + 1:
            raise failure
        return original(*arguments)

    monkeypatch.setattr(os, call, fail_once)
    with pytest.raises(type(failure)):
        write_output(directory, {"a": b"new"})
    assert read_files(directory) == {"a": b"old"}


def test_sigkill_preserves_output_and_checkpoints(tmp_path):
    directory = tmp_path / "out"
    write_output(directory, {"a": b"old"})
    script = """
import os, pathlib, sys
from simmer.artifacts.workspace import Workspace
with Workspace(pathlib.Path(sys.argv[1])).lock() as workspace:
    (workspace.create_checkpoint_directory("job") / "epoch").write_text("7")
    workspace.stage({"a": b"new", "half": b""})
    os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", script, directory]).returncode == -9
    assert read_files(directory) == {"a": b"old"}
    with Workspace(directory).lock() as workspace:
        assert (workspace.create_checkpoint_directory("job") / "epoch").read_text() == "7"
        assert workspace.list_staged_files() == []


def test_lock_restores_the_backup_of_a_killed_commit(tmp_path):
    directory = tmp_path / "out"
    write_output(directory, {"a": b"old"})
    (tmp_path / ".out.simmer-work").mkdir()
    directory.rename(tmp_path / ".out.simmer-work/old")
    with Workspace(directory).lock():
        assert read_files(directory) == {"a": b"old"}


def test_lock_excludes_a_second_job(tmp_path):
    with Workspace(tmp_path / "out").lock(), pytest.raises(InputError, match="another Simmer job"):
        write_output(tmp_path / "out", {})


def test_working_directory_is_rejected(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="in use"):
        write_output(Path(), {})
