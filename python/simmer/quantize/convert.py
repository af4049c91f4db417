"""Post-training quantization (PTQ) of a float graph."""

from collections.abc import Collection

import torch

from simmer.graph import Graph
from simmer.int8.assemble import assemble_int8_graph
from simmer.quantize.calibration import ImageBatches, calibrate_graph
from simmer.quantize.weights import quantize_weights


def quantize(
    graph: Graph,
    batches: ImageBatches,
    device: str | torch.device = "cpu",
    keep: Collection[str] = (),
    add_layers: bool = False,
) -> Graph:
    """Return the int8 graph, which takes uint8 pixels. A few hundred images in `batches` are enough.

    The outputs and the nodes named in `keep`, such as a cut, retain their names and values. With
    `add_layers`, a hard-swish or SiLU whose channels differ too much in range for one lookup table becomes a
    gate and a product, so the result may cost more than `build_placeholder_int8_graph` predicts. So may a
    graph with a concatenation whose inputs cannot share a scale: see `separate_concatenations`.
    """
    graph, qparams, _ = calibrate_graph(graph, batches, torch.device(device), keep, add_layers)
    return assemble_int8_graph(graph, qparams, quantize_weights)
