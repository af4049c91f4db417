import re

import numpy as np
import pytest
import torch
from torchvision.ops import batched_nms, box_iou

from simmer.codegen.emit.detect import estimate_detection_cost
from simmer.cores import CORES
from simmer.errors import InputError
from simmer.graph.decoding import Decoding
from simmer.graph.model import Model
from simmer.int8.box_decoding import run_nms
from simmer.int8.detection_tables import BOX_ONE, MAX_DETECTIONS
from simmer.int8.qparams import dequantize_array
from simmer.quantize.reference import run
from simmer.targets.device import EmulatedFirmware
from simmer.targets.host import HostFirmware
from simmer.tasks.detection import reference
from simmer.tasks.detection.display import describe_detections, draw_detections
from simmer.tasks.detection.training.boxes import Predictions, build_prior_boxes
from support.firmware import write_firmware
from support.graphs import RandomNetwork, generate_input

PRIORS = (((0.2, 0.3), (0.5, 0.4)), ((0.9, 0.8),))
DECODINGS = {
    "sigmoid": Decoding(PRIORS, centre_step=0.3, size_step=0.3),
    "softmax": Decoding(PRIORS, background=True, centre_step=0.1, size_step=0.2, max_overlap=0.45),
    "few": Decoding(PRIORS, min_score=0.8),
    "all passes": Decoding(PRIORS, centre_step=0.1, size_step=0.1, max_overlap=0.05),
    "huge steps": Decoding((((9.0, 9.0), (1e-4, 1e-4)), ((1.0, 1.0),)), centre_step=1e3, size_step=1e3),
}


def build_detector(decoding, class_count=3):
    network = RandomNetwork((11, 13, 3), pixels=True)
    feature_maps = [network.conv(8), network.conv(8, stride=4)]
    outputs = [
        network.conv(len(priors) * values, window=1, source=source)
        for source, priors in zip(feature_maps, decoding.priors, strict=True)
        for values in (4, class_count + decoding.background)
    ]
    return Model(int8_graph=network.finish(*outputs), decoding=decoding)


def assert_same_boxes(detections, expected):
    for actual_boxes, expected_boxes in zip(detections, expected, strict=True):
        np.testing.assert_array_equal(actual_boxes, expected_boxes)


def test_nms_matches_torchvision():
    rng = np.random.default_rng(0)
    starts = rng.integers(0, 2000, (150, 2))
    corners = np.hstack([starts, starts + rng.integers(800, 2000, (150, 2))])
    scores = rng.permutation(np.arange(1, 301)).reshape(150, 2)
    boxes, labels = torch.tensor(corners).repeat_interleave(2, dim=0).double(), torch.arange(300) % 2
    selected = batched_nms(boxes, torch.tensor(scores).flatten().double(), labels, 0.4)
    assert 20 < len(selected) < MAX_DETECTIONS
    expected = np.column_stack([labels[selected], scores.ravel()[selected], boxes[selected]])
    np.testing.assert_array_equal(run_nms(corners, scores, 1, 40), expected)


@pytest.mark.parametrize("kind", ["sigmoid", "softmax"])
def test_integer_decoding_matches_float_decoding(kind):
    model = build_detector(DECODINGS[kind])
    graph, batch = model.graph, generate_input(model.graph)
    tensors = run(graph, batch)
    feature_maps = [
        torch.tensor(dequantize_array(tensors[name], graph[name].qparams)) for name in graph.outputs
    ]
    float_predictions = Predictions(feature_maps, build_prior_boxes(graph, model.decoding), model.decoding)
    (detections,) = reference.run_detector(model, batch)
    same_box = (
        box_iou(torch.tensor(detections[:, 2:]) / BOX_ONE, float_predictions.corners[0].clamp(0, 1)) > 0.98
    )
    same_score = (
        float_predictions.scores[0, :, detections[:, 0]] - torch.tensor(detections[:, 1]) / 1000
    ).abs().T < 1e-3
    assert len(detections) > 20
    assert (same_box & same_score).any(dim=1).all()


