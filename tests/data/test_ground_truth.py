import tracemalloc

import numpy as np
import pytest

from simmer.data.detection_sources import load_detection_dataset
from simmer.data.ground_truth import CORNERS, CROWD, KIND, PLAIN, GroundTruth, build_training_samples
from support.boxes import format_coco, write_image, write_text


def make_ground_truth(box_counts):
    starts = [np.random.default_rng(count).uniform(0, 0.9, (count, 2)) for count in box_counts]
    return GroundTruth(
        np.hstack([np.tile([0, PLAIN], (len(s), 1)), s, s + 0.1], dtype=np.float32) for s in starts
    )


@pytest.mark.parametrize("indices", [[1, 2], np.array([1, 2]), slice(1, None), np.array([False, True, True])])
def test_ground_truth_selects_images_like_array(indices):
    labels = make_ground_truth([2, 0, 3])
    assert [len(boxes) for boxes in labels[indices]] == [0, 3]
    assert labels[indices][1] is labels[2]


def test_build_training_samples_pads_ordinary_images():
    indices, samples = build_training_samples(make_ground_truth([2, 0, 3]))
    assert indices.tolist() == [0, 1, 2]
    assert (samples[..., KIND] == PLAIN).tolist() == [[True, True, False], [False] * 3, [True] * 3]


def test_build_training_samples_keeps_each_box_of_dense_image_once():
    labels = make_ground_truth([1] * 500 + [1000])
    indices, samples = build_training_samples(labels)
    assert samples.shape[1] <= 32 and len(samples) < 540
    dense = samples[indices == 500]
    assert sorted(dense[dense[..., KIND] == PLAIN].tolist()) == sorted(labels[500].tolist())
    corners = labels[500][:, None, CORNERS]
    for sample in dense:  # no box is left as background
        covers = sample[np.isin(sample[:, KIND], (PLAIN, CROWD)), CORNERS]
        is_inside = (corners[..., :2] >= covers[:, :2]) & (corners[..., 2:] <= covers[:, 2:])
        assert is_inside.all(axis=2).any(axis=1).all()


def test_load_detection_dataset_memory_is_linear_in_boxes(tmp_path):
    names = [f"{index}.png" for index in range(300)]
    for name in names:
        write_image(tmp_path / name, (4, 8))
    boxes = [
        {"image_id": index, "category_id": 1, "bbox": [1, 1, 2, 2]} for index in [*range(300), *[0] * 3000]
    ]
    write_text(tmp_path / "instances.json", format_coco(names, boxes, [{"id": 1, "name": "a"}], (4, 8)))
    tracemalloc.start()
    data = load_detection_dataset(tmp_path).with_classes(["b", "a"])
    build_training_samples(data.unsplit.labels)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sum(map(len, data.unsplit.labels)) == 3300
    assert peak_bytes < 10_000_000  # one padded copy would take 21.6 MB
