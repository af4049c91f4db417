"""The input normalization of a float graph: the `Affine` node that follows its `Input`."""

from dataclasses import replace

import numpy as np

from simmer.data.normalization import IMAGENET, RAW, UNIT, Normalization
from simmer.errors import InputError
from simmer.graph import Graph
from simmer.graph import operators as ops
from simmer.graph.rewrite import GraphRewriter

_PIXEL_RANGES = {
    "pixels from 0 to 1": UNIT,
    "pixels from 0 to 255": RAW,
    "pixels from -1 to 1": Normalization((0.5,), (0.5,)),
    "pixels from -128 to 127": Normalization((128 / 255,), (1 / 255,)),
}
_DATASET_STATISTICS = {
    1: {"MNIST's mean and deviation": Normalization((0.1307,), (0.3081,))},
    3: {
        "ImageNet's mean and deviation": IMAGENET,
        "CIFAR-10's mean and deviation": Normalization((0.4914, 0.4822, 0.4465), (0.247, 0.2435, 0.2616)),
    },
}


def list_common_normalizations(channels: int) -> dict[str, Normalization]:
    """Return the common normalizations for images with `channels` channels, keyed by description."""
    return _DATASET_STATISTICS.get(channels, {}) | _PIXEL_RANGES


def get_default_normalization(
    graph: Graph, declared: Normalization | None, assume_imagenet: bool
) -> Normalization:
    """Return the normalization for a newly imported `graph`, which may already scale its input."""
    first = graph.get_single_consumer(graph.nodes[1])
    if first is not None and isinstance(first.operator, ops.Affine) and declared != RAW:
        scale, shift = np.abs(first.operator.scale).max(), np.abs(first.operator.shift).max()
        # Dividing by about 255, or subtracting about 128 without scaling, implies raw pixels.
        return RAW if scale < 0.05 or shift > 16 * scale else UNIT
    return declared or (IMAGENET if assume_imagenet and graph.input.shape[-1] == 3 else UNIT)


def set_normalization(graph: Graph, normalization: Normalization) -> Graph:
    node, channels = graph.nodes[1], graph.input.shape[-1]
    if not isinstance(node.operator, ops.Affine):
        raise InputError("this model's normalization is folded into its weights; omit --mean and --std")
    normalization.require_channel_count(channels)
    mean, std = (np.broadcast_to(values, channels) for values in (normalization.mean, normalization.std))
    affine = ops.Affine(np.asarray(1 / (255 * std), np.float32), np.asarray(-mean / std, np.float32))
    return Graph((graph.input, replace(node, operator=affine), *graph.nodes[2:]), graph.outputs)


def get_input_bounds(graph: Graph) -> ops.Clamp | None:
    """Return the finite range to which a newly imported graph clamps its input, if it has one."""
    first = graph.get_single_consumer(graph.nodes[1])
    return _get_finite_clamp(first.operator) if first else None


def _get_finite_clamp(operator: ops.Operator) -> ops.Clamp | None:
    match operator:
        case ops.Activation(function="clamp", clamp=bounds) if np.isfinite(bounds).all():
            return bounds
    return None


def remove_inactive_input_clamps(graph: Graph) -> Graph:
    """Replace each leading clamp that changes no pixel by more than one 8-bit step with an identity.

    Such a clamp would keep the normalization from being folded into the first layer.
    """
    rewriter, node, extremes = GraphRewriter(graph, ()), graph.nodes[1], np.array([[0.0], [255.0]])
    while True:
        if isinstance(node.operator, ops.Affine):
            extremes = extremes * node.operator.scale + node.operator.shift
        elif (bounds := _get_finite_clamp(node.operator)) and np.allclose(
            np.clip(extremes, *bounds), extremes, atol=np.ptp(bounds) / 254
        ):
            ones = np.ones(node.shape[-1], np.float32)
            rewriter.set(node, ops.Affine(ones, 0 * ones))
        else:
            break
        if (consumer := graph.get_single_consumer(node)) is None:
            break
        node = consumer
    return rewriter.finish()
