"""Stores object files under a hash of the compiler, its flags, the source and the headers it can include."""

import hashlib
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from simmer.targets.tools import create_temporary_directory

_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*(?:["<]([^">\n]+))?', re.MULTILINE)
_INCLUDE_OPTIONS = ("-I", "-include", "-imacros", "-iquote")


def locate_entry(
    cache_directory: Path, command: Sequence[str], source: Path, include_paths: Sequence[Path]
) -> Path | None:
    """Return the path of the cached object of `source`, or None where its headers cannot be listed.

    Conditional includes all count. System headers are identified by the compiler, `command[0]`.
    """
    compiler_path = shutil.which(command[0])
    if not compiler_path or any(flag.startswith(_INCLUDE_OPTIONS) for flag in command):
        return None
    digest = hashlib.sha256(repr((compiler_path, Path(compiler_path).stat().st_mtime_ns, command)).encode())
    paths = [source]
    for path in paths:  # Grows as headers are found.
        content = path.read_bytes()
        digest.update(hashlib.sha256(content).digest() + path.name.encode())
        for name in _INCLUDE.findall(content):
            if not name:  # A macro names the header.
                return None
            candidates = [(parent / name.decode()).resolve() for parent in (path.parent, *include_paths)]
            paths += [file for file in dict.fromkeys(candidates) if file not in paths and file.is_file()]
    return cache_directory / f"{digest.hexdigest()}.o"


def store_entry(entry_path: Path, object_path: Path) -> None:
    """Copy `object_path` to `entry_path` atomically, so that concurrent builds can share a cache."""
    entry_path.parent.mkdir(parents=True, exist_ok=True)
    with create_temporary_directory(entry_path.parent) as directory:
        shutil.copyfile(object_path, directory / entry_path.name).replace(entry_path)
