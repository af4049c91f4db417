import numpy as np
import pytest
import torch
from scipy.special import log_softmax, rel_entr, softmax

from simmer.graph.passes.resize_input import resize_input
from simmer.nn.graph_module import GraphModule
from simmer.tasks.classification.training import supervision as supervision_module
from simmer.tasks.classification.training.supervision import (
    ClassifierSupervision,
    choose_batch_size,
    compute_distillation_loss,
)
from simmer.training.inference import compute_outputs
from simmer.training.schedule import SCRATCH_LR, Schedule
from support.tiny_teacher import CPU, build_untrained_graph, generate_stripe_dataset, get_trained_teacher


@pytest.mark.parametrize("mode", ["online", "mixup", "cached", "larger"])
def test_student_learns_from_the_teacher_alone_and_leaves_it_unchanged(mode, monkeypatch):
    monkeypatch.setattr(supervision_module, "DISTILLATION_WEIGHT", 1)
    if mode == "mixup":
        monkeypatch.setattr(supervision_module, "FULL_STRENGTH_EPOCHS", 3)
    data, size = generate_stripe_dataset(), (16, 16) if mode == "larger" else (12, 12)
    supervision = ClassifierSupervision(data, CPU, get_trained_teacher())
    before = {name: tensor.clone() for name, tensor in supervision.teacher.state_dict().items()}
    if mode == "cached":
        supervision.cache_teacher_logits(2)
        supervision.teacher.register_forward_hook(lambda *_: pytest.fail("the teacher ran in training"))
    student = GraphModule(resize_input(build_untrained_graph(seed=1), size))
    supervision.train(student, Schedule(64, SCRATCH_LR))
    predictions = compute_outputs(student, data.test.resized(size), CPU).argmax(dim=1).numpy()
    assert (predictions == data.test.labels).mean() > 0.9
    assert all(torch.equal(tensor, before[name]) for name, tensor in supervision.teacher.state_dict().items())


def test_distillation_loss_sums_over_classes_and_averages_over_batch():
    student, teacher = np.random.default_rng(0).normal(size=(2, 5, 7)) * 3
    labels = np.array([0, 6, 3, 3, 1])
    divergence = rel_entr(softmax(teacher / 2, axis=1), softmax(student / 2, axis=1)).sum(axis=1).mean()
    entropy = -log_softmax(student, axis=1)[range(5), labels].mean()
    loss = compute_distillation_loss(*map(torch.from_numpy, (student, teacher, labels)))
    assert loss.item() == pytest.approx(0.5 * 4 * divergence + 0.5 * entropy, rel=1e-5)


@pytest.mark.parametrize(
    "device, epochs, expected", [("cpu", 150, 128), ("cuda", 32, 256), ("cuda", 33, 512)]
)
def test_batch_size_doubles_only_for_long_gpu_runs(device, epochs, expected):
    assert choose_batch_size(50_000, (32, 32), torch.device(device), epochs) == expected
