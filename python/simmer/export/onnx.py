"""Export of a float graph as an ONNX model."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, compose, helper, numpy_helper, version_converter

from simmer.graph import Graph, Node
from simmer.graph import operators as ops

_MIN_OPSET = 14
"""The oldest opset with HardSwish, so that old runtimes load the file. A `Foreign` node may raise it."""

_TO_NCHW, _TO_NHWC = (0, 3, 1, 2), (0, 2, 3, 1)
_NCHW_OPERATORS = (ops.Conv, ops.Pool, ops.BatchNorm)
_ANY_LAYOUT_OPERATORS = (ops.Activation, ops.Binary, ops.Concat, ops.Mean, ops.Slice, ops.Pad)
_ACTIVATIONS = {"hard_swish": "HardSwish", "sigmoid": "Sigmoid", "tanh": "Tanh", "softplus": "Softplus"}
_ACTIVATIONS_WITH_ALPHA = {"leaky_relu": "LeakyRelu", "hard_sigmoid": "HardSigmoid", "elu": "Elu"}


def export_onnx(graph: Graph) -> bytes:
    """Serialize `graph`. The input is float32 NHWC pixels from 0 to 255, and output feature maps are NHWC."""
    assert not graph.is_quantized, "only a float graph can be exported as ONNX"
    return _Exporter(graph).build_model().SerializeToString()


class _Exporter:
    """An ONNX model under construction. Feature maps stay NCHW until an operator needs NHWC."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.node, self.is_nchw = graph.input, False
        """The node that is being exported, and the layout of its operands."""
        self._onnx_nodes: list[onnx.NodeProto] = []
        self._initializers: list[TensorProto] = []
        self._tensor_names = {(graph.input.name, False): graph.input.name}
        """ONNX tensor names, keyed by node name and `is_nchw`."""
        self.opsets = {"": _MIN_OPSET}
        for node in graph.nodes:
            if isinstance(node.operator, ops.Foreign):
                for entry in _load_foreign_model(node.operator).opset_import:
                    self.opsets[entry.domain] = max(entry.version, self.opsets.get(entry.domain, 0))

    def build_model(self) -> onnx.ModelProto:
        graph = self.graph
        for node in graph.nodes[1:]:
            self.node, self.is_nchw = node, self._should_use_nchw(node)
            inputs = [self._get_tensor_name(name, self.is_nchw) for name in node.inputs]
            result = EXPORT_RULES[type(node.operator)](self, node.operator, *inputs)
            clamp = node.operator.clamp if isinstance(node.operator, ops.Clamped) else ops.NO_CLAMP
            if clamp == ops.RELU:
                result = self.add("Relu", result)
            elif clamp != ops.NO_CLAMP:
                result = self.add("Clip", result, *map(float, clamp))
            self._tensor_names[node.name, self.is_nchw] = result
        for name in dict.fromkeys(graph.outputs):
            self._onnx_nodes.append(
                helper.make_node("Identity", [self._get_tensor_name(name, False)], [name])
            )
        input_info, *output_infos = (
            helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *graph[name].shape])
            for name in (graph.input.name, *graph.outputs)
        )
        opsets = [helper.make_opsetid(*entry) for entry in self.opsets.items()]
        return helper.make_model(
            helper.make_graph(self._onnx_nodes, "simmer", [input_info], output_infos, self._initializers),
            opset_imports=opsets,
            ir_version=helper.find_min_ir_version_for(opsets, ignore_unknown=True),
            producer_name="simmer",
            doc_string="Takes N x H x W x C pixels from 0 to 255. The normalization is part of the model.",
        )

    @property
    def input_shape(self) -> ops.Shape:
        return self.graph[self.node.inputs[0]].shape

    @property
    def axes(self) -> list[int]:
        """The ONNX axis of each axis of `input_shape`."""
        return [2, 3, 1] if self.is_nchw else list(range(1, 1 + len(self.input_shape)))

    def add(self, op_type: str, *inputs: Any, **attributes: Any) -> str:
        """Add an ONNX node and return its output's name. Each input is a tensor name or a constant value."""
        names = [value if isinstance(value, str) else self._add_initializer(value) for value in inputs]
        name = f"{self.node.name}/{op_type}_{len(self._onnx_nodes)}"
        self._onnx_nodes.append(helper.make_node(op_type, names, [name], name, **attributes))
        return name

    def _add_initializer(self, value: Any) -> str:
        name = f"{self.node.name}/constant_{len(self._initializers)}"
        dtype = np.float32 if np.asarray(value).dtype.kind == "f" else np.int64
        self._initializers.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def _should_use_nchw(self, node: Node) -> bool:
        if any(len(part.shape) != 3 for part in (node, *self.graph.get_producers(node))):
            return False
        if isinstance(node.operator, _ANY_LAYOUT_OPERATORS):
            return (node.inputs[0], True) in self._tensor_names
        return isinstance(node.operator, _NCHW_OPERATORS)

    def _get_tensor_name(self, node_name: str, is_nchw: bool) -> str:
        if (node_name, is_nchw) not in self._tensor_names:
            source, order = self._tensor_names[node_name, not is_nchw], _TO_NCHW if is_nchw else _TO_NHWC
            self._tensor_names[node_name, is_nchw] = self.add("Transpose", source, perm=order)
        return self._tensor_names[node_name, is_nchw]


