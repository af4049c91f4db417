"""Channel pruning of the pre-model, with channels selected from each layer's POD modes."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

import numpy as np
import scipy.linalg
from threadpoolctl import threadpool_limits

from simmer.graph import Graph
from simmer.graph import operators as ops
from simmer.reduction.channels_snapshots import Snapshots, find_origin
from simmer.reduction.pruning.groups import ChannelGroups, is_dense
from simmer.reduction.pruning.refit import recalibrate_batch_norms, refit_layers

PruningCriterion = Literal["pod", "magnitude", "scratch"]


def slim(
    graph: Graph,
    widths: Mapping[str, int],
    snapshots: Snapshots,
    selection: PruningCriterion = "pod",
    seed: int = 0,
) -> Graph:
    """Prune each of the `ChannelGroups` of `graph` to its entry in `widths`. Node names are preserved.

    `graph` is the snapshots' teacher, or derives from it by a cut or by the edits of `search.graph_edits`.
    The `selection` "pod" retains the channels that best predict the others, and refits every later layer to
    the teacher. "magnitude" retains the largest filters unchanged, and "scratch" reinitializes the weights.
    """
    groups = ChannelGroups(graph)
    widths = {group: width for group, width in widths.items() if width < groups.widths[group]}
    if selection == "scratch":
        student = _reinitialize_weights(groups.truncate_channels(widths), seed)
        return recalibrate_batch_norms(student, snapshots)
    if selection == "magnitude":
        retained = {group: _select_largest_filters(groups, group, width) for group, width in widths.items()}
        return recalibrate_batch_norms(groups.select_channels(retained), snapshots)
    retained = {}
    for group, width in widths.items():
        covariance = _sum_group_covariances(groups, group, snapshots)
        retained[group] = select_pod_channels(covariance, width) if covariance.any() else np.arange(width)
    dense = [node.name for node in graph.nodes if is_dense(node)]
    filter_indices = {name: groups.get_channel_indices(name, retained) for name in dense}
    return refit_layers(groups.select_channels(retained), filter_indices, snapshots)


def select_pod_channels(covariance: np.ndarray, count: int) -> np.ndarray:
    """Return the sorted first `count` pivots of a QR decomposition of the leading POD modes (Q-DEIM).

    The modes are scaled by their singular values, so that a channel with little energy is not selected merely
    because it is uncorrelated with the others.
    """
    size = len(covariance)
    with threadpool_limits(1, "blas"):  # Ties between duplicate channels depend on the thread count.
        energies, modes = scipy.linalg.eigh(covariance, subset_by_index=(size - count, size - 1))
        _, pivots = scipy.linalg.qr((modes * np.sqrt(energies.clip(min=0))).T, mode="r", pivoting=True)
    return np.sort(pivots[:count])


def _sum_group_covariances(groups: ChannelGroups, group: str, snapshots: Snapshots) -> np.ndarray:
    """Sum the covariance of `group` over its consumers. It is zero if the teacher lacks the group."""
    graph, width = groups.graph, groups.widths[group]
    consumed_names = [*(node.inputs[0] for node in graph.nodes if is_dense(node)), *graph.outputs]
    total = np.zeros((width, width))
    for name in dict.fromkeys(find_origin(graph, name) for name in consumed_names):
        covariance = snapshots.covariances.get(name)
        if covariance is not None and len(covariance) == graph[name].shape[-1]:
            for channels in groups.iterate_slices(name, group):
                total += covariance[channels, channels].numpy()
    return total


def _select_largest_filters(groups: ChannelGroups, group: str, count: int) -> np.ndarray:
    """Return the `count` filters of largest L1 norm, summed over the layers that produce `group`."""
    norms = sum(
        np.abs(node.operator.get_arrays()["weight"]).reshape(node.shape[-1], -1).sum(axis=1)
        for node in groups.graph.nodes
        if is_dense(node) and groups.tensor_groups[node.name] == (group,)
    )
    return np.sort(np.argsort(-norms, kind="stable")[:count])


def _reinitialize_weights(graph: Graph, seed: int) -> Graph:
    """Apply He initialization."""
    rng = np.random.default_rng(seed)

    def reinitialize(operator: ops.Operator) -> ops.Operator:
        if isinstance(operator, ops.Weighted):
            std = math.sqrt(2 / operator.weight[0].size)
            weight = rng.standard_normal(operator.weight.shape, np.float32) * std
            return replace(operator, weight=weight, bias=np.zeros_like(operator.bias))
        if isinstance(operator, ops.BatchNorm):
            return replace(operator, weight=np.ones_like(operator.weight), bias=np.zeros_like(operator.bias))
        return operator

    return Graph(
        tuple(replace(node, operator=reinitialize(node.operator)) for node in graph.nodes), graph.outputs
    )
