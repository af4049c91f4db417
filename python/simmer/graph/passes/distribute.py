"""Rewrites a consumer of a concatenation so that it reads the concatenation's inputs separately."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from itertools import accumulate, pairwise
from typing import Any

from simmer.graph import operators as ops
from simmer.graph.graph import Node
from simmer.graph.rewrite import GraphRewriter

type _Part = tuple[ops.Operator, Sequence[str]]
"""An operator and the names of its inputs."""


def distribute_over_concat(rewriter: GraphRewriter, node: Node, concat: Node) -> bool:
    """Compute `node` from the inputs of `concat`, and return False if its operator does not allow that.

    `node` reads `concat` directly, or is a `Linear` that reads it through a flattening `Reshape`.
    """
    assert isinstance(concat.operator, ops.Concat)
    axis, operator = concat.operator.axis, node.operator
    edges = accumulate((rewriter[name].shape[axis] for name in concat.inputs), initial=0)
    ranges = [range(*pair) for pair in pairwise(edges)]
    is_flattened = concat.name not in node.inputs
    is_dense = isinstance(operator, ops.Linear) or (isinstance(operator, ops.Conv) and operator.groups == 1)
    if isinstance(operator, ops.Weighted) and is_dense and (is_flattened or axis == len(concat.shape) - 1):
        _sum_partial_products(rewriter, node, operator, concat, axis, ranges)
        return True
    if isinstance(operator, ops.Concat) and operator.axis == axis:
        nested = (concat.inputs if name == concat.name else [name] for name in node.inputs)
        rewriter.set(node, operator, [name for names in nested for name in names])
        return True
    if is_flattened or (output_axis := _get_output_axis(rewriter, node, concat, axis)) is None:
        return False
    parts = [
        part
        for index, indices in enumerate(ranges)
        if (part := _restrict_node(rewriter, node, concat, index, axis, output_axis, indices))
    ]
    if isinstance(operator, ops.Slice) and operator.step[axis] < 0:
        parts.reverse()
    if len(parts) == 1:
        rewriter.set(node, *parts[0])
    else:
        names = [rewriter.insert(f"{node.name}/part", part, *inputs) for part, inputs in parts]
        rewriter.set(node, ops.Concat(output_axis), names)
    return True


def _sum_partial_products(
    rewriter: GraphRewriter, node: Node, layer: ops.Weighted, concat: Node, axis: int, ranges: list[range]
) -> None:
    products: list[str] = []
    for name, indices in zip(concat.inputs, ranges, strict=True):
        if concat.name in node.inputs:
            weight = layer.weight.take(indices, -1)
        else:
            weight = layer.weight.reshape(-1, *concat.shape).take(indices, axis + 1)
            weight = weight.reshape(len(weight), -1)
            name = rewriter.insert(f"{name}/flattened", ops.Reshape(weight.shape[1:]), name)
        partial_layer = replace(layer, weight=weight, bias=layer.bias * (not products), clamp=ops.NO_CLAMP)
        products.append(rewriter.insert(f"{node.name}/part", partial_layer, name))
    total = reduce(lambda *terms: rewriter.insert(f"{node.name}/sum", ops.Add(), *terms), products[:-1])
    rewriter.set(node, ops.Add(clamp=layer.clamp), (total, products[-1]))


def _get_output_axis(rewriter: GraphRewriter, node: Node, concat: Node, axis: int) -> int | None:
    """Return the axis of `node` along which the parts stay separate, or None if `node` mixes them."""
    is_last = axis == len(concat.shape) - 1
    part_shapes = [rewriter[name].shape for name in concat.inputs]
    match node.operator:
        case operator if operator.is_elementwise:
            return (
                axis if all(len(rewriter[name].shape) == len(concat.shape) for name in node.inputs) else None
            )
        case ops.Conv(groups=groups) as conv:
            is_pointwise = (conv.window, conv.stride, conv.padding) == ((1, 1), (1, 1), ops.NO_PADDING)
            return axis if (groups == concat.shape[-1] if is_last else is_pointwise) else None
        case operator if operator.mixes_channels and not is_last:
            return axis
        case ops.Slice():
            return axis
        case ops.Pool() if is_last:
            return axis
        case ops.Pad(amounts=amounts, value=None) if not any(amounts[axis]):
            return axis
        case ops.Mean(axes=axes, keep_dims=keep_dims) if axis not in axes:
            return axis if keep_dims else axis - sum(other < axis for other in axes)
        case ops.Transpose(order=order):
            return order.index(axis)
        case ops.Reshape(shape=shape):
            for output_axis in range(len(shape)):
                stride = math.prod(shape[output_axis + 1 :])
                if math.prod(shape[:output_axis]) == math.prod(concat.shape[:axis]) and all(
                    math.prod(part_shape[axis:]) % stride == 0 for part_shape in part_shapes
                ):
                    return output_axis
        case ops.Concat():
            sizes = [shape[axis] for shape in part_shapes]
            sources = [rewriter[name] for name in node.inputs]
            if all(
                getattr(source.operator, "axis", None) == axis
                and [rewriter[name].shape[axis] for name in source.inputs] == sizes
                for source in sources
            ):
                return axis
    return None


def _restrict_node(
    rewriter: GraphRewriter, node: Node, concat: Node, index: int, axis: int, output_axis: int, indices: range
) -> _Part | None:
    """Return what `node` computes from input `index` of `concat`, which lies at `indices` along `axis`."""
    operator, source = node.operator, rewriter[concat.inputs[index]]
    is_last = axis == len(concat.shape) - 1
    match operator:
        case ops.Affine() | ops.BatchNorm() | ops.Conv() if is_last:
            multiplier = node.shape[-1] // concat.shape[-1]
            channels = slice(indices.start * multiplier, indices.stop * multiplier)
            arrays = operator.get_arrays().items()
            fields: dict[str, Any] = {key: item[channels] if len(item) > 1 else item for key, item in arrays}
            if isinstance(operator, ops.Conv):
                fields["groups"] = len(indices)
            operator = replace(operator, **fields)
        case ops.Reshape(shape=shape):
            size = source.size * shape[output_axis] // node.size
            operator = ops.Reshape(_replace_item(shape, output_axis, size))
        case ops.Slice(start=start, size=sizes, step=step):
            selected = range(start[axis], start[axis] + sizes[axis] * step[axis], step[axis])
            if not (inside := [position - indices.start for position in selected if position in indices]):
                return None
            start, sizes = _replace_item(start, axis, inside[0]), _replace_item(sizes, axis, len(inside))
            operator = ops.Slice(start, sizes, step)
        case ops.Concat():
            return operator, [rewriter[name].inputs[index] for name in node.inputs]
        case ops.Binary():
            operands = [
                source.name
                if name == concat.name
                else _slice_operand(rewriter, rewriter[name], axis, indices)
                for name in node.inputs
            ]
            return operator, operands
    return operator, [source.name]


def _slice_operand(rewriter: GraphRewriter, operand: Node, axis: int, indices: range) -> str:
    if operand.shape[axis] == 1:
        return operand.name
    if isinstance(operand.operator, ops.Constant):
        constant = ops.Constant(operand.operator.value.take(indices, axis))
        return rewriter.insert(f"{operand.name}/part", constant)
    rank, sizes = len(operand.shape), _replace_item(operand.shape, axis, len(indices))
    window = ops.Slice(_replace_item((0,) * rank, axis, indices.start), sizes, (1,) * rank)
    return rewriter.insert(f"{operand.name}/part", window, operand.name)


def _replace_item(values: tuple[int, ...], index: int, value: int) -> tuple[int, ...]:
    return (*values[:index], value, *values[index + 1 :])
