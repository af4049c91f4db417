"""Emits the `simmer_conv_params` and the call that all convolution kernels have in common."""

from abc import abstractmethod
from functools import cached_property
from typing import ClassVar

import numpy as np

from simmer.codegen import c_syntax
from simmer.codegen.kernels.base import Kernel, Placement
from simmer.codegen.kernels.conv.spec import ConvSpec
from simmer.codegen.rounding import round_up
from simmer.cores import Core

CONV_PARAMS_BYTES = 100


class ConvKernel(Kernel):
    """A kernel whose C function takes a struct that starts with a `simmer_conv_params`."""

    function_name: ClassVar[str]
    """`{function_name}.c` defines this function, which takes a `{function_name}_layer`."""
    packed_bytes: int
    """The size of the result of `pack_weights`."""

    def __init__(self, spec: ConvSpec, core: Core) -> None:
        super().__init__(spec.layer, core)
        self.spec = spec
        self.sources = (f"{self.function_name}.h", f"{self.function_name}.c")

    @abstractmethod
    def pack_weights(self) -> dict[str, np.ndarray]:
        """Return the weights and requantization parameters in the layout of the C code."""

    @abstractmethod
    def build_layer_fields(self, symbol: str) -> dict[str, object]:
        """Return the fields of the struct that follow the `simmer_conv_params`."""

    @cached_property
    def pad_values(self) -> np.ndarray | None:
        return self.layer.pad_values

    def count_constant_bytes(self) -> int:
        pad_bytes = 0 if self.pad_values is None else self.pad_values.size
        return round_up(self.packed_bytes, 4) + round_up(pad_bytes, 4) + CONV_PARAMS_BYTES

    def build_constants(self) -> dict[str, np.ndarray]:
        padding = {} if self.pad_values is None else {"pad_values": self.pad_values.astype(np.int8)}
        return self.pack_weights() | padding

    def emit_microkernel(self) -> str:
        """Return the definition of a microkernel that the runtime's `.c` files do not contain."""
        return ""

    def emit_calls(self, symbol: str) -> list[str]:
        return [f"{self.function_name}(&{symbol}_layer, arena, first_row, end_row);"]

    def emit(self, symbol: str, placement: Placement) -> str:
        fields = {"window": self.build_conv_params(symbol, placement), **self.build_layer_fields(symbol)}
        initializer = c_syntax.format_initializer(fields)
        struct = c_syntax.format_constant(f"{self.function_name}_layer", f"{symbol}_layer", initializer)
        return self.emit_microkernel() + struct + c_syntax.format_function(symbol, self.emit_calls(symbol))

    def build_conv_params(self, symbol: str, placement: Placement) -> dict[str, object]:
        spec = self.spec
        return {
            "input": placement.inputs[0],
            "output": placement.output,
            "pad_values": "0" if self.pad_values is None else f"{symbol}_pad_values",
            "scratch_offset": placement.scratch_offset,
            "input_height": spec.input_height,
            "input_width": spec.input_width,
            "input_channels": spec.input_channels,
            "output_width": spec.width,
            "output_channels": spec.output_channels,
            "group_count": spec.group_count,
            "group_input_channels": spec.group_input_channels,
            "kernel_height": spec.kernel_height,
            "kernel_width": spec.kernel_width,
            "stride_y": spec.stride[0],
            "stride_x": spec.stride[1],
            "dilation_y": spec.dilation[0],
            "dilation_x": spec.dilation[1],
            "pad_top": spec.padding[0][0],
            "pad_left": spec.padding[1][0],
            "input_zero_point": spec.input_zero_point,
            "output_zero_point": spec.output_zero_point,
            "activation_min": spec.activation_range[0],
            "activation_max": spec.activation_range[1],
            "input_xor_mask": spec.input_xor_mask,
            "is_pooled": spec.is_pooled,
        }
