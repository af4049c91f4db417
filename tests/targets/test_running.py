"""Firmware directories run on the host and on emulated cores, and their costs are measured."""

import re

import numpy as np
import pytest

from simmer.cores import CORES
from simmer.errors import InputError
from simmer.quantize import reference
from simmer.targets.device import EmulatedFirmware
from simmer.targets.host import HostFirmware
from simmer.targets.tools import TargetError
from support.firmware import assert_matches_reference, write_firmware
from support.graphs import RandomNetwork, generate_input

M4 = CORES["cortex-m4"]


def build_two_output_graph(seed=0):
    network = RandomNetwork((5, 6, 3), seed, pixels=True)
    features = network.conv(4)
    network.flatten()
    return network.finish(features, network.linear(3))


def insert_prologue(directory, statement):
    """Insert `statement` at the start of the firmware's run function."""
    source = directory / "model.c"
    text, count = re.subn(r"(model_run\([^)]*\)\s*\{)", rf"\1 {statement}", source.read_text())
    assert count == 1
    source.write_text(text)


@pytest.mark.parametrize("core", CORES.values(), ids=CORES)
def test_emulated_firmware_matches_reference_and_has_cost(core, tmp_path):
    graph = build_two_output_graph()
    plan = write_firmware(tmp_path, graph, core.name)
    firmware = EmulatedFirmware(tmp_path, "model", core)
    assert_matches_reference(firmware, graph, sample_count=5)
    cost = firmware.cost()
    assert firmware.sizes.static_bytes == 0
    assert cost.ram_bytes == plan.arena_bytes + firmware.stack_bytes
    assert cost.flash_bytes > 4 * 27 + 3 * 120
    assert (cost.cycles > 0) == (core.name != "host")


@pytest.mark.parametrize("name", ["guard", "linux", "null", "harness"])
def test_harness_accepts_model_named_like_macro_or_file(name, tmp_path):
    graph = build_two_output_graph()
    write_firmware(tmp_path, graph, "host", name=name)
    assert_matches_reference(EmulatedFirmware(tmp_path, name, CORES["host"], ["-O0"]), graph)


def test_measure_steps_sums_to_run_cycles(tmp_path):
    write_firmware(tmp_path, build_two_output_graph())
    firmware = EmulatedFirmware(tmp_path, "model", M4)
    steps = firmware.measure_steps()
    assert len(steps) == len(firmware.layout.steps)
    assert sum(step.cycles for step in steps) == pytest.approx(firmware.cost().cycles, abs=60 * len(steps))


def test_cost_counts_constants_statics_and_stack(tmp_path):
    write_firmware(tmp_path, build_two_output_graph())
    before = EmulatedFirmware(tmp_path, "model", M4)
    (tmp_path / "more.c").write_text("const char table[5000] = {1}; char zeroed[700]; int started[10] = {1};")
    after = EmulatedFirmware(tmp_path, "model", M4).cost()
    assert after.flash_bytes - before.cost().flash_bytes == pytest.approx(5040, abs=4)
    assert after.ram_bytes - before.cost().ram_bytes == 740
    insert_prologue(tmp_path, "volatile char deep[3000]; deep[0] = 1;")
    assert 3000 <= EmulatedFirmware(tmp_path, "model", M4).stack_bytes <= 3016 + before.stack_bytes


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("((char *)arena)[MODEL_ARENA_BYTES] = 0;", "wrote outside its arena"),
        ("((char *)arena)[-1] = 0;", "wrote outside its arena"),
        ("return SIMMER_ERROR_SIZE;", "error status"),
    ],
)
def test_harness_detects_overrun_and_error_status(statement, message, tmp_path):
    graph = build_two_output_graph()
    write_firmware(tmp_path, graph)
    insert_prologue(tmp_path, statement)
    with pytest.raises(TargetError, match=message):
        EmulatedFirmware(tmp_path, "model", M4).run(generate_input(graph))


def test_host_firmware_loads_regenerated_directory(tmp_path):
    graphs, loaded = [build_two_output_graph(seed) for seed in (1, 2)], []
    for graph in graphs:
        write_firmware(tmp_path / "it's here", graph)
        loaded.append(HostFirmware(tmp_path / "it's here", "model"))
    for firmware, graph in zip(loaded, graphs, strict=True):
        assert_matches_reference(firmware, graph, sample_count=33)


def test_host_firmware_validates_batch_shape_and_type(tmp_path):
    graph = build_two_output_graph()
    write_firmware(tmp_path, graph)
    firmware, batch = HostFirmware(tmp_path, "model"), generate_input(graph, 3)
    flipped = batch[:, ::-1]
    np.testing.assert_array_equal(firmware.run(flipped)[1], reference.run(graph, flipped)[graph.outputs[1]])
    assert [output.shape for output in firmware.run(batch[:0])] == [(0, 5, 6, 4), (0, 3)]
    for invalid_batch in (batch[:, 1:], batch.astype(np.float32)):
        with pytest.raises(InputError, match=r"takes uint8 inputs of shape \(5, 6, 3\)"):
            firmware.run(invalid_batch)
    with pytest.raises(InputError, match="not a detector"):
        firmware.detect(batch)
    assert firmware.library.get_function("size_t", "model_output_bytes", "size_t")(1) == 3
