import numpy as np
import pytest
from PIL import Image

from simmer.data import splits
from simmer.data.duplicates import count_duplicates, find_recorded_images, record_images
from simmer.data.signatures import compute_signatures
from simmer.data.sources import load_data
from support.scenes import generate_photos, reencode


def load_images(images, labels, seed=0):
    return load_data(list(zip(images, labels, strict=True)), seed)


def get_assignments(data):
    """Return 0, 1 or 2 (train, validation or test) for each image of unsplit `data`."""
    assignments = np.zeros(len(data.unsplit), int)
    assignments[data.validation.rows], assignments[data.test.rows] = 1, 2
    return assignments


def generate_inspection_images(count, seed):
    """Return noisy images of one background, every other one with a defect of 3 x 3 pixels, and labels."""
    random, labels = np.random.default_rng(seed), np.arange(count) % 2
    images = generate_photos(1, size=64) * 0.5 + random.normal(30, 4, (count, 64, 64, 3))
    for index in np.flatnonzero(labels):
        top, left = random.integers(0, 61, 2)
        images[index, top : top + 3, left : left + 3] = 255
    return images.clip(0, 255).astype(np.uint8), labels


def test_compute_signatures_matches_stored_format():
    ramp = (np.arange(40 * 50 * 3) * 37 % 256).astype(np.uint8).reshape(40, 50, 3)
    assert compute_signatures(ramp)[:4].tolist() == [3893377, 1339286, 1834510, 1323535]


def test_drawn_splits_are_stable_under_additions_and_reordering():
    images, labels = generate_photos(600), np.arange(600) % 3
    labels[500:] = 3
    expected = get_assignments(load_images(images[:400], labels[:400]))
    order = np.random.default_rng(0).permutation(600)
    actual = get_assignments(load_images(images[order], 3 - labels[order]))[np.argsort(order)]
    assert np.array_equal(actual[:400], expected)
    assert np.bincount(actual) / 600 == pytest.approx([0.75, 0.1, 0.15], abs=0.05)


def test_drawn_splits_are_equal_in_every_input_format(tmp_path):
    images, labels = generate_photos(60), np.arange(60) % 2
    np.savez(tmp_path / "data.npz", x=images / 255, y=labels)
    for index, image in enumerate(images):
        (directory := tmp_path / "photos" / str(labels[index])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(directory / f"{index}.png")
    datasets = [load_images(images, labels), load_data(tmp_path / "data.npz"), load_data(tmp_path / "photos")]
    assert len({frozenset(map(bytes, data.test.pictures(slice(None)))) for data in datasets}) == 1


@pytest.mark.parametrize("seed", range(8))
def test_drawn_splits_each_include_class_of_three_images(seed):
    data = load_images(generate_photos(10), [0, 0, 0, 1, 1, 1, 2, 2, 2, 3], seed)
    actual = [sorted(split.labels) for split in (data.train, data.validation, data.test)]
    assert actual == [[0, 1, 2, 3], [0, 1, 2], [0, 1, 2]]


def test_held_out_limit_only_moves_images_into_training(monkeypatch):
    images, labels = generate_photos(600), np.arange(600) % 2
    unlimited = get_assignments(load_images(images, labels))
    monkeypatch.setattr(splits, "MAX_HELD_OUT_COUNT", 40)
    limited = get_assignments(load_images(images, labels))
    assert 10 < np.count_nonzero(limited == 2) < 40
    assert np.all((limited == unlimited) | (limited == 0))


def test_drawn_splits_keep_copies_together():
    images = generate_photos(60)
    copies = [*images, *images, *reencode(images), *reencode(images, 90, size=24)]
    data = load_images(copies, np.arange(240) % 2)
    assert np.ptp(get_assignments(data).reshape(4, 60), axis=0).max() == 0
    assert sum(count_duplicates(data).values()) == 180


def test_drawn_splits_keep_video_frames_together():
    random = np.random.default_rng(0)
    frames = [clip[:64, shift : shift + 64] for clip in generate_photos(20, size=96) for shift in range(15)]
    frames = (frames + random.normal(0, 3, np.shape(frames))).clip(0, 255).astype(np.uint8)
    data = load_images(frames, np.arange(300) // 15 % 2)
    assert np.ptp(get_assignments(data).reshape(20, 15), axis=1).max() == 0


def test_group_duplicates_separates_images_with_fixed_background():
    data = load_images(*generate_inspection_images(400, seed=0))
    assert min(np.bincount(data.test.labels)) > 15
    assert min(np.bincount(data.train.labels)) > 120
    records = record_images([data.unsplit])
    assert find_recorded_images(data.test, records).all()
    unseen = load_images(*generate_inspection_images(200, seed=1)).unsplit
    assert find_recorded_images(unseen, records).mean() < 0.15


def test_count_duplicates_counts_across_explicit_splits():
    images = generate_photos(40)
    pairs = {"train": images[:20], "val": images[20:30], "test": [*images[30:], *reencode(images[:3])]}
    data = load_data({name: [(image, i % 2) for i, image in enumerate(part)] for name, part in pairs.items()})
    assert count_duplicates(data) == {"train": 0, "validation": 0, "test": 3}
