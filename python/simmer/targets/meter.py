"""The profiler, which counts the instructions of a call on an emulated core and models its cycles.

A QEMU plugin counts how often each control-flow edge between two basic blocks is taken. The cycles of an
instruction depend only on its predecessor, so those counts give the exact total without a trace.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from simmer.cores import Core, TimingModel
from simmer.targets import elf_file, emulator, plugin
from simmer.targets.elf_file import Instruction
from simmer.targets.timing import CONDITION_SUFFIX, LOOP_END_MNEMONICS, PIPELINES
from simmer.targets.tools import BuildError, TargetError

type _BasicBlock = tuple[int, int]
"""A start address and an instruction count."""

_CALL = re.compile(f"bl[xr]?{CONDITION_SUFFIX}")


@dataclass
class Measurement:
    """The cost of one call from entry to return. `by_function` has the self cycles of it and its callees."""

    instructions: int = 0
    by_function: Counter[str] = field(default_factory=Counter)

    @property
    def cycles(self) -> int:
        return self.by_function.total()

    def __add__(self, other: Measurement) -> Measurement:
        return Measurement(self.instructions + other.instructions, self.by_function + other.by_function)


def measure(
    core: Core, elf: Path, function: str, cwd: Path | None = None, timeout: float = emulator.TIMEOUT_SECONDS
) -> Measurement:
    """Measure the first call of `function`, which must not be inlined. `timeout` is in seconds."""
    return measure_calls(core, elf, function, cwd, timeout)[0]


def measure_calls(
    core: Core, elf: Path, function: str, cwd: Path | None = None, timeout: float = emulator.TIMEOUT_SECONDS
) -> list[Measurement]:
    """Measure every call of `function` in one run of `elf` in `cwd`, by default its own directory."""
    if core.timing_model is None:
        raise TargetError("cycles are not counted on the host; choose a Cortex target")
    api_version = plugin.find_api_version(core)
    if api_version is None:
        raise BuildError(f"{core.emulator_command[0]} was built without plugins, so it cannot count cycles")
    elf = Path(elf).absolute()
    addresses = elf_file.read_function_ranges(elf).get(function)
    if addresses is None:
        raise TargetError(f"{elf.name} has no function {function!r}")
    code = elf_file.disassemble(core, elf)
    call_sites = [
        f"{address} {address + instruction.size_bytes}"
        for address, instruction in sorted(code.items())
        if _CALL.fullmatch(instruction.mnemonic)
    ]

    directory = cwd or elf.parent
    (directory / "profiler.in").write_text("\n".join([str(addresses.start), *call_sites]))
    (directory / "profiler.so").write_bytes(plugin.build_plugin(api_version))
    emulator.run(core, elf, directory, timeout, ["-plugin", "./profiler.so"])
    profiles = (directory / "profiler.out").read_text().split("return\n")[:-1]
    if not profiles:
        raise TargetError(f"{function} was never called, or did not return")
    return list(map(_CycleEstimator(core.timing_model, code).estimate_call, profiles))


class _CycleEstimator:
    """Converts the plugin's edge counts to modeled cycles. `code` has the instructions by address."""

    def __init__(self, model: TimingModel, code: dict[int, Instruction]) -> None:
        self._model, self._code = model, code
        self._get_edge_cost = cache(self._estimate_edge)

    def estimate_call(self, profile: str) -> Measurement:
        total = Measurement()
        for line in profile.splitlines():
            start, length, next_start, next_length, edge_count, is_in_call = map(int, line.split())
            cost = self._get_edge_cost((start, length), (next_start, next_length), bool(is_in_call))
            total.instructions += edge_count * cost.instructions
            for function, cycles in cost.by_function.items():
                total.by_function[function] += edge_count * cycles
        return total

    def _estimate_edge(self, source: _BasicBlock, target: _BasicBlock, is_in_call: bool) -> Measurement:
        """Return the cost of a taken branch that ends `source`, plus that of `target` if it `is_in_call`."""
        cost, count_cycles = Measurement(), PIPELINES[self._model.pipeline]
        pipeline = list(self._get_instructions(*source))
        if pipeline and self._model.taken_branch_cycles:
            branch, fall_through = pipeline[-1], source[0] + sum(entry.size_bytes for entry in pipeline)
            if target[0] != fall_through or branch.mnemonic in ("b", "bl"):
                cost.by_function[branch.function] += self._model.taken_branch_cycles
                pipeline = []  # A taken branch flushes the pipeline.
        previous = next((entry for entry in pipeline[::-1] if entry.mnemonic not in LOOP_END_MNEMONICS), None)
        for instruction in self._get_instructions(*target) if is_in_call else ():
            cost.instructions += 1
            cost.by_function[instruction.function] += count_cycles(instruction, previous)
            previous = instruction
        return cost

    def _get_instructions(self, address: int, instruction_count: int) -> Iterator[Instruction]:
        for _ in range(instruction_count):
            if address not in self._code:
                raise TargetError(f"the firmware executed address {address:#x}, which is outside its code")
            yield self._code[address]
            address += self._code[address].size_bytes
