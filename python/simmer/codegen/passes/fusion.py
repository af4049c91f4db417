"""Fuses a graph's nodes into layers, so that fewer intermediate tensors are stored."""

from dataclasses import dataclass, replace

import numpy as np

from simmer.codegen.kernels.base import Layer
from simmer.errors import InputError
from simmer.graph import Graph, Node
from simmer.graph import operators as ops

_PLAIN_2X2_POOL = ((2, 2), (2, 2), ops.NO_PADDING, ops.NO_CLAMP)


@dataclass(frozen=True)
class FusedGraph:
    """The layers of `graph` in topological order. `storage` maps each tensor to the owner of its bytes."""

    graph: Graph
    layers: list[Layer]
    storage: dict[str, str]

    @property
    def output_buffers(self) -> list[str]:
        return [self.storage[name] for name in self.graph.outputs]

    def list_input_buffers(self, layer: Layer) -> list[str]:
        """Return the owner of each input of `layer` that is in the arena."""
        return [
            self.storage[node.name] for i, node in enumerate(layer.inputs) if not is_flash_constant(layer, i)
        ]


def fuse_layers(graph: Graph) -> FusedGraph:
    if not graph.is_quantized:
        raise InputError("this network is in floating point; pass --data, so that it can be quantized")
    layers: dict[str, Layer] = {}
    storage = {graph.input.name: graph.input.name}
    for node in graph.nodes[1:]:
        producers = graph.get_producers(node)
        if _is_view(node, producers):
            storage[node.name] = storage[producers[0].name]
            continue
        if isinstance(node.operator, ops.Binary) and isinstance(producers[0].operator, ops.Constant):
            producers = producers[::-1]  # Add and Mul commute, and their kernels take a constant second.
        layer = Layer(node, tuple(producers))
        while layer.inputs and (producer := layers.get(layer.inputs[0].name)):
            fused_layer = _try_fuse(producer, layer, graph.get_single_consumer(producer.output) is not None)
            if fused_layer is None:
                break
            layer = fused_layer
        layers[node.name] = layer
        storage[node.name] = node.name
    return _remove_unused_layers(FusedGraph(graph, list(layers.values()), storage))


def is_flash_constant(layer: Layer, index: int) -> bool:
    """Return whether input `index` is a constant that the kernel reads directly from flash."""
    is_constant = isinstance(layer.inputs[index].operator, ops.Constant)
    return is_constant and index == 1 and isinstance(layer.node.operator, ops.Binary)


def _is_view(node: Node, producers: list[Node]) -> bool:
    match node.operator:
        case ops.Reshape():
            return True
        case ops.Requantize():
            return node.quantization == producers[0].quantization
        case ops.Transpose(order=order):
            nontrivial_axes = [axis for axis in order if producers[0].shape[axis] > 1]
            return nontrivial_axes == sorted(nontrivial_axes)
    return False


def _try_fuse(producer: Layer, layer: Layer, is_single_consumer: bool) -> Layer | None:
    """Return one layer that computes both, or None. Fusions that add no work allow other consumers."""
    upstream, operator = producer.node.operator, layer.node.operator
    fused = (*producer.fused, producer.node, *layer.fused)
    if isinstance(operator, ops.Conv | ops.Linear) and _is_uint8_to_int8(producer):
        return replace(layer, inputs=producer.inputs, fused=fused)
    if isinstance(operator, ops.Conv) and isinstance(upstream, ops.Pad):
        padded = _try_fuse_padding(layer, producer)
        return padded and replace(padded, inputs=producer.inputs, fused=fused)
    if not is_single_consumer or producer.pool or layer.pool or layer.fused:
        return None
    has_same_qparams = layer.node.quantization == producer.node.quantization
    match upstream, operator:
        case ops.Conv(groups=1), ops.MaxPool() as pool if has_same_qparams and _is_plain_2x2_pool(pool):
            return replace(producer, pool=layer.node)
        case ops.Conv() | ops.Linear() | ops.Binary(), ops.Activation(function="clamp") if has_same_qparams:
            assert isinstance(upstream, ops.Clamped) and isinstance(operator, ops.Clamped)
            low, high = (min(max(bound, operator.clamp[0]), operator.clamp[1]) for bound in upstream.clamp)
            node = replace(producer.node, name=layer.node.name, operator=replace(upstream, clamp=(low, high)))
            return replace(producer, node=node, fused=fused)
        case ops.Activation() | ops.Requantize(), ops.Activation() | ops.Requantize():
            return replace(layer, inputs=producer.inputs, fused=fused)
    return None


def _is_uint8_to_int8(layer: Layer) -> bool:
    """Return whether `layer` only subtracts 128."""
    if not isinstance(layer.node.operator, ops.Requantize) or layer.fused:
        return False
    qparams = layer.inputs[0].qparams
    signed_qparams = replace(qparams, zero_point=qparams.zero_point - 128, dtype="int8")
    return qparams.dtype == "uint8" and layer.node.qparams == signed_qparams


def _try_fuse_padding(layer: Layer, padding: Layer) -> Layer | None:
    conv, pad, source = layer.node.operator, padding.node.operator, padding.inputs[0]
    assert isinstance(conv, ops.Conv) and isinstance(pad, ops.Pad)
    if pad.amounts[2] != (0, 0) or source.quantization != padding.node.quantization:
        return None
    is_zero = pad.value is None or bool((pad.value == source.qparams.zero_point).all())
    if layer.pad_values is not None or not (is_zero or conv.padding == ops.NO_PADDING):
        return None
    rows, columns = map(tuple, np.add(conv.padding, pad.amounts[:2]).tolist())
    border = None if is_zero else np.broadcast_to(np.asarray(pad.value, np.int8), source.shape[2:])
    node = replace(layer.node, operator=replace(conv, padding=(rows, columns)), inputs=(source.name,))
    return replace(layer, node=node, pad_values=border)


def _is_plain_2x2_pool(pool: ops.MaxPool) -> bool:
    return (pool.window, pool.stride, pool.padding, pool.clamp) == _PLAIN_2X2_POOL


def _remove_unused_layers(fused: FusedGraph) -> FusedGraph:
    """Remove the layers that were fused into all of their consumers."""
    required_names = set(fused.output_buffers)
    used_layers = []
    for layer in reversed(fused.layers):
        if layer.output.name in required_names:
            used_layers.append(layer)
            required_names.update(fused.list_input_buffers(layer))
    if not used_layers:
        raise InputError("the network returns its input unchanged, so there is nothing to compile")
    return replace(fused, layers=used_layers[::-1])
