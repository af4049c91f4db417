"""One record for each core: its capabilities, compiler flags, emulator, memory map and timing model.

CONTRIBUTING.md lists the steps for adding a core.
"""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from simmer.errors import InputError

InstructionSet = Literal["thumb1", "thumb2", "dsp", "helium", "neon", "host"]
MIB = 1 << 20


class MemoryMap(NamedTuple):
    """The address and the size in bytes of each memory region of an emulated machine."""

    code: tuple[int, int]
    constants: tuple[int, int]
    ram: tuple[int, int]


class TimingModel(NamedTuple):
    """`pipeline` selects the instruction timings in targets/timing.py. Reports show `description`."""

    pipeline: Literal["m0plus", "m3", "m4", "m55", "single_cycle"]
    taken_branch_cycles: int
    description: str


@dataclass(frozen=True)
class Core:
    """A value of `--target`. The defaults describe a 32-bit core without vector or DSP instructions."""

    name: str
    instruction_set: InstructionSet
    vector_bytes: int = 0
    """The size of a SIMD register, or 0 without a vector unit."""
    has_dsp: bool = False
    """Whether the core has the Cortex-M DSP extension."""
    has_divide: bool = True
    has_unaligned_access: bool = True
    pointer_bytes: int = 4
    triple: str = ""
    """The prefix of the GNU cross tools. It is empty for the host."""
    compiler_flags: tuple[str, ...] = ()
    emulator_command: tuple[str, ...] = ()
    """The QEMU command line, to which a program's path is appended. It is empty for the host."""
    debian_packages: tuple[str, ...] = ()
    """The packages that provide the cross tools and the emulator."""
    memory_map: MemoryMap | None = None
    """None if programs run under an operating system."""
    timing_model: TimingModel | None = None
    """None for the host, whose cycles are not counted."""

    @property
    def cost_table_name(self) -> str:
        """The core whose cost table the planner uses. The host has none, and uses a 64-bit Arm core's."""
        return self.name if self.timing_model else "cortex-a53"

    def get_tool(self, name: str) -> str:
        """Return the command of the GNU tool `name`, such as "gcc" or "objdump", for this core."""
        return f"{self.triple}-{name}" if self.triple else {"gcc": "cc"}.get(name, name)


def _build_semihosting_fields(flags: str, qemu_machine: str, memory_map: MemoryMap) -> dict[str, Any]:
    """Return the toolchain fields of a Cortex-M core, which runs with semihosting on `qemu_machine`."""
    command = f"qemu-system-arm -M {qemu_machine} -display none -monitor none -serial null -semihosting"
    return {
        "triple": "arm-none-eabi",
        "compiler_flags": ("-mthumb", *flags.split()),
        "emulator_command": (*command.split(), "-kernel"),
        "debian_packages": ("gcc-arm-none-eabi", "libnewlib-arm-none-eabi", "qemu-system-arm"),
        "memory_map": memory_map,
    }


def _build_linux_fields(triple: str, flags: str, qemu_command: str, libc_package: str) -> dict[str, Any]:
    """Return the toolchain fields of a Cortex-A core, which runs under QEMU's user mode."""
    return {
        "triple": triple,
        "compiler_flags": tuple(flags.split()),
        "emulator_command": tuple(qemu_command.split()),
        "debian_packages": (f"gcc-{triple}", libc_package, "qemu-user"),
        "timing_model": TimingModel("single_cycle", 0, "instructions run; this core has no timing model"),
    }


def _build_mps2_memory_map(constants: int, code: int = 0, ram: int = 0x2000_0000) -> MemoryMap:
    """Return the memory map of an MPS2 machine. `constants` is the address of its largest memory."""
    return MemoryMap((code, 4 * MIB), (constants, 16 * MIB), (ram, 4 * MIB))


