"""Renders the firmware directory: the model's own C, and the runtime files that it needs."""

import zlib
from collections.abc import Iterable
from typing import Any

import jinja2
import numpy as np

from simmer.codegen import runtime_files
from simmer.codegen.emit import camera, detect
from simmer.codegen.emit.arena_layout import Layout, get_layout_file_name
from simmer.codegen.emit.classification import ClassScores, format_string_literal
from simmer.codegen.emit.program import Program
from simmer.codegen.planning.execution_plan import ExecutionPlan
from simmer.graph import Graph
from simmer.graph.model import Model
from simmer.quantize import reference

STATUS_HEADER = "simmer_status.h"
AGENT_HEADER = "simmer_agent.h"

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("simmer.codegen"),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)


def render_firmware(
    model: Model, plan: ExecutionPlan, head: ExecutionPlan | None, name: str, encode: camera.Encoder | None
) -> dict[str, str]:
    """Return the text of each file by file name. `head` is the plan of the layers after the cut."""
    context = _build_context(plan, name)
    detection = detect.build_context(model, name) if model.decoding else None
    constants = context["program"].constants | (detection["constants"] if detection else {})
    context |= {
        "labels": [format_string_literal(label) for label in model.labels],
        "scores": None if detection else ClassScores.from_graph(plan.graph),
        "detection": detection,
        "constants": constants,
        "constants_checksum": _compute_checksum(constants.values()),
        "output_checksum": _compute_checksum(_compute_self_test_outputs(plan.graph)),
    }
    files = {
        f"{name}.h": _render("model.h", context),
        f"{name}.c": _render("model.c", context),
        get_layout_file_name(name): Layout.from_plan(plan).to_json(),
    }
    fingerprint = zlib.crc32(files[f"{name}.c"].encode())
    files[f"{name}_agent.h"] = _render("agent.h", context | {"fingerprint": fingerprint})
    sources = [STATUS_HEADER, AGENT_HEADER, *context["program"].sources]
    sources += detect.SOURCES if detection else ()
    if camera_context := camera.build_context(model, encode):
        files[f"{name}_camera.h"] = _render("camera.h", context | camera_context)
        sources.append(camera.HEADER)
    if head:
        context = _build_context(head, f"{name}_head")
        runtime = runtime_files.amalgamate_sources([STATUS_HEADER, *context["program"].sources], plan.core)
        files[f"{name}_head.h"] = _render("head.h", context | {"runtime": runtime})
    return files | runtime_files.collect_sources(sources, plan.core)


def _build_context(plan: ExecutionPlan, name: str) -> dict[str, Any]:
    return {
        "name": name,
        "NAME": name.upper(),
        "abi_version": runtime_files.get_abi_version(),
        "plan": plan,
        "program": Program.from_plan(plan, f"{name}_net"),
        "input": plan.graph.input,
        "outputs": [plan.graph[output] for output in plan.graph.outputs],
    }


def _compute_self_test_outputs(graph: Graph) -> list[np.ndarray]:
    """Return the reference's outputs for the pseudorandom input that self_test.c.jinja generates."""
    hashed = np.arange(graph.input.size, dtype=np.uint32) * np.uint32(0x9E3779B1)
    noise = ((hashed ^ hashed >> 15) * np.uint32(0x9E3779B1) >> 24).astype(np.uint8)
    tensors = reference.run(graph, noise.view(graph.input.qparams.dtype).reshape(1, *graph.input.shape))
    return [tensors[output] for output in graph.outputs]


def _compute_checksum(arrays: Iterable[np.ndarray]) -> int:
    return zlib.crc32(b"".join(values.tobytes() for values in arrays))


def _render(template: str, context: dict[str, Any]) -> str:
    return _TEMPLATES.get_template(f"{template}.jinja").render(context)
