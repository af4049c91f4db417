"""`simmer inspect`: a network's layers and cut costs, and a dataset's classes and splits."""

from collections.abc import Iterator
from dataclasses import asdict
from itertools import accumulate

import numpy as np

from simmer.budget import Budget
from simmer.codegen.planner import plan, plan_min_memory
from simmer.codegen.planning.execution_plan import ExecutionPlan
from simmer.commands import inputs
from simmer.cores import Core
from simmer.data.dataset import Dataset
from simmer.data.duplicates import count_duplicates
from simmer.errors import InputError
from simmer.graph import Graph, Node
from simmer.graph.cuts import find_legal_cuts
from simmer.graph.model import Model
from simmer.graph.operators import Foreign
from simmer.int8.placeholder import build_placeholder_int8_graph
from simmer.log import logger, track_progress
from simmer.model_loader import load_source
from simmer.options import InspectOptions, Options
from simmer.report.schema import InspectedCosts, InspectedCut, InspectedLayer, InspectedSplit, InspectResult
from simmer.tasks.base import Task

MAX_PLANNED_LAYER_COUNT = 1200
"""Cuts are planned separately until their pre-models total this many convolution and linear layers.
Deeper cuts are estimated from one plan, which keeps the time linear in the network's depth."""


def run_inspect(command: InspectOptions) -> InspectResult:
    options, result = Options.from_command(command), InspectResult()
    size, channels = None, None
    if command.model is not None:
        inputs.require_importer(command.model)
    if command.data is not None:
        task, data = inputs.load_dataset(command.data, options)
        result.task, result.classes, result.splits = (
            task.name,
            list(data.classes),
            _describe_splits(task, data),
        )
        try:
            task.check_training_labels(data)
        except InputError as error:  # The data may still serve `verify`, so its description is returned.
            logger.warning(str(error))
        options = inputs.adopt_normalization(options, data, command.model)
        size, channels = data.size, data.channels
    if command.model is not None:
        model = load_source(command.model, options, size, channels, keep_softmax=True)
        result.merge(_describe_model(model, options.core))
    return result


def _describe_splits(task: Task, data: Dataset) -> dict[str, InspectedSplit]:
    is_drawn = {"validation": task.is_validation_drawn(data), "test": data.unsplit is not None}
    splits = {}
    for name, duplicate_count in count_duplicates(data).items():
        split = getattr(data, name)
        counts = np.bincount(np.asarray(task.list_class_indices(split), int), minlength=len(data.classes))
        splits[name] = InspectedSplit(
            images=len(split),
            boxes=task.count_boxes(split),
            duplicates=duplicate_count,
            origin="drawn" if is_drawn.get(name) else "given",
            class_counts=dict(zip(data.classes, counts.tolist(), strict=True)),
        )
    return splits


def _describe_model(model: Model, core: Core) -> InspectResult:
    graph = model.graph
    host_only_names = [node.name for node in graph.nodes if isinstance(node.operator, Foreign)]
    plans = None if host_only_names else _plan_graph(graph, core)
    layers = [
        InspectedLayer(
            name=node.name,
            operator=node.operator.kind,
            shape=list(node.shape),
            parameters=_count_parameters(node),
            macs=node.macs,
        )
        for node in graph.nodes[1:]
    ]
    result = InspectResult(
        target=core.name,
        quantized=graph.is_quantized,
        input=list(graph.input.shape),
        labels=list(model.labels),
        parameters=sum(layer.parameters for layer in layers),
        macs=graph.macs,
        not_on_device=host_only_names,
        layers=layers,
        cuts=list(_describe_cuts(graph, core, plans)),
    )
    if plans:
        result.merge(InspectedCosts(**_get_costs(*plans)))
    return result


def _describe_cuts(
    graph: Graph, core: Core, plans: tuple[ExecutionPlan, ExecutionPlan] | None
) -> Iterator[InspectedCut]:
    """Yield each legal cut's costs. `plans` are those of `graph`, if the device has all its operators."""
    cuts, estimates = find_legal_cuts(graph), None
    rows = zip(cuts.items(), accumulate(cuts), strict=True)
    for (index, name), layer_count in track_progress(rows, "Costing the cuts", len(cuts)):
        if is_estimated := layer_count > MAX_PLANNED_LAYER_COUNT:
            if estimates is None:
                estimates = _estimate_costs(
                    graph, *plans or _plan_graph(graph.extract_prefix(cuts[max(cuts)]), core)
                )
            costs = estimates[name]
        else:
            costs = _get_costs(*_plan_graph(graph.extract_prefix(name), core))
        yield InspectedCut(
            cut=index, layer=name, shape=list(graph[name].shape), estimated=is_estimated, **costs
        )


def _count_parameters(node: Node) -> int:
    return sum(array.size for name, array in node.operator.get_arrays().items() if name in ("weight", "bias"))


def _plan_graph(graph: Graph, core: Core) -> tuple[ExecutionPlan, ExecutionPlan]:
    """Return the plan with no budget, and the plan with the minimum RAM."""
    if not graph.is_quantized:
        graph = build_placeholder_int8_graph(graph)
    return plan(graph, core, Budget()), plan_min_memory(graph, core)


def _get_costs(default: ExecutionPlan, min_ram: ExecutionPlan) -> dict[str, int]:
    return {"macs": default.graph.macs, **asdict(default.cost), "least_ram_bytes": min_ram.cost.ram_bytes}


def _estimate_costs(
    graph: Graph, default: ExecutionPlan, min_ram: ExecutionPlan
) -> dict[str, dict[str, int]]:
    """Return the costs up to each node of `graph`, by truncating the plans of a longer part of it."""
    # The totals, less each layer's own figures, are the shared code and the overhead, which every cut keeps.
    macs, arena_bytes, min_arena_bytes = 0, 0, 0
    flash_bytes = default.cost.flash_bytes - sum(choice.flash_bytes for choice in default.options)
    cycles = default.cost.cycles - sum(choice.cycles for choice in default.options)
    costs = {}
    for choice, min_ram_choice in zip(default.options, min_ram.options, strict=True):
        macs += choice.kernel.layer.node.macs
        flash_bytes += choice.flash_bytes
        cycles += choice.cycles
        arena_bytes = max(arena_bytes, choice.arena_bytes)
        min_arena_bytes = min(arena_bytes, max(min_arena_bytes, min_ram_choice.arena_bytes))
        costs[choice.kernel.layer.output.name] = {
            "macs": macs,
            "flash_bytes": flash_bytes,
            "ram_bytes": arena_bytes + default.stack_bytes,
            "cycles": cycles,
            "least_ram_bytes": min_arena_bytes + default.stack_bytes,
        }
    # A node with no kernel of its own, such as a reshape, has the costs of the node before it.
    latest = next(iter(costs.values()))
    return {node.name: (latest := costs.get(node.name, latest)) for node in graph.nodes}
