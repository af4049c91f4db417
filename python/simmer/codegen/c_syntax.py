"""Formats fragments of C source."""

from collections.abc import Mapping, Sequence
from itertools import batched

import numpy as np

from simmer.codegen.kernels.base import View

IGNORE_ROWS = "(void)first_row, (void)end_row;"
"""The first statement of a step function that computes all rows in one call."""
_INDENT = "    "
_VALUES_PER_LINE = 24
_INT32_MIN = str(np.iinfo(np.int32).min)


def format_array(name: str, values: np.ndarray) -> str:
    """Return the definition of a flat constant array of the integer type of `values`, aligned to 4 bytes."""
    lines = batched(map(str, values.ravel().tolist()), _VALUES_PER_LINE, strict=False)
    body = ",\n".join(map(",".join, lines))
    if values.dtype == np.int32:
        body = body.replace(_INT32_MIN, "INT32_MIN")  # C parses the literal as a negated 64-bit number.
    declaration = f"static const {values.dtype.name}_t {name}[{values.size}] __attribute__((aligned(4)))"
    return f"{declaration} = {{\n{body}\n}};\n"


def format_braces(*fields: object) -> str:
    return "{" + ", ".join(map(str, fields)) + "}"


def format_view(view: View | None) -> str:
    """Return the initializer of a `simmer_view`."""
    assert view is not None
    return format_braces(view.offset, view.row_bytes, view.ring_rows)


def format_initializer(fields: Mapping[str, object]) -> str:
    """Return a struct initializer from all `fields` in order: numbers, views, C expressions or mappings.

    The names are comments, because C++ before 2020 has no designated initializers.
    """
    lines = (f"/* {name} */ {_format_value(value)}," for name, value in fields.items())
    return "{\n    " + "\n".join(lines).replace("\n", "\n    ") + "\n}"


def format_constant(c_type: str, name: str, value: str) -> str:
    return f"static const {c_type} {name} = {value};\n\n"


def format_block(header: str, body: Sequence[str]) -> list[str]:
    return [f"{header} {{", *(_INDENT + line for line in body), "}"]


def format_function(symbol: str, body: Sequence[str]) -> str:
    """Return the definition of the function that a step of the firmware calls."""
    lines = "".join(f"{_INDENT}{line}\n" for line in body)
    return f"static void {symbol}(uint8_t *arena, int first_row, int end_row)\n{{\n{lines}}}\n"


def format_guarded(name: str, definition: str) -> str:
    """Return `definition` inside an include guard, so that several layers may emit it into one file."""
    guard = f"{name.upper()}_DEFINED"
    return f"#ifndef {guard}\n#define {guard}\n{definition}\n#endif\n"


def _format_value(value: object) -> str:
    if isinstance(value, View):
        return format_view(value)
    if isinstance(value, Mapping):
        return format_initializer(value)
    return value if isinstance(value, str) else str(int(value))  # type: ignore[call-overload]
