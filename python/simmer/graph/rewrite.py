"""Node-by-node editing of a graph, for passes that merge, split or rename layers."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from simmer.graph.graph import Graph, GraphBuilder, Node
from simmer.graph.operators import Operator

type RewriteRule = Callable[[GraphRewriter, Node], None]


class GraphRewriter:
    """Call `set` in execution order. A node that is not set remains, unless it loses all its consumers."""

    def __init__(self, graph: Graph, keep: Collection[str]) -> None:
        self.graph, self.keep = graph, keep
        self._builder = GraphBuilder(graph.nodes)
        self._replacements = {node.name: [node] for node in graph.nodes}
        self._pending_nodes: list[Node] = []

    def __getitem__(self, name: str) -> Node:
        """Return the node `name` with the edits made so far."""
        return self._replacements[name][-1] if name in self.graph else self._builder[name]

    def get_exclusive_producer(self, node: Node) -> Node | None:
        """Return the producer of the first input of `node`, if nothing else needs that tensor."""
        name = node.inputs[0]
        is_removable = name in self.graph and name not in self.keep
        return self[name] if is_removable and self.graph.get_single_consumer(self.graph[name]) else None

    def insert(self, name: str, operator: Operator, *inputs: str) -> str:
        """Add a node that runs just before the next node that is set, and return its unique name."""
        name = self._builder.add(name, operator, *inputs)
        self._pending_nodes.append(self._builder[name])
        return name

    def set(self, node: Node, operator: Operator, inputs: Sequence[str] | None = None) -> None:
        """Compute the value of `node` with `operator` from `inputs`, by default its current inputs."""
        replacement = replace(node, operator=operator, inputs=tuple(inputs or self[node.name].inputs))
        self._replacements[node.name][-1:] = [*self._pending_nodes, replacement]
        self._pending_nodes = []

    def finish(self) -> Graph:
        nodes = tuple(node for replacements in self._replacements.values() for node in replacements)
        return Graph(nodes, self.graph.outputs).extract_prefix(*self.graph.outputs)


def rewrite_graph(graph: Graph, keep: Collection[str], *rules: RewriteRule) -> Graph:
    """Apply each of `rules` in turn to every node. The nodes named in `keep` retain their values."""
    for rule in rules:
        rewriter = GraphRewriter(graph, keep)
        for node in graph.nodes:
            rule(rewriter, node)
        graph = rewriter.finish()
    return graph
