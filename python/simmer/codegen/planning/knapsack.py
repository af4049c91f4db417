"""The multiple-choice knapsack problem: one item from each group, for the fewest cycles in a flash size."""

from collections.abc import Sequence

import numpy as np

MAX_FRONT_SIZE = 400
"""Partial solutions are merged if their flash differs by less than the slack divided by this number."""

type Items = Sequence[tuple[int, int]]
"""The (flash bytes, cycles) of each item in a group."""


def solve_knapsack(groups: Sequence[Items], flash_bytes: int) -> list[int] | None:
    """Return the index of the selected item in each group, or None if no selection fits `flash_bytes`."""
    fronts = [_find_pareto_front(items) for items in groups]
    slack_bytes = flash_bytes - sum(items[front[0]][0] for items, front in zip(groups, fronts, strict=True))
    if slack_bytes < 0:
        return None
    bucket_bytes = slack_bytes // MAX_FRONT_SIZE + 1
    flash, cycles = np.zeros((2, 1), np.int64)
    back_pointers = []
    for position, (items, front) in enumerate(zip(groups, fronts, strict=True)):
        if len(front) > 1:
            item_flash, item_cycles = np.array([items[index] for index in front]).T
            flash = np.add.outer(flash, item_flash - item_flash[0]).ravel()
            cycles = np.add.outer(cycles, item_cycles).ravel()
            states = np.flatnonzero(flash <= slack_bytes)
            states = states[np.lexsort((cycles[states], -(-flash[states] // bucket_bytes)))]
            min_cycles = np.minimum.accumulate(cycles[states])
            states = states[np.append(True, min_cycles[1:] < min_cycles[:-1])]
            flash, cycles = flash[states], cycles[states]
            back_pointers.append((position, states))
    indices, state = [front[0] for front in fronts], len(flash) - 1
    for position, states in reversed(back_pointers):
        state, item = divmod(int(states[state]), len(fronts[position]))
        indices[position] = fronts[position][item]
    return indices


def _find_pareto_front(items: Items) -> list[int]:
    """Return the indices of the non-dominated items, in ascending order of flash."""
    front: list[int] = []
    for index in sorted(range(len(items)), key=items.__getitem__):
        if not front or items[index][1] < items[front[-1]][1]:
            front.append(index)
    return front
