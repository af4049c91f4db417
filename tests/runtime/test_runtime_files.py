"""The runtime files of a firmware directory cover its core and the host, and no other instruction set."""

import platform
import re

import pytest

from simmer.codegen import runtime_files
from simmer.codegen.kernels.registry import list_kernels
from simmer.cores import CORES
from support import kernel_tester
from support.conv_layers import build_conv_layer
from support.firmware import write_firmware
from support.graphs import RandomNetwork
from support.operator_layers import build_random_kernel

ALL_SOURCES = [
    "simmer_camera.h",
    *(name for name in runtime_files.list_runtime_files() if name.endswith(".c")),
]


def list_instruction_sets(file_names):
    return set(re.findall(r"simmer_(thumb1|thumb2|dsp|helium|neon|avx2)", " ".join(file_names)))


@pytest.mark.parametrize(("machine", "host_set"), [("x86_64", "avx2"), ("arm64", "neon")])
@pytest.mark.parametrize(
    ("core_name", "expected"),
    [
        ("cortex-m0plus", {"thumb1"}),
        ("cortex-m3", {"thumb2"}),
        ("cortex-m4", {"thumb2", "dsp"}),
        ("cortex-m55", {"thumb2", "dsp", "helium"}),
        ("cortex-a53", {"neon"}),
        ("host", {"neon", "avx2"}),
    ],
)
def test_only_core_and_host_headers_are_selected(core_name, expected, machine, host_set, monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: machine)
    files = runtime_files.collect_sources(ALL_SOURCES, CORES[core_name])
    assert list_instruction_sets(files) == expected | {host_set}
    assert set(re.findall(r'#include "(.*)"', "".join(files.values()))) <= set(files)


@pytest.mark.parametrize(
    ("planned_name", "built_name"),
    [("cortex-m0plus", "cortex-m4"), ("cortex-m3", "cortex-m55"), ("cortex-m4", "cortex-a53")],
)
def test_selected_files_run_on_another_core(planned_name, built_name, tmp_path, monkeypatch):
    core = CORES[planned_name]
    files = runtime_files.collect_sources(ALL_SOURCES, core)
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(runtime_files, "INCLUDE_DIRECTORIES", [tmp_path])
    monkeypatch.setattr(
        runtime_files, "list_runtime_files", lambda: {name: tmp_path / name for name in files}
    )
    layers = [build_conv_layer((4, 4, 8), 8), build_conv_layer((4, 5, 8), 8, groups=8)]
    kernels = {kernel.family: kernel for layer in layers for kernel in list_kernels(layer, core)}
    cases = [
        kernel_tester.Case(kernel) for kernel in (*kernels.values(), build_random_kernel("add", core, 8))
    ]
    kernel_tester.check_cases(cases, CORES[built_name], tmp_path)


def test_firmware_directory_and_head_omit_other_cores(tmp_path, monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    network = RandomNetwork((8, 8, 3), pixels=True)
    cut = network.conv(8)
    network.add(cut, network.conv(8))
    write_firmware(tmp_path, network.finish(), "cortex-m4", cut=cut)
    assert list_instruction_sets(path.name for path in tmp_path.iterdir()) == {"thumb2", "dsp"}
    assert not re.search("arm_neon|arm_mve", (tmp_path / "model_head.h").read_text())
