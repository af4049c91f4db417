"""A detector's priors, input size and head stride, derived from the data's boxes."""

import math

import numpy as np
from scipy.cluster.vq import kmeans

from simmer.data.dataset import Split
from simmer.data.ground_truth import CORNERS, KIND, PLAIN
from simmer.graph.decoding import Size

SMALL_PERCENTILE = 10
SMALL_BOX_PIXELS = 16
"""A small box should span this many pixels of the input."""
DEFAULT_SIDE, MAX_SIDE = 192, 320
"""A pretrained backbone loses accuracy on images much smaller than `DEFAULT_SIDE`."""
SIDE_STEP = 32
FINE_STRIDE, COARSE_STRIDE = 8, 16
LARGE_AREA = 0.15


def collect_box_sizes(split: Split) -> np.ndarray:
    boxes = np.concatenate(list(split.labels))
    corners = boxes[boxes[:, KIND] == PLAIN][:, CORNERS].astype(np.float64)
    return corners[:, 2:] - corners[:, :2]


def fit_priors(split: Split, count: int = 1) -> tuple[Size, ...]:
    """Return at most `count` sizes, smallest first, by k-means on the log sizes of the boxes."""
    log_sizes = np.log(collect_box_sizes(split))
    sizes = np.exp(kmeans(log_sizes, min(count, len(log_sizes)), seed=0)[0])
    return tuple(sorted(((width, height) for width, height in sizes.tolist()), key=math.prod))


def list_input_sizes(split: Split) -> list[tuple[int, int]]:
    """Return input sizes of about the images' aspect ratio, from the one that the boxes need down."""
    height, width = split.size
    side = np.clip(SMALL_BOX_PIXELS / _get_small_box_side(split), DEFAULT_SIDE, MAX_SIDE)
    side = min(side, math.sqrt(height * width))
    aspect = math.sqrt(np.clip(height / width, 1 / 4, 4))
    sides = np.arange(side, SIDE_STEP, -SIDE_STEP / 4) if side > 2 * SIDE_STEP else [side]
    return list(dict.fromkeys((_round_side(side * aspect), _round_side(side / aspect)) for side in sides))


def choose_head_stride(split: Split, size: tuple[int, int]) -> int:
    """Return a stride at which even a small box gets a cell of its own."""
    pixels = _get_small_box_side(split) * math.sqrt(math.prod(size))
    return FINE_STRIDE if pixels < 1.5 * COARSE_STRIDE else COARSE_STRIDE


def has_large_objects(split: Split) -> bool:
    """Return whether the median object covers more than `LARGE_AREA` of the image."""
    return bool(np.median(collect_box_sizes(split).prod(axis=1)) > LARGE_AREA)


def _get_small_box_side(split: Split) -> float:
    return float(np.percentile(np.sqrt(collect_box_sizes(split).prod(axis=1)), SMALL_PERCENTILE))


def _round_side(side: float) -> int:
    return SIDE_STEP * max(2, round(side / SIDE_STEP))
