"""Compares two processes under torchrun with one. Each process runs this file as a script."""

import atexit
import os
import socket
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import torch
from scipy.linalg import subspace_angles
from torch.nn import functional

from simmer.budget import Budget
from simmer.graph.cuts import get_cut_node_name
from simmer.graph.model import Model
from simmer.graph.storage import load_model, save_model
from simmer.options import Options
from simmer.pipeline.stages import reduce_model
from simmer.reduction.attach import attach
from simmer.reduction.design import Design
from simmer.tasks.classification.training.supervision import ClassifierSupervision
from simmer.tasks.classification.training.trainer import ClassifierTrainer
from simmer.training import distributed
from simmer.training.batches import Batches
from simmer.training.devices import choose_device
from simmer.training.inference import compute_outputs
from simmer.training.loop import run_training
from simmer.training.schedule import Schedule
from support.tiny_teacher import generate_stripe_dataset, get_trained_teacher


def compute_results(directory):
    device, data = choose_device("cpu"), generate_stripe_dataset(count=1002)
    graph = load_model(directory / "teacher.simmer").graph
    cut, results = get_cut_node_name(graph, 2), {"logits": compute_outputs(graph, data.test, device).numpy()}
    for design in (Design("pod", (6,), "pce"), Design("as", (3,), "pce"), Design("hosvd", (3, 2, 2), "pce")):
        reduced = attach(
            graph.extract_prefix(cut), design, data.train, 4, device, graph.extract_suffix(cut)
        ).graph
        layer = "reduction_axis2" if design.reduction == "hosvd" else "reduction"
        results[design.reduction] = reduced[layer].operator.weight

    supervision = ClassifierSupervision(data, device, graph)
    supervision.cache_teacher_logits(1)
    results["cached"] = supervision._cached_logits[0].numpy()

    torch.manual_seed(distributed.get_rank())  # The initial weights of rank 0 must be broadcast.
    module, points = torch.nn.Linear(4, 3), torch.from_numpy(results["logits"])
    batches, schedule = (
        Batches([points, points[:, :3].sin()], 16, device),
        Schedule(32, 0.02, bfloat16=False),
    )
    run_training(module, lambda module, x, y: functional.mse_loss(module(x), y), batches, schedule)
    return results | {"trained": module.weight.detach().numpy()}


def test_two_processes_match_one_in_subspaces_and_training(tmp_path):
    save_model(Model(get_trained_teacher()), tmp_path / "teacher.simmer")
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    subprocess.run(
        [*launcher, "--master-addr=127.0.0.1", f"--master-port={port}", __file__, tmp_path],
        env=os.environ
        | {"PYTHONPATH": os.pathsep.join(sys.path), "GLOO_SOCKET_IFNAME": socket.if_indextoname(1)},
        check=True,
        timeout=600,
    )
    expected, first, second = (
        compute_results(tmp_path),
        np.load(tmp_path / "0.npz"),
        np.load(tmp_path / "1.npz"),
    )
    assert np.array_equal(first["trained"], second["trained"])
    assert np.array_equal(first["head"], second["head"]) and first["score"] == second["score"] > 0.9
    assert first["group_ended"] and second["group_ended"]
    for actual in (first, second):
        for reduction in ("pod", "as", "hosvd"):
            assert subspace_angles(actual[reduction].T, expected[reduction].T).max() < 0.01
        for key, tolerance in (("logits", 1e-4), ("cached", 0.1), ("trained", 0.01)):
            assert np.allclose(actual[key], expected[key], atol=tolerance)


if __name__ == "__main__":
    directory = Path(sys.argv[1])
    # Registered first, so it runs after Simmer has left the group.
    atexit.register(lambda: np.savez(directory / f"{rank}.npz", group_ended=group() is None, **arrays))
    arrays = compute_results(directory)
    plan = {"candidate_count": 2, "variant_count": 0, "head_step_count": 10}
    options = Options(budget=Budget(12 << 10), epochs=1, training_plan=plan, device="cpu")
    result = reduce_model(
        ClassifierTrainer, directory / "teacher.simmer", generate_stripe_dataset(), options, directory
    )
    arrays |= {"head": result.model.int8_graph["head"].operator.weight, "score": result.scores["float"]}
    assert distributed.get_world_size() == 2
    rank, group = distributed.get_rank(), weakref.ref(torch.distributed.group.WORLD)
