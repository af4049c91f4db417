import itertools
import json
import time
from dataclasses import replace

import numpy as np
import pytest
import torch

import simmer
from simmer.budget import Budget
from simmer.errors import InputError
from simmer.graph.model import Model
from simmer.graph.storage import save_model, serialize_model
from simmer.options import Options
from simmer.pipeline import stage_allocation, training_plan
from simmer.pipeline.stage_allocation import plan_reduction
from simmer.pipeline.stages import reduce_model
from simmer.pipeline.training_plan import PlanBuilder
from simmer.tasks.classification.training.trainer import ClassifierTrainer
from support.tiny_teacher import (
    build_dataset,
    build_untrained_graph,
    generate_stripe_dataset,
    get_trained_teacher,
)

TIMED = Options(budget=Budget(12 << 10), time=3.0, device="cpu")


@pytest.fixture
def source(tmp_path):
    save_model(Model(get_trained_teacher()), tmp_path / "teacher.simmer")
    return tmp_path / "teacher.simmer"


def build_plan(source, data, options):
    builder, trainer = PlanBuilder(options, 1800), ClassifierTrainer(source, data, options)
    plan_reduction(trainer, trainer.choose_method(), builder)
    return builder


def test_timed_run_gives_the_same_bytes_on_a_slow_clock(source, tmp_path, monkeypatch):
    expected = reduce_model(ClassifierTrainer, source, generate_stripe_dataset(), TIMED, tmp_path / "idle")
    assert 0 < expected.report_fields["epochs"] < 150
    monkeypatch.setattr(time, "monotonic", itertools.count(0, 0.05).__next__)
    actual = reduce_model(ClassifierTrainer, source, generate_stripe_dataset(), TIMED, tmp_path / "busy")
    assert actual.report_fields["distillation_seconds"] > TIMED.time
    assert serialize_model(actual.model) == serialize_model(expected.model)
    assert not actual.report_fields["stopped_at_deadline"]


def test_recipe_with_the_reported_plan_repeats_the_firmware(source, tmp_path):
    data = generate_stripe_dataset()
    images = np.concatenate([split.pictures(slice(None)) for split in (data.train, data.test)])
    np.savez(tmp_path / "data.npz", x=images, y=np.concatenate([data.train.labels, data.test.labels]))
    arguments = {"model": source, "data": tmp_path / "data.npz", "target": "host"}
    report = simmer.reduce(out=tmp_path / "first", time="3s", **arguments)
    assert report["budget"]["flash_bytes"] == 1 << 20
    lines = [f"{name} = {json.dumps(count)}" for name, count in report["training_plan"].items()]
    (tmp_path / "recipe.toml").write_text("\n".join(["[training-plan]", *lines]))
    thread_count = torch.get_num_threads()
    torch.set_num_threads(thread_count + 1)
    try:
        repeated = simmer.reduce(out=tmp_path / "second", recipe=tmp_path / "recipe.toml", **arguments)
    finally:
        torch.set_num_threads(thread_count)
    assert repeated["training_plan"] == report["training_plan"]
    assert len({(tmp_path / name / "firmware/model.c").read_bytes() for name in ("first", "second")}) == 1


def test_deadline_stops_training_and_is_reported(source, tmp_path, monkeypatch):
    monkeypatch.setattr(training_plan, "DEADLINE_MARGIN_SECONDS", -1e6)
    result = reduce_model(ClassifierTrainer, source, generate_stripe_dataset(), TIMED, tmp_path / "run")
    assert result.report_fields["stopped_at_deadline"] and result.report_fields["epochs"] == 0
    assert result.model.int8_graph and not any(tmp_path.rglob("final*"))


def test_time_scales_the_steps_up_to_the_default(source):
    times = (4, 8, 1000, None)
    counts = [
        build_plan(source, generate_stripe_dataset(), Options(cut=2, time=each)).plan.final_step_counts
        for each in times
    ]
    assert counts[0] < counts[1] < counts[2] == counts[3] == (60 * 16,)


@pytest.mark.parametrize("cheap_seconds, expected", [(10, 600), (0, 500)])
def test_short_time_samples_only_a_costly_test_split_and_logs_it(
    source, tmp_path, monkeypatch, capsys, cheap_seconds, expected
):
    monkeypatch.setattr(stage_allocation, "CHEAP_SCORING_SECONDS", cheap_seconds)
    options = Options(cut=2, time=1e-6, device="cpu")
    result = reduce_model(ClassifierTrainer, source, generate_stripe_dataset(2400), options, tmp_path)
    assert result.report_fields["training_plan"]["test_image_count"] == expected
    assert capsys.readouterr().err.count("on a sample of 500 of the 600 images") == (
        2 if expected < 600 else 0
    )


def test_time_bounds_head_fitting_for_many_classes(tmp_path):
    save_model(Model(build_untrained_graph()), tmp_path / "network.simmer")
    data = build_dataset(
        np.zeros((4000, 12, 12, 3), np.uint8), np.arange(4000) % 1000, tuple(map(str, range(1000)))
    )
    builder = build_plan(tmp_path / "network.simmer", data, Options(cut=2, time=60, device="cpu"))
    assert builder.plan.head_step_count < 300 and builder.spent_seconds < 60


@pytest.mark.parametrize(
    "table, message",
    [
        ({"steps": 3}, "no count 'steps'"),
        ({"head_step_count": (1, 2)}, "one integer"),
        ({"head_image_count": 0}, "at least 1"),
        ({"qat_step_counts": (1, 2)}, "needs 1 counts"),
        ({"final_step_counts": 5}, "contradicts --epochs"),
    ],
)
def test_bad_training_plan_is_rejected(source, table, message):
    with pytest.raises(InputError, match=message):
        build_plan(source, generate_stripe_dataset(), replace(Options(cut=2, epochs=1), training_plan=table))
