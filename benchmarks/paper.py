"""The paper's table for VGG-16 on CIFAR-10 beside Simmer's, with the time and memory that it takes.

    taskset -c 0,1 python benchmarks/paper.py vgg16_cifar10.safetensors cifar10.npz results --device cpu

Each run is `simmer reduce` with a recipe from models/. Runs that RESULTS already holds are not repeated, and
an interrupted one resumes. Times and memory count only from runs on at most two cores with --device cpu.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from PIL import Image
from result_table import Row, print_result_table
from rich.console import Console
from rich.table import Table
from runs import MIB, MODELS

import simmer
from simmer.graph.storage import load_model
from simmer.quantize import reference

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.oracles import run_tflite_micro

GIB = 1 << 30

PAPER_TEACHER = 77.98
PAPER_ACCURACY = {  # at epochs 0 and 10
    ("pod-fnn", 5): (62.16, 80.24), ("as-fnn", 5): (33.06, 80.43), ("as-pce", 5): (13.52, 82.01),
    ("pod-fnn", 6): (63.84, 83.93), ("as-fnn", 6): (33.76, 82.13), ("as-pce", 6): (14.42, 84.69),
    ("pod-fnn", 7): (80.17, 87.45), ("as-fnn", 7): (75.66, 86.03), ("as-pce", 7): (4.25, 85.60),
}  # fmt: skip
PAPER_MINUTES = {"pod-fnn": 12, "as-fnn": 90, "as-pce": 35}
PAPER_PREMODEL_AND_W = {5: (2.12, 3.12), 6: (4.37, 3.12), 7: (6.62, 0.78)}
PAPER_HEAD = {"fnn": 0.0047, "pce": 0.05}
EPOCH0_AT_CUT_7 = {"pod-fnn": 82.5, "as-fnn": 86.5, "as-pce": 88.0, "pod-pce": 84.5, "hosvd-fnn": 83.5}
DISTILLED_AT_CUT_7 = 90.0
MEMORY_NOISE = 1.05
"""Equal runs differ by this much in peak memory."""

type Result = dict[str, Any]


@dataclass(frozen=True)
class Run:
    method: str
    cut: int
    epochs: int
    directory_image_count: int | None = None
    """The number of training images in class directories. There are a fifth as many test images."""

    @property
    def name(self) -> str:
        return (
            f"directories{self.directory_image_count}"
            if self.directory_image_count
            else f"{self.method}-cut{self.cut}-epochs{self.epochs}"
        )

    @property
    def head(self) -> str:
        return self.method.partition("-")[2]

    @property
    def paper(self) -> float | None:
        pair = PAPER_ACCURACY.get((self.method, self.cut))
        return pair and pair[bool(self.epochs)]

    @property
    def target(self) -> float | None:
        if self.cut != 7:
            return self.paper
        return DISTILLED_AT_CUT_7 if self.epochs else EPOCH0_AT_CUT_7[self.method]


MAIN = Run("pod-fnn", 7, 0)
DIRECTORY_RUNS = [Run("pod-fnn", 7, 0, count) for count in (5_000, 50_000)]


def list_table_runs(epochs: int) -> list[Run]:
    return [
        *(Run(method, 7, 0) for method in EPOCH0_AT_CUT_7),
        *(Run(method, 7, epochs) for method in PAPER_MINUTES),
        *(Run("pod-fnn", cut, epochs) for cut in (6, 5)),
        *(Run(method, cut, 0) for cut in (6, 5) for method in PAPER_MINUTES),
    ]


def main(
    weights: Path,
    cifar10: Path,
    results: Path,
    device: str = "auto",
    epochs: Annotated[int, typer.Option(min=1, max=10, help="of distillation")] = 10,
    only: Annotated[list[str] | None, typer.Option(help="patterns of runs to make, such as 'as-*'")] = None,
    jobs: Annotated[int, typer.Option(help="runs at a time")] = 1,
    baselines: Annotated[
        Path | None, typer.Option(help="TFLite Micro's cycles, to check the Arm code")
    ] = None,
) -> None:
    results.mkdir(parents=True, exist_ok=True)
    table_runs = list_table_runs(epochs)
    files = {run: results / f"{run.name}.json" for run in [*table_runs, *DIRECTORY_RUNS]}
    selected = [run for run in files if any(fnmatch(run.name, pattern) for pattern in only or ["*"])]
    with ThreadPoolExecutor(jobs) as pool:
        missing = [run for run in selected if not files[run].exists()]
        list(pool.map(lambda run: measure_run(run, weights, cifar10, files[run], device), missing))
    finished = {run: json.loads(file.read_text()) for run, file in files.items() if file.exists()}

    rows = [
        *iterate_accuracy_rows(table_runs, finished),
        *iterate_size_rows(finished),
        *iterate_resource_rows(finished),
    ]
    if baselines and MAIN in finished:
        rows += iterate_firmware_rows(results / MAIN.name / "model.simmer", cifar10, baselines)
    Console(width=130).print(
        build_comparison_table({run: finished[run] for run in table_runs if run in finished})
    )
    print_result_table(rows)


def measure_run(run: Run, weights: Path, cifar10: Path, file: Path, device: str) -> None:
    """Run the command in its own process, to isolate its peak memory, and write the result to `file`."""
    out = file.with_suffix("")
    is_resumed = out.with_name(f".{out.name}.simmer-work").exists()
    with tempfile.TemporaryDirectory() as directory, file.with_suffix(".log").open("w") as log:
        data = (
            write_class_directories(cifar10, Path(directory), run.directory_image_count)
            if run.directory_image_count
            else cifar10
        )
        options = {
            "recipe": MODELS / f"paper-{run.method}.toml",
            "weights": weights,
            "data": data,
            "out": out,
            "cut": run.cut,
            "epochs": run.epochs,
            "device": device,
        }
        print(f"Running {run.name}; see {log.name}", file=sys.stderr)
        started_at = time.monotonic()
        command = [sys.executable, "-m", "simmer", "reduce"]
        command += [f"--{key}={value}" for key, value in options.items()]
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=log, stderr=log).pid, 0)
        seconds = time.monotonic() - started_at
    if status:
        print(f"{run.name} failed; see {log.name}", file=sys.stderr)
        return
    result = {
        "report": json.loads((out / "report.json").read_text()),
        "seconds": seconds,
        "peak_bytes": usage.ru_maxrss * 1024,
        "device": device,
        "cores": (os.process_cpu_count() or 1),
        "is_resumed": is_resumed,
    }
    file.write_text(json.dumps(result))


def write_class_directories(cifar10: Path, root: Path, count: int) -> Path:
    arrays = np.load(cifar10)
    for split_name, size in (("train", count), ("test", count // 5)):
        images, labels = arrays[f"x_{split_name}"], arrays[f"y_{split_name}"]
        for index in np.random.default_rng(0).permutation(len(labels))[:size]:
            directory = root / split_name / str(labels[index])
            directory.mkdir(parents=True, exist_ok=True)
            Image.fromarray(images[index]).save(directory / f"{index}.png", compress_level=0)
    return root


def build_comparison_table(finished: dict[Run, Result]) -> Table:
    columns = "method", "cut", "epochs", "paper", "teacher", "float", "int8", "pre-model, W, head (MiB)"
    table = Table(
        *columns, "minutes", "on", caption=f"% of the test split. The paper's teacher has {PAPER_TEACHER}."
    )
    for run, result in finished.items():
        scores = result["report"]["accuracy"]
        table.add_row(
            *map(str, (run.method, run.cut, run.epochs, run.paper or "")),
            *(f"{100 * scores[key]:.2f}" for key in ("teacher", "float", "int8")),
            "{:.2f}, {:.2f}, {:.4f}".format(*get_float_mib(result)),
            f"{result['seconds'] / 60:.1f}",
            f"{result['device']}, {result['cores']} cores",
        )
    return table


def get_float_mib(result: Result) -> list[float]:
    return [result["report"]["float_bytes"][part] / MIB for part in ("premodel", "reduction", "head")]


def make_row(
    name: str, value: float | None, minimum: float | None = None, maximum: float | None = None
) -> Row:
    target = f"at least {minimum:g}" if maximum is None else f"at most {maximum:.3g}"
    if value is None:
        return name, "not run", target, False
    return name, f"{value:.2f}", target, value >= minimum if maximum is None else value <= maximum


def iterate_accuracy_rows(table_runs: list[Run], finished: dict[Run, Result]) -> Iterator[Row]:
    scores = {run: result["report"]["accuracy"] for run, result in finished.items()}
    for run in table_runs:
        yield make_row(
            f"{run.name}: int8, %", 100 * scores[run]["int8"] if run in finished else None, minimum=run.target
        )
    gap = 100 * abs(scores[MAIN]["float"] - scores[MAIN]["int8"]) if MAIN in finished else None
    yield make_row(f"{MAIN.name}: int8 against float, points", gap, maximum=0.5)
    mismatches = (
        sum(result["report"]["parity"]["mismatches"] for result in finished.values()) if finished else None
    )
    yield make_row("mismatches in all runs", mismatches, maximum=0)


def iterate_size_rows(finished: dict[Run, Result]) -> Iterator[Row]:
    """Yield the error against the paper's sizes, which have two or three significant digits."""
    errors = [
        abs(ours / published - 1)
        for run, result in finished.items()
        if run.paper
        for ours, published in zip(
            get_float_mib(result), (*PAPER_PREMODEL_AND_W[run.cut], PAPER_HEAD[run.head]), strict=True
        )
    ]
    yield make_row(
        "float sizes: furthest from the paper's, %", 100 * max(errors) if errors else None, maximum=2
    )


