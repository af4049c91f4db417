"""The graph under construction from a `.tflite` file."""

import math
from collections.abc import Mapping, Sequence

from simmer.graph import Graph, GraphBuilder, Node, Quantization
from simmer.graph import operators as ops
from simmer.tflite.flatbuffer_reader import Tensor, TfliteOperator


def has_batch_axis(tensor: Tensor) -> bool:
    return len(tensor.shape) > 1 and tensor.shape[0] == 1


def get_graph_shape(tensor: Tensor) -> ops.Shape:
    return tensor.shape[has_batch_axis(tensor) :] or (1,)


class ImportContext:
    """A graph builder that maps the file's tensors to nodes, and raises ValueError for an invalid file."""

    def __init__(self, input_tensor: Tensor, index_producers: Mapping[Tensor, TfliteOperator]) -> None:
        self.index_producers = index_producers
        """The operator that computes each non-constant int32 or int64 tensor."""
        self._builder = GraphBuilder()
        self._nodes = {
            input_tensor: self.add(
                input_tensor.name, ops.Input(get_graph_shape(input_tensor)), (), input_tensor.qparams
            )
        }

    def add(self, name: str, operator: ops.Operator, inputs: Sequence[Node], qparams: Quantization) -> Node:
        if any(node.qparams.dtype == "uint8" for node in inputs) and not isinstance(operator, ops.Requantize):
            raise ValueError("it reads uint8, which only QUANTIZE may; convert the model to int8")
        names = (node.name for node in inputs)
        return self._builder[self._builder.add(name, operator, *names, quantization=qparams)]

    def get_node(self, tensor: Tensor, shape: ops.Shape | None = None) -> Node:
        """Return `tensor`'s node, with `shape` or else the tensor's shape without the batch axis."""
        shape = shape or get_graph_shape(tensor)
        if tensor in self._nodes:
            return self._reshape_node(self._nodes[tensor], shape, f"{tensor.name}/reshaped")
        if tensor.data is None:
            raise ValueError(f"it reads tensor {tensor.name!r}, which no int8 layer has computed")
        return self.add(
            tensor.name, ops.Constant(tensor.get_constant("int8").reshape(shape)), (), tensor.qparams
        )

    def add_output(self, tensor: Tensor, operator: ops.Operator, *inputs: Node) -> None:
        """Add the node that computes `tensor`."""
        shape, expected_shape = (
            operator.infer_shape(*(node.shape for node in inputs)),
            get_graph_shape(tensor),
        )
        if math.prod(shape) != tensor.size:
            raise ValueError(f"its output has shape {shape}, but the file declares {tensor.shape}")
        name = tensor.name if shape == expected_shape else f"{tensor.name}/unshaped"
        node = self.add(name, operator, inputs, tensor.qparams)
        self._nodes[tensor] = self._reshape_node(node, expected_shape, tensor.name)

    def add_unary(
        self, op: TfliteOperator, operator: ops.Operator, input_shape: ops.Shape | None = None
    ) -> None:
        """Add the node that computes the first output of `op` from its first input."""
        self.add_output(op.outputs[0], operator, self.get_node(op.inputs[0], input_shape))

    def finish(self, outputs: Sequence[Tensor]) -> Graph:
        if missing := [tensor.name for tensor in outputs if tensor not in self._nodes]:
            raise ValueError(f"no int8 layer computes tensor {missing[0]!r}")
        return self._builder.finish(*(self._nodes[tensor].name for tensor in outputs))

    def _reshape_node(self, node: Node, shape: ops.Shape, name: str) -> Node:
        return node if node.shape == shape else self.add(name, ops.Reshape(shape), [node], node.qparams)
