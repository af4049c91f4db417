"""Times the scoring of 10,000 inputs by the real C on this computer, for firmware generated for each target.

python benchmarks/host_scoring.py MODEL.tflite

The target is a minute on 2 cores, compiling included, for a network of 190 M MACs.
"""

import os
import tempfile
from pathlib import Path

import numpy as np
import typer
from result_table import Row, print_result_table

from simmer.budget import Budget
from simmer.codegen.pipeline import generate_firmware, plan_model
from simmer.cores import CORES, Core
from simmer.graph.model import Model
from simmer.quantize import reference
from simmer.targets.host import HostFirmware
from simmer.tflite.reader import read_tflite

INPUT_COUNT = 10_000
BATCH_SIZE = 500
CPU_COUNT = 2
TARGET_SECONDS = 60


def get_cpu_seconds() -> float:
    """Return the CPU time of this process and its compilers, which excludes other load on the machine."""
    return sum(os.times()[:4])


def measure_scoring(model: Model, core: Core) -> Row:
    graph = model.graph
    batch = np.random.default_rng(0).integers(0, 256, (BATCH_SIZE, *graph.input.shape), np.uint8)
    batch = batch.view(graph.input.qparams.dtype)
    with tempfile.TemporaryDirectory() as directory:
        for name, text in generate_firmware(model, plan_model(model, core, Budget()), "model").items():
            (Path(directory) / name).write_text(text, "utf-8")
        start = get_cpu_seconds()
        firmware = HostFirmware(Path(directory), "model")
    built = get_cpu_seconds()
    outputs = [firmware.run(batch)[0] for _ in range(INPUT_COUNT // BATCH_SIZE)]
    compile_seconds, scoring_seconds = built - start, get_cpu_seconds() - built
    seconds = compile_seconds + scoring_seconds / CPU_COUNT
    is_equal = np.array_equal(outputs[-1][:4], reference.run(graph, batch[:4])[graph.outputs[0]])
    actual = f"{seconds:.1f} s (CPU: {compile_seconds:.1f} compiling, {scoring_seconds:.1f} scoring)"
    if not is_equal:
        actual += ", wrong bytes"
    return f"generated for {core.name}", actual, f"{TARGET_SECONDS} s", is_equal and seconds <= TARGET_SECONDS


def main(tflite: Path) -> None:
    model = read_tflite(tflite)
    print_result_table([measure_scoring(model, CORES[name]) for name in ("cortex-m4", "cortex-m55", "host")])


if __name__ == "__main__":
    typer.run(main)