def _flatten_pads(amounts: tuple[ops.Pair, ...]) -> list[int]:
    return [int(pair[end]) for end in (0, 1) for pair in amounts]


def _load_foreign_model(foreign: ops.Foreign) -> onnx.ModelProto:
    return onnx.load_from_string(foreign.onnx_model.tobytes())


def _export_conv(exporter: _Exporter, conv: ops.Conv, source: str) -> str:
    attributes = {"strides": conv.stride, "dilations": conv.dilation, "group": conv.groups}
    weight = conv.weight.transpose(_TO_NCHW)
    return exporter.add("Conv", source, weight, conv.bias, pads=_flatten_pads(conv.padding), **attributes)


def _export_linear(exporter: _Exporter, linear: ops.Weighted, source: str) -> str:
    if len(exporter.node.shape) > 1:
        return exporter.add("Add", exporter.add("MatMul", source, linear.weight.T), linear.bias)
    return exporter.add("Gemm", source, linear.weight, linear.bias, transB=1)


def _export_polynomial(exporter: _Exporter, polynomial: ops.Polynomial, source: str) -> str:
    factors = (
        exporter.add("Gather", source, index, axis=1) for index in np.triu_indices(*exporter.input_shape)
    )
    terms = exporter.add("Concat", source, exporter.add("Mul", *factors), axis=1)
    return _export_linear(exporter, polynomial, terms)


def _export_batch_norm(exporter: _Exporter, norm: ops.BatchNorm, source: str) -> str:
    if not exporter.is_nchw and len(exporter.node.shape) > 1:
        return _export_affine(exporter, norm.as_affine(), source)
    arrays = norm.weight, norm.bias, norm.mean, norm.variance
    return exporter.add("BatchNormalization", source, *arrays, epsilon=norm.epsilon)


def _export_affine(exporter: _Exporter, affine: ops.Affine, source: str) -> str:
    return exporter.add("Add", exporter.add("Mul", source, affine.scale), affine.shift)


def _export_pool(exporter: _Exporter, pool: ops.Pool, source: str) -> str:
    pads = _flatten_pads(pool.padding)
    return exporter.add(pool.kind, source, pads=pads, kernel_shape=pool.window, strides=pool.stride)


def _export_mean(exporter: _Exporter, mean: ops.Mean, source: str) -> str:
    """Export `mean`. A mean over all axes keeps one axis of size 1, because the graph has no scalars."""
    axes = [exporter.axes[axis] for axis in mean.axes]
    keep_dims = int(mean.keep_dims or len(axes) == len(exporter.axes))
    if exporter.opsets[""] < 18:
        result = exporter.add("ReduceMean", source, axes=axes, keepdims=keep_dims)
    else:
        result = exporter.add("ReduceMean", source, axes, keepdims=keep_dims)
    return result if keep_dims == mean.keep_dims else exporter.add("Flatten", result)


def _export_binary(exporter: _Exporter, binary: ops.Binary, *sources: str) -> str:
    operands = []
    for source, producer in zip(sources, exporter.graph.get_producers(exporter.node), strict=True):
        new_axes = range(1, 1 + len(exporter.node.shape) - len(producer.shape))
        operands.append(exporter.add("Unsqueeze", source, new_axes) if new_axes else source)
    return exporter.add(binary.kind, *operands)


