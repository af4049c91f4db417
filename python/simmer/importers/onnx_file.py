"""Import of `.onnx` files."""

import math
from functools import cache
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, external_data_helper, inliner, numpy_helper, version_converter

from simmer import limits
from simmer.data.input_normalization import get_input_bounds
from simmer.data.normalization import RAW, Normalization
from simmer.errors import InputError
from simmer.importers.input_spec import ImportResult, InputRequest, InputSpec, infer_input_spec
from simmer.importers.lowering.model import lower_model
from simmer.importers.lowering.views import NHWC
from simmer.importers.validation import validate_import
from simmer.nn.onnx_utils import MALFORMED_MODEL_ERRORS, open_session, read_value_layout

_MIN_RUNTIME_OPSET = 7


def import_onnx(path: Path, request: InputRequest) -> ImportResult:
    try:
        model = _read_model(path)
        input_spec = _read_input_spec(model, request)
        lowered = lower_model(model, input_spec)
        _convert_weights_to_uint8(model)
    except MALFORMED_MODEL_ERRORS as error:
        raise InputError(f"{path} is corrupt, truncated or not an ONNX model ({error})") from None

    get_session = cache(lambda: open_session(model.SerializeToString()))

    def run_source(batch: np.ndarray) -> list[np.ndarray]:
        try:
            return list(get_session().run(None, {input_spec.name: batch}))
        except MALFORMED_MODEL_ERRORS as error:
            raise InputError(f"ONNX Runtime cannot run {path}; export it again ({error})") from None

    validate_import(lowered, run_source, "ONNX Runtime")
    low, high = get_input_bounds(lowered.graph) or (-math.inf, 0)
    if input_spec.dtype == np.uint8 or model.producer_name == "simmer" or high > 200:
        return ImportResult(lowered.graph, RAW)
    if input_spec.dtype == np.int8 or (low < -100 and high > 100):
        return ImportResult(lowered.graph, Normalization.from_values((128.0,), (1.0,)))
    # ImageNet's normalization reaches -2.1, so an input range that ends near -1 or 0 rules it out.
    return ImportResult(lowered.graph, assume_imagenet=input_spec.order == NHWC and low < -1.5)


def _convert_weights_to_uint8(model: onnx.ModelProto) -> None:
    """Rewrite products of uint8 and int8 operands, whose sums ONNX Runtime saturates on x86 without VNNI."""
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type in ("QLinearConv", "QLinearMatMul", "QGemm"):
            dtypes = [getattr(constants.get(node.input[index]), "data_type", None) for index in (2, 3, 5)]
            if dtypes == [TensorProto.UINT8, TensorProto.INT8, TensorProto.INT8]:
                for index in (3, 5):
                    unsigned = numpy_helper.to_array(constants[node.input[index]]).view(np.uint8) ^ 128
                    node.input[index] = f"{node.output[0]}/uint8_operand{index}"
                    model.graph.initializer.append(numpy_helper.from_array(unsigned, node.input[index]))


def _read_model(path: Path) -> onnx.ModelProto:
    model = onnx.load(path, format="protobuf", load_external_data=False)
    versions = [entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")]
    if not versions or not model.graph.node:
        raise ValueError("it has no graph")
    weight_count = sum(math.prod(tensor.dims) for tensor in model.graph.initializer)
    limits.check_limit(f"the number of weights in {path}", weight_count, limits.MAX_MODEL_FILE_BYTES // 4)
    try:
        external_data_helper.load_external_data_for_model(model, str(path.parent))
    except (onnx.checker.ValidationError, OSError, ValueError, TypeError) as error:
        raise InputError(
            f"{path} needs another file in the same directory for its weights: {error}"
        ) from None
    try:
        if model.functions:
            model = inliner.inline_local_functions(model)
        if versions[0] < _MIN_RUNTIME_OPSET:
            model = version_converter.convert_version(model, _MIN_RUNTIME_OPSET + 1)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, RuntimeError) as error:
        raise InputError(f"cannot read {path}; export it again with opset 13 or later ({error})") from None
    return model


def _read_input_spec(model: onnx.ModelProto, request: InputRequest) -> InputSpec:
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in weights]
    if len(inputs) != 1 or inputs[0].type.tensor_type.elem_type not in onnx.helper.get_all_tensor_dtypes():
        raise InputError(
            f"expected one input, an image, but the model has {[value.name for value in inputs]}"
        )
    dims, dtype = read_value_layout(inputs[0])
    consumers = [node for node in model.graph.node if inputs[0].name in node.input]
    is_transposed = any(node.op_type == "Transpose" for node in consumers)
    dims = [max(0, dim) for dim in dims]
    return infer_input_spec(inputs[0].name, dims, dtype, request, prefer_channels_last=is_transposed)
