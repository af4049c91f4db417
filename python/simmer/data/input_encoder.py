"""Converts images to the quantized input tensor of a network, and generates random inputs."""

from dataclasses import dataclass

import numpy as np

from simmer.data.input_normalization import Normalization
from simmer.data.resize import Size, resize
from simmer.errors import InputError
from simmer.graph import Node
from simmer.graph.model import Model
from simmer.int8.qparams import quantize_array
from simmer.options import ModelOptions


@dataclass(frozen=True)
class InputEncoder:
    """The encoder for the input `node` of an int8 graph.

    An imported `.tflite` does not record its normalization. With `mean` and `std` its real input is
    (pixel / 255 - mean) / std; without them, pixels 0 to 255 map to its quantized range.
    """

    node: Node
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None

    @property
    def is_image(self) -> bool:
        return len(self.node.shape) == 3 and self._image_shape[2] in (1, 3)

    @property
    def size(self) -> Size:
        if not self.is_image:
            raise InputError(f"this network's input has shape {self.node.shape}, so it does not take images")
        return self._image_shape[0], self._image_shape[1]

    @property
    def channels(self) -> int:
        return self._image_shape[2]

    def encode(self, images: np.ndarray) -> np.ndarray:
        if self.mean or self.std:
            real = (images / 255 - np.array(self.mean or 0)) / np.array(self.std or 1)
            quantized = quantize_array(real, self.node.qparams)
        else:
            quantized = images if self.node.qparams.dtype == "uint8" else (images ^ 0x80).view(np.int8)
        return np.moveaxis(quantized, -1, 1) if self._is_channels_first else quantized

    def generate_inputs(self, count: int, seed: int) -> np.ndarray:
        """Return `count` inputs of uniform noise. For images, its grain cycles from 1 to 16 pixels."""
        random = np.random.default_rng(seed)
        if not self.is_image:
            return random.integers(0, 256, (count, *self.node.shape), np.uint8).view(self.node.qparams.dtype)
        images = []
        for index in range(count):
            grid_size = [max(2, extent >> (index % 5)) for extent in self.size]
            images.append(resize(random.integers(0, 256, (*grid_size, self.channels), np.uint8), self.size))
        return self.encode(np.stack(images))

    @property
    def _is_channels_first(self) -> bool:
        return self.node.shape[-1] not in (1, 3)

    @property
    def _image_shape(self) -> tuple[int, ...]:
        shape = self.node.shape
        return (*shape[1:], shape[0]) if self._is_channels_first else shape


def create_input_encoder(model: Model, options: ModelOptions) -> InputEncoder:
    """Return the encoder of `model`, where `options` override the stored normalization.

    A model with a float graph has its normalization folded into its first layer.
    """
    encoder, normalization = InputEncoder(model.graph.input), Normalization.from_options(options)
    if normalization is None and model.input_mean and model.input_std:
        normalization = Normalization(model.input_mean, model.input_std)
    if model.float_graph or normalization is None:
        return encoder
    if not encoder.is_image:
        raise InputError("this network does not take images; omit --mean and --std")
    normalization.require_channel_count(encoder.channels)
    return InputEncoder(model.graph.input, normalization.mean, normalization.std)
