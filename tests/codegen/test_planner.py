import re
from dataclasses import replace
from itertools import pairwise, product

import numpy as np
import pytest

from simmer.budget import Budget, Cost
from simmer.codegen.kernels.base import get_row_count
from simmer.codegen.passes.fusion import fuse_layers
from simmer.codegen.planner import list_alternatives, plan, plan_min_memory
from simmer.codegen.planning.allocator import CompactionMove
from simmer.codegen.planning.knapsack import solve_knapsack
from simmer.cores import CORES
from simmer.errors import BudgetError, InputError
from simmer.graph import GraphBuilder
from simmer.graph import operators as ops
from simmer.graph.operators import RELU, RELU6
from support.graphs import RandomNetwork, build_random_network
from support.random_dags import build_random_dag

M4 = CORES["cortex-m4"]
FREE = -1


class ArenaSimulator:
    """Executes a plan symbolically: each arena byte stores the identifier of the tensor element in it."""

    def __init__(self, result):
        self.plan, self.storage = result, fuse_layers(result.graph).storage
        sizes = [node.size for node in result.graph.nodes]
        self.first_ids = dict(
            zip((node.name for node in result.graph.nodes), np.cumsum([0, *sizes]), strict=False)
        )
        self.arena = np.full(result.arena_bytes, FREE)
        self.get_bytes(result.arena.input_offset, result.graph.input.size)[:] = self.get_ids(
            result.graph.input
        )

    def get_bytes(self, offset, size):
        assert 0 <= offset <= offset + size <= len(self.arena)
        return self.arena[offset : offset + size]

    def get_ids(self, node):
        return self.first_ids[self.storage[node.name]] + np.arange(node.size)

    def get_rows(self, node, view, rows):
        values = self.get_ids(node).reshape(get_row_count(node), -1)
        return [
            (self.get_bytes(view.offset + y % view.ring_rows * view.row_bytes, view.row_bytes), values[y])
            for y in rows
        ]

    def check_inputs(self, kernel, placement, stripe):
        for index, (node, view) in enumerate(zip(kernel.layer.inputs, placement.inputs, strict=True)):
            stride, first, extent = kernel.contract.receptive_fields[index]
            input_rows = range(
                max(0, stripe[0] * stride + first),
                min(get_row_count(node), stripe[-1] * stride + first + extent),
            )
            if view and not (
                kernel.contract.in_place and view.offset == placement.output.offset and self.is_written
            ):
                assert all(
                    (actual == expected).all() for actual, expected in self.get_rows(node, view, input_rows)
                ), node.name

    def run(self):
        for action, rows in self.plan.calls:
            if isinstance(action, CompactionMove):
                self.get_bytes(action.target, action.size)[:] = self.get_bytes(
                    action.source, action.size
                ).copy()
                continue
            kernel, placement = action.kernel, action.placement
            stripe_height = kernel.contract.stripe_height
            assert rows.start % stripe_height == 0
            for start in range(rows.start, rows.stop, stripe_height):
                stripe = range(start, min(start + stripe_height, rows.stop))
                self.is_written = False
                self.check_inputs(kernel, placement, stripe)
                for actual, expected in self.get_rows(kernel.layer.output, placement.output, stripe):
                    actual[:] = expected
                self.get_bytes(placement.scratch_offset, kernel.scratch_bytes)[:] = FREE
                self.is_written = True
                self.check_inputs(kernel, placement, stripe)
        for name, offset in zip(self.plan.graph.outputs, self.plan.output_offsets, strict=True):
            node = self.plan.graph[name]
            np.testing.assert_array_equal(self.get_bytes(offset, node.size), self.get_ids(node))


def build_residual_network():
    net = RandomNetwork((32, 32, 3), pixels=True)
    start = net.conv(16, clamp=RELU)
    net.conv(16, clamp=RELU)
    net.add(start, net.conv(16), RELU)
    net.conv(16, stride=2)
    return net.finish(net.linear(10, net.mean()))


def build_inverted_bottleneck():
    net = RandomNetwork((24, 24, 8))
    net.conv(48, 1, clamp=RELU6)
    net.depthwise(clamp=RELU6)
    return net.finish(net.add("input", net.conv(8, 1)))


@pytest.mark.parametrize("seed", range(24))
def test_plan_never_overwrites_live_data(seed):
    graph = build_random_dag(seed) if seed % 3 else build_random_network(seed, (29, 9, 3))
    core = CORES[("cortex-m4", "cortex-m55", "cortex-m3", "cortex-a53")[seed % 4]]
    smallest, fastest = plan_min_memory(graph, core), plan(graph, core, Budget(10**9, 10**9))
    ArenaSimulator(smallest).run()
    for ram in np.geomspace(smallest.cost.ram_bytes + 1, fastest.cost.ram_bytes + 1, 4).astype(int).tolist():
        result = plan(graph, core, Budget(ram_bytes=ram))
        assert result.cost.ram_bytes <= ram
        ArenaSimulator(result).run()


def test_simulator_detects_too_small_aliasing_offset():
    net = RandomNetwork((16, 16, 8))
    result = plan_min_memory(net.finish(net.conv(8)), M4)
    (step,) = result.arena.steps
    step.offsets[step.stages[0].layer.output] = result.arena.input_offset
    with pytest.raises(AssertionError):
        ArenaSimulator(result).run()


def test_residual_block_needs_about_one_feature_map():
    assert plan_min_memory(build_residual_network(), M4).arena_bytes < 1.3 * 32 * 32 * 16


def test_inverted_bottleneck_never_stores_full_expansion():
    assert plan_min_memory(build_inverted_bottleneck(), M4).arena_bytes < 0.5 * 24 * 24 * 48


