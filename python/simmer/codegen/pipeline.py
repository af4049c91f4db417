"""The compiler's passes, in the order in which they run."""

from simmer.budget import Budget, Cost
from simmer.codegen.emit import camera, classification, detect, render
from simmer.codegen.passes.dead_channels import build_device_graph
from simmer.codegen.passes.fusion import fuse_layers
from simmer.codegen.passes.scheduling import schedule_for_min_memory
from simmer.codegen.planning.allocator import allocate_arena
from simmer.codegen.planning.budget_search import BudgetSearch
from simmer.codegen.planning.execution_plan import ExecutionPlan
from simmer.codegen.planning.problem import SchedulingProblem
from simmer.codegen.planning.selection import KernelSelector
from simmer.cores import Core
from simmer.graph import Graph
from simmer.graph.model import Model

NO_BUDGET = Budget()
NO_COST = Cost(0, 0, 0)


def plan_model(model: Model, core: Core, budget: Budget = NO_BUDGET) -> ExecutionPlan:
    """Run passes 1 to 5. The plan's cost includes labels and box decoding."""
    graph = build_device_graph(model)  # 1. Dead channel elimination
    problem = build_problem(graph, core, estimate_postprocess_cost(model, core))
    return create_search(problem).require_plan(budget)


def build_problem(graph: Graph, core: Core, extra: Cost = NO_COST) -> SchedulingProblem:
    """Run the passes that do not depend on the budget."""
    fused = fuse_layers(graph)  # 2. Operator fusion
    schedule = schedule_for_min_memory(fused)  # 3. Scheduling
    return SchedulingProblem.from_schedule(schedule, fused, core, extra)


def create_search(problem: SchedulingProblem) -> BudgetSearch:
    """Return the search that repeats passes 4 and 5 until their plan fits a budget."""
    return BudgetSearch(
        problem,
        KernelSelector(problem),  # 4. Kernel selection and cascades
        allocate_arena,  # 5. Arena allocation
    )


def generate_firmware(
    model: Model, plan: ExecutionPlan, name: str, encode: camera.Encoder | None = None
) -> dict[str, str]:
    """Return the text of each firmware file by file name. Pass `encode` if the input is not raw pixels."""
    head_plan = None
    if model.cut and model.cut not in plan.graph.outputs:
        head_problem = build_problem(model.graph.extract_suffix(model.cut), plan.core)
        head_plan = create_search(head_problem).require_plan(NO_BUDGET)
    return render.render_firmware(model, plan, head_plan, name, encode)  # 6. C emission


def estimate_postprocess_cost(model: Model, core: Core) -> Cost:
    """Return the cost of the labels and of box decoding, which the firmware adds to the network's."""
    labels = classification.estimate_label_cost(model.labels)
    if not model.decoding:
        return labels
    boxes = detect.estimate_detection_cost(model.graph, model.decoding, core)
    return Cost(labels.flash_bytes + boxes.flash_bytes, boxes.ram_bytes, boxes.cycles)
