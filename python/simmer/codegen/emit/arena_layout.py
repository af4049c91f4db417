"""NAME_layout.json: the arena offsets of a firmware's tensors, for the tools that run and trace it."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from simmer.codegen.planning.execution_plan import Call, ExecutionPlan, PlacedKernel
from simmer.errors import InputError


@dataclass(frozen=True)
class ArenaTensor:
    name: str
    offset: int
    size: int
    shape: tuple[int, ...]
    dtype: str


class TensorSlice(NamedTuple):
    """The arena range that contains the next bytes of a tensor, directly after the step that writes them."""

    tensor: str
    offset: int
    size: int


@dataclass(frozen=True)
class Layout:
    arena_bytes: int
    input: ArenaTensor
    outputs: list[ArenaTensor]
    steps: list[list[TensorSlice]]
    """The slices that each index of `NAME_step` writes."""
    fused: dict[str, list[str]]
    """The names of the other nodes that each tensor's layer computes."""

    @classmethod
    def from_plan(cls, plan: ExecutionPlan) -> Layout:
        nodes = [plan.graph.input, *(plan.graph[name] for name in plan.graph.outputs)]
        input_tensor, *outputs = (
            ArenaTensor(node.name, offset, node.size, node.shape, node.qparams.dtype)
            for node, offset in zip(nodes, (plan.arena.input_offset, *plan.output_offsets), strict=True)
        )
        steps = [list(_iterate_slices(call)) for call in plan.calls]
        fused = {option.kernel.layer.output.name: option.kernel.layer.fused_names for option in plan.options}
        return cls(plan.arena_bytes, input_tensor, outputs, steps, fused)

    def to_json(self) -> str:
        return json.dumps(asdict(self)) + "\n"


def get_layout_file_name(name: str) -> str:
    return f"{name}_layout.json"


def read_layout(directory: Path, name: str) -> Layout:
    path = Path(directory) / get_layout_file_name(name)
    try:
        return TypeAdapter(Layout).validate_json(path.read_bytes())
    except OSError, ValidationError:
        raise InputError(f"{path} is missing or corrupt; generate the directory again") from None


def _iterate_slices(call: Call) -> Iterator[TensorSlice]:
    if isinstance(call.action, PlacedKernel):
        view, row = call.action.placement.output, call.rows.start
        while row < call.rows.stop:
            slot = row % view.ring_rows
            row_count = min(call.rows.stop - row, view.ring_rows - slot)
            name = call.action.kernel.layer.output.name
            yield TensorSlice(name, view.offset + slot * view.row_bytes, row_count * view.row_bytes)
            row += row_count
