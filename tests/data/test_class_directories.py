import pytest

from simmer.data.formats.class_directories import read_class_directories
from simmer.errors import InputError
from support.boxes import write_image


def write_directories(root, directories):
    """Write one image into each of the comma-separated `directories`; `*` expands to cats and dogs."""
    for directory in directories.split(", "):
        for name in ("cats", "dogs") if "*" in directory else ("",):
            write_image(root / directory.replace("*", name) / "0.png", (4, 4))


@pytest.mark.parametrize(
    "directories",
    [
        "training_set/*, test_set/*, single_prediction",
        "training_set/training_set/*, test_set/test_set/*",
        "seg_train/seg_train/*, seg_test/seg_test/*, seg_pred/seg_pred",
        "Train_Data/*, Test_Data/*",
        "TrainImages/*, testset/*",
        "train2017/*, test2017/*",
        "archive/pets/pets_train/*, archive/pets/pets_test/*",
        "pets for training/*, final test of pets/*",
        "train_data/train/*, train_data/test/*",
        "train/images/*, test/images/*",
        "Training/*, Test/*, test-multiple_pets",
        "train/*, test/*, pets/train/*, pets/test/*",
        "train/*, test/*, valid",
        "*/train, */test",
    ],
)
def test_read_class_directories_finds_classes_inside_split_directories(tmp_path, directories):
    write_directories(tmp_path, directories)
    dataset = read_class_directories(tmp_path)
    assert dataset.classes == ("cats", "dogs")
    labels = {name: split.labels.tolist() for name, split in dataset.splits.items()}
    assert labels == {"train": [0, 1], "test": [0, 1]}


@pytest.mark.parametrize(
    ("directories", "expected"),
    [
        ("bus, train", ("bus", "train")),
        ("test tube, train", ("test tube", "train")),
        ("test tube, toy train, valid ticket", ("test tube", "toy train", "valid ticket")),
        ("train/test, train/train", ("test", "train")),
        ("train/bus, train/train, test/train", ("bus", "train")),
        ("cats/siamese, cats/tabby, dogs/pug", ("cats", "dogs")),
        ("cats/images, dogs/images", ("cats", "dogs")),
        ("train/*, test1", ("cats", "dogs")),
        ("training_set/*", ("cats", "dogs")),
        ("train", ("train",)),
    ],
)
def test_read_class_directories_keeps_classes_that_resemble_splits(tmp_path, directories, expected):
    write_directories(tmp_path, directories)
    assert read_class_directories(tmp_path).classes == expected


@pytest.mark.parametrize(
    ("directories", "message"),
    [
        ("train, test", "train is a split with no class directories"),
        ("archive/train/train, archive/test1/test1", "train is a split with no class directories"),
        ("cars_train, cars_test, devkit", "cars_train is a split with no class directories"),
        ("train, val/*", "train is a split with no class directories"),
        ("entrenamiento/*, prueba/*", "cannot tell whether .*entrenamiento and .*prueba"),
        ("fold1/*, fold2/*, fold3/*, fold4/*", "cannot tell whether"),
        ("train/steam, train/diesel, bus", "cannot tell whether .*train and .*bus"),
        ("pets/train/*, pets/test/*, figures", "pets contains split directories"),
        ("train/*, training_set/*, test/*", "both .* are named as the train split"),
    ],
)
def test_read_class_directories_rejects_splits_without_unambiguous_classes(tmp_path, directories, message):
    write_directories(tmp_path, directories)
    with pytest.raises(InputError, match=message):
        read_class_directories(tmp_path)


def test_read_class_directories_follows_linked_directories_once(tmp_path):
    write_directories(tmp_path, "store/*")
    (tmp_path / "data/train").mkdir(parents=True)
    for name in ("cats", "dogs"):
        (tmp_path / "data/train" / name).symlink_to(tmp_path / "store" / name)
    (tmp_path / "store/cats/cycle").symlink_to(tmp_path / "store/cats")
    assert read_class_directories(tmp_path / "data").splits["train"].labels.tolist() == [0, 1]
