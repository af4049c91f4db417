"""Comparison of every float import with its source, so that a wrongly imported network is rejected."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from simmer.data.input_normalization import get_input_bounds
from simmer.errors import InputError
from simmer.graph import operators as ops
from simmer.importers.lowering.model import LoweredModel
from simmer.nn.graph_module import GraphModule

_TOLERANCE = 0.02
"""The allowed error as a fraction of the largest output. It allows for half precision."""
_QUANTIZED_IMAGE_COUNT = 4
_ROUNDING_ERROR_FACTOR = 3
"""A quantized source may also differ by this multiple of the error that its rounding causes in the graph."""


def validate_import(
    lowered: LoweredModel, run_source: Callable[[np.ndarray], Sequence[np.ndarray]], runtime: str
) -> None:
    """Raise InputError if `lowered` and `run_source`, which `runtime` names, differ on random images."""
    graph, input_spec = lowered.graph, lowered.input_spec
    for node in graph.nodes:
        if isinstance(node.operator, ops.Weighted | ops.BatchNorm) and not all(
            np.isfinite(array).all() for array in node.operator.get_arrays().values()
        ):
            raise InputError(f"layer {node.name!r} has NaN or infinite weights; use an earlier checkpoint")
    low, high = (get_input_bounds(graph) or (0, 1)) if input_spec.dtype.kind == "f" else (0, 127)
    shape = (_QUANTIZED_IMAGE_COUNT if lowered.qparams else 1, *input_spec.image_shape)
    images = np.random.default_rng(0).uniform(low, high, shape).astype(input_spec.dtype).astype(np.float32)
    module = GraphModule(graph).eval()
    outputs = _run_graph(module, images)
    for name, (step, _) in lowered.qparams.items():
        module[name].register_forward_hook(lambda _, __, values, step=step: (values / step).round() * step)
    rounded_outputs = _run_graph(module, images) if lowered.qparams else outputs
    source_outputs = zip(*(run_source(input_spec.build_batch(image)) for image in images), strict=True)
    for name, order, batches in zip(graph.outputs, lowered.output_orders, source_outputs, strict=True):
        samples = [(batch[:1] if input_spec.batch_size > 1 else batch).transpose(order) for batch in batches]
        actual, expected = outputs[name], np.ravel(samples).astype(np.float32)
        step, zero_point = lowered.qparams.get(name, (0, 0))
        if step and batches[0].dtype.kind in "iu":
            expected = (expected - zero_point) * step
        rounding_error = _ROUNDING_ERROR_FACTOR * np.abs(rounded_outputs[name] - actual).max() + step
        max_error = _TOLERANCE * np.abs(expected).max() + rounding_error + 1e-6
        if actual.shape != expected.shape or not (np.abs(actual - expected) <= max_error).all():
            raise InputError(
                f"after import, {name!r} is not what {runtime} computes. Remove anything that is random at "
                "inference, such as F.dropout without training=self.training, or that mixes the images of "
                "a batch. If there is none, this is a bug in Simmer"
            )


@torch.no_grad()
def _run_graph(module: GraphModule, images: np.ndarray) -> dict[str, np.ndarray]:
    """Return each output for all `images`, flattened."""
    outputs = module.compute_tensors(torch.tensor(images), module.graph.outputs)
    return {name: values.numpy().ravel() for name, values in outputs.items()}
