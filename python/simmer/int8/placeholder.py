"""An int8 graph built from shapes alone, so that flash, RAM and cycles are known without calibration."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from simmer.graph import Graph, Quantization
from simmer.graph import operators as ops
from simmer.int8.assemble import assemble_int8_graph
from simmer.int8.preprocessing import preprocess_graph
from simmer.int8.qparams import choose_qparams
from simmer.int8.shared_qparams import find_shared_qparams_groups, get_fixed_qparams


def build_placeholder_int8_graph(graph: Graph, keep: Collection[str] = ()) -> Graph:
    """Return the layers that `quantize(graph, ..., keep=keep)` gives, with arbitrary weights and qparams."""
    graph = preprocess_graph(graph, keep)
    qparams: dict[str, Quantization] = {}
    for group in find_shared_qparams_groups(graph):
        low, high = np.clip([-5.0, 6.0], *getattr(group[0].operator, "clamp", ops.NO_CLAMP)).tolist()
        qparams |= {node.name: get_fixed_qparams(group[0]) or choose_qparams(low, high) for node in group}
    return assemble_int8_graph(graph, qparams, _fill_weights)


def _fill_weights(layer: ops.Weighted, source: Quantization, output: Quantization) -> ops.Weighted:
    multipliers = np.linspace(0.001, 0.004, len(layer.weight), dtype=np.float32)
    weight, bias = np.ones(layer.weight.shape, np.int8), np.zeros(len(layer.weight), np.int32)
    return replace(layer, weight=weight, bias=bias, weight_scale=multipliers * (output.scale / source.scale))
