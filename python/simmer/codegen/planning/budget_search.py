"""Repeats kernel selection and arena allocation to find the fastest plan within a budget."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from simmer.budget import Budget, Cost
from simmer.codegen.planning.allocator import Arena
from simmer.codegen.planning.execution_plan import ExecutionPlan
from simmer.codegen.planning.problem import SchedulingProblem
from simmer.codegen.planning.selection import MAX_FLASH_WEIGHT, MIN_FLASH_WEIGHT, KernelSelector, Selection
from simmer.codegen.rounding import ALIGNMENT
from simmer.errors import BudgetError

UNLIMITED_BYTES = 1 << 40
FLASH_ELASTICITY, RAM_ELASTICITY = 0.5, 0.2
"""Without --flash or --ram, 1% more of that memory must save at least this percentage of cycles."""
APPLICATION_FLASH_BYTES, APPLICATION_RAM_BYTES = 64 << 10, 8 << 10
"""The percentages include an application of this size, so a small network is not slowed to save few bytes."""
ARENA_SHRINK_FACTOR = 0.75
"""Without --ram, each arena size that is tried is this fraction of the previous one."""

_HINT = "Raise the budget, or make the network smaller with `simmer reduce`"


@dataclass(frozen=True)
class BudgetSearch:
    problem: SchedulingProblem
    selector: KernelSelector
    allocate: Callable[[SchedulingProblem, Selection, int], Arena]

    @cached_property
    def min_arena_bytes(self) -> int:
        return self.selector.compute_min_arena_bytes()

    @cached_property
    def _default_flash_weight(self) -> float:
        return FLASH_ELASTICITY * self.selector.compute_cycles_per_flash_byte(APPLICATION_FLASH_BYTES)

    def find_plan(self, budget: Budget) -> ExecutionPlan | None:
        plan = self._plan_within_memory(budget.flash_bytes, budget.ram_bytes)
        if plan and not budget.allows(plan.cost):
            plan = self._plan_fastest(budget)
        return plan if plan and budget.allows(plan.cost) else None

    def require_plan(self, budget: Budget) -> ExecutionPlan:
        if plan := self.find_plan(budget):
            return plan
        raise BudgetError(f"{self._explain_failure(budget)}. {_HINT}")

    def plan_for_weight(self, arena_bytes: int, flash_weight: float = MAX_FLASH_WEIGHT) -> ExecutionPlan:
        """Minimize cycles + `flash_weight` * flash bytes. `arena_bytes` is at least `min_arena_bytes`."""
        selection = self.selector.select_for_weight(arena_bytes, flash_weight)
        assert selection is not None
        return self._build_plan(selection, arena_bytes)

    def compute_alternative_costs(self, plan: ExecutionPlan) -> dict[str, Cost]:
        flash_bytes, ram_bytes = plan.cost.flash_bytes, plan.cost.ram_bytes
        costs = {
            "this plan": plan.cost,
            "minimum flash": self.plan_for_weight(plan.arena_bytes).cost,
            "minimum RAM": self.plan_for_weight(self.min_arena_bytes, self._default_flash_weight).cost,
        }
        relaxed_budgets = {
            "10% more flash": Budget(flash_bytes * 11 // 10, ram_bytes),
            "50% more flash": Budget(flash_bytes * 3 // 2, ram_bytes),
            "25% more RAM": Budget(flash_bytes, ram_bytes * 5 // 4),
            "twice the RAM": Budget(flash_bytes, ram_bytes * 2),
            "fastest": Budget(UNLIMITED_BYTES, UNLIMITED_BYTES),
        }
        for label, budget in relaxed_budgets.items():
            if (alternative := self.find_plan(budget)) and alternative.cost.cycles < plan.cost.cycles:
                costs[label] = alternative.cost
        return costs

    def _explain_failure(self, budget: Budget) -> str:
        min_ram_bytes = self.min_arena_bytes + self.problem.stack_bytes
        arena_bytes = max(self.min_arena_bytes, self._get_max_arena_bytes(budget.ram_bytes))
        smallest = self.plan_for_weight(arena_bytes).cost
        shortages = []
        if budget.ram_bytes is not None and min_ram_bytes > budget.ram_bytes:
            shortages.append(f"{min_ram_bytes:,} bytes of RAM (--ram is {budget.ram_bytes:,})")
        if budget.flash_bytes is not None and smallest.flash_bytes > budget.flash_bytes:
            shortages.append(f"{smallest.flash_bytes:,} bytes of flash (--flash is {budget.flash_bytes:,})")
        core_name = self.problem.core.name
        if shortages:
            return f"the network does not fit {core_name}: the smallest plan needs {' and '.join(shortages)}"
        feasible = plan.cost if (plan := self._plan_fastest(budget)) else smallest
        fastest = self.plan_for_weight(UNLIMITED_BYTES, MIN_FLASH_WEIGHT).cost
        return (
            f"the network is too slow on {core_name}: the fastest plan that fits takes {feasible.cycles:,} "
            f"modeled cycles (the limit is {budget.cycles:,}), and the fastest of all {fastest.cycles:,}, "
            f"with {fastest.flash_bytes:,} bytes of flash and {fastest.ram_bytes:,} of RAM"
        )

    def _get_max_arena_bytes(self, ram_bytes: int | None) -> int:
        return ((ram_bytes or UNLIMITED_BYTES) - self.problem.stack_bytes) // ALIGNMENT * ALIGNMENT

    def _plan_fastest(self, budget: Budget) -> ExecutionPlan | None:
        """Use any amount of a memory that `budget` does not limit."""
        flash_bytes, ram_bytes = budget.flash_bytes or UNLIMITED_BYTES, budget.ram_bytes or UNLIMITED_BYTES
        return self._plan_within_memory(flash_bytes, ram_bytes)

    def _plan_within_memory(self, flash_bytes: int | None, ram_bytes: int | None) -> ExecutionPlan | None:
        kernel_bytes = None if flash_bytes is None else flash_bytes - self.problem.fixed_flash_bytes
        arena_bytes = self._get_max_arena_bytes(ram_bytes)
        selection = self._select(arena_bytes, kernel_bytes) if ram_bytes else self._select_arena(kernel_bytes)
        if selection is None:
            return None
        max_bytes = arena_bytes if ram_bytes else selection.arena_bytes
        plan = self._build_plan(selection, max_bytes)
        # The flash of compaction moves is known only after allocation, so subtract any excess and retry.
        while flash_bytes is not None and (excess_bytes := plan.cost.flash_bytes - flash_bytes) > 0:
            selection = self._select(max_bytes, selection.flash_bytes - excess_bytes)
            if selection is None:
                smallest = self.plan_for_weight(arena_bytes)
                return smallest if smallest.cost.flash_bytes <= flash_bytes else None
            plan = self._build_plan(selection, max_bytes)
        return plan

    def _select(self, arena_bytes: int, flash_bytes: int | None) -> Selection | None:
        if flash_bytes is None:
            return self.selector.select_for_weight(arena_bytes, self._default_flash_weight)
        return self.selector.select_within_flash(arena_bytes, flash_bytes)

    def _select_arena(self, flash_bytes: int | None) -> Selection | None:
        """Return the selection whose arena size best trades RAM for cycles, by `RAM_ELASTICITY`."""
        flash_weight = self._default_flash_weight if flash_bytes is None else 0
        best, min_score = None, math.inf
        selection = relaxed = self._select(UNLIMITED_BYTES, flash_bytes)
        while selection and relaxed:
            cycles = selection.compute_objective(flash_weight) - flash_weight * relaxed.flash_bytes
            score = cycles * (selection.arena_bytes + APPLICATION_RAM_BYTES) ** RAM_ELASTICITY
            if score < min_score:
                best, min_score = selection, score
            elif score * ARENA_SHRINK_FACTOR**RAM_ELASTICITY > min_score:
                break  # The next size would score worse than the best even if it added no cycles.
            selection = self._select(int(selection.arena_bytes * ARENA_SHRINK_FACTOR), flash_bytes)
        return best

    def _build_plan(self, selection: Selection, max_bytes: int) -> ExecutionPlan:
        """Allocate the smallest arena, or one of up to `max_bytes` if that reduces compaction moves."""
        arena = self.allocate(self.problem, selection, selection.arena_bytes)
        relaxed_bytes = min(max_bytes, max(option.unaliased_bytes for option in selection.options))
        if arena.moved_bytes and relaxed_bytes > arena.size:
            relaxed = self.allocate(self.problem, selection, relaxed_bytes)
            arena = relaxed if relaxed.moved_bytes < arena.moved_bytes else arena
        return ExecutionPlan(self.problem, arena)
