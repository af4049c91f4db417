"""Runs compilers and emulators as subprocesses, and converts their failures to errors."""

import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from simmer.errors import InputError, SimmerError

_MAX_MESSAGE_LINE_COUNT = 30
_MAX_TIMEOUT_SECONDS = 2_000_000
"""poll() takes its timeout as 31 bits of milliseconds."""


class TargetError(SimmerError):
    """Firmware could not be built, or failed when it ran."""


class BuildError(TargetError, InputError):
    """A tool is missing, or the sources, the disk or the emulated machine do not allow a build."""


@contextmanager
def create_temporary_directory(parent: Path | None = None) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="simmer-", dir=parent) as name:
        yield Path(name)


def run_tool(
    command: Sequence[str | Path],
    action: str,
    cwd: Path | None = None,
    timeout_seconds: float | None = None,
    error_type: type[TargetError] = BuildError,
) -> str:
    """Return the standard output of `command`, or raise `error_type` with a message that names `action`."""
    try:
        result = subprocess.run(
            command,
            cwd=cwd,
            timeout=timeout_seconds and min(timeout_seconds, _MAX_TIMEOUT_SECONDS),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
    except subprocess.TimeoutExpired:
        raise error_type(f"{action} timed out after {timeout_seconds:g} s") from None
    except FileNotFoundError:
        raise error_type(f"{action} needs {command[0]}, which is not on PATH") from None
    except OSError as error:
        raise error_type(f"{action} could not start {command[0]}: {error.strerror}") from None
    if result.returncode:
        cause = f"signal {-result.returncode}" if result.returncode < 0 else f"status {result.returncode}"
        lines = (result.stderr or result.stdout).strip().splitlines()[:_MAX_MESSAGE_LINE_COUNT]
        raise error_type("\n".join([f"{action} failed with {cause}", *lines]))
    return result.stdout
