"""The template context of NAME_camera.h."""

from collections.abc import Callable
from typing import Any

import numpy as np

from simmer.codegen import c_syntax
from simmer.graph.model import Model

HEADER = "simmer_camera.h"

type Encoder = Callable[[np.ndarray], np.ndarray]
"""A function from a batch of uint8 images to the model's quantized input."""


def build_context(model: Model, encode: Encoder | None) -> dict[str, Any] | None:
    """Return None if the input is not an image. `encode` is None if the input is raw pixels."""
    shape = model.graph.input.shape
    channels_first = shape[-1] not in (1, 3)
    if len(shape) != 3 or (channels_first and shape[0] not in (1, 3)):
        return None
    height, width, channels = (*shape[1:], shape[0]) if channels_first else shape
    lookup_table = None
    if encode:
        ramp = np.broadcast_to(np.arange(256, dtype=np.uint8)[:, None], (1, 1, 256, channels))
        quantized = encode(ramp)[0] if channels_first else np.moveaxis(encode(ramp)[0], -1, 0)
        lookup_table = c_syntax.format_array("lookup_table", quantized.astype(np.uint8))
    return {
        "height": height,
        "width": width,
        "channels": channels,
        "channels_first": channels_first,
        "stretches": model.decoding is not None,
        "lookup_table": lookup_table,
    }
