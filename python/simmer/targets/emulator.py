"""Runs a program from `toolchain.build` on its emulated core."""

import re
from collections.abc import Sequence
from pathlib import Path

from simmer.cores import Core
from simmer.targets.elf_file import read_function_ranges
from simmer.targets.tools import TargetError, run_tool

TIMEOUT_SECONDS = 600.0


def run(
    core: Core,
    elf: Path,
    cwd: Path | None = None,
    timeout: float = TIMEOUT_SECONDS,
    qemu_options: Sequence[str] = (),
) -> str:
    """Run `elf` in `cwd`, by default its own directory, and return its standard output.

    Raises TargetError if it faults, exits with a nonzero status, or exceeds `timeout` seconds.
    """
    elf = Path(elf).absolute()
    command = [*core.emulator_command[:1], *qemu_options, *core.emulator_command[1:], str(elf)]
    try:
        return run_tool(
            command, f"running the firmware on {core.name}", cwd or elf.parent, timeout, TargetError
        )
    except TargetError as error:
        fault = re.search(r"processor fault at (0x[0-9a-f]+)", str(error))
        if fault is None:
            raise
        names = (name for name, span in read_function_ranges(elf).items() if int(fault[1], 16) in span)
        function = next(names, "no known function")
        raise TargetError(f"the firmware faulted on {core.name} at {fault[1]}, in {function}") from error
