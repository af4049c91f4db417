import json
from collections import Counter
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
from PIL import Image

from simmer.budget import Budget
from simmer.data import image_store
from simmer.data.pictures import read_picture
from simmer.data.resize import fit
from simmer.data.sources import load_data
from simmer.errors import BudgetError, InputError
from simmer.graph import operators as ops
from simmer.graph import storage
from simmer.graph.model import Model
from simmer.options import Options
from simmer.pipeline.stages import reduce_model, train_model
from simmer.quantize import reference
from simmer.tasks.classification.training import supervision, trainer
from simmer.tasks.classification.training.paper_method import PaperMethod
from simmer.tasks.classification.training.trainer import ClassifierTrainer
from simmer.training import loop
from support.architectures import build_mobilenet
from support.float_graphs import FloatNetwork
from support.tiny_teacher import (
    CLASSES,
    build_dataset,
    build_untrained_graph,
    generate_stripe_dataset,
    get_trained_teacher,
)

SMALL_PLAN = {"head_step_count": 100, "teacher_head_step_count": 100, "teacher_step_count": 16}
OPTIONS = Options(cut=2, epochs=0, training_plan=SMALL_PLAN, device="cpu")


@pytest.fixture
def save_teacher(tmp_path):
    get_trained_teacher()

    def save(graph=None, labels=()):
        storage.save_model(Model(graph or get_trained_teacher(), labels=labels), tmp_path / "source.simmer")
        return tmp_path / "source.simmer"

    return save


def compute_int8_accuracy(graph, split):
    scores = reference.run(graph, split.pictures(slice(None)))[graph.outputs[0]]
    return (scores.argmax(axis=1) == split.labels).mean()


@pytest.mark.parametrize("head", ["fnn", "pce"])
@pytest.mark.parametrize("reduction, rank", [("pod", (12,)), ("as", (6,)), ("hosvd", (4, 2, 2))])
def test_paper_method_distills_and_quantizes_every_reduction_and_head(
    save_teacher, tmp_path, reduction, rank, head
):
    data = generate_stripe_dataset()
    options = replace(OPTIONS, reduction=reduction, rank=rank, head=head, epochs=1)
    result = reduce_model(ClassifierTrainer, save_teacher(), data, options, tmp_path)
    model, fields = result.model, json.loads(json.dumps(result.report_fields))
    assert set(result.scores) == {"teacher", "epoch0", "float"} and min(result.scores.values()) > 0.85
    assert compute_int8_accuracy(model.int8_graph, data.test) >= result.scores["float"] - 0.02
    assert model.cut in model.int8_graph and model.labels == CLASSES
    assert fields["spectrum"]["reduction"] == reduction
    assert (fields["epochs"], len(fields["active_neurons"])) == (1, 3)


@pytest.mark.parametrize(
    "changes, error, cause",
    [
        ({"cut": 4}, InputError, "Legal cuts: 1, 2, 3"),
        ({"rank": (257,)}, InputError, "256 training images"),
        ({"rank": (257,), "cut": None}, InputError, "256 training images"),
        ({"rank": (13,), "cut": 3}, InputError, "12 values"),
        ({"reduction": "hosvd", "cut": 3}, InputError, "not a feature map"),
        ({"cut": 0}, InputError, "cut 0"),
        ({"device": "tpu"}, InputError, "--device"),
        ({"budget": Budget(flash_bytes=100)}, BudgetError, "flash"),
    ],
)
def test_reduce_rejects_bad_options_before_training(
    save_teacher, tmp_path, monkeypatch, changes, error, cause
):
    monkeypatch.setattr(loop, "Optimizer", lambda *_: pytest.fail("training began"))
    source, options = save_teacher(build_untrained_graph(class_count=7)), replace(OPTIONS, **changes)
    with pytest.raises(error, match=cause):
        reduce_model(ClassifierTrainer, source, generate_stripe_dataset(), options, tmp_path)


@pytest.mark.parametrize("seconds, expected", [(1e-9, 2000), (1e9, 2100)])
def test_paper_method_uses_every_image_unless_time_is_short(
    save_teacher, tmp_path, monkeypatch, seconds, expected
):
    monkeypatch.setattr(trainer, "attach", attach := Mock(wraps=trainer.attach))
    data, options = generate_stripe_dataset(4200), replace(OPTIONS, time=seconds)
    fields = reduce_model(ClassifierTrainer, save_teacher(), data, options, tmp_path).report_fields
    assert len(attach.call_args.args[2]) == fields["training_plan"]["head_image_count"] == expected


