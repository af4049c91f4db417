"""A hidden directory beside a job's output, which holds checkpoints and makes writing the output atomic."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from simmer.data.pictures import is_os_metadata_file
from simmer.errors import InputError
from simmer.files import expand_user_path, replace_file
from simmer.report.schema import Manifest

REPORT_FILE_NAME = "report.json"
"""Its key `files` lists what Simmer wrote. Anything else in an output directory is the user's."""
_TOP_LEVEL_FILE_NAMES = (
    "model.simmer",
    "model.onnx",
    "model.tflite",
    "premodel.onnx",
    "premodel.tflite",
    "report.html",
)


class Workspace:
    def __init__(self, output_path: Path) -> None:
        self.output_path = output_path.resolve()
        self._root = self.output_path.parent / f".{self.output_path.name}.simmer-work"
        self._staging, self._backup = self._root / "new", self._root / "old"

    @contextmanager
    def lock(self) -> Iterator[Workspace]:
        """Exclude other jobs. Checkpoints are deleted if the block succeeds, and kept if it raises."""
        try:
            self._root.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"cannot write {self.output_path}: {error.strerror} ({error.filename})"
            ) from None
        lock = FileLock(self._root / "lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise InputError(f"another Simmer job is writing {self.output_path}") from None
        succeeded = False
        try:
            self._recover()
            yield self
            succeeded = True
        finally:
            self._recover()
            if succeeded or not any(path.is_file() for path in self._root.glob("checkpoints/**/*")):
                shutil.rmtree(self._root, ignore_errors=True)
            lock.release()

    def create_checkpoint_directory(self, job_key: str) -> Path:
        directory = self._root / "checkpoints" / job_key
        directory.mkdir(parents=True, exist_ok=True)
        return directory

    def check_output_directory(self, name: str) -> None:
        """Reject an output directory that cannot be replaced, or where a user's file would be overwritten."""
        if not self.output_path.exists():
            return
        if not self.output_path.is_dir():
            raise InputError(f"{self.output_path} is a file; --out needs a directory")
        if os.path.ismount(self.output_path) or Path.cwd().is_relative_to(self.output_path):
            raise InputError(
                f"{self.output_path} is in use and cannot be replaced whole; pass a directory inside it"
            )
        user_files = self._list_user_files()
        if not self._list_generated_files() and not all(
            is_os_metadata_file(path) and len(path.parts) == 1 for path in user_files
        ):
            raise InputError(
                f"{self.output_path} holds files that Simmer did not write; pass --out a new directory"
            )
        for path in (
            *_TOP_LEVEL_FILE_NAMES,
            f"firmware/{name}.c",
            f"firmware/{name}.h",
            f"firmware/{name}_head.h",
        ):
            self._require_unused_path(Path(path), user_files)

    def require_outside(self, source: object) -> None:
        """Reject a MODEL `source` that is part of the output which the job would replace."""
        if isinstance(source, str | os.PathLike):
            path = expand_user_path(source).resolve()
            if path in {self.output_path / name for name in self._list_generated_files()}:
                raise InputError(
                    f"the result would replace {source}, which it is made from; pass another --out"
                )

    def stage(self, files: Mapping[str, bytes]) -> Path:
        """Add `files` to the staging directory, which `commit` renames to the output, and return it."""
        for name, content in files.items():
            path = self._staging / name
            path.parent.mkdir(parents=True, exist_ok=True)
            replace_file(path, content)
        return self._staging

    def list_staged_files(self) -> list[str]:
        return sorted(path.as_posix() for path in _iterate_files(self._staging))

    def discard_staged_files(self) -> None:
        shutil.rmtree(self._staging, ignore_errors=True)

    def commit(self) -> None:
        """Replace the output with the staging directory, keeping the files that the user added."""
        if self.output_path.exists():
            self._stage_user_files()
            self.output_path.rename(self._backup)
        self._staging.rename(self.output_path)

    def _stage_user_files(self) -> None:
        user_files = self._list_user_files()
        for name in self.list_staged_files():
            self._require_unused_path(Path(name), user_files)
        directories = [parent.relative_to(self.output_path) for parent, _, _ in self.output_path.walk()]
        for directory in directories:
            (self._staging / directory).mkdir(exist_ok=True)
        for path in user_files:
            try:
                os.link(self.output_path / path, self._staging / path, follow_symlinks=False)
            except OSError:  # FAT and many network file systems have no hard links.
                shutil.copy2(self.output_path / path, self._staging / path, follow_symlinks=False)
        for directory in directories:
            shutil.copymode(self.output_path / directory, self._staging / directory)

    def _recover(self) -> None:
        """Clean up after `commit`, and restore the old output if a job was killed during it."""
        if self._backup.exists() and not self.output_path.exists():
            self._backup.rename(self.output_path)
        shutil.rmtree(self._backup, ignore_errors=True)
        self.discard_staged_files()

    def _list_generated_files(self) -> set[Path]:
        try:
            report = json.loads((self.output_path / REPORT_FILE_NAME).read_bytes())
            return set(map(Path, Manifest.model_validate(report, extra="ignore").files))
        except OSError, ValueError:
            return set()

    def _list_user_files(self) -> set[Path]:
        return set(_iterate_files(self.output_path)) - self._list_generated_files()

    def _require_unused_path(self, path: Path, user_files: set[Path]) -> None:
        if path in user_files or user_files.intersection(path.parents):
            raise InputError(
                f"{self.output_path / path} was not generated by Simmer; move it, or pass another --out"
            )


def _iterate_files(directory: Path) -> Iterator[Path]:
    """Yield paths relative to `directory`. A symbolic link counts as a file, whatever its target."""
    for path in directory.rglob("*"):
        if path.is_symlink() or not path.is_dir():
            yield path.relative_to(directory)
