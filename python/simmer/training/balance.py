"""Sampling that gives every class the same weight, so that a constant prediction scores only chance."""

import numpy as np

from simmer.data.dataset import Split


def get_sample_weights(labels: np.ndarray) -> np.ndarray:
    """Return one weight for each label. The weights sum to one, and each class holds an equal part."""
    counts = np.bincount(labels)
    return 1 / (counts[labels] * np.count_nonzero(counts))


def draw_balanced_indices(labels: np.ndarray, seed: int = 0) -> np.ndarray:
    """Return `len(labels)` shuffled indices in which the classes are equally frequent.

    The resampling is systematic, so labels that are already balanced get a plain permutation.
    """
    random = np.random.default_rng(seed)
    order = np.lexsort((random.random(len(labels)), labels))
    positions = (np.arange(len(labels)) + random.uniform(0.01, 0.99)) / len(labels)
    return random.permutation(order[np.searchsorted(get_sample_weights(labels)[order].cumsum(), positions)])


def sample_by_class(split: Split, count: int, seed: int) -> Split:
    """Return at most `count` distinct images, taken from the classes in turn so that rare ones are kept."""
    shuffled = split.sample(len(split), seed)
    order = np.argsort(shuffled.labels, kind="stable")
    labels = shuffled.labels[order]
    rank_in_class = np.arange(len(order)) - np.searchsorted(labels, labels)
    selected: np.ndarray = np.lexsort((order, rank_in_class))[:count]
    return shuffled.select_rows(np.sort(order[selected]))
