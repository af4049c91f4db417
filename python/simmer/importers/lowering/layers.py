"""Rules for convolution, linear, normalization, pooling and reduction operators."""

import math
from typing import Any

import numpy as np

from simmer.graph import operators as ops
from simmer.importers.lowering.call import Call, NoEquivalentError
from simmer.importers.lowering.context import Context
from simmer.importers.lowering.elementwise import add_affine, add_bias
from simmer.importers.lowering.registry import register_rule
from simmer.importers.lowering.views import NHWC, View, get_channels_last_order


def _to_float32(array: np.ndarray) -> np.ndarray:
    return np.array(array, np.float32, order="C")


def _as_feature_map(view: View) -> View:
    """Return `view` as NCHW. A 1-D signal becomes a feature map of one row."""
    if view.ndim not in (3, 4) or view.shape[0] != 1:
        raise NoEquivalentError
    return view.reshape((1, view.shape[1], *_to_pair(view.shape[2:])))


def _to_pair(values: Any, missing: int = 1) -> ops.Pair:
    return (int(values[0]), int(values[1])) if len(values) == 2 else (missing, int(values[0]))


def _make_output_view(context: Context, node: str, source: View) -> View:
    height, width, channels = context.builder[node].shape
    result = View.from_order(node, (1, channels, height, width), NHWC, source.dtype)
    return result if source.ndim == 4 else result.reshape((1, channels, width))


