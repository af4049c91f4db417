"""Each float operator as a torch module. Feature maps are N x C x H x W in channels-last memory."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from simmer.graph import operators as ops
from simmer.graph.graph import Graph, Node
from simmer.nn.onnx_fallback import ForeignModule


def to_channels_first(tensor: Tensor) -> Tensor:
    """Return an N x C x H x W view of an N x H x W x C `tensor`. Other ranks are unchanged."""
    return tensor.permute(0, 3, 1, 2) if tensor.dim() == 4 else tensor


def to_channels_last(tensor: Tensor) -> Tensor:
    return tensor.permute(0, 2, 3, 1) if tensor.dim() == 4 else tensor


def _to_tensor(array: np.ndarray) -> Tensor:
    return torch.from_numpy(np.array(array, dtype=np.float32, order="C"))


def _apply_clamp(tensor: Tensor, bounds: ops.Clamp) -> Tensor:
    if bounds == ops.NO_CLAMP:
        return tensor
    return functional.relu(tensor) if bounds == ops.RELU else functional.hardtanh(tensor, *bounds)


def _to_torch_padding(amounts: tuple[ops.Pair, ...]) -> list[int]:
    return [amount for pair in reversed(amounts) for amount in pair]


class Layer(nn.Module):
    """The base class of the modules that `build_layer` returns."""

    def get_trained_fields(self) -> dict[str, Tensor]:
        """Return the operator's fields that training changes, in the graph's layout."""
        return {}


class Conv(Layer, nn.Conv2d):
    """`weight` is filters x channels x height x width. A zero bias before batch norm is omitted."""

    def __init__(self, conv: ops.Conv, precedes_batch_norm: bool) -> None:
        (top, bottom), (left, right) = conv.padding
        # oneDNN's weight gradient of a strided 1 x 1 convolution corrupts the heap if it has few input
        # channels. Subsampling the input first gives the same values.
        is_subsampling = conv.window == (1, 1) and conv.stride != (1, 1)
        is_symmetric = (top, left) == (bottom, right) and not (is_subsampling and (top or left))
        super().__init__(
            conv.weight.shape[3] * conv.groups,
            len(conv.weight),
            conv.window,
            1 if is_subsampling else conv.stride,
            (top, left) if is_symmetric else 0,
            conv.dilation,
            conv.groups,
            bias=False,
            device="meta",
        )
        self.weight = nn.Parameter(to_channels_first(_to_tensor(conv.weight)))
        if conv.bias.any() or not precedes_batch_norm:
            self.bias = nn.Parameter(_to_tensor(conv.bias))
        self.explicit_padding = None if is_symmetric else _to_torch_padding(conv.padding)
        self.input_stride = conv.stride if is_subsampling else None
        self.clamp = conv.clamp

    def forward(self, source: Tensor) -> Tensor:
        if self.explicit_padding:
            source = functional.pad(source, self.explicit_padding)
        if self.input_stride:
            source = source[..., :: self.input_stride[0], :: self.input_stride[1]]
        return _apply_clamp(super().forward(source), self.clamp)

    def get_trained_fields(self) -> dict[str, Tensor]:
        return {"weight": to_channels_last(self.weight)} | ({} if self.bias is None else {"bias": self.bias})


class Linear(Layer, nn.Linear):
    def __init__(self, linear: ops.Weighted) -> None:
        super().__init__(linear.weight.shape[1], len(linear.weight), device="meta")
        self.weight = nn.Parameter(_to_tensor(linear.weight))
        self.bias = nn.Parameter(_to_tensor(linear.bias))
        self.clamp = linear.clamp

    def forward(self, source: Tensor) -> Tensor:
        return to_channels_first(_apply_clamp(super().forward(to_channels_last(source)), self.clamp))

    def get_trained_fields(self) -> dict[str, Tensor]:
        return {"weight": self.weight, "bias": self.bias}


class Polynomial(Linear):
    def __init__(self, polynomial: ops.Polynomial, size: int) -> None:
        super().__init__(polynomial)
        rows, columns = torch.triu_indices(size, size)
        self.pair_indices = nn.Buffer(rows * size + columns, persistent=False)

    def forward(self, source: Tensor) -> Tensor:
        products = (source[:, :, None] * source[:, None, :]).flatten(1).index_select(1, self.pair_indices)
        return super().forward(torch.cat([source, products], dim=1))


class BatchNorm(Layer, nn.BatchNorm2d):
    running_mean: Tensor
    running_var: Tensor

    def __init__(self, norm: ops.BatchNorm) -> None:
        super().__init__(len(norm.weight), norm.epsilon)
        for field, tensor in self.get_trained_fields().items():
            tensor.detach().copy_(_to_tensor(getattr(norm, field)))

    def forward(self, source: Tensor) -> Tensor:
        if source.dim() != 4:
            return self.forward(source.reshape(-1, self.num_features, 1, 1)).reshape(source.shape)
        if source.numel() == self.num_features:  # one value per channel has no batch variance
            return functional.batch_norm(
                source, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps
            )
        return super().forward(source)

    def get_trained_fields(self) -> dict[str, Tensor]:
        return dict(self.named_parameters(), mean=self.running_mean, variance=self.running_var)


class Pool(Layer):
    def __init__(self, pool: ops.Pool, input_shape: ops.Shape) -> None:
        super().__init__()
        self.pool = pool
        self.padding = pool.padding[0][0], pool.padding[1][0]
        axes = zip(pool.padding, pool.window, strict=True)
        is_native = all(before == after <= extent // 2 for (before, after), extent in axes)
        self.explicit_padding = None if is_native else _to_torch_padding(pool.padding)
        if isinstance(pool, ops.AveragePool) and self.explicit_padding:
            ones = torch.ones(1, 1, *input_shape[:2])
            self.valid_fraction = nn.Buffer(self._average_padded(ones), persistent=False)

    def forward(self, source: Tensor) -> Tensor:
        pool = self.pool
        if isinstance(pool, ops.MaxPool) and self.explicit_padding:
            padded = functional.pad(source, self.explicit_padding, value=-math.inf)
            result = functional.max_pool2d(padded, pool.window, pool.stride)
        elif isinstance(pool, ops.MaxPool):
            result = functional.max_pool2d(source, pool.window, pool.stride, self.padding)
        elif self.explicit_padding:
            result = self._average_padded(source) / self.valid_fraction
        else:
            result = functional.avg_pool2d(
                source, pool.window, pool.stride, self.padding, count_include_pad=False
            )
        return _apply_clamp(result, pool.clamp)

    def _average_padded(self, source: Tensor) -> Tensor:
        assert self.explicit_padding
        return functional.avg_pool2d(
            functional.pad(source, self.explicit_padding), self.pool.window, self.pool.stride
        )


_FUNCTIONS: dict[str, Callable[[Tensor, float], Tensor]] = {
    "clamp": lambda x, _: x,
    "leaky_relu": functional.leaky_relu,
    "hard_swish": lambda x, _: functional.hardswish(x),
    "hard_sigmoid": lambda x, slope: (
        functional.hardsigmoid(x)
        if abs(slope - 1 / 6) < 1e-6
        else functional.hardtanh(x * slope + 0.5, 0.0, 1.0)
    ),
    "sigmoid": lambda x, _: torch.sigmoid(x),
    "tanh": lambda x, _: torch.tanh(x),
    "silu": lambda x, _: functional.silu(x),
    "gelu": lambda x, _: functional.gelu(x),
    "elu": functional.elu,
    "softplus": lambda x, _: functional.softplus(x),
}


class Activation(Layer):
    def __init__(self, activation: ops.Activation) -> None:
        super().__init__()
        self.function, self.alpha, self.clamp = activation.function, activation.alpha, activation.clamp

    def forward(self, source: Tensor) -> Tensor:
        return _apply_clamp(_FUNCTIONS[self.function](source, self.alpha), self.clamp)


class Binary(Layer):
    def __init__(self, binary: ops.Binary) -> None:
        super().__init__()
        self.combine = torch.add if isinstance(binary, ops.Add) else torch.mul
        self.clamp = binary.clamp

    def forward(self, left: Tensor, right: Tensor) -> Tensor:
        if left.dim() != right.dim():
            left, right = _expand_rank(left, right.dim()), _expand_rank(right, left.dim())
        return _apply_clamp(self.combine(left, right), self.clamp)


def _expand_rank(tensor: Tensor, min_rank: int) -> Tensor:
    """Insert axes of size 1 after the batch axis of `tensor` until it has `min_rank` axes."""
    return to_channels_first(to_channels_last(tensor)[:, *[None] * (min_rank - tensor.dim())])


class Parameterless(Layer):
    """The operators without trainable parameters, computed in the graph's channels-last layout."""

    scale: Tensor
    shift: Tensor
    value: Tensor

    def __init__(self, operator: ops.Operator) -> None:
        super().__init__()
        self.operator = operator
        for field, array in operator.get_arrays().items():
            self.register_buffer(field, _to_tensor(array), persistent=False)

    def forward(self, *sources: Tensor) -> Tensor:
        return to_channels_first(self._evaluate_operator(*map(to_channels_last, sources)))

    def _evaluate_operator(self, *sources: Tensor) -> Tensor:
        if isinstance(self.operator, ops.Constant):
            return self.value[None]
        source = sources[0]
        match self.operator:
            case ops.Affine():
                return torch.addcmul(self.shift, source, self.scale).to(source.dtype)
            case ops.Mean(axes=axes, keep_dims=keep_dims):
                mean = source.mean([axis + 1 for axis in axes], keepdim=keep_dims)
                return mean if mean.dim() > 1 else mean[:, None]
            case ops.Softmax(beta=beta):
                return torch.softmax(source * beta, dim=-1)
            case ops.Concat(axis=axis):
                batch_size = max(len(part) for part in sources)  # a constant has a batch size of 1
                return torch.cat([part.expand(batch_size, *part.shape[1:]) for part in sources], axis + 1)
            case ops.Pad(amounts=amounts, value=value):
                padding = _to_torch_padding(amounts)
                padded = functional.pad(source, padding)
                if value is None:
                    return padded
                is_interior = functional.pad(torch.ones_like(source[:1], dtype=torch.bool), padding)
                return torch.where(is_interior, padded, self.value.to(source.dtype))
            case ops.Reshape(shape=shape):
                return source.reshape(len(source), *shape)
            case ops.Transpose(order=order):
                return source.permute(0, *(axis + 1 for axis in order)).contiguous()
            case ops.Slice() as window:
                return _apply_slice(source, window)
        raise TypeError(f"{self.operator.kind} has no torch layer")


