"""Import of an int8 `.tflite` file as a graph that matches TensorFlow Lite Micro byte for byte."""

from pathlib import Path

from simmer.errors import InputError
from simmer.files import require_model_file
from simmer.graph import Graph
from simmer.graph.model import Model
from simmer.tflite.flatbuffer_reader import Subgraph, Tensor, TfliteOperator, parse_subgraph
from simmer.tflite.import_context import ImportContext
from simmer.tflite.import_rules import IMPORT_RULES

_CONVERSION_HINT = (
    "Convert it with full-integer int8 quantization (a representative dataset, and TFLITE_BUILTINS_INT8), "
    "or pass Simmer the float network as ONNX or PyTorch, with --data"
)


def read_tflite(path: Path) -> Model:
    """Read `path`. A float input or output is replaced by the adjacent int8 tensor; a uint8 one is kept."""
    require_model_file(path)
    try:
        return Model(int8_graph=parse_tflite(path.read_bytes()))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def parse_tflite(content: bytes) -> Graph:
    subgraph = parse_subgraph(content)
    if len(subgraph.inputs) != 1 or not subgraph.outputs:
        raise InputError(
            f"it has {len(subgraph.inputs)} inputs and {len(subgraph.outputs)} outputs; "
            "Simmer takes one input and at least one output"
        )
    input_tensor, operators, outputs = _strip_float_interface(subgraph)
    # Shapes are static, so the int32 and int64 operators that compute them at run time are dropped.
    index_producers = {tensor: op for op in operators if _is_index_operator(op) for tensor in op.outputs}
    layers = [op for op in operators if not _is_index_operator(op)]
    _require_supported(
        [*layers, *(index_producers[tensor] for tensor in outputs if tensor in index_producers)]
    )
    location = "the input"
    try:
        context = ImportContext(input_tensor, index_producers)
        for op in layers:
            location = f"layer {op.outputs[0].name!r} ({op.kind})"
            IMPORT_RULES[op.kind](context, op)
        location = "the output"
        return context.finish(outputs)
    except ValueError as error:
        raise InputError(f"{location}: {error}") from None
    except LookupError, ArithmeticError:
        raise InputError(f"{location} lacks an operand or an option; the file may be corrupt") from None


def _strip_float_interface(subgraph: Subgraph) -> tuple[Tensor, list[TfliteOperator], list[Tensor]]:
    input_tensor, outputs, operators = subgraph.inputs[0], list(subgraph.outputs), []
    for op in subgraph.operators:
        is_unary = len(op.inputs) == len(op.outputs) == 1
        if (
            is_unary
            and op.kind == "QUANTIZE"
            and op.inputs[0] is input_tensor
            and input_tensor.dtype == "float32"
        ):
            input_tensor = op.outputs[0]
        elif is_unary and op.kind == "DEQUANTIZE" and op.outputs[0] in outputs:
            outputs = [op.inputs[0] if tensor is op.outputs[0] else tensor for tensor in outputs]
        elif op.outputs:
            operators.append(op)
    return input_tensor, operators, outputs


def _is_index_operator(op: TfliteOperator) -> bool:
    return all(tensor.dtype in ("int32", "int64") for tensor in op.outputs)


def _require_supported(layers: list[TfliteOperator]) -> None:
    """Raise InputError for unsupported operators or dtypes."""
    compute_layers = [op for op in layers if op.kind not in ("QUANTIZE", "DEQUANTIZE")]
    is_int8_model = any(op.outputs[0].dtype == "int8" for op in compute_layers)
    if is_int8_model:  # an unsupported operator is then the cause of any tensor that is not int8
        _require_rules(compute_layers)
    for op in (*compute_layers, *layers):
        output, dtypes = op.outputs[0], ("int8", "uint8") if op.kind == "QUANTIZE" else ("int8",)
        if output.dtype not in dtypes and not _is_index_operator(op):
            problem = "it is only partly int8" if is_int8_model else "it is not an int8 model"
            layer = f"layer {output.name!r} ({op.kind})"
            raise InputError(f"{problem}: {layer} computes in {output.dtype}. {_CONVERSION_HINT}")
    _require_rules(layers)


def _require_rules(layers: list[TfliteOperator]) -> None:
    unsupported: dict[str, str] = {}
    for op in layers:
        if op.kind not in IMPORT_RULES or _is_index_operator(op):
            unsupported.setdefault(op.kind, f"{op.kind} (layer {op.outputs[0].name!r})")
    hint = f"It supports {', '.join(sorted(IMPORT_RULES))}"
    if "VAR_HANDLE" in unsupported:
        hint = "The model keeps state between inferences; export it with no state variables"
    if unsupported:
        raise InputError(f"Simmer does not support {', '.join(unsupported.values())}. {hint}")
