"""Runs a detector with the integer reference."""

from collections.abc import Sequence

import numpy as np

from simmer.graph.model import Model
from simmer.int8.box_decoding import decode_detections
from simmer.int8.detection_tables import build_decoding_tables
from simmer.quantize.reference import run


def run_detector(model: Model, batch: np.ndarray) -> list[np.ndarray]:
    """Return the boxes that `NAME_detect` must give for each image of `batch`."""
    tensors = run(model.graph, batch)
    return decode_outputs(model, [tensors[name] for name in model.graph.outputs])


def decode_outputs(model: Model, outputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return the boxes of each image, from a batch of each int8 output."""
    assert model.decoding is not None
    tables = build_decoding_tables(model.graph, model.decoding)
    return [decode_detections(tables, maps) for maps in zip(*outputs, strict=True)]