def test_reduce_rejects_teacher_with_permuted_classes(save_teacher, tmp_path):
    with pytest.raises(InputError, match="class order"):
        reduce_model(
            ClassifierTrainer,
            save_teacher(),
            generate_stripe_dataset(classes=CLASSES[::-1]),
            OPTIONS,
            tmp_path,
        )


def test_reduce_matches_teacher_labels_by_name(save_teacher, tmp_path):
    data = generate_stripe_dataset(classes=CLASSES[::-1])
    result = reduce_model(ClassifierTrainer, save_teacher(labels=CLASSES), data, OPTIONS, tmp_path)
    assert result.model.labels == CLASSES and result.scores["epoch0"] > 0.9


def test_reduce_fits_teacher_to_new_classes_once(save_teacher, tmp_path, monkeypatch):
    data, source = generate_stripe_dataset(classes=CLASSES[:0:-1]), save_teacher()
    first = reduce_model(ClassifierTrainer, source, data, OPTIONS, tmp_path)
    assert first.scores["teacher"] > 0.9 and compute_int8_accuracy(first.model.int8_graph, data.test) > 0.9
    monkeypatch.setattr(PaperMethod, "initialize", lambda *_: pytest.fail("epoch 0 ran again"))
    monkeypatch.setattr(
        supervision, "_compute_label_loss", lambda *_: pytest.fail("the teacher trained again")
    )
    resumed = reduce_model(ClassifierTrainer, source, data, OPTIONS, tmp_path)
    assert storage.serialize_model(resumed.model) == storage.serialize_model(first.model)
    assert resumed.report_fields == first.report_fields


@pytest.mark.parametrize("outputs", [4, 10])
def test_train_starts_from_scratch_with_dataset_classes(save_teacher, tmp_path, outputs):
    source = save_teacher(build_untrained_graph(outputs))
    result = train_model(ClassifierTrainer, source, generate_stripe_dataset(), Options(epochs=4), tmp_path)
    assert result.scores["float"] > 0.9 and result.model.graph.nodes[-1].shape == (4,)


def test_train_accepts_network_with_one_linear_layer(save_teacher, tmp_path):
    network = FloatNetwork((12, 12, 3))
    network.add_layer(ops.Reshape((432,)))
    source, labels = save_teacher(network.builder.finish(network.add_linear(2))), np.arange(256) % 2
    images = np.random.default_rng(0).integers(0, 50, (256, 12, 12, 3), np.uint8)
    images[np.arange(256), :, :, labels] += 200
    data = build_dataset(images, labels, ("red", "green"))
    assert train_model(ClassifierTrainer, source, data, Options(epochs=4), tmp_path).scores["float"] > 0.9


@pytest.mark.parametrize(
    "max_drop, step_count, expects_qat", [(-1, 8, True), (-1, 0, False), (0.5, 8, False)]
)
def test_qat_runs_only_if_ptq_loses_accuracy(
    save_teacher, tmp_path, monkeypatch, max_drop, step_count, expects_qat
):
    monkeypatch.setattr(ClassifierTrainer, "max_quantization_drop", max_drop)
    data = generate_stripe_dataset()
    options = replace(OPTIONS, training_plan=SMALL_PLAN | {"qat_step_counts": step_count})
    model = reduce_model(ClassifierTrainer, save_teacher(), data, options, tmp_path).model
    assert (
        any(tmp_path.rglob("qat0.pt")) == expects_qat
        and compute_int8_accuracy(model.int8_graph, data.test) > 0.9
    )


def test_search_decodes_large_photos_once_for_all_sizes(save_teacher, tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    for index in range(40):
        (directory := tmp_path / "photos" / "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 256, (70, 90, 3), np.uint8)).save(directory / f"{index}.png")
    monkeypatch.setattr(image_store, "_LARGE_IMAGE_PIXEL_COUNT", 70 * 90 - 1)
    monkeypatch.setattr(image_store, "read_picture", reads := Mock(wraps=read_picture))
    data, options = load_data(tmp_path / "photos"), replace(OPTIONS, cut=None, budget=Budget(12 << 10))
    result = reduce_model(ClassifierTrainer, save_teacher(build_mobilenet(32)), data, options, tmp_path)

    sides = {int(each["description"].split("x")[0]) for each in result.report_fields["search"]["candidates"]}
    assert len(sides) > 1
    paths = [data.train.store.originals.paths[row] for row in data.train.rows]
    for side in sides:
        expected = [fit(read_picture(path, 3), (side, side)) for path in paths]
        assert np.array_equal(data.train.resized((side, side)).pictures(slice(None)), expected)
    counts = Counter(call.args[0] for call in reads.call_args_list)
    assert sorted(counts.values()) == [1] * 35 + [2] * 5  # Five are also read to estimate the image size.
