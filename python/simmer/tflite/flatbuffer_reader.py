"""The tensors and operators of a `.tflite` flatbuffer, as plain values."""

import math
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np

from simmer import limits
from simmer.errors import InputError
from simmer.graph import Quantization
from simmer.graph.operators import Shape

_MAX_RANK = 8
_MAX_OPERAND_COUNT = 256


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    shape: Shape
    dtype: str
    data: np.ndarray | None
    """The bytes of a constant."""
    scales: np.ndarray
    zero_points: np.ndarray

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def qparams(self) -> Quantization:
        if self.dtype not in ("int8", "uint8") or len(self.scales) != 1 or len(self.zero_points) != 1:
            raise ValueError(f"tensor {self.name!r} ({self.dtype}) must be 8-bit with one scale")
        scale, zero_point, dtype_range = float(self.scales[0]), int(self.zero_points[0]), np.iinfo(self.dtype)
        if not (1e-18 < scale < 1e18 and dtype_range.min <= zero_point <= dtype_range.max):
            raise ValueError(f"tensor {self.name!r} has scale {scale} and zero point {zero_point}")
        return Quantization(scale, zero_point, "int8" if self.dtype == "int8" else "uint8")

    def get_constant(self, *dtypes: str) -> np.ndarray:
        if self.data is None or self.dtype not in dtypes:
            raise ValueError(f"tensor {self.name!r} must be an {dtypes[0]} constant")
        return self.data.view(self.dtype)[: self.size].reshape(self.shape)


@dataclass(frozen=True, eq=False)
class TfliteOperator:
    kind: str
    """The operator's name in the schema, such as CONV_2D."""
    inputs: tuple[Tensor, ...]
    """Without omitted optional inputs."""
    outputs: tuple[Tensor, ...]
    options: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Subgraph:
    operators: list[TfliteOperator]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]


def parse_subgraph(content: bytes) -> Subgraph:
    """Return the main subgraph of the flatbuffer in `content`."""
    if content[4:8] != b"TFL3":
        raise InputError("it is not a TensorFlow Lite model: the file identifier TFL3 is missing")
    try:
        return _Parser(content).read_subgraph()
    # The generated accessors check nothing: a bad offset or length raises one of these.
    except struct.error, ValueError, TypeError, LookupError, AttributeError, OverflowError:
        raise InputError("the file is corrupt or truncated; copy or convert it again") from None


def _get_enum_names(enumeration: type) -> dict[int, str]:
    return {value: name for name, value in vars(enumeration).items() if isinstance(value, int)}


def _to_vector(value: np.ndarray | int) -> np.ndarray:
    """Return `value` as an array. The generated accessors return 0 for an absent vector."""
    return value if isinstance(value, np.ndarray) else np.zeros(0, np.int32)


class _Parser:
    def __init__(self, content: bytes) -> None:
        from ai_edge_litert import schema_py_generated as schema  # slow to import

        self._unpack_options = schema.BuiltinOptionsCreator
        self._kinds = _get_enum_names(schema.BuiltinOperator)
        self._dtypes = _get_enum_names(schema.TensorType)
        self._content = content
        self._model = schema.Model.GetRootAs(content)
        self._graph = self._get_item(self._model, "Subgraphs", 0)
        self._tensors: dict[int, Tensor] = {}

    def read_subgraph(self) -> Subgraph:
        count = self._graph.OperatorsLength()
        if 4 * count > len(self._content):
            raise IndexError(count)
        limits.check_limit("the number of layers", count, limits.MAX_LAYER_COUNT)
        return Subgraph(
            [self._read_operator(self._graph.Operators(index)) for index in range(count)],
            self._read_operands(self._graph.InputsAsNumpy()),
            self._read_operands(self._graph.OutputsAsNumpy()),
        )

    @staticmethod
    def _get_item(table: Any, vector: str, index: int) -> Any:
        if not 0 <= index < getattr(table, f"{vector}Length")():
            raise IndexError(index)
        return getattr(table, vector)(index)

    def _read_operator(self, operator: Any) -> TfliteOperator:
        code = self._get_item(self._model, "OperatorCodes", operator.OpcodeIndex())
        number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
        kind = self._kinds.get(number, f"operator number {number}")
        if kind == "CUSTOM":
            kind = f"the custom operator {_decode_name(code.CustomCode())!r}"
        options = self._unpack_options(operator.BuiltinOptionsType(), operator.BuiltinOptions())
        inputs, outputs = map(self._read_operands, (operator.InputsAsNumpy(), operator.OutputsAsNumpy()))
        return TfliteOperator(kind, inputs, outputs, vars(options) if options else {})

    def _read_operands(self, vector: np.ndarray | int) -> tuple[Tensor, ...]:
        indices = _to_vector(vector)
        limits.check_limit("the number of one operator's tensors", len(indices), _MAX_OPERAND_COUNT)
        return tuple(self._read_tensor(int(index)) for index in indices if index != -1)

    def _read_tensor(self, index: int) -> Tensor:
        if index not in self._tensors:
            tensor = self._get_item(self._graph, "Tensors", index)
            name, shape = _decode_name(tensor.Name()) or f"tensor{index}", _to_vector(tensor.ShapeAsNumpy())
            limits.check_limit(f"the number of axes of tensor {name!r}", len(shape), _MAX_RANK)
            if np.any(shape < 0):
                raise InputError(f"tensor {name!r} has no fixed shape; convert the model for one input size")
            if tensor.Sparsity() is not None:
                raise InputError(f"tensor {name!r} is sparse; convert the model without sparsity")
            qparams = tensor.Quantization()
            self._tensors[index] = Tensor(
                name,
                tuple(shape.tolist()),
                self._dtypes[tensor.Type()].lower(),
                self._read_data(self._get_item(self._model, "Buffers", tensor.Buffer())),
                _to_vector(qparams.ScaleAsNumpy() if qparams else 0),
                _to_vector(qparams.ZeroPointAsNumpy() if qparams else 0),
            )
        return self._tensors[index]

    def _read_data(self, buffer: Any) -> np.ndarray | None:
        # Newer converters append the data to the flatbuffer and store its offset.
        if buffer.Offset() > 1:
            return np.frombuffer(self._content, np.uint8, buffer.Size(), buffer.Offset())
        return buffer.DataAsNumpy() if buffer.DataLength() else None


def _decode_name(name: bytes | None) -> str:
    """Return the first of the layer names that the converter joined with semicolons, as printable text."""
    text = (name or b"")[:200].decode(errors="replace").partition(";")[0]
    return "".join(character if character.isprintable() else "_" for character in text)