def _apply_slice(source: Tensor, window: ops.Slice) -> Tensor:
    spans, reversed_axes = [slice(None)], []
    for axis, (start, size, step) in enumerate(zip(window.start, window.size, window.step, strict=True), 1):
        low, high = sorted((start, start + (size - 1) * step))
        spans.append(slice(low, high + 1, abs(step)))
        if step < 0:
            reversed_axes.append(axis)
    part = source[tuple(spans)]
    return part.flip(reversed_axes) if reversed_axes else part


class Foreign(Layer, ForeignModule):
    def forward(self, *sources: Tensor) -> Tensor:
        return to_channels_first(super().forward(*map(to_channels_last, sources)))


def build_layer(node: Node, graph: Graph) -> Layer:
    match node.operator:
        case ops.Conv() as conv:
            consumer = graph.get_single_consumer(node)
            precedes_batch_norm = consumer is not None and isinstance(consumer.operator, ops.BatchNorm)
            return Conv(conv, precedes_batch_norm and conv.clamp == ops.NO_CLAMP)
        case ops.Linear() as linear:
            return Linear(linear)
        case ops.Polynomial() as polynomial:
            return Polynomial(polynomial, graph[node.inputs[0]].size)
        case ops.BatchNorm() as norm:
            return BatchNorm(norm)
        case ops.Pool() as pool:
            return Pool(pool, graph[node.inputs[0]].shape)
        case ops.Activation() as activation:
            return Activation(activation)
        case ops.Binary() as binary:
            return Binary(binary)
        case ops.Foreign():
            return Foreign(node)
    return Parameterless(node.operator)
