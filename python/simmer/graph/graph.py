"""The graph that every importer produces and every pass and exporter consumes."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from simmer.errors import InputError
from simmer.graph.operators import Conv, Input, Operator, Pool, Shape
from simmer.limits import MAX_LAYER_COUNT, MAX_TENSOR_ELEMENT_COUNT, check_limit


@dataclass(frozen=True)
class Quantization:
    """The qparams in real = scale * (quantized - zero_point). Only inputs and outputs may be uint8."""

    scale: float
    zero_point: int
    dtype: Literal["int8", "uint8"] = "int8"


@dataclass(frozen=True, eq=False)
class Node:
    """One operator and its output tensor.

    The name identifies that tensor's value. A pass that merges nodes keeps the last one's name, so equal
    names in a float graph and its int8 graph can be compared.
    """

    name: str
    operator: Operator
    inputs: tuple[str, ...]
    shape: Shape
    quantization: Quantization | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def macs(self) -> int:
        return self.operator.count_macs(self.shape)

    @property
    def qparams(self) -> Quantization:
        """The `quantization` of a node that is known to be quantized."""
        assert self.quantization is not None, f"{self.name} is not quantized"
        return self.quantization


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes in execution order, of which the first is the only `Input`. Build one with `GraphBuilder`."""

    nodes: tuple[Node, ...]
    outputs: tuple[str, ...]

    def __getitem__(self, name: str) -> Node:
        return self._nodes_by_name[name]

    def __contains__(self, name: str) -> bool:
        return name in self._nodes_by_name

    @cached_property
    def _nodes_by_name(self) -> dict[str, Node]:
        return {node.name: node for node in self.nodes}

    @cached_property
    def consumers(self) -> dict[str, list[Node]]:
        consumers: dict[str, list[Node]] = {node.name: [] for node in self.nodes}
        for node in self.nodes:
            for name in dict.fromkeys(node.inputs):
                consumers[name].append(node)
        return consumers

    @property
    def input(self) -> Node:
        return self.nodes[0]

    @property
    def is_quantized(self) -> bool:
        return self.input.quantization is not None

    @property
    def macs(self) -> int:
        return sum(node.macs for node in self.nodes)

    def get_producers(self, node: Node) -> list[Node]:
        return [self[name] for name in node.inputs]

    def get_single_consumer(self, node: Node) -> Node | None:
        """Return the only consumer of `node`, or None if it has several or is an output."""
        consumers = self.consumers[node.name]
        return consumers[0] if len(consumers) == 1 and node.name not in self.outputs else None

    def extract_prefix(self, *outputs: str) -> Graph:
        """Return the subgraph that computes the nodes named `outputs`."""
        needed = {self.input.name, *outputs}
        for node in reversed(self.nodes):
            if node.name in needed:
                needed.update(node.inputs)
        return Graph(tuple(node for node in self.nodes if node.name in needed), outputs)

    def extract_suffix(self, name: str) -> Graph:
        """Return the subgraph after the legal cut at the node `name`, which becomes its input."""
        cut = replace(self[name], operator=Input(self[name].shape), inputs=())
        others = (node for node in self.nodes if node.name != name)
        return Graph((cut, *others), self.outputs).extract_prefix(*self.outputs)

    def map_operators(self, transform: Callable[[Node], Operator]) -> Graph:
        """Return the graph with each node's operator replaced by `transform(node)`, of the same shape."""
        return Graph(tuple(replace(node, operator=transform(node)) for node in self.nodes), self.outputs)


class GraphBuilder:
    """Builds a graph node by node, starting from `nodes`, and infers and checks each shape."""

    def __init__(self, nodes: Iterable[Node] = ()) -> None:
        self._nodes = {node.name: node for node in nodes}

    def __getitem__(self, name: str) -> Node:
        return self._nodes[name]

    def __contains__(self, name: str) -> bool:
        return name in self._nodes

    def add(
        self, name: str, operator: Operator, *inputs: str, quantization: Quantization | None = None
    ) -> str:
        """Add a node and return its name, which is `name` plus a numeric suffix if `name` is in use."""
        try:
            shape = self._infer_shape(operator, inputs)
        except ValueError as error:
            raise InputError(f"layer {name!r} ({operator.kind}): {error}") from None
        check_limit("the number of layers", len(self._nodes) + 1, MAX_LAYER_COUNT)
        check_limit(f"the number of values in layer {name!r}", math.prod(shape), MAX_TENSOR_ELEMENT_COUNT)
        if isinstance(operator, Conv | Pool):
            height, width, channels = self[inputs[0]].shape
            padded_size = (height + sum(operator.padding[0])) * (width + sum(operator.padding[1])) * channels
            check_limit(f"the padded input of layer {name!r}", padded_size, MAX_TENSOR_ELEMENT_COUNT)
        unique_name, suffix = name, 1
        while unique_name in self._nodes:
            suffix += 1
            unique_name = f"{name}_{suffix}"
        self._nodes[unique_name] = Node(unique_name, operator, inputs, shape, quantization)
        return unique_name

    def finish(self, *outputs: str) -> Graph:
        """Return the graph, without the nodes that none of `outputs` depends on."""
        return Graph(tuple(self._nodes.values()), outputs).extract_prefix(*outputs)

    def _infer_shape(self, operator: Operator, inputs: Sequence[str]) -> Shape:
        if isinstance(operator, Input) == bool(self._nodes):
            raise ValueError("a network has one input, which comes first")
        if operator.arity not in (None, len(inputs)):
            raise ValueError(f"takes {operator.arity} inputs, not {len(inputs)}")
        if missing := [name for name in inputs if name not in self._nodes]:
            raise ValueError(f"reads {missing[0]!r} before it is computed")
        shape = tuple(int(size) for size in operator.infer_shape(*(self[name].shape for name in inputs)))
        if not shape or min(shape) < 1:
            raise ValueError(f"its output would be empty, of shape {shape}; is the input too small?")
        return shape
