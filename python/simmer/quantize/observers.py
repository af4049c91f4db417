"""Observers, which collect statistics of a float graph's tensors on calibration images."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from simmer.errors import InputError
from simmer.graph import Graph
from simmer.nn.graph_module import GraphModule
from simmer.nn.layers import to_channels_last

BIN_COUNT = 2048
_MAX_BATCH_ELEMENT_COUNT = 1 << 23
_SENSITIVITY_IMAGE_COUNT = 32

type ArraysByName = dict[str, np.ndarray]
type StatisticsByName = Mapping[str, ChannelStatistics]


@dataclass(frozen=True)
class ChannelStatistics:
    """The statistics of a tensor for each index of its last axis."""

    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray
    mean_square: np.ndarray

    @property
    def variance(self) -> np.ndarray:
        return np.maximum(self.mean_square - self.mean**2, 0)

    @property
    def bounds(self) -> tuple[float, float]:
        """The range of the whole tensor, extended to include zero."""
        return min(float(self.low.min()), 0.0), max(float(self.high.max()), 0.0)

    def __mul__(self, scale: np.ndarray) -> ChannelStatistics:
        return ChannelStatistics(
            self.low * scale, self.high * scale, self.mean * scale, self.mean_square * scale**2
        )


def observe_channels(graph: Graph, batches: Sequence[Tensor], device: torch.device) -> StatisticsByName:
    totals: dict[str, list[Tensor]] = {}
    image_count = sum(len(batch) for batch in batches)
    for tensors in _run_batches(graph, batches, device, [node.name for node in graph.nodes]):
        fraction = len(tensors[graph.input.name]) / image_count
        for name, tensor in tensors.items():
            rows = tensor.reshape(-1, tensor.shape[-1])
            low, high = rows.amin(0), rows.amax(0)
            mean, mean_square = rows.mean(0) * fraction, rows.square().mean(0) * fraction
            if previous := totals.get(name):
                low, high = low.minimum(previous[0]), high.maximum(previous[1])
                mean, mean_square = mean + previous[2], mean_square + previous[3]
            totals[name] = [low, high, mean, mean_square]
    for name, (low, high, *_) in totals.items():
        if not (low.isfinite().all() and high.isfinite().all()):
            raise InputError(
                f"layer {name!r} produces values that are not finite; check the network's weights"
            )
    return {name: ChannelStatistics(*(total.cpu().numpy() for total in totals[name])) for name in totals}


def observe_histograms(
    graph: Graph, batches: Sequence[Tensor], device: torch.device, bounds: dict[str, tuple[float, float]]
) -> ArraysByName:
    """Return a histogram of BIN_COUNT equal bins for each tensor named in `bounds`, within its bounds."""
    counts = {name: torch.zeros(BIN_COUNT, dtype=torch.float64, device=device) for name in bounds}
    for tensors in _run_batches(graph, batches, device, bounds):
        for name, (low, high) in bounds.items():
            counts[name] += torch.histc(tensors[name].clamp(low, high), BIN_COUNT, low, high)
    return {name: count.cpu().numpy() for name, count in counts.items()}


@torch.enable_grad()
def observe_sensitivity(graph: Graph, batches: Sequence[Tensor], device: torch.device) -> ArraysByName:
    """Return, for each channel, the fraction of the outputs' variance that unit noise on it would add.

    That is the squared gradient of a sum of the outputs with random signs. Zeros are exact, so are omitted.
    """
    module = GraphModule(graph).to(device).eval().requires_grad_(False)
    images = sample_evenly(batches, _SENSITIVITY_IMAGE_COUNT).to(device).float()
    totals = {node.name: torch.zeros(node.shape[-1], device=device) for node in graph.nodes}

    def register_gradient_hook(name: str, _layer: nn.Module, _inputs: object, values: Tensor) -> None:
        is_nonzero = values != 0

        def record_gradient(gradient: Tensor) -> None:
            totals[name] += to_channels_last(gradient.square() * is_nonzero).flatten(0, -2).sum(0)

        if values.requires_grad:
            values.register_hook(record_gradient)

    runs = [module.compute_tensors(batch, graph.outputs) for batch in _split_batch(graph, images)]
    stds = {
        name: torch.cat([run[name] for run in runs]).std(correction=0).clamp_min(1e-6) for name in runs[0]
    }
    for node in graph.nodes[1:]:
        module[node.name].register_forward_hook(partial(register_gradient_hook, node.name))
    generator = torch.Generator().manual_seed(0)
    for batch in _split_batch(graph, images):
        outputs, gradients = module.compute_tensors(batch.detach().requires_grad_(), graph.outputs), []
        for name, values in outputs.items():
            signs = torch.randn(values.shape, generator=generator).sign().to(device)
            gradients.append(signs / (stds[name] * graph[name].size ** 0.5))
        torch.autograd.backward(list(outputs.values()), gradients)
    return {name: total.cpu().numpy() / (len(images) * len(graph.outputs)) for name, total in totals.items()}


def sample_evenly(batches: Sequence[Tensor], max_count: int) -> Tensor:
    """Return at most `max_count` evenly spaced images, since `batches` may be sorted by class."""
    images = [image for batch in batches for image in batch]
    return torch.stack(images[:: math.ceil(len(images) / max_count)])


@torch.no_grad()
def _run_batches(
    graph: Graph, batches: Sequence[Tensor], device: torch.device, names: Collection[str]
) -> Iterator[dict[str, Tensor]]:
    module = GraphModule(graph).to(device).eval()
    for batch in batches:
        yield from (module.compute_tensors(images.to(device), names) for images in _split_batch(graph, batch))


def _split_batch(graph: Graph, batch: Tensor) -> Sequence[Tensor]:
    """Split `batch` so that all tensors of one part have at most `_MAX_BATCH_ELEMENT_COUNT` elements."""
    return batch.split(max(1, _MAX_BATCH_ELEMENT_COUNT // sum(node.size for node in graph.nodes)))
