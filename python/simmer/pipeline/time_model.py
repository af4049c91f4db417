"""Modeled training time on a reference machine. It depends only on shapes, never on a measurement."""

from dataclasses import dataclass

from simmer.graph import Graph
from simmer.graph import operators as ops

BACKWARD_MAC_FACTOR, BACKWARD_ACTIVATION_FACTOR = 3.2, 5.3
"""A forward and backward pass costs this many times the MACs and activations of a forward pass."""
AUGMENTATION_FACTOR = 40
"""Augmenting an input value costs as much as this many activations."""
OPTIMIZER_FACTOR = 16
"""Orthogonalizing an m x n weight matrix, where m <= n, costs this many times m * m * n MACs."""
STEP_OVERHEAD_LAYERS = 10
"""The fixed cost of a step equals the overhead of this many layers."""
PLANNER_SECONDS_PER_LAYER = 0.015
"""Searching for the widths of one architecture takes this long for each layer, on any device."""


@dataclass(frozen=True)
class TimeModel:
    seconds_per_mac: float
    seconds_per_activation: float
    seconds_per_layer: float
    """The overhead that each layer adds to a training step."""

    def estimate_inference(self, graph: Graph, frozen_end: str | None = None) -> float:
        """Return the seconds for one image through the layers of `graph` after `frozen_end`."""
        return self._estimate_pass(graph.extract_suffix(frozen_end) if frozen_end else graph)

    def estimate_step(self, graph: Graph, batch_size: int, frozen_end: str | None = None) -> float:
        """Return the seconds for one optimizer step, in which layers up to `frozen_end` only run forward."""
        trained = graph.extract_suffix(frozen_end) if frozen_end else graph
        image_seconds = self._estimate_pass(trained, BACKWARD_MAC_FACTOR, BACKWARD_ACTIVATION_FACTOR)
        image_seconds += self._estimate_pass(graph) - self._estimate_pass(trained)
        if len(graph.input.shape) == 3:
            image_seconds += AUGMENTATION_FACTOR * graph.input.size * self.seconds_per_activation
        weights = [node.operator.weight for node in trained.nodes if isinstance(node.operator, ops.Weighted)]
        optimizer_macs = OPTIMIZER_FACTOR * sum(
            weight.size * min(len(weight), weight[0].size) for weight in weights
        )
        overhead = (len(graph.nodes) + STEP_OVERHEAD_LAYERS) * self.seconds_per_layer
        return batch_size * image_seconds + optimizer_macs * self.seconds_per_mac + overhead

    def _estimate_pass(self, graph: Graph, mac_factor: float = 1, activation_factor: float = 1) -> float:
        activation_seconds = sum(node.size for node in graph.nodes) * self.seconds_per_activation
        return mac_factor * graph.macs * self.seconds_per_mac + activation_factor * activation_seconds


TIME_MODELS = {"cpu": TimeModel(1.5e-11, 4.7e-10, 1.5e-4), "cuda": TimeModel(3e-13, 1.5e-11, 4e-5)}
"""The CPU has two AVX2 cores without bfloat16: its constants are one core's CPU time, divided by 1.5. The
GPU's constants are estimates for a mid-range card."""
