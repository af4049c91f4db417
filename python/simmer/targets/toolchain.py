"""Compiles and links C for a core."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import count
from pathlib import Path

from simmer import resources
from simmer.cores import MIB, Core
from simmer.targets import object_cache
from simmer.targets.tools import BuildError, create_temporary_directory, run_tool

SUPPORT_DIRECTORY = resources.RUNTIME_DIRECTORY / "boards"
"""The start-up code, linker script, harness and QEMU plugin of the emulated machines."""
_STARTUP_SOURCES = (SUPPORT_DIRECTORY / "cortex_m_startup.c", SUPPORT_DIRECTORY / "semihosting.c")
_HOOKS = ("__stack_chk_guard", "__stack_chk_fail", "__cyg_profile_func_enter", "__cyg_profile_func_exit")
_MACHINE_OPTIONS = ("-mcpu=", "-march=", "-mfpu=", "-mfloat-abi=")


def find_missing_tools(core: Core) -> list[str]:
    """Return what must be installed before firmware for `core` can be built, run and profiled."""
    gcc = core.get_tool("gcc")
    programs = dict.fromkeys(["cc", gcc, core.get_tool("objdump"), *core.emulator_command[:1]])
    missing = [program for program in programs if not shutil.which(program)]
    if core.triple and gcc not in missing and not _find_c_library(shutil.which(gcc)).is_absolute():
        missing.append(f"the C library for {core.triple}")
    return missing


def get_install_hint(core: Core) -> str:
    packages = " ".join(["build-essential", *core.debian_packages])
    alternative = " (picolibc-arm-none-eabi replaces newlib after Debian 13)" if core.memory_map else ""
    return f"on Debian or Ubuntu: sudo apt-get install {packages}{alternative}"


def require_tools(core: Core) -> None:
    if missing := find_missing_tools(core):
        raise BuildError(f"building for {core.name} needs {', '.join(missing)}; {get_install_hint(core)}")


def build(
    core: Core,
    sources: Iterable[Path],
    include_dirs: Iterable[Path],
    elf: Path,
    flags: Sequence[str] = (),
    compiler: str | None = None,
    cache_directory: Path | None = None,
) -> Path:
    """Build the program `elf` for `emulator.run`, from `sources` that define main() and may use stdio.

    `flags` follow -O2, so they can override it. `compiler` is a clang, such as "clang-19", or None for gcc.
    Object files are reused from `cache_directory`, by content and flags; processes may share it.
    """
    with create_temporary_directory() as directory:
        objects = compile_objects(core, sources, include_dirs, directory, flags, compiler, cache_directory)
        return link_program(core, objects, elf, flags, compiler)


def compile_objects(
    core: Core,
    sources: Iterable[Path],
    include_dirs: Iterable[Path],
    directory: Path,
    flags: Sequence[str] = (),
    compiler: str | None = None,
    cache_directory: Path | None = None,
) -> list[Path]:
    """Compile `sources` in parallel into a new subdirectory of `directory`, and return the object files."""
    require_tools(core)
    include_paths = [Path(path).absolute() for path in include_dirs]
    include_flags = [f"-I{path}" for path in include_paths]
    command = [*_get_compiler_command(core, compiler), *_get_machine_flags(core, flags), "-O2", *flags]
    output_directory = Path(tempfile.mkdtemp(prefix="objects-", dir=directory.absolute()))

    def compile_source(source: Path, index: int) -> Path:
        object_path = output_directory / f"{source.stem}.{index}.o"
        entry = cache_directory and object_cache.locate_entry(cache_directory, command, source, include_paths)
        if entry and entry.exists():
            return shutil.copyfile(entry, object_path)
        action = f"compiling {source.name} for {core.name}"
        run_tool([*command, *include_flags, "-c", source.absolute(), "-o", object_path], action)
        if entry:
            object_cache.store_entry(entry, object_path)
        return object_path

    with ThreadPoolExecutor(os.process_cpu_count() or 1) as pool:
        return list(pool.map(compile_source, map(Path, sources), count()))


def link_program(
    core: Core, objects: Sequence[Path], elf: Path, flags: Sequence[str] = (), compiler: str | None = None
) -> Path:
    """Link `objects` into `elf`. For a Cortex core gcc links even clang's, since it locates the libraries."""
    if not core.triple:
        run_tool([compiler or "cc", *flags, *objects, "-o", elf], "linking for the host")
        return elf
    machine_flags = _get_machine_flags(core, flags)
    link_flags = [*machine_flags, "-O2", *(() if compiler else flags)]
    if not core.memory_map:
        return _link(core, objects, elf, [*link_flags, "-static"])
    with create_temporary_directory() as directory:
        startup_path = directory / "startup.o"
        startup_path.write_bytes(_compile_startup(shutil.which(core.get_tool("gcc")), machine_flags))
        return _link(core, [*objects, startup_path], elf, [*link_flags, "-Wl,-e,machine_reset"])


