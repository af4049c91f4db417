import gzip
import os
import struct

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import datasets, transforms

from simmer import InputError
from simmer.data.normalization import Normalization
from simmer.data.sources import load_data

LABELS = np.arange(60) % 3
IMAGES = np.random.default_rng(0).integers(0, 256, (60, 8, 6, 3), np.uint8)
IMAGES[:, 0, 0] = np.arange(60)[:, None]


def read_all_images(split):
    return split.pictures(slice(None))


def assert_matches_images(data, images=IMAGES):
    all_indices = []
    for split in (data.train, data.validation, data.test):
        indices = read_all_images(split)[:, 0, 0, 0]
        assert np.array_equal(read_all_images(split), images[indices])
        assert np.array_equal(split.labels, LABELS[indices])
        assert set(split.labels) == {0, 1, 2}
        all_indices += indices.tolist()
    assert sorted(all_indices) == list(range(60))


def write_class_directories(root, names, rows=range(60), suffix="png"):
    for row in rows:
        directory = root / names[LABELS[row]]
        directory.mkdir(parents=True, exist_ok=True)
        Image.fromarray(IMAGES[row]).save(directory / f"{row}.{suffix}")


@pytest.mark.parametrize(
    "arrays",
    [
        {"x": IMAGES, "y": LABELS},
        {"X_train": IMAGES.transpose(0, 3, 1, 2), "Y_train": LABELS[:, None]},
        {"images": IMAGES / 255, "labels": np.eye(3)[LABELS]},
        {"train_images": IMAGES.astype(np.float32), "train_labels": np.array(["a", "b", "c"])[LABELS]},
        {"x_train": IMAGES[:48], "y_train": LABELS[:48], "x_test": IMAGES[48:], "y_test": LABELS[48:]},
    ],
)
def test_read_npz_accepts_common_layouts(tmp_path, arrays):
    np.savez_compressed(tmp_path / "d.npz", **arrays)
    assert_matches_images(load_data(tmp_path / "d.npz"))


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": IMAGES, "y": LABELS[:5]}, "60 images and 5 labels"),
        ({"a": IMAGES}, "needs the arrays"),
        ({"x": IMAGES / 127.5 - 1, "y": LABELS}, "raw pixels"),
        ({"x": IMAGES, "y": LABELS - 1}, "class indices"),
        ({"x": IMAGES, "y": LABELS, "classes": ["a", "b"]}, "names only 2"),
        ({"x": IMAGES, "y": LABELS, "classes": ["a", "b", "b"]}, "two classes named 'b'"),
        ({"x": IMAGES, "y": LABELS.astype(object)}, "plain arrays"),
    ],
)
def test_read_npz_error_names_cause(tmp_path, arrays, cause):
    np.savez(tmp_path / "d.npz", **arrays)
    with pytest.raises(InputError, match=cause):
        load_data(tmp_path / "d.npz")


def test_read_idx_accepts_compressed_and_uncompressed_files(tmp_path):
    gray = IMAGES[..., :1]
    header = struct.pack(">4I", 0x803, 60, 8, 6)
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(header + gray.tobytes()))
    labels = tmp_path / "train-labels.idx1-ubyte"
    labels.write_bytes(struct.pack(">2I", 0x801, 60) + bytes(LABELS.tolist()))
    assert_matches_images(load_data(tmp_path), gray)
    labels.write_bytes(labels.read_bytes()[:-1])
    with pytest.raises(InputError, match="header declares 60"):
        load_data(tmp_path)


def test_class_directories_ignore_metadata_and_keep_special_names(tmp_path):
    names = ['a "b"', "crème brûlée", "train"]
    write_class_directories(tmp_path / "unpacked", names, suffix="PNG")
    for metadata_path in (
        "__MACOSX/x/._0.png",
        "unpacked/.DS_Store",
        "unpacked/train/._2.PNG",
        "unpacked/train/a.txt",
    ):
        (tmp_path / metadata_path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / metadata_path).write_text("junk")
    data = load_data(tmp_path)
    assert list(data.classes) == names
    assert_matches_images(data)


def test_class_missing_from_split_shifts_no_label(tmp_path):
    write_class_directories(tmp_path / "Train", ["a", "b", "é"], range(30))
    write_class_directories(tmp_path / "valid", ["a", "B", "e\N{COMBINING ACUTE ACCENT}"], [31, 32])
    write_class_directories(tmp_path / "test", ["a", "b", "é"], range(40, 46))
    data = load_data(tmp_path)
    assert (len(data.train), data.validation.labels.tolist()) == (30, [1, 2])
    assert data.with_classes(["é", "b", "a"]).validation.labels.tolist() == [1, 0]


