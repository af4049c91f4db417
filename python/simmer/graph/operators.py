"""The operators of the graph: their fields, output shapes, MACs and traits.

Shapes omit the batch axis, feature maps are height x width x channels, and axes index such a shape.
One class serves float and int8 graphs: in int8, `weight` is int8, `bias` is int32 and `weight_scale` is set.
Class and field names are part of the `.simmer` format.
"""

import math
from dataclasses import KW_ONLY, dataclass, fields
from typing import ClassVar, Literal, dataclass_transform

import numpy as np

Shape = tuple[int, ...]
Pair = tuple[int, int]
Padding = tuple[Pair, Pair]
"""((top, bottom), (left, right))."""
Clamp = tuple[float, float]
"""A fused activation: the bounds on the real value of the output."""

NO_PADDING: Padding = ((0, 0), (0, 0))
NO_CLAMP: Clamp = (-math.inf, math.inf)
RELU: Clamp = (0.0, math.inf)
RELU6: Clamp = (0.0, 6.0)
FUSED_CLAMPS = (NO_CLAMP, RELU, (-1.0, 1.0), RELU6)
"""The activations that TensorFlow Lite fuses, in the order of its `ActivationFunctionType`."""

Function = Literal[
    "clamp", "leaky_relu", "hard_swish", "hard_sigmoid", "sigmoid", "tanh", "silu", "gelu", "elu", "softplus"
]


@dataclass_transform(frozen_default=True, eq_default=False)
class _FrozenDataclass:
    """Makes every subclass a frozen dataclass that compares by identity, since its fields hold arrays."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, eq=False)(cls)


class Operator(_FrozenDataclass):
    """The computation of a node. Change one with `dataclasses.replace`.

    Passes read the traits below instead of listing classes. Their defaults are safe for any operator.
    """

    arity: ClassVar[int | None] = 1
    """The number of inputs, or None for any number."""
    is_data_movement: ClassVar[bool] = False
    """Whether each output element is a pad value or a copy of the input element at a fixed index."""
    is_elementwise: ClassVar[bool] = False
    """Whether each output element depends only on the input elements at the same index."""
    is_pooling: ClassVar[bool] = False
    """Whether each output element is the mean or maximum of several input elements."""
    mixes_channels: ClassVar[bool] = False
    """Whether an output element may depend on the whole last axis of the input."""

    @property
    def kind(self) -> str:
        return type(self).__name__

    @property
    def shares_qparams(self) -> bool:
        """Whether the int8 kernel does not requantize, so that its inputs and output need equal qparams."""
        return self.is_data_movement

    @property
    def copies_values(self) -> bool:
        """Whether input values reach the output without arithmetic."""
        return self.is_data_movement

    @property
    def fixed_output_range(self) -> Clamp | None:
        """The half-open range that TensorFlow Lite fixes for the int8 output, or None to calibrate it."""
        return None

    @property
    def commutes_with_scaling(self) -> bool:
        """Whether f(a * x) = a * f(x) for every a > 0, so that a pass may move a scale across it."""
        return self.is_pooling

    def is_channelwise(self, input_shape: Shape) -> bool:
        """Return whether there is one input, and output channel c depends only on its channel c."""
        return self.arity == 1 and (self.is_elementwise or self.is_pooling)

    def infer_shape(self, *inputs: Shape) -> Shape:
        """Return the output shape, or raise ValueError if the shapes `inputs` are invalid."""
        return inputs[0]

    def count_macs(self, output_shape: Shape) -> int:
        return 0

    def get_arrays(self) -> dict[str, np.ndarray]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}


def require(condition: object, message: str) -> None:
    """Raise ValueError unless `condition` holds. `GraphBuilder` prefixes `message` with the layer's name."""
    if not condition:
        raise ValueError(message)


def _infer_output_size(shape: Shape, window: Pair, stride: Pair, padding: Padding, dilation: Pair) -> Shape:
    """Return the output height and width of a sliding window on a feature map of `shape`."""
    require(len(shape) == 3, f"needs a height x width x channels input, not {shape}")
    require(min(*window, *stride, *dilation) > 0, "window, stride and dilation must be positive")
    require(min(*padding[0], *padding[1]) >= 0, "padding must not be negative")
    return tuple(
        (shape[axis] + sum(padding[axis]) - (window[axis] - 1) * dilation[axis] - 1) // stride[axis] + 1
        for axis in (0, 1)
    )


