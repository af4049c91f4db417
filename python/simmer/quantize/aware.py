"""Quantization-aware training (QAT): a torch module with fake quantizers wherever the int8 graph rounds."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from simmer.graph import Graph, Quantization
from simmer.graph import operators as ops
from simmer.graph.passes.fold_normalization import broadcast_to_weights
from simmer.int8.assemble import assemble_int8_graph
from simmer.int8.shared_qparams import find_shared_qparams_groups, get_fixed_qparams, needs_rounding
from simmer.nn.graph_module import GraphModule
from simmer.nn.layers import to_channels_first
from simmer.quantize.calibration import ImageBatches, calibrate_graph
from simmer.quantize.ranges import enforce_min_scales
from simmer.quantize.weights import compute_term_scales, quantize_weights


class FakeQuantized(GraphModule):
    """Trains weights, biases and tensor scales, starting from what `quantize` gives for the same arguments.

    Batch norm is folded with its running statistics. `to_graph` returns that graph with rounded weights.
    """

    def __init__(
        self,
        graph: Graph,
        batches: ImageBatches,
        device: str | torch.device = "cpu",
        keep: Collection[str] = (),
        add_layers: bool = False,
    ) -> None:
        graph, qparams, statistics = calibrate_graph(graph, batches, torch.device(device), keep, add_layers)
        super().__init__(graph)
        self._quantizers: dict[str, _ActivationFakeQuantizer] = {}
        for group in find_shared_qparams_groups(graph):
            # The ratio of a Polynomial's linear and quadratic weight scales depends on its input's scale.
            consumers = (consumer.operator for node in group for consumer in graph.consumers[node.name])
            is_frozen = get_fixed_qparams(group[0]) or ops.Polynomial in map(type, consumers)
            quantizer = _ActivationFakeQuantizer(qparams[group[0].name]).requires_grad_(not is_frozen)
            self._quantizers |= {node.name: quantizer for node in group}
        for node in graph.nodes[1:]:
            operator, layer = node.operator, self[node.name]
            if isinstance(operator, ops.Weighted):
                weight_quantizer = _WeightFakeQuantizer(operator, qparams[node.inputs[0]])
                parametrize.register_parametrization(layer, "weight", weight_quantizer)
            if isinstance(operator, ops.Conv | ops.Linear):
                input_means = broadcast_to_weights(operator, statistics[node.inputs[0]].mean)
                centered_bias = _CenteredBias(layer, np.broadcast_to(input_means, operator.weight.shape))
                parametrize.register_parametrization(layer, "bias", centered_bias)
            if needs_rounding(operator):
                self[node.name] = _FakeQuantizedLayer(layer, self._quantizers[node.name])

    def forward(self, batch: Tensor) -> Tensor | tuple[Tensor, ...]:
        # bfloat16 has no more significant bits than int8, so it would mask the quantization error.
        with torch.autocast(batch.device.type, enabled=False), parametrize.cached():
            return super().forward(batch.float())

    def to_int8_graph(self) -> Graph:
        graph = self.to_graph()
        qparams = {name: quantizer.compute_qparams() for name, quantizer in self._quantizers.items()}
        return assemble_int8_graph(graph, enforce_min_scales(graph, qparams), quantize_weights)


class _FakeQuantizedLayer(nn.Module):
    def __init__(self, layer: nn.Module, quantizer: nn.Module) -> None:
        super().__init__()
        self.layer, self.quantizer = layer, quantizer

    def forward(self, *sources: Tensor) -> Tensor:
        return self.quantizer(self.layer(*sources))


class _WeightFakeQuantizer(nn.Module):
    """Rounds each filter to 255 levels, with a straight-through estimator of the gradient."""

    def __init__(self, layer: ops.Weighted, source: Quantization) -> None:
        super().__init__()
        scales = torch.tensor(compute_term_scales(layer, source), dtype=torch.float32)
        self.term_scales = nn.Buffer(scales, persistent=False) if isinstance(layer, ops.Polynomial) else None

    def forward(self, weight: Tensor) -> Tensor:
        with torch.no_grad():
            scaled = weight if self.term_scales is None else weight * self.term_scales
            step = scaled.abs().amax(tuple(range(1, weight.dim())), keepdim=True).clamp_min_(1e-30).div_(127)
            step = step if self.term_scales is None else step / self.term_scales
            error = (weight / step).round_().mul_(step).sub_(weight)
        return weight + error


class _CenteredBias(nn.Module):
    """Makes a layer's mean output independent of its weights, as the normalization did before folding.

    Without it, a small update of the weights on raw pixels would be a large change of the output.
    """

    def __init__(self, layer: nn.Module, input_means: np.ndarray) -> None:
        super().__init__()
        self._owner: tuple[Any] = (layer,)  # in a tuple, so that it does not become its own submodule
        self.input_means = nn.Buffer(to_channels_first(torch.tensor(input_means)), persistent=False)
        self.initial_mean = nn.Buffer(self._compute_output_mean().detach())

    def forward(self, bias: Tensor) -> Tensor:
        return bias + self.initial_mean - self._compute_output_mean()

    def _compute_output_mean(self) -> Tensor:
        return (self._owner[0].weight * self.input_means).sum(tuple(range(1, self.input_means.dim())))


class _ActivationFakeQuantizer(nn.Module):
    """Rounds and saturates a tensor at the scale `initial.scale * exp(log_factor)` and a fixed zero point."""

    def __init__(self, initial: Quantization) -> None:
        super().__init__()
        self.initial, self.log_factor = initial, nn.Parameter(torch.zeros(1))

    def forward(self, values: Tensor) -> Tensor:
        return _LsqFunction.apply(values, self.log_factor, self.initial)

    def compute_qparams(self) -> Quantization:
        return replace(
            self.initial, scale=float(np.float32(self.initial.scale * self.log_factor.exp().item()))
        )


class _LsqFunction(torch.autograd.Function):
    """Fake quantization with the gradients of learned step size quantization (LSQ), in few memory passes."""

    @staticmethod
    def forward(context: Any, values: Tensor, log_factor: Tensor, initial: Quantization) -> Tensor:
        scale = log_factor.exp().mul_(initial.scale).squeeze()
        low, high = -128 - initial.zero_point, 127 - initial.zero_point
        result = (values / scale).round_().clamp_(low, high).mul_(scale)
        context.save_for_backward(values, result, scale)
        context.bounds = low - 0.5, high + 0.5
        return result

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        values, result, scale = context.saved_tensors
        input_gradient = torch.ops.aten.hardtanh_backward(gradient, values / scale, *context.bounds)
        scale_gradient = None
        if context.needs_input_grad[1]:
            scale_gradient = (gradient * result).addcmul_(input_gradient, values, value=-1).sum().reshape(1)
        return input_gradient, scale_gradient, None
