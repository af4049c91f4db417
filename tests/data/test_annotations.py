import re

import numpy as np
import pytest
from PIL import ExifTags, Image

from simmer.data.detection_sources import is_detection_source, load_detection_dataset
from simmer.data.ground_truth import CORNERS, CROWD, DIFFICULT, KIND, LABEL, PLAIN
from simmer.errors import InputError
from support.boxes import format_coco, format_voc, write_image, write_squares, write_text

EXPECTED_CORNERS = (0.25, 0.25, 0.75, 0.5)
"""The box that every writer below encodes, on an image of 40 x 80."""
VOC_BOX, COCO_BOX, YOLO_BOX = (21, 11, 60, 20), [20, 10, 40, 10], "0.5 0.375 0.5 0.25"
SPLITS = {"train": "train", "valid": "validation", "test": "test"}


def get_boxes_by_stem(split, classes):
    """Return the boxes of each image in `split`, by file stem."""
    return {
        split.store.originals.paths[row].stem: [
            (classes[int(box[LABEL])], int(box[KIND]), tuple(box[CORNERS].astype(float).round(4)))
            for box in boxes
            if box[KIND]
        ]
        for row, boxes in zip(split.rows, split.labels, strict=True)
    }


def read_unsplit_boxes(path):
    data = load_detection_dataset(path)
    return get_boxes_by_stem(data.unsplit, data.classes)


def write_voc_devkit(root):
    root /= "VOCdevkit/VOC2007"
    for name in SPLITS:
        write_image(root / f"JPEGImages/{name}.1 (a).jpg")
        write_image(root / f"SegmentationClass/{name}.1 (a).png", size=(5, 5))
        write_text(root / f"Annotations/{name}.1 (a).xml", format_voc([("cat", *VOC_BOX)]))
    lists = {"trainval": ["train", "valid"], "val": ["valid"], "test": ["test"], "cat_test": ["test 1"]}
    for name, stems in lists.items():
        write_text(root / f"ImageSets/Main/{name}.txt", "".join(f"{stem}.1 (a)\r\n" for stem in stems))


def write_voc_roboflow(root):
    for name in SPLITS:
        write_image(root / name / f"{name}.JPG")
        write_text(root / name / f"{name}.xml", "\ufeff" + format_voc([("cat", *VOC_BOX)], size=(0, 0)))


def write_coco_official(root):
    for index, name in enumerate(["train", "val", "test"]):
        write_image(root / f"{name}2017/{name}.jpg")
        categories = [{"id": 7 * index + 3, "name": "cat"}]
        boxes = [{"image_id": 0, "category_id": 7 * index + 3, "bbox": COCO_BOX}]
        write_text(
            root / f"annotations/instances_{name}2017.json", format_coco([f"{name}.jpg"], boxes, categories)
        )
        write_text(root / f"annotations/captions_{name}2017.json", '{"images": [], "annotations": []}')


def write_coco_roboflow(root):
    categories = [
        {"id": 0, "name": "pets", "supercategory": "none"},
        {"id": 1, "name": "cat", "supercategory": "pets"},
    ]
    for name in SPLITS:
        write_image(root / name / f"{name}.png")
        boxes = [{"image_id": "0", "category_id": 1.0, "bbox": list(map(str, COCO_BOX))}]
        write_text(
            root / name / "_annotations.coco.json", format_coco([f"C:\\old\\{name}.png"], boxes, categories)
        )


def write_yolo_roboflow(root):
    write_text(root / "data.yaml", "train: ../train/images\nval: ../val/images\nnc: 1\nnames: ['cat']\n")
    write_text(root / "README.roboflow.txt", "About this export")
    for name in SPLITS:
        write_image(root / name / f"images/{name}.rf.12.jpg")
        write_text(root / name / f"labels/{name}.rf.12.txt", f"0 {YOLO_BOX}")


def write_yolo_stale_paths(root):
    paths = "train: /content/d/images/first\nval: D:\\d\\images\\second\ntest: [images/third]\n"
    write_text(root / "pets.yml", f"path: /content/d\n{paths}names:\n  4: cat\n")
    for name, directory in zip(SPLITS, ["first", "second", "third"], strict=True):
        write_image(root / f"images/{directory}/{name}.jpg")
        write_text(root / f"labels/{directory}/{name}.txt", f"\ufeff4\t{YOLO_BOX}\r\n\r\n")


def write_yolo_darknet(root):
    write_text(root / "obj.names", "cat\n")
    for name in SPLITS:
        write_image(root / f"obj/{name}1.jpg")
        write_text(root / f"obj/{name}1.txt", f"0 {YOLO_BOX}\n")
        write_text(root / f"{name}.txt", f"data/obj/{name}1.jpg\n")


