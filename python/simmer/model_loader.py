"""Loading of every form of MODEL. Only the float importers need torch and ONNX, and they load on demand."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from simmer import limits
from simmer.data.input_normalization import set_normalization
from simmer.data.normalization import Normalization
from simmer.errors import InputError
from simmer.files import expand_user_path, require_model_file
from simmer.graph import Graph, GraphBuilder, Node
from simmer.graph import operators as ops
from simmer.graph.model import Model
from simmer.graph.passes.resize_input import resize_input
from simmer.graph.storage import load_model
from simmer.options import Options
from simmer.tflite.reader import read_tflite

_STORED_MODEL_READERS = {".simmer": load_model, ".tflite": read_tflite}
_MODEL_SUFFIXES = (".onnx", ".pt2", *_STORED_MODEL_READERS)
_CHECKPOINT_SUFFIXES = (".pt", ".pth", ".th", ".bin", ".ckpt", ".tar", ".safetensors")
_MODEL_FORMS = "net.py:Class, package.module:factory, timm:NAME, or a .onnx, .pt2, .simmer or .tflite file"


def load_source(
    source: Any,
    options: Options,
    size: ops.Pair | None = None,
    channels: int | None = None,
    *,
    keep_softmax: bool = False,
) -> Model:
    """Load the model that `source` names, or import `source` if it is a torch module. A `Model` is kept.

    `size` and `channels` describe the dataset's images; a model with a fixed input overrides them. A
    float graph takes raw pixels. Unless `keep_softmax` is set, a classifier's only output is its logits.
    """
    if isinstance(source, Model):
        return source
    if options.size:
        limits.check_input_size(options.size)
    if isinstance(source, os.PathLike) or (isinstance(source, str) and source.startswith("~/")):
        source = str(expand_user_path(source))
    if isinstance(source, str):
        _validate_source(source, options)
        if read_model := _STORED_MODEL_READERS.get(Path(source).suffix.lower()):
            return _require_within_limits(_apply_options(read_model(Path(source)), source, options))

    from simmer.importers.float_model import import_float_model

    graph = _resize_input(import_float_model(source, options, size, channels), options.size)
    graph = graph if keep_softmax else _drop_feature_outputs(graph)
    return _require_within_limits(Model(_simplify_output(graph, keep_softmax)))


def _validate_source(source: str, options: Options) -> None:
    suffix = Path(source).suffix.lower()
    if suffix in _MODEL_SUFFIXES:
        require_model_file(Path(source))
        if options.weights:
            raise InputError(f"{source} contains its own weights; omit --weights")
    elif suffix in _CHECKPOINT_SUFFIXES and not source.startswith("timm:"):
        raise InputError(
            f"{source} holds only weights; pass the network too: net.py:Class --weights {source}"
        )
    elif (model_path := Path(source, "model.simmer")).is_file():
        raise InputError(f"{source} is an output directory; pass its model, {model_path}")
    elif suffix == ".py":
        raise InputError(f"name the class or function of {source} that builds the network: {source}:Net")
    elif ":" not in source:
        raise InputError(f"{source!r} is not a model that Simmer reads; pass {_MODEL_FORMS}")


def _require_within_limits(model: Model) -> Model:
    """Check the limits that `GraphBuilder` does not, and return `model`."""
    for graph in filter(None, (model.float_graph, model.int8_graph)):
        if len(graph.input.shape) > 1:
            limits.check_input_size(graph.input.shape[:2])
        for name in graph.outputs:
            last = _skip_reshapes(graph, name)
            if last.operator.mixes_channels:
                description = f"the number of classes in layer {name!r}"
                limits.check_limit(description, last.shape[-1], limits.MAX_CLASS_COUNT)
    max_class_count = limits.MAX_DETECTION_CLASS_COUNT if model.decoding else limits.MAX_CLASS_COUNT
    limits.check_limit("the number of the model's classes", len(model.labels), max_class_count)
    return model


def _drop_feature_outputs(graph: Graph) -> Graph:
    """Keep only the logits of a classifier that also returns intermediate features."""
    layers = {
        name: {node for node in graph.extract_prefix(name).nodes if isinstance(node.operator, ops.Weighted)}
        for name in graph.outputs
    }
    deepest = max(graph.outputs, key=lambda name: len(layers[name]))
    is_vector = graph[deepest].size == max(graph[deepest].shape)
    has_one_head = all(nodes <= layers[deepest] for nodes in layers.values())
    return graph.extract_prefix(deepest) if is_vector and has_one_head else graph


def _apply_options(model: Model, source: str, options: Options) -> Model:
    """Return the stored `model` with the input size and normalization in `options`."""
    normalization = Normalization.from_options(options)
    is_same_size = options.size in (None, model.graph.input.shape[:2])
    # For an imported int8 network, --mean and --std only say how images are encoded for it.
    if is_same_size and (normalization is None or model.float_graph is None):
        return model
    if model.float_graph is None:
        raise InputError(f"{source} is already quantized, which fixes its input; omit --size")
    graph = _resize_input(model.float_graph, options.size)
    graph = set_normalization(graph, normalization) if normalization else graph
    return replace(model, float_graph=graph, int8_graph=None)


def _resize_input(graph: Graph, size: ops.Pair | None) -> Graph:
    height, width = graph.input.shape[:2]
    if size is None or size == (height, width):
        return graph
    try:
        return resize_input(graph, size)
    except InputError as error:
        raise InputError(f"the model is made for {height}x{width} images; omit --size ({error})") from None


def _skip_reshapes(graph: Graph, name: str) -> Node:
    """Return the last node up to `name` that is not a `Reshape`."""
    node = graph[name]
    while isinstance(node.operator, ops.Reshape):
        node = graph[node.inputs[0]]
    return node


def _simplify_output(graph: Graph, keep_softmax: bool) -> Graph:
    """Drop a final Softmax unless `keep_softmax`, and a LogSoftmax, which only shifts the logits."""
    if len(graph.outputs) > 1:
        return graph
    last = _skip_reshapes(graph, graph.outputs[0])
    dropped_kinds = ("LogSoftmax",) if keep_softmax else ("LogSoftmax", "Softmax")
    if last.operator.kind in dropped_kinds and last.size == last.shape[-1]:
        graph = graph.extract_prefix(last.inputs[0])
    output = graph[graph.outputs[0]]
    if len(output.shape) > 1 and output.size == max(output.shape):
        builder = GraphBuilder(graph.nodes)
        return builder.finish(builder.add("output", ops.Reshape((output.size,)), output.name))
    return graph
