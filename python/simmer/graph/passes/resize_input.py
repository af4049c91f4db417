"""Changes the input size of a graph and keeps its weights."""

import math
from dataclasses import replace

from simmer import limits
from simmer.errors import InputError
from simmer.graph import operators as ops
from simmer.graph.graph import Graph, GraphBuilder, Node


def resize_input(graph: Graph, size: ops.Pair) -> Graph:
    """Return the same layers, with the same padding, on images whose height and width are `size`.

    Raise InputError for a layer of fixed input size, such as a linear layer on a flattened feature map.
    """
    limits.check_input_size(size)
    builder = GraphBuilder()
    for node in graph.nodes:
        operator = node.operator
        if isinstance(operator, ops.Input):
            operator = ops.Input((*size, *node.shape[2:]))
        elif any(builder[name].shape != graph[name].shape for name in node.inputs):
            source = node.inputs[0]
            if isinstance(operator, ops.Slice):
                operator = _resize_slice(operator, graph[source].shape, builder[source].shape)
            elif isinstance(operator, ops.Reshape):
                origin = _find_reshape_origin(graph, node)
                operator = _resize_reshape(node, graph[origin].shape, builder[origin].shape)
            elif isinstance(operator, ops.MaxPool) and _is_global_pool(operator, graph[source].shape):
                height, width, _ = builder[source].shape
                operator = replace(operator, window=(height, width), stride=(1, 1))
            elif isinstance(operator, ops.Foreign):
                raise _make_fixed_size_error(node)
        builder.add(node.name, operator, *node.inputs, quantization=node.quantization)
    return builder.finish(*graph.outputs)


def _is_global_pool(pool: ops.MaxPool, source_shape: ops.Shape) -> bool:
    """Return whether `pool` is global. A 2 x 2 pool of stride 2 that happens to cover its input is not.

    A global pool has stride 1, or the stride of its window if it came from `max_pool2d(x, x.shape[2:])`.
    """
    has_global_stride = pool.stride == (1, 1) or (pool.stride == pool.window and max(pool.window) > 2)
    return pool.window == source_shape[:2] and pool.padding == ops.NO_PADDING and has_global_stride


def _find_reshape_origin(graph: Graph, node: Node) -> str:
    """Return the name of the tensor before the reshapes and transposes that end in `node`."""
    while isinstance(node.operator, ops.Reshape | ops.Transpose):
        node = graph[node.inputs[0]]
    return node.name


def _resize_reshape(node: Node, old: ops.Shape, new: ops.Shape) -> ops.Reshape:
    """Return the Reshape for the shape `new`. Height and width lead, as two axes or within the first."""
    pixel_count = math.prod(old[:2])
    if len(old) == 3 and node.shape[:2] == old[:2]:
        return ops.Reshape((*new[:2], *node.shape[2:]))
    if len(node.shape) > 1 and (node.shape[0] % pixel_count or node.shape[0] > pixel_count == 1):
        raise _make_fixed_size_error(node)
    return ops.Reshape((math.prod(new) // math.prod(node.shape[1:]), *node.shape[1:]))


def _make_fixed_size_error(node: Node) -> InputError:
    return InputError(f"layer {node.name!r} ({node.operator.kind}) only supports the size it was imported at")


def _resize_slice(window: ops.Slice, old: ops.Shape, new: ops.Shape) -> ops.Slice:
    """Return the Slice that omits as many elements at each end of `new` as `window` does of `old`."""
    starts, sizes = [], []
    for axis, (start, size, step) in enumerate(zip(window.start, window.size, window.step, strict=True)):
        margin = start if step > 0 else old[axis] - 1 - start
        old_count, new_count = (len(range(margin, shape[axis], abs(step))) for shape in (old, new))
        starts.append(margin if step > 0 else new[axis] - 1 - margin)
        sizes.append(size + new_count - old_count)
    return ops.Slice(tuple(starts), tuple(sizes), window.step)
