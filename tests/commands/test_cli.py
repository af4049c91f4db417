import errno
import os
import signal
from contextlib import chdir

import numpy as np
import pytest

import simmer
from simmer.artifacts.workspace import Workspace
from support.commands import run_cli
from support.stripes import generate_stripes


def test_sigterm_exits_130_and_preserves_output(project_copy, monkeypatch):
    before = (project_copy / "out/report.json").read_bytes()
    monkeypatch.setattr(Workspace, "commit", lambda _: signal.raise_signal(signal.SIGTERM))
    result = run_cli(project_copy, "compile out/model.simmer --target host --out out")
    assert (result.status, result.err.splitlines()[-1]) == (130, "simmer: interrupted")
    assert (project_copy / "out/report.json").read_bytes() == before
    assert not list(project_copy.glob(".*"))


def test_full_disk_error_names_the_temporary_directory(reduced_project, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "pwrite", raise_disk_full)
    result = run_cli(reduced_project, "reduce teacher.simmer --data stripes.npz --cut 2 --out new")
    assert (result.status, "No space left" in result.err, "TMPDIR" in result.err) == (2, True, True)
    assert not list(reduced_project.glob("*new*"))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("reduce teacher.simmer --data gone.npz --out new", "gone.npz does not exist"),
        ("reduce gone.onnx --data stripes.npz --out new", "gone.onnx does not exist"),
        ("reduce teacher.simmer --data stripes.npz --cut 9 --out new", "Legal cuts: 1, 2, 3"),
        ("reduce teacher.simmer --data stripes.npz --cut 2 --rank 999 --out new", "999"),
        ("reduce teacher.simmer --data stripes.npz", "needs --out"),
        ("reduce teacher.simmer --data stripes.npz --out 0.png", "is a file"),
        ("reduce teacher.simmer --data stripes.npz --device tpu --out new", "tpu"),
        ("train teacher.simmer --data stripes.npz --out teacher.simmer", "being trained"),
        ("train net.py:Net --data stripes.npz --out out/model.simmer", "not a teacher"),
        ("compile teacher.simmer --out new", "--data"),
        ("compile out/model.simmer --target z80 --out new", "cortex-m4"),
        ("compile out/model.simmer --name my-oven --out new", "--name"),
        ("compile teacher.simmer --data stripes.npz --size 4096 --out new", "from 1 to 2048"),
        ("compile pointer.tflite --out new", "Git LFS"),
        ("compile empty.simmer --out new", "empty"),
        ("compile half.simmer --out new", "truncated"),
        ("compile out --out new", "pass its model, out/model.simmer"),
        ("compile out/model.tflite --out out", "would replace"),
        ("reduce out/model.simmer --data stripes.npz --out out", "would replace"),
        ("reduce teacher.simmer --data alike.npz --out new", "only one class"),
        ("verify .", "no report.json"),
        ("verify out --min-accuracy 0.9", "--data"),
        ("verify out --junit net.py", "not Simmer's"),
        ("predict out net.py", "net.py"),
        ("predict out ~gone.png", "~gone.png does not exist"),
        ("predict out out/firmware", "out/firmware has no images"),
        ("predict out --bogus 0.png", "--bogus"),
    ],
)
def test_bad_input_exits_2_with_one_message(project_copy, line, cause):
    (project_copy / "pointer.tflite").write_text("version https://git-lfs.github.com/spec/v1\n")
    (project_copy / "empty.simmer").touch()
    (project_copy / "half.simmer").write_bytes((project_copy / "teacher.simmer").read_bytes()[:5000])
    np.savez(project_copy / "alike.npz", x=generate_stripes(9)[0], y=np.ones(9))
    before = set(project_copy.iterdir())
    result = run_cli(project_copy, line)
    assert (result.status, result.out) == (2, "")
    assert cause in result.err.partition("simmer: ")[2]
    assert set(project_copy.iterdir()) == before


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: simmer.predict("out", [generate_stripes(1)[0][0]]), "as paths, not as ndarray"),
        (lambda: simmer.verify({"target": "host"}), "as paths, not as dict"),
        (lambda: simmer.inspect({"weight": 1}), "dict is not callable"),
        (lambda: simmer.reduce("teacher.simmer", {}, "new"), "no splits"),
    ],
)
def test_api_rejects_an_argument_of_the_wrong_type(reduced_project, call, cause):
    with chdir(reduced_project), pytest.raises(simmer.InputError, match=cause):
        call()
