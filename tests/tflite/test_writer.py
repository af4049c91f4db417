"""Exported files in TensorFlow Lite Micro and LiteRT, compared with the integer reference."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from simmer.errors import InputError
from simmer.quantize import reference
from simmer.tflite.reader import parse_tflite
from simmer.tflite.writer import can_export, export_tflite
from support.graphs import RandomNetwork, build_random_network, generate_input
from support.layers import LAYERS, build_layer_graph
from support.oracles import assert_equals_tflite_micro, run_litert


@pytest.mark.parametrize("name", LAYERS)
def test_tflite_micro_matches_reference_exactly(name):
    for seed in range(3):
        graph = build_layer_graph(name, seed)
        assert_equals_tflite_micro(graph, export_tflite(graph), generate_input(graph, 8))


@pytest.mark.parametrize("name", LAYERS)
def test_litert_matches_reference_within_rounding(name):
    graph = build_layer_graph(name)
    batch = generate_input(graph, 2)
    (result,) = run_litert(export_tflite(graph), batch)
    assert np.abs(result.astype(int) - reference.run(graph, batch)[graph.outputs[0]]).max() <= 2


@pytest.mark.parametrize("name", LAYERS)
def test_exported_file_round_trips(name):
    content = export_tflite(build_layer_graph(name))
    graph = parse_tflite(content)
    assert_equals_tflite_micro(graph, content, generate_input(graph, 2))


@pytest.mark.parametrize("seed", range(8))
def test_random_network_matches_tflite_micro(seed):
    graph = build_random_network(seed)
    assert_equals_tflite_micro(graph, export_tflite(graph), generate_input(graph, 4))


def test_outputs_keep_their_order_and_names():
    net = RandomNetwork((6, 6, 3))
    first, second = net.conv(4), net.max_pool()
    graph = net.finish(second, first)
    content = export_tflite(graph)
    assert_equals_tflite_micro(graph, content, generate_input(graph))
    assert parse_tflite(content).outputs == (second, first)


def test_constants_are_aligned_to_16_bytes():
    content = export_tflite(build_random_network(0))
    model, start = schema.Model.GetRootAs(content), np.frombuffer(content, np.uint8).ctypes.data
    offsets = [model.Buffers(i).DataAsNumpy().ctypes.data - start for i in range(1, model.BuffersLength())]
    assert {offset % 16 for offset in offsets} == {0}


def test_polynomial_is_rejected():
    net = RandomNetwork((4,))
    graph = net.finish(net.polynomial(3))
    assert not can_export(graph)
    with pytest.raises(InputError, match="Polynomial"):
        export_tflite(graph)
