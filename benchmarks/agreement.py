"""Runs the PyTorch agreement check on sound models, which must pass, and corrupted ones, which must fail.

python benchmarks/agreement.py models/plate.simmer [--data plate_voc]

The corrupted variant has the filters of one float layer, in the middle of the network, in reverse order.
"""

import tempfile
from dataclasses import replace
from pathlib import Path

import typer
from result_table import print_result_table

from simmer.codegen.pipeline import generate_firmware, plan_model
from simmer.commands.inputs import load_dataset
from simmer.cores import CORES
from simmer.data.input_encoder import InputEncoder
from simmer.data.model_compatibility import adapt_dataset_to_model
from simmer.graph import Graph
from simmer.graph.operators import Conv
from simmer.graph.storage import load_model
from simmer.options import Options
from simmer.pipeline.agreement import check_agreement, measure_agreement
from simmer.targets.host import HostFirmware
from simmer.verification.parity import get_default_sample_count


def reverse_middle_filters(graph: Graph) -> Graph:
    convolutions = [node for node in graph.nodes if isinstance(node.operator, Conv)]
    middle = convolutions[len(convolutions) // 2]
    corrupted = replace(middle, operator=replace(middle.operator, weight=middle.operator.weight[::-1].copy()))
    return Graph(tuple(corrupted if node is middle else node for node in graph.nodes), graph.outputs)


def main(model_path: Path, data: Path | None = None, image_count: int = 100) -> None:
    model = load_model(model_path)
    inputs = {
        True: InputEncoder(model.graph.input).generate_inputs(get_default_sample_count(model.graph), seed=0)
    }
    if data:
        test_split = adapt_dataset_to_model(load_dataset(data, Options())[1], model).test
        inputs[False] = test_split.sample(image_count, seed=0).pictures(slice(None))
    with tempfile.TemporaryDirectory() as directory:
        for name, text in generate_firmware(model, plan_model(model, CORES["host"]), "model").items():
            Path(directory, name).write_text(text, "utf-8")
        firmware = HostFirmware(Path(directory), "model")
    variants = {"passed": model.float_graph, "failed": reverse_middle_filters(model.float_graph)}
    rows = []
    for expected, float_graph in variants.items():
        for is_generated, batch in inputs.items():
            summary = measure_agreement(float_graph, model.graph, firmware, batch, is_generated)
            check = check_agreement(summary, is_generated)
            title = "sound" if expected == "passed" else "corrupted"
            rows.append((title, check.detail, expected, check.status == expected))
    print_result_table(rows)


if __name__ == "__main__":
    typer.run(main)
