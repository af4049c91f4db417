"""The intermediate representation (IR) of a network. This package does not import torch."""

from simmer.graph.graph import Graph, GraphBuilder, Node, Quantization

__all__ = ["Graph", "GraphBuilder", "Node", "Quantization"]
