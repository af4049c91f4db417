"""The reference convolution. It accepts every layer on every core, and is the smallest and slowest."""

from collections.abc import Mapping

import numpy as np

from simmer.codegen.kernels.conv.base import ConvKernel
from simmer.codegen.kernels.conv.spec import ConvSpec
from simmer.codegen.rounding import round_up
from simmer.cores import Core


class ReferenceKernel(ConvKernel):
    family = "reference"
    function_name = "simmer_conv"

    def __init__(self, spec: ConvSpec, core: Core) -> None:
        super().__init__(spec, core)
        int8_count = spec.operator.weight.size + spec.output_channels
        self.packed_bytes = round_up(int8_count, 4) + 8 * spec.output_channels + 4

    def count_operations(self, call_count: int) -> Mapping[str, float]:
        spec = self.spec
        accumulator_count = spec.height * spec.width * spec.output_channels
        valid_taps = spec.count_valid_taps(0) * spec.count_valid_taps(1) * spec.output_channels
        padding_taps = accumulator_count * spec.tap_count - valid_taps
        return {
            "calls": call_count,
            "outputs": self.layer.output.size,
            "accumulators": accumulator_count,
            "kernel_rows": accumulator_count * spec.kernel_height,
            "valid_taps": valid_taps,
            "padding_taps": padding_taps,
            "macs": valid_taps * spec.group_input_channels,
            "padding_macs": 0 if self.pad_values is None else padding_taps * spec.group_input_channels,
        }

    def pack_weights(self) -> dict[str, np.ndarray]:
        multiplier, shift = self.spec.multipliers
        requant = np.stack([self.spec.operator.bias, multiplier], axis=1).astype(np.int32)
        return {"weights": self.spec.weight, "requant": requant, "shifts": shift.astype(np.int8)}

    def build_layer_fields(self, symbol: str) -> dict[str, object]:
        return {key: f"{symbol}_{key}" for key in ("weights", "requant", "shifts")}
