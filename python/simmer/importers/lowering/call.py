"""One ONNX node with the values of its inputs, and its evaluation in ONNX Runtime."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from simmer import limits
from simmer.importers.lowering.views import View
from simmer.nn.onnx_utils import open_session, read_attributes

_IR_VERSION = 10
_MAX_SHAPE_OPERAND_SIZE = 16


class NoEquivalentError(Exception):
    """The graph's operators cannot express this use of an ONNX operator, so it becomes `Foreign`."""


@dataclass(frozen=True)
class Call:
    proto: onnx.NodeProto
    inputs: list[Any]
    """A `View` for what depends on the image, an array for a constant, a list for a sequence, or None."""
    opsets: dict[str, int]

    @property
    def kind(self) -> str:
        return self.proto.op_type

    @property
    def name(self) -> str:
        return self.proto.name or self.proto.output[0]

    @cached_property
    def attributes(self) -> dict[str, Any]:
        return read_attributes(self.proto)

    @property
    def views(self) -> list[View]:
        return [value for value in self.inputs if isinstance(value, View)]

    @property
    def has_float_views(self) -> bool:
        return all(view.dtype.kind == "f" for view in self.views)

    @property
    def source(self) -> View:
        """The first input, for operators whose other inputs must be constant."""
        if not isinstance(self.inputs[0], View):
            raise NoEquivalentError
        return self.inputs[0]

    def get_constant(self, index: int, default: Any = None) -> Any:
        value = self.inputs[index] if index < len(self.inputs) else None
        if isinstance(value, View):
            raise NoEquivalentError
        return default if value is None else value

    def get_parameter(self, attribute: str, index: int, default: Any = None) -> Any:
        """Return, as Python numbers, what is `attribute` in old opsets and input `index` in new ones."""
        value = self.attributes.get(attribute, self.get_constant(index))
        return default if value is None else np.asarray(value).tolist()

    def evaluate(self, arrays: list[np.ndarray | None]) -> list[Any]:
        """Run the node in ONNX Runtime with `arrays` as its inputs, and return its outputs."""
        self._require_bounded_outputs(arrays)
        indices = [index for index, array in enumerate(arrays) if array is not None]
        session = open_session(self.build_single_node_model(arrays, indices).SerializeToString())
        return list(
            session.run(None, {f"in{index}": np.asarray(arrays[index], order="C") for index in indices})
        )

    def _require_bounded_outputs(self, arrays: list[np.ndarray | None]) -> None:
        """Check output sizes. Small inputs, such as Resize's scales, are constants for shape inference."""
        sizes = [0 if array is None else array.size for array in arrays]
        large_indices = [index for index, size in enumerate(sizes) if size > _MAX_SHAPE_OPERAND_SIZE]
        limit = limits.MAX_TENSOR_ELEMENT_COUNT if self.views else limits.MAX_MODEL_FILE_BYTES // 4
        model = onnx.shape_inference.infer_shapes(self.build_single_node_model(arrays, large_indices))
        for output in model.graph.output:
            value_count = math.prod(dim.dim_value for dim in output.type.tensor_type.shape.dim)
            limits.check_limit(f"the number of values in layer {self.name!r}", value_count, limit)

    def build_single_node_model(self, arrays: list[Any], variable_indices: list[int]) -> onnx.ModelProto:
        """Return a model of this node. `arrays` are initializers, except those at `variable_indices`."""
        node = onnx.NodeProto(op_type=self.kind, domain=self.proto.domain, attribute=self.proto.attribute)
        node.input.extend("" if array is None else f"in{index}" for index, array in enumerate(arrays))
        node.output.extend(f"out{index}" for index in range(len(self.proto.output)))
        graph = helper.make_graph(
            [node],
            self.kind,
            [build_value_info(f"in{index}", arrays[index]) for index in variable_indices],
            [onnx.ValueInfoProto(name=name) for name in node.output],
            [
                numpy_helper.from_array(np.asarray(array), f"in{index}")
                for index, array in enumerate(arrays)
                if array is not None and index not in variable_indices
            ],
        )
        opsets = [
            helper.make_opsetid(domain, self.opsets[domain]) for domain in dict.fromkeys(["", node.domain])
        ]
        return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)


def build_value_info(name: str, array: np.ndarray) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
