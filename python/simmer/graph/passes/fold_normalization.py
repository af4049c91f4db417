"""Folds the normalizations and ReLUs of a float graph into the adjacent layers."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from simmer.graph import operators as ops
from simmer.graph.cuts import find_legal_cuts
from simmer.graph.graph import Graph, Node
from simmer.graph.rewrite import GraphRewriter, rewrite_graph


def fold_normalization(graph: Graph, keep: Iterable[str] | None = None) -> Graph:
    """Return an equivalent graph without BatchNorm or Affine, with each ReLU fused into its producer.

    An Affine that no neighbor can absorb becomes a 1 x 1 depthwise convolution. The nodes named in `keep`,
    by default the legal cuts, retain their names and values.
    """
    keep = {*graph.outputs, *(find_legal_cuts(graph).values() if keep is None else keep)}
    return rewrite_graph(graph, keep, _fold_into_producer, _fold_into_consumer, _lower_affine, _fold_clamp)


def scale_outputs(layer: ops.Weighted, scale: np.ndarray, shift: np.ndarray | float = 0.0) -> ops.Weighted:
    """Return the layer that computes `layer(x) * scale + shift`, per output channel, before its clamp."""
    weight = layer.weight
    if (scale != 1).any():  # a copy of a teacher's linear layer can take hundreds of megabytes
        weight = weight * scale.astype(np.float32).reshape(-1, *[1] * (weight.ndim - 1))
    return replace(layer, weight=weight, bias=(layer.bias * scale + shift).astype(np.float32))


def broadcast_to_weights(layer: ops.Weighted, per_channel: np.ndarray) -> np.ndarray:
    """Return `per_channel`, one value for each input channel, shaped to broadcast against `layer.weight`."""
    per_channel = per_channel.astype(np.float32)
    if not isinstance(layer, ops.Conv) or layer.groups == 1:
        return per_channel
    return np.repeat(per_channel.reshape(layer.groups, 1, 1, -1), len(layer.weight) // layer.groups, axis=0)


def compute_constant_response(layer: ops.Weighted, per_channel: np.ndarray) -> np.ndarray:
    """Return each filter's output, without its bias, on an input that is `per_channel` at every position."""
    products = layer.weight * broadcast_to_weights(layer, per_channel)
    return products.reshape(len(products), -1).sum(axis=1)


def fuse_clamp(operator: ops.Clamped, bounds: ops.Clamp) -> ops.Clamped:
    """Return `operator` with its own clamp followed by a clamp to `bounds`."""
    return replace(operator, clamp=tuple(np.clip(operator.clamp, *bounds).tolist()))


def _get_affine(node: Node) -> ops.Affine | None:
    """Return a normalization `node` as an Affine with one scale and one shift for each channel."""
    if isinstance(affine := node.operator, ops.Affine):
        return ops.Affine(
            *(np.broadcast_to(array, node.shape[-1:]) for array in (affine.scale, affine.shift))
        )
    return node.operator.as_affine() if isinstance(node.operator, ops.BatchNorm) else None


def _fold_into_producer(rewriter: GraphRewriter, node: Node) -> None:
    if (affine := _get_affine(node)) is None:
        return
    producer = rewriter.get_exclusive_producer(node)
    if producer and isinstance(layer := producer.operator, ops.Weighted) and layer.clamp == ops.NO_CLAMP:
        rewriter.set(node, scale_outputs(layer, affine.scale, affine.shift), producer.inputs)
    elif producer and (earlier := _get_affine(producer)):
        rewriter.set(node, earlier.compose(affine), producer.inputs)
    else:
        rewriter.set(node, affine)


def _fold_into_consumer(rewriter: GraphRewriter, node: Node) -> None:
    """Fold a preceding Affine into `node`, which then pads with the value that the Affine mapped to zero."""
    if not isinstance(layer := node.operator, ops.Conv | ops.Linear):
        return
    producer, is_flattened = rewriter[node.inputs[0]], False
    amounts = np.array(layer.padding if isinstance(layer, ops.Conv) else ops.NO_PADDING)
    match producer.operator:
        case ops.Pad(amounts=(rows, columns, (0, 0)), value=None) if isinstance(layer, ops.Conv):
            amounts, producer = np.add(amounts, (rows, columns)), rewriter[producer.inputs[0]]
        case ops.Reshape(shape=(_,)):
            producer, is_flattened = rewriter[producer.inputs[0]], True
    affine = producer.operator
    if not isinstance(affine, ops.Affine) or {node.inputs[0], producer.name}.intersection(rewriter.keep):
        return
    scale, shift, source = affine.scale, affine.shift, producer.inputs[0]
    if is_flattened:
        scale, shift = (np.tile(array, producer.size // len(array)) for array in (scale, shift))
        source = rewriter.insert(f"{node.name}/flattened", ops.Reshape((producer.size,)), source)
    top, bottom, left, right = amounts.ravel().tolist()
    padding = (top, bottom), (left, right)
    if amounts.any() and shift.any():
        with np.errstate(divide="ignore", invalid="ignore"):
            pad_value = (-shift / scale).astype(np.float32)
        if not (_is_pixel_tensor(rewriter, source) and np.all((pad_value > -0.5) & (pad_value < 255.5))):
            return
        source = rewriter.insert(f"{node.name}/border", ops.Pad((*padding, (0, 0)), pad_value), source)
        padding = ops.NO_PADDING
    bias = layer.bias + compute_constant_response(layer, shift)
    layer = replace(layer, weight=layer.weight * broadcast_to_weights(layer, scale), bias=bias)
    rewriter.set(node, replace(layer, padding=padding) if isinstance(layer, ops.Conv) else layer, [source])


def _is_pixel_tensor(rewriter: GraphRewriter, name: str) -> bool:
    operator, inputs = rewriter[name].operator, set(rewriter[name].inputs)
    if operator.is_data_movement and not isinstance(operator, ops.Pad):
        return all(_is_pixel_tensor(rewriter, source) for source in inputs)
    return isinstance(operator, ops.Input)


def _lower_affine(rewriter: GraphRewriter, node: Node) -> None:
    if not isinstance(node.operator, ops.Affine):
        return
    scale, shift = (array.astype(np.float32) for array in (node.operator.scale, node.operator.shift))
    conv = ops.Conv(scale.reshape(-1, 1, 1, 1), shift, groups=len(scale))
    if len(node.shape) == 3:
        rewriter.set(node, conv)
    else:
        reshape = ops.Reshape((1, node.size // len(scale), len(scale)))
        row = rewriter.insert(f"{node.name}/row", reshape, *node.inputs)
        rewriter.set(node, ops.Reshape(node.shape), [rewriter.insert(f"{node.name}/scaled", conv, row)])


def _fold_clamp(rewriter: GraphRewriter, node: Node) -> None:
    if not (isinstance(node.operator, ops.Activation) and node.operator.function == "clamp"):
        return
    producer, bounds = rewriter.get_exclusive_producer(node), node.operator.clamp
    if producer is None or not isinstance(layer := producer.operator, ops.Clamped):
        return
    # A clamp commutes with a max pool. Placed first, it narrows the range that the pool's tensors share.
    earlier = rewriter.get_exclusive_producer(producer) if isinstance(layer, ops.MaxPool) else None
    if earlier and isinstance(earlier.operator, ops.Clamped) and layer.clamp == ops.NO_CLAMP:
        clamped = fuse_clamp(earlier.operator, bounds)
        rewriter.set(node, layer, [rewriter.insert(f"{earlier.name}/clamped", clamped, *earlier.inputs)])
    else:
        rewriter.set(node, fuse_clamp(layer, bounds), producer.inputs)
