"""Decides which images of an export are used, in which split, and which of them are backgrounds."""

from collections.abc import Mapping
from pathlib import Path

from simmer.data.formats.annotations import report_files
from simmer.data.formats.file_index import FileIndex
from simmer.data.split_names import SplitName, parse_split_name


def assign_splits(
    index: FileIndex, labels: Mapping[Path, Path], listed_splits: Mapping[Path, SplitName]
) -> dict[Path, SplitName]:
    """Return the split of each image to use. One that has no file in `labels` is a background.

    `listed_splits` comes from split lists or data.yaml. If it defines the training split, images that belong
    to no split or background directory are ignored. So is a split without any label file.
    """
    is_train_listed = "train" in listed_splits.values()
    labeled_directories = {image.parent for image in labels}
    ancestors = {parent for directory in labeled_directories for parent in directory.parents}
    # A figure beside the README is no background, but a file directly in `images` or `train` is.
    outer_directories = {
        directory
        for directory in ancestors - labeled_directories
        if directory == index.root or parse_split_name(directory.name)[1]
    }
    splits = {}
    for image in index.images:
        label = labels.get(image)
        split = listed_splits.get(image) or index.get_split(image.parent)
        if label:
            split = split or index.get_split(label.parent)
        elif index.is_in_background_directory(image):
            split = split or "train"
        is_auxiliary = image.parent not in labeled_directories and (
            image.parent in outer_directories or index.is_in_derived_directory(image)
        )
        if image in listed_splits or (not is_auxiliary and (split or not is_train_listed)):
            splits[image] = split or "train"
    labeled_splits = {split for image, split in splits.items() if image in labels}
    splits = {image: split for image, split in splits.items() if split in labeled_splits}
    report_files("Using as backgrounds the images with no label file", (i for i in splits if i not in labels))
    report_files(
        "Ignoring the images outside the labeled splits", (i for i in index.images if i not in splits)
    )
    return splits