def iterate_resource_rows(finished: dict[Run, Result]) -> Iterator[Row]:
    timed = {
        run: r
        for run, r in finished.items()
        if r["device"] == "cpu" and r["cores"] <= 2 and not r["is_resumed"]
    }
    minutes = {run: result["seconds"] / 60 for run, result in timed.items()}
    peaks = {run: result["peak_bytes"] / GIB for run, result in timed.items()}
    yield make_row(f"{MAIN.name}: whole command, minutes", minutes.get(MAIN), maximum=8)
    yield make_row(f"{MAIN.name}: peak memory, GiB", peaks.get(MAIN), maximum=3)
    for method, published in PAPER_MINUTES.items():
        result = timed.get(Run(method, 7, 0))
        spent = result["report"]["epoch0_seconds"] / 60 if result else None
        yield make_row(f"{method}: minutes to epoch 0 at cut 7", spent, maximum=published / 2)
    yield make_row(f"peak memory of {len(peaks)} runs, GiB", max(peaks.values(), default=None), maximum=4)
    few, many = map(peaks.get, DIRECTORY_RUNS)
    yield make_row(
        "peak memory on ten times the images, ratio",
        many / few if few and many else None,
        maximum=MEMORY_NOISE,
    )


def iterate_firmware_rows(model: Path, cifar10: Path, baselines: Path) -> Iterator[Row]:
    """Yield the rows that compare the Arm firmware with TFLite Micro. They need the Arm toolchain."""
    images, graph = np.load(cifar10)["x_test"][:16], load_model(model).graph
    expected = reference.run(graph, images)[graph.outputs[0]]
    with tempfile.TemporaryDirectory() as directory:
        reports = {
            core: simmer.compile(model, out=Path(directory, core), target=core)
            for core in ("cortex-m4", "cortex-m55")
        }
        (actual,) = run_tflite_micro(Path(directory, "cortex-m4", "model.tflite").read_bytes(), images)
    yield make_row("bytes that differ from TFLite Micro's", np.count_nonzero(actual != expected), maximum=0)
    for core, report in reports.items():
        linked = report["costs_measured"]
        yield make_row(f"mismatches on {core}", report["parity"]["mismatches"] if linked else None, maximum=0)
    baseline_cycles = {
        (each["model"], each["cpu"]): each["cycles"] for each in json.loads(baselines.read_text())["rows"]
    }
    baseline, ours = baseline_cycles["vgg7_pod", "m4"], reports["cortex-m4"]
    yield make_row(
        "TFLite Micro's modeled cycles over ours",
        baseline / ours["cycles"] if ours["costs_measured"] else None,
        minimum=1.3,
    )


if __name__ == "__main__":
    typer.run(main)
