"""Programs build and run on every core, and errors name their cause."""

import shutil

import pytest

from simmer.cores import CORES
from simmer.targets import emulator, toolchain
from simmer.targets.tools import TargetError
from support.c_builds import build_program

M0, M4 = CORES["cortex-m0plus"], CORES["cortex-m4"]

LARGE_PROGRAM = r"""
#include <stdio.h>
#include "last.h"
const char constants[6000000] = {[5999999] = LAST};
char memory[900000];
int counter = 2;
int main(void)
{
    volatile int end = sizeof constants - 1;
    FILE *file = fopen("input", "rb");
    size_t count = fread(memory + sizeof memory - 3, 1, 3, file);
    printf("%d %d %d %d %d", constants[end], (int)count, memory[sizeof memory - 1], memory[0], ++counter);
    return 0;
}
"""


@pytest.mark.parametrize("core", CORES.values(), ids=CORES)
def test_build_runs_large_program_in_directory_with_special_characters(core, tmp_path):
    directory = tmp_path / 'my "oven", it\'s $HOME é'
    directory.mkdir()
    (directory / "last.h").write_text("#define LAST 41")
    (directory / "input").write_bytes(bytes([0, 10, 13]))
    assert emulator.run(core, build_program(core, directory, LARGE_PROGRAM)) == "41 3 13 0 3"


@pytest.mark.parametrize("name", ["cortex-m0plus", "cortex-m55", "cortex-a7", "host"])
def test_build_uses_clang_on_request(name, tmp_path):
    text = '#include <stdio.h>\nint main(void) { printf("%d", __clang__); return 0; }'
    assert emulator.run(CORES[name], build_program(CORES[name], tmp_path, text, compiler="clang-19")) == "1"


def test_run_names_function_of_unaligned_load_fault(tmp_path):
    text = """
    int words[2]; char *volatile address = (char *)words + 1;
    __attribute__((noinline)) int load_unaligned(void) { return *(int *)address; }
    int main(void) { return load_unaligned(); }
    """
    assert emulator.run(M4, build_program(M4, tmp_path, text)) == ""
    with pytest.raises(TargetError, match=r"faulted on cortex-m0plus at 0x\w+, in load_unaligned"):
        emulator.run(M0, build_program(M0, tmp_path, text))


@pytest.mark.parametrize(
    ("name", "message"),
    [("cortex-m33", "faulted .* in main"), ("cortex-m55", "faulted .* in main"), ("host", "signal")],
)
def test_run_reports_trap(name, message, tmp_path):
    with pytest.raises(TargetError, match=message):
        emulator.run(
            CORES[name], build_program(CORES[name], tmp_path, "int main(void) { __builtin_trap(); }")
        )


def test_run_reports_exit_status_and_stderr(tmp_path):
    text = '#include <stdio.h>\nint main(void) { fputs("no oven", stderr); return 3; }'
    with pytest.raises(TargetError, match="status 3\nno oven"):
        emulator.run(M4, build_program(M4, tmp_path, text))


def test_run_stops_program_at_timeout(tmp_path):
    with pytest.raises(TargetError, match=r"timed out after 0\.2 s"):
        emulator.run(M4, build_program(M4, tmp_path, "int main(void) { for (;;) {} }"), timeout=0.2)


def test_run_accepts_timeout_above_system_limit(tmp_path):
    elf = build_program(M4, tmp_path, "int main(void) { return 0; }")
    assert emulator.run(M4, elf, timeout=10**6 * emulator.TIMEOUT_SECONDS) == ""


def test_run_reports_program_without_execute_permission(tmp_path):
    (tmp_path / "main.elf").touch()
    with pytest.raises(TargetError, match=r"could not start .*main\.elf: Permission denied"):
        emulator.run(CORES["host"], tmp_path / "main.elf")


def test_build_error_names_source_file(tmp_path):
    with pytest.raises(TargetError, match=r"(?s)compiling main\.c for cortex-m4.*undeclared"):
        build_program(M4, tmp_path, "int main(void) { return oven; }")


@pytest.mark.parametrize("size", [5 << 20, (4 << 20) - 20000])
def test_build_rejects_program_larger_than_memory_map(size, tmp_path):
    with pytest.raises(TargetError, match=r"too large for the emulated cortex-m4.*4 MiB of ram"):
        build_program(M4, tmp_path, f"char memory[{size}]; int main(void) {{ return memory[1]; }}")


def test_require_tools_lists_missing_tools_and_packages(tmp_path, monkeypatch):
    assert toolchain.find_missing_tools(M4) == []
    (tmp_path / "cc").symlink_to(shutil.which("cc"))
    monkeypatch.setenv("PATH", str(tmp_path))
    assert toolchain.find_missing_tools(M4) == [
        "arm-none-eabi-gcc",
        "arm-none-eabi-objdump",
        "qemu-system-arm",
    ]
    with pytest.raises(TargetError, match=r"needs arm-none-eabi-gcc.*apt-get install .*gcc-arm-none-eabi"):
        build_program(M4, tmp_path, "int main(void) { return 0; }")
