"""The integer reference: the exact bytes of TensorFlow Lite Micro's reference kernels, computed in NumPy.

`centered` always holds quantized values minus their zero point, as int32.
"""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from simmer.errors import InputError
from simmer.graph import Graph, Node
from simmer.graph import operators as ops
from simmer.int8 import fixed_point, layer_parameters
from simmer.int8.fixed_point import multiply_by_quantized_multiplier, rounding_shift_right

_MAX_BATCH_ELEMENT_COUNT = 1 << 17
"""A layer processes images in groups of about this many elements, which fit the CPU's cache."""


def run(graph: Graph, batch: np.ndarray) -> dict[str, np.ndarray]:
    """Return every tensor by node name, with the batch axis first. `batch` has the input's quantized type."""
    if batch.shape[1:] != graph.input.shape or batch.dtype != graph.input.qparams.dtype:
        raise InputError(
            f"the network takes {graph.input.qparams.dtype} of shape {graph.input.shape}, "
            f"not {batch.dtype} of shape {batch.shape[1:]}"
        )
    tensors = {graph.input.name: batch}
    for node in graph.nodes[1:]:
        sources = graph.get_producers(node)
        image_count = max(1, _MAX_BATCH_ELEMENT_COUNT // max(tensor.size for tensor in (node, *sources)))
        result = tensors[node.name] = np.empty((len(batch), *node.shape), node.qparams.dtype)
        for start in range(0, len(batch), image_count):
            rows = slice(start, start + image_count)
            result[rows] = evaluate_node(node, sources, [tensors[name][rows] for name in node.inputs])
    return tensors


def evaluate_node(node: Node, sources: Sequence[Node], inputs: Sequence[np.ndarray]) -> np.ndarray:
    """Return the output of `node` for the batches `inputs` of its producers `sources`."""
    if isinstance(operator := node.operator, ops.Constant):
        return operator.value[None]
    values, source = inputs[0], sources[0]
    match operator:
        case ops.Weighted():
            accumulators = compute_accumulators(operator, _subtract_zero_point(values, source))
            return _requantize(accumulators, node, layer_parameters.compute_filter_multipliers(node, source))
        case ops.MaxPool():
            return _clamp_output(np.maximum.reduce(_list_taps(values, operator, -128)), node)
        case ops.AveragePool():
            sums = _view_windows(values, operator, 0).sum(axis=(3, 4))
            counts = _view_windows(np.ones_like(values[:1, :, :, :1]), operator, 0).sum(axis=(3, 4)).clip(1)
            return _clamp_output(np.sign(sums) * ((np.abs(sums) + counts // 2) // counts), node)
        case ops.Mean(axes=axes):
            sums = _subtract_zero_point(values, source).sum(tuple(axis + 1 for axis in axes))
            multiplier = layer_parameters.compute_mean_multiplier(node, source)
            return _requantize(sums, node, multiplier).reshape(-1, *node.shape)
        case ops.Add() | ops.Mul():
            return _evaluate_binary(node, sources, inputs)
        case ops.Activation() | ops.Requantize():
            indices = values.astype(np.int16) - np.iinfo(values.dtype).min
            return layer_parameters.build_lookup_table(node, source)[indices]
        case ops.Softmax():
            return _evaluate_softmax(values, layer_parameters.build_softmax_table(node, source))
        case ops.Concat(axis=axis):
            return np.concatenate(inputs, axis=axis + 1)
        case ops.Reshape():
            return values.reshape(-1, *node.shape)
        case ops.Transpose(order=order):
            return values.transpose(0, *(axis + 1 for axis in order))
        case ops.Slice():
            spans = zip(operator.start, operator.size, operator.step, strict=True)
            axis_indices = (start + step * np.arange(size) for start, size, step in spans)
            return values[np.ix_(np.arange(len(values)), *axis_indices)]
        case ops.Pad(amounts=amounts):
            result = np.full((len(values), *node.shape), layer_parameters.compute_pad_values(node))
            interior = zip(amounts, source.shape, strict=True)
            result[:, *(slice(before, before + size) for (before, _), size in interior)] = values
            return result
    raise InputError(f"layer {node.name!r} ({operator.kind}) has no int8 form")


def compute_accumulators(operator: ops.Weighted, centered: np.ndarray) -> np.ndarray:
    """Return the int32 accumulators of `operator`, including the bias, for the input `centered`."""
    if isinstance(operator, ops.Conv):
        sums = _convolve(centered, operator)
    elif isinstance(operator, ops.Polynomial):
        left, right = np.triu_indices(centered.shape[1])
        terms = [centered * layer_parameters.POLYNOMIAL_LINEAR_FACTOR, centered[:, left] * centered[:, right]]
        sums = _multiply_matrices(np.concatenate(terms, axis=1), operator.weight, max_value=255 * 256)
    else:
        sums = _multiply_matrices(centered, operator.weight)
    return sums + operator.bias.astype(np.int32)


def _subtract_zero_point(values: np.ndarray, source: Node) -> np.ndarray:
    return values.astype(np.int32) - source.qparams.zero_point


def _clamp_output(values: np.ndarray, node: Node) -> np.ndarray:
    return np.clip(values, *layer_parameters.compute_activation_range(node)).astype(np.int8)


def _requantize(sums: np.ndarray, node: Node, multiplier: tuple[ArrayLike, ArrayLike]) -> np.ndarray:
    return _clamp_output(multiply_by_quantized_multiplier(sums, *multiplier) + node.qparams.zero_point, node)


def _multiply_matrices(values: np.ndarray, weight: np.ndarray, max_value: int = 255) -> np.ndarray:
    """Return `values @ weight.T` through BLAS, in the narrowest float type that is exact for every sum."""
    max_sum = max_value * int(np.abs(weight, dtype=np.int16).sum(axis=1).max())
    dtype = "float32" if max_sum <= 1 << 24 else "float64"
    sums = values.astype(dtype, order="C").reshape(-1, weight.shape[1]) @ weight.astype(dtype).T
    return sums.astype(np.int64).astype(np.int32).reshape(*values.shape[:-1], len(weight))


def _view_windows(values: np.ndarray, operator: ops.Conv | ops.Pool, pad_value: int) -> np.ndarray:
    """Return a view of shape batch x height x width x window height x window width x channels."""
    dilation = operator.dilation if isinstance(operator, ops.Conv) else (1, 1)
    padded = np.pad(values, ((0, 0), *operator.padding, (0, 0)), constant_values=pad_value)
    extent = [(size - 1) * step + 1 for size, step in zip(operator.window, dilation, strict=True)]
    view = np.moveaxis(sliding_window_view(padded, extent, axis=(1, 2)), 3, -1)
    return view[:, :: operator.stride[0], :: operator.stride[1], :: dilation[0], :: dilation[1]]


def _list_taps(values: np.ndarray, operator: ops.Conv | ops.Pool, pad_value: int) -> list[np.ndarray]:
    """Return, for each position in the window, the feature map of the values that it reads."""
    windows = _view_windows(values, operator, pad_value)
    return [windows[:, :, :, y, x] for y, x in np.ndindex(operator.window)]


def _convolve(centered: np.ndarray, conv: ops.Conv) -> np.ndarray:
    filters = conv.weight.reshape(len(conv.weight), -1)
    if conv.weight.shape[3] == 1 and conv.groups > 1:
        taps = _list_taps(np.repeat(centered, len(filters) // conv.groups, axis=3), conv, 0)
        weights = filters.T.astype(np.int32, order="C")
        return np.asarray(sum(tap * weight for tap, weight in zip(taps, weights, strict=True)))
    windows = _view_windows(centered.astype(np.float32), conv, 0)
    groups = zip(np.split(windows, conv.groups, axis=-1), np.split(filters, conv.groups), strict=True)
    sums = [_multiply_matrices(group.reshape(*group.shape[:3], -1), weight) for group, weight in groups]
    return np.concatenate(sums, axis=-1)


def _evaluate_binary(node: Node, sources: Sequence[Node], inputs: Sequence[np.ndarray]) -> np.ndarray:
    first, second = (
        np.expand_dims(
            _subtract_zero_point(values, source), tuple(range(1, len(node.shape) - values.ndim + 2))
        )
        for values, source in zip(inputs, sources, strict=True)
    )
    if isinstance(node.operator, ops.Mul):
        return _requantize(first * second, node, layer_parameters.compute_mul_multiplier(node, *sources))
    multipliers = layer_parameters.compute_add_parameters(node, *sources)
    first = multiply_by_quantized_multiplier(first << layer_parameters.ADD_LEFT_SHIFT, *multipliers.first)
    second = multiply_by_quantized_multiplier(second << layer_parameters.ADD_LEFT_SHIFT, *multipliers.second)
    return _requantize(first + second, node, multipliers.output)


def _evaluate_softmax(values: np.ndarray, exponentials: np.ndarray) -> np.ndarray:
    terms = exponentials.astype(np.int64)[values.max(axis=-1, keepdims=True).astype(np.int16) - values]
    total = rounding_shift_right(terms, 12).sum(axis=-1, keepdims=True)
    # The total is in Q12.19. Written as 2**(bits - 20) * (1 + x), it has a reciprocal in Q0.31.
    bits = np.frexp(total)[1].astype(np.int64)
    reciprocal = fixed_point.one_over_one_plus_x(((total << 16) >> (bits - 16)) - (1 << 31))
    probabilities = rounding_shift_right(fixed_point.rounding_doubling_high_mul(reciprocal, terms), bits + 3)
    return np.minimum(probabilities - 128, 127).astype(np.int8)
