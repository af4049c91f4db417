"""Compares Simmer's firmware with TensorFlow Lite Micro and CMSIS-NN, in the flash and RAM that they take.

python benchmarks/speed.py MODELS BASELINES.json METER.py [--only ROW ...] [--layers] [--quick]

MODELS holds NAME.tflite and NAME.io.npz. Every firmware is built with plain -O2 and no section garbage
collection, checked byte for byte, and profiled by METER.py. A ROW is a core (m4), a model (vww) or a group
(half, others, random); values of different kinds intersect.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from simmer.budget import Budget, Cost
from simmer.codegen.planning.execution_plan import ExecutionPlan
from simmer.cores import CORES
from simmer.graph.model import Model
from simmer.quantize import reference
from simmer.targets.device import EmulatedFirmware
from simmer.tflite.reader import read_tflite

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.firmware import write_model
from support.graphs import build_random_network, generate_input

M4_TARGETS = {"resnet8": 2.5, "slim_vgg7": 2.5, "vgg7_pod": 2.5, "vww": 2.0, "kws": 2.0, "anomaly": 1.7}
HALF_RAM_MODELS, HALF_RAM_TARGET = ("resnet8", "slim_vgg7", "vww", "kws"), 1.5
MEAN_TARGETS, MIN_TARGET = {"m3": 2.0, "m55": 1.5}, 1.0
OTHER_MODELS = ("person_detect", "mcunet_vww")
RANDOM_SHAPES = ((37, 41, 3), (49, 23, 1), (30, 45, 3), (64, 17, 3))
CYCLE_TOLERANCE = 0.10


@dataclass(frozen=True)
class Row:
    group: str
    cpu: str
    name: str
    budget: Budget
    baseline_cycles: int | None = None
    target: float | None = None

    @property
    def tags(self) -> dict[str, str]:
        return {"group": self.group, "cpu": self.cpu, "name": self.name}


def iterate_rows(baselines: Path) -> Iterator[Row]:
    baseline_rows = {(row["cpu"], row["model"]): row for row in json.loads(baselines.read_text())["rows"]}
    for cpu in ("m4", *MEAN_TARGETS):
        for name, target in M4_TARGETS.items():
            baseline = baseline_rows[cpu, name]
            budget = Budget(baseline["flash_bytes"], baseline["ram_bytes"])
            yield Row(
                "baseline", cpu, name, budget, baseline["cycles"], target if cpu == "m4" else MIN_TARGET
            )
    for name in HALF_RAM_MODELS:
        baseline = baseline_rows["m4", name]
        budget = Budget(baseline["flash_bytes"], baseline["ram_bytes"] // 2)
        yield Row("half", "m4", name, budget, baseline["cycles"], HALF_RAM_TARGET)
    for cpu in ("m4", *MEAN_TARGETS):
        yield from (Row("others", cpu, name, Budget()) for name in OTHER_MODELS)
        yield from (Row("random", cpu, f"random{seed}", Budget()) for seed in range(len(RANDOM_SHAPES)))


def filter_rows(rows: list[Row], tags: list[str]) -> list[Row]:
    for kind in ("group", "cpu", "name"):
        if requested := {row.tags[kind] for row in rows} & set(tags):
            rows = [row for row in rows if row.tags[kind] in requested]
    return rows


def load_case(row: Row, directory: Path) -> tuple[Model, np.ndarray, np.ndarray]:
    """Return the model, a batch of one input, and the expected output (TFLite Micro's, if it is recorded)."""
    if row.group == "random":
        seed = int(row.name.removeprefix("random"))
        model = Model(int8_graph=build_random_network(seed, RANDOM_SHAPES[seed], blocks=8))
    else:
        model = read_tflite(directory / f"{row.name}.tflite")
    if (recorded := directory / f"{row.name}.io.npz").exists():
        with np.load(recorded) as arrays:
            return model, arrays["input"].reshape(1, *model.graph.input.shape), arrays["output"]
    batch = generate_input(model.graph)
    return model, batch, reference.run(model.graph, batch)[model.graph.outputs[0]]


def measure_cycles(firmware: EmulatedFirmware, cpu: str, meter: Path) -> int:
    with firmware.prepare_command_directory() as directory:
        command = [sys.executable, meter.absolute(), "--cpu", cpu, "--function", "model_run", firmware.elf]
        result = subprocess.run(
            [*command, "--timeout", "3600"], cwd=directory, stdout=subprocess.PIPE, check=True
        )
    return json.loads(result.stdout)["modelled_cycles"]


def format_layer_table(plan: ExecutionPlan, firmware: EmulatedFirmware) -> str:
    cycles = dict.fromkeys([*firmware.layout.fused, "moves"], 0)
    for slices, measurement in zip(firmware.layout.steps, firmware.measure_steps(), strict=True):
        cycles[slices[0].tensor if slices else "moves"] += measurement.cycles
    lines = []
    for layer in plan.describe()["layers"]:
        measured, operation_count = cycles[layer["name"]], layer["macs"] or int(np.prod(layer["shape"]))
        lines.append(
            f"    {layer['operator']:<12}{'x'.join(map(str, layer['shape'])):<11}{layer['calls']:>3} calls"
            f"{layer['flash_bytes']:>9,} B{measured:>12,} cycles{measured / operation_count:>7.2f} per "
            f"{'MAC  ' if layer['macs'] else 'value'}"
            f"{layer['cycles'] / measured - 1:>+6.0%} planned  {layer['kernel']}"
        )
    return "\n".join([*lines, f"    moves {cycles['moves']:,} cycles"])


def run_row(row: Row, arguments: argparse.Namespace) -> tuple[float | None, bool]:
    """Print the result of `row`. Return its speedup, and whether it met all targets."""
    model, batch, expected = load_case(row, arguments.models)
    core = CORES[f"cortex-{row.cpu}"]
    with tempfile.TemporaryDirectory() as directory:
        plan = write_model(Path(directory), model, core.name, row.budget)
        firmware = EmulatedFirmware(Path(directory), "model", core)
        mismatch_count = int((firmware.run(batch)[0].ravel() != expected.ravel()).sum())
        cost = firmware.cost()
        if not arguments.quick:
            cost = Cost(cost.flash_bytes, cost.ram_bytes, measure_cycles(firmware, row.cpu, arguments.meter))
        layers = format_layer_table(plan, firmware) if arguments.layers else ""
    speedup = row.baseline_cycles and row.baseline_cycles / cost.cycles
    error = plan.cost.cycles / cost.cycles - 1
    flash_error, ram_error = plan.cost.flash_bytes - cost.flash_bytes, plan.cost.ram_bytes - cost.ram_bytes
    misses = {
        "bytes": mismatch_count > 0,
        "budget": not row.budget.allows(cost),
        "speed": speedup and row.target and speedup < row.target,
        "cycle model": abs(error) > CYCLE_TOLERANCE,
        "size model": min(flash_error, ram_error) < 0,
    }
    missed = ", ".join(name for name, is_missed in misses.items() if is_missed)
    cells = (
        row.cpu + (", half RAM" if row.group == "half" else ""),
        row.name,
        f"{cost.cycles:,}",
        f"{cost.cycles / model.graph.macs:.2f}",
        f"{speedup:.2f}x" if speedup else "",
        f"{row.target}x" if row.target else "",
        *(
            f"{used:,}" + (f" of {limit:,}" if limit else "")
            for used, limit in (
                (cost.flash_bytes, row.budget.flash_bytes),
                (cost.ram_bytes, row.budget.ram_bytes),
            )
        ),
        f"{error:+.1%}, {flash_error:+,}, {ram_error:+}",
        f"MISSED: {missed}" if missed else "met",
    )
    print(f"| {' | '.join(cells)} |" + (layers and f"\n{layers}"), flush=True)
    return speedup, not missed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("models", "baselines", "meter"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--only", nargs="+", default=[], metavar="ROW")
    parser.add_argument("--layers", action="store_true", help="print each layer's kernel and cycles")
    parser.add_argument(
        "--quick", action="store_true", help="count with Simmer's own profiler, which is faster"
    )
    arguments = parser.parse_args()
    rows = list(iterate_rows(arguments.baselines))
    if unknown := set(arguments.only) - {tag for row in rows for tag in row.tags.values()}:
        parser.error(f"no row is named {', '.join(sorted(unknown))}")
    print(
        "| core | model | modeled cycles | a MAC | speed-up | target | flash | RAM "
        "| planner's error in cycles, flash, RAM | verdict |\n" + "|---" * 10 + "|"
    )
    results = {row: run_row(row, arguments) for row in filter_rows(rows, arguments.only)}
    passed = all(met for _, met in results.values())
    for cpu, target in {"m4": None, **MEAN_TARGETS}.items():
        speedups = [value for row, (value, _) in results.items() if (row.group, row.cpu) == ("baseline", cpu)]
        if len(speedups) == len(M4_TARGETS):
            mean = statistics.geometric_mean(speedups)
            passed &= mean >= (target or 0)
            status = f"{target}x | | | | {'met' if mean >= target else 'MISSED'}" if target else "| | | |"
            print(f"| {cpu} | geometric mean | | | {mean:.2f}x | {status} |")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
