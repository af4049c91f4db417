"""The C text of a plan: its constants, a function for each layer, and the call table."""

import re
from dataclasses import dataclass

import numpy as np

from simmer.codegen import c_syntax
from simmer.codegen.planning.allocator import CompactionMove
from simmer.codegen.planning.execution_plan import ExecutionPlan, PlacedKernel


@dataclass(frozen=True)
class Program:
    """C `text` that defines `{prefix}_layers` and `{prefix}_calls`, and needs the runtime files `sources`.

    Every name that it defines starts with `prefix`.
    """

    prefix: str
    text: str
    constants: dict[str, np.ndarray]
    sources: list[str]

    @classmethod
    def from_plan(cls, plan: ExecutionPlan, prefix: str) -> Program:
        unique_actions = dict.fromkeys(call.action for call in plan.calls)
        actions = {action: index for index, action in enumerate(unique_actions)}
        constants: dict[str, np.ndarray] = {}
        parts, sources = [], []
        for action, index in actions.items():
            symbol = f"{prefix}_{index}"
            if isinstance(action, CompactionMove):
                move = f"simmer_move(arena, {action.source}, {action.target}, {action.size});"
                parts.append(c_syntax.format_function(symbol, [c_syntax.IGNORE_ROWS, move]))
                sources += ["simmer_move.h", "simmer_move.c"]
                continue
            arrays = {f"{symbol}_{key}": values for key, values in action.kernel.build_constants().items()}
            definitions = "".join(c_syntax.format_array(name, values) for name, values in arrays.items())
            parts.append(_format_heading(action) + definitions + action.kernel.emit(symbol, action.placement))
            constants |= arrays
            sources += action.kernel.sources
        calls = np.array([(actions[action], rows.start, rows.stop) for action, rows in plan.calls], np.uint16)
        constants[f"{prefix}_calls"] = calls
        functions = "".join(f"    {prefix}_{index},\n" for index in actions.values())
        parts.append(f"static void (*const {prefix}_layers[])(uint8_t *, int, int) = {{\n{functions}}};\n")
        call_table = c_syntax.format_array(f"{prefix}_calls", calls)
        parts.append(f"/* Layer, first row and end row of each step. */\n{call_table}")
        return cls(prefix, "\n".join(parts), constants, list(dict.fromkeys(sources)))


def _format_heading(placed: PlacedKernel) -> str:
    layer = placed.kernel.layer
    # A layer's name comes from the user's model, and must not be able to end the comment.
    name = re.sub(r"[^\w. -]+", ".", layer.output.name, flags=re.ASCII)[-48:]
    shape = " x ".join(map(str, layer.output.shape))
    return f"/* {name}: {layer.node.operator.kind} to {shape} ({placed.kernel.name}) */\n"
