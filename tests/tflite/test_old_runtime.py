"""Exported files in tflite-runtime 2.14, which needs NumPy 1 and so an environment of its own."""

import subprocess
from pathlib import Path

import numpy as np

from simmer.quantize import reference
from simmer.quantize.convert import quantize
from simmer.tflite.writer import can_export, export_tflite
from support.float_graphs import NETWORKS, build_float_network, generate_images
from support.graphs import generate_input
from support.layers import LAYERS, build_layer_graph

PYTHON = Path(__file__).resolve().parents[2] / ".tools/tflite-runtime/bin/python"
RUN_EACH_FILE = """
import pathlib, numpy, tflite_runtime
from tflite_runtime.interpreter import Interpreter

assert tflite_runtime.__version__.startswith("2.14.")
for path in pathlib.Path().glob("*.tflite"):
    print(path, flush=True)
    interpreter = Interpreter(str(path))
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], numpy.load(f"{path.stem}.in.npy"))
    interpreter.invoke()
    numpy.save(f"{path.stem}.out.npy", interpreter.get_tensor(interpreter.get_output_details()[0]["index"]))
"""


def test_old_runtime_runs_every_operator_and_network(tmp_path):
    graphs = {name: build_layer_graph(name) for name in LAYERS}
    for name in NETWORKS:
        network = build_float_network(name)
        if can_export(graph := quantize(network, [generate_images(network)])):
            graphs[f"{name} network"] = graph
    for name, graph in graphs.items():
        (tmp_path / f"{name}.tflite").write_bytes(export_tflite(graph))
        np.save(tmp_path / f"{name}.in.npy", generate_input(graph))
    subprocess.run([PYTHON, "-I", "-c", RUN_EACH_FILE], cwd=tmp_path, check=True)
    for name, graph in graphs.items():
        expected = reference.run(graph, generate_input(graph))[graph.outputs[0]]
        difference = np.abs(np.load(tmp_path / f"{name}.out.npy").astype(int) - expected)
        assert difference.max() <= (2 if name in LAYERS else 6), name
