"""Inference of a torch module's input shape from its attributes and from trial runs."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from numbers import Real
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_leaves

from simmer import limits
from simmer.errors import InputError, summarize_error
from simmer.graph.operators import Pair, Shape
from simmer.importers.input_spec import MAX_CHANNEL_COUNT, InputRequest
from simmer.importers.size_guard import SizeGuard
from simmer.log import logger

_IMAGENET_SIZE = 224
_COMMON_SIZES = (32, 28, 64, 96, 128, _IMAGENET_SIZE, 48, 80, 112, 160, 192, 256, 299, 300, 320, 384)


def get_declared_values(module: nn.Module, name: str) -> tuple[Any, ...]:
    """Return the numbers in timm's configuration entry or the attribute `name`, or an empty tuple."""
    value = getattr(module, "pretrained_cfg", {}).get(name, getattr(module, name, None))
    values = tuple(value) if isinstance(value, tuple | list) else (value,)
    return values if all(isinstance(number, Real) for number in values) else ()


def infer_input_shape(module: nn.Module, request: InputRequest) -> Shape:
    """Return the first candidate (height, width, channels) on which `module` runs."""
    stem_channels = next((part.in_channels for part in module.modules() if isinstance(part, nn.Conv2d)), 0)
    candidates = [stem_channels if stem_channels <= MAX_CHANNEL_COUNT else 0, request.data_channels, 3, 1]
    channel_counts = [count for count in dict.fromkeys(candidates) if count]
    explicit_sizes = [request.size] if request.size else _list_explicit_sizes(module, request.data_size)
    failures = []
    for channels in channel_counts:
        for size in explicit_sizes if request.size else chain(explicit_sizes, _guess_sizes(module, channels)):
            if failure := _find_failure(module, size, channels):
                failures.append(f"on {size[0]}x{size[1]} images with {channels} channel(s): {failure}")
                continue
            if size not in explicit_sizes:
                logger.info(f"Taking the network's input to be {size[0]}x{size[1]}; --size sets another.")
            return (*size, channels)
    raise InputError(f"the network fails {failures[0]}. Pass the size that it was made for with --size")


def _list_explicit_sizes(module: nn.Module, data_size: Pair | None) -> list[Pair]:
    extents = [int(extent) for extent in get_declared_values(module, "input_size")[-2:]]
    declared_sizes = [(extents[0], extents[-1])] if extents else []
    if declared_sizes and data_size and hasattr(module, "pretrained_cfg"):
        extent = min(*data_size, *declared_sizes[0])
        return [(extent, extent), *declared_sizes]
    return [data_size, *declared_sizes] if data_size else declared_sizes


def _guess_sizes(module: nn.Module, channels: int) -> Iterator[Pair]:
    """Yield common sizes, starting with ImageNet's if `module` accepts it and has a stride of 16 or more."""
    extents = [_IMAGENET_SIZE]
    hooks = [
        part.register_forward_hook(lambda _part, _inputs, output: extents.append(output.shape[-1]))
        for part in module.modules()
        if isinstance(part, nn.Conv2d)
    ]
    accepts_imagenet_size = False
    with suppress(InputError):  # a smaller size may be within the limits
        accepts_imagenet_size = not _find_failure(module, (_IMAGENET_SIZE, _IMAGENET_SIZE), channels)
    for hook in hooks:
        hook.remove()
    if accepts_imagenet_size and min(extent for extent in extents if extent > 1) * 16 <= _IMAGENET_SIZE:
        yield _IMAGENET_SIZE, _IMAGENET_SIZE
    yield from ((extent, extent) for extent in _COMMON_SIZES)


def _find_failure(module: nn.Module, size: Pair, channels: int) -> str | None:
    try:
        limits.check_input_size(size)
        with torch.no_grad(), SizeGuard():
            outputs = tree_leaves(module(torch.zeros(1, channels, *size)))
    except InputError as error:
        raise InputError(f"on {size[0]}x{size[1]} images, {error}; --size sets the input size") from None
    except Exception as error:
        return summarize_error(error)
    tensors = [output for output in outputs if isinstance(output, torch.Tensor)]
    # `x.view(-1, features)` turns an oversized image into several samples.
    if not tensors or (tensors[0].dim() > 1 and len(tensors[0]) != 1):
        return "its output's batch size is not 1"
    return None
