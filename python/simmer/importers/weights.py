"""Loading of weights from safetensors files and PyTorch checkpoints, with `weights_only=True`."""

import argparse
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from simmer.errors import InputError
from simmer.files import require_model_file

type Weights = dict[str, Tensor]

_WRAPPER_KEYS = ("state_dict", "model_state_dict", "model", "net", "module", "weights")
_RESAVE_HINT = (
    "load it where you trust it, and save only the weights: torch.save(model.state_dict(), 'weights.pt')"
)
_MAX_LISTED_KEYS = 4

# Types that training scripts store with the weights, such as a NumPy best score or a path in parsed options.
_METADATA_TYPES = (
    *(f"numpy.{core}.multiarray.{name}" for core in ("core", "_core") for name in ("scalar", "_reconstruct")),
    *(f"{module}.{kind}Path" for module in ("pathlib", "pathlib._local") for kind in ("Posix", "Windows")),
    "numpy.dtype",
    "numpy.ndarray",
)


class _IgnoredObject:
    """A stub that replaces each of `_METADATA_TYPES` when unpickling, so that none of their code runs."""

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, _: Any) -> None:
        pass


def read_weights(path: Path) -> Weights:
    require_model_file(path)
    weights = _find_weights(_load_checkpoint(path))
    if not weights:
        raise InputError(f"{path} holds no state dict; {_RESAVE_HINT}")
    return weights


def infer_class_count(weights: Weights, module: nn.Module) -> int | None:
    """Return the class count of `weights` if the last layer of `module` has a different one."""
    state_dict = _strip_prefix(weights, module)
    for key, tensor in reversed(module.state_dict().items()):
        if key in state_dict and tensor.dim() > 1 and state_dict[key].shape != tensor.shape:
            return len(state_dict[key]) if state_dict[key].shape[1:] == tensor.shape[1:] else None
    return None


def load_weights(module: nn.Module, weights: Weights, error_prefix: str) -> None:
    state_dict, expected = _strip_prefix(weights, module), module.state_dict(keep_vars=True)
    # safetensors keeps one name of tied weights, and old checkpoints have no batch counters.
    loaded_ids = {id(expected[key]) for key in state_dict if key in expected}
    missing = [key for key in expected if id(expected[key]) not in loaded_ids and not _is_batch_counter(key)]
    problems = {
        "it lacks": [f"{key} {list(expected[key].shape)}" for key in missing],
        "the network has no": [
            f"{key} {list(state_dict[key].shape)}"
            for key in state_dict
            if key not in expected and not _is_batch_counter(key)
        ],
        "shapes differ:": [
            f"{key} is {list(state_dict[key].shape)} in the file and {list(tensor.shape)} in the network"
            for key, tensor in expected.items()
            if key in state_dict
            and not nn.parameter.is_lazy(tensor)
            and state_dict[key].shape != tensor.shape
        ],
    }
    if entries := [f"{kind} {_abbreviate_list(keys)}" for kind, keys in problems.items() if keys]:
        raise InputError(f"{error_prefix}: {'; '.join(entries)}. Pass this network's weights")
    module.load_state_dict(state_dict, strict=False)


def _is_batch_counter(key: str) -> bool:
    return key.endswith("num_batches_tracked")


def _abbreviate_list(items: list[str]) -> str:
    omitted_count = len(items) - _MAX_LISTED_KEYS
    return ", ".join(items[:_MAX_LISTED_KEYS]) + (f" and {omitted_count} more" if omitted_count > 0 else "")


def _load_checkpoint(path: Path) -> Any:
    with path.open("rb") as file:
        header = file.read(9)
    try:
        if header[8:] == b"{":  # a safetensors file is a length, then JSON
            return safetensors.torch.load_file(path)
        allowed: list[Any] = [argparse.Namespace, *((_IgnoredObject, name) for name in _METADATA_TYPES)]
        with torch.serialization.safe_globals(allowed), warnings.catch_warnings(action="ignore"):
            return torch.load(path, map_location="cpu", weights_only=True)
    except SafetensorError as error:
        raise InputError(f"{path} is corrupt or truncated ({error})") from None
    except Exception as error:  # the unpickler fails in many ways on bytes that are no checkpoint
        if zipfile.is_zipfile(path) and isinstance(error, UnpicklingError):
            problem = "holds pickled objects, such as a whole module, and Simmer never runs a pickle"
        else:
            problem = "is corrupt, or in a format that PyTorch does not load safely"
        raise InputError(f"{path} {problem}; {_RESAVE_HINT}") from None


def _find_weights(checkpoint: Any) -> Weights:
    if not isinstance(checkpoint, Mapping):
        return {}
    wrapped = (_find_weights(checkpoint[key]) for key in _WRAPPER_KEYS if key in checkpoint)
    entries = {key: value for key, value in checkpoint.items() if isinstance(key, str)}
    tensors = {key: value for key, value in entries.items() if isinstance(value, Tensor)}
    return next(filter(None, wrapped), None) or max([tensors, *map(_find_weights, entries.values())], key=len)


def _strip_prefix(weights: Weights, module: nn.Module) -> Weights:
    """Return `weights` without the key prefix that a wrapper added, such as `module.` or `model.`."""
    expected_keys, paths = module.state_dict().keys(), [key.split(".")[:-1] for key in weights]
    prefixes = ("".join(f"{part}." for part in path[:depth]) for depth in range(4) for path in paths)
    candidates = (
        {key.removeprefix(prefix): tensor for key, tensor in weights.items() if key.startswith(prefix)}
        for prefix in dict.fromkeys(prefixes)
    )
    return max(candidates, key=lambda candidate: len(candidate.keys() & expected_keys))
