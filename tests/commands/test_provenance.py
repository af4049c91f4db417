"""The labels are random, so a score shows only whether its images were trained on."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import simmer
from simmer.data.detection_sources import load_detection_dataset
from simmer.data.duplicates import find_recorded_images
from simmer.data.sources import load_data
from simmer.graph import Quantization
from simmer.graph.model import Provenance
from simmer.graph.storage import load_model, save_model
from simmer.tflite.flatbuffer_writer import FileBuilder
from support.boxes import write_squares
from support.scenes import generate_photos, reencode

IMAGES, LABELS = generate_photos(120), np.arange(120) % 2
METHOD = {"cut": 1, "rank": 4, "epochs": 0, "target": "host"}


def run_command(command, *arguments, **options):
    """Return the report, also where a check fails because the model is no better than chance."""
    try:
        return command(*arguments, **options)
    except simmer.ParityError as error:
        return error.report


def save_dataset(path, **arrays):
    np.savez(path, **arrays)
    return path


def build_network():
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 4, 4, 4), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 4, 2, 2), nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(64, 2))


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A teacher and its student, made with different seeds, and the student compiled again with no data."""
    directory = tmp_path_factory.mktemp("project")
    data = save_dataset(directory / "data.npz", x=IMAGES, y=LABELS)
    simmer.train(build_network(), data, directory / "teacher.simmer", epochs=1, seed=7)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "simmer.tasks.classification.training.diagnostics.TeacherDiagnostics.diagnose", lambda self: None
        )
        run_command(
            simmer.reduce, directory / "teacher.simmer", data, directory / "reduced", seed=3, **METHOD
        )
    run_command(simmer.compile, directory / "reduced/model.simmer", out=directory / "out", target="host")
    return directory


@pytest.fixture(scope="module")
def held_out_rows(project):
    return load_data(project / "data.npz", seed=7).test.rows


def test_record_holds_exactly_the_teachers_training_and_validation_images(project, held_out_rows):
    records = load_model(project / "out/model.simmer").provenance.images
    is_seen = find_recorded_images(load_data(project / "data.npz").unsplit, records)
    assert np.array_equal(np.flatnonzero(~is_seen), held_out_rows)
    assert records.nbytes == 33 * is_seen.sum()


def test_verify_and_compile_repeat_the_held_out_score(project, held_out_rows, tmp_path):
    expected = json.loads((project / "reduced/report.json").read_text())["accuracy"]["int8"]
    data, model = project / "data.npz", project / "out/model.simmer"
    for report in (
        run_command(simmer.verify, project / "out", data),
        run_command(simmer.compile, model, data, tmp_path / "out", target="host", seed=1),
    ):
        actual = report["accuracy"]["int8"], report["test_pictures"], report["held_out"]
        assert actual == (expected, len(held_out_rows), True)


def test_changed_training_images_in_a_test_split_are_not_scored(project, held_out_rows, tmp_path):
    images = np.concatenate([reencode(IMAGES, size=48), generate_photos(10, seed=1, size=48)])
    data = save_dataset(tmp_path / "data.npz", x_test=images, y_test=np.arange(130) % 2)
    report = run_command(simmer.verify, project / "out", data)
    assert (report["test_pictures"], report["excluded_images"]) == (
        len(held_out_rows) + 10,
        120 - len(held_out_rows),
    )
    assert any("duplicate training" in warning for warning in report["warnings"])


def test_only_training_images_is_an_input_error(project, held_out_rows, tmp_path):
    rows = np.delete(np.arange(120), held_out_rows)
    with pytest.raises(simmer.InputError, match="nothing is left to score"):
        simmer.verify(project / "out", save_dataset(tmp_path / "data.npz", x=IMAGES[rows], y=LABELS[rows]))


def test_training_again_on_reencoded_data_holds_out_what_the_teacher_did(project, held_out_rows, tmp_path):
    data = save_dataset(tmp_path / "data.npz", x=reencode(IMAGES), y=LABELS)
    simmer.train(project / "teacher.simmer", data, tmp_path / "second.simmer", epochs=1)
    records = load_model(tmp_path / "second.simmer").provenance.images
    unseen = set(np.flatnonzero(~find_recorded_images(load_data(data).unsplit, records)))
    assert unseen <= set(held_out_rows)
    assert len(unseen) > len(held_out_rows) / 2


@pytest.mark.parametrize(("origin", "cause"), [("version1", "version 1"), ("imported", "outside Simmer")])
def test_unknown_training_images_need_a_test_split_for_min_accuracy(project, tmp_path, origin, cause):
    model, data = tmp_path / "model.simmer", project / "data.npz"
    save_model(replace(load_model(project / "out/model.simmer"), provenance=Provenance(origin)), model)
    report = run_command(simmer.compile, model, data, tmp_path / "out", target="host")
    assert (report["held_out"], "accuracy" in report) == (False, origin == "imported")
    with pytest.raises(simmer.InputError, match=f"{cause}.*test split"):
        simmer.verify(tmp_path / "out", data, min_accuracy=0.01)
    arrays = {"x_train": IMAGES[:100], "y_train": LABELS[:100], "x_test": IMAGES[90:], "y_test": LABELS[90:]}
    data = save_dataset(tmp_path / "split.npz", **arrays)
    report = run_command(simmer.verify, tmp_path / "out", data, min_accuracy=0.01)
    assert (report["held_out"], report["test_pictures"]) == (True, 20)


def test_imported_trained_weights_may_know_the_data(project, tmp_path):
    network = build_network()
    network(torch.rand(4, 3, 32, 32))  # sets the batch statistics, as training does
    result = simmer.train(network, project / "data.npz", tmp_path / "teacher.simmer", epochs=1)
    assert not result["held_out"]


def test_tflite_normalization_survives_compile(tmp_path):
    builder, qparams = FileBuilder(), Quantization(1 / 64, 0, "int8")
    source, output = (
        builder.add_tensor("input", (1, 8, 8, 3), qparams),
        builder.add_tensor("output", (1, 3), qparams),
    )
    builder.add_operator("MEAN", [source, builder.add_integers("axes", [1, 2])], output, keepDims=False)
    (tmp_path / "net.tflite").write_bytes(builder.finish(source, [output]))
    Image.new("RGB", (8, 8), (255, 0, 51)).save(tmp_path / "image.png")

    def compile_and_predict(model, **options):
        simmer.compile(tmp_path / model, out=tmp_path / "out", target="host", **options)
        return simmer.predict(tmp_path / "out", tmp_path / "image.png")[0]["scores"]

    assert compile_and_predict("net.tflite", mean="0.2", std="0.8") == [64, -16, 0]
    assert compile_and_predict("out/model.simmer") == [64, -16, 0]
    assert compile_and_predict("out/model.simmer", mean="1") == [0, -64, -51]


def test_classes_are_printed(project, capsys):
    run_command(simmer.verify, project / "out")
    assert "2 classes: '0', '1'" in capsys.readouterr().err


def test_detector_records_its_images_and_those_of_its_backbone(project, tmp_path):
    directory = write_squares(tmp_path / "squares", count=24)
    simmer.train(project / "teacher.simmer", directory, tmp_path / "detector.simmer", epochs=1, size=64)
    records = load_model(tmp_path / "detector.simmer").provenance.images
    data = load_detection_dataset(directory, seed=7)
    assert np.array_equal(np.flatnonzero(~find_recorded_images(data.unsplit, records)), data.test.rows)
    assert find_recorded_images(load_data(project / "data.npz", seed=7).train, records).all()