def _get_padding(
    call: Call, size: ops.Shape, window: ops.Pair, stride: ops.Pair, dilation: ops.Pair = (1, 1)
) -> ops.Padding:
    mode = call.attributes.get("auto_pad", "NOTSET")
    if mode.startswith("SAME"):
        rows, columns = ops.compute_same_padding(size, window, stride, dilation)
        return (rows, columns) if mode == "SAME_UPPER" else (rows[::-1], columns[::-1])
    pads = call.attributes.get("pads", [0, 0])
    before, after = _to_pair(pads[: len(pads) // 2], 0), _to_pair(pads[len(pads) // 2 :], 0)
    return (before[0], after[0]), (before[1], after[1])


@register_rule("Conv")
def _lower_conv(context: Context, call: Call) -> View:
    source, weight = _as_feature_map(call.source), call.get_constant(1)
    window = _to_pair(weight.shape[2:])
    stride, dilation = (_to_pair(call.attributes.get(name, [1])) for name in ("strides", "dilations"))
    conv = ops.Conv(
        _to_float32(weight.reshape(*weight.shape[:2], *window).transpose(NHWC)),
        _to_float32(call.get_constant(2, np.zeros(len(weight)))),
        stride=stride,
        padding=_get_padding(call, source.shape[2:], window, stride, dilation),
        dilation=dilation,
        groups=call.attributes.get("group", 1),
    )
    return _make_output_view(context, context.add(conv, context.materialize(source, NHWC)), call.source)


def _lower_linear(context: Context, source: View, weight: np.ndarray) -> View:
    """Add a linear layer on the last axis of `source`. `weight` is outputs x inputs."""
    if weight.ndim != 2:
        raise NoEquivalentError
    if source.shape[-1] != weight.shape[1]:
        raise ValueError(f"expected {weight.shape[1]} input features, got {source.shape[-1]}; check --size")
    order = context.get_cheapest_order(source)
    if order[-1] != source.ndim - 1:
        order = tuple(range(source.ndim))
    if source.size == source.shape[-1]:
        # Permute the weights to the storage order, so that a flattened feature map needs no transpose.
        weight = weight if source.is_contiguous else weight.take(np.argsort(source.get_offsets()), axis=1)
        node = context.reshape_node(source.node, (source.size,))
    else:
        node = context.materialize(source, order)
    node = context.add(ops.Linear(_to_float32(weight), np.zeros(len(weight), np.float32)), node)
    return View.from_order(node, (*source.shape[:-1], len(weight)), order, source.dtype)


@register_rule("Gemm")
def _lower_gemm(context: Context, call: Call) -> View:
    attributes = call.attributes
    source = context.transpose(call.source, (1, 0)) if attributes.get("transA") else call.source
    weight, bias = call.get_constant(1), call.get_constant(2)
    weight = weight if attributes.get("transB") else weight.T
    alpha = attributes.get("alpha", 1)
    product = _lower_linear(context, source, weight if alpha == 1 else weight * alpha)
    return product if bias is None else add_bias(context, product, bias * attributes.get("beta", 1))


@register_rule("BatchNormalization")
def _lower_batch_norm(context: Context, call: Call) -> View:
    source, order = call.source, get_channels_last_order(call.source.ndim)
    weight, bias, mean, variance = (_to_float32(call.get_constant(index)) for index in range(1, 5))
    if any(array.shape != source.shape[1:2] for array in (weight, bias, mean, variance)):
        raise NoEquivalentError
    norm = ops.BatchNorm(weight, bias, mean, variance, call.attributes.get("epsilon", 1e-5))
    return View.from_order(
        context.add(norm, context.materialize(source, order)), source.shape, order, source.dtype
    )


@register_rule("MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool")
def _lower_pool(context: Context, call: Call) -> View:
    source, attributes = _as_feature_map(call.source), call.attributes
    if max(attributes.get("dilations", [1])) > 1:
        raise NoEquivalentError
    size = source.shape[2:]
    window, stride = _to_pair(attributes.get("kernel_shape", size)), _to_pair(attributes.get("strides", [1]))
    padding = _get_padding(call, size, window, stride)
    ceil_padding = [
        _compute_ceil_padding(*axis) if attributes.get("ceil_mode") else 0
        for axis in zip(size, window, stride, padding, strict=True)
    ]
    node, is_average = context.materialize(source, NHWC), "Average" in call.kind
    # A 2 x 2 window that happens to cover its input must stay 2 x 2 when the input grows.
    is_global = "Global" in call.kind or (window == size and max(size) > 2 and padding == ops.NO_PADDING)
    if is_average and is_global:
        return _make_output_view(context, context.add(ops.Mean((0, 1), keep_dims=True), node), call.source)
    if is_average and attributes.get("count_include_pad") and padding != ops.NO_PADDING:
        node, padding = context.add(ops.Pad((*padding, (0, 0))), node, is_auxiliary=True), ops.NO_PADDING
    (top, bottom), (left, right) = padding
    padding = (top, bottom + ceil_padding[0]), (left, right + ceil_padding[1])
    pool = (ops.AveragePool if is_average else ops.MaxPool)(window, stride, padding)
    return _make_output_view(context, context.add(pool, node), call.source)


def _compute_ceil_padding(size: int, window: int, stride: int, padding: ops.Pair) -> int:
    """Return the end padding that `ceil_mode` adds. No window starts past the input."""
    last_start = math.ceil((size + sum(padding) - window) / stride) * stride
    return 0 if last_start >= size + padding[0] else last_start + window - size - sum(padding)


@register_rule("ReduceMean", "ReduceSum", "ReduceMax")
def _lower_reduction(context: Context, call: Call) -> View:
    source = call.source
    requested_axes = call.get_parameter("axes", 1, [])
    if not requested_axes and call.attributes.get("noop_with_empty_axes"):
        return source
    axes = {range(source.ndim)[axis] for axis in requested_axes or range(source.ndim)}
    order, keep_dims = context.get_cheapest_order(source), bool(call.attributes.get("keepdims", 1))
    stored_axes = tuple(sorted(context.get_stored_axis(source, order, axis) for axis in axes))
    node = context.materialize(source, order)
    shape = context.builder[node].shape
    if call.kind != "ReduceMax":
        node = context.add(ops.Mean(stored_axes, keep_dims), node)
    elif stored_axes == (0, 1) and len(shape) == 3:
        node = context.add(ops.MaxPool(_to_pair(shape[:2]), (1, 1)), node)
    else:
        raise NoEquivalentError
    reduced_shape = tuple(1 if axis in axes else size for axis, size in enumerate(source.shape))
    result = View.from_order(node, reduced_shape, order, source.dtype)
    if call.kind == "ReduceSum":
        result = add_affine(context, result, scale=source.size / result.size)
    remaining_shape = [size for axis, size in enumerate(source.shape) if axis not in axes]
    return result if keep_dims else result.reshape(remaining_shape)


@register_rule("Softmax")
def _lower_softmax(context: Context, call: Call) -> View:
    source, is_flattened = call.source, call.opsets[""] < 13
    axis = range(source.ndim)[call.attributes.get("axis", 1 if is_flattened else -1)]
    if is_flattened:
        source = source.reshape((*source.shape[:axis], math.prod(source.shape[axis:])))
    order = (*(other for other in context.get_cheapest_order(source) if other != axis), axis)
    node = context.add(ops.Softmax(), context.materialize(source, order))
    return View.from_order(node, source.shape, order, source.dtype).reshape(call.source.shape)


register_rule("MatMul")(lambda context, call: _lower_linear(context, call.source, call.get_constant(1).T))
