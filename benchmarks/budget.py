"""The search's accuracy under a budget on Cortex-M4, and a comparison of channel selection methods.

python benchmarks/budget.py models cifar10.npz
python benchmarks/budget.py photos grocery96
python benchmarks/budget.py selection models/cifar10-small.toml --seconds 60 --weights FILE --data FILE
"""

from dataclasses import replace
from pathlib import Path
from statistics import mean
from typing import Annotated, get_args

import typer
from result_table import print_result_table
from rich.console import Console
from rich.table import Table
from runs import BACKBONE, KIB, MODELS, list_firmware_rows, make_time_row, run_command

import simmer
from simmer.data.sources import load_data
from simmer.log import logger
from simmer.options import Options, parse_options
from simmer.pipeline.method import Candidate
from simmer.pipeline.stage_allocation import plan_reduction
from simmer.pipeline.training_plan import PlanBuilder
from simmer.reduction.channels import PruningCriterion
from simmer.tasks.classification.training.budget_method import BudgetMethod
from simmer.tasks.classification.training.trainer import ClassifierTrainer
from simmer.training.schedule import SCRATCH_LR, Schedule

CIFAR_TARGETS = {
    "cifar10-small": (88, {"flash": 72 * KIB, "ram": 18 * KIB, "cycles": 8_800_000}),
    "cifar10-large": (91.5, {"flash": 256 * KIB, "ram": 64 * KIB, "cycles": 25_000_000}),
}
PHOTO_BUDGET = {"flash": 384 * KIB, "ram": 128 * KIB}
PHOTO_ACCURACY, PHOTO_GAP, PHOTO_MINUTES = 82, 3, 30

app = typer.Typer(add_completion=False, help=__doc__)


@app.command()
def models(cifar10: Path) -> None:
    """Link the CIFAR-10 models, and score their C code on the test split."""
    rows = []
    for name, (min_percent, budget) in CIFAR_TARGETS.items():
        report = run_command(simmer.compile, MODELS / f"{name}.simmer", cifar10, **budget)
        rows += list_firmware_rows(name, report, min_percent, budget)
    print_result_table(rows)


@app.command()
def photos(grocery96: Path) -> None:
    """Run `simmer reduce` with no option but the budget."""
    report = run_command(simmer.reduce, BACKBONE, grocery96, **PHOTO_BUDGET)
    gap = 100 * (report["accuracy"]["teacher"] - report["accuracy"]["int8"])
    print_result_table(
        [
            *list_firmware_rows("grocery96", report, PHOTO_ACCURACY, PHOTO_BUDGET),
            ("points below its teacher", f"{gap:.2f}", f"{PHOTO_GAP}", gap <= PHOTO_GAP),
            make_time_row(report, PHOTO_MINUTES),
        ]
    )


@app.command()
def selection(
    recipe: Path,
    seconds: Annotated[list[float], typer.Option(help="modeled training time; may be repeated")],
    seeds: int = 2,
    weights: Path | None = None,
    data: Path | None = None,
) -> None:
    """Train the search's first architecture from each kind of initialization, for equal steps.

    The recipe's model must be trained on its data.
    """
    values = parse_options("reduce", {"recipe": recipe, "weights": weights, "data": data, "out": "unused"})
    options = replace(Options.from_command(values), epochs=None, training_plan={"candidate_count": 1})
    trainer = ClassifierTrainer(values.model, load_data(values.data, options.seed), options)
    method, builder = BudgetMethod(trainer), PlanBuilder(options, trainer.default_seconds)
    (architecture,) = plan_reduction(trainer, method, builder)
    trainer.plan = builder.plan
    trainer.supervision.cache_teacher_logits(trainer.plan.cached_view_count)
    step_seconds = method.plan_steps(architecture, trainer.plan)[1]

    def format_scores(models: list) -> str:
        splits = trainer.data.test, trainer.data.validation
        scores = (mean(trainer.evaluate(model, split).reported_score for model in models) for split in splits)
        return "{:.2%} ({:.2%})".format(*scores)

    table = Table(
        "start", "epoch 0", *(f"{each:g} s" for each in seconds), title=method.describe(architecture)
    )
    table.caption = f"float accuracy on the test split, mean of {seeds} seeds (validation in brackets)"
    for kind in get_args(PruningCriterion):
        initial, _ = method.initialize(architecture, Schedule(trainer.plan.head_step_count), kind)
        if kind == "scratch":  # The last kind has no weights of the teacher to preserve.
            method.choose_learning_rate = lambda _: SCRATCH_LR
        candidate, cells = Candidate(architecture, 0, initial, initial), [format_scores([initial])]
        for duration in seconds:
            schedules = [Schedule(round(duration / step_seconds), seed=seed) for seed in range(seeds)]
            cells.append(format_scores([method.train(candidate, each, True)[0] for each in schedules]))
        logger.info(f"{kind}: {', '.join(cells)}")
        table.add_row(kind, *cells)
    Console().print(table)


if __name__ == "__main__":
    app()
