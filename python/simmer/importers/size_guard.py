"""Enforcement of the size limits on a running torch module, before each operator allocates its result."""

from contextlib import suppress
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from simmer import limits

_LAYER_OPERATORS = (torch.ops.aten.convolution, torch.ops.aten.addmm, torch.ops.aten.mm)


class SizeGuard(TorchDispatchMode):
    """A mode that raises InputError before exceeding `MAX_TENSOR_ELEMENT_COUNT` or `MAX_LAYER_COUNT`."""

    def __init__(self) -> None:
        super().__init__()
        self._layer_count = 0

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, results = kwargs or {}, []
        self._layer_count += function.overloadpacket in _LAYER_OPERATORS
        limits.check_limit("the number of layers", self._layer_count, limits.MAX_LAYER_COUNT)
        if not function.is_view and not function._schema.is_mutable:
            meta_args, meta_kwargs = tree_map_only(torch.Tensor, lambda item: item.to("meta"), (args, kwargs))
            # An operator whose shape depends on values, or that is about to fail, has no meta result.
            with suppress(Exception):
                device = {"device": "meta"} if "device" in kwargs else {}
                results = tree_leaves(function(*meta_args, **meta_kwargs | device))
        for result in results:
            if isinstance(result, torch.Tensor):
                description = f"the number of values from {function}"
                limits.check_limit(description, result.numel(), limits.MAX_TENSOR_ELEMENT_COUNT)
        return function(*args, **kwargs)
