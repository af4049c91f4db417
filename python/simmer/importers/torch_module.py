"""Import of a torch module through PyTorch's ONNX exporter."""

import ast
import logging
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from io import StringIO

import numpy as np
import onnx
import torch
from torch import nn
from torch.utils._pytree import tree_leaves

from simmer import limits
from simmer.data.normalization import Normalization
from simmer.errors import InputError, summarize_error
from simmer.graph import Graph
from simmer.importers import adaptive_pools
from simmer.importers.input_inference import get_declared_values, infer_input_shape
from simmer.importers.input_spec import ImportResult, InputRequest, InputSpec
from simmer.importers.lowering.model import lower_model
from simmer.importers.lowering.views import NHWC
from simmer.importers.validation import validate_import


def import_module(module: nn.Module, request: InputRequest) -> ImportResult:
    """Import `module`, which must be in evaluation mode and float32 on the CPU."""
    weight_count = sum(weight.numel() for weight in module.parameters() if not nn.parameter.is_lazy(weight))
    limits.check_limit("the number of weights in the network", weight_count, limits.MAX_MODEL_FILE_BYTES // 4)
    with redirect_stdout(sys.stderr):
        height, width, channels = image_shape = infer_input_shape(module, request)
    input_spec = InputSpec("input", image_shape, (1, channels, height, width), NHWC, np.dtype(np.float32))
    mean, std = get_declared_values(module, "mean"), get_declared_values(module, "std")
    normalization = Normalization.from_values(mean, std) if mean and std else None
    return ImportResult(lower_module(module, input_spec), normalization)


def lower_module(module: nn.Module, input_spec: InputSpec) -> Graph:
    example = torch.from_numpy(input_spec.build_batch(np.zeros(input_spec.image_shape)))
    with _suppress_output():
        model = _export_onnx(module, example)
    _name_nodes(model, module)
    lowered = lower_model(model, input_spec)
    del model  # free this copy of the weights before validation makes another

    def run_source(batch: np.ndarray) -> list[np.ndarray]:
        with torch.no_grad(), _suppress_output():
            outputs = tree_leaves(module(torch.from_numpy(batch)))
        return [output.float().numpy() for output in outputs if isinstance(output, torch.Tensor)]

    validate_import(lowered, run_source, "PyTorch")
    return lowered.graph


def _export_onnx(module: nn.Module, example: torch.Tensor) -> onnx.ModelProto:
    try:
        program = torch.onnx.export(
            torch.export.export(module, (example,), strict=False),
            input_names=["input"],
            opset_version=18,
            optimize=False,  # it would fold batch norm away
            verbose=False,
            custom_translation_table=adaptive_pools.TRANSLATIONS,
        )
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise InputError(
            f"PyTorch cannot export the network ({summarize_error(cause)}). Its forward() must not branch "
            "on tensor values, and may only use operators that torch.onnx.export supports"
        ) from None
    assert program is not None
    return program.model_proto


@contextmanager
def _suppress_output() -> Iterator[None]:
    """Silence the exporter, which warns about its internals and prints whole graphs when it fails."""
    disabled = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            redirect_stdout(StringIO()),
            redirect_stderr(StringIO()),
        ):
            yield
    finally:
        logging.disable(disabled)


def _name_nodes(model: onnx.ModelProto, module: nn.Module) -> None:
    """Name each layer by its module path, and each function call by path and function: `layer1.0.add`."""
    layer_paths = {
        path
        for path, part in module.named_modules(remove_duplicate=False)
        if path and (not any(part.children()) or "weight" in dict(part.named_parameters(recurse=False)))
    }
    for node in model.graph.node:
        metadata = {entry.key: entry.value for entry in node.metadata_props}
        scopes = ast.literal_eval(metadata.get("pkg.torch.onnx.name_scopes", "[]"))
        *paths, function = scopes or [node.op_type.lower()]
        path, function = paths[-1] if paths else "", re.sub(r"[_\d]*$", "", function).lstrip("_")
        node.name = path if path in layer_paths else f"{path}.{function}".lstrip(".")
