"""Rules for arithmetic and activations."""

import math
from functools import partial, reduce
from typing import Any

import numpy as np

from simmer.graph import operators as ops
from simmer.importers.lowering.call import Call, NoEquivalentError
from simmer.importers.lowering.context import Context
from simmer.importers.lowering.movement import broadcast_constant
from simmer.importers.lowering.registry import register_rule
from simmer.importers.lowering.views import View

_ACTIVATIONS: dict[str, tuple[ops.Function, float]] = {
    "LeakyRelu": ("leaky_relu", 0.01),
    "Elu": ("elu", 1.0),
    "HardSigmoid": ("hard_sigmoid", 0.2),
    "HardSwish": ("hard_swish", 0.0),
    "Sigmoid": ("sigmoid", 0.0),
    "Tanh": ("tanh", 0.0),
    "Gelu": ("gelu", 0.0),
    "Softplus": ("softplus", 0.0),
}
"""The function and the default `alpha` of each ONNX activation."""


def add_affine(context: Context, view: View, scale: Any = 1.0, shift: Any = 0.0) -> View:
    """Add an `Affine` node. `scale` and `shift` are scalars, or have one entry for each stored channel."""
    channels = context.builder[view.node].shape[-1]
    scale, shift = (np.full(channels, np.ravel(value), np.float32) for value in (scale, shift))
    return context.apply_elementwise(ops.Affine(scale, shift), view)


def add_bias(context: Context, view: View, array: np.ndarray) -> View:
    return _add_binary(context, ops.Add(), view, array)


def add_scale(context: Context, view: View, array: np.ndarray) -> View:
    return _add_binary(context, ops.Mul(), view, array)


def _add_binary(context: Context, operator: ops.Binary, left: Any, right: Any) -> Any:
    shape = np.broadcast_shapes(left.shape, right.shape)
    left, right = _undo_expand(context, left, right, shape), _undo_expand(context, right, left, shape)
    left, right = sorted((left, right), key=lambda operand: (not isinstance(operand, View), -operand.size))
    left = left.reshape(_pad_shape(left.shape, len(shape)))
    order = context.get_cheapest_order(left)
    if isinstance(right, View):
        other = context.materialize(right.reshape(_pad_shape(right.shape, len(shape))), order)
    else:
        right = np.reshape(right, _pad_shape(right.shape, len(shape)))
        field, identity = ("shift", 0) if isinstance(operator, ops.Add) else ("scale", 1)
        if right.size == 1:
            return left if right == identity else add_affine(context, left, **{field: right})
        if left.shape == shape and right.size == right.shape[order[-1]]:
            materialized = View.from_order(context.materialize(left, order), shape, order, left.dtype)
            return add_affine(context, materialized, **{field: right})
        other = context.add_constant(right, order)
    node = context.add(operator, context.materialize(left, order), other)
    return View.from_order(node, shape, order, left.dtype)


def _pad_shape(shape: ops.Shape, rank: int) -> ops.Shape:
    return (1,) * (rank - len(shape)) + shape


def _undo_expand(context: Context, operand: Any, other: Any, shape: ops.Shape) -> Any:
    """Return `operand` as it was before an Expand, if broadcasting with `other` gives `shape` anyway."""
    if isinstance(operand, View) and isinstance(other, View) and other not in context.unexpanded_views:
        return context.unexpanded_views.get(operand, operand) if other.shape == shape else operand
    return operand


@register_rule("Expand", operands="any")
def _lower_expand(context: Context, call: Call) -> View | np.ndarray:
    if not call.views:
        return broadcast_constant(*call.inputs)
    if not call.has_float_views:
        raise NoEquivalentError
    shape = np.broadcast_shapes(call.source.shape, tuple(call.get_constant(1)))
    if math.prod(shape) == call.source.size:
        return call.source.reshape(shape)
    expanded = _add_binary(context, ops.Mul(), call.source, np.broadcast_to(np.float32(1), shape))
    context.unexpanded_views[expanded] = call.source
    return expanded


@register_rule("Sub")
def _lower_sub(context: Context, call: Call) -> View:
    left, right = call.inputs
    negated = add_affine(context, right, -1) if isinstance(right, View) else -right
    return _add_binary(context, ops.Add(), left, negated)


@register_rule("Add", "Sum")
def _lower_sum(context: Context, call: Call) -> View:
    views_first = sorted(call.inputs, key=lambda term: not isinstance(term, View))
    return reduce(partial(_add_binary, context, ops.Add()), views_first)


def add_clamp(context: Context, view: View, low: float, high: float) -> View:
    # Old opsets use the largest float for an absent bound.
    bounds = (-math.inf if low < -1e38 else float(low), math.inf if high > 1e38 else float(high))
    return context.apply_elementwise(ops.Activation("clamp", clamp=bounds), view)


@register_rule("Clip")
def _lower_clip(context: Context, call: Call) -> View:
    low, high = call.get_parameter("min", 1, -math.inf), call.get_parameter("max", 2, math.inf)
    return add_clamp(context, call.source, np.ravel(low)[0], np.ravel(high)[0])


@register_rule("Min", "Max")
def _lower_min_max(context: Context, call: Call) -> View:
    bounds = [value for value in call.inputs if not isinstance(value, View)]
    if len(call.inputs) != 2 or len(bounds) != 1 or bounds[0].size != 1:
        raise NoEquivalentError
    low, high = (bounds[0].item(), math.inf) if call.kind == "Max" else (-math.inf, bounds[0].item())
    return add_clamp(context, call.views[0], low, high)


@register_rule(*_ACTIVATIONS)
def _lower_activation(context: Context, call: Call) -> View:
    if call.attributes.get("beta", 0.5) != 0.5:
        raise NoEquivalentError
    function, default_alpha = _ACTIVATIONS[call.kind]
    activation = ops.Activation(function, call.attributes.get("alpha", default_alpha))
    return context.apply_elementwise(activation, call.source)


@register_rule("PRelu")
def _lower_prelu(context: Context, call: Call) -> View:
    source, slope = call.source, call.get_constant(1)
    if slope.min() == slope.max():
        return context.apply_elementwise(ops.Activation("leaky_relu", float(slope.min())), source)
    rectified = _add_binary(context, ops.Mul(), add_clamp(context, source, *ops.RELU), 1 - slope)
    return _add_binary(context, ops.Add(), rectified, _add_binary(context, ops.Mul(), source, slope))


register_rule("Mul")(lambda context, call: _add_binary(context, ops.Mul(), *call.inputs))
register_rule("Div")(lambda context, call: add_scale(context, call.source, 1 / call.get_constant(1)))
register_rule("Neg")(lambda context, call: add_affine(context, call.source, -1))
register_rule("Relu")(lambda context, call: add_clamp(context, call.source, *ops.RELU))
