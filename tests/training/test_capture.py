"""A GPU replays a step as a CUDA graph. These tests check its requirements on a CPU."""

from dataclasses import replace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from simmer.budget import Budget
from simmer.data.detection_sources import load_detection_dataset
from simmer.graph.model import Model
from simmer.graph.passes.resize_input import resize_input
from simmer.graph.storage import save_model
from simmer.nn.graph_module import GraphModule
from simmer.options import Options
from simmer.pipeline.stages import reduce_model
from simmer.tasks.classification.training.supervision import FULL_STRENGTH_EPOCHS, ClassifierSupervision
from simmer.tasks.classification.training.trainer import ClassifierTrainer
from simmer.tasks.detection.training.trainer import DetectorTrainer
from simmer.training.schedule import Schedule
from simmer.training.step import Step
from support.architectures import FAMILIES, build_mobilenet
from support.boxes import write_squares
from support.tiny_teacher import CPU, build_untrained_graph, generate_stripe_dataset, get_trained_teacher

STEP_COUNT_NAMES = (
    "teacher_step_count",
    "head_step_count",
    "search_step_counts",
    "final_step_counts",
    "qat_step_counts",
)
OPTIONS = Options(
    training_plan=dict.fromkeys(STEP_COUNT_NAMES, 2) | {"cached_view_count": 0, "head_image_count": 32},
    device="cpu",
)


class Audit(TorchDispatchMode):
    """Records calls that synchronize a GPU. Within `check`, a tensor made with no device is a meta one."""

    def __init__(self):
        super().__init__()
        self.violations, self.descriptions = set(), set()

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        result = function(*arguments, **keywords or {})
        is_masked = any(
            isinstance(leaf, torch.Tensor) and leaf.dtype == torch.bool for leaf in tree_leaves(arguments)
        )
        has_dynamic_shape = torch.Tag.dynamic_output_shape in function.tags and (
            is_masked or function is not torch.ops.aten.index.Tensor
        )
        is_from_host = function is torch.ops.aten.lift_fresh.default or any(
            isinstance(leaf, torch.Tensor) and leaf.is_meta for leaf in tree_leaves(result)
        )
        if has_dynamic_shape or is_from_host or torch.Tag.data_dependent_output in function.tags:
            self.violations.add(str(function))
        return result

    def check(self, step, *arguments):
        with torch.device("meta"), self:
            return step(*arguments)


@pytest.fixture
def audit(monkeypatch):
    """Audit the second step of every run that a GPU would capture."""
    audit, run_step, schedules = Audit(), Step.__call__, []

    def get_learning_rate(schedule, step):
        schedules.append(schedule if step == 1 and schedule.capture else None)
        return 1e-3

    def audit_step(step, batch):
        if not schedules[-1]:
            return run_step(step, batch)
        audit.descriptions.add(schedules[-1].description)
        return audit.check(run_step, step, batch)

    get_trained_teacher()
    monkeypatch.setattr(Schedule, "get_learning_rate", get_learning_rate)
    monkeypatch.setattr(Step, "__call__", audit_step)
    return audit


@pytest.mark.parametrize(
    "step",
    [
        lambda x: x.sum().item(),
        lambda x: x[x > 0],
        lambda x: torch.tensor([1.0], device=x.device),
        lambda x: torch.arange(3),
    ],
)
def test_audit_detects_each_kind_of_synchronization(step):
    audit = Audit()
    audit.check(step, torch.ones(3))
    assert audit.violations


@pytest.mark.parametrize(("reduction", "rank", "head"), [("pod", (8,), "fnn"), ("hosvd", (4, 2, 2), "pce")])
def test_paper_method_is_capturable(audit, tmp_path, reduction, rank, head):
    save_model(Model(get_trained_teacher()), tmp_path / "teacher.simmer")
    options = replace(OPTIONS, cut=2, reduction=reduction, rank=rank, head=head)
    reduce_model(ClassifierTrainer, tmp_path / "teacher.simmer", generate_stripe_dataset(), options, tmp_path)
    assert "Distilling" in audit.descriptions and not audit.violations


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_is_capturable(audit, family):
    data = generate_stripe_dataset().resized((16, 16), 3)
    data.train.labels[:] %= 3
    ClassifierSupervision(data, CPU).train(GraphModule(FAMILIES[family]()), Schedule(2))
    assert audit.descriptions and not audit.violations


def test_mixup_distillation_at_another_size_is_capturable(audit):
    supervision = ClassifierSupervision(generate_stripe_dataset(32), CPU, get_trained_teacher())
    student = GraphModule(resize_input(build_untrained_graph(seed=1), (16, 16)))
    supervision.train(student, Schedule(FULL_STRENGTH_EPOCHS + 1))  # An epoch is one step.
    assert audit.descriptions and not audit.violations


@pytest.mark.parametrize(
    ("changes", "description"),
    [
        ({"budget": Budget(64 << 10)}, "Distilling"),
        ({"cut": 3, "rank": (4,)}, "Fitting the head"),
    ],
)
def test_detector_training_is_capturable(audit, tmp_path, monkeypatch, changes, description):
    monkeypatch.setattr(DetectorTrainer, "max_quantization_drop", -1)
    write_squares(tmp_path / "squares", count=24)
    save_model(Model(build_mobilenet(32)), tmp_path / "backbone.simmer")
    data = load_detection_dataset(tmp_path / "squares")
    reduce_model(
        DetectorTrainer,
        tmp_path / "backbone.simmer",
        data,
        replace(OPTIONS, size=(64, 64), **changes),
        tmp_path,
    )
    assert {"Training the teacher", description, "QAT"} <= audit.descriptions and not audit.violations
