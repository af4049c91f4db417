"""A float graph as a trainable torch module."""

from collections.abc import Iterable
from dataclasses import replace

from torch import Tensor, nn

from simmer.graph.graph import Graph, Node
from simmer.nn.layers import Layer, build_layer, to_channels_first, to_channels_last


class GraphModule(nn.Module):
    """Holds a copy of the graph's arrays, in one submodule for each node except the input.

    Inputs and outputs have the graph's layout, with a leading batch axis. Between submodules a feature map
    is N x C x H x W in channels-last memory, which is the same bytes, so PyTorch's layers need no copy.
    """

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        assert not graph.is_quantized, "only a float graph runs in torch"
        self.graph = graph
        """The structure, with the initial arrays. `to_graph` returns the trained arrays."""
        self.layers = nn.ModuleList(build_layer(node, graph) for node in graph.nodes[1:])
        self._indices = {node.name: index for index, node in enumerate(graph.nodes[1:])}
        self._schedules: dict[tuple[str, ...], list[tuple[Node, set[str]]]] = {}

    def __getitem__(self, name: str) -> nn.Module:
        return self.layers[self._indices[name]]

    def __setitem__(self, name: str, layer: nn.Module) -> None:
        """Replace the submodule of the node `name` with `layer`, which must contain the original."""
        self.layers[self._indices[name]] = layer

    def forward(self, batch: Tensor) -> Tensor | tuple[Tensor, ...]:
        tensors = self.compute_tensors(batch, self.graph.outputs)
        outputs = tuple(tensors[name] for name in self.graph.outputs)
        return outputs[0] if len(outputs) == 1 else outputs

    def compute_tensors(self, batch: Tensor, names: Iterable[str]) -> dict[str, Tensor]:
        """Return the values of the nodes `names` on `batch`, running only the layers that they depend on."""
        names, layers = tuple(names), list(self.layers)
        pixels = batch if batch.is_floating_point() else batch.float()
        values = {self.graph.input.name: to_channels_first(pixels)}
        for node, dead_names in self._get_schedule(names):
            values[node.name] = layers[self._indices[node.name]](*[values[name] for name in node.inputs])
            for name in dead_names:
                del values[name]
        return {name: to_channels_last(values[name]) for name in names}

    def to_graph(self) -> Graph:
        """Return the graph with a copy of the current weights and batch statistics."""
        nodes = [self.graph.input]
        for node, wrapped in zip(self.graph.nodes[1:], self.layers, strict=True):
            layer = next(module for module in wrapped.modules() if isinstance(module, Layer))
            tensors = layer.get_trained_fields().items()
            arrays = {field: tensor.detach().float().cpu().numpy().copy() for field, tensor in tensors}
            nodes.append(replace(node, operator=replace(node.operator, **arrays)))
        return Graph(tuple(nodes), self.graph.outputs)

    def _get_schedule(self, names: tuple[str, ...]) -> list[tuple[Node, set[str]]]:
        """Return each node to run for `names`, with the inputs that can be freed after it."""
        if names not in self._schedules:
            graph = self.graph.extract_prefix(*names)
            self._schedules[names] = [
                (node, {name for name in node.inputs if graph.consumers[name][-1] is node} - set(names))
                for node in graph.nodes[1:]
            ]
        return self._schedules[names]
