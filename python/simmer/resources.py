"""The directories of the C runtime and the CMake files, in an installed package or in a checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
_ROOT = _PACKAGE if (_PACKAGE / "runtime_c").is_dir() else _PACKAGE.parents[1]

RUNTIME_DIRECTORY = _ROOT / "runtime_c"
CMAKE_DIRECTORY = _ROOT / "cmake"
