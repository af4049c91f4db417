"""Export of an int8 graph as a `.tflite` file, on which TensorFlow Lite Micro matches the reference."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from simmer.errors import InputError
from simmer.graph import Graph, Node
from simmer.graph import operators as ops
from simmer.int8 import activations, layer_parameters
from simmer.int8.qparams import PROBABILITY_QPARAMS, TANH_QPARAMS, quantize_array
from simmer.tflite.flatbuffer_writer import FileBuilder, Tensor

_SAME, _VALID = 0, 1
_MAX_CONCATENATION_INPUT_COUNT = 10
_MAX_RANK = 5
"""TensorFlow Lite Micro's limit for most operators, including the batch axis."""
_FIXED_OUTPUT_BUILTINS = {"sigmoid": ("LOGISTIC", PROBABILITY_QPARAMS), "tanh": ("TANH", TANH_QPARAMS)}


def can_export(graph: Graph) -> bool:
    return all(map(_can_export_node, graph.nodes))


def _can_export_node(node: Node) -> bool:
    is_rank_supported = len(node.shape) < _MAX_RANK or isinstance(node.operator, ops.Reshape | ops.Concat)
    return is_rank_supported and type(node.operator) in EXPORT_RULES


def export_tflite(graph: Graph) -> bytes:
    """Serialize `graph`. Each tensor has its node's name and a batch axis of size 1."""
    builder, tensors = FileBuilder(), dict[str, Tensor]()
    for node in graph.nodes:
        if not _can_export_node(node):
            raise InputError(
                f"TensorFlow Lite has no operator for layer {node.name!r} ({node.operator.kind})"
            )
        inputs = [tensors[name] for name in node.inputs]
        tensors[node.name] = _NodeExporter(builder, graph, node).export_node(inputs)
    return builder.finish(tensors[graph.input.name], [tensors[name] for name in graph.outputs])