@pytest.mark.parametrize("kind", DECODINGS)
def test_c_decoder_matches_the_reference_under_sanitizers(tmp_path, kind):
    model = build_detector(DECODINGS[kind])
    write_firmware(tmp_path, model.graph, "host", decoding=model.decoding)
    flags = [
        "-O1",
        "-Wall",
        "-Wextra",
        "-Werror",
        "-fsanitize=address,undefined",
        "-fno-sanitize-recover=all",
    ]
    batch = np.concatenate([generate_input(model.graph, 3), np.zeros((1, 11, 13, 3), np.uint8)])
    expected = reference.run_detector(model, batch)
    assert len(expected[0])
    assert_same_boxes(EmulatedFirmware(tmp_path, "model", CORES["host"], flags=flags).detect(batch), expected)


@pytest.mark.parametrize(("core", "kind"), [("cortex-m4", "all passes"), ("cortex-m0plus", "softmax")])
def test_emulated_decoder_matches_the_reference_within_the_planned_cost(tmp_path, core, kind):
    model = build_detector(DECODINGS[kind])
    plan = write_firmware(tmp_path, model.graph, core, decoding=model.decoding)
    firmware, batch = EmulatedFirmware(tmp_path, "model", CORES[core]), generate_input(model.graph)
    assert_same_boxes(firmware.detect(batch), reference.run_detector(model, batch))
    linked = firmware.cost(batch[0])
    assert linked.flash_bytes <= plan.cost.flash_bytes
    assert linked.ram_bytes <= plan.cost.ram_bytes
    cycles_by_function = firmware.measure(batch[0]).by_function
    decoding = sum(
        cycles
        for name, cycles in cycles_by_function.items()
        if name.startswith(("simmer_find", "replace_least"))
    )
    assert 0 < decoding <= estimate_detection_cost(model.graph, model.decoding, CORES[core]).cycles


def test_detect_respects_the_capacity_and_reports_errors(tmp_path):
    model = build_detector(DECODINGS["sigmoid"])
    write_firmware(tmp_path, model.graph, "host", decoding=model.decoding)
    firmware, batch = HostFirmware(tmp_path, "model", flags=["-O0"]), generate_input(model.graph)
    library, arena = firmware.library, firmware.allocate_arena()
    detect = library.get_function("int", "model_detect", "void *, size_t, void *, size_t, size_t *")
    start, count = library.ffi.from_buffer(arena), library.ffi.new("size_t *")
    library.ffi.memmove(library.get_function("void *", "model_input", "void *")(start), batch, batch.size)
    detections = np.full((5, 6), 7, np.uint16)
    boxes = library.ffi.from_buffer(detections)
    assert (detect(start, len(arena), boxes, 3, count), count[0]) == (0, 3)
    np.testing.assert_array_equal(detections, [*reference.run_detector(model, batch)[0][:3], *[[7] * 6] * 2])
    assert (detect(start, len(arena) - 1, boxes, 3, count), count[0]) == (-3, 0)
    assert detect(start, len(arena), library.ffi.NULL, 3, count) == -1


def test_self_test_covers_the_decoding_tables(tmp_path):
    model = build_detector(DECODINGS["sigmoid"])
    write_firmware(tmp_path, model.graph, "host", decoding=model.decoding)
    source = tmp_path / "model.c"
    source.write_text(re.sub(r"(model_scores1\[256\].*\n)\d+", r"\g<1>999", source.read_text()))
    firmware = HostFirmware(tmp_path, "model", flags=["-O0"])
    self_test, arena = (
        firmware.library.get_function("int", "model_self_test", "void *, size_t"),
        firmware.allocate_arena(),
    )
    assert self_test(firmware.library.ffi.from_buffer(arena), len(arena)) == -5


def test_outputs_that_do_not_match_the_priors_are_rejected():
    graph = build_detector(DECODINGS["sigmoid"]).graph
    with pytest.raises(InputError, match="do not fit its priors"):
        estimate_detection_cost(graph, Decoding(PRIORS[::-1]), CORES["host"])


def test_detections_are_drawn_in_original_image_coordinates():
    boxes = np.array([[1, 900, 1024, 2048, 3072, 4096], [0, 100, 0, 0, 9, 9]])
    described = describe_detections(boxes, ["cat", "crème\nbrûlée"], (300, 400))
    assert described == [{"label": "crème\nbrûlée", "score": 0.9, "box": [100, 150, 300, 300]}]
    drawn = np.asarray(draw_detections(np.zeros((300, 400, 1), np.uint8), described)).any(axis=2)
    assert drawn[200, 100] and drawn[200, 300]
    assert not drawn[200, 200] and not drawn[:100].any()