def test_load_data_decodes_byte_string_names(tmp_path):
    names = np.array(["a", "é", "ü"])
    np.savez(tmp_path / "d.npz", x=IMAGES, y=np.char.encode(names)[LABELS], classes=np.char.encode(names))
    assert load_data(tmp_path / "d.npz").classes == ("a", "é", "ü")
    write_class_directories(tmp_path / "old", ["a", os.fsdecode(b"caf\xe9"), "z"])
    assert load_data(tmp_path / "old").classes == ("a", "caf\\xe9", "z")


def test_ignored_directory_beside_splits_is_logged(tmp_path, capsys):
    write_class_directories(tmp_path / "train", "abc")
    write_class_directories(tmp_path / "holdout", "abc", range(3))
    assert_matches_images(load_data(tmp_path))
    assert "holdout" in capsys.readouterr().err


def test_validation_split_without_test_split_becomes_test_split(tmp_path):
    write_class_directories(tmp_path / "train", "abc", range(45))
    write_class_directories(tmp_path / "val", "abc", range(45, 60))
    assert sorted(read_all_images(load_data(tmp_path).test)[:, 0, 0, 0]) == list(range(45, 60))


def test_load_data_names_unreadable_image(tmp_path):
    write_class_directories(tmp_path, "abc")
    (tmp_path / "b" / "broken.jpg").write_text("not an image")
    with pytest.raises(InputError, match=r"broken\.jpg"):
        load_data(tmp_path)


def test_drawn_splits_depend_on_seed(tmp_path):
    np.savez(tmp_path / "d.npz", x=IMAGES, y=LABELS)
    first, again, other = (load_data(tmp_path / "d.npz", seed).test.rows.tolist() for seed in (1, 1, 2))
    assert first == again != other


def test_torch_dataset_normalization_is_inverted(tmp_path):
    write_class_directories(tmp_path, "abc")
    steps = [transforms.ToTensor(), transforms.Normalize((0.9, 0.1, 0.5), (0.2, 0.3, 0.4))]
    data = load_data(datasets.ImageFolder(tmp_path, transforms.Compose(steps)))
    assert_matches_images(data)
    assert (data.classes, data.normalization) == (("a", "b", "c"), ((0.9, 0.1, 0.5), (0.2, 0.3, 0.4)))


def test_torch_dataset_normalization_on_pixel_scale_is_inverted(tmp_path):
    write_class_directories(tmp_path, "abc")
    steps = [transforms.PILToTensor(), torch.Tensor.float, transforms.Normalize((102.0,), (51.0,))]
    data = load_data(datasets.ImageFolder(tmp_path, transforms.Compose(steps)))
    assert_matches_images(data)
    assert data.normalization == ((0.4,), (0.2,))


def test_normalized_tensors_require_normalization():
    tensors = (torch.tensor(IMAGES).permute(0, 3, 1, 2) / 255 - 0.5) / 0.25
    dataset = torch.utils.data.TensorDataset(tensors, torch.tensor(LABELS))
    assert_matches_images(load_data(dataset, normalization=Normalization.from_values((0.5,), (0.25,))))
    assert_matches_images(load_data(dataset, normalization=Normalization.from_values((127.5,), (63.75,))))
    with pytest.raises(InputError, match="normalized"):
        load_data(dataset)
    with pytest.raises(InputError, match="3 channel"):
        load_data(dataset, normalization=Normalization.from_values((0.5, 0.5), (0.25,)))


def test_class_missing_from_torch_dataset_shifts_no_label(tmp_path):
    write_class_directories(tmp_path / "train", "abc", range(30))
    write_class_directories(tmp_path / "test", "abc", [31, 32])
    data = load_data({name: datasets.ImageFolder(tmp_path / name) for name in ("test", "train")})
    assert (data.classes, data.test.labels.tolist()) == (("a", "b", "c"), [1, 2])


@pytest.mark.parametrize(
    ("labels", "cause"),
    [([{"boxes": []}, {"boxes": []}], "must be class indices"), ([[0], [0, 1]], "item 1 .* one class")],
)
def test_torch_dataset_rejects_labels_that_are_not_classes(labels, cause):
    with pytest.raises(InputError, match=cause):
        load_data(list(zip(IMAGES, labels, strict=False)))
