"""Limits above which input is rejected. Each is well above what a board could run."""

from collections.abc import Sequence

from simmer.errors import InputError

MAX_MODEL_FILE_BYTES = 2 << 30
MAX_LAYER_COUNT = 4096
MAX_CLASS_COUNT = 100_000
MAX_DETECTION_CLASS_COUNT = 4096
MAX_TENSOR_ELEMENT_COUNT = 1 << 26
MAX_INPUT_SIZE = 2048
MAX_IMAGE_PIXEL_COUNT = 160_000_000


def check_limit(description: str, value: int, limit: int) -> None:
    if value > limit:
        raise InputError(f"{description} is {value:,}, past Simmer's limit of {limit:,}")


def check_input_size(size: Sequence[int], description: str = "the input's longer side") -> None:
    """Raise InputError if `size`, the height and width of a network's input, exceeds the limit."""
    check_limit(description, max(size), MAX_INPUT_SIZE)
