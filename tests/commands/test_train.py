import os
import re

from support.commands import run_cli
from support.stripes import NETWORK


def test_train_accepts_paths_with_a_tilde_and_undecodable_bytes(project_copy):
    name = os.fsdecode(b"~caf\xe9")
    (project_copy / "stripes.npz").rename(project_copy / "~stripes.npz")
    (project_copy / "teacher.simmer").rename(project_copy / f"{name}.simmer")
    result = run_cli(project_copy, f"train {name}.simmer --data ~stripes.npz --epochs 1 --out {name}2.simmer")
    assert (result.status, result.out.endswith("~caf\\udce92.simmer\n")) == (0, True), result.err


def test_deadline_stop_is_printed_as_a_warning(project_copy, monkeypatch):
    monkeypatch.setattr("simmer.pipeline.training_plan.DEADLINE_MARGIN_SECONDS", -1e9)
    result = run_cli(
        project_copy, "train net.py:Net --data stripes.npz --epochs 2 --time 1h --out new.simmer"
    )
    assert re.search(r"warning +training stopped at its deadline", result.out), result.err


def test_train_builds_the_network_once(project_copy):
    (project_copy / "counted.py").write_text(NETWORK + "        print('network built')\n")
    result = run_cli(project_copy, "train counted.py:Net --data stripes.npz --epochs 1 --out new.simmer")
    assert (result.status, result.err.count("network built")) == (0, 1)
