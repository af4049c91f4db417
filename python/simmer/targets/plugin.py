"""Builds runtime_c/boards/qemu_plugin.c for the plugin interface of the installed QEMU."""

import re
import shutil
from functools import cache

from simmer.cores import Core
from simmer.targets.toolchain import SUPPORT_DIRECTORY
from simmer.targets.tools import BuildError, create_temporary_directory, run_tool

_MIN_API_VERSIONS = {(11, 1): 7, (9, 0): 2, (0, 0): 1}
"""The plugin API version to declare, by the first QEMU release that requires it."""
_NO_PLUGIN_SUPPORT = re.compile("unknown option 'plugin'|plugin interface not enabled")
"""The errors of a user-mode and of a system-mode QEMU that was configured without plugins."""
_QUERY_TIMEOUT_SECONDS = 30


def find_api_version(core: Core) -> int | None:
    """Return the plugin API version for the emulator of `core`, or None if it cannot load plugins."""
    command = core.emulator_command
    return _query_api_version(shutil.which(command[0]) or command[0]) if command else None


@cache
def _query_api_version(qemu_path: str) -> int | None:
    command = [qemu_path, "-plugin", "unused", "--version"]  # QEMU exits before it opens the plugin.
    try:
        output = run_tool(command, "starting QEMU", timeout_seconds=_QUERY_TIMEOUT_SECONDS)
    except BuildError as error:
        if _NO_PLUGIN_SUPPORT.search(str(error)):
            return None
        raise
    match = re.search(r"version (\d+)\.(\d+)", output)
    if not match:
        raise BuildError(f"{qemu_path} --version printed no version number")
    release = int(match[1]), int(match[2])
    return next(version for first, version in _MIN_API_VERSIONS.items() if release >= first)


@cache
def build_plugin(api_version: int) -> bytes:
    """Return the plugin as a shared library that declares `api_version`."""
    with create_temporary_directory() as directory:
        flags = ["-O2", "-shared", "-fPIC", f"-DPLUGIN_VERSION={api_version}", "-o", "profiler.so"]
        run_tool(["cc", *flags, SUPPORT_DIRECTORY / "qemu_plugin.c"], "building the QEMU plugin", directory)
        return (directory / "profiler.so").read_bytes()
