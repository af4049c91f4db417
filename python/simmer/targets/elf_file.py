"""Reads section sizes, symbols and instructions from an ELF file."""

import re
from pathlib import Path
from typing import NamedTuple

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from simmer.cores import Core
from simmer.targets.tools import run_tool

_RELRO_SECTIONS = (".data.rel.ro", ".got")
"""Under Linux these sections are writable only so that the loader can relocate them."""
_LABEL = re.compile(r"[0-9a-f]+ <(.+)>:")
_INSTRUCTION = re.compile(r" *([0-9a-f]+):\t([0-9a-f ]+)\t(\S+?)(?:\.[nw])?(?:\t([^@;]*).*)?")


class SectionSizes(NamedTuple):
    """`flash_bytes` counts code, constants and initializers. `static_bytes` counts variables."""

    flash_bytes: int
    static_bytes: int


class Instruction(NamedTuple):
    mnemonic: str
    operands: str
    size_bytes: int
    function: str


def read_section_sizes(elf: Path) -> SectionSizes:
    flash_bytes = static_bytes = 0
    with elf.open("rb") as file:
        for section in ELFFile(file).iter_sections():
            if section["sh_flags"] & SH_FLAGS.SHF_ALLOC:
                if section["sh_type"] not in ("SHT_NOBITS", "SHT_NOTE"):
                    flash_bytes += section["sh_size"]
                if section["sh_flags"] & SH_FLAGS.SHF_WRITE and not section.name.startswith(_RELRO_SECTIONS):
                    static_bytes += section["sh_size"]
    return SectionSizes(flash_bytes, static_bytes)


def read_function_ranges(elf: Path) -> dict[str, range]:
    """Return the address range of each function in `elf`, by name."""
    ranges = {}
    with elf.open("rb") as file:
        for table in ELFFile(file).iter_sections("SHT_SYMTAB"):
            assert isinstance(table, SymbolTableSection)
            for symbol in table.iter_symbols():
                if symbol["st_info"]["type"] == "STT_FUNC":
                    start = symbol["st_value"] & ~1  # The lowest bit marks Thumb code.
                    ranges[symbol.name] = range(start, start + symbol["st_size"])
    return ranges


def disassemble(core: Core, elf: Path) -> dict[int, Instruction]:
    """Return the instructions of `elf` by address."""
    architecture = ["-m", "armv8.1-m.main"] if core.instruction_set == "helium" else []
    instructions, function = {}, ""
    for line in run_tool([core.get_tool("objdump"), "-dz", *architecture, elf], "disassembling").splitlines():
        if match := _INSTRUCTION.fullmatch(line):
            size_bytes = len(match[2].replace(" ", "")) // 2
            instructions[int(match[1], 16)] = Instruction(match[3], match[4] or "", size_bytes, function)
        elif match := _LABEL.fullmatch(line):
            function = match[1]
    return instructions
