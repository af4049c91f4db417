"""Rounds counts and sizes to whole blocks."""

ALIGNMENT = 16
"""The alignment, in bytes, of the arena and of each allocation in it."""


def ceil_div(count: int, block_size: int) -> int:
    return -(-count // block_size)


def round_up(count: int, block_size: int) -> int:
    return ceil_div(count, block_size) * block_size


def align_size(size: int) -> int:
    return round_up(size, ALIGNMENT)


def get_balanced_tile_size(count: int, max_size: int) -> int:
    """Return the largest tile when `count` is split evenly into the fewest tiles of at most `max_size`."""
    return ceil_div(count, ceil_div(count, max_size))
