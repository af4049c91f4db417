"""Rules for data movement operators, and for operators that turn shapes into constants."""

import math
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from onnx import helper

from simmer import limits
from simmer.graph import operators as ops
from simmer.importers.lowering.call import Call, NoEquivalentError
from simmer.importers.lowering.context import Context
from simmer.importers.lowering.registry import register_rule
from simmer.importers.lowering.views import View, get_stored_shape


@register_rule("Reshape", operands="variable")
def _lower_reshape(context: Context, call: Call) -> View:
    source, batch = call.source, context.batch_size
    shape = [size or source.shape[axis] for axis, size in enumerate(call.get_parameter("shape", 1))]
    if -1 in shape:
        if shape[0] == batch:
            shape[0] = 1
        shape[shape.index(-1)] = source.size // -math.prod(shape)
    elif math.prod(shape) == batch * source.size:
        shape[[size % batch for size in shape].index(0)] //= batch
    return source.reshape(shape)


@register_rule("Flatten", operands="variable")
def _lower_flatten(context: Context, call: Call) -> View:
    shape, axis = call.source.shape, call.attributes.get("axis", 1)
    return call.source.reshape((math.prod(shape[:axis]), math.prod(shape[axis:])))


@register_rule("Squeeze", operands="variable")
def _lower_squeeze(context: Context, call: Call) -> View:
    return call.source.reshape(_make_placeholder_array(call.source).squeeze(_get_axes(call)).shape)


@register_rule("Unsqueeze", operands="variable")
def _lower_unsqueeze(context: Context, call: Call) -> View:
    expanded = np.expand_dims(_make_placeholder_array(call.source), _get_axes(call) or ())
    return call.source.reshape(expanded.shape)


def _get_axes(call: Call) -> tuple[int, ...] | None:
    axes = call.get_parameter("axes", 1)
    return None if axes is None else tuple(np.ravel(axes))


def _make_placeholder_array(view: View) -> np.ndarray:
    return np.broadcast_to(0, view.shape)


@register_rule("Transpose", operands="variable")
def _lower_transpose(context: Context, call: Call) -> View:
    order = tuple(call.attributes.get("perm", reversed(range(call.source.ndim))))
    if sorted(order) != list(range(call.source.ndim)):
        raise ValueError(f"perm={order} does not fit the shape {call.source.shape}")
    return context.transpose(call.source, order)


@register_rule("Concat", operands="variable")
def _lower_concat(context: Context, call: Call) -> View:
    parts, first = [part for part in call.inputs if part.size], call.views[0]
    if len(parts) == 1:
        return first
    axis = range(first.ndim)[call.attributes["axis"]]
    order = context.get_cheapest_order(max(call.views, key=lambda view: view.size))
    stored_axis = context.get_stored_axis(first, order, axis)
    nodes = [
        context.materialize(part, order) if isinstance(part, View) else context.add_constant(part, order)
        for part in parts
    ]
    shape = (*first.shape[:axis], sum(part.shape[axis] for part in parts), *first.shape[axis + 1 :])
    return View.from_order(context.add(ops.Concat(stored_axis), *nodes), shape, order, first.dtype)


def _slice_view(context: Context, source: View, spans: dict[int, slice]) -> View:
    full_ranges = [range(size) for size in source.shape]
    selected = list(full_ranges)
    for axis, span in spans.items():
        selected[axis] = full_ranges[axis][span]
    if selected == full_ranges and all(span.step == 1 for span in selected):
        return source
    order = context.get_cheapest_order(source)
    stored = [selected[axis] for axis in order[-len(get_stored_shape(source.shape, order)) :]]
    starts, steps = tuple(span.start for span in stored), tuple(span.step for span in stored)
    window = ops.Slice(starts, tuple(map(len, stored)), steps)
    node = context.add(window, context.materialize(source, order))
    return View.from_order(node, tuple(map(len, selected)), order, source.dtype)


@register_rule("Slice", operands="variable")
def _lower_slice(context: Context, call: Call) -> View:
    starts, ends = call.get_parameter("starts", 1), call.get_parameter("ends", 2)
    axes = call.get_parameter("axes", 3, range(len(starts)))
    steps = call.get_parameter("steps", 4, [1] * len(starts))
    spans = map(slice, starts, ends, steps, strict=True)
    return _slice_view(context, call.source, dict(zip(axes, spans, strict=True)))


