"""The modeled cycles of each instruction, at zero wait states, for each `TimingModel.pipeline`."""

import re
from collections.abc import Callable
from functools import partial

from simmer.cores import Core
from simmer.targets.elf_file import Instruction

CONDITION_SUFFIX = "(eq|ne|cs|cc|hs|lo|mi|pl|vs|vc|hi|ls|ge|lt|gt|le)?"
LOOP_END_MNEMONICS = ("le", "letp")
"""The end of a low-overhead loop never enters the pipeline."""
_SINGLE_TRANSFER = re.compile(f"(ldr|str)(ex)?s?[bh]?t?{CONDITION_SUFFIX}")
_MULTIPLE_TRANSFER = re.compile("v?(ldm|stm|push|pop)")
_VECTOR_MULTIPLY = re.compile(r"vq?r?d?m(ul|la|ls)|vfm|vaddl?v|.*\.f(16|32)")

_M4_CYCLES = {
    3: ("ldrd", "strd", "vmla", "vmls", "vnmla", "vnmls", "vfma", "vfms", "vfnma", "vfnms"),
    2: ("tbb", "tbh"),
    7: ("sdiv", "udiv"),
    14: ("vdiv", "vsqrt"),
}
_M3_CYCLES = _M4_CYCLES | {2: (*_M4_CYCLES[2], "mla", "mls"), 4: ("smull", "umull"), 6: ("smlal", "umlal")}


def describe_cycle_model(core: Core) -> str:
    return core.timing_model.description if core.timing_model else "not counted on the host"


def _count_transferred_words(instruction: Instruction) -> int:
    """Return the size in 32-bit words of a register list such as {r4, r5} or {d8-d15}."""
    word_count = 0
    for item in re.split(r"[{}]", instruction.operands)[1].split(", "):
        bounds = [int(number) for number in re.findall(r"\d+", item)] or [0]
        word_count += (bounds[-1] - bounds[0] + 1) * (2 if item.startswith("d") else 1)
    return word_count


def _count_two_stage_cycles(instruction: Instruction, previous: Instruction | None) -> int:
    mnemonic = instruction.mnemonic
    if _MULTIPLE_TRANSFER.match(mnemonic):
        return 1 + _count_transferred_words(instruction) + ("pc" in instruction.operands)
    if _SINGLE_TRANSFER.fullmatch(mnemonic) or mnemonic == "bl":
        return 2
    return 3 if mnemonic in ("mrs", "msr", "dmb", "dsb", "isb") else 1


def _count_three_stage_cycles(
    table: dict[int, tuple[str, ...]], instruction: Instruction, previous: Instruction | None
) -> int:
    """Return the cycles of `instruction`. `table` lists mnemonic prefixes by their cycle count."""
    mnemonic = instruction.mnemonic
    if _SINGLE_TRANSFER.fullmatch(mnemonic):
        if previous is None or not _SINGLE_TRANSFER.fullmatch(previous.mnemonic):
            return 2
        address_registers = re.findall(r"\w+", instruction.operands.partition("[")[2])
        is_address_dependent = previous.operands.partition(",")[0] in address_registers
        return 2 if previous.mnemonic.startswith("ldr") and is_address_dependent else 1
    if _MULTIPLE_TRANSFER.match(mnemonic):
        return 1 + _count_transferred_words(instruction)
    if mnemonic.startswith(("vldr", "vstr")):
        return 3 if instruction.operands.startswith("d") else 2
    return next((cycles for cycles, prefixes in table.items() if mnemonic.startswith(prefixes)), 1)


def _get_vector_unit(instruction: Instruction | None) -> str | None:
    if not instruction or instruction.mnemonic[0] != "v" or not re.search(r"\bq\d", instruction.operands):
        return None
    if instruction.mnemonic.startswith(("vld", "vst")):
        return "memory"
    return "multiply" if _VECTOR_MULTIPLY.match(instruction.mnemonic) else "integer"


def _count_two_beat_cycles(instruction: Instruction, previous: Instruction | None) -> int:
    unit, previous_unit = _get_vector_unit(instruction), _get_vector_unit(previous)
    if unit is None:
        return 0 if instruction.mnemonic in LOOP_END_MNEMONICS else 1
    return 1 if previous_unit and previous_unit != unit else 2


PIPELINES: dict[str, Callable[[Instruction, Instruction | None], int]] = {
    "m0plus": _count_two_stage_cycles,
    "m3": partial(_count_three_stage_cycles, _M3_CYCLES),
    "m4": partial(_count_three_stage_cycles, _M4_CYCLES),
    "m55": _count_two_beat_cycles,
    "single_cycle": lambda *_: 1,
}
"""Each function returns the cycles of an instruction, given the one before it in the pipeline."""