EXPORTS = [
    write_voc_devkit,
    write_voc_roboflow,
    write_coco_official,
    write_coco_roboflow,
    write_yolo_roboflow,
    write_yolo_stale_paths,
    write_yolo_darknet,
]


@pytest.mark.parametrize("export", EXPORTS)
def test_load_detection_dataset_reads_equal_boxes_and_splits_from_each_export(tmp_path, export):
    export(tmp_path)
    write_text(tmp_path / "__MACOSX/._train.xml", b"\0\5")
    assert is_detection_source(tmp_path)
    data = load_detection_dataset(tmp_path)
    assert (data.classes, data.size, data.is_validation_drawn) == (("cat",), (40, 80), False)
    for written, split_name in SPLITS.items():
        ((name, boxes),) = get_boxes_by_stem(getattr(data, split_name), data.classes).items()
        assert name.startswith(written[:3])
        assert boxes == [("cat", PLAIN, EXPECTED_CORNERS)]


def test_yolo_matches_repeated_stems_within_their_split(tmp_path):
    write_text(tmp_path / "data.yaml", "names: [no, 010, c]")
    for index, name in enumerate(SPLITS):
        write_image(tmp_path / f"images/{name}/1.jpg")
        write_text(tmp_path / f"labels/{name}/1.txt", f"{index} {YOLO_BOX}")
    data = load_detection_dataset(tmp_path / "data.yaml")
    actual = [
        get_boxes_by_stem(getattr(data, split_name), data.classes)["1"][0][0]
        for split_name in SPLITS.values()
    ]
    assert actual == ["no", "010", "c"]


def test_yolo_parses_polygons_confidences_and_clipped_boxes(tmp_path):
    rows = {
        "polygon": "0 0.25 0.25 0.75 0.3 0.5 0.5",
        "rotated": "0 0.25 0.3 0.7 0.25 0.75 0.45 0.3 0.5",
        "confidence": f"0.0 {YOLO_BOX} 0.9",
        "outside": "0 0.9 0.1 0.4 0.4",
        "gone": "0 1.5 0.5 0.2 0.2",
        "empty": "",
    }
    write_text(tmp_path / "classes.txt", "cat")
    for name, row in rows.items():
        write_image(tmp_path / f"{name}.png")
        write_text(tmp_path / f"{name}.txt", row)
    write_image(tmp_path / "unlabeled.png")
    expected = {name: [("cat", PLAIN, EXPECTED_CORNERS)] for name in ("polygon", "rotated", "confidence")}
    expected |= {"outside": [("cat", PLAIN, (0.7, 0, 1, 0.3))], "gone": [], "empty": [], "unlabeled": []}
    assert read_unsplit_boxes(tmp_path) == expected


def test_voc_parses_flags_parts_and_swapped_corners(tmp_path):
    part = "<part><name>head</name><bndbox><xmin>1</xmin></bndbox></part>"
    boxes = [
        ("cat", *VOC_BOX, "<difficult>1</difficult>"),
        (" dog ", 60, 20, "21.0", 11, part),
        ("cat", -9, 1, 99, 40),
    ]
    write_image(tmp_path / "images/a.jpg", size=(20, 40))  # shrunk since it was labeled
    write_text(tmp_path / "annotations/a.xml", format_voc(boxes))
    expected = [
        ("cat", DIFFICULT, EXPECTED_CORNERS),
        ("dog", PLAIN, EXPECTED_CORNERS),
        ("cat", PLAIN, (0, 0, 1, 1)),
    ]
    assert read_unsplit_boxes(tmp_path) == {"a": expected}


def test_coco_parses_crowds_polygons_and_images_without_boxes(tmp_path):
    annotations = [
        {"image_id": 0, "category_id": 90, "bbox": COCO_BOX, "iscrowd": 1},
        {"image_id": 0, "category_id": 2, "bbox": [], "segmentation": [[20, 10, 60, 12, 40, 20]]},
    ]
    categories = [{"id": 2, "name": "cat"}, {"id": 90, "name": "dog"}]
    write_text(
        tmp_path / "result.json", format_coco(["images/a.jpg", "images/b.jpg"], annotations, categories)
    )
    for name in "ab":
        write_image(tmp_path / f"images/{name}.jpg")
    expected = {"a": [("dog", CROWD, EXPECTED_CORNERS), ("cat", PLAIN, EXPECTED_CORNERS)], "b": []}
    assert read_unsplit_boxes(tmp_path) == read_unsplit_boxes(tmp_path / "result.json") == expected


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_load_detection_dataset_applies_exif_orientation_to_boxes(tmp_path, orientation):
    stored = np.zeros((40, 80, 3), np.uint8)
    stored[4:20, 8:32] = 255
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(stored).save(tmp_path / "a.png", exif=exif)
    write_text(tmp_path / "a.xml", format_voc([("cat", 9, 5, 32, 20)]))
    split = load_detection_dataset(tmp_path).unsplit
    rows, columns = np.nonzero(split.pictures([0])[0, ..., 0])
    expected = [columns.min() / 40, rows.min() / 80, (columns.max() + 1) / 40, (rows.max() + 1) / 80]
    np.testing.assert_allclose(split.labels[0][0, CORNERS], expected, atol=1e-6)


