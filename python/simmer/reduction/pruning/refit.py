"""Refits a network after channels or layers are removed, in one pass from its input to its outputs."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from simmer.graph import Graph, Node
from simmer.graph import operators as ops
from simmer.nn.layers import build_layer, to_channels_first
from simmer.reduction.channels_snapshots import Snapshots, to_channel_matrix
from simmer.reduction.pruning.batch_norm import replace_statistics

RIDGE = 0.003
"""The strength of the regularization toward a layer's current weights, relative to each input's variance."""
UNDERDETERMINED_RIDGE = 0.1
"""The additional strength, which is multiplied by the ratio of inputs to samples."""


def refit_layers(student: Graph, filter_indices: Mapping[str, np.ndarray], snapshots: Snapshots) -> Graph:
    """Fit each layer whose inputs changed to the teacher's layer of the same name, by least squares.

    `filter_indices` maps each layer's filters to the teacher's. Since the targets are the teacher's outputs,
    each layer also compensates for the errors of earlier layers.
    """
    teacher = snapshots.teacher
    changed: set[str] = set()

    def update(node: Node, layer_input: Tensor) -> ops.Operator:
        operator = node.operator
        if _is_unchanged(node, student, teacher) and changed.isdisjoint(node.inputs):
            return operator
        changed.add(node.name)
        if isinstance(operator, ops.BatchNorm):
            return replace_statistics(operator, *_compute_moments(layer_input), preserve_output=True)
        if isinstance(operator, ops.Weighted) and _is_fittable(node, snapshots):
            target = snapshots.targets[node.name]
            indices = torch.from_numpy(filter_indices[node.name]).to(target.device)
            target = target.index_select(1 if target.dim() == 4 else -1, indices)
            return _solve_least_squares(node, layer_input[: len(target)], target)
        return operator

    return _update_operators(student, snapshots, update)


def recalibrate_batch_norms(student: Graph, snapshots: Snapshots) -> Graph:
    """Set the running statistics of each batch norm to those of its input on the snapshots' images."""

    def update(node: Node, layer_input: Tensor) -> ops.Operator:
        if isinstance(node.operator, ops.BatchNorm):
            return replace_statistics(node.operator, *_compute_moments(layer_input), preserve_output=False)
        return node.operator

    return _update_operators(student, snapshots, update)


@torch.no_grad()
def _update_operators(
    graph: Graph, snapshots: Snapshots, update: Callable[[Node, Tensor], ops.Operator]
) -> Graph:
    """Run `graph` on the images, replacing each operator with `update(node, first input)`."""
    values = {graph.input.name: to_channels_first(snapshots.images.float())}
    nodes = [graph.input]
    for node in graph.nodes[1:]:
        inputs = [values[name] for name in node.inputs]
        nodes.append(replace(node, operator=update(node, inputs[0])) if inputs else node)
        values[node.name] = build_layer(nodes[-1], graph).to(snapshots.device).eval()(*inputs)
        for name in set(node.inputs):
            if graph.consumers[name][-1] is node:
                del values[name]
    return Graph(tuple(nodes), graph.outputs)


def _is_unchanged(node: Node, student: Graph, teacher: Graph) -> bool:
    def get_signature(node: Node, graph: Graph) -> object:
        arrays = [array.shape for array in node.operator.get_arrays().values()]
        return node.inputs, [producer.shape for producer in graph.get_producers(node)], arrays

    return node.name in teacher and get_signature(node, student) == get_signature(teacher[node.name], teacher)


def _is_fittable(node: Node, snapshots: Snapshots) -> bool:
    """Return False if a fused activation hides the teacher's pre-activation values."""
    assert isinstance(node.operator, ops.Weighted)
    return node.name in snapshots.targets and node.operator.clamp == ops.NO_CLAMP


def _compute_moments(tensor: Tensor) -> tuple[np.ndarray, np.ndarray]:
    variance, mean = torch.var_mean(to_channel_matrix(tensor), dim=0, correction=0)
    return mean.cpu().numpy(), variance.cpu().numpy()


def _solve_least_squares(node: Node, layer_input: Tensor, target: Tensor) -> ops.Weighted:
    operator = node.operator
    assert isinstance(operator, ops.Weighted)
    if target.dim() == 4 and target.shape[2:] != node.shape[:2]:
        target = functional.adaptive_avg_pool2d(target, (node.shape[0], node.shape[1]))
    inputs, outputs = _extract_patches(operator, layer_input), to_channel_matrix(target)
    input_mean, output_mean = inputs.mean(dim=0), outputs.mean(dim=0)
    inputs, outputs = inputs - input_mean, outputs - output_mean

    gram = (inputs.T @ inputs).double()
    energy = gram.diagonal()
    strength = RIDGE + UNDERDETERMINED_RIDGE * inputs.shape[1] / len(inputs)
    ridge = strength * (energy + 0.01 * energy.mean()) + 1e-12
    prior = torch.tensor(operator.weight).flatten(1).T.to(gram)
    weight = torch.linalg.solve(gram + ridge.diag(), inputs.T @ outputs + ridge[:, None] * prior).float()
    return replace(
        operator,
        weight=weight.T.reshape(operator.weight.shape).contiguous().cpu().numpy(),
        bias=(output_mean - input_mean @ weight).cpu().numpy(),
    )


def _extract_patches(operator: ops.Weighted, layer_input: Tensor) -> Tensor:
    """Return the im2col matrix: one row for each output position, in the order of a filter's weights."""
    if not isinstance(operator, ops.Conv):
        return to_channel_matrix(layer_input)
    padded = functional.pad(layer_input, (*operator.padding[1], *operator.padding[0]))
    columns = functional.unfold(padded, operator.window, operator.dilation, stride=operator.stride)
    return columns.unflatten(1, (layer_input.shape[1], -1)).permute(0, 3, 2, 1).flatten(2).flatten(0, 1)
