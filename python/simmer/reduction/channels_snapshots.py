"""A teacher's activations on a few images, computed once for all students that are pruned from it."""

import math
from contextlib import ExitStack
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from simmer.graph import Graph, Node
from simmer.nn.graph_module import GraphModule
from simmer.reduction.active import capture_outputs
from simmer.reduction.pruning.groups import is_dense, is_layer_boundary
from simmer.training.batches import iterate_batches

MAX_PIXEL_COUNT = 2_400_000
"""The total pixel count of the images, which bounds time and memory."""
MIN_IMAGE_COUNT = 32
TARGET_ROW_COUNT = 8192
"""The spatial positions that are recorded for each layer, from at least `MIN_FEATURE_MAP_COUNT` images."""
MIN_FEATURE_MAP_COUNT = 8


def find_origin(graph: Graph, name: str) -> str:
    """Return the tensor from which `name` derives by pooling and data movement alone."""
    while (op := graph[name].operator).arity == 1 and (op.is_pooling or op.is_data_movement):
        name = graph[name].inputs[0]
    return name


def to_channel_matrix(tensor: Tensor) -> Tensor:
    """Return a layer's output as a matrix with one column for each channel."""
    return (tensor.movedim(1, -1) if tensor.dim() == 4 else tensor).flatten(0, -2)


def get_snapshot_image_count(size: tuple[int, ...]) -> int:
    """Return the maximum number of images of `size`, as height and width, that `Snapshots` uses."""
    return max(MIN_IMAGE_COUNT, MAX_PIXEL_COUNT // math.prod(size))


class Snapshots:
    """Records `teacher` on `pictures`: a few hundred uint8 NHWC images of its input size."""

    def __init__(self, teacher: Graph, pictures: np.ndarray, device: torch.device) -> None:
        count = get_snapshot_image_count(pictures.shape[1:3])
        self.teacher, self.device = teacher, device
        self.images = torch.from_numpy(np.array(pictures[:count])).to(device)

        dense = [node.name for node in teacher.nodes if is_dense(node)]
        boundaries = [node.name for node in teacher.nodes if node.inputs and is_layer_boundary(teacher, node)]
        layer_ends = [name for name in boundaries if find_origin(teacher, name) == name]
        module = GraphModule(teacher).to(device).eval()
        values = self._record_outputs(module, [*dense, *layer_ends])
        self.targets = {name: values[name] for name in dense}
        """The output of each dense layer on the first images."""
        self.covariances = {
            name: (torch.cov(to_channel_matrix(values[name]).T, correction=0) * weight.outer(weight)).cpu()
            for name, weight in self._compute_sensitivities(module, layer_ends).items()
        }
        """The channel covariance of each tensor, weighted by the sensitivity of the teacher's outputs."""

    @torch.no_grad()
    def _record_outputs(self, module: GraphModule, names: list[str]) -> dict[str, Tensor]:
        parts: dict[str, list[Tensor]] = {name: [] for name in names}

        def record_output(node: Node, layer: nn.Module, inputs: object, output: Tensor) -> None:
            image_count = max(MIN_FEATURE_MAP_COUNT, math.ceil(TARGET_ROW_COUNT * node.shape[-1] / node.size))
            if (missing_count := image_count - sum(map(len, parts[node.name]))) > 0:
                parts[node.name].append(output[:missing_count].clone())

        with ExitStack() as hooks:
            for name in parts:
                hook = module[name].register_forward_hook(partial(record_output, self.teacher[name]))
                hooks.enter_context(hook)
            for batch in iterate_batches(self.images, self.device):
                module(batch)
        return {name: torch.cat(parts.pop(name)) for name in list(parts)}

    def _compute_sensitivities(self, module: GraphModule, names: list[str]) -> dict[str, Tensor]:
        """Return each channel's gradient norm for a random linear combination of the outputs.

        The expectation of its square is the diagonal of the Gauss-Newton matrix, for any task.
        """
        batch = self.images[: max(2, len(self.images) // 8)].float().requires_grad_()
        generator = torch.Generator().manual_seed(0)
        with torch.enable_grad(), capture_outputs(module, names) as activations:
            outputs = list(module.requires_grad_(False).compute_tensors(batch, self.teacher.outputs).values())
            random_weights = [torch.randn(output.shape, generator=generator).to(output) for output in outputs]
            gradients = torch.autograd.grad(outputs, list(activations.values()), random_weights)
        norms = (to_channel_matrix(gradient).norm(dim=0) for gradient in gradients)
        return dict(zip(activations, norms, strict=True))
