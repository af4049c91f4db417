"""The `.simmer` file: a safetensors file whose metadata describes a `Model` in JSON.

A dataclass is stored under its Python class and field names, so a new operator needs no code here.
Those names are the file format, and tests/graph/test_storage.py pins them.
"""

import hashlib
import json
import math
from contextlib import suppress
from dataclasses import fields, is_dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from simmer.errors import InputError
from simmer.files import replace_file, require_model_file
from simmer.graph import Graph, GraphBuilder
from simmer.graph.model import Model, Provenance
from simmer.graph.operators import OPERATOR_CLASSES, Operator

VERSION = 2

type Arrays = dict[str, np.ndarray]

_get_field_types = cache(get_type_hints)


def serialize_model(model: Model) -> bytes:
    arrays: Arrays = {}
    description = _encode_value(model, arrays)
    header = {"version": VERSION, "sha256": _compute_checksum(description, arrays), "model": description}
    return safetensors.numpy.save(arrays, {"simmer": json.dumps(header, separators=(",", ":"))})


def save_model(model: Model, path: Path) -> None:
    replace_file(path, serialize_model(model))


def load_model(path: Path) -> Model:
    """Return the model in the `.simmer` file `path`. Raise InputError if it is corrupt or too new."""
    require_model_file(path)
    try:
        with safe_open(path, "numpy") as file:
            if "simmer" not in (file.metadata() or {}):
                raise InputError("it is a plain safetensors file; pass such weights with --weights")
            header = json.loads(file.metadata()["simmer"])
            if header["version"] > VERSION:
                raise InputError(f"it has format version {header['version']}; upgrade Simmer")
            arrays = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118 (not a dict)
        if header["sha256"] != _compute_checksum(header["model"], arrays):
            raise ValueError("its checksum is wrong")
        model: Model = _decode_value(header["model"], Model, arrays)
        graphs = [graph for graph in (model.float_graph, model.int8_graph) if graph]
        if not graphs or any(model.cut is not None and model.cut not in graph for graph in graphs):
            raise ValueError("it has no graph, or a graph lacks the cut node")
    except InputError as error:
        raise InputError(f"cannot open {path}: {error}") from None
    except (SafetensorError, ValueError, TypeError, LookupError, RecursionError) as error:
        raise InputError(f"{path} is corrupt, truncated or not a .simmer file ({error})") from None
    return replace(model, provenance=Provenance("version1")) if header["version"] == 1 else model


def _compute_checksum(description: Any, arrays: Arrays) -> str:
    digest = hashlib.sha256(json.dumps(description, separators=(",", ":")).encode())
    for key in sorted(arrays):
        digest.update(f"{key}{arrays[key].dtype}{arrays[key].shape}".encode())
        digest.update(arrays[key].tobytes())
    return digest.hexdigest()


def _encode_value(value: Any, arrays: Arrays) -> Any:
    """Return `value` as JSON data. Each array is added to `arrays` and replaced by its key."""
    if isinstance(value, np.ndarray):
        key = str(len(arrays))
        arrays[key] = np.asarray(value, order="C")
        return key
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)  # JSON has no infinity
    if isinstance(value, tuple | list):
        return [_encode_value(item, arrays) for item in value]
    if is_dataclass(value):
        record = {field.name: _encode_value(getattr(value, field.name), arrays) for field in fields(value)}
        return {"type": type(value).__name__, **record}
    return value


def _decode_value(value: Any, annotation: Any, arrays: Arrays) -> Any:
    """Return the JSON data `value` as the type `annotation`. No type outside `Model`'s fields is built."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Union:
        for alternative in arguments[1:]:
            with suppress(ValueError):
                return _decode_value(value, alternative, arrays)
        return _decode_value(value, arguments[0], arrays)
    if origin is tuple and isinstance(value, list):
        item_types = arguments[:1] * len(value) if arguments[-1] is ... else arguments
        return tuple(_decode_value(*pair, arrays) for pair in zip(value, item_types, strict=True))
    if is_dataclass(annotation) and isinstance(value, dict):
        return _decode_record(value, annotation, arrays)
    if annotation is np.ndarray:
        return arrays[value]
    if annotation is float:
        return float(value)
    if (origin is Literal and value in arguments) or type(value) is annotation:
        return value
    raise ValueError(f"expected {annotation}, got {str(value)[:40]!r}")


def _decode_record(record: dict[str, Any], cls: Any, arrays: Arrays) -> Any:
    if cls is Operator and (cls := OPERATOR_CLASSES.get(record["type"])) is None:
        raise InputError(f"it has an unknown operator {record['type']!r}; upgrade Simmer")
    types = _get_field_types(cls)
    instance = cls(**{key: _decode_value(record[key], types[key], arrays) for key in record if key != "type"})
    if isinstance(instance, Graph):
        _validate_graph(instance)
    return instance


def _validate_graph(graph: Graph) -> None:
    builder = GraphBuilder()
    for node in graph.nodes:
        name = builder.add(node.name, node.operator, *node.inputs, quantization=node.quantization)
        if name != node.name or builder[name].shape != node.shape:
            raise ValueError(f"layer {node.name!r} has a duplicate name or the wrong shape")
    if not graph.outputs or not all(name in builder for name in graph.outputs):
        raise ValueError("its outputs are not layers of the network")
