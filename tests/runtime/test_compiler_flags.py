"""Firmware computes the same bytes under the compiler options that projects commonly set."""

from functools import cache

import pytest
from elftools.elf.elffile import ELFFile

from simmer.codegen import runtime_files
from simmer.codegen.kernels.registry import list_kernels
from simmer.cores import CORES
from simmer.targets import toolchain
from support import kernel_tester
from support.c_builds import STRICT
from support.conv_layers import build_conv_layer, build_linear_layer
from support.firmware import write_firmware
from support.graphs import RandomNetwork
from support.operator_layers import build_random_kernel
from support.sample_models import run_command

CLANG = "clang-19"
MICROCONTROLLERS = ("cortex-m0plus", "cortex-m3", "cortex-m4", "cortex-m55")
CODE_INSERTING_FLAGS = (
    "-fstack-protector-all -finstrument-functions -pg --coverage -fsanitize=undefined "
    "-fsanitize-coverage=trace-pc -fpatchable-function-entry=4"
)


@cache
def list_cases(core_name):
    """Return one case for each kernel family and assembly microkernel of the core."""
    core = CORES[core_name]
    layers = [
        build_conv_layer((4, 4, 8), 8),
        build_conv_layer((3, 3, 32), 8, window=1),
        build_conv_layer((4, 5, 16), 16, groups=16),
        build_linear_layer((40,), 8),
    ]
    kernels = {
        (index, kernel.family): kernel
        for index, layer in enumerate(layers)
        for kernel in list_kernels(layer, core)
    }
    others = [build_random_kernel(kind, core, 8) for kind in ("add", "max pool", "average pool")]
    return [kernel_tester.Case(kernel) for kernel in (*kernels.values(), *others)]


@pytest.mark.parametrize(
    ("core_name", "compiler", "flags"),
    [
        *((name, None, "-fstack-protector-all -finstrument-functions") for name in MICROCONTROLLERS),
        *((name, None, "-flto -flto-partition=1to1") for name in ("cortex-m0plus", "cortex-m55")),
        ("cortex-m0plus", None, "-O0 -mpure-code"),
        ("cortex-m3", None, "-Og -fno-omit-frame-pointer -ffixed-r9"),
        ("cortex-m4", None, "-O0 -mfloat-abi=hard -mfpu=fpv4-sp-d16"),
        ("cortex-m55", None, "-O0 -fPIC"),
        ("cortex-m4", CLANG, "-O0 -fstack-protector-all -finstrument-functions"),
        ("cortex-m55", CLANG, "-fno-omit-frame-pointer -fstack-protector-all"),
    ],
)
def test_kernels_match_reference_under_flags(core_name, compiler, flags, tmp_path):
    kernel_tester.check_cases(list_cases(core_name), CORES[core_name], tmp_path, flags.split(), compiler)


@pytest.mark.parametrize("compiler", [None, CLANG])
@pytest.mark.parametrize("core_name", MICROCONTROLLERS)
def test_instrumentation_leaves_assembly_unchanged(core_name, compiler, tmp_path):
    source = tmp_path / "kernels.c"
    texts = (
        kernel_tester.emit_kernel(case.kernel, f"case{index}", case.layout[0])
        for index, case in enumerate(list_cases(core_name))
    )
    source.write_text("".join(texts))

    def read_microkernels(flags):
        (path,) = toolchain.compile_objects(
            CORES[core_name], [source], runtime_files.INCLUDE_DIRECTORIES, tmp_path, flags.split(), compiler
        )
        with path.open("rb") as file:
            sections = ELFFile(file).iter_sections("SHT_PROGBITS")
            return {each.name: each.data() for each in sections if each.name.startswith(".text.simmer_")}

    expected = read_microkernels("")
    assert expected
    # Clang has no -fpatchable-function-entry for 32-bit Arm.
    flags = CODE_INSERTING_FLAGS.rpartition(" ")[0] if compiler else CODE_INSERTING_FLAGS
    assert read_microkernels(flags) == expected


@pytest.mark.parametrize("core_name", [*MICROCONTROLLERS, "cortex-a7"])
def test_add_compiles_with_fewest_free_registers(core_name, tmp_path):
    """The flags reserve the frame pointer and the PIC base. The addition has the most operands."""
    flags = ["-O0", "-fno-omit-frame-pointer", "-fPIC", "-msingle-pic-base"]
    flags += ["-mfpu=vfpv4"] if core_name == "cortex-a7" else []
    source = runtime_files.list_runtime_files()["simmer_add.c"]
    (path,) = toolchain.compile_objects(
        CORES[core_name], [source], runtime_files.INCLUDE_DIRECTORIES, tmp_path, flags
    )
    assert "simmer_add_abi" in run_command("arm-none-eabi-nm", path)


def test_clang_accepts_helium_assembly_under_lto(tmp_path):
    source = runtime_files.list_runtime_files()["simmer_vector_gemm.c"]
    (path,) = toolchain.compile_objects(
        CORES["cortex-m55"], [source], runtime_files.INCLUDE_DIRECTORIES, tmp_path, ["-flto"], CLANG
    )
    is_bitcode = path.read_bytes().startswith(b"BC")
    assert is_bitcode


def compile_model(directory, core_name, flags):
    """Compile a model for `core_name` with the compiler command `flags`, and return the diagnostics."""
    network = RandomNetwork((4, 4, 4))
    write_firmware(directory, network.finish(network.conv(4)), core_name)
    return run_command(*flags.split(), *STRICT, "-fsyntax-only", directory / "model.c")


@pytest.mark.parametrize(
    ("core_name", "command", "expected"),
    [
        ("cortex-m3", "arm-none-eabi-gcc -mcpu=cortex-m0plus", "-mcpu=cortex-m3"),
        ("cortex-m33", "arm-none-eabi-gcc -mcpu=cortex-m33+nodsp", "without +nodsp"),
        ("cortex-m55", "arm-none-eabi-gcc -mcpu=cortex-m55 -mfloat-abi=soft", "-mfloat-abi=hard"),
        ("cortex-m55", "arm-none-eabi-gcc -mcpu=cortex-m55+nomve -mfloat-abi=hard", "without +nomve"),
        ("cortex-a7", "arm-linux-gnueabihf-gcc -mcpu=cortex-a7 -mfpu=vfpv4", "-mfpu=neon-vfpv4"),
        ("cortex-a53", "aarch64-linux-gnu-gcc -mcpu=cortex-a53+nosimd", "without +nosimd"),
        ("cortex-m4", f"{CLANG} --target=arm-linux-gnueabihf -mcpu=cortex-m3", "DSP"),
    ],
)
def test_build_without_target_instructions_names_flags(core_name, command, expected, tmp_path):
    assert expected in compile_model(tmp_path, core_name, command)
    assert compile_model(tmp_path, core_name, f"{command} -DSIMMER_ALLOW_FALLBACK") == ""


@pytest.mark.parametrize("core_name", CORES)
def test_builds_for_target_and_for_host_are_silent(core_name, tmp_path):
    core = CORES[core_name]
    for command in (" ".join([core.get_tool("gcc"), *core.compiler_flags]), "cc", "aarch64-linux-gnu-gcc"):
        assert compile_model(tmp_path, core_name, command) == ""
