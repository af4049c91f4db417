"""The checks of the budget and the scores, and the error that a failed check raises."""

from simmer.budget import Budget, Cost
from simmer.errors import BudgetError, ParityError
from simmer.graph.model import Model
from simmer.report.schema import Check, Evaluation, FirmwareSummary
from simmer.tasks.accuracy_checks import check_int8_drop
from simmer.tasks.registry import get_model_task
from simmer.units import format_bytes, format_count


def check_budget(
    budget: Budget, cost: Cost, sizes_measured: bool = True, cycles_measured: bool = True
) -> list[Check]:
    """Return one check for each limit in `budget`."""
    checks = []
    for name, used, limit, format_value, is_measured in (
        ("flash", cost.flash_bytes, budget.flash_bytes, format_bytes, sizes_measured),
        ("RAM", cost.ram_bytes, budget.ram_bytes, format_bytes, sizes_measured),
        ("cycles", cost.cycles, budget.cycles, format_count, cycles_measured),
    ):
        if limit is not None:
            basis = "" if is_measured else ", by the planner's estimate"
            detail = f"needs {format_value(used)} ({used:,}) of {format_value(limit)}{basis}"
            checks.append(Check.from_result("budget", f"{name} budget", used <= limit, detail))
    return checks


def check_accuracy(model: Model, evaluation: Evaluation) -> list[Check]:
    """Return the checks of the scores in `evaluation`, or none if the firmware was not scored."""
    if evaluation.scores.int8 is None:
        return []
    checks = get_model_task(model).check_scores(evaluation, model.labels)
    return checks + check_int8_drop(evaluation, model.float_graph is not None)


def require_passed(result: FirmwareSummary) -> None:
    """Raise the first failed check of `result` as an error, with `result` attached as its `report`."""
    for check in result.checks:
        if check.status == "failed":
            error_class = BudgetError if check.kind == "budget" else ParityError
            error = error_class(f"{check.name} failed: {check.detail}")
            error.report = result.to_dict()
            raise error
