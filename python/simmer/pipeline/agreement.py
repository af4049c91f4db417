"""Compares the int8 firmware with the float network in PyTorch, and checks the difference."""

import math

import numpy as np
import torch

from simmer.codegen.emit.classification import ClassScores
from simmer.graph import Graph, Quantization
from simmer.int8.qparams import dequantize_array
from simmer.nn.graph_module import GraphModule
from simmer.report.schema import AgreementSummary, Check
from simmer.targets.firmware import Firmware

MAX_OUTPUT_ERROR = 0.35
"""The limit on `output_error`. An unrelated output has an error of about 1.4, and a constant one about 1."""
MAX_DECISIVE_DISAGREEMENT_FRACTION = 0.1
DECISIVE_PROBABILITY_RATIO = 2
"""A disagreement is decisive if PyTorch finds its own top class this many times as probable as the C's."""
_MIN_SIGNAL_STEPS = 16
"""An output's norm counts as at least this many quantization steps, so that near-zero outputs can pass."""
_LAYER_SAMPLE_COUNT = 8
_BATCH_SIZE = 32


@torch.inference_mode()
def measure_agreement(
    float_graph: Graph, int8_graph: Graph, firmware: Firmware, inputs: np.ndarray, is_generated: bool
) -> AgreementSummary:
    """Compare `firmware` with `float_graph` on `inputs`, which are noise if `is_generated`.

    `output_error` is the median over `inputs` of the relative error, for the worst output. Noise exceeds the
    calibrated ranges, so for noise PyTorch saturates where the int8 network does.
    """
    module = GraphModule(float_graph).eval()
    layer_errors = _measure_layer_errors(module, int8_graph, firmware, inputs)
    if is_generated:
        _saturate_activations(module, int8_graph)
    scores = ClassScores.from_graph(int8_graph)
    moments, top_classes = [], []
    for start in range(0, len(inputs), _BATCH_SIZE):
        batch = inputs[start : start + _BATCH_SIZE]
        tensors = module.compute_tensors(torch.tensor(batch), float_graph.outputs)
        expected = [tensors[name].double().numpy().reshape(len(batch), -1) for name in float_graph.outputs]
        actual = [values.reshape(len(batch), -1) for values in firmware.run(batch)]
        outputs = zip(int8_graph.outputs, expected, actual, strict=True)
        moments.append([_compute_moments(int8_graph[name].qparams, *pair) for name, *pair in outputs])
        if scores and scores.node.size > 1:
            top_classes.append(_compare_top_classes(expected[0], actual[0], scores.are_probabilities))
    errors = []
    for name, (squared_errors, means, mean_squares) in zip(
        int8_graph.outputs, np.concatenate(moments, axis=-1), strict=True
    ):
        # Subtracting the mean keeps a large bias from hiding the error; on noise the outputs barely vary.
        signal = mean_squares.mean() - (0 if is_generated else means.mean() ** 2)
        min_signal = (_MIN_SIGNAL_STEPS * int8_graph[name].qparams.scale) ** 2 / int8_graph[name].size
        errors.append(np.sqrt(np.median(squared_errors) / max(signal, min_signal)))
    summary = AgreementSummary(samples=len(inputs), layer_errors=layer_errors, output_error=np.max(errors))
    if top_classes:
        is_equal, is_decisive = np.concatenate(top_classes, axis=-1)
        summary.top1, summary.decisive_disagreements = float(is_equal.mean()), int(is_decisive.sum())
    return summary


def check_agreement(summary: AgreementSummary, is_generated: bool) -> Check:
    """Return the check of the `summary` that `measure_agreement` measured with the same `is_generated`."""
    passed, count = summary.output_error <= MAX_OUTPUT_ERROR, summary.samples
    detail = f"relative output error {summary.output_error:.1%} (maximum {MAX_OUTPUT_ERROR:.0%})"
    detail += f" on {count} {'generated inputs' if is_generated else 'test images'}"
    if summary.top1 is not None and not is_generated:
        # The second term is about two standard deviations of the count.
        expected_count = MAX_DECISIVE_DISAGREEMENT_FRACTION * count
        max_count = int(expected_count + 1 + 2 * math.sqrt(expected_count))
        passed &= summary.decisive_disagreements <= max_count
        detail += f"; the same top class for {summary.top1:.1%}, and a decisively different one for "
        detail += f"{summary.decisive_disagreements} (maximum {max_count})"
    return Check.from_result("agreement", "agreement with PyTorch", passed, detail)


def _compute_moments(qparams: Quantization, expected: np.ndarray, quantized: np.ndarray) -> np.ndarray:
    """Return each row's mean squared error beyond rounding, and the mean and mean square of `expected`."""
    excess = (np.abs(dequantize_array(quantized, qparams) - expected) - qparams.scale / 2).clip(min=0)
    return np.stack([values.mean(axis=1) for values in (excess**2, expected, expected**2)])


def _compare_top_classes(expected: np.ndarray, quantized: np.ndarray, are_probabilities: bool) -> np.ndarray:
    """Return, for each row, whether the top classes are equal and whether they differ decisively."""
    predicted = quantized.argmax(axis=1)
    logits = np.log(expected.clip(min=1e-30)) if are_probabilities else expected
    margins = logits.max(axis=1) - logits[np.arange(len(logits)), predicted]
    return np.stack([predicted == expected.argmax(axis=1), margins > math.log(DECISIVE_PROBABILITY_RATIO)])


def _saturate_activations(module: GraphModule, int8_graph: Graph) -> None:
    """Clamp each tensor of `module` to the range of the tensor with the same name in `int8_graph`."""
    for node in int8_graph.nodes[1:]:
        if node.name in module.graph and node.name != module.graph.input.name and node.inputs:
            limits = np.iinfo(node.qparams.dtype)
            bounds = dequantize_array(np.array([limits.min, limits.max]), node.qparams).tolist()
            module[node.name].register_forward_hook(lambda *call, bounds=bounds: call[-1].clamp(*bounds))


def _measure_layer_errors(
    module: GraphModule, int8_graph: Graph, firmware: Firmware, inputs: np.ndarray
) -> dict[str, float]:
    """Return each layer's root-mean-square error, relative to its float values."""
    energies: dict[str, np.ndarray] = {}
    for sample in inputs[:_LAYER_SAMPLE_COUNT]:
        traced = {
            name: data
            for name, data in firmware.trace(sample).items()
            if name in module.graph and name in int8_graph and module.graph[name].size == len(data)
        }
        tensors = module.compute_tensors(torch.tensor(sample[None]), list(traced))
        for name, data in traced.items():
            qparams = int8_graph[name].qparams
            expected = tensors[name].double().numpy().ravel()
            error = dequantize_array(np.frombuffer(data, qparams.dtype), qparams) - expected
            energies[name] = energies.get(name, 0) + np.array([error @ error, expected @ expected])
    return {name: float(np.sqrt(error / max(signal, 1e-30))) for name, (error, signal) in energies.items()}
