"""The detectors' mAP at IoU 0.5, as their C code scores it on the test split.

python benchmarks/detection.py models voc_cat_dog plate_voc
python benchmarks/detection.py fridge fridge_coco
python benchmarks/detection.py paper voc_cat_dog vgg16.safetensors
python benchmarks/detection.py heads voc_cat_dog plate_voc fridge_coco
"""

from pathlib import Path
from statistics import mean

import typer
from result_table import print_result_table
from rich.console import Console
from rich.table import Table
from runs import BACKBONE, KIB, MIB, MODELS, list_firmware_rows, make_time_row, run_command

import simmer
from simmer.data.detection_sources import load_detection_dataset
from simmer.options import Options
from simmer.pipeline.training_plan import TrainingPlan
from simmer.tasks.detection.training.heads import HeadConfig, attach_head, extract_backbone
from simmer.tasks.detection.training.priors import choose_head_stride, fit_priors
from simmer.tasks.detection.training.trainer import DetectorTrainer
from simmer.training.schedule import Schedule

LARGE, SMALL = {"flash": MIB, "ram": 320 * KIB}, {"flash": 256 * KIB, "ram": 128 * KIB}
HEADS = {"one box a cell, GIoU, IoU as score": (1, False), "multibox, 4 priors by k-means": (4, True)}

app = typer.Typer(add_completion=False, help=__doc__)


@app.command()
def models(cat_dog: Path, plate: Path) -> None:
    """Link the two stored detectors for Cortex-M4."""
    rows = []
    for name, data, min_percent, budget in (("cat-dog", cat_dog, 75, LARGE), ("plate", plate, 96, SMALL)):
        report = run_command(simmer.compile, MODELS / f"{name}.simmer", data, **budget)
        rows += list_firmware_rows(name, report, min_percent, budget)
    print_result_table(rows)


@app.command()
def fridge(data: Path) -> None:
    """Run `simmer reduce` with no option but the budget."""
    report = run_command(simmer.reduce, BACKBONE, data, **LARGE)
    print_result_table([*list_firmware_rows("fridge", report, 80, LARGE), make_time_row(report, 60)])


@app.command()
def paper(cat_dog: Path, weights: Path, limit: str = "1h") -> None:
    """Compare SSD300 and its reduced form with the paper's. The C runs on the host, for its size."""
    recipe = MODELS / "paper-ssd300.toml"
    report = run_command(simmer.reduce, data=cat_dog, recipe=recipe, weights=weights, time=limit)
    sizes, scores = report["float_bytes"], report["map50"]
    full = sizes.pop("teacher")
    table = Table("", "ours", "the paper")
    table.add_row("SSD300: mAP", f"{100 * scores['teacher']:.1f}", "80.8 or 70.2")
    table.add_row("SSD300: MiB in float", f"{full / MIB:.2f}", "91.09")
    table.add_row("reduced: mAP in float", f"{100 * scores['float']:.1f}", "59.0")
    table.add_row("reduced: mAP of the C code", f"{100 * scores['int8']:.1f}", "")
    table.add_row("reduced: MiB in float", f"{sum(sizes.values()) / MIB:.2f}", "77.45")
    table.add_row("epochs: SSD300, reduced", f"{report['teacher_epochs']:g}, {report['epochs']:g}", "")
    Console().print(table)


@app.command()
def heads(datasets: list[Path], steps: int = 600, seeds: int = 2) -> None:
    """Train the whole backbone with each head for equal steps, and score it on the validation split."""
    table = Table("head", *(path.name for path in datasets))
    table.caption = f"mAP at IoU 0.5 (and from 0.5 to 0.95), mean of {seeds} seeds"
    cells = {name: [] for name in HEADS}
    for path in datasets:
        trainer = DetectorTrainer(BACKBONE, load_detection_dataset(path), Options())
        trainer.plan, data = TrainingPlan(flip_image_count=1000), trainer.data
        size = trainer.adopt_search_space(Options()).size
        backbone = extract_backbone(trainer.teacher.graph)
        for name, (prior_count, background) in HEADS.items():
            stride, scores = choose_head_stride(data.train, size), []
            head = HeadConfig(data.classes, fit_priors(data.train, prior_count), stride, background)
            for seed in range(seeds):
                trainer.teacher = attach_head(backbone, head, seed)
                trainer.train_teacher(Schedule(steps, seed=seed))
                metrics = trainer.evaluate(trainer.teacher, data.validation)
                # The balanced score is the mean of the two figures.
                map50 = 100 * metrics.reported_score
                scores.append((map50, 200 * metrics.balanced_score - map50))
            cells[name].append("{:.1f} ({:.1f})".format(*map(mean, zip(*scores, strict=True))))
    for name, row in cells.items():
        table.add_row(name, *row)
    Console().print(table)


if __name__ == "__main__":
    app()
