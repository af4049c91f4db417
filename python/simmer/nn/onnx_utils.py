"""ONNX and ONNX Runtime helpers shared by the ONNX importer and `Foreign` operators."""

from typing import Any

import numpy as np
import onnx
import onnxruntime
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper
from onnxruntime.capi import onnxruntime_pybind11_state as runtime_bindings

MALFORMED_MODEL_ERRORS: tuple[type[Exception], ...] = (
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    ArithmeticError,
    RuntimeError,
    DecodeError,
    onnx.checker.ValidationError,
    onnx.shape_inference.InferenceError,
    *(cls for cls in vars(runtime_bindings).values() if type(cls) is type and issubclass(cls, Exception)),
)
"""The exceptions that ONNX, ONNX Runtime, NumPy and torch raise on an inconsistent model."""


def open_session(model: bytes) -> onnxruntime.InferenceSession:
    """Return a single-threaded session for the serialized `model`, without logging or graph optimization."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def read_attributes(node: onnx.NodeProto) -> dict[str, Any]:
    """Return the attributes of `node`, with strings as `str` and tensors as arrays."""

    def convert_value(value: Any) -> Any:
        if isinstance(value, onnx.TensorProto):
            return numpy_helper.to_array(value)
        return value.decode() if isinstance(value, bytes) else value

    return {
        attribute.name: convert_value(helper.get_attribute_value(attribute)) for attribute in node.attribute
    }


def read_value_layout(value: onnx.ValueInfoProto) -> tuple[list[int], np.dtype]:
    tensor = value.type.tensor_type
    return [dim.dim_value for dim in tensor.shape.dim], helper.tensor_dtype_to_np_dtype(tensor.elem_type)
