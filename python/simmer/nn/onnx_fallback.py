"""Runs `Foreign` operators: in torch where it has the same function, otherwise in ONNX Runtime.

A `Foreign` holds a model of one ONNX node that computes one sample. The model's inputs and output have the
elements of the graph's tensors in the same order, but their own shapes and types.
"""

from functools import cached_property
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import numpy_helper
from torch import Tensor, nn
from torch.nn import functional

from simmer.errors import InputError
from simmer.graph import Node
from simmer.graph import operators as ops
from simmer.nn.onnx_functions import FUNCTIONS
from simmer.nn.onnx_utils import MALFORMED_MODEL_ERRORS, open_session, read_attributes, read_value_layout

_GATHER_OPERATORS = {"Gather", "GatherND", "Expand", "Tile", "DepthToSpace", "SpaceToDepth", "Slice", "Pad"}
_RESIZE_OPERATORS = {"Resize", "Upsample"}
_MAX_EXACT_FLOAT32_INTEGER = 1 << 24


class ForeignModule(nn.Module):
    """Takes and returns batches in the graph's layout. Its constants are not trained."""

    def __init__(self, node: Node) -> None:
        super().__init__()
        assert isinstance(node.operator, ops.Foreign)
        self.name, self.kind, self.shape = node.name, node.operator.kind, node.shape
        self.model_bytes = node.operator.onnx_model.tobytes()
        model = onnx.load_from_string(self.model_bytes)
        (onnx_node,), (output,) = model.graph.node, model.graph.output
        self.input_names = list(onnx_node.input)
        self.attributes = read_attributes(onnx_node)
        self.input_layouts = {value.name: read_value_layout(value) for value in model.graph.input}
        self.output_index = list(onnx_node.output).index(output.name)
        self.arrays = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
        for name, array in self.arrays.items():
            tensor = torch.tensor(array.astype(_get_compute_dtype(array.dtype)))
            self.register_buffer(name, tensor, persistent=False)
        may_be_gather = self.kind in _GATHER_OPERATORS | _RESIZE_OPERATORS
        self.gather_indices = self._find_gather_indices() if may_be_gather else None
        self.runs_in_torch = not onnx_node.domain and self._is_torch_equivalent()

    def forward(self, *sources: Tensor) -> Tensor:
        with torch.autocast(sources[0].device.type, enabled=False):
            if self.gather_indices is not None:
                result = functional.pad(sources[0].flatten(1), (1, 0)).index_select(1, self.gather_indices)
            elif self.runs_in_torch:
                result = torch.vmap(self._run_torch)(*sources)
            else:
                result = _OnnxRuntimeFunction.apply(self, *sources)
        return result.reshape(len(result), *self.shape).float()

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in self.__dict__.items() if key != "_session"}

    @cached_property
    def _session(self) -> onnxruntime.InferenceSession:
        return open_session(self.model_bytes)

    def run_onnx_runtime(self, *samples: np.ndarray) -> np.ndarray:
        layouts = zip(samples, self.input_layouts.items(), strict=True)
        feed = {name: sample.reshape(shape).astype(dtype) for sample, (name, (shape, dtype)) in layouts}
        return np.asarray(self._session.run(None, feed)[0], np.float32)

    def _run_torch(self, *samples: Tensor) -> Tensor:
        tensors: dict[str, Tensor | None] = {name: self.get_buffer(name) for name in self.arrays}
        for sample, (name, (shape, dtype)) in zip(samples, self.input_layouts.items(), strict=True):
            tensors[name] = sample.reshape(shape).to(getattr(torch, _get_compute_dtype(dtype).name))
        # Axes are read from the arrays, since reading a tensor on a GPU would synchronize it.
        attributes = self.attributes | {"constants": [self.arrays.get(name) for name in self.input_names]}
        result = FUNCTIONS[self.kind](attributes, *map(tensors.get, self.input_names))
        return result[self.output_index] if isinstance(result, tuple) else result

    def _is_torch_equivalent(self) -> bool:
        """Compare with ONNX Runtime on one input, since `FUNCTIONS` supports only the common attributes."""
        rng = np.random.default_rng(0)
        samples = []
        for shape, dtype in self.input_layouts.values():
            sample = rng.normal(size=shape)
            samples.append(np.asarray(sample if dtype.kind == "f" else sample > 0, np.float32))
        try:
            expected = self.run_onnx_runtime(*samples)
            actual = self._run_torch(*map(torch.from_numpy, samples)).float().numpy()
        except MALFORMED_MODEL_ERRORS:
            return False
        return actual.shape == expected.shape and np.allclose(actual, expected, 1e-2, 1e-3, equal_nan=True)

    def _find_gather_indices(self) -> Tensor | None:
        """If the operator only copies, return each output's input index, counted from 1, or 0 for zero."""
        (shape, dtype), *others = self.input_layouts.values()
        size = int(np.prod(shape))
        if (
            others
            or "in0" not in self.input_layouts
            or dtype != np.float32
            or size >= _MAX_EXACT_FLOAT32_INTEGER
        ):
            return None
        indices = self.run_onnx_runtime(np.arange(1, size + 1)).ravel().clip(0, size).astype(np.int64)
        probe = np.random.default_rng(0).normal(size=size).astype(np.float32)
        is_gather = np.array_equal(self.run_onnx_runtime(probe).ravel(), np.pad(probe, (1, 0))[indices])
        return nn.Buffer(torch.from_numpy(indices), persistent=False) if is_gather else None


def _get_compute_dtype(dtype: np.dtype) -> np.dtype:
    return np.dtype(np.float32) if dtype.kind == "f" else dtype


class _OnnxRuntimeFunction(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, module: ForeignModule, *sources: Tensor) -> Tensor:
        context.module = module
        batches = [source.detach().float().cpu().numpy() for source in sources]
        results = [
            module.run_onnx_runtime(*map(np.asarray, samples)) for samples in zip(*batches, strict=True)
        ]
        return torch.from_numpy(np.stack(results)).to(sources[0].device)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> None:
        raise InputError(
            f"Simmer cannot take gradients through layer {context.module.name!r} ({context.module.kind}), "
            "which training the teacher and --reduction as need. Pass a teacher that is trained on these "
            "classes, and use --reduction pod or hosvd"
        )
