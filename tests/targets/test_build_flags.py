"""Firmware links and runs under other float ABIs, instruction sets and instrumentation, and from a cache."""

import pytest

from simmer.cores import CORES
from simmer.targets import emulator, toolchain
from simmer.targets.device import EmulatedFirmware
from simmer.targets.host import PORTABLE_FLAGS, HostFirmware
from simmer.targets.tools import TargetError
from support.c_builds import build_program
from support.firmware import assert_matches_reference, write_firmware
from support.graphs import RandomNetwork

HOST, M4 = CORES["host"], CORES["cortex-m4"]
INSTRUMENTATION = ["-fstack-protector-all", "-finstrument-functions"]
FLOAT_PROGRAM = """
#include <stdio.h>
volatile float factor = 1.5f;
__attribute__((noinline)) float multiply(float value) { return value * factor; }
int main(void) { printf("%d", (int)multiply(28)); return 0; }
"""


def build_pooling_graph():
    network = RandomNetwork((4, 4, 3), 0, pixels=True)
    return network.finish(network.max_pool())


@pytest.mark.parametrize("compiler", [None, "clang-19"])
@pytest.mark.parametrize(
    ("target", "flags"),
    [
        ("cortex-m0plus", INSTRUMENTATION),
        ("cortex-m4", ["-mfloat-abi=hard", *INSTRUMENTATION]),
        ("cortex-m4", ["-march=armv7-m"]),
        ("cortex-m7", ["-mfloat-abi=softfp"]),
        ("cortex-m33", ["-mcpu=cortex-m33+nodsp", "-mfloat-abi=hard"]),
        ("cortex-m55", ["-mfloat-abi=soft"]),
        ("cortex-m55", ["-mcpu=cortex-m55+nomve"]),
        ("cortex-a7", ["-mfpu=vfpv4-d16", *INSTRUMENTATION]),
        ("cortex-a53", ["-mcpu=cortex-a53+nosimd", *INSTRUMENTATION]),
    ],
    ids=lambda value: value if isinstance(value, str) else " ".join(value),
)
def test_build_accepts_machine_and_instrumentation_flags(target, flags, compiler, tmp_path):
    elf = build_program(CORES[target], tmp_path, FLOAT_PROGRAM, flags=["-Werror", *flags], compiler=compiler)
    assert emulator.run(CORES[target], elf) == "42"


def test_instrumented_hard_float_firmware_runs_and_has_a_cost(tmp_path):
    graph = build_pooling_graph()
    write_firmware(tmp_path, graph)
    firmware = EmulatedFirmware(tmp_path, "model", M4, ["-mfloat-abi=hard", *INSTRUMENTATION])
    assert_matches_reference(firmware, graph)
    instrumented, default = firmware.cost(), EmulatedFirmware(tmp_path, "model", M4).cost()
    assert instrumented.flash_bytes > default.flash_bytes
    assert instrumented.cycles > default.cycles


@pytest.mark.parametrize("target", ["cortex-m0plus", "cortex-m55"])
def test_system_calls_support_files_heap_and_errno(target, tmp_path):
    text = """
    #include <errno.h>
    #include <stdio.h>
    #include <stdlib.h>
    int main(void)
    {
        FILE *file = fopen("log", "wb");
        void *volatile large = malloc(1 << 20), *volatile excessive = malloc(1 << 30);
        printf("%d %d %d %d", !!large, !!excessive, errno == ENOMEM, !!fopen("absent", "rb"));
        return fputs("text", file) < 0 || fclose(file);
    }
    """
    assert emulator.run(CORES[target], build_program(CORES[target], tmp_path, text)) == "1 0 1 0"
    assert (tmp_path / "log").read_text() == "text"


def test_stack_protector_reports_an_overwritten_canary(tmp_path):
    text = """
    volatile int count = 12;
    int main(void) { volatile char bytes[8]; for (int i = 0; i < count; i++) { bytes[i] = 0; } return 0; }
    """
    with pytest.raises(TargetError, match="stack canary overwritten"):
        emulator.run(M4, build_program(M4, tmp_path, text, flags=["-O0", "-fstack-protector-all"]))


def test_portable_flags_exclude_every_vector_header(tmp_path):
    network = RandomNetwork((5, 6, 8), 0)
    graph = network.finish(network.conv(8))
    write_firmware(tmp_path, graph, "host")
    for header in ("immintrin.h", "emmintrin.h", "arm_neon.h"):
        (tmp_path / header).write_text("#error vector header included")
    assert_matches_reference(HostFirmware(tmp_path, "model", PORTABLE_FLAGS), graph)
    with pytest.raises(TargetError, match="vector header included"):
        HostFirmware(tmp_path, "model")


def test_object_cache_is_keyed_by_content_and_flags(tmp_path):
    cache_directory = tmp_path / "cache"

    def run_program(name, value, flags=()):
        directory = tmp_path / name
        directory.mkdir()
        (directory / "outer.h").write_text('#include "inner.h"')
        (directory / "inner.h").write_text(f"#define VALUE {value}")
        text = '#include <stdio.h>\n#include "outer.h"\nint main(void) { printf("%d", VALUE); return 0; }'
        elf = build_program(HOST, directory, text, flags=flags, cache_directory=cache_directory)
        return emulator.run(HOST, elf), len(list(cache_directory.iterdir()))

    assert run_program("first", "X", ["-DX=1"]) == ("1", 1)
    assert run_program("same", "X", ["-DX=1"]) == ("1", 1)
    assert run_program("flag", "X", ["-DX=2"]) == ("2", 2)
    assert run_program("header", "X + 2", ["-DX=1"]) == ("3", 3)
    for entry in cache_directory.iterdir():
        entry.write_bytes(b"cached")
    source = tmp_path / "same" / "main.c"
    (path,) = toolchain.compile_objects(HOST, [source], [], tmp_path, ["-DX=1"], None, cache_directory)
    assert path.read_bytes() == b"cached"
