"""Execution plans for an int8 graph, without generating C. `pipeline.py` lists the passes that these run."""

from dataclasses import asdict
from typing import Any

from simmer.budget import Budget, Cost
from simmer.codegen.pipeline import NO_BUDGET, NO_COST, build_problem, create_search
from simmer.codegen.planning.execution_plan import ExecutionPlan
from simmer.cores import Core
from simmer.graph import Graph


def plan(graph: Graph, core: Core, budget: Budget = NO_BUDGET, extra: Cost = NO_COST) -> ExecutionPlan:
    """Return the plan with the fewest modeled cycles within `budget`, or raise BudgetError.

    `extra` is the cost of the firmware's other code. It counts against `budget` and in the plan's cost.
    """
    return create_search(build_problem(graph, core, extra)).require_plan(budget)


def try_plan(graph: Graph, core: Core, budget: Budget, extra: Cost = NO_COST) -> ExecutionPlan | None:
    """Return the result of `plan`, or None if no plan fits. This skips the cost of explaining a failure."""
    return create_search(build_problem(graph, core, extra)).find_plan(budget)


def plan_min_memory(graph: Graph, core: Core, extra: Cost = NO_COST) -> ExecutionPlan:
    """Return the plan with the minimum RAM, and the minimum flash in that RAM."""
    search = create_search(build_problem(graph, core, extra))
    return search.plan_for_weight(search.min_arena_bytes)


def list_alternatives(plan: ExecutionPlan) -> list[dict[str, Any]]:
    """Return a `label` and the cost of `plan`, of the smallest plans, and of faster ones with more memory."""
    costs = create_search(plan.problem).compute_alternative_costs(plan)
    labels = {cost: label for label, cost in reversed(costs.items())}
    return [{"label": label, **asdict(cost)} for label, cost in costs.items() if labels[cost] == label]
