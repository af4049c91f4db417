"""The template context of `NAME_detect`, and the cost that it adds to the firmware."""

from typing import Any

import numpy as np

from simmer.budget import Cost
from simmer.codegen import c_syntax
from simmer.cores import Core
from simmer.graph import Graph
from simmer.graph.decoding import Decoding
from simmer.graph.model import Model
from simmer.int8 import detection_tables
from simmer.int8.detection_tables import MAX_CANDIDATES, MAX_DETECTIONS

SOURCES = ("simmer_detect.c", "simmer_detect.h")

CODE_BYTES = 1700
PREDICTOR_BYTES, PRIOR_BYTES = 2 * 512 + 64, 16
PASS_COUNT = 4
"""The number of passes that simmer_detect.c makes over the logits."""
PASS_CYCLES = 90_000
"""The cycles to fill and sort the heap."""
SIGMOID_CYCLES, SOFTMAX_CYCLES = 16, 60
"""The cycles for each logit in each pass."""
CANDIDATE_CYCLES = 300 + 25 * MAX_DETECTIONS
SOFTWARE_DIVIDE_SLOWDOWN = 2


def estimate_detection_cost(graph: Graph, decoding: Decoding, core: Core) -> Cost:
    """Estimate the decoder's cost from shapes. The cycles are for an image with the most candidates.

    The decoder's stack is added to the kernels' stack, although they are never in use together.
    """
    detection_tables.get_class_count(graph, decoding)  # Rejects outputs that do not match the priors.
    logit_count = sum(graph[name].size for name in graph.outputs[1::2])
    scan_cycles = logit_count * (SOFTMAX_CYCLES if decoding.background else SIGMOID_CYCLES)
    cycles = PASS_COUNT * (PASS_CYCLES + scan_cycles) + min(logit_count, MAX_CANDIDATES) * CANDIDATE_CYCLES
    constant_bytes = sum(PREDICTOR_BYTES + PRIOR_BYTES * len(priors) for priors in decoding.priors)
    stack_bytes = 4 * MAX_CANDIDATES // PASS_COUNT + 4 * len(graph.outputs) + 200
    slowdown = 1 if core.has_divide else SOFTWARE_DIVIDE_SLOWDOWN
    return Cost(CODE_BYTES + constant_bytes, stack_bytes, cycles * slowdown)


def build_context(model: Model, name: str) -> dict[str, Any]:
    """Return the variables of detect.h.jinja and detect.c.jinja."""
    assert model.decoding is not None
    tables = detection_tables.build_decoding_tables(model.graph, model.decoding)
    constants = {}
    for index, predictor in enumerate(tables.predictors):
        constants[f"{name}_priors{index}"] = np.hstack(
            [predictor.center_steps, predictor.prior_sizes]
        ).astype(np.int32)
        constants[f"{name}_growth{index}"] = predictor.size_scales.astype(np.uint16)
        constants[f"{name}_scores{index}"] = predictor.scores.astype(np.uint16)
    fields = {
        "predictors": f"{name}_predictors",
        "predictor_count": len(tables.predictors),
        "classes": tables.class_count,
        "background": tables.has_background,
        "min_score": tables.min_score,
        "max_overlap": tables.nms_iou_threshold,
    }
    return {
        "tables": tables,
        "max_count": MAX_DETECTIONS,
        "initializer": c_syntax.format_initializer(fields),
        "constants": constants,
        "arrays": "".join(c_syntax.format_array(symbol, values) for symbol, values in constants.items()),
    }
