"""Import of `.pt2` files without executing any of their content.

`torch.export.load` unpickles parts of the archive, evaluates its size expressions and guards as Python, and
loads compiled libraries from it. Here only the JSON graph and the raw tensors are read, and the graph is
interpreted by calling PyTorch's own operators. The layout is that of `torch._export.serde.schema`.
"""

import json
import math
import operator
import re
import zipfile
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from simmer import limits
from simmer.data.normalization import RAW
from simmer.errors import InputError, summarize_error
from simmer.importers.input_spec import ImportResult, InputRequest, infer_input_spec
from simmer.importers.torch_module import lower_module

type Json = dict[str, Any]

_DTYPES = {
    **{1: torch.uint8, 2: torch.int8, 3: torch.int16, 4: torch.int32, 5: torch.int64},
    **{6: torch.float16, 7: torch.float32, 8: torch.float64, 12: torch.bool, 13: torch.bfloat16},
}
_MEMORY_FORMATS = {1: torch.contiguous_format, 2: torch.channels_last, 4: torch.preserve_format}
_SIZE_ARITHMETIC = ("add", "sub", "mul", "floordiv", "truediv", "mod", "neg")
_SIZE_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_SIZE_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{f"_operator.{name}": getattr(operator, name) for name in _SIZE_ARITHMETIC + _SIZE_COMPARISONS},
    **{"torch.sym_max": max, "torch.sym_min": min, "torch.sym_float": float, "math.trunc": math.trunc},
}
_ARCHIVE_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError)
_SCHEMA_ERRORS = (LookupError, ValueError, TypeError, AttributeError, RuntimeError)


def import_pt2(path: Path, request: InputRequest) -> ImportResult:
    try:
        with zipfile.ZipFile(path) as archive:
            size_bytes = sum(entry.file_size for entry in archive.infolist())
            limits.check_limit(
                f"the unpacked size of {path} in bytes", size_bytes, limits.MAX_MODEL_FILE_BYTES
            )
            module = _ProgramInterpreter(*_read_archive(archive))
        sizes = module.input_meta["sizes"]
        dims = [int(size.get("as_int", 0)) for size in sizes]
        example_dims = [int(size.get("as_int") or size["as_expr"]["hint"]["as_int"]) for size in sizes]
        dtype = np.dtype(np.uint8 if _DTYPES[module.input_meta["dtype"]] == torch.uint8 else np.float32)
    except InputError as error:
        raise InputError(f"cannot open {path}: {error}") from None
    except _ARCHIVE_ERRORS + _SCHEMA_ERRORS as error:
        raise InputError(
            f"{path} is corrupt, truncated or not from torch.export.save ({summarize_error(error)})"
        ) from None
    if not (request.size or request.data_size):
        dims[1:] = example_dims[1:]
    input_spec = infer_input_spec("input", dims, dtype, request, prefer_channels_last=False)
    return ImportResult(lower_module(module.eval(), input_spec), RAW if dtype == np.uint8 else None)


def _read_archive(archive: zipfile.ZipFile) -> tuple[Json, dict[str, Tensor]]:
    """Return the JSON graph, and the tensors keyed by their names in the exported module."""
    programs = list(filter(None, map(re.compile(r"(.*)models/([^/]+)\.json").fullmatch, archive.namelist())))
    root, name = programs[0].groups() if len(programs) == 1 else ("", "")
    if f"{root}data/weights/{name}_weights_config.json" not in archive.namelist():
        raise InputError("it must hold one program, saved by torch.export.save of PyTorch 2.9 or later")
    tensors = {}
    for kind in ("weights", "constants"):
        directory = f"{root}data/{kind}/"
        for key, entry in json.loads(archive.read(f"{directory}{name}_{kind}_config.json"))["config"].items():
            if entry["use_pickle"]:
                raise InputError(f"{key!r} is a pickled object; export only plain tensors")
            tensors[key] = _read_tensor(archive.read(directory + entry["path_name"]), entry["tensor_meta"])
    return json.loads(archive.read(programs[0].string))["graph_module"], tensors


