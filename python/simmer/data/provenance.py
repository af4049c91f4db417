"""Tracks the images that a model was trained on or chosen on, and keeps them out of its scores."""

import os
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from simmer.data.dataset import Dataset, Split
from simmer.data.duplicates import find_recorded_images, get_class_indices, group_duplicates, record_images
from simmer.data.signatures import view_rows
from simmer.errors import InputError
from simmer.files import expand_user_path
from simmer.graph.model import Model, Provenance
from simmer.graph.storage import load_model
from simmer.log import logger

TEST_SPLIT_HINT = (
    "pass --data with a test split of images that it never saw, such as DATA/test/CLASS/*.jpg or x_test"
)
_UNKNOWN_CAUSES = {
    "imported": "the model or its teacher was trained outside Simmer",
    "version1": "the model or its teacher comes from a version 1 file, which records no training images",
}


def load_provenance(source: Any) -> Provenance | None:
    """Return the provenance of `source`, or None if it is not a `.simmer` file."""
    if isinstance(source, str | os.PathLike) and os.fspath(source).lower().endswith(".simmer"):
        return load_model(expand_user_path(source)).provenance
    return None


def exclude_seen_images(data: Dataset, provenance: Provenance) -> Dataset:
    """Remove from the test split what is in `provenance` or duplicates a training or validation image.

    Call this before a model with that `provenance` learns from `data`, and `extend_provenance` afterward.
    """
    if data.unsplit is not None and provenance.images is not None:
        data = _swap_seen_images(data, data.unsplit, provenance.images)
    return _exclude_recorded(data, extend_provenance(provenance, data))


def select_test_images(data: Dataset, provenance: Provenance) -> Dataset:
    """Return `data` with the test split of a finished model. Of unsplit data, that is every unseen image."""
    if data.unsplit is None:
        return exclude_seen_images(data, provenance)
    return _exclude_recorded(replace(data, test=data.unsplit), provenance)


def describe_leakage_risk(model: Model, data: Dataset) -> str | None:
    """Return why `model` may have been trained on the test images of `data`, or None if it was not."""
    if data.unsplit is None or model.provenance.unrecorded is None:
        return None
    return f"the data has no test split, and {_UNKNOWN_CAUSES[model.provenance.unrecorded]}"


def can_score(model: Model, data: Dataset) -> bool:
    """Return False for a version 1 model with unsplit data, most of which it was probably trained on."""
    return data.unsplit is None or model.provenance.unrecorded != "version1"


def describe_test_split(model: Model, data: Dataset) -> dict[str, Any]:
    """Return the report fields, with `warnings`, that say what the scores of `model` on `data` count."""
    warnings = []
    if risk := describe_leakage_risk(model, data):
        effect = "the score is not a test score" if can_score(model, data) else "no score is reported"
        warnings.append(f"{effect}: {risk}; {TEST_SPLIT_HINT}")
    if data.unsplit is None and data.excluded_image_count:
        warnings.append(
            f"{data.excluded_image_count} test images duplicate training or validation images; "
            f"the score is for the other {len(data.test)}"
        )
    return {"held_out": not risk, "excluded_images": data.excluded_image_count, "warnings": warnings}


def _swap_seen_images(data: Dataset, unsplit: Split, records: np.ndarray) -> Dataset:
    """Swap the drawn test groups that are in `records` for training groups of the same class that are not.

    Re-encoding a dataset draws its splits anew, which would otherwise leave few images to score.
    """
    is_seen = find_recorded_images(unsplit, records)
    is_test, is_train = (np.isin(unsplit.rows, split.rows) for split in (data.test, data.train))
    if not (is_seen & is_test).any():
        return data
    groups, classes = group_duplicates([unsplit]).groups, get_class_indices(unsplit)
    is_seen = np.isin(groups, groups[is_seen])
    representatives = np.unique(groups)
    leaked_groups: np.ndarray = representatives[(is_seen & is_test)[representatives]]
    leaked_classes: list[int] = classes[leaked_groups].tolist()
    deficits = Counter(leaked_classes)
    candidates = representatives[(is_train & ~is_seen)[representatives]]
    replacements = []
    for group in candidates[np.argsort(view_rows(unsplit.signatures[candidates]))].tolist():
        if deficits[classes[group]] > 0:
            deficits[classes[group]] -= 1
            replacements.append(group)
    is_available, is_test = is_train | is_test, (is_test & ~is_seen) | np.isin(groups, replacements)
    if not is_test.any():
        return data
    train, test = (unsplit.select_rows(np.flatnonzero(mask)) for mask in (is_available & ~is_test, is_test))
    return replace(data, train=train, test=test)


def extend_provenance(provenance: Provenance, data: Dataset) -> Provenance:
    """Return `provenance` with the training and validation images of `data` added."""
    records = record_images([data.train, data.validation])
    if provenance.images is not None:
        records = np.concatenate([provenance.images, records])
    return replace(provenance, images=np.unique(records, axis=0))


def _exclude_recorded(data: Dataset, provenance: Provenance) -> Dataset:
    if provenance.images is None:
        return data
    is_seen = find_recorded_images(data.test, provenance.images)
    if not (count := int(is_seen.sum())):
        return data
    if is_seen.all():
        raise InputError(
            f"nothing is left to score: all {count} images are, or nearly duplicate, training or validation "
            f"images of the model or its teacher; {TEST_SPLIT_HINT}"
        )
    logger.info(f"Not scoring {count} of {len(is_seen)} images that match training or validation images")
    return replace(data, test=data.test.select_rows(np.flatnonzero(~is_seen)), excluded_image_count=count)
