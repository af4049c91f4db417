"""Finds a broken compiler or emulator before long work, by building and running a minimal program."""

from collections.abc import Iterator
from contextlib import contextmanager

from elftools.common.exceptions import ELFError

from simmer.cores import CORES, Core
from simmer.targets import elf_file, emulator, meter, plugin, toolchain
from simmer.targets.host import HostLibrary
from simmer.targets.tools import BuildError, TargetError, create_temporary_directory

_TIMEOUT_SECONDS = 30
_PROGRAM = """
#include <stdio.h>
int probe(int value) { return value + 1; }
int (*volatile call_probe)(int) = probe;
int main(void) { return putchar(call_probe('A')) == EOF; }
"""
_EXPECTED_OUTPUT = "B"


def check_toolchain(core: Core) -> None:
    """Raise InputError, naming the tool and the cause, if a tool for the host or for `core` is broken.

    Missing cross tools and a QEMU without plugins are not errors: verification reports what it omits.
    """
    toolchain.require_tools(CORES["host"])
    with create_temporary_directory() as directory:
        source = directory / "probe.c"
        source.write_text(_PROGRAM)
        with _attribute_errors("cc"):
            HostLibrary([source], []).get_function("int", "probe", "int")
        with _attribute_errors(core.get_tool("gcc")):
            if toolchain.find_missing_tools(core):
                return
            objects = toolchain.compile_objects(core, [source], [], directory)
            elf = toolchain.link_program(core, objects, directory / "probe.elf")
            elf_file.read_section_sizes(elf)
        runner = core.emulator_command[0] if core.emulator_command else "cc"
        with _attribute_errors(runner):
            output = emulator.run(core, elf, timeout=_TIMEOUT_SECONDS)
            if output != _EXPECTED_OUTPUT:
                raise TargetError(f"a test program printed {output[:80]!r}, expected {_EXPECTED_OUTPUT!r}")
            if plugin.find_api_version(core) is None:
                return
        with _attribute_errors(core.get_tool("objdump")):
            if not elf_file.disassemble(core, objects[0]):
                raise TargetError("the disassembly of a test program has no instructions")
        with _attribute_errors(f"the cycle-counting plugin of {runner}"):
            meter.measure(core, elf, "probe", timeout=_TIMEOUT_SECONDS)


@contextmanager
def _attribute_errors(tool_name: str) -> Iterator[None]:
    """Convert a failure in the block to a BuildError that names `tool_name`."""
    try:
        yield
    except (TargetError, OSError, ELFError) as error:
        raise BuildError(f"{tool_name} does not work: {error}") from None