def _read_tensor(content: bytes, meta: Json) -> Tensor:
    sizes, strides = ([size["as_int"] for size in meta[key]] for key in ("sizes", "strides"))
    limits.check_limit("the number of values in a tensor", math.prod(sizes), limits.MAX_MODEL_FILE_BYTES // 4)
    flat = torch.frombuffer(bytearray(content or b"\0" * 8), dtype=_DTYPES[meta["dtype"]])
    tensor = flat.as_strided(sizes, strides, meta["storage_offset"]["as_int"])
    return tensor.to(_get_dtype(meta["dtype"])).contiguous()


def _get_dtype(code: int) -> torch.dtype:
    return torch.float32 if _DTYPES[code].is_floating_point else _DTYPES[code]


class _Scope(nn.Module):
    """A placeholder for an exported submodule, so that layers keep their module paths as names."""

    def forward(self, function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        return function(*arguments, **keywords)


class _ProgramInterpreter(nn.Module):
    """A module that runs the stored graph in inference mode, in float32 on the CPU."""

    def __init__(self, program: Json, tensors: dict[str, Tensor]) -> None:
        super().__init__()
        self.buffer_names: list[str] = []
        input_names = []
        for spec in program["signature"]["input_specs"]:
            ((kind, details),) = spec.items()
            if kind == "user_input":
                input_names.append(details["arg"]["as_tensor"]["name"])
            elif kind != "constant_input":
                self.register_buffer(f"stored_{len(self.buffer_names)}", tensors[details[f"{kind}_name"]])
                self.buffer_names.append(details["arg"]["name"])
        if len(input_names) != 1:
            raise InputError(f"expected one input, an image, but the program has {input_names}")
        self.input_name, self.input_meta = input_names[0], program["graph"]["tensor_values"][input_names[0]]
        outputs = program["signature"]["output_specs"]
        self.output_arguments = [
            output["user_output"]["arg"] for output in outputs if "user_output" in output
        ]
        nodes = [node for node in program["graph"]["nodes"] if "_assert" not in node["target"]]
        limits.check_limit("the number of operators", len(nodes), 16 * limits.MAX_LAYER_COUNT)
        self.steps = [(self._create_scope(node), _resolve_function(node["target"]), node) for node in nodes]

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        values = dict(zip(self.buffer_names, self.buffers(), strict=True)) | {self.input_name: images}
        for path, function, node in self.steps:
            operands = {entry["name"]: _resolve_argument(entry["arg"], values) for entry in node["inputs"]}
            if node["target"] in _SIZE_FUNCTIONS:
                result = function(*operands.values())
            else:
                operands |= dict.fromkeys(operands.keys() & {"training", "train"}, False)
                keyword_names = {entry.name for entry in function._schema.arguments if entry.kwarg_only}
                arguments = [
                    operands.get(entry.name, entry.default_value)
                    for entry in function._schema.arguments
                    if not entry.kwarg_only
                ]
                call = partial(self.get_submodule(path), function) if path else function
                result = call(
                    *arguments, **{name: operands[name] for name in operands.keys() & keyword_names}
                )
            results = result if len(node["outputs"]) > 1 else [result]
            for output, value in zip(node["outputs"], results, strict=False):
                _assign_output(output, value, values)
        return tuple(_resolve_argument(result, values) for result in self.output_arguments)

    def _create_scope(self, node: Json) -> str:
        """Create the `_Scope` of the submodule that ran `node`, and return its path or an empty string."""
        innermost = node["metadata"].get("nn_module_stack", ",").rpartition(";")[2]
        path = innermost.split(",")[1]
        if not re.fullmatch(r"\w+(\.\w+)*", path, re.ASCII):
            return ""
        parent: nn.Module = self
        for name in path.split("."):
            if not hasattr(parent, name):
                parent.add_module(name, _Scope())
            parent = getattr(parent, name)
            if not isinstance(parent, _Scope):
                return ""
        return path


def _resolve_function(target: str) -> Any:
    if target in _SIZE_FUNCTIONS:
        return _SIZE_FUNCTIONS[target]
    if name_match := re.fullmatch(r"torch\.ops\.aten\.(\w+)\.(\w+)", target):
        function = getattr(getattr(torch.ops.aten, name_match[1], None), name_match[2], None)
        # Exclude the operators that read or write files.
        if isinstance(function, torch._ops.OpOverload) and "filename" not in str(function._schema):
            return function
    raise InputError(f"it calls {target}, which is not one of PyTorch's tensor operators; export it as ONNX")


def _resolve_argument(argument: Json, values: dict[str, Any]) -> Any:
    ((kind, value),) = argument.items()
    match kind:
        case "as_tensor":
            return values[value["name"]]
        case "as_name":
            return values[value]
        case "as_tensors":
            return [values[tensor["name"]] for tensor in value]
        case "as_sym_int" | "as_sym_float" | "as_sym_bool" | "as_optional_tensor":
            return _resolve_argument(value, values)
        case "as_sym_ints" | "as_sym_floats" | "as_sym_bools" | "as_optional_tensors":
            return [_resolve_argument(item, values) for item in value]
        case "as_float":
            return float(value)  # infinities are strings
        case "as_scalar_type":
            return _get_dtype(value)
        case "as_memory_format":
            return _MEMORY_FORMATS[value]
        case "as_device":
            return torch.device("cpu")
        case "as_none" | "as_layout":
            return None
    return value


def _assign_output(output: Json, result: Any, values: dict[str, Any]) -> None:
    ((kind, target),) = output.items()
    if kind == "as_tensors":
        values.update(zip((tensor["name"] for tensor in target), result, strict=True))
    elif kind != "as_none":
        values[target.get("name") or target["as_name"]] = result
