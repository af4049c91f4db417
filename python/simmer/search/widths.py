"""The search for the largest layer widths that fit a budget, by the planner's costs."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

from simmer.budget import Budget, Cost
from simmer.codegen.kernels.conv.reference import ReferenceKernel
from simmer.codegen.pipeline import NO_COST
from simmer.codegen.planner import plan_min_memory, try_plan
from simmer.codegen.planning.execution_plan import ExecutionPlan
from simmer.cores import Core
from simmer.graph import Graph
from simmer.int8.placeholder import build_placeholder_int8_graph
from simmer.reduction.pruning.groups import ChannelGroups
from simmer.search.costs import apply_margin
from simmer.search.width_allocator import GreedyWidthAllocator, HeadCostModel, Widths

MAX_CONSECUTIVE_REJECTIONS = 6
"""The search stops when this many consecutive groups cannot be widened."""
MAX_SLOWDOWN = 2.0
"""Widths are rejected if the memory limits multiply their cycles by more than this factor."""
MAX_REFERENCE_CYCLE_FRACTION, NEGLIGIBLE_CYCLES = 0.05, 1_000_000
"""Widths are rejected if the memory limits move more cycles than both of these to the reference kernel."""
TYPICAL_WIDTH = 48


@dataclass(frozen=True)
class WidthAssignment:
    widths: Widths
    cost: Cost
    is_unpruned: bool


class Sizer:
    """Searches the widths of `graph` on `core`. Without a `head`, the graph's outputs are not pruned.

    `reserve` is the cost of the firmware's other code.
    """

    def __init__(
        self, graph: Graph, core: Core, reserve: Cost = NO_COST, head: HeadCostModel | None = None
    ) -> None:
        self.groups = ChannelGroups(graph)
        self.allocator = GreedyWidthAllocator(self.groups, core, head)
        self._core, self._reserve, self._head = core, reserve, head

    def build_graph(self, widths: Mapping[str, int]) -> Graph:
        """Return a graph with `widths` and the head, for cost estimation."""
        graph = self.groups.truncate_channels(widths)
        return self._head.attach(graph) if self._head else graph

    def estimate_cost(self, widths: Mapping[str, int], budget: Budget) -> Cost | None:
        plan = self._plan(widths, budget)
        return plan.cost if plan else None

    def estimate_min_cost(self) -> Cost:
        return plan_min_memory(
            self._build_int8_graph(self.allocator.min_widths), self._core, self._reserve
        ).cost

    def estimate_cycles_per_mac(self) -> float:
        """Return the modeled cycles per weighted MAC, for this core and this graph's layer types."""
        widths = {name: min(width, TYPICAL_WIDTH) for name, width in self.allocator.max_widths.items()}
        cost = self.estimate_cost(widths, Budget())
        assert cost is not None
        return cost.cycles / self.allocator.estimate_size(widths)[1]

    def fit(self, budget: Budget) -> WidthAssignment | None:
        """Return the largest widths that fit `budget`, or None if the minimum widths do not fit.

        All groups are widened until a step is rejected. That step's group is then frozen while the others
        continue, so a stage that is limited by RAM does not stop one that needs only flash.
        """
        widths = self.allocator.min_widths
        cost = self.estimate_cost(widths, budget)
        if cost is None:
            return None
        cycles_per_mac = self.estimate_cycles_per_mac() if budget.cycles else 1.0
        budget, rejection_count = apply_margin(budget), 0
        frozen: set[str] = set()
        while rejection_count < MAX_CONSECUTIVE_REJECTIONS:
            steps = self.allocator.iterate_steps(widths, budget, cycles_per_mac, frozen)
            accepted, rejected_group = _find_last_feasible_step(
                steps,
                lambda widths: self.estimate_acceptable_cost(widths, budget),
                stride=1 if frozen else 64,
            )
            widths, cost = accepted or (widths, cost)
            if rejected_group is None:
                break
            frozen.add(rejected_group)
            rejection_count = 1 if accepted else rejection_count + 1
        return WidthAssignment(widths, cost, widths == self.allocator.max_widths)

    def find_binding_constraint(self, assignment: WidthAssignment, budget: Budget) -> str:
        """Return the binding constraint of `budget`: the limit that the next larger widths would exceed.

        Usage alone does not identify it, because the planner spends spare memory on speed.
        """
        next_widths = {
            name: min(self.allocator.get_next_width(width), self.allocator.max_widths[name])
            for name, width in assignment.widths.items()
        }
        limits = {
            "flash": Budget(flash_bytes=budget.flash_bytes),
            "ram": Budget(ram_bytes=budget.ram_bytes),
            "cycles": Budget(cycles=budget.cycles),
        }
        usage = budget.compute_usage(assignment.cost)
        exceeded = [
            name
            for name in usage
            if self.estimate_acceptable_cost(next_widths, apply_margin(limits[name])) is None
        ]
        return max(exceeded or usage, key=usage.__getitem__)

    def estimate_acceptable_cost(self, widths: Mapping[str, int], budget: Budget) -> Cost | None:
        """Return the cost within `budget`. Without a cycle limit, return None for a needlessly slow plan."""
        plan = self._plan(widths, budget)
        if plan is None or budget.cycles:
            return plan.cost if plan else None
        unconstrained, cycles = self._plan(widths, Budget()), plan.cost.cycles
        if unconstrained is None or cycles > MAX_SLOWDOWN * unconstrained.cost.cycles:
            return None
        moved_cycles = _count_reference_cycles(plan) - _count_reference_cycles(unconstrained)
        max_moved_cycles = max(MAX_REFERENCE_CYCLE_FRACTION * cycles, NEGLIGIBLE_CYCLES)
        return plan.cost if moved_cycles <= max_moved_cycles else None

    def _plan(self, widths: Mapping[str, int], budget: Budget) -> ExecutionPlan | None:
        return try_plan(self._build_int8_graph(widths), self._core, budget, self._reserve)

    def _build_int8_graph(self, widths: Mapping[str, int]) -> Graph:
        """Return a placeholder graph, in which the pre-model's outputs are not fused into the head."""
        return build_placeholder_int8_graph(self.build_graph(widths), self.groups.graph.outputs)


def _count_reference_cycles(plan: ExecutionPlan) -> int:
    return sum(option.cycles for option in plan.options if isinstance(option.kernel, ReferenceKernel))


def _find_last_feasible_step(
    steps: Iterator[tuple[str, Widths]], estimate: Callable[[Widths], Cost | None], stride: int
) -> tuple[tuple[Widths, Cost] | None, str | None]:
    """Return the last step that fits and the group of the next one, by exponential and then binary search."""
    visited: list[tuple[str, Widths]] = []
    accepted, feasible_index, infeasible_index = None, -1, None
    while infeasible_index is None or infeasible_index - feasible_index > 1:
        if infeasible_index is None:
            visited += islice(steps, stride)
            probe, stride = len(visited) - 1, 2 * stride
            if probe == feasible_index:
                return accepted, None
        else:
            probe = (feasible_index + infeasible_index) // 2
        if cost := estimate(visited[probe][1]):
            accepted, feasible_index = (visited[probe][1], cost), probe
        else:
            infeasible_index = probe
    return accepted, visited[infeasible_index][0]