def link_for_size(core: Core, objects: Sequence[Path], elf: Path, flags: Sequence[str] = ()) -> Path:
    """Link `objects`, which have no main() and were compiled with `flags`, to measure their size.

    Without an operating system, the library routines that they call are included.
    """
    if core.memory_map:
        library_flags = [f"-Wl,--defsym={hook}=0" for hook in _HOOKS]
    else:
        library_flags = ["-nostdlib", "-static", "-Wl,--warn-unresolved-symbols"]
    return _link(core, objects, elf, [*_get_machine_flags(core, flags), "-O2", "-Wl,-e,0", *library_flags])


def _get_machine_flags(core: Core, flags: Sequence[str]) -> tuple[str, ...]:
    """Return the options that select the instruction set and float ABI. `flags` override those of `core`."""
    overrides = [flag for flag in flags if flag.startswith(_MACHINE_OPTIONS)]
    has_architecture = any(flag.startswith("-march=") for flag in overrides)
    defaults = [flag for flag in core.compiler_flags if not (has_architecture and flag.startswith("-mcpu="))]
    return tuple({flag.partition("=")[0]: flag for flag in (*defaults, *overrides)}.values())


@cache
def _compile_startup(gcc_path: str, machine_flags: tuple[str, ...]) -> bytes:
    """Return one object file with the start-up code and system calls, which are never instrumented."""
    with create_temporary_directory() as directory:
        command = [gcc_path, *machine_flags, "-O1", "-r", "-nostdlib"]
        run_tool([*command, *_STARTUP_SOURCES, "-o", directory / "startup.o"], "compiling the start-up code")
        return (directory / "startup.o").read_bytes()


def _link(core: Core, objects: Sequence[Path], elf: Path, flags: Sequence[str]) -> Path:
    command: list[str | Path] = [core.get_tool("gcc"), *flags, *objects, "-o", elf]
    regions = core.memory_map._asdict() if core.memory_map else {}
    for name, (address, size) in regions.items():
        command.append(f"-Wl,--defsym=machine_{name}={address},--defsym=machine_{name}_bytes={size}")
    if regions:
        command += ["-nostartfiles", "-T", SUPPORT_DIRECTORY / "cortex_m.ld"]
    try:
        run_tool(command, f"linking for {core.name}")
    except BuildError as error:
        if not regions or "overflowed" not in str(error):
            raise
        sizes = ", ".join(f"{size / MIB:g} MiB of {name}" for name, (_, size) in regions.items())
        raise BuildError(
            f"the firmware is too large for the emulated {core.name}, which has {sizes}; "
            "reduce the model further, or choose cortex-m55, a Cortex-A or the host"
        ) from error
    return elf


def _get_compiler_command(core: Core, clang: str | None) -> list[str]:
    if clang is None:
        return [core.get_tool("gcc")]
    command = [clang, f"--target={core.triple}"] if core.triple else [clang]
    if core.memory_map:
        library_path = _find_c_library(shutil.which(core.get_tool("gcc")))
        command += ["-isystem", str(library_path.parents[1] / "include"), "-fshort-enums"]
    return command


@cache
def _find_c_library(gcc_path: str) -> Path:
    """Return the path of libc.a, or the bare file name if the compiler at `gcc_path` lacks it."""
    path = Path(run_tool([gcc_path, "-print-file-name=libc.a"], "finding the C library").strip())
    return path.resolve() if path.is_absolute() else path
