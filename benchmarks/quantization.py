"""The accuracy drop of post-training quantization, on 2,000 test images.

python benchmarks/quantization.py MODEL --data D [--weights FILE] [--size N] [CUT:HEAD ...]

Each CUT:HEAD, such as 7:fnn, 7:pce or 39:linear, is fitted at epoch 0: fnn and pce on POD of rank 50,
and linear on the cut's global average. Without any, the unreduced network is scored.
"""

from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer
from result_table import Row, print_result_table

from simmer.data.dataset import Dataset
from simmer.data.sources import load_data
from simmer.graph import Graph
from simmer.graph.cuts import get_cut_node_name
from simmer.model_loader import load_source
from simmer.options import Options
from simmer.pipeline.quantization import sample_calibration_batches
from simmer.quantize import reference
from simmer.quantize.convert import quantize
from simmer.reduction.attach import attach
from simmer.reduction.design import Design
from simmer.training.inference import compute_outputs

CPU = torch.device("cpu")
TEST_IMAGE_COUNT, TRAINING_IMAGE_COUNT = 2000, 8000
MAX_DROP_POINTS = 0.5


def build_reduced_graph(teacher: Graph, choice: str, data: Dataset) -> Graph:
    index, head = choice.split(":")
    cut = get_cut_node_name(teacher, int(index))
    pool = (1, 1) if len(teacher[cut].shape) == 3 else None
    design = Design(None, head="linear", pool=pool) if head == "linear" else Design(head=head)
    post_model = teacher.extract_suffix(cut) if head == "pce" else None
    split = data.train.sample(TRAINING_IMAGE_COUNT, 0)
    return attach(teacher.extract_prefix(cut), design, split, len(data.classes), CPU, post_model).graph


def measure_accuracy_drop(name: str, graph: Graph, data: Dataset) -> Row:
    test = data.test.sample(TEST_IMAGE_COUNT, 0)
    int8 = quantize(graph, sample_calibration_batches(data.train, 0), add_layers=True)
    float_labels = compute_outputs(graph, test, CPU).argmax(dim=1).numpy()
    int8_labels = np.concatenate(
        [reference.run(int8, batch)[int8.outputs[0]].argmax(axis=1) for batch, _ in test.iterate_batches(50)]
    )
    float_accuracy, int8_accuracy = np.mean(float_labels == test.labels), np.mean(int8_labels == test.labels)
    drop = round(100 * (float_accuracy - int8_accuracy), 4)
    agreement = np.mean(float_labels == int8_labels)
    actual = f"{drop:.2f}: float {float_accuracy:.2%}, int8 {int8_accuracy:.2%}, same class {agreement:.2%}"
    return f"{name}: points lost", actual, f"at most {MAX_DROP_POINTS}", drop <= MAX_DROP_POINTS


def main(
    model: str,
    data: Annotated[Path, typer.Option()],
    choices: Annotated[list[str] | None, typer.Argument(metavar="[CUT:HEAD]...")] = None,
    weights: Path | None = None,
    size: int | None = None,
) -> None:
    dataset = load_data(data)
    options = Options(weights=weights, size=(size, size) if size else None)
    teacher = load_source(model, options, dataset.size, dataset.channels).graph
    dataset = dataset.resized(teacher.input.shape[:2], teacher.input.shape[2])
    graphs = {choice: build_reduced_graph(teacher, choice, dataset) for choice in choices or ()} or {
        "unreduced": teacher
    }
    print_result_table([measure_accuracy_drop(name, graph, dataset) for name, graph in graphs.items()])


if __name__ == "__main__":
    typer.run(main)
