"""Byte equality between the integer reference and each backend that runs the C."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from simmer.codegen.passes.dead_channels import build_device_graph
from simmer.graph import Graph
from simmer.graph.model import Model
from simmer.quantize import reference
from simmer.targets.firmware import Firmware
from simmer.tasks.registry import get_model_task

TRACED_SAMPLE_COUNT = 2
"""A wrong weight can vanish before the output, so this many inputs are compared at every layer."""
_MAX_COMPARED_MACS = 3 * 10**9
_MAX_BATCH_ELEMENT_COUNT = 1 << 24


@dataclass(frozen=True)
class ParityResult:
    mismatch_count: int
    """`mismatch_count` is the number of bytes that differ."""
    first_layer: str | None


def get_default_sample_count(graph: Graph) -> int:
    """Return the number of inputs that an emulated core runs in a few seconds."""
    return min(max(_MAX_COMPARED_MACS // max(graph.macs, 1), TRACED_SAMPLE_COUNT), 64)


def compare_with_reference(
    model: Model, inputs: np.ndarray, backends: Mapping[str, Firmware]
) -> dict[str, ParityResult]:
    outputs = _run_reference(model.graph, inputs)
    return {name: _compare_backend(model, inputs, outputs, firmware) for name, firmware in backends.items()}


def _run_reference(graph: Graph, inputs: np.ndarray) -> list[np.ndarray]:
    batch_size = max(1, _MAX_BATCH_ELEMENT_COUNT // sum(node.size for node in graph.nodes))
    batch_outputs = []
    for start in range(0, len(inputs), batch_size):
        tensors = reference.run(graph, inputs[start : start + batch_size])
        batch_outputs.append([tensors[name] for name in graph.outputs])
    return [np.concatenate(batches) for batches in zip(*batch_outputs, strict=True)]


def _compare_backend(
    model: Model, inputs: np.ndarray, outputs: list[np.ndarray], firmware: Firmware
) -> ParityResult:
    pairs = zip(outputs, firmware.run(inputs), strict=True)
    sample_counts = sum(
        (expected != actual).reshape(len(inputs), -1).sum(axis=1) for expected, actual in pairs
    )
    mismatch_count, layers = int(np.sum(sample_counts)), []
    device_graph = build_device_graph(model)
    for index in np.argsort(-sample_counts, kind="stable")[:TRACED_SAMPLE_COUNT]:
        tensors = reference.run(device_graph, inputs[index : index + 1])
        for name, actual in firmware.trace(inputs[index]).items():
            if count := _count_mismatches(tensors[name].tobytes(), actual):
                layers.append(name)
                mismatch_count += 0 if name in model.graph.outputs else count
    order = [node.name for node in model.graph.nodes]
    first_layer = min(layers, key=order.index, default=model.graph.outputs[0] if mismatch_count else None)
    for step, results in (
        get_model_task(model).compare_postprocessing(model, firmware, inputs, outputs).items()
    ):
        if count := sum(_count_mismatches(*pair) for pair in results):
            return ParityResult(mismatch_count + count, first_layer or step)
    return ParityResult(max(mismatch_count, len(layers)), first_layer)


def _count_mismatches(expected: bytes, actual: bytes) -> int:
    length = min(len(expected), len(actual))
    is_different = np.frombuffer(expected, np.uint8, length) != np.frombuffer(actual, np.uint8, length)
    return int(is_different.sum()) + abs(len(expected) - len(actual))