def _export_activation(exporter: _Exporter, activation: ops.Activation, source: str) -> str:
    match activation.function:
        case "clamp":
            return source
        case "silu":
            return exporter.add("Mul", source, exporter.add("Sigmoid", source))
        case "gelu":
            gate = exporter.add("Add", exporter.add("Erf", exporter.add("Div", source, math.sqrt(2))), 1.0)
            return exporter.add("Mul", exporter.add("Mul", source, gate), 0.5)
        case function if function in _ACTIVATIONS_WITH_ALPHA:
            return exporter.add(_ACTIVATIONS_WITH_ALPHA[function], source, alpha=float(activation.alpha))
    return exporter.add(_ACTIVATIONS[activation.function], source)


def _export_softmax(exporter: _Exporter, softmax: ops.Softmax, source: str) -> str:
    logits = source if softmax.beta == 1 else exporter.add("Mul", source, float(softmax.beta))
    return exporter.add("Softmax", logits, axis=-1)


def _export_constant(exporter: _Exporter, constant: ops.Constant) -> str:
    batch_size = exporter.add("Slice", exporter.add("Shape", exporter.graph.input.name), [0], [1])
    shape = exporter.add("Concat", batch_size, constant.value.shape, axis=0)
    return exporter.add("Expand", constant.value[None], shape)


def _export_pad(exporter: _Exporter, pad: ops.Pad, source: str) -> str:
    order = np.argsort(exporter.axes)
    pads = _flatten_pads(((0, 0), *(pad.amounts[axis] for axis in order)))
    if pad.value is None or pad.value.size == 1:
        return exporter.add("Pad", source, pads, 0.0 if pad.value is None else float(pad.value.item()))
    pad_values = np.pad(np.zeros(exporter.input_shape), pad.amounts, constant_values=1) * pad.value
    return exporter.add("Add", exporter.add("Pad", source, pads), pad_values.transpose(order))


def _export_transpose(exporter: _Exporter, transpose: ops.Transpose, source: str) -> str:
    return exporter.add("Transpose", source, perm=[0, *(axis + 1 for axis in transpose.order)])


def _export_slice(exporter: _Exporter, region: ops.Slice, source: str) -> str:
    ends = np.add(region.start, np.multiply(region.size, region.step))
    ends = np.where(ends < 0, np.iinfo(np.int32).min, ends)  # ONNX adds the axis size to a negative end
    return exporter.add("Slice", source, region.start, ends, exporter.axes, region.step)


def _export_foreign(exporter: _Exporter, foreign: ops.Foreign, *sources: str) -> str:
    """Export `foreign`, which computes one sample, as the body of a Scan over the batch."""
    model = version_converter.convert_version(_load_foreign_model(foreign), exporter.opsets[""])
    body = compose.add_prefix_graph(model.graph, f"{exporter.node.name}/")
    batches = []
    for source, value in zip(sources, body.input, strict=True):
        tensor_type = value.type.tensor_type
        reshaped = exporter.add("Reshape", source, [-1, *(dim.dim_value for dim in tensor_type.shape.dim)])
        batches.append(exporter.add("Cast", reshaped, to=tensor_type.elem_type))
    results = exporter.add("Scan", *batches, body=body, num_scan_inputs=len(batches))
    return exporter.add("Reshape", exporter.add("Cast", results, to=TensorProto.FLOAT), [-1, *foreign.shape])


EXPORT_RULES: dict[type[ops.Operator], Callable[..., str]] = {
    ops.Conv: _export_conv,
    ops.Linear: _export_linear,
    ops.Polynomial: _export_polynomial,
    ops.BatchNorm: _export_batch_norm,
    ops.Affine: _export_affine,
    ops.MaxPool: _export_pool,
    ops.AveragePool: _export_pool,
    ops.Mean: _export_mean,
    ops.Add: _export_binary,
    ops.Mul: _export_binary,
    ops.Activation: _export_activation,
    ops.Softmax: _export_softmax,
    ops.Constant: _export_constant,
    ops.Concat: lambda exporter, op, *sources: exporter.add("Concat", *sources, axis=exporter.axes[op.axis]),
    ops.Pad: _export_pad,
    ops.Reshape: lambda exporter, op, source: exporter.add("Reshape", source, [-1, *op.shape]),
    ops.Transpose: _export_transpose,
    ops.Slice: _export_slice,
    ops.Foreign: _export_foreign,
}
"""A rule takes the exporter, the operator and its input tensors' names, and returns the unclamped output."""
