"""Complete networks, from the planner to the output bytes of their C."""

import re

import numpy as np
import pytest

from simmer.budget import Budget
from simmer.codegen.planner import plan, plan_min_memory
from simmer.cores import CORES
from simmer.graph import GraphBuilder
from simmer.graph import operators as ops
from simmer.quantize import reference
from simmer.targets.device import EmulatedFirmware
from simmer.targets.host import HostFirmware
from simmer.tflite.reader import read_tflite
from simmer.tflite.writer import export_tflite
from support.c_builds import SANITIZERS, STRICT
from support.firmware import assert_matches_reference, write_firmware
from support.graphs import RandomNetwork, build_random_network, generate_input
from support.layers import LAYERS, build_layer_graph
from support.oracles import run_tflite_micro
from support.random_dags import build_random_dag

HOST, M4 = CORES["host"], CORES["cortex-m4"]


def interpolate_budget(graph, core, fraction):
    """Return the budget at `fraction` between the costs of the smallest plan and of the fastest."""
    smallest, fastest = plan_min_memory(graph, core).cost, plan(graph, core, Budget(10**9, 10**9)).cost
    flash, ram = (
        int(getattr(smallest, field) + fraction * max(0, getattr(fastest, field) - getattr(smallest, field)))
        for field in ("flash_bytes", "ram_bytes")
    )
    return Budget(flash, ram)


def merge_graphs(graphs):
    """Return one graph with the outputs of all `graphs`, which have the same input."""
    builder = GraphBuilder([graphs[0].input])
    outputs = []
    for graph in graphs:
        names = {graph.input.name: graph.input.name}
        for node in graph.nodes[1:]:
            inputs = (names[name] for name in node.inputs)
            names[node.name] = builder.add(node.name, node.operator, *inputs, quantization=node.quantization)
        outputs += [names[name] for name in graph.outputs]
    return builder.finish(*outputs)


def test_every_operator_matches_reference_under_sanitizers(tmp_path):
    graph = merge_graphs([build_layer_graph(name) for name in LAYERS])
    write_firmware(tmp_path, graph)
    assert_matches_reference(EmulatedFirmware(tmp_path, "model", HOST, (*STRICT, *SANITIZERS)), graph)


def test_constant_operands_and_other_ranks_match_reference(tmp_path):
    net = RandomNetwork((4, 6, 3))
    deep = net.layer(ops.Reshape((2, 2, 6, 3)), "input")
    flat = net.flatten("input")
    outputs = [
        net.add(net.constant((6, 1)), "input"),
        net.mul(net.constant((4, 6, 3)), net.constant((3,))),
        net.concat("input", net.constant((4, 6, 2))),
        net.add(deep, net.mean((0,), source=deep)),
        net.layer(ops.Transpose((3, 0, 2, 1)), deep),
        net.concat(flat, net.pad(((2, 9),), source=flat)),
        net.layer(ops.Slice((70,), (9,), (-7,)), flat),
        net.softmax(source=net.layer(ops.Reshape((8, 9)), "input")),
        net.polynomial(3, net.mean(source="input")),
        flat,
    ]
    graph = net.finish(*outputs)
    write_firmware(tmp_path, graph)
    assert_matches_reference(EmulatedFirmware(tmp_path, "model", HOST, (*STRICT, *SANITIZERS)), graph)


@pytest.mark.parametrize("seed", range(6))
def test_random_dags_match_reference_in_small_arenas(seed, tmp_path):
    graph, core = build_random_dag(seed), ("cortex-m4", "cortex-m55", "cortex-m3")[seed % 3]
    write_firmware(tmp_path, graph, core, interpolate_budget(graph, CORES[core], (0, 0.15, 0.4)[seed // 2]))
    assert_matches_reference(HostFirmware(tmp_path, "model", (*STRICT, "-O0")), graph)


@pytest.mark.parametrize(
    ("name", "fraction"),
    [("cortex-m0plus", 0.2), ("cortex-m3", 0.6), ("cortex-m4", 0.3), ("cortex-m55", 0.1), ("cortex-a53", 1)],
)
def test_firmware_matches_tflite_micro_at_planned_cost(name, fraction, tmp_path):
    graph = build_random_network(len(name) + int(10 * fraction), (33, 19, 3))
    budget = interpolate_budget(graph, CORES[name], fraction)
    planned = write_firmware(tmp_path, graph, name, budget, labels=("a", "bb", "cccc", "dddddé", "")).cost
    firmware = EmulatedFirmware(tmp_path, "model", CORES[name], STRICT)
    batch = generate_input(graph, 2)
    np.testing.assert_array_equal(firmware.run(batch)[0], run_tflite_micro(export_tflite(graph), batch)[0])
    linked = firmware.cost()
    assert budget.allows(linked)
    assert linked.flash_bytes <= planned.flash_bytes <= 1.1 * linked.flash_bytes + 500
    assert linked.ram_bytes <= planned.ram_bytes <= linked.ram_bytes + 400
    assert planned.cycles == pytest.approx(linked.cycles, rel=0.1)


@pytest.mark.parametrize(
    "flags", [("-O0", "-fshort-enums"), ("-Os", "-flto", "-fno-omit-frame-pointer", "-funsigned-char")]
)
def test_compiler_flags_do_not_change_outputs(flags, tmp_path):
    graph = build_random_network(2, (16, 9, 3))
    write_firmware(tmp_path, graph)
    assert_matches_reference(EmulatedFirmware(tmp_path, "model", M4, (*STRICT, *flags)), graph)


def test_trace_locates_changed_weight_inside_cascade(tmp_path):
    net = RandomNetwork((24, 8, 4))
    first, second = net.conv(24, 1), net.depthwise()
    graph = net.finish(net.conv(4, 1))
    assert len(write_firmware(tmp_path, graph, budget=interpolate_budget(graph, M4, 0)).arena.steps) == 1
    source = tmp_path / "model.c"
    changed = re.sub(r"(model_net_1_weights\[.*\n)-?\d+,-?\d+", r"\g<1>99,-99", source.read_text())
    source.write_text(changed)
    batch = generate_input(graph)
    expected, actual = reference.run(graph, batch), HostFirmware(tmp_path, "model", ["-O0"]).trace(batch[0])
    assert [actual[name] == expected[name].tobytes() for name in (first, second)] == [True, False]


def test_third_party_model_runs_in_half_the_ram(shared, tmp_path):
    graph = read_tflite(shared / "models" / "resnet8.tflite").graph
    write_firmware(tmp_path, graph, budget=Budget(ram_bytes=28_000))
    with np.load(shared / "models" / "resnet8.io.npz") as recorded:
        (actual,) = HostFirmware(tmp_path, "model", ["-O1"]).run(recorded["input"].reshape(1, 32, 32, 3))
        np.testing.assert_array_equal(actual.ravel(), recorded["output"].ravel())
