"""The compiler flags of the tests, and a builder for single-file programs."""

from typing import NamedTuple

from simmer.cores import CORES, Core
from simmer.targets import toolchain
from simmer.targets.host import NATIVE_FLAGS, PORTABLE_FLAGS

WARNINGS = ("-Wall", "-Wextra", "-Werror")
STRICT = ("-std=c99", *WARNINGS)
SANITIZERS = ("-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")
ALLOW_FALLBACK = "-DSIMMER_ALLOW_FALLBACK"
_FLOAT_ABIS = ("soft", "softfp", "hard")


class Processor(NamedTuple):
    """The processor that C is compiled for and run on, which may differ from the planned target."""

    core: Core
    instruction_set: str
    flags: tuple[str, ...] = ()
    float_abis: tuple[str, ...] = ()
    """The values of -mfloat-abi that leave `instruction_set` available; empty where there is no choice."""


PROCESSORS = {
    "portable": Processor(CORES["host"], "portable", tuple(PORTABLE_FLAGS[1:])),
    "host": Processor(CORES["host"], "host baseline"),
    "native": Processor(CORES["host"], "host native", (NATIVE_FLAGS,)),
    "m0plus": Processor(CORES["cortex-m0plus"], "thumb1", (), ("soft",)),
    "m3": Processor(CORES["cortex-m3"], "thumb2", (), ("soft",)),
    "m4": Processor(CORES["cortex-m4"], "dsp", ("-mfpu=fpv4-sp-d16",), _FLOAT_ABIS),
    "m7": Processor(CORES["cortex-m7"], "dsp", ("-mfpu=fpv5-d16",), _FLOAT_ABIS),
    "m33": Processor(CORES["cortex-m33"], "dsp", ("-mfpu=fpv5-sp-d16",), _FLOAT_ABIS),
    "m33-nodsp": Processor(CORES["cortex-m33"], "thumb2", ("-mcpu=cortex-m33+nodsp",), _FLOAT_ABIS),
    "m55": Processor(CORES["cortex-m55"], "helium", (), ("softfp", "hard")),
    "m55-soft": Processor(CORES["cortex-m55"], "dsp", (), ("soft",)),
    "a7": Processor(CORES["cortex-a7"], "neon", (), ("hard",)),
    "a7-noneon": Processor(CORES["cortex-a7"], "armv7-a scalar", ("-mfpu=vfpv4-d16",), ("hard",)),
    "a53": Processor(CORES["cortex-a53"], "neon"),
}


def build_program(core, directory, text, **options):
    (directory / "main.c").write_text(text)
    return toolchain.build(core, [directory / "main.c"], [directory], directory / "main.elf", **options)
