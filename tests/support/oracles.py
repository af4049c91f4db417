"""Independent runtimes that serve as test oracles for `.tflite` files."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from tflite_micro.python.tflite_micro import runtime

from simmer.quantize import reference


def run_tflite_micro(model, batch, arena_bytes=8 << 20):
    """Return TensorFlow Lite Micro's results: one array for each output, with the batch axis first."""
    interpreter = runtime.Interpreter.from_bytes(model, arena_size=arena_bytes)
    outputs = range(schema.Model.GetRootAs(model).Subgraphs(0).OutputsLength())
    results = []
    for sample in batch:
        interpreter.set_input(
            np.ascontiguousarray(sample).reshape(interpreter.get_input_details(0)["shape"]), 0
        )
        interpreter.invoke()
        results.append([interpreter.get_output(index).copy() for index in outputs])
    return _stack_by_output(results)


def assert_equals_tflite_micro(graph, model, batch):
    """Assert that the integer reference on `graph` equals TensorFlow Lite Micro on the serialized `model`."""
    tensors = reference.run(graph, batch)
    for name, expected in zip(graph.outputs, run_tflite_micro(model, batch), strict=True):
        np.testing.assert_array_equal(tensors[name], expected, strict=True)


def run_litert(model, batch):
    """Return the results of LiteRT's default delegate, whose rounding can differ by 1."""
    interpreter = Interpreter(model_content=model, num_threads=1)
    interpreter.allocate_tensors()
    (source,) = interpreter.get_input_details()
    results = []
    for sample in batch:
        interpreter.set_tensor(source["index"], sample.reshape(source["shape"]))
        interpreter.invoke()
        results.append([interpreter.get_tensor(item["index"]) for item in interpreter.get_output_details()])
    return _stack_by_output(results)


def _stack_by_output(results):
    stacks = [np.stack(values) for values in zip(*results, strict=True)]
    return [stack[:, 0] if stack.ndim > 2 and stack.shape[1] == 1 else stack for stack in stacks]