def format_coco_with(annotation):
    good = {"image_id": 0, "category_id": 1, "bbox": COCO_BOX}
    return format_coco(["a.jpg"], [good, good | annotation], [{"id": 1, "name": 'a "{cat"'}])


BAD_LABELS = [
    ("a.txt", f"0 {YOLO_BOX}\n3 {YOLO_BOX}", "line 2: the class id 3 has no name"),
    ("a.txt", f"0 {YOLO_BOX}\n\n0 0,5 0,5 0,1 0,1", "line 3: '0,5' is not a number"),
    ("a.txt", "0 0.5 nan 0.1 0.1", "line 1: 'nan' is not a number"),
    ("a.txt", "0 0.5 0.5", "line 1: a row needs"),
    ("a.txt", "cat 0.5 0.5 0.1 0.1", "line 1: 'cat' is not a number"),
    ("a.txt", "0 40 20 30 10", "line 1: these look like pixels"),
    ("a.txt", f"0 {YOLO_BOX}\n".encode() + b"\xff\xfe", "line 2: this is not UTF-8"),
    ("a.xml", format_voc([("cat", 1, "x", 5, 5)]), "line 8: <ymin>: 'x' is not a number"),
    ("a.xml", format_voc([("", *VOC_BOX)]), "line 4: this <object> has no class"),
    ("a.xml", format_voc([("cat", *VOC_BOX)])[:-30], "line 11: cannot read this as XML"),
    ("a.xml", "<annotation>", "line 1: cannot read this as XML"),
    ("instances_a.json", format_coco_with({"category_id": 5}), "line 21: the class id 5 has no name"),
    ("instances_a.json", format_coco_with({"image_id": 5}), 'line 21: no entry of "images" has the id 5'),
    ("instances_a.json", format_coco_with({"bbox": [1, 2]}), 'line 21: an annotation needs "bbox"'),
    ("instances.json", "", "line 1: cannot read this as JSON"),
    ("instances.json", format_coco_with({}).replace("a.jpg", ""), 'line 3: an image needs "file_name"'),
    ("instances_a.json", format_coco_with({})[:60], "line 6: cannot read this as JSON"),
    ("instances_a.json", format_coco_with({}).replace("a.jpg", "b.jpg"), "line 3: there is no image 'b.jpg'"),
]


@pytest.mark.parametrize(("name", "text", "message"), BAD_LABELS, ids=[fault[2] for fault in BAD_LABELS])
def test_load_detection_dataset_reports_file_and_line_of_bad_label(tmp_path, name, text, message):
    write_image(tmp_path / "a.jpg")
    write_text(tmp_path / "classes.txt", "cat")
    write_text(tmp_path / name, text)
    with pytest.raises(InputError, match=re.escape(f"{tmp_path / name}, {message}")):
        load_detection_dataset(tmp_path)


def test_is_detection_source_rejects_class_directories_with_sidecar_files(tmp_path):
    write_image(tmp_path / "cat/a.jpg")
    write_text(tmp_path / "cat/a.txt", "a cat on 2 mats")
    write_text(tmp_path / "cat/a.xml", "<x:xmpmeta/>")
    write_text(tmp_path / "info.json", '{"categories": ["cat"]}')
    assert not is_detection_source(tmp_path)


def test_drawn_splits_are_seeded_and_disjoint(tmp_path):
    write_squares(tmp_path, count=20)
    data, again, other = (load_detection_dataset(tmp_path, seed) for seed in (0, 0, 1))
    assert sorted([*data.train.rows, *data.validation.rows, *data.test.rows]) == list(range(20))
    assert list(data.test.rows) == list(again.test.rows) != list(other.test.rows)
    assert set(data.final_training_split.rows) == set(range(20)) - set(data.test.rows)


def test_with_classes_renumbers_boxes_by_name(tmp_path):
    data = load_detection_dataset(write_squares(tmp_path, count=8))
    renumbered = data.with_classes(["green", "blue", "red"])
    assert get_boxes_by_stem(renumbered.train, renumbered.classes) == get_boxes_by_stem(
        data.train, data.classes
    )
