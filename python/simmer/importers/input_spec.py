"""The input that an importer is asked for, the input that a model has, and the importer's result."""

import math
from typing import NamedTuple

import numpy as np

from simmer import limits
from simmer.data.normalization import Normalization
from simmer.errors import InputError
from simmer.graph import Graph
from simmer.graph.operators import Pair, Shape
from simmer.importers.lowering.views import NHWC, Order

MAX_CHANNEL_COUNT = 4


class InputRequest(NamedTuple):
    """The value of `--size`, and the size and channel count of the dataset's images."""

    size: Pair | None
    data_size: Pair | None
    data_channels: int | None


class ImportResult(NamedTuple):
    """A graph whose normalization is still the identity, and the normalization that the model declares."""

    graph: Graph
    declared_normalization: Normalization | None = None
    assume_imagenet: bool = True
    """Whether color images default to ImageNet's mean and std, as is conventional in PyTorch."""


class InputSpec(NamedTuple):
    """A model's input tensor. Its `shape` has a batch size of 1, and transposing by `order` gives NHWC."""

    name: str
    image_shape: Shape
    """Height, width and channels."""
    shape: Shape
    order: Order
    dtype: np.dtype
    batch_size: int = 1

    def build_batch(self, image: np.ndarray) -> np.ndarray:
        """Return `batch_size` copies of `image` in the model's layout and dtype."""
        sample = image.reshape([self.shape[axis] for axis in self.order]).transpose(
            np.argsort(self.order).tolist()
        )
        return np.repeat(sample, self.batch_size, axis=0).astype(self.dtype, order="C")


def infer_input_spec(
    name: str, dims: list[int], dtype: np.dtype, request: InputRequest, prefer_channels_last: bool
) -> InputSpec:
    """Infer the layout from `dims`, the shape in the file, where 0 marks a dynamic axis."""
    order = tuple(range(len(dims)))
    if len(dims) == 4:
        can_be_nchw, can_be_nhwc = (0 < dims[axis] <= MAX_CHANNEL_COUNT for axis in (1, 3))
        if not (can_be_nhwc if can_be_nchw != can_be_nhwc else prefer_channels_last):
            order = NHWC
        height, width, channels = (dims[axis] for axis in order[1:])
    elif len(dims) == 3:
        height, width, channels = dims[1], dims[2], 1
    elif len(dims) == 2 and dims[1] and math.isqrt(dims[1]) ** 2 == dims[1]:
        height, width, channels = math.isqrt(dims[1]), math.isqrt(dims[1]), 1
    else:
        raise InputError(f"the model's input has the shape {dims}, which is not a batch of images")
    default_height, default_width = request.size or request.data_size or (0, 0)
    image_shape = height or default_height, width or default_width, channels or request.data_channels or 3
    if 0 in image_shape:
        raise InputError("the model's input size is dynamic; pass --size, such as --size 96")
    limits.check_input_size(image_shape[:2])
    batch_size = dims[0] or 1
    value_count = batch_size * math.prod(image_shape)
    limits.check_limit(
        "the number of values in the model's input", value_count, limits.MAX_TENSOR_ELEMENT_COUNT
    )
    nhwc_shape = (1, *image_shape)[: len(dims)] if len(dims) > 2 else (1, dims[1])
    shape = tuple(nhwc_shape[axis] for axis in np.argsort(order))
    return InputSpec(name, image_shape, shape, order, dtype, batch_size)
