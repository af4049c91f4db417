"""A builder that collects tensors and operators and packs them as a `.tflite` flatbuffer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import flatbuffers
import numpy as np

from simmer.graph import Quantization
from simmer.graph.operators import Shape

_OPTION_TABLES = {
    "CONV_2D": "Conv2DOptions",
    "DEPTHWISE_CONV_2D": "DepthwiseConv2DOptions",
    "MAX_POOL_2D": "Pool2DOptions",
    "AVERAGE_POOL_2D": "Pool2DOptions",
    "MEAN": "ReducerOptions",
}
"""The option tables that are not named after their operator."""
_INT8_VERSIONS = {"CONV_2D": 3, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 4} | dict.fromkeys(
    ("RESHAPE", "QUANTIZE", "HARD_SWISH", "CAST"), 1
)
"""The first version of an operator that takes int8, where that is not 2."""


@dataclass(frozen=True)
class Tensor:
    index: int
    name: str
    shape: Shape
    """With the batch axis."""
    qparams: Quantization | None


class FileBuilder:
    def __init__(self) -> None:
        from ai_edge_litert import schema_py_generated as schema  # slow to import

        self._schema = schema
        self._graph: Any = schema.SubGraphT(tensors=[], operators=[], name="main")
        self._buffers = [_AlignedBuffer(schema, b"")]
        self._codes: dict[tuple[str, int], int] = {}

    def add_tensor(
        self, name: str, shape: Shape, qparams: Quantization | None, dtype: str = "int32"
    ) -> Tensor:
        """Add a tensor. `dtype` applies only if `qparams` is None."""
        entry = self._schema.TensorT(
            shape=list(shape),
            type=getattr(self._schema.TensorType, (qparams.dtype if qparams else dtype).upper()),
            name=name,
            quantization=qparams and self._build_qparams([qparams.scale], [qparams.zero_point]),
            hasRank=True,
        )
        self._graph.tensors.append(entry)
        return Tensor(len(self._graph.tensors) - 1, name, shape, qparams)

    def add_constant(self, name: str, values: np.ndarray, qparams: Quantization | None = None) -> Tensor:
        tensor = self.add_tensor(name, values.shape, qparams, values.dtype.name)
        self.set_data(tensor, values)
        return tensor

    def set_data(self, tensor: Tensor, values: np.ndarray) -> None:
        self._graph.tensors[tensor.index].buffer = len(self._buffers)
        self._buffers.append(_AlignedBuffer(self._schema, values.tobytes()))

    def add_integers(self, name: str, values: Sequence[Any]) -> Tensor:
        return self.add_constant(name, np.array(values, np.int32))

    def add_weights(self, name: str, values: np.ndarray, scales: np.ndarray, axis: int = 0) -> Tensor:
        """Add weights or biases with one scale, or with one scale for each index of `axis`."""
        tensor = self.add_constant(name, values)
        self._graph.tensors[-1].quantization = self._build_qparams(scales.tolist(), [0] * len(scales), axis)
        return tensor

    def add_operator(
        self,
        kind: str,
        inputs: Sequence[Tensor],
        *outputs: Tensor,
        version: int | None = None,
        **options: Any,
    ) -> Tensor:
        """Add an operator and return its first output. `kind` and `options` use the schema's names."""
        code = self._codes.setdefault((kind, version or _INT8_VERSIONS.get(kind, 2)), len(self._codes))
        entry = self._schema.OperatorT(code, [t.index for t in inputs], [t.index for t in outputs])
        if options:
            table = _OPTION_TABLES.get(kind, kind.title().replace("_", "") + "Options")
            entry.builtinOptionsType = getattr(self._schema.BuiltinOptions, table)
            entry.builtinOptions = getattr(self._schema, f"{table}T")(**options)
        self._graph.operators.append(entry)
        return outputs[0]

    def finish(self, input_tensor: Tensor, outputs: Sequence[Tensor]) -> bytes:
        self._graph.inputs, self._graph.outputs = [input_tensor.index], [tensor.index for tensor in outputs]
        codes = []
        for kind, version in self._codes:
            number = getattr(self._schema.BuiltinOperator, kind)
            codes.append(self._schema.OperatorCodeT(min(number, 127), version=version, builtinCode=number))
        model = self._schema.ModelT(3, codes, [self._graph], "Simmer", self._buffers)
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())

    def _build_qparams(self, scales: list[float], zero_points: list[int], axis: int = 0) -> Any:
        return self._schema.QuantizationParametersT(
            scale=scales, zeroPoint=zero_points, quantizedDimension=axis
        )


@dataclass(frozen=True)
class _AlignedBuffer:
    """A buffer with the 16-byte alignment that the schema requires and its generated class omits."""

    schema: Any
    data: bytes

    def Pack(self, builder: Any) -> int:
        builder.Prep(16, len(self.data))
        data = builder.CreateByteVector(self.data)
        self.schema.BufferStart(builder)
        if self.data:
            self.schema.BufferAddData(builder, data)
        return self.schema.BufferEnd(builder)