class _NodeExporter:
    """The writer of the TensorFlow Lite operators for one node. `EXPORT_RULES` lists its rules."""

    def __init__(self, builder: FileBuilder, graph: Graph, node: Node) -> None:
        self.builder, self._node, self._producers = builder, node, graph.get_producers(node)
        self._names = (f"{node.name}/{index}" for index in itertools.count(1))
        self._activation_range = layer_parameters.compute_activation_range(node)
        self._fused_activation = self._find_fused_activation()

    def export_node(self, inputs: list[Tensor]) -> Tensor:
        node, operator = self._node, self._node.operator
        output = unclamped = self.builder.add_tensor(node.name, (1, *node.shape), node.qparams)
        if self._fused_activation is None:
            unclamped = self._add_temporary(output.shape, output)
        EXPORT_RULES[type(operator)](self, operator, unclamped, *inputs)
        if unclamped is not output:
            self._add_lookup(np.arange(-128, 128).clip(*self._activation_range), output, unclamped)
        return output

    def export_conv(self, conv: ops.Conv, output: Tensor, source: Tensor) -> None:
        assert source.qparams
        source, options = self._prepare_window(conv, output, source, pad_value=source.qparams.zero_point)
        options |= {"dilationHFactor": conv.dilation[0], "dilationWFactor": conv.dilation[1]}
        if conv.groups > 1 and conv.weight.shape[3] == 1:
            inputs = [source, *self._add_parameters(conv, source, conv.weight.transpose(3, 1, 2, 0), axis=3)]
            options["depthMultiplier"] = len(conv.weight) // conv.groups
            self._add_fused("DEPTHWISE_CONV_2D", inputs, output, **options)
        else:
            inputs = [source, *self._add_parameters(conv, source, conv.weight, axis=0)]
            self._add_fused("CONV_2D", inputs, output, version=6 if conv.groups > 1 else None, **options)

    def export_linear(self, linear: ops.Linear, output: Tensor, source: Tensor) -> None:
        assert linear.weight_scale is not None
        if np.ptp(linear.weight_scale) == 0:
            inputs = [source, *self._add_parameters(linear, source, linear.weight, axis=0)]
            keep_dims = len(source.shape) > 2
            version = 5 if keep_dims else None
            self._add_fused("FULLY_CONNECTED", inputs, output, keepNumDims=keep_dims, version=version)
            return
        # Older runtimes silently apply the first scale of FULLY_CONNECTED to all rows.
        leading_shape = (1, 1, self._node.size // len(linear.weight))
        conv = ops.Conv(linear.weight[:, None, None], linear.bias, linear.weight_scale)
        product = self._add_temporary((*leading_shape, len(linear.weight)), output)
        self.export_conv(conv, product, self._reshape_tensor(source, (*leading_shape, source.shape[-1])))
        self.add_reshape(output, product)

    def export_pool(self, pool: ops.Pool, output: Tensor, source: Tensor) -> None:
        is_average = isinstance(pool, ops.AveragePool)
        if is_average and _find_padding_mode(pool, output, source) is None:
            self._export_padded_average_pool(pool, output, source)
            return
        source, options = self._prepare_window(pool, output, source, pad_value=-128)
        options |= {"filterHeight": pool.window[0], "filterWidth": pool.window[1]}
        self._add_fused("AVERAGE_POOL_2D" if is_average else "MAX_POOL_2D", [source], output, **options)

    def _export_padded_average_pool(self, pool: ops.Pool, output: Tensor, source: Tensor) -> None:
        """Pool each region of equal window sizes separately, because a PAD would count in the divisor."""
        channel_count = source.shape[3]
        rows, columns = (_list_window_regions(pool, axis, output, source) for axis in (0, 1))
        stripes = []
        for top, height, window_height, row_count in rows:
            tiles = []
            for left, width, window_width, column_count in columns:
                region = self._add_temporary((1, height, width, channel_count), source)
                self.export_slice(ops.Slice((top, left, 0), region.shape[1:], (1, 1, 1)), region, source)
                tiles.append(self._add_temporary((1, row_count, column_count, channel_count), output))
                unpadded = replace(pool, window=(window_height, window_width), padding=ops.NO_PADDING)
                self.export_pool(unpadded, tiles[-1], region)
            stripes.append(self.add_concatenation(tiles, 2))
        self.add_concatenation(stripes, 1, output)

    def export_binary(self, binary: ops.Binary, output: Tensor, *sources: Tensor) -> None:
        shapes = [(1,) * (len(output.shape) - len(source.shape)) + source.shape for source in sources]
        self._add_fused(
            binary.kind.upper(), list(map(self._reshape_tensor, sources, shapes, strict=True)), output
        )

    def export_mean(self, mean: ops.Mean, output: Tensor, source: Tensor) -> None:
        is_scalar = len(mean.axes) == len(source.shape) - 1 and not mean.keep_dims
        result = self._add_temporary((1,), output) if is_scalar else output
        axes = self._add_integers([axis + 1 for axis in mean.axes])
        self.builder.add_operator("MEAN", [source, axes], result, keepDims=mean.keep_dims)
        if is_scalar:
            self.add_reshape(output, result)

    def export_activation(self, activation: ops.Activation, output: Tensor, source: Tensor) -> None:
        if kind := self._find_builtin_activation(activation):
            options: dict[str, Any] = {"alpha": activation.alpha} if kind == "LEAKY_RELU" else {}
            self.builder.add_operator(kind, [source], output, **options)
        else:
            self._add_lookup(
                layer_parameters.build_lookup_table(self._node, *self._producers), output, source
            )

    def export_softmax(self, softmax: ops.Softmax, output: Tensor, source: Tensor) -> None:
        self.builder.add_operator("SOFTMAX", [source], output, beta=softmax.beta)

    def export_transpose(self, transpose: ops.Transpose, output: Tensor, source: Tensor) -> None:
        order = self._add_integers([0, *(axis + 1 for axis in transpose.order)])
        self.builder.add_operator("TRANSPOSE", [source, order], output)

    def export_slice(self, region: ops.Slice, output: Tensor, source: Tensor) -> None:
        begin, strides = np.array([0, *region.start]), np.array([1, *region.step])
        end = begin + (np.array(output.shape) - 1) * strides + np.sign(strides)
        end_mask = sum(1 << axis for axis, stop in enumerate(end) if stop < 0)
        bounds = [self._add_integers(values.tolist()) for values in (begin, end, strides)]
        self.builder.add_operator("STRIDED_SLICE", [source, *bounds], output, endMask=end_mask)

    def export_pad(self, pad: ops.Pad, output: Tensor, source: Tensor) -> None:
        self._add_pad(pad.amounts, layer_parameters.compute_pad_values(self._node), output, source)

    def add_reshape(self, output: Tensor, source: Tensor) -> Tensor:
        inputs = [source, self._add_integers(output.shape)]
        return self.builder.add_operator("RESHAPE", inputs, output, newShape=output.shape)

    def add_concatenation(self, parts: Sequence[Tensor], axis: int, output: Tensor | None = None) -> Tensor:
        limit = _MAX_CONCATENATION_INPUT_COUNT
        while len(parts) > limit:
            parts = [self.add_concatenation(parts[:limit], axis), *parts[limit:]]
        shape = ops.Concat(axis).infer_shape(*(part.shape for part in parts))
        output = output or self._add_temporary(shape, parts[0])
        return self.builder.add_operator("CONCATENATION", parts, output, axis=axis)

    def _matches_activation_range(self, clamp: ops.Clamp) -> bool:
        return tuple(quantize_array(clamp, self._node.qparams)) == self._activation_range

    def _find_fused_activation(self) -> int | None:
        """Return the schema's code for a clamp equivalent to the node's, or None if a table is needed."""
        operator = self._node.operator
        if isinstance(operator, ops.Activation) or not isinstance(operator, ops.Clamped):
            return 0
        for clamp in (tuple(operator.clamp), *ops.FUSED_CLAMPS):
            if clamp in ops.FUSED_CLAMPS and self._matches_activation_range(clamp):
                return ops.FUSED_CLAMPS.index(clamp)
        return None

    def _find_builtin_activation(self, activation: ops.Activation) -> str | None:
        """Return the operator that gives the same bytes and that every runtime accepts at these qparams."""
        input_qparams, output_qparams = self._producers[0].qparams, self._node.qparams
        if activation.function == "clamp":
            if self._matches_activation_range(ops.RELU):
                return "RELU"
            is_relu6 = self._matches_activation_range(ops.RELU6) and input_qparams == output_qparams
            return "RELU6" if is_relu6 else None
        has_kernel = activations.has_builtin_kernel(activation, input_qparams, output_qparams)
        if not has_kernel or not self._matches_activation_range(ops.NO_CLAMP):
            return None
        if activation.function in _FIXED_OUTPUT_BUILTINS:
            kind, fixed_qparams = _FIXED_OUTPUT_BUILTINS[activation.function]
            return kind if output_qparams == fixed_qparams else None
        return activation.function.upper()

    def _add_fused(self, kind: str, inputs: list[Tensor], output: Tensor, **options: Any) -> None:
        options["fusedActivationFunction"] = self._fused_activation or 0
        self.builder.add_operator(kind, inputs, output, **options)

    def _add_temporary(self, shape: ops.Shape, like: Tensor) -> Tensor:
        return self.builder.add_tensor(next(self._names), shape, like.qparams)

    def _add_integers(self, values: Sequence[Any]) -> Tensor:
        return self.builder.add_integers(next(self._names), values)

    def _add_constant(self, values: np.ndarray) -> Tensor:
        return self.builder.add_constant(next(self._names), values.astype(np.int8), self._node.qparams)

    def _add_parameters(
        self, layer: ops.Weighted, source: Tensor, weight: np.ndarray, axis: int
    ) -> list[Tensor]:
        assert layer.weight_scale is not None and source.qparams
        scales = layer.weight_scale[: 1 if weight.ndim == 2 else None]
        return [
            self.builder.add_weights(f"{self._node.name}/weight", weight, scales, axis),
            self.builder.add_weights(f"{self._node.name}/bias", layer.bias, scales * source.qparams.scale),
        ]

    def _add_lookup(self, table: np.ndarray, output: Tensor, source: Tensor) -> None:
        widened, indices = (self.builder.add_tensor(next(self._names), source.shape, None) for _ in range(2))
        self.builder.add_operator("CAST", [source], widened)
        operands = [widened, self._add_integers([128])]
        self.builder.add_operator("ADD", operands, indices, version=1, fusedActivationFunction=0)
        self.builder.add_operator("GATHER", [self._add_constant(table), indices], output, axis=0)

    def _reshape_tensor(self, source: Tensor, shape: ops.Shape) -> Tensor:
        return (
            source if source.shape == shape else self.add_reshape(self._add_temporary(shape, source), source)
        )

    def _prepare_window(
        self, operator: ops.Conv | ops.Pool, output: Tensor, source: Tensor, pad_value: int
    ) -> tuple[Tensor, dict[str, Any]]:
        """Return `source`, padded if neither SAME nor VALID fits, and the padding and stride options."""
        mode = _find_padding_mode(operator, output, source)
        if mode is None:
            amounts = (*operator.padding, (0, 0))
            padded = self._add_temporary((1, *ops.Pad(amounts).infer_shape(source.shape[1:])), source)
            self._add_pad(amounts, np.array([pad_value], np.int8), padded, source)
            source, mode = padded, _VALID
        return source, {"padding": mode, "strideH": operator.stride[0], "strideW": operator.stride[1]}

    def _add_pad(
        self, amounts: Sequence[ops.Pair], values: np.ndarray, output: Tensor, source: Tensor
    ) -> None:
        assert output.qparams
        if np.all(values == values[0]) or not np.any(amounts):
            inputs = [source, self._add_integers([(0, 0), *amounts])]
            if values[0] != output.qparams.zero_point:
                inputs.append(self._add_constant(values[:1]))
            self.builder.add_operator("PAD" if len(inputs) == 2 else "PADV2", inputs, output)
            return
        # PADV2 takes one value, so per-channel pad values are concatenated, the last axis first.
        axes = [axis for axis, pair in enumerate(amounts, 1) if any(pair)]
        for axis in reversed(axes):
            before, after = amounts[axis - 1]
            shape = (*source.shape[:axis], output.shape[axis], *source.shape[axis + 1 :])
            first, _, last = np.split(np.broadcast_to(values, shape), [before, shape[axis] - after], axis)
            prefix, suffix = ([self._add_constant(part)] if part.size else [] for part in (first, last))
            source = self.add_concatenation(
                [*prefix, source, *suffix], axis, output if axis == axes[0] else None
            )


def _find_padding_mode(operator: ops.Conv | ops.Pool, output: Tensor, source: Tensor) -> int | None:
    """Return the schema's code for a padding that gives the same window positions, or None."""
    dilation = operator.dilation if isinstance(operator, ops.Conv) else (1, 1)
    same = ops.compute_same_padding(source.shape[1:], operator.window, operator.stride, dilation)
    for mode, padding in ((_VALID, ops.NO_PADDING), (_SAME, same)):
        has_same_start = all(operator.padding[axis][0] == padding[axis][0] for axis in (0, 1))
        if (
            has_same_start
            and replace(operator, padding=padding).infer_shape(source.shape[1:]) == output.shape[1:]
        ):
            return mode
    return None


def _list_window_regions(pool: ops.Pool, axis: int, output: Tensor, source: Tensor) -> list[tuple[int, ...]]:
    """Return (start, input size, window size, output size) for the full windows and each truncated one."""
    window, extent = pool.window[axis], source.shape[axis + 1]
    starts = [index * pool.stride[axis] - pool.padding[axis][0] for index in range(output.shape[axis + 1])]
    regions: list[tuple[int, ...]] = []
    for _, group in itertools.groupby(starts, lambda start: None if 0 <= start <= extent - window else start):
        group_starts = list(group)
        first, end = max(group_starts[0], 0), min(group_starts[-1] + window, extent)
        regions.append((first, end - first, min(window, end - first), len(group_starts)))
    return regions


EXPORT_RULES: dict[type[ops.Operator], Callable[..., object]] = {
    ops.Input: lambda exporter, op, output: None,
    ops.Constant: lambda exporter, op, output: exporter.builder.set_data(output, op.value),
    ops.Conv: _NodeExporter.export_conv,
    ops.Linear: _NodeExporter.export_linear,
    ops.MaxPool: _NodeExporter.export_pool,
    ops.AveragePool: _NodeExporter.export_pool,
    ops.Mean: _NodeExporter.export_mean,
    ops.Add: _NodeExporter.export_binary,
    ops.Mul: _NodeExporter.export_binary,
    ops.Activation: _NodeExporter.export_activation,
    ops.Softmax: _NodeExporter.export_softmax,
    ops.Requantize: lambda exporter, op, output, source: exporter.builder.add_operator(
        "QUANTIZE", [source], output
    ),
    ops.Concat: lambda exporter, op, output, *parts: exporter.add_concatenation(parts, op.axis + 1, output),
    ops.Pad: _NodeExporter.export_pad,
    ops.Reshape: lambda exporter, op, output, source: exporter.add_reshape(output, source),
    ops.Transpose: _NodeExporter.export_transpose,
    ops.Slice: _NodeExporter.export_slice,
}
"""A rule takes the exporter, the operator, its output tensor and its input tensors."""
