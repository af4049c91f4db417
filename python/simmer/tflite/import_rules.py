"""The rule that imports each TensorFlow Lite operator. A rule raises ValueError for an unsupported form."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from simmer import limits
from simmer.graph import Node, Quantization
from simmer.graph import operators as ops
from simmer.graph.operators import require
from simmer.int8.fixed_point import multiply_by_quantized_multiplier, quantize_multiplier
from simmer.int8.layer_parameters import ADD_LEFT_SHIFT
from simmer.tflite.flatbuffer_reader import Tensor, TfliteOperator
from simmer.tflite.import_context import ImportContext, get_graph_shape, has_batch_axis

_SAME = 0
_NEGATION = ops.Activation("table", table=~np.arange(-128, 128, dtype=np.int8))


def _get_fused_clamp(op: TfliteOperator) -> ops.Clamp:
    fused = op.options.get("fusedActivationFunction", 0)
    require(0 <= fused < len(ops.FUSED_CLAMPS), "its fused activation is not a ReLU")
    return ops.FUSED_CLAMPS[fused]


def _read_integers(tensor: Tensor) -> list[int]:
    values = tensor.get_constant("int32", "int64")
    limits.check_limit(f"the length of tensor {tensor.name!r}", values.size, 256)
    return values.ravel().tolist()


def _normalize_axis(axis: int, tensor: Tensor) -> int:
    require(-len(tensor.shape) <= axis < len(tensor.shape), f"{tensor.shape} has no axis {axis}")
    return axis % len(tensor.shape)


def _read_geometry(op: TfliteOperator, window: ops.Pair, dilation: ops.Pair = (1, 1)) -> dict[str, Any]:
    shape, stride = op.inputs[0].shape, (op.options["strideH"], op.options["strideW"])
    require(len(shape) == 4 and shape[0] == 1, f"it reads {shape}; convert the model with a batch size of 1")
    is_in_range = all(0 < size < 1 << 15 for size in (*window, *stride, *dilation))
    require(is_in_range, f"window {window}, stride {stride} or dilation {dilation} is out of range")
    is_same = op.options["padding"] == _SAME
    padding = ops.compute_same_padding(shape[1:], window, stride, dilation) if is_same else ops.NO_PADDING
    return {"stride": stride, "padding": padding, "clamp": _get_fused_clamp(op)}


def _read_filters(op: TfliteOperator, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return weights, biases and scales. The scales' axis is ignored, because some files state it wrongly."""
    scales, count = op.inputs[1].scales, len(weight)
    require(weight.size and len(scales) in (1, count), f"it has {len(scales)} scales for {count} filters")
    require(not op.inputs[1].zero_points.any(), "its weights must have a zero point of 0")
    require(np.all(np.isfinite(scales) & (scales >= 0)), "its weights have a negative or non-finite scale")
    _check_requantization_scale(op.inputs[0].qparams.scale * float(scales.max()), op)
    bias = op.inputs[2].get_constant("int32").ravel() if len(op.inputs) > 2 else np.zeros(count, np.int32)
    return np.ascontiguousarray(weight), bias, np.broadcast_to(scales, count).copy()


def _check_requantization_scale(scale: float, op: TfliteOperator, limit: float = 2**23) -> None:
    """Require `scale / output scale < limit`, past which the initial left shift overflows int32."""
    require(scale / op.outputs[0].qparams.scale < limit, "its output's scale is too small for its input's")


