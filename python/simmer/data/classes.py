"""Converts labels and class names to class indices."""

import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from simmer import limits
from simmer.errors import InputError

_MAX_LISTED_CLASS_COUNT = 12


def encode_labels[Key](
    labels: Mapping[Key, np.ndarray], classes: tuple[str, ...] | None, source: object
) -> tuple[dict[Key, np.ndarray], tuple[str, ...]]:
    """Return each split's class indices and the class names. `labels` are indices, one-hot rows or names."""
    if classes and len(set(classes)) < len(classes):
        repeated = Counter(classes).most_common(1)[0][0]
        raise InputError(f"{source} has two classes named {repeated!r}; rename one")
    flat = {split: _flatten_labels(values, source) for split, values in labels.items()}
    unique_labels = np.unique(np.concatenate(list(flat.values())))
    if unique_labels.dtype.kind == "U":
        classes = classes or tuple(unique_labels.tolist())
        indices = {name: index for index, name in enumerate(classes)}
        if unknown := set(unique_labels.tolist()) - set(classes):
            raise InputError(f"{source} has the label {min(unknown)!r}, which is not among its classes")
        flat = {key: np.array([indices[name] for name in names.astype(str)]) for key, names in flat.items()}
        return flat, classes
    if not (np.isfinite(unique_labels) & (unique_labels >= 0) & (unique_labels % 1 == 0)).all():
        raise _make_label_type_error(source)
    max_label = int(unique_labels[-1])
    limits.check_limit(f"the number of classes in {source}", max_label + 1, limits.MAX_CLASS_COUNT)
    if classes and max_label >= len(classes):
        raise InputError(f"{source} has the label {max_label}, but names only {len(classes)} classes")
    classes = classes or tuple(str(index) for index in range(max_label + 1))
    return {split: values.astype(np.int64) for split, values in flat.items()}, classes


def decode_text(names: np.ndarray) -> np.ndarray:
    return np.char.decode(names, "utf-8", "replace") if names.dtype.kind == "S" else names.astype(str)


def _flatten_labels(labels: np.ndarray, source: object) -> np.ndarray:
    is_text = labels.dtype.kind in "SU"
    if not is_text and labels.dtype.kind not in "biuf":
        raise _make_label_type_error(source)
    if labels.ndim == 1 or (labels.ndim == 2 and labels.shape[1] == 1):
        flat = np.array(labels).reshape(-1)
        return decode_text(flat) if is_text else flat
    if labels.ndim == 2 and not is_text and ((labels != 0).sum(axis=1) == 1).all():
        return np.array(labels.argmax(axis=1))
    raise InputError(f"the labels in {source} have shape {labels.shape}; each image needs one class")


def _make_label_type_error(source: object) -> InputError:
    return InputError(f"the labels in {source} must be class indices from 0, or names")


def find_class_indices(names: Sequence[str], classes: Sequence[str], description: str) -> np.ndarray:
    """Return the index of each name in `classes`, ignoring case and Unicode form unless that is ambiguous."""
    exact = {name: index for index, name in enumerate(classes)}
    folded: dict[str, list[int]] = {}
    for index, name in enumerate(classes):
        folded.setdefault(fold_name(name.strip()), []).append(index)
    indices = []
    for name in names:
        matches = [exact[name]] if name in exact else folded.get(fold_name(name.strip()), [])
        if len(matches) != 1:
            excerpt = [*classes[:_MAX_LISTED_CLASS_COUNT], "..."][: len(classes)]
            raise InputError(f"the class {name!r} is not among {description} ({', '.join(excerpt)})")
        indices.append(matches[0])
    return np.array(indices, np.int64)


def fold_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