def test_layer_sequence_needs_one_feature_map_and_few_rows():
    net = RandomNetwork((25, 5, 64))
    for _ in range(12):
        net.depthwise()
    result = plan_min_memory(net.finish(), M4)
    assert result.arena_bytes <= 25 * 5 * 64 + 3 * 5 * 64
    ArenaSimulator(result).run()


@pytest.mark.parametrize("build", [build_residual_network, build_inverted_bottleneck])
def test_more_memory_never_increases_cycles(build):
    graph = build()
    smallest, fastest = plan_min_memory(graph, M4).cost, plan(graph, M4, Budget(10**9, 10**9)).cost
    assert fastest.cycles < smallest.cycles
    for field in ("flash_bytes", "ram_bytes"):
        limits = np.linspace(getattr(smallest, field), getattr(fastest, field), 6).astype(int).tolist()
        budgets = [replace(Budget(10**9, 10**9), **{field: limit}) for limit in limits]
        costs = [plan(graph, M4, budget).cost for budget in budgets]
        assert all(budget.allows(cost) for budget, cost in zip(budgets, costs, strict=True))
        assert all(later.cycles <= 1.01 * earlier.cycles for earlier, later in pairwise(costs))


@pytest.mark.parametrize("seed", range(6))
def test_plan_cost_is_feasible_budget(seed):
    graph = build_random_dag(seed)
    for cost in (plan(graph, M4).cost, plan_min_memory(graph, M4).cost):
        assert plan(graph, M4, Budget(cost.flash_bytes, cost.ram_bytes)).cost.cycles <= 1.02 * cost.cycles


@pytest.mark.parametrize(
    ("field", "unit"), [("ram_bytes", "bytes of RAM"), ("flash_bytes", "bytes of flash")]
)
def test_budget_error_names_minimum_feasible_limit(field, unit):
    graph = build_residual_network()
    with pytest.raises(BudgetError) as error:
        plan(graph, M4, Budget(**{field: 1000}))
    required = int(re.search(rf"needs ([\d,]+) {unit}", str(error.value))[1].replace(",", ""))
    assert getattr(plan(graph, M4, Budget(**{field: required})).cost, field) <= required
    with pytest.raises(BudgetError):
        plan(graph, M4, Budget(**{field: required - 1}))


def test_cycle_limit_uses_more_memory_or_raises():
    graph = build_residual_network()
    fastest = plan(graph, M4, Budget(10**9, 10**9)).cost.cycles
    assert plan(graph, M4, Budget(cycles=fastest)).cost.cycles <= fastest
    with pytest.raises(BudgetError, match="too slow"):
        plan(graph, M4, Budget(cycles=fastest // 2))


def test_extra_cost_is_added_to_plan_cost():
    graph = build_residual_network()
    baseline, extended = plan_min_memory(graph, M4).cost, plan_min_memory(graph, M4, Cost(1000, 200, 30)).cost
    assert extended == Cost(baseline.flash_bytes + 1000, baseline.ram_bytes + 200, baseline.cycles + 30)


def test_alternatives_and_description_match_plan():
    result = plan_min_memory(build_residual_network(), M4)
    alternatives = {row["label"]: row for row in list_alternatives(result)}
    assert (
        min(row["cycles"] for row in alternatives.values())
        < alternatives["this plan"]["cycles"]
        == result.cost.cycles
    )
    description = result.describe()
    assert sum(layer["macs"] for layer in description["layers"]) == result.graph.macs
    assert {block["kind"] for step in description["arena"] for block in step} >= {"tensor", "ring"}


def test_fusion_merges_requantize_padding_activation_and_pool():
    net = RandomNetwork((8, 8, 3), pixels=True)
    net.pad(((1, 1), (1, 1), (0, 0)), per_channel=True)
    net.conv(4, padding="valid")
    net.layer(ops.Activation("clamp", clamp=RELU))
    net.max_pool()
    (layer,) = fuse_layers(net.finish(net.flatten())).layers
    assert layer.inputs[0].qparams.dtype == "uint8"
    assert (layer.node.operator.padding, layer.node.operator.clamp) == (((1, 1), (1, 1)), RELU)
    assert layer.pad_values.shape == (3,) and layer.output.shape == (4, 4, 4)


@pytest.mark.parametrize("name", ["cortex-m0plus", "cortex-a7", "cortex-a53"])
def test_fixed_flash_depends_on_capabilities_and_not_on_core_name(name):
    problem = plan_min_memory(build_inverted_bottleneck(), CORES[name]).problem
    renamed = replace(problem, core=replace(problem.core, name="cortex-new"))
    other_pointers = replace(
        problem, core=replace(problem.core, pointer_bytes=12 - problem.core.pointer_bytes)
    )
    assert problem.fixed_flash_bytes == renamed.fixed_flash_bytes != other_pointers.fixed_flash_bytes


def test_plan_rejects_float_graph():
    builder = GraphBuilder()
    graph = builder.finish(builder.add("soft", ops.Softmax(), builder.add("input", ops.Input((4,)))))
    with pytest.raises(InputError, match="floating point"):
        plan(graph, M4)


@pytest.mark.parametrize("seed", range(5))
def test_knapsack_matches_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    groups = [list(map(tuple, rng.integers(1, 60, (size, 2)).tolist())) for size in (3, 1, 4, 2, 4, 3)]
    totals = np.array([np.sum(items, axis=0) for items in product(*groups)])
    assert solve_knapsack(groups, totals[:, 0].min() - 1) is None
    for limit in np.unique(totals[:, 0])[::9].tolist():
        flash, cycles = np.sum(
            [group[i] for group, i in zip(groups, solve_knapsack(groups, limit), strict=True)], axis=0
        )
        assert flash <= limit and cycles == totals[totals[:, 0] <= limit, 1].min()
