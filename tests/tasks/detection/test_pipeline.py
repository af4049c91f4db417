import json

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

import simmer
from simmer.budget import Budget
from simmer.codegen.pipeline import plan_model
from simmer.data.detection_sources import load_detection_dataset
from simmer.errors import BudgetError, InputError
from simmer.graph import GraphBuilder
from simmer.graph import operators as ops
from simmer.graph.cuts import get_cut_node_name
from simmer.graph.model import Model
from simmer.graph.storage import save_model
from simmer.models import vgg16
from simmer.options import Options
from simmer.pipeline.stages import reduce_model, train_model
from simmer.reduction.layers import Projection
from simmer.reduction.summary import count_float_bytes
from simmer.tasks.detection import metrics, reference
from simmer.tasks.detection.training import paper_method
from simmer.tasks.detection.training.boxes import build_prior_boxes
from simmer.tasks.detection.training.trainer import DetectorTrainer
from simmer.training import loop
from support.boxes import write_squares
from support.float_graphs import RELU, FloatNetwork

MIB = 1 << 20


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Return a directory with the squares, and an untrained backbone with maps at strides 4, 8 and 16."""
    directory = tmp_path_factory.mktemp("detector")
    write_squares(directory / "squares", count=64)
    builder, random = GraphBuilder(), np.random.default_rng(0)
    source = builder.add("input", ops.Input((96, 96, 3)))
    source = builder.add("normalize", ops.Affine(*np.float32([[1 / 64] * 3, [-2] * 3])), source)
    for index, (filters, window) in enumerate([(8, 4), (16, 2), (32, 2)]):
        shape = (filters, window, window, builder[source].shape[2])
        weight = random.normal(0, 0.2, shape).astype(np.float32)
        source = builder.add(
            f"conv{index}", ops.Conv(weight, np.zeros(filters, "f"), stride=shape[1:3]), source
        )
        source = builder.add(f"relu{index}", ops.Activation("clamp", clamp=ops.RELU), source)
    save_model(Model(builder.finish(source)), directory / "backbone.simmer")
    return directory


@pytest.fixture(scope="module")
def data(directory):
    return load_detection_dataset(directory / "squares")


@pytest.fixture(scope="module")
def teacher(directory, data):
    source, options = directory / "backbone.simmer", Options(epochs=25, device="cpu")
    result = train_model(DetectorTrainer, source, data, options, directory / "checkpoints")
    assert result.scores["float"] > 0.8
    save_model(result.model, directory / "teacher.simmer")
    return directory / "teacher.simmer"


def compute_int8_map50(model, data):
    split = data.test.resized(model.graph.input.shape[:2])
    return metrics.evaluate_detector(
        lambda batch: reference.run_detector(model, batch), split, model.labels
    ).map50


def test_reduce_gives_firmware_that_detects_boxes(directory, teacher, tmp_path):
    out, squares = tmp_path / "out", directory / "squares"
    report = simmer.reduce(teacher, squares, out, flash="28KiB", ram="20KiB", epochs=12, device="cpu")
    assert set(report["map50"]) == {"teacher", "epoch0", "float", "int8"}
    assert report["map50"]["int8"] > 0.8
    assert set(report["ap_by_class"]) == {"red", "blue"}
    assert report["flash_bytes"] <= 28 * 1024 and report["ram_bytes"] <= 20 * 1024
    assert report["parity"]["mismatches"] == 0
    assert report["teacher_epochs"] == 0
    assert sum(candidate["chosen"] for candidate in report["search"]["candidates"]) == 1

    image = np.full((320, 640, 3), 125, np.uint8)
    image[100:220, 300:540] = 30, 30, 230
    Image.fromarray(image).save(tmp_path / "wide.png")
    (prediction,) = simmer.predict(out, [tmp_path / "wide.png"])
    assert prediction["boxes"][0]["label"] == "blue"
    np.testing.assert_allclose(prediction["boxes"][0]["box"], [300, 100, 540, 220], atol=45)


def test_default_budget_is_returned_and_met(data, teacher, tmp_path):
    result = reduce_model(DetectorTrainer, teacher, data, Options(epochs=0, device="cpu"), tmp_path)
    assert result.budget == Budget(MIB, 320 << 10)
    assert result.budget.allows(plan_model(result.model, Options().core, result.budget).cost)


def test_paper_method_trains_and_quantizes(data, teacher, tmp_path, monkeypatch):
    monkeypatch.setattr(DetectorTrainer, "max_quantization_drop", -1)
    options = Options(cut=2, rank=(6,), epochs=25, training_plan={"head_image_count": 96}, device="cpu")
    result = reduce_model(DetectorTrainer, teacher, data, options, tmp_path)
    fields = json.loads(json.dumps(result.report_fields))
    assert any(tmp_path.rglob("qat*.pt"))
    assert fields["spectrum"]["rank"] == 6
    assert fields["float_bytes"]["reduction"] == 4 * 6 * (8 * 8 * 16 + 1)
    assert compute_int8_map50(result.model, data) > max(0.2, result.scores["float"] - 0.1)


def test_reduce_resumes_to_identical_model(directory, data, tmp_path, monkeypatch):
    source, options = directory / "backbone.simmer", Options(cut=2, epochs=2, device="cpu")
    expected = reduce_model(DetectorTrainer, source, data, options, tmp_path / "expected").model
    save, saves = loop.save_checkpoint, []

    def save_then_stop(*arguments):
        save(*arguments)
        saves.append(arguments[0].name)
        if len(saves) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(loop, "save_checkpoint", save_then_stop)
    with pytest.raises(KeyboardInterrupt):
        reduce_model(DetectorTrainer, source, data, options, tmp_path / "parts")
    resumed = reduce_model(DetectorTrainer, source, data, options, tmp_path / "parts").model
    assert "teacher.pt" not in saves[2:]
    for one, other in zip(expected.graph.nodes, resumed.graph.nodes, strict=True):
        np.testing.assert_equal(one.operator.get_arrays(), other.operator.get_arrays())


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"budget": Budget(flash_bytes=2000)}, BudgetError, "the smallest, on images of 64 x 64, needs"),
        ({"budget": Budget(ram_bytes=2000)}, BudgetError, "no detector fits"),
        ({"cut": 2, "rank": (6,), "budget": Budget(flash_bytes=2000)}, BudgetError, "bytes of flash"),
        ({"cut": 9}, InputError, "cut 9 is not legal"),
        ({"cut": 2, "rank": (500,)}, InputError, "--rank 500 is above"),
        ({"reduction": "as"}, InputError, "reduced by POD"),
        ({"rank": (4, 2, 2)}, InputError, "one --rank"),
        ({"cut": 0}, InputError, "cut 0 is not legal"),
        ({"cut": 0, "rank": (6,)}, InputError, "cut 0 is not legal"),
        ({"head": "fnn"}, InputError, "--head shapes"),
        ({"head_depth": 1}, InputError, "--head-depth shapes"),
        ({"head_width": 8}, InputError, "--head-width shapes"),
    ],
)
def test_reduce_rejects_bad_options_before_training(directory, data, tmp_path, changes, error, message):
    with pytest.raises(error, match=message):
        reduce_model(
            DetectorTrainer, directory / "backbone.simmer", data, Options(device="cpu", **changes), tmp_path
        )
    assert not any(tmp_path.iterdir())


def test_train_accepts_backbone_that_needs_larger_images_than_the_flip_test(data, tmp_path):
    network = FloatNetwork((224, 224, 3))
    for stride, window, channel_count in [(8, 8, 3), (1, 9, 4)]:
        weight = np.random.default_rng(0).normal(0, 0.01, (4, window, window, channel_count)).astype("f")
        network.add_layer(ops.Conv(weight, np.zeros(4, "f"), stride=(stride, stride)))
        network.add_layer(RELU)
    save_model(Model(network.builder.finish(network.last)), tmp_path / "unpadded.simmer")
    options = Options(size=(128, 128), training_plan={"teacher_step_count": 1}, device="cpu")
    result = train_model(DetectorTrainer, tmp_path / "unpadded.simmer", data, options, tmp_path)
    assert result.report_fields["epochs"] > 0 and result.model.graph.input.shape == (128, 128, 3)


def test_ssd300_and_reduced_form_match_paper_priors_and_sizes(data, tmp_path):
    weights = vgg16().state_dict()
    safetensors.torch.save_file(weights, tmp_path / "vgg.safetensors")
    full = DetectorTrainer(
        "simmer.models:ssd300", data, Options(weights=tmp_path / "vgg.safetensors")
    ).teacher
    graph = full.graph
    np.testing.assert_array_equal(
        graph["features.28"].operator.weight, weights["features.28.weight"].permute(0, 2, 3, 1)
    )
    cut = graph[get_cut_node_name(graph, paper_method.DEFAULT_CUT)]
    projection = Projection(torch.empty(paper_method.DEFAULT_RANK, cut.size).T)
    reduced = paper_method.build_reduced_detector(graph.extract_prefix(cut.name), projection, data.classes)
    assert cut.shape == (38, 38, 256)
    assert [len(build_prior_boxes(model.graph, model.decoding)) for model in (full, reduced)] == [8732, 5782]
    sizes = count_float_bytes(graph, reduced.graph, cut.name)
    assert sizes.pop("teacher") / MIB == pytest.approx(91.09, abs=0.01)
    assert sizes["reduction"] / MIB == pytest.approx(70.5, abs=0.01)
    assert sum(sizes.values()) / MIB == pytest.approx(77.45, abs=0.01)


def test_candidate_over_budget_after_training_is_pruned(data, teacher, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("simmer.search.costs.MARGINS", (0.0, 0.0, -0.4))
    options = Options(budget=Budget(cycles=2_000_000), cut=3, epochs=10, device="cpu")
    model = reduce_model(DetectorTrainer, teacher, data, options, tmp_path).model
    assert "channels are pruned" in capsys.readouterr().err
    assert plan_model(model, options.core, options.budget).cost.cycles <= 2_000_000
    assert compute_int8_map50(model, data) > 0.7
