"""Inference over a whole split."""

from collections.abc import Iterator

import torch
from torch import nn

from simmer.graph import Graph
from simmer.graph.passes.fold_normalization import fold_normalization
from simmer.log import track_progress
from simmer.nn.graph_module import GraphModule
from simmer.training import distributed
from simmer.training.batches import Column, get_inference_batch_size, iterate_batches


def build_inference_module(graph: Graph, device: torch.device) -> GraphModule:
    """Return `graph` as a module that cannot be trained, with its normalization folded in for speed."""
    return GraphModule(fold_normalization(graph)).to(device).eval().requires_grad_(False)


def iterate_shard(
    column: Column, device: torch.device, description: str | None = None
) -> Iterator[torch.Tensor]:
    """Yield this process's shard of `column`, in order. A `description` enables the progress bar."""
    rows, size = distributed.get_shard_range(len(column)), get_inference_batch_size(column, device)
    batches = iterate_batches(column, device, size, rows)
    yield from track_progress(batches, description, total=len(rows[::size])) if description else batches


@torch.no_grad()
def compute_outputs(
    network: Graph | nn.Module, images: Column, device: torch.device, description: str | None = None
) -> torch.Tensor:
    """Return the output of `network` for each image, as float32 on the CPU. Each process runs a shard."""
    module = build_inference_module(network, device) if isinstance(network, Graph) else network.to(device)
    module.eval()
    parts = [module(batch).float() for batch in iterate_shard(images, device, description)]
    return distributed.all_gather(torch.cat(parts).cpu() if parts else torch.empty(0))
