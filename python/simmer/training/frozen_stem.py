"""A float graph as a module whose first layers are frozen, which saves their backward pass."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from simmer.graph import Graph
from simmer.nn.graph_module import GraphModule
from simmer.training.inference import build_inference_module


class FrozenStemModule(nn.Module):
    def __init__(self, graph: Graph, stem_end: str | None = None, body: GraphModule | None = None) -> None:
        """Freeze the layers up to the node `stem_end`. `body` replaces the module of the other layers."""
        super().__init__()
        self.graph, self.stem_end, cpu = graph, stem_end, torch.device("cpu")
        self.stem = build_inference_module(graph.extract_prefix(stem_end), cpu) if stem_end else nn.Identity()
        self.body = body or GraphModule(graph.extract_suffix(stem_end) if stem_end else graph)

    def forward(self, images: torch.Tensor) -> Any:
        return self.body(self.stem(images))

    def to_graph(self) -> Graph:
        stem = self.graph.extract_prefix(self.stem_end or self.graph.input.name)
        return Graph((*stem.nodes, *self.body.to_graph().nodes[1:]), self.graph.outputs)

    def get_lr_multipliers(self, is_new: Callable[[str], bool], factor: float) -> dict[str, float]:
        """Return a schedule's `lr_multipliers`, with `factor` for the layers whose name passes `is_new`."""
        paths = {layer: path for path, layer in self.named_modules()}
        names = (node.name for node in self.body.graph.nodes[1:])
        return {f"{paths[self.body[name]]}.": factor for name in names if is_new(name)}