_M4_SUBSTITUTE = "what the same instructions would take on Cortex-M4; {} has no model"
_CORES = (
    Core(
        "cortex-m0plus",
        "thumb1",
        has_divide=False,
        has_unaligned_access=False,
        timing_model=TimingModel(
            "m0plus", 1, "modeled from Cortex-M0+ timings, with the one-cycle multiplier"
        ),
        # The micro:bit, with enlarged memories. Its Cortex-M0 has the instructions and alignment of the M0+.
        **_build_semihosting_fields(
            "-mcpu=cortex-m0plus -mfloat-abi=soft",
            f"microbit -global nrf51-soc.flash-size={20 * MIB} -global nrf51-soc.sram-size={16 * MIB}",
            MemoryMap((0, 4 * MIB), (4 * MIB, 16 * MIB), (0x2000_0000, 16 * MIB)),
        ),
    ),
    Core(
        "cortex-m3",
        "thumb2",
        timing_model=TimingModel("m3", 2, "modeled from Cortex-M3 timings"),
        **_build_semihosting_fields(
            "-mcpu=cortex-m3 -mfloat-abi=soft", "mps2-an385", _build_mps2_memory_map(0x2100_0000)
        ),
    ),
    Core(
        "cortex-m4",
        "dsp",
        has_dsp=True,
        timing_model=TimingModel("m4", 2, "modeled from Cortex-M4 timings"),
        **_build_semihosting_fields(
            "-mcpu=cortex-m4 -mfloat-abi=soft", "mps2-an386", _build_mps2_memory_map(0x2100_0000)
        ),
    ),
    Core(
        "cortex-m7",
        "dsp",
        has_dsp=True,
        timing_model=TimingModel("m4", 2, _M4_SUBSTITUTE.format("M7")),
        **_build_semihosting_fields(
            "-mcpu=cortex-m7 -mfloat-abi=soft", "mps2-an500", _build_mps2_memory_map(0x6000_0000)
        ),
    ),
    Core(
        "cortex-m33",
        "dsp",
        has_dsp=True,
        timing_model=TimingModel("m4", 2, _M4_SUBSTITUTE.format("M33")),
        **_build_semihosting_fields(
            "-mcpu=cortex-m33 -mfloat-abi=soft",
            "mps2-an505",
            _build_mps2_memory_map(0x8000_0000, 0x1000_0000, 0x3800_0000),
        ),
    ),
    Core(
        "cortex-m55",
        "helium",
        vector_bytes=16,
        has_dsp=True,
        timing_model=TimingModel("m55", 0, "roughly modeled, with two-beat Helium instructions that overlap"),
        **_build_semihosting_fields(
            "-mcpu=cortex-m55 -mfloat-abi=hard",
            "mps3-an547",
            MemoryMap((0, MIB // 2), (0x6000_0000, 128 * MIB), (0x6800_0000, 128 * MIB)),
        ),
    ),
    Core(
        "cortex-a7",
        "neon",
        vector_bytes=16,
        **_build_linux_fields(
            "arm-linux-gnueabihf",
            "-mcpu=cortex-a7 -mfpu=neon-vfpv4 -mfloat-abi=hard",
            "qemu-arm -cpu cortex-a7",
            "libc6-dev-armhf-cross",
        ),
    ),
    Core(
        "cortex-a53",
        "neon",
        vector_bytes=16,
        pointer_bytes=8,
        **_build_linux_fields(
            "aarch64-linux-gnu", "-mcpu=cortex-a53", "qemu-aarch64 -cpu cortex-a53", "libc6-dev-arm64-cross"
        ),
    ),
    Core("host", "host", vector_bytes=16, pointer_bytes=8),
)
CORES = {core.name: core for core in _CORES}
DEFAULT_CORE = "cortex-m4"


def core_named(name: str) -> Core:
    """Return the core `name`, ignoring case, or raise InputError."""
    try:
        return CORES[name.strip().lower()]
    except KeyError:
        raise InputError(f"unknown target {name!r}; choose one of {', '.join(CORES)}") from None
