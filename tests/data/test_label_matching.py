import json
import math
from pathlib import Path

import numpy as np
import pytest

from simmer.data.detection_sources import _find_reader, load_detection_dataset
from simmer.data.formats.file_index import FileIndex
from simmer.data.ground_truth import CORNERS, KIND, LABEL
from simmer.errors import InputError
from support.boxes import format_coco, format_voc, write_image, write_text

CLASSES = "abc"


def write_files(root, files):
    """Write the space-separated `files`: images, `x.txt=CLASS`, `x.xml=CLASS[:FILENAME]`,
    `x.json=CLASS:IMAGE,...` and `list.txt=:IMAGE,...`. Each label has one box of CLASS per image."""
    write_text(root / "classes.txt", "\n".join(CLASSES))
    for file_index, entry in enumerate(files.split()):
        name, _, content = entry.partition("=")
        class_name, _, references = content.partition(":")
        if not content:
            write_image(root / name)
        elif name.endswith(".xml"):
            write_text(root / name, format_voc([(class_name, 21, 11, 60, 20)], filename=references))
        elif name.endswith(".json"):
            images = references.split(",")
            boxes = [
                {"image_id": i, "category_id": file_index, "bbox": [20, 10, 40, 10]}
                for i in range(len(images))
            ]
            write_text(root / name, format_coco(images, boxes, [{"id": file_index, "name": class_name}]))
        else:
            row = f"{CLASSES.index(class_name)} .5 .375 .5 .25"
            write_text(root / name, references.replace(",", "\n") or row)


def read_classes_by_image(root):
    """Return `PATH=CLASSES` for each loaded image, with one letter for each box."""
    data = load_detection_dataset(root)
    return {
        f"{split.store.originals.paths[row].relative_to(root)}="
        + "".join(data.classes[int(box[LABEL])] for box in boxes if box[KIND])
        for split in (data.train, data.validation, data.test)
        for row, boxes in zip(split.rows, split.labels, strict=True)
    }


def read_splits(root):
    return {str(image.path.relative_to(root)): image.split for image in _find_reader(root)().images}


@pytest.mark.parametrize("suffix", ["txt", "xml"])
@pytest.mark.parametrize(
    ("expected", "other_files"),
    [
        ("images/0.jpg=a images/background/0.jpg= images/night/1.jpg=", "labels/0.@=a"),
        ("images/train/x/0.jpg=a images/train/y/0.jpg=", "labels/train/x/0.@=a"),
        ("JPEGImages/x/0.jpg=a JPEGImages/negatives/0.jpg=", "Annotations/0.@=a SegmentationClass/0.png"),
        ("x/0.jpg=a x/1.jpg= empty/0.jpg=", "x/0.@=a figure.png"),
        ("images/train/0.jpg=a", "labels/train/0.@=a images/test/0.jpg images/test/1.jpg"),
        ("images/0.jpg=a", "labels/0.@=a runs/detect/train/results.png runs/detect/predict/labels/0.@=b"),
        ("images/1/2/0.jpg=a images/2/1/0.jpg=b", "labels/1/2/0.@=a labels/2/1/0.@=b"),
        ("photos/x/0.jpg=a photos/y/0.jpg=b", "boxes/x/0.@=a boxes/y/0.@=b"),
        ("train_images/0.jpg=a val_images/0.jpg=b", "train_labels/0.@=a valid_labels/0.@=b"),
        ("images/x/0.jpg=a images/y/1.jpg=b", "labels/0.@=a labels/1.@=b"),
        ("img.jpg=a IMG.jpg=b Img.jpg=", "img.@=a IMG.@=b"),
        ("images/x/0.jpg=a images/X/0.jpg=b", "labels/x/0.@=a labels/X/0.@=b"),
        ("images/IMG.JPG=a", "labels/img.@=a"),
        ("0.jpg=a 0.png=b", "0.jpg.@=a 0.png.@=b"),
        ("images/0.jpg=a", "labels/0.@=a labels_old/0.@=b"),
    ],
)
def test_match_labels_assigns_each_label_and_keeps_backgrounds(tmp_path, suffix, expected, other_files):
    images = " ".join(entry.partition("=")[0] for entry in expected.split())
    write_files(tmp_path, f"{images} {other_files.replace('@', suffix)}")
    assert read_classes_by_image(tmp_path) == set(expected.split())


