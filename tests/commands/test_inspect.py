import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import simmer
from simmer import cli, limits
from simmer.commands import inspect
from simmer.graph.model import Model
from simmer.graph.operators import RELU
from simmer.graph.storage import save_model
from support.commands import run_cli, run_json
from support.graphs import RandomNetwork


def write_image(path, seed):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (16, 16, 3), np.uint8)).save(path)


def write_sequential_model(path, layer_count):
    network = RandomNetwork((8, 8, 3), pixels=True)
    for _ in range(layer_count):
        output = network.conv(4, clamp=RELU)
    save_model(Model(int8_graph=network.finish(output)), path)
    return path


def get_column(result, key):
    return [result["splits"][name][key] for name in ("train", "validation", "test")]


@pytest.fixture
def class_directories(tmp_path):
    """Write given train and test splits. One test image is a copy of a training image."""
    for seed in range(30):
        write_image(tmp_path / "data/train" / ("cat" if seed < 20 else "dog") / f"{seed}.png", seed)
    for seed in (0, 40, 41):
        write_image(tmp_path / f"data/test/cat/{seed}.png", seed)
    return tmp_path / "data"


def test_classification_data_is_described(class_directories, capsys):
    assert cli.main(["inspect", "--data", str(class_directories), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["task"], result["classes"]) == ("classification", ["cat", "dog"])
    assert get_column(result, "origin") == ["given", "drawn", "given"]
    assert get_column(result, "boxes") == [0, 0, 0]
    assert get_column(result, "duplicates") == [0, 0, 1]
    train, validation, test = get_column(result, "class_counts")
    assert (train["dog"] + validation["dog"], test) == (10, {"cat": 3, "dog": 0})
    assert sum(get_column(result, "images")) == 33


def test_detection_data_counts_boxes_and_background_images(tmp_path, capsys):
    (tmp_path / "labels").mkdir()
    (tmp_path / "classes.txt").write_text("nut\nbolt\n")
    for index in range(30):
        write_image(tmp_path / f"images/{index}.png", index)
        boxes = ["0 0.3 0.3 0.2 0.2\n", "1 0.7 0.7 0.2 0.2\n"][: index % 3]
        (tmp_path / f"labels/{index}.txt").write_text("".join(boxes))
    result = simmer.inspect(data=tmp_path)
    assert (result["task"], result["classes"]) == ("detection", ["nut", "bolt"])
    assert (sum(get_column(result, "images")), sum(get_column(result, "boxes"))) == (30, 30)
    assert sum(counts["bolt"] for counts in get_column(result, "class_counts")) == 10
    assert get_column(result, "origin") == ["given", "drawn", "drawn"]
    assert any(simmer.inspect(data=tmp_path, seed=seed) != result for seed in (1, 2))
    assert cli.main(["inspect", "--data", str(tmp_path)]) == 0
    assert "Boxes of each class" in capsys.readouterr().out


def test_model_and_data_are_shown_together_without_torch(class_directories, tmp_path):
    arguments = [
        "inspect",
        str(write_sequential_model(tmp_path / "model.simmer", 2)),
        "--data",
        str(class_directories),
    ]
    script = (
        f"import sys, simmer.cli; assert not simmer.cli.main({arguments}); assert 'torch' not in sys.modules"
    )
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "Legal cuts" in output and "Data for classification, with 2 classes" in output


def test_inspect_warns_of_a_flat_image_directory(tmp_path):
    for seed in range(10):
        write_image(tmp_path / f"photos/{seed}.png", seed)
    result = run_cli(tmp_path, "inspect --data photos")
    assert result.status == 0
    assert "a directory for each class" in result.err


def test_inspect_needs_a_model_or_data():
    with pytest.raises(simmer.InputError, match="MODEL, --data or both"):
        simmer.inspect()


def test_deep_cuts_are_marked_estimates_near_the_planned_costs(tmp_path, monkeypatch, capsys):
    path = write_sequential_model(tmp_path / "model.simmer", 12)
    planned = simmer.inspect(path)["cuts"]
    monkeypatch.setattr(inspect, "MAX_PLANNED_LAYER_COUNT", 6)
    cuts = simmer.inspect(path)["cuts"]
    assert not any(cut["estimated"] for cut in planned)
    assert cuts[:3] == planned[:3]
    for actual, expected in zip(cuts[3:], planned[3:], strict=True):
        assert actual["estimated"] and actual["macs"] == expected["macs"]
        for key in ("flash_bytes", "ram_bytes", "least_ram_bytes", "cycles"):
            assert actual[key] == pytest.approx(expected[key], rel=0.2), key
    cli.main(["inspect", str(path)])
    assert "4 *" in capsys.readouterr().out


def test_planned_layer_count_is_linear_in_depth(tmp_path, monkeypatch):
    node_counts, plan = [], inspect.plan

    def count_and_plan(graph, *arguments):
        node_counts.append(len(graph.nodes))
        return plan(graph, *arguments)

    monkeypatch.setattr(inspect, "plan", count_and_plan)
    monkeypatch.setattr(inspect, "MAX_PLANNED_LAYER_COUNT", 20)
    assert len(simmer.inspect(write_sequential_model(tmp_path / "model.simmer", 80))["cuts"]) == 80
    assert sum(node_counts) < 2 * 80


def test_inspect_lists_cuts_with_growing_costs(reduced_project):
    cuts = run_json(reduced_project, "inspect --size 12 16 net.py:Net")["cuts"]
    assert [(cut["cut"], cut["shape"]) for cut in cuts] == [(1, [6, 8, 8]), (2, [3, 4, 8]), (3, [3, 4, 8])]
    assert cuts[0]["macs"] == 12 * 16 * 8 * 27
    assert cuts[0]["flash_bytes"] < cuts[1]["flash_bytes"] < cuts[2]["flash_bytes"]
    assert "Legal cuts for a 12x16x3 input" in run_cli(reduced_project, "inspect out/model.tflite").out


@pytest.mark.parametrize("limit", ["MAX_MODEL_FILE_BYTES", "MAX_LAYER_COUNT", "MAX_TENSOR_ELEMENT_COUNT"])
@pytest.mark.parametrize("model", ["model.simmer", "model.tflite", "model.onnx"])
def test_inspect_rejects_a_model_over_a_limit(reduced_project, monkeypatch, limit, model):
    monkeypatch.setattr(limits, limit, 3)
    monkeypatch.setattr(f"simmer.graph.graph.{limit}", 3, raising=False)  # It imports the limits by name.
    result = run_cli(reduced_project, f"inspect out/{model}")
    assert (result.status, "past Simmer's limit" in result.err) == (2, True), result.err
