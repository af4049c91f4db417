"""Checkpoints of tensors and plain values, from which an interrupted run resumes."""

import io
from pathlib import Path
from typing import Any

import torch

from simmer.files import replace_file
from simmer.training import distributed


def save_checkpoint(path: Path | None, key: str, state: dict[str, Any]) -> None:
    """Write `state` to `path` atomically. `key` describes the work that it belongs to."""
    if path is not None and distributed.is_main():
        buffer = io.BytesIO()
        torch.save({"key": key, "state": state}, buffer)
        path.parent.mkdir(parents=True, exist_ok=True)
        replace_file(path, buffer.getvalue())


def load_checkpoint(path: Path | None, key: str) -> dict[str, Any] | None:
    """Return the state saved under `key`, if any. Only the main process needs to have the file."""
    saved = None
    if path is not None and distributed.is_main() and path.exists():
        saved = torch.load(path, map_location="cpu", weights_only=True)
    return distributed.broadcast(saved["state"] if saved and saved["key"] == key else None)
