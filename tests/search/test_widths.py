import pytest

from simmer.budget import Budget, Cost
from simmer.codegen.planner import plan, plan_min_memory
from simmer.cores import CORES
from simmer.int8.placeholder import build_placeholder_int8_graph
from simmer.reduction.pruning.groups import ChannelGroups
from simmer.search import graph_edits
from simmer.search.width_allocator import GreedyWidthAllocator, get_channel_block_size
from simmer.search.widths import Sizer
from support.architectures import FAMILIES, build_vgg

M4 = CORES["cortex-m4"]


def estimate_min_cost(graph, core) -> Cost:
    return plan_min_memory(build_placeholder_int8_graph(graph), core).cost


def get_midpoint(low: int, high: int) -> int:
    return (low + high) // 2


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55"])
@pytest.mark.parametrize("family", FAMILIES)
def test_fit_returns_feasible_multiples_of_block_size(family, target):
    graph, core = graph_edits.replace_padded_shortcuts(FAMILIES[family]()), CORES[target]
    budget = Budget(
        get_midpoint(
            Sizer(graph, core).estimate_min_cost().flash_bytes, estimate_min_cost(graph, core).flash_bytes
        )
    )
    assignment, groups = Sizer(graph, core).fit(budget), ChannelGroups(graph)
    assert (
        plan(
            build_placeholder_int8_graph(groups.truncate_channels(assignment.widths)), core, budget
        ).cost.flash_bytes
        <= budget.flash_bytes
    )
    assert "logits" not in assignment.widths
    for name, width in assignment.widths.items():
        assert width % get_channel_block_size(core) == 0 or width == groups.widths[name]


def test_fit_returns_maximal_widths():
    sizer = Sizer(build_vgg(), M4)
    budget = Budget(
        get_midpoint(sizer.estimate_min_cost().flash_bytes, estimate_min_cost(build_vgg(), M4).flash_bytes)
    )
    widths = sizer.fit(budget).widths
    next_widths = {name: min(width + 4, sizer.allocator.max_widths[name]) for name, width in widths.items()}
    assert sizer.estimate_acceptable_cost(next_widths, budget) is None


def test_fit_prunes_further_to_avoid_the_reference_kernel_unless_its_cycles_are_negligible(monkeypatch):
    sizer, budget = Sizer(FAMILIES["inverted"](), M4), Budget(19_000)

    def list_kernels():
        graph = build_placeholder_int8_graph(sizer.build_graph(sizer.fit(budget).widths))
        return [layer["kernel"] for layer in plan(graph, M4, budget).describe()["layers"]]

    assert "reference" in list_kernels()
    monkeypatch.setattr("simmer.search.widths.NEGLIGIBLE_CYCLES", 0)
    monkeypatch.setattr("simmer.search.widths.MAX_REFERENCE_CYCLE_FRACTION", 0)
    assert "reference" not in list_kernels()


def test_fit_is_unpruned_for_large_budget_and_none_for_tiny_budget():
    assert Sizer(build_vgg(), M4).fit(Budget(1 << 20, 1 << 20)).is_unpruned
    assert Sizer(build_vgg(), M4).fit(Budget(500)) is None
    assert Sizer(build_vgg(), M4, reserve=Cost(1 << 20, 0, 0)).fit(Budget(1 << 20)) is None


def test_cycle_limit_prunes_early_layers_more_than_flash_limit():
    allocator = GreedyWidthAllocator(ChannelGroups(build_vgg(32)), M4)
    constant_bytes, weighted_macs = allocator.estimate_size(allocator.max_widths)

    def widths_at(budget: Budget) -> dict[str, int]:
        steps = (widths for _, widths in allocator.iterate_steps(allocator.min_widths, budget, 1.0))
        return next(widths for widths in steps if max(allocator.compute_usage(widths, budget, 1.0)) > 1)

    for_cycles, for_flash = (
        widths_at(Budget(cycles=int(weighted_macs / 3))),
        widths_at(Budget(int(constant_bytes / 3))),
    )
    assert for_cycles["a2"] < for_flash["a2"]
    assert for_cycles["c1"] > for_flash["c1"]


def test_allocator_counts_match_graph_weights_and_macs():
    graph = FAMILIES["inverted"]()
    groups = ChannelGroups(graph)
    allocator = GreedyWidthAllocator(groups, M4)
    layers = [n for n in groups.truncate_channels(allocator.min_widths).nodes if n.macs]
    constant_bytes = sum(n.operator.weight.size + 12 * n.shape[-1] for n in layers)
    assert allocator.estimate_size(allocator.min_widths) == (
        constant_bytes,
        sum(n.macs + 16 * n.size for n in layers),
    )


@pytest.mark.parametrize("limit", ["flash", "ram", "cycles"])
def test_binding_constraint_is_identified(limit):
    graph = build_vgg(32)
    sizer = Sizer(graph, M4)
    low, high = sizer.estimate_min_cost(), estimate_min_cost(graph, M4)
    budget = {
        "flash": Budget(get_midpoint(low.flash_bytes, high.flash_bytes), 1 << 20, 1 << 30),
        "ram": Budget(1 << 20, get_midpoint(low.ram_bytes, high.ram_bytes), 1 << 30),
        "cycles": Budget(1 << 20, 1 << 20, plan(build_placeholder_int8_graph(graph), M4).cost.cycles // 2),
    }[limit]
    assignment = sizer.fit(budget)
    assert not assignment.is_unpruned
    assert sizer.find_binding_constraint(assignment, budget) == limit
