"""Reading and writing single files safely."""

import os
from pathlib import Path

from simmer import limits
from simmer.errors import InputError

_LFS_POINTER = b"version https://git-lfs"


def expand_user_path(user_path: str | os.PathLike[str]) -> Path:
    """Expand a home directory. Keep any other name that starts with ~, which pathlib would reject."""
    path = Path(os.path.expanduser(user_path))  # noqa: PTH111
    return path.absolute() if str(path).startswith("~") else path


def replace_file(path: Path, content: bytes) -> None:
    """Write `content` to `path` atomically, so that an interruption leaves the previous content."""
    path = path.resolve()  # A symbolic link is written through, not replaced.
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def require_content(path: Path) -> None:
    """Raise InputError if `path` is missing, empty or only a Git LFS pointer."""
    if not path.is_file():
        raise InputError(f"{path} is a directory, not a file" if path.is_dir() else f"{path} does not exist")
    with path.open("rb") as file:
        header = file.read(len(_LFS_POINTER))
    if not header:
        raise InputError(f"{path} is empty")
    if header == _LFS_POINTER:
        raise InputError(f"{path} is a Git LFS pointer; fetch the file itself with `git lfs pull`")


def require_model_file(path: Path) -> None:
    require_content(path)
    limits.check_limit(f"the size of {path} in bytes", path.stat().st_size, limits.MAX_MODEL_FILE_BYTES)
