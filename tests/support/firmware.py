"""Generates a firmware directory from a graph, and checks it tensor by tensor against the reference."""

import numpy as np

from simmer.budget import Budget
from simmer.codegen.passes.dead_channels import build_device_graph
from simmer.codegen.pipeline import generate_firmware, plan_model
from simmer.cores import CORES
from simmer.graph.model import Model
from simmer.quantize import reference
from support.graphs import generate_input


def write_model(directory, model, core="cortex-m4", budget=None, name="model", encode=None):
    """Write the firmware of `model` to `directory`, and return its plan."""
    plan = plan_model(model, CORES[core], budget or Budget())
    directory.mkdir(parents=True, exist_ok=True)
    for file_name, text in generate_firmware(model, plan, name, encode).items():
        (directory / file_name).write_text(text)
    return plan


def write_firmware(directory, graph, core="cortex-m4", budget=None, name="model", **model_fields):
    return write_model(directory, Model(int8_graph=graph, **model_fields), core, budget, name)


def assert_matches_reference(firmware, graph, sample_count=2):
    """Compare every tensor of one traced run, then the outputs of `samples` runs."""
    batch = generate_input(graph, sample_count)
    expected = reference.run(graph, batch)
    computed = reference.run(build_device_graph(Model(int8_graph=graph)), batch[:1])
    for name, actual in firmware.trace(batch[0]).items():
        expected_tensor = computed[name][0]
        np.testing.assert_array_equal(
            np.frombuffer(actual, expected_tensor.dtype).reshape(expected_tensor.shape), expected_tensor, name
        )
    for name, actual in zip(graph.outputs, firmware.run(batch), strict=True):
        np.testing.assert_array_equal(actual, expected[name], name)