def compute_same_padding(shape: Shape, window: Pair, stride: Pair, dilation: Pair = (1, 1)) -> Padding:
    """Return TensorFlow's SAME padding for an input of `shape`. An odd row or column goes last."""
    rows, columns = (
        max((size - 1) // step * step + (extent - 1) * spacing + 1 - size, 0)
        for size, extent, step, spacing in zip(shape[:2], window, stride, dilation, strict=True)
    )
    return (rows // 2, rows - rows // 2), (columns // 2, columns - columns // 2)


class Input(Operator):
    shape: Shape
    arity = 0
    fixed_output_range = (0.0, 256.0)

    def infer_shape(self, *inputs: Shape) -> Shape:
        return self.shape


class Constant(Operator):
    value: np.ndarray
    arity = 0

    def infer_shape(self, *inputs: Shape) -> Shape:
        return self.value.shape


class Clamped(Operator):
    """An operator with a fused activation, such as ReLU or ReLU6."""

    _: KW_ONLY
    clamp: Clamp = NO_CLAMP


class Weighted(Clamped):
    """An operator with one filter, one bias and (in int8) one scale for each output channel."""

    weight: np.ndarray
    bias: np.ndarray
    weight_scale: np.ndarray | None = None
    mixes_channels = True

    def count_macs(self, output_shape: Shape) -> int:
        return math.prod(output_shape) * math.prod(self.weight.shape[1:])

    def _count_filters(self, weight_rank: int) -> int:
        require(self.weight.ndim == weight_rank, f"weights of shape {self.weight.shape} have the wrong rank")
        shapes = {array.shape for array in (self.bias, self.weight_scale) if array is not None}
        require(shapes == {self.weight.shape[:1]}, "needs one bias and one scale for each filter")
        return len(self.weight)


class Conv(Weighted):
    """`weight` is filters x height x width x (channels / groups). Depthwise is `groups` = channels."""

    _: KW_ONLY
    stride: Pair = (1, 1)
    padding: Padding = NO_PADDING
    dilation: Pair = (1, 1)
    groups: int = 1

    @property
    def window(self) -> Pair:
        return self.weight.shape[1], self.weight.shape[2]

    def is_channelwise(self, input_shape: Shape) -> bool:
        return self.groups == len(self.weight) == input_shape[-1] > 1

    def infer_shape(self, *inputs: Shape) -> Shape:
        filter_count = self._count_filters(4)
        size = _infer_output_size(inputs[0], self.window, self.stride, self.padding, self.dilation)
        is_valid = inputs[0][2] == self.weight.shape[3] * self.groups and filter_count % self.groups == 0
        require(is_valid, f"weights {self.weight.shape} in {self.groups} groups do not fit input {inputs[0]}")
        return (*size, filter_count)


class Linear(Weighted):
    """A fully connected layer on the last axis. `weight` is outputs x inputs."""

    def infer_shape(self, *inputs: Shape) -> Shape:
        filter_count = self._count_filters(2)
        require(inputs[0][-1] == self.weight.shape[1], f"weights {self.weight.shape} do not fit {inputs[0]}")
        return (*inputs[0][:-1], filter_count)


class Polynomial(Weighted):
    """A polynomial of degree two in a vector z, with the constant term in `bias`.

    `weight` is outputs x terms. The terms are z[i] for each i, then z[i] * z[j] for i <= j, row by row.

    In int8, with d = z - zero point, the terms are 256 * d[i] and the 17-bit products d[i] * d[j]. Weights
    are int8, and an accumulator has the scale of z squared times its `weight_scale`. The quantizer keeps
    every partial sum within int32, and the result is requantized like that of a `Linear`.
    """

    def infer_shape(self, *inputs: Shape) -> Shape:
        filter_count, size = self._count_filters(2), inputs[0][0]
        is_valid = len(inputs[0]) == 1 and self.weight.shape[1] == size * (size + 3) // 2
        require(is_valid, f"weights {self.weight.shape} do not fit {inputs[0]}")
        return (filter_count,)


class BatchNorm(Operator):
    """Batch normalization. It trains with batch statistics and is folded before quantization."""

    weight: np.ndarray
    bias: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    epsilon: float = 1e-5
    is_elementwise = True

    def as_affine(self) -> Affine:
        """Return the function that it computes with its running statistics."""
        scale = self.weight / np.sqrt(self.variance + self.epsilon)
        return Affine(scale, self.bias - self.mean * scale)


class Affine(Operator):
    """x * scale + shift for each channel. It is never trained, and is folded before quantization."""

    scale: np.ndarray
    shift: np.ndarray
    is_elementwise = True

    def compose(self, later: Affine) -> Affine:
        """Return the composition that applies `self` and then `later`."""
        return Affine(self.scale * later.scale, self.shift * later.scale + later.shift)


class Pool(Clamped):
    """Padding is excluded from the result. PyTorch's `ceil_mode` is more padding at the bottom and right."""

    window: Pair
    stride: Pair
    padding: Padding = NO_PADDING
    is_pooling = shares_qparams = True

    @property
    def commutes_with_scaling(self) -> bool:
        return self.clamp in (NO_CLAMP, RELU)

    def infer_shape(self, *inputs: Shape) -> Shape:
        return (*_infer_output_size(inputs[0], self.window, self.stride, self.padding, (1, 1)), inputs[0][2])


class MaxPool(Pool):
    copies_values = True


class AveragePool(Pool):
    """PyTorch's `count_include_pad` is a preceding `Pad`."""


class Mean(Operator):
    axes: tuple[int, ...]
    keep_dims: bool = False
    is_pooling = True

    def is_channelwise(self, input_shape: Shape) -> bool:
        return len(input_shape) - 1 not in self.axes

    def infer_shape(self, *inputs: Shape) -> Shape:
        shape = inputs[0]
        require(all(0 <= axis < len(shape) for axis in self.axes), f"axes {self.axes} do not fit {shape}")
        if self.keep_dims:
            return tuple(1 if axis in self.axes else size for axis, size in enumerate(shape))
        return tuple(size for axis, size in enumerate(shape) if axis not in self.axes) or (1,)


class Binary(Clamped):
    """An elementwise function of two inputs, with NumPy's broadcasting."""

    arity = 2
    is_elementwise = True

    def infer_shape(self, *inputs: Shape) -> Shape:
        return np.broadcast_shapes(*inputs)


class Add(Binary):
    pass


class Mul(Binary):
    pass


class Activation(Clamped):
    """An elementwise function, then `clamp`; a lookup table in int8. ReLU is `("clamp", clamp=RELU)`.

    `alpha` is the negative slope of leaky_relu, the slope of hard_sigmoid and the alpha of elu.
    """

    function: Literal[Function, "table"]
    alpha: float = 0.0
    table: np.ndarray | None = None
    """For "table", which only `.tflite` files contain: the quantized outputs for the inputs -128 to 127."""
    is_elementwise = True

    @property
    def fixed_output_range(self) -> Clamp | None:
        return {"sigmoid": (0.0, 1.0), "tanh": (-1.0, 1.0)}.get(self.function)

    @property
    def commutes_with_scaling(self) -> bool:
        return self.function in ("clamp", "leaky_relu") and self.clamp in (NO_CLAMP, RELU)


class Softmax(Operator):
    """The softmax of `beta` times the input, over the last axis."""

    beta: float = 1.0
    mixes_channels = True
    fixed_output_range = (0.0, 1.0)


class Requantize(Operator):
    """The same real values in the node's own scale, zero point and type."""


class Concat(Operator):
    axis: int
    arity = None
    is_data_movement = True

    def infer_shape(self, *inputs: Shape) -> Shape:
        other_axes = {(shape[: self.axis], shape[self.axis + 1 :]) for shape in inputs}
        is_valid = len(other_axes) == 1 and all(0 <= self.axis < len(shape) for shape in inputs)
        require(is_valid, f"cannot concatenate {inputs} on axis {self.axis}")
        before, after = other_axes.pop()
        return (*before, sum(shape[self.axis] for shape in inputs), *after)


class Pad(Operator):
    """`amounts` is (before, after) for each axis. A `value` of None is real zero.

    Otherwise `value` has one entry, or one for each output channel, in the tensor's own type.
    Per-channel values let a convolution with a folded input normalization pad the image correctly.
    """

    amounts: tuple[Pair, ...]
    value: np.ndarray | None = None
    is_data_movement = True

    def is_channelwise(self, input_shape: Shape) -> bool:
        return not any(self.amounts[-1])

    def infer_shape(self, *inputs: Shape) -> Shape:
        require(all(min(pair) >= 0 for pair in self.amounts), "padding must not be negative")
        return tuple(size + sum(pair) for size, pair in zip(inputs[0], self.amounts, strict=True))


class Reshape(Operator):
    shape: Shape
    is_data_movement = commutes_with_scaling = True

    def is_channelwise(self, input_shape: Shape) -> bool:
        return self.shape[-1] == input_shape[-1]

    def infer_shape(self, *inputs: Shape) -> Shape:
        require(math.prod(self.shape) == math.prod(inputs[0]), f"cannot reshape {inputs[0]} to {self.shape}")
        return self.shape


class Transpose(Operator):
    order: tuple[int, ...]
    is_data_movement = True

    def is_channelwise(self, input_shape: Shape) -> bool:
        return self.order[-1] == len(input_shape) - 1

    def infer_shape(self, *inputs: Shape) -> Shape:
        require(sorted(self.order) == list(range(len(inputs[0]))), f"{self.order} does not fit {inputs[0]}")
        return tuple(inputs[0][axis] for axis in self.order)


class Slice(Operator):
    """Along each axis, `size` elements from `start`, `step` apart. A step may be negative."""

    start: tuple[int, ...]
    size: Shape
    step: tuple[int, ...]
    is_data_movement = True

    def is_channelwise(self, input_shape: Shape) -> bool:
        return self.size[-1] == input_shape[-1] and self.step[-1] == 1

    def infer_shape(self, *inputs: Shape) -> Shape:
        for extent, start, size, step in zip(inputs[0], self.start, self.size, self.step, strict=True):
            require(0 <= start < extent and 0 <= start + (size - 1) * step < extent, "slices past its input")
        return self.size


class Foreign(Operator):
    """A host-only ONNX operator, valid only after the cut. `onnx_model` is a serialized one-node model."""

    name: str
    onnx_model: np.ndarray
    shape: Shape
    arity = None

    @property
    def kind(self) -> str:
        return self.name

    def infer_shape(self, *inputs: Shape) -> Shape:
        return self.shape


OPERATOR_CLASSES = {
    name: value
    for name, value in globals().items()
    if isinstance(value, type) and issubclass(value, Operator) and not value.__subclasses__()
}
"""The concrete operators by class name."""
