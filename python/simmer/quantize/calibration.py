"""The calibration steps, in order, that PTQ and QAT both start with."""

from collections.abc import Collection, Iterable

import numpy as np
import torch

from simmer.errors import InputError
from simmer.graph import Graph
from simmer.graph.cuts import require_device_operators
from simmer.int8.assemble import QParamsByName
from simmer.int8.preprocessing import preprocess_graph
from simmer.quantize.bias_correction import correct_biases
from simmer.quantize.concatenations import separate_concatenations
from simmer.quantize.equalization import equalize_channels
from simmer.quantize.observers import StatisticsByName, observe_channels, observe_sensitivity
from simmer.quantize.ranges import calibrate_qparams
from simmer.quantize.scale_limits import limit_requantization_scales

type ImageBatches = Iterable[np.ndarray | torch.Tensor]
"""Batches of pixels, N x H x W x C."""


def calibrate_graph(
    graph: Graph, batches: ImageBatches, device: torch.device, keep: Collection[str], add_layers: bool
) -> tuple[Graph, QParamsByName, StatisticsByName]:
    """Return a float graph with the int8 graph's layers, and the qparams and statistics of its tensors."""
    require_device_operators(graph)
    images = [batch if torch.is_tensor(batch) else torch.tensor(batch) for batch in batches if len(batch)]
    if not images:
        raise InputError("quantization needs sample images; pass them with --data")
    if wrong_shapes := {tuple(batch.shape[1:]) for batch in images} - {graph.input.shape}:
        raise InputError(f"the network takes images of shape {graph.input.shape}, not {wrong_shapes.pop()}")
    graph = preprocess_graph(separate_concatenations(graph, images, device, keep, add_layers), keep)
    statistics = observe_channels(graph, images, device)
    equalized = equalize_channels(
        graph, statistics, observe_sensitivity(graph, images, device), keep, add_layers
    )
    if equalized is not graph:
        graph, statistics = equalized, observe_channels(equalized, images, device)
    qparams = calibrate_qparams(graph, statistics, images, device)
    graph = limit_requantization_scales(graph, qparams, statistics)
    return correct_biases(graph, qparams, images, device), qparams, statistics