def _import_convolution(context: ImportContext, op: TfliteOperator) -> None:
    weight = op.inputs[1].get_constant("int8")
    require(weight.ndim == 4, f"its weights have shape {weight.shape}")
    weight = weight.transpose(3, 1, 2, 0) if op.kind == "DEPTHWISE_CONV_2D" else weight
    dilation = op.options["dilationHFactor"], op.options["dilationWFactor"]
    geometry = _read_geometry(op, weight.shape[1:3], dilation)
    groups = max(op.inputs[0].shape[3] // weight.shape[3], 1)
    conv = ops.Conv(*_read_filters(op, weight), dilation=dilation, groups=groups, **geometry)
    context.add_unary(op, conv)


def _import_fully_connected(context: ImportContext, op: TfliteOperator) -> None:
    source, weight = op.inputs[0], op.inputs[1].get_constant("int8")
    require(weight.ndim == 2 and not op.options.get("weightsFormat"), "its weights are not a plain matrix")
    linear = ops.Linear(*_read_filters(op, weight), clamp=_get_fused_clamp(op))
    rows, width = source.size // weight.shape[1], weight.shape[1]
    shape = (width,) if rows == 1 else None if source.shape[-1] == width else (rows, width)
    context.add_unary(op, linear, shape)


def _import_pool(kind: type[ops.Pool], context: ImportContext, op: TfliteOperator) -> None:
    window = op.options["filterHeight"], op.options["filterWidth"]
    context.add_unary(op, kind(window, **_read_geometry(op, window)))


def _read_reduced_axes(op: TfliteOperator) -> list[int]:
    return sorted({_normalize_axis(axis, op.inputs[0]) for axis in _read_integers(op.inputs[1])})


def _import_mean(context: ImportContext, op: TfliteOperator) -> None:
    source, batch = op.inputs[0], int(has_batch_axis(op.inputs[0]))
    _check_requantization_scale(source.qparams.scale, op)
    axes = tuple(axis - batch for axis in _read_reduced_axes(op) if axis >= batch)
    context.add_unary(op, ops.Mean(axes, bool(op.options.get("keepDims"))))


def _import_reduce_max(context: ImportContext, op: TfliteOperator) -> None:
    shape = op.inputs[0].shape
    is_spatial = len(shape) == 4 and _read_reduced_axes(op) == [1, 2]
    require(is_spatial, "it is supported only over height and width")
    context.add_unary(op, ops.MaxPool((shape[1], shape[2]), (1, 1)))


def _import_binary(kind: type[ops.Binary], context: ImportContext, op: TfliteOperator) -> None:
    left_scale, right_scale = (tensor.qparams.scale for tensor in op.inputs)
    if kind is ops.Mul:
        _check_requantization_scale(left_scale * right_scale, op, limit=2**15)
    else:
        _check_requantization_scale(max(left_scale, right_scale), op, limit=2**19)
    (left, right), output, clamp = map(context.get_node, op.inputs), op.outputs[0], _get_fused_clamp(op)
    if op.kind != "SUB":
        context.add_output(output, kind(clamp=clamp), left, right)
    elif _is_subtraction_exact(left.qparams, right.qparams, output.qparams, sign=1):
        context.add_output(output, ops.Add(clamp=clamp), left, _negate_node(context, right))
    else:
        is_exact = _is_subtraction_exact(left.qparams, right.qparams, output.qparams, sign=-1)
        require(is_exact, "no addition gives the same bytes at these scales; calibrate the model again")
        operands = _negate_node(context, left), right
        negated = context.add(f"{output.name}/negated", ops.Add(), operands, _negate_qparams(output.qparams))
        context.add_output(output, replace(_NEGATION, clamp=clamp), negated)


def _is_subtraction_exact(left: Quantization, right: Quantization, output: Quantization, sign: int) -> bool:
    """Return whether an addition equals TensorFlow Lite Micro's SUB on all 65,536 pairs of inputs.

    The addition is `left + (-right)` if `sign` is 1, and `-((-left) + right)` if it is -1.
    The fixed-point multiplication rounds halves up, so a negation before it and one after it can differ.
    """

    def rescale(values: np.ndarray, factor: float) -> np.ndarray:
        return multiply_by_quantized_multiplier(values, *quantize_multiplier(factor))

    def rescale_input(qparams: Quantization, input_sign: int) -> np.ndarray:
        values = input_sign * (np.arange(-128, 128) - qparams.zero_point) << ADD_LEFT_SHIFT
        return rescale(values, qparams.scale / common_scale)

    common_scale = 2 * max(left.scale, right.scale)
    output_factor = common_scale / (2**ADD_LEFT_SHIFT * output.scale)
    expected = rescale(rescale_input(left, 1)[:, None] - rescale_input(right, 1), output_factor)
    actual = sign * rescale(rescale_input(left, sign)[:, None] + rescale_input(right, -sign), output_factor)
    bounds = -128 - output.zero_point, 127 - output.zero_point
    return np.array_equal(actual.clip(*bounds), expected.clip(*bounds))


def _negate_qparams(qparams: Quantization) -> Quantization:
    return replace(qparams, zero_point=~qparams.zero_point)


def _negate_node(context: ImportContext, node: Node) -> Node:
    """Negate `node` by inverting the bits of its values and its zero point, which cannot overflow."""
    name, qparams = f"{node.name}/negated", _negate_qparams(node.qparams)
    if isinstance(node.operator, ops.Constant):
        return context.add(name, ops.Constant(~node.operator.value), [], qparams)
    return context.add(name, _NEGATION, [node], qparams)


def _import_unary(operator: ops.Operator, context: ImportContext, op: TfliteOperator) -> None:
    _check_requantization_scale(op.inputs[0].qparams.scale, op)
    context.add_unary(op, operator)


def _import_leaky_relu(context: ImportContext, op: TfliteOperator) -> None:
    alpha = op.options.get("alpha", 0.0)
    _check_requantization_scale(op.inputs[0].qparams.scale * abs(alpha), op)
    _import_unary(ops.Activation("leaky_relu", alpha), context, op)


def _import_relu6(context: ImportContext, op: TfliteOperator) -> None:
    """Clamp with the input's qparams and copy the bytes, as TensorFlow Lite Micro does."""
    source, result = context.get_node(op.inputs[0]), op.outputs[0]
    relu6 = ops.Activation("clamp", clamp=ops.RELU6)
    if source.qparams == result.qparams:
        context.add_output(result, relu6, source)
    else:
        clamped = context.add(f"{result.name}/clamped", relu6, [source], source.qparams)
        context.add_output(result, ops.Reshape(source.shape), clamped)


def _import_softmax(context: ImportContext, op: TfliteOperator) -> None:
    beta, qparams = op.options["beta"], op.outputs[0].qparams
    require(2**-26 < beta * op.inputs[0].qparams.scale < math.inf, f"its beta of {beta} is out of range")
    require((qparams.scale, qparams.zero_point) == (1 / 256, -128), "its output's scale must be 1/256")
    _import_unary(ops.Softmax(beta), context, op)


def _import_gather(context: ImportContext, op: TfliteOperator) -> None:
    """Import a lookup table: 256 constants, indexed by an int8 tensor cast to int32 and offset by 128."""
    table, offset = op.inputs[0], context.index_producers.get(op.inputs[1])
    cast = context.index_producers.get(offset.inputs[0]) if offset and offset.kind == "ADD" else None
    if not (offset and cast and cast.kind == "CAST" and table.shape == (256,)):
        raise ValueError("it is supported only as a table of the 256 int8 values")
    require(_read_integers(offset.inputs[1]) == [128], "its table must start at -128")
    lookup = ops.Activation("table", table=table.get_constant("int8"))
    context.add_output(op.outputs[0], lookup, context.get_node(cast.inputs[0]))


def _import_reshape(context: ImportContext, op: TfliteOperator) -> None:
    context.add_unary(op, ops.Reshape(get_graph_shape(op.outputs[0])))


def _get_first_axis(op: TfliteOperator, source: Tensor) -> int:
    """Return 1 if both `source` and the output have a batch axis, which the graph omits, and otherwise 0."""
    return int(has_batch_axis(source) and has_batch_axis(op.outputs[0]))


def _import_concatenation(context: ImportContext, op: TfliteOperator) -> None:
    """Import CONCATENATION, or PACK, which concatenates along a new axis."""
    result = op.outputs[0]
    require(_get_fused_clamp(op) == ops.NO_CLAMP, "it has a fused activation")
    axis = _normalize_axis(op.options.get("axis", 0), result)
    first = int(has_batch_axis(result) and axis > 0)
    parts = []
    for tensor in op.inputs:
        shape = (*tensor.shape[:axis], 1, *tensor.shape[axis:]) if op.kind == "PACK" else tensor.shape
        part = context.get_node(tensor, shape[first:])
        if part.qparams != result.qparams:
            _check_requantization_scale(part.qparams.scale, op)
            part = context.add(f"{part.name}/rescaled", ops.Requantize(), [part], result.qparams)
        parts.append(part)
    context.add_output(result, ops.Concat(axis - first), *parts)


def _import_pad(context: ImportContext, op: TfliteOperator) -> None:
    source, pads = op.inputs[0], _read_integers(op.inputs[1])
    first = _get_first_axis(op, source)
    amounts = tuple(zip(pads[::2], pads[1::2], strict=True))[first:]
    value = op.inputs[2].get_constant("int8").reshape(1) if len(op.inputs) > 2 else None
    context.add_unary(op, ops.Pad(amounts, value), source.shape[first:])


def _import_transpose(context: ImportContext, op: TfliteOperator) -> None:
    source = op.inputs[0]
    order = [_normalize_axis(axis, source) for axis in _read_integers(op.inputs[1])]
    first = int(has_batch_axis(source) and 0 in order)
    transpose = ops.Transpose(tuple(axis - first for axis in order if axis >= first))
    context.add_unary(op, transpose, source.shape[first:])


def _add_slice(context: ImportContext, result: Tensor, source: Tensor, spans: Sequence[slice]) -> None:
    """Add the node that applies `spans` to the leading axes of `source`."""
    first = int(has_batch_axis(source))
    spans = [*spans, *[slice(None)] * (len(source.shape) - len(spans))]
    ranges = [range(extent)[span] for extent, span in zip(source.shape, spans, strict=True)]
    require(all(ranges), "its output is empty")
    axes = [(span.start, len(span), span.step if len(span) > 1 else 1) for span in ranges[first:]]
    context.add_output(result, ops.Slice(*zip(*axes, strict=True)), context.get_node(source))


def _import_strided_slice(context: ImportContext, op: TfliteOperator) -> None:
    source, spans = op.inputs[0], []
    entries = list(zip(*map(_read_integers, op.inputs[1:]), strict=True))
    for index, (begin, end, stride) in enumerate(entries):
        masks = {name for name, mask in op.options.items() if name.endswith("Mask") and mask >> index & 1}
        if "ellipsisMask" in masks:
            explicit_axis_count = len(entries) - 1 - op.options["newAxisMask"].bit_count()
            spans += [slice(None)] * (len(source.shape) - explicit_axis_count)
        elif "newAxisMask" not in masks:
            start = None if "beginMask" in masks else begin
            stop = None if "endMask" in masks else end + begin * bool(op.options.get("offset"))
            single = slice(start, (start or 0) + 1 or None)
            spans.append(single if "shrinkAxisMask" in masks else slice(start, stop, stride))
    _add_slice(context, op.outputs[0], source, spans)


def _import_slice(context: ImportContext, op: TfliteOperator) -> None:
    pairs = zip(_read_integers(op.inputs[1]), _read_integers(op.inputs[2]), strict=True)
    spans = [slice(begin, None if size == -1 else begin + size) for begin, size in pairs]
    _add_slice(context, op.outputs[0], op.inputs[0], spans)


def _import_split(context: ImportContext, op: TfliteOperator) -> None:
    """Import SPLIT, SPLIT_V or UNPACK, taking each part's length from its output's shape."""
    if op.kind == "UNPACK":
        source, axis = op.inputs[0], op.options.get("axis", 0)
    else:
        source, axis_tensor = op.inputs[::-1] if op.kind == "SPLIT" else op.inputs[::2]
        (axis,) = _read_integers(axis_tensor)
    axis, start = _normalize_axis(axis, source), 0
    for part in op.outputs:
        end = start + part.size * source.shape[axis] // source.size
        _add_slice(context, part, source, [*[slice(None)] * axis, slice(start, end)])
        start = end


IMPORT_RULES: dict[str, Callable[[ImportContext, TfliteOperator], None]] = {
    "CONV_2D": _import_convolution,
    "DEPTHWISE_CONV_2D": _import_convolution,
    "FULLY_CONNECTED": _import_fully_connected,
    "MAX_POOL_2D": partial(_import_pool, ops.MaxPool),
    "AVERAGE_POOL_2D": partial(_import_pool, ops.AveragePool),
    "MEAN": _import_mean,
    "REDUCE_MAX": _import_reduce_max,
    "ADD": partial(_import_binary, ops.Add),
    "SUB": partial(_import_binary, ops.Add),
    "MUL": partial(_import_binary, ops.Mul),
    "QUANTIZE": partial(_import_unary, ops.Requantize()),
    "RELU": partial(_import_unary, ops.Activation("clamp", clamp=ops.RELU)),
    "RELU_N1_TO_1": partial(_import_unary, ops.Activation("clamp", clamp=(-1.0, 1.0))),
    "RELU_0_TO_1": partial(_import_unary, ops.Activation("clamp", clamp=(0.0, 1.0))),
    "RELU6": _import_relu6,
    "LEAKY_RELU": _import_leaky_relu,
    "HARD_SWISH": partial(_import_unary, ops.Activation("hard_swish")),
    "LOGISTIC": partial(_import_unary, ops.Activation("sigmoid")),
    "TANH": partial(_import_unary, ops.Activation("tanh")),
    "GATHER": _import_gather,
    "SOFTMAX": _import_softmax,
    "RESHAPE": _import_reshape,
    "SQUEEZE": _import_reshape,
    "EXPAND_DIMS": _import_reshape,
    "CONCATENATION": _import_concatenation,
    "PACK": _import_concatenation,
    "PAD": _import_pad,
    "PADV2": _import_pad,
    "TRANSPOSE": _import_transpose,
    "STRIDED_SLICE": _import_strided_slice,
    "SLICE": _import_slice,
    "SPLIT": _import_split,
    "SPLIT_V": _import_split,
    "UNPACK": _import_split,
}
