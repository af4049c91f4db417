"""Successive halving: all candidates are trained briefly, and the best are trained further."""

import math
from collections.abc import Callable, Sequence

REDUCTION_FACTOR = 3
"""One candidate in this many advances to the next round."""


def run_successive_halving[T](candidates: Sequence[T], train: Callable[[T, float], float]) -> list[T]:
    """Return `candidates`, best first.

    `train(candidate, fraction)` trains for that fraction of the search's steps and returns a score, where
    higher is better. Every round gets the same total, and the fractions sum to one.
    """
    round_sizes = []
    count = len(candidates)
    while count > 1:
        round_sizes.append(count)
        count = math.ceil(count / REDUCTION_FACTOR)
    ranked = list(candidates)
    for count in round_sizes:
        scores = [train(candidate, 1 / (len(round_sizes) * count)) for candidate in ranked[:count]]
        ranked[:count] = [ranked[index] for index in sorted(range(count), key=lambda index: -scores[index])]
    return ranked
