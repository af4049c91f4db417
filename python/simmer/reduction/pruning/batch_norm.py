"""Inserts batch norm where the teacher has none. It speeds up training, and is folded for export."""

from dataclasses import replace

import numpy as np
import torch

from simmer.graph import Graph, GraphBuilder, Node
from simmer.graph import operators as ops
from simmer.nn.graph_module import GraphModule
from simmer.reduction.pruning.groups import is_dense


def replace_statistics(
    norm: ops.BatchNorm, mean: np.ndarray, variance: np.ndarray, preserve_output: bool
) -> ops.BatchNorm:
    """Replace the running statistics. With `preserve_output`, adjust the weight and bias to compensate."""
    if preserve_output:
        slope = norm.as_affine().scale
        weight, bias = slope * np.sqrt(variance + norm.epsilon), norm.bias + slope * (mean - norm.mean)
        norm = replace(norm, weight=weight, bias=bias)
    return replace(norm, mean=mean, variance=variance)


def insert_batch_norms(graph: Graph, images: np.ndarray, device: torch.device) -> Graph:
    """Return an equivalent graph with a batch norm after each spatial convolution that lacks one.

    Each norm's weights are rescaled to a mean of 1 if the next dense layers can absorb the scale.
    """
    convolutions = [node for node in graph.nodes if _is_missing_norm(graph, node)]
    if not convolutions:
        return graph
    graph, norms = _insert_identity_norms(graph, convolutions)
    with torch.no_grad():
        module = GraphModule(graph).to(device).eval()
        sums = module.compute_tensors(
            torch.tensor(images, device=device), [graph[name].inputs[0] for name in norms]
        )
    operators = {node.name: node.operator for node in graph.nodes}
    for name, tensor in zip(norms, sums.values(), strict=True):
        variance, mean = (moment.cpu().numpy() for moment in torch.var_mean(tensor, dim=(0, 1, 2)))
        identity = operators[name]
        assert isinstance(identity, ops.BatchNorm)
        norm = replace_statistics(identity, mean, variance, preserve_output=True)
        if consumers := _find_scale_absorbers(graph, graph[name]):
            gain = norm.weight.mean()
            norm = replace(norm, weight=norm.weight / gain, bias=norm.bias / gain)
            for consumer in consumers:
                operator = operators[consumer]
                assert isinstance(operator, ops.Weighted)
                operators[consumer] = replace(operator, weight=operator.weight * gain)
        operators[name] = norm
    return Graph(tuple(replace(node, operator=operators[node.name]) for node in graph.nodes), graph.outputs)


def _is_missing_norm(graph: Graph, node: Node) -> bool:
    if not isinstance(node.operator, ops.Conv) or node.shape[:2] == (1, 1) or node.name in graph.outputs:
        return False
    return not any(isinstance(consumer.operator, ops.BatchNorm) for consumer in graph.consumers[node.name])


def _insert_identity_norms(graph: Graph, convolutions: list[Node]) -> tuple[Graph, list[str]]:
    """Return the new graph and the names of the new norms. Existing names denote the same tensors."""
    builder, norms = GraphBuilder(), []
    for node in graph.nodes:
        if node not in convolutions:
            builder.add(node.name, node.operator, *node.inputs)
            continue
        assert isinstance(node.operator, ops.Conv)
        clamp = node.operator.clamp
        sums = builder.add(f"{node.name}/sums", replace(node.operator, clamp=ops.NO_CLAMP), *node.inputs)
        ones, zeros = np.ones(node.shape[-1], np.float32), np.zeros(node.shape[-1], np.float32)
        identity = ops.BatchNorm(ones, zeros, zeros, ones - ops.BatchNorm.epsilon)
        norms.append(builder.add(node.name if clamp == ops.NO_CLAMP else f"{node.name}/norm", identity, sums))
        if clamp != ops.NO_CLAMP:
            builder.add(node.name, ops.Activation("clamp", clamp=clamp), norms[-1])
    return builder.finish(*graph.outputs), norms


def _find_scale_absorbers(graph: Graph, node: Node) -> list[str] | None:
    """Return the dense layers that consume `node`, or None unless all paths commute with scaling."""
    if node.name in graph.outputs:
        return None
    consumers = []
    for consumer in graph.consumers[node.name]:
        if is_dense(consumer):
            consumers.append(consumer.name)
        elif consumer.operator.commutes_with_scaling and (indirect := _find_scale_absorbers(graph, consumer)):
            consumers += indirect
        else:
            return None
    return consumers
