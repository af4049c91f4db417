"""Selects the files of the C runtime that a firmware directory needs."""

import platform
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from simmer import resources
from simmer.cores import Core

INCLUDE_DIRECTORIES = [
    resources.RUNTIME_DIRECTORY / "include",
    *sorted((resources.RUNTIME_DIRECTORY / "src").glob("**/")),
]
_INCLUDE = re.compile(r'^#include "(simmer_\w+\.h)".*\n', re.MULTILINE)
_ARCH_DIRECTORIES = {
    "thumb1": {"thumb1"},
    "thumb2": {"thumb2"},
    "dsp": {"thumb2", "dsp"},
    "helium": {"thumb2", "dsp", "helium"},
    "neon": {"neon"},
    "host": {"neon", "x86"},
}
"""The subdirectories of src/arch that each instruction set uses, besides `scalar`."""


@cache
def list_runtime_files() -> dict[str, Path]:
    """Return the path of each runtime file by its name, which is unique because firmware is flat."""
    return {path.name: path for directory in INCLUDE_DIRECTORIES for path in directory.glob("simmer_*.[ch]")}


def get_abi_version() -> int:
    text = list_runtime_files()["simmer_abi.h"].read_text("utf-8")
    return int(re.findall(r"#define SIMMER_ABI_VERSION (\d+)", text)[0])


def collect_sources(names: Iterable[str], core: Core | None = None) -> dict[str, str]:
    """Return the text of the files `names` and of all that they include, each after its own includes.

    With `core`, headers of instruction sets that neither it nor this computer has are omitted, together with
    the lines that include them. simmer_isa.h explains why the remaining code still compiles.
    """
    files: dict[str, str] = {}

    def add_file(name: str) -> None:
        if name not in files:
            text = list_runtime_files()[name].read_text("utf-8")
            text = _INCLUDE.sub(
                lambda match: match[0] if _is_used(list_runtime_files()[match[1]], core) else "", text
            )
            for header in _INCLUDE.findall(text):
                add_file(header)
            files[name] = text

    for name in sorted(names):
        add_file(name)
    return files


def amalgamate_sources(names: Iterable[str], core: Core | None = None) -> str:
    """Concatenate the files of `collect_sources`. Guards let one C file contain several such texts."""
    parts = []
    for name, text in collect_sources(names, core).items():
        guard, body = name.upper().replace(".", "_"), _INCLUDE.sub("", text)
        parts.append(f"#ifndef {guard}\n#define {guard}\n{body}#endif\n" if name.endswith(".c") else body)
    return "\n".join(parts)


def _is_used(header_path: Path, core: Core | None) -> bool:
    if core is None or header_path.parents[1].name != "arch":
        return True
    host_directory = "neon" if platform.machine().lower() in ("aarch64", "arm64") else "x86"
    return header_path.parent.name in {"scalar", host_directory, *_ARCH_DIRECTORIES[core.instruction_set]}