@pytest.mark.parametrize("suffix", ["txt", "xml"])
@pytest.mark.parametrize(
    ("files", "named_files"),
    [
        ("0.jpg 0.png 0.@=a", "0.jpg 0.png"),
        ("images/x/0.jpg images/y/0.jpg labels/0.@=a", "x/0.jpg y/0.jpg"),
        ("images/0.jpg images/0.@=a labels/0.@=b", "images/0.@ labels/0.@"),
        ("images/x/0.jpg images/y/1.jpg labels/y/0.@=a labels/y/1.@=a", "y/0.@ x/0.jpg"),
        ("images/x/0.jpg images/x/1.jpg labels/y/0.@=a labels/x/1.@=a", "y/0.@ x/0.jpg"),
        ("images/1.jpg images/x/0.jpg images/x/1.jpg labels/0.@=a labels/1.@=a", "labels/0.@ x/0.jpg"),
        ("1.jpg bg/0.jpg bg/2.jpg bg/3.jpg 0.@=a 1.@=a", "0.@ bg/0.jpg"),
    ],
)
def test_match_labels_names_both_files_when_ambiguous(tmp_path, suffix, files, named_files):
    write_files(tmp_path, files.replace("@", suffix))
    with pytest.raises(InputError) as error:
        load_detection_dataset(tmp_path)
    assert all(name in str(error.value) for name in named_files.replace("@", suffix).split())


@pytest.mark.parametrize(
    ("expected", "other_files"),
    [
        (
            "images/train/0.jpg=a images/val/1.jpg=b",
            "labels/train/0.txt=a labels/val/0.txt=b labels/val/1.txt=b",
        ),
        ("0.jpg=a 0.png=b", "0.xml=a:0.jpg 0_1.xml=b:0.png"),
        ("x/0.jpg= y/0.jpg=a", "Annotations/0.xml=a:y/0.jpg"),
        ("x/0.jpg=a negatives/0.jpg=", "Annotations/0.xml=a train.txt=:0 y/1.jpg"),
        ("0.jpg=a 0.png=b", "x.json=a:0.jpg y.json=b:0.png"),
        ("images/0.jpg=ab images/1.jpg=ab", "x.json=a:0.jpg,1.jpg y.json=b:C:\\images\\1.jpg,/old/0.jpg"),
        ("0.jpg=a 1.jpg=a", "all.json=a:0.jpg,1.jpg train.json=a:0.jpg val.json=a:1.jpg"),
        ("0.jpg=a", "x.json=a:0.jpg,0.jpg"),
        ("x/0.jpg=a y/0.jpg=b", "x.json=a:/old/x/0.jpg y.json=b:y/0.jpg"),
        ("x/0.jpg=a y/0.jpg=b", "x/result.json=a:0.jpg y/result.json=b:0.jpg"),
        ("train/0.jpg=a val/0.jpg=b", "train.json=a:0.jpg val.json=b:0.jpg"),
        ("images/0.png=a images/background/0.jpg=", "x.json=a:0.jpg images/unlisted.jpg"),
    ],
)
def test_load_detection_dataset_resolves_and_merges_references(tmp_path, expected, other_files):
    images = " ".join(entry.partition("=")[0] for entry in expected.split())
    write_files(tmp_path, f"{images} {other_files}")
    assert read_classes_by_image(tmp_path) == set(expected.split())


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ("x/0.jpg r.json=a:x/0.jpg,y/0.jpg", "'y/0.jpg' here and 'x/0.jpg'"),
        ("x/0.jpg x/1.jpg r.json=a:y/0.jpg,x/1.jpg", "'x/1.jpg' here and 'y/0.jpg'"),
        ("x/0.jpg y/1.jpg r.json=a:y/0.jpg", "there is no image 'y/0.jpg'"),
        ("0.jpg r.json=a:0.jpg s.json=b:0.png", "'0.png' here and '0.jpg'"),
        ("train/0.jpg val/1.jpg train.json=a:0.jpg val.json=b:0.jpg,1.jpg", "val.json.*train.json"),
        ("x/0.jpg y/0.jpg r.json=a:0.jpg", "matches both .*x/0.jpg and .*y/0.jpg"),
        ("x/0.jpg x/0.txt=a train.txt=:x/0.jpg test.txt=:y/0.jpg", "test.txt.*train.txt"),
    ],
)
def test_resolve_reference_rejects_missing_or_ambiguous_image(tmp_path, files, message):
    write_files(tmp_path, files)
    with pytest.raises(InputError, match=message):
        load_detection_dataset(tmp_path)


