"""Chooses the execution order of the layers."""

from collections import defaultdict

from simmer.codegen.kernels.base import Layer
from simmer.codegen.passes.fusion import FusedGraph


def schedule_for_min_memory(fused: FusedGraph) -> list[Layer]:
    """Return the layers in graph order, except that one that frees more bytes than it writes runs early.

    The shortcut of a downsampling block thus frees the block's input before the second convolution runs.
    """
    inputs = {layer: set(fused.list_input_buffers(layer)) for layer in fused.layers}
    pending_consumers: dict[str, list[Layer]] = defaultdict(list)
    for layer, names in inputs.items():
        for name in names:
            pending_consumers[name].append(layer)
    outputs = set(fused.output_buffers)
    schedule: dict[str, Layer] = {}

    def schedule_layer(layer: Layer) -> None:
        schedule[layer.output.name] = layer
        for name in inputs[layer]:
            pending_consumers[name].remove(layer)
        for name in sorted(inputs[layer] - outputs):
            match pending_consumers[name]:
                case [last] if inputs[last] == {name} and last.output.size < fused.graph[name].size:
                    schedule_layer(last)

    for layer in fused.layers:
        if layer.output.name not in schedule:
            schedule_layer(layer)
    return list(schedule.values())