@register_rule("Gather", operands="variable")
def _lower_gather(context: Context, call: Call) -> View:
    source, indices = call.source, call.get_constant(1)
    if indices.size != 1:
        raise NoEquivalentError
    axis = range(source.ndim)[call.attributes.get("axis", 0)]
    start = range(source.shape[axis])[indices.item()]
    selected = _slice_view(context, source, {axis: slice(start, start + 1)})
    return selected.reshape((*source.shape[:axis], *indices.shape, *source.shape[axis + 1 :]))


@register_rule("Split", "SplitToSequence", operands="variable")
def _lower_split(context: Context, call: Call) -> list[Any]:
    source, axis = call.source, call.attributes.get("axis", 0)
    extent, is_sequence = source.shape[axis], call.kind == "SplitToSequence"
    sizes = call.get_parameter("split", 1, 1 if is_sequence else math.ceil(extent / len(call.proto.output)))
    boundaries = [*range(0, extent, sizes), extent] if isinstance(sizes, int) else [0, *accumulate(sizes)]
    parts = [_slice_view(context, source, {axis: slice(*span)}) for span in pairwise(boundaries)]
    if is_sequence and call.get_constant(1) is None and not call.attributes.get("keepdims", 1):
        parts = [part.reshape(_make_placeholder_array(part).squeeze(axis).shape) for part in parts]
    return [parts] if is_sequence else parts


@register_rule("Pad", operands="variable")
def _lower_pad(context: Context, call: Call) -> View:
    source, pads = call.source, call.get_parameter("pads", 1)
    if not any(pads):
        return source
    if call.attributes.get("mode", "constant") != "constant" or min(pads) < 0:
        raise NoEquivalentError
    amounts = [(0, 0)] * source.ndim
    for index, axis in enumerate(call.get_parameter("axes", 3, range(source.ndim))):
        amounts[axis] = pads[index], pads[index + len(pads) // 2]
    order = context.get_cheapest_order(source)
    stored = {
        context.get_stored_axis(source, order, axis): pair for axis, pair in enumerate(amounts) if any(pair)
    }
    node, value = (
        context.materialize(source, order),
        np.float32(call.get_parameter("value", 2, 0)).reshape(1),
    )
    all_axes = range(len(context.builder[node].shape))
    pad = ops.Pad(tuple(stored.get(axis, (0, 0)) for axis in all_axes), value if value.any() else None)
    shape = tuple(size + sum(pair) for size, pair in zip(source.shape, amounts, strict=True))
    return View.from_order(context.add(pad, node, is_auxiliary=True), shape, order, source.dtype)


@register_rule("Cast", "CastLike", operands="any")
def _lower_cast(context: Context, call: Call) -> Any:
    value, *like = call.inputs
    dtype = like[0].dtype if like else helper.tensor_dtype_to_np_dtype(call.attributes["to"])
    if not isinstance(value, View):
        return value.astype(dtype, copy=False)
    if dtype.kind != "f" and dtype != value.dtype:
        raise NoEquivalentError
    return replace(value, dtype=dtype)


@register_rule("Shape", operands="any")
def _lower_shape(context: Context, call: Call) -> np.ndarray:
    return np.array(call.inputs[0].shape[call.attributes.get("start") : call.attributes.get("end")], np.int64)


@register_rule("Constant", operands="any")
def _lower_constant(context: Context, call: Call) -> np.ndarray:
    ((name, value),) = call.attributes.items()
    return np.asarray(value, np.float32 if name.startswith("value_float") else None)


def broadcast_constant(value: np.ndarray, shape: np.ndarray) -> np.ndarray:
    filled = np.broadcast_to(value, np.broadcast_shapes(value.shape, tuple(shape)))
    limits.check_limit("the size of a constant in bytes", filled.nbytes, limits.MAX_MODEL_FILE_BYTES)
    return filled


@register_rule("ConstantOfShape", operands="any")
def _lower_constant_of_shape(context: Context, call: Call) -> np.ndarray:
    value = call.attributes.get("value", np.zeros(1, np.float32))
    return broadcast_constant(value.reshape(()), call.get_constant(0))


register_rule("Identity", "Dropout", operands="any")(lambda context, call: [call.inputs[0]])
register_rule("Size", operands="any")(lambda context, call: np.array(call.inputs[0].size, np.int64))
register_rule("SequenceAt", operands="any")(lambda context, call: call.inputs[0][call.get_constant(1).item()])
