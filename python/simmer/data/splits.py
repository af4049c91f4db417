"""Draws the splits that the data lacks, from a seeded hash of each group of near-duplicate images."""

import hashlib
from collections.abc import Mapping

import numpy as np

from simmer.data.dataset import Split
from simmer.data.duplicates import get_class_indices, group_duplicates
from simmer.data.split_names import SplitName

_TRAIN, _VALIDATION, _TEST = range(3)

VALIDATION_FRACTION = 0.1
TEST_FRACTION = 0.15
MAX_HELD_OUT_COUNT = 7000


def complete_splits(splits: Mapping[SplitName, Split], seed: int) -> tuple[Split, Split, Split]:
    """Return the train, validation and test splits. Those not in `splits` are drawn from the training images.

    A validation split with no test split beside it is the user's held-out data, so it becomes the test split.
    """
    train = splits["train"] if "train" in splits else next(iter(splits.values())).select_rows(slice(0))
    validation, test = splits.get("validation"), splits.get("test")
    if test is None:
        validation, test = None, validation
    if validation is not None and test is not None:
        return train, validation, test
    assignments = _assign_splits(train, seed, draws_test=test is None)
    train, validation, drawn = (train.select_rows(np.flatnonzero(assignments == index)) for index in range(3))
    return train, validation, drawn if test is None else test


def _assign_splits(split: Split, seed: int, draws_test: bool) -> np.ndarray:
    """Return an index into `SPLIT_NAMES` for each image, from a hash of `seed` and the image's group."""
    representatives, groups = np.unique(group_duplicates([split]).groups, return_inverse=True)
    digests = (
        hashlib.sha256(f"{seed}".encode() + row.tobytes()) for row in split.signatures[representatives]
    )
    hashes = np.array([int.from_bytes(digest.digest()[:6]) / 2**48 for digest in digests])
    assignments = np.full(len(hashes), _TRAIN)
    assignments[hashes >= 1 - _limit_fraction(VALIDATION_FRACTION, len(split))] = _VALIDATION
    if draws_test:
        assignments[hashes < _limit_fraction(TEST_FRACTION, len(split))] = _TEST
    classes = get_class_indices(split)[representatives]
    order = np.lexsort((hashes, classes))
    for members in np.split(order, np.flatnonzero(np.diff(classes[order])) + 1):
        assignments[members] = _fill_missing_splits(assignments[members], draws_test)
    return assignments[groups]


def _limit_fraction(fraction: float, image_count: int) -> float:
    """Halve `fraction` until it is within the limit, so that it changes only when `image_count` doubles."""
    while fraction * image_count > MAX_HELD_OUT_COUNT:
        fraction /= 2
    return fraction


def _fill_missing_splits(assignments: np.ndarray, draws_test: bool) -> np.ndarray:
    """Assign each split a group of one class, whose `assignments` are in ascending order of hash."""
    count = len(assignments)
    if draws_test and count > 1:
        assignments[0] = _TEST
    if count > 1 + draws_test:
        assignments[-1] = _VALIDATION
    if count and _TRAIN not in assignments:
        assignments[count // 2 if draws_test else 0] = _TRAIN
    return assignments