@pytest.mark.parametrize(
    "expected",
    [
        {"training_set/0": "train", "test_set/0": "test"},
        {"obj_train_data/0": "train", "obj_Validation_data/0": "validation"},
        {"test_data/train/0": "train", "test_data/val/train/0": "validation"},
        {"flask/0": "train", "test tube/0": "train"},
    ],
)
def test_file_index_takes_split_from_outermost_split_directory(tmp_path, expected):
    for stem in expected:
        write_image(tmp_path / f"{stem}.jpg")
        write_text(tmp_path / f"{stem}.txt", "0 .5 .5 .1 .1")
    write_text(tmp_path / "classes.txt", "a")
    assert read_splits(tmp_path) == {f"{stem}.jpg": split for stem, split in expected.items()}


def test_yolo_config_assigns_backgrounds_and_nested_splits(tmp_path):
    write_files(tmp_path, "x/0.jpg x/0.txt=a x/y/1.jpg x/y/1.txt=a z/2.jpg unused/3.jpg")
    write_text(tmp_path / "data.yaml", "train: [x, z]\nval: x/y\nnames: [a]")
    assert read_splits(tmp_path) == {"x/0.jpg": "train", "x/y/1.jpg": "validation", "z/2.jpg": "train"}


def test_yolo_uses_nearest_class_list(tmp_path):
    write_files(tmp_path, "x/0.jpg x/0.txt=a y/0.jpg y/0.txt=a")
    write_text(tmp_path / "y/classes.txt", "b\na\n")
    assert read_classes_by_image(tmp_path) == {"x/0.jpg=a", "y/0.jpg=b"}


def test_match_labels_inspects_constant_directory_count_per_label(tmp_path):
    labels = {tmp_path / f"labels/clip{index}/0.txt": Path() for index in range(100)}
    for label in labels:
        write_text(tmp_path / "images" / label.parent.name / "0.jpg", "")
    index = FileIndex(tmp_path)
    matches, _ = index.match_labels(labels)
    assert [image.parent.name for image in matches] == [label.parent.name for label in labels]
    assert index._get_tokens.cache_info().hits < 10 * len(labels)


@pytest.mark.parametrize("degrees", [0, 30, 90, 135, 180, 270, 333.3, -60])
@pytest.mark.parametrize("suffix", ["json", "xml"])
def test_cvat_rotation_gives_bounding_box_of_rotated_corners(tmp_path, suffix, degrees):
    size = 80, 200
    write_image(tmp_path / "0.png", size)
    attribute = (
        f"<attributes><attribute><name>rotation</name><value>{degrees}</value></attribute></attributes>"
    )
    box = {"image_id": 0, "category_id": 1, "bbox": [20, 35, 60, 10], "segmentation": []}
    texts = {
        "xml": format_voc([("a", 21, 36, 80, 45, attribute)], size),
        "json": format_coco(
            ["0.png"], [box | {"attributes": {"rotation": degrees}}], [{"id": 1, "name": "a"}], size
        ),
    }
    write_text(tmp_path / f"0.{suffix}", texts[suffix])
    points = np.array([30 + 5j, 30 - 5j, -30 + 5j, -30 - 5j]) * np.exp(1j * math.radians(degrees)) + 50 + 40j
    expected = [points.real.min(), points.imag.min(), points.real.max(), points.imag.max()]
    (boxes,) = load_detection_dataset(tmp_path).unsplit.labels
    np.testing.assert_allclose(boxes[0, CORNERS] * np.tile(size[::-1], 2), expected, atol=1e-3)


def test_cvat_rotation_is_not_applied_twice_to_polygon(tmp_path):
    write_files(tmp_path, "0.jpg r.json=a:0.jpg")
    content = json.loads((tmp_path / "r.json").read_text())
    content["annotations"][0] |= {"attributes": {"rotation": 45}, "segmentation": [[20, 15, 40, 10, 60, 20]]}
    write_text(tmp_path / "r.json", json.dumps(content))
    (boxes,) = load_detection_dataset(tmp_path).unsplit.labels
    assert boxes[0, CORNERS].tolist() == [0.25, 0.25, 0.75, 0.5]
