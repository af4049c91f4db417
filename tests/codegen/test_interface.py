"""The generated headers, as a firmware engineer uses them."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from scipy.special import softmax

from simmer.cores import CORES
from simmer.graph import Quantization
from simmer.graph.operators import RELU
from simmer.int8.qparams import dequantize_array
from simmer.quantize import reference
from simmer.targets.host import HostFirmware
from support.c_builds import STRICT, WARNINGS
from support.firmware import write_firmware
from support.graphs import RandomNetwork, generate_input

OK, NULL, ALIGNMENT, SIZE, ARGUMENT, CHECKSUM, ANSWER = 0, -1, -2, -3, -4, -5, -6
LABELS = ('say "hi"', "crème brûlée", "a\\n??/", "*/ #error\n%s", "1\x012", "")
MANUAL_PATH = Path(__file__).parents[2] / "docs" / "reference" / "c-api.md"


def build_classifier(seed=0, head="linear"):
    """Return a graph and the name of its cut."""
    net = RandomNetwork((10, 6, 3), seed, pixels=True)
    net.conv(5, clamp=RELU)
    cut = net.max_pool()
    net.linear(7, net.flatten())
    net.activation("softplus")
    return net.finish(getattr(net, head)(len(LABELS))), cut


class FirmwareFunctions:
    """Calls the functions of a generated firmware by name."""

    def __init__(self, directory, graph, **fields):
        write_firmware(directory, graph, name="oven", **fields)
        self.load(directory)

    def load(self, directory):
        self.firmware = HostFirmware(directory, "oven", ("-O1", *STRICT))
        self.ffi, self.arena = self.firmware.library.ffi, self.firmware.allocate_arena()
        self.start, self.size = self.ffi.cast("char *", self.arena.ctypes.data), len(self.arena)

    def __call__(self, result, name, *arguments):
        parameters = ", ".join("size_t" if isinstance(each, int) else "void *" for each in arguments)
        return self.firmware.library.get_function(result, f"oven_{name}", parameters)(*arguments)

    def run(self, sample):
        self.ffi.memmove(self("void *", "input", self.start), sample, sample.size)
        assert self("int", "run", self.start, self.size) == OK


@pytest.fixture(scope="module")
def oven(tmp_path_factory):
    return FirmwareFunctions(tmp_path_factory.mktemp("oven"), build_classifier()[0], labels=LABELS)


@pytest.mark.parametrize("call", [("run",), ("self_test",), ("step", 0)])
def test_invalid_arena_returns_error_and_is_not_written(oven, call):
    name, *arguments = call
    oven.arena[:] = 7
    assert oven("int", name, oven.ffi.NULL, oven.size, *arguments) == NULL
    assert oven("int", name, oven.start + 1, oven.size, *arguments) == ALIGNMENT
    assert oven("int", name, oven.start, oven.size - 1, *arguments) == SIZE
    assert (oven.arena == 7).all()
    assert oven("int", name, oven.start, oven.size, *arguments) == OK


def test_out_of_range_index_returns_error_value(oven):
    assert oven("int", "step", oven.start, oven.size, len(oven.firmware.layout.steps)) == ARGUMENT
    assert oven("void *", "output", oven.start, 1) == oven("void *", "input", oven.ffi.NULL) == oven.ffi.NULL
    assert [oven("size_t", "output_bytes", index) for index in (0, 1)] == [len(LABELS), 0]
    assert oven("char *", "label", len(LABELS)) == oven.ffi.NULL
    assert oven("unsigned", "confidence", oven.start, len(LABELS)) == 0


def test_labels_round_trip_through_c_literals(oven):
    assert tuple(oven.ffi.string(oven("char *", "label", i)).decode() for i in range(len(LABELS))) == LABELS


@pytest.mark.parametrize("ending", ["logits", "softmax", "uint8"])
def test_top_class_and_confidence_match_scores(ending, tmp_path):
    net = RandomNetwork((40,), seed=3)
    net.linear(9)
    if ending != "logits":
        net.softmax()
    if ending == "uint8":
        net.requantize(Quantization(1 / 256, 0, "uint8"))
    graph = net.finish()
    functions, batch = FirmwareFunctions(tmp_path, graph), generate_input(graph, 20)
    scores = dequantize_array(reference.run(graph, batch)[net.last], net[net.last].qparams)
    for sample, real in zip(batch, softmax(scores, axis=1) if ending == "logits" else scores, strict=True):
        functions.run(sample)
        assert functions("size_t", "top_class", functions.start) == real.argmax()
        actual = [functions("unsigned", "confidence", functions.start, index) for index in range(9)]
        np.testing.assert_allclose(actual, 1000 * real, atol=1)


@pytest.mark.parametrize(
    ("pattern", "change", "status"),
    [
        (r"(_net_0_\w+\[.*\n)-?\d+", r"\g<1>-128", CHECKSUM),
        (r"(simmer_lookup_table\(.*), \d+\)", r"\1, 0)", ANSWER),
    ],
)
def test_self_test_detects_changed_constants_and_code(pattern, change, status, tmp_path):
    functions = FirmwareFunctions(tmp_path, build_classifier()[0])
    source = tmp_path / "oven.c"
    source.write_text(re.sub(pattern, change, source.read_text(), count=1))
    functions.load(tmp_path)
    assert functions("int", "self_test", functions.start, functions.size) == status


def test_layer_name_cannot_terminate_its_comment(tmp_path):
    net = RandomNetwork((4, 4, 2))
    conv = net[net.conv(3)]
    name = net.builder.add("a */ #error b /* \\\n??/", conv.operator, "input", quantization=conv.quantization)
    functions = FirmwareFunctions(tmp_path, net.finish(name))
    assert functions("int", "self_test", functions.start, functions.size) == OK


def compile_and_run(directory, sources, includes=()):
    """Build a program from the C and C++ `sources`, and return its standard output."""
    objects = [directory / f"{index}.o" for index in range(len(sources))]
    for source, target in zip(sources, objects, strict=True):
        compiler = ("c++", "-std=c++11") if source.suffix == ".cpp" else ("cc", "-std=c99")
        subprocess.run(
            [*compiler, *WARNINGS, *(f"-I{path}" for path in includes), "-c", source, "-o", target],
            check=True,
        )
    subprocess.run(["c++", *objects, "-o", directory / "program"], check=True)
    return subprocess.run([directory / "program"], check=True, capture_output=True).stdout


def test_two_models_share_an_arena_from_c_and_cpp(tmp_path):
    directories = [tmp_path / name for name in ("oven", "fridge")]
    for seed, directory in enumerate(directories):
        graph, cut = build_classifier(seed)
        write_firmware(directory, graph, name=directory.name, labels=LABELS, cut=cut)
    self_tests = "fridge_self_test(arena, size) || oven_self_test(arena, size)"
    headers = "".join(
        f'#include "{directory.name}{part}.h"\n' for directory in directories for part in ("", "_head")
    )
    (tmp_path / "check.cpp").write_text(
        f'{headers}extern "C" int check(void *arena, size_t size) {{ return {self_tests}; }}\n'
    )
    (tmp_path / "main.c").write_text(
        headers + "#include <stdio.h>\nint check(void *arena, size_t size);\n"
        "static uint8_t arena[OVEN_ARENA_BYTES + FRIDGE_ARENA_BYTES] __attribute__((aligned(16)));\n"
        "int main(void) {\n"
        '    printf("%d %d", check(arena, sizeof arena), oven_self_test(arena, sizeof arena));\n'
        "}\n"
    )
    sources = [tmp_path / "check.cpp", tmp_path / "main.c", *tmp_path.glob("*/*.c")]
    assert compile_and_run(tmp_path, sources, directories) == b"0 0"


@pytest.mark.parametrize(
    ("head", "suffix", "core"), [("linear", ".c", "cortex-m55"), ("polynomial", ".cpp", "cortex-m4")]
)
def test_head_header_runs_without_other_files(head, suffix, core, tmp_path):
    graph, cut = build_classifier(head=head)
    write_firmware(tmp_path / "firmware", graph, core, name="oven", cut=cut)
    header = (tmp_path / "firmware" / "oven_head.h").rename(tmp_path / "oven_head.h").read_text()
    tensors = reference.run(graph, generate_input(graph))
    features = ", ".join(map(str, tensors[cut].ravel()))
    (tmp_path / f"main{suffix}").write_text(
        '#include "oven_head.h"\n#include <stdio.h>\n'
        f"static const int8_t features[OVEN_HEAD_INPUT_BYTES] = {{{features}}};\n"
        "static uint8_t arena[OVEN_HEAD_ARENA_BYTES] __attribute__((aligned(16)));\n"
        "int main(void) { return oven_head_run(features, arena, sizeof arena) ||\n"
        "    !fwrite(oven_head_output(arena, 0), OVEN_HEAD_OUTPUT_BYTES, 1, stdout); }\n"
    )
    assert compile_and_run(tmp_path, [tmp_path / f"main{suffix}"]) == tensors[graph.outputs[0]].tobytes()
    macros = dict(re.findall(r"#define OVEN_HEAD_INPUT_(\w+) \(?([-\d.e]+)", header))
    assert [int(macros[axis]) for axis in ("HEIGHT", "WIDTH", "CHANNELS")] == [5, 3, 5]
    assert np.float32(macros["SCALE"]) == np.float32(graph[cut].qparams.scale)
    assert int(macros["ZERO_POINT"]) == graph[cut].qparams.zero_point


@pytest.mark.parametrize("core", ["cortex-m4", "cortex-m55"])
def test_head_header_compiles_as_cpp_for_target(core, tmp_path):
    net = RandomNetwork((8, 8, 16))
    cut = net.depthwise()
    net.add(cut, net.conv(16))
    net.average_pool()
    write_firmware(tmp_path, net.finish(net.linear(5, net.flatten())), core, name="oven", cut=cut)
    (tmp_path / "main.cpp").write_text('#include "oven_head.h"\n')
    command = [
        CORES[core].get_tool("g++"),
        *CORES[core].compiler_flags,
        "-std=c++17",
        *WARNINGS,
        "-fsyntax-only",
        tmp_path / "main.cpp",
    ]
    subprocess.run(command, check=True)


def test_manual_snippets_build_and_run(tmp_path):
    graph, cut = build_classifier()
    write_firmware(tmp_path, graph, name="oven", labels=LABELS, cut=cut)
    snippets = re.findall(r"```c\n(.*?)```", MANUAL_PATH.read_text(), re.DOTALL)
    main = """
        static void feed(void) {}
        int main(void)
        {
            static const uint8_t zeros[OVEN_INPUT_BYTES + OVEN_HEAD_INPUT_BYTES];
            return !classify(zeros) || run_with_watchdog(feed) || !scores_of((const int8_t *)zeros);
        }
    """
    (tmp_path / "main.c").write_text("\n".join([*snippets, main]))
    assert compile_and_run(tmp_path, list(tmp_path.glob("*.c"))) == b""
