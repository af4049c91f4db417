"""Appends a reduction layer and a head to a frozen pre-model, and fits them ("epoch 0")."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from simmer.data.dataset import Split
from simmer.graph import Graph, GraphBuilder
from simmer.graph import operators as ops
from simmer.log import track_progress
from simmer.nn.graph_module import GraphModule
from simmer.reduction.active import active_subspace, loss_gradients
from simmer.reduction.design import Design
from simmer.reduction.fnn import FNN
from simmer.reduction.layers import REDUCTION, Hosvd, Projection, append_flatten, hosvd
from simmer.reduction.pce import PCE
from simmer.reduction.pod import pod
from simmer.reduction.premodel_outputs import PremodelOutputs
from simmer.reduction.summary import summarize_spectrum
from simmer.training import distributed
from simmer.training.devices import autocast
from simmer.training.inference import build_inference_module

LABEL_LOGIT = 8.0
"""A PCE's regression target for the true class when there is no teacher."""


@dataclass(frozen=True)
class AttachResult:
    graph: Graph
    spectrum: dict[str, Any]
    """The report's `spectrum` section, which is empty without a reduction layer."""


def attach_placeholder_head(premodel: Graph, design: Design, classes: int) -> Graph:
    """Return the graph of `attach` with placeholder weights, for cost estimation."""
    ranks = design.resolve_ranks(premodel[premodel.outputs[0]].shape)
    pooled = _append_pooling(premodel, design.pool)
    features = pooled[pooled.outputs[0]]
    layer: Projection | Hosvd | None = None
    if design.reduction == "hosvd":
        layer = Hosvd([torch.ones(size, rank) for size, rank in zip(features.shape, ranks, strict=True)])
    elif design.reduction:
        layer = Projection(torch.ones(features.size, *ranks))
    return _append_head(pooled, layer, _build_head(design, math.prod(ranks), classes, seed=0))


def attach(
    premodel: Graph,
    design: Design,
    split: Split,
    classes: int,
    device: torch.device,
    post: Graph | None = None,
    seed: int = 0,
    step_count: int | None = None,
) -> AttachResult:
    """Fit the reduction layer and the head of `design` on `split`.

    `post` is the teacher after the cut: active subspaces require it, and a PCE regresses on its logits.
    `step_count` sets the optimizer steps of an FNN or linear head, or limits the iterations of a PCE.
    """
    cut = premodel.outputs[0]
    ranks = design.resolve_ranks(premodel[cut].shape, len(split))
    pooled = _append_pooling(premodel, design.pool)
    needs_teacher_logits = post is not None and design.head == "pce"
    # Only the post-model needs the full feature map. Otherwise the smaller pooled output is cached.
    cached_graph = premodel if needs_teacher_logits or design.reduction == "as" else pooled
    snapshots = PremodelOutputs(cached_graph, split, device)
    pool = GraphModule(pooled.extract_suffix(cached_graph.outputs[0])).to(device)
    features = _MappedBatches(pool, snapshots)
    labels = torch.from_numpy(split.labels).to(device)

    layer: Projection | Hosvd | None = None
    spectrum: dict[str, Any] = {}
    teacher_logits: list[Tensor] = []
    if design.reduction == "hosvd":
        layer, (rows, columns, channels) = hosvd(features, ranks)
        axes = {"channels": channels.tolist(), "height": rows.tolist(), "width": columns.tolist()}
        spectrum = summarize_spectrum("hosvd", ranks[2], channels, float(channels.square().sum()))
        spectrum["axes"] = axes
    elif design.reduction:
        if design.reduction == "pod":
            subspace = pod(features, ranks[0], refine=True)
        else:
            assert post is not None, "active subspaces need the post-model"
            module = build_inference_module(post, device)
            if needs_teacher_logits:  # Record the logits of the gradient pass.
                module.register_forward_hook(lambda _, __, y: teacher_logits.append(y.detach().float()))
            subspace = active_subspace(map(pool, _iterate_gradients(module, snapshots, labels)), ranks[0])
        layer = Projection(subspace.basis)
        spectrum = summarize_spectrum(design.reduction, ranks[0], subspace.singular_values, subspace.energy)

    z = _gather_outputs(layer or torch.nn.Flatten(), features)
    z = layer.standardize(z) if layer else z
    head = _build_head(design, z.shape[1], classes, seed)
    if isinstance(head, FNN):
        head.fit(z, labels, seed, step_count)
    elif post is None:
        head.fit(z, LABEL_LOGIT * functional.one_hot(labels, classes), labels, step_count)
    elif teacher_logits:
        head.fit(z, distributed.all_gather(torch.cat(teacher_logits)), labels, step_count)
    else:
        head.fit(z, _compute_teacher_logits(post, snapshots, device), labels, step_count)
    return AttachResult(_append_head(pooled, layer, head), spectrum)


@dataclass(frozen=True)
class _MappedBatches:
    """An equivalent of `map` that can be iterated more than once."""

    function: Callable[[Tensor], Tensor]
    batches: Iterable[Tensor]

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.function, self.batches)


@torch.no_grad()
def _gather_outputs(module: torch.nn.Module, batches: Iterable[Tensor]) -> Tensor:
    return distributed.all_gather(torch.cat([module(batch).float() for batch in batches]))


def _compute_teacher_logits(post: Graph, snapshots: PremodelOutputs, device: torch.device) -> Tensor:
    batches = track_progress(snapshots, "Computing teacher logits")
    with autocast(device):
        return _gather_outputs(build_inference_module(post, device), batches)


def _iterate_gradients(post: GraphModule, outputs: PremodelOutputs, labels: Tensor) -> Iterator[Tensor]:
    row = distributed.get_shard_range(len(labels)).start
    for batch in outputs:
        with autocast(batch.device):
            gradients = loss_gradients(post, batch, labels[row : row + len(batch)])
        yield gradients
        row += len(batch)


def _build_head(design: Design, inputs: int, classes: int, seed: int) -> FNN | PCE:
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        if design.head == "pce":
            return PCE(inputs, classes)
        depth = design.head_depth if design.head == "fnn" else 0
        return FNN(inputs, classes, design.get_hidden_width(classes), depth)


def _append_pooling(premodel: Graph, output_size: ops.Pair | None) -> Graph:
    cut = premodel[premodel.outputs[0]]
    if output_size is None or (output_size[0] >= cut.shape[0] and output_size[1] >= cut.shape[1]):
        return premodel
    (height, width, _), (rows, columns) = cut.shape, map(min, output_size, cut.shape, strict=False)
    stride = height // rows, width // columns
    window = height - (rows - 1) * stride[0], width - (columns - 1) * stride[1]
    # In int8, a mean has its own output scale, whereas a pool shares its input's coarser scale.
    operator = ops.Mean((0, 1), keep_dims=True) if rows == columns == 1 else ops.AveragePool(window, stride)
    builder = GraphBuilder(premodel.nodes)
    return builder.finish(builder.add(f"{REDUCTION}_pool", operator, cut.name))


def _append_head(premodel: Graph, layer: Projection | Hosvd | None, head: FNN | PCE) -> Graph:
    builder, source = GraphBuilder(premodel.nodes), premodel.outputs[0]
    z = layer.append_to(builder, source) if layer else append_flatten(builder, "head_input", source)
    return builder.finish(head.append_to(builder, z))
