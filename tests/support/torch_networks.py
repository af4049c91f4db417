"""Small torch modules, and the comparison of a graph with a module."""

import numpy as np
import torch
from torch import nn

from simmer.model_loader import load_source
from simmer.nn.graph_module import GraphModule
from simmer.options import Options


class Lambda(nn.Module):
    """A module that computes `function(source, *parts)` and owns the submodules `parts`."""

    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, source):
        return self.function(source, *self.parts)


def randomize_parameters(module):
    """Fill every weight and batch statistic of `module` with seeded random values."""
    generator = torch.Generator().manual_seed(0)
    for name, tensor in module.state_dict().items():
        if name.endswith("running_var"):
            tensor.uniform_(0.5, 2, generator=generator)
        elif tensor.is_floating_point():
            tensor.normal_(0, tensor[0].numel() ** -0.5 if tensor.dim() > 1 else 0.7, generator=generator)
    return module.eval()


def build_small_classifier(classes=4):
    layers = [nn.Conv2d(3, 5, 3, padding=1), nn.BatchNorm2d(5), nn.ReLU(), nn.AdaptiveAvgPool2d(1)]
    return randomize_parameters(nn.Sequential(*layers, nn.Flatten(), nn.Dropout(), nn.Linear(5, classes)))


def generate_random_images(shape, count=3):
    return torch.from_numpy(np.random.default_rng(1).integers(0, 256, (count, *shape), np.uint8))


def import_graph(source, size=(8, 8), **options):
    """Import `source` with a normalization that scales pixels to [-1, 1]."""
    return load_source(source, Options(size=size, mean=(0.5,), std=(0.5,), **options)).graph


def to_module_input(images):
    return (images / 127.5 - 1).permute(0, 3, 1, 2).contiguous()


def assert_graph_matches_module(graph, module):
    images = generate_random_images(graph.input.shape)
    with torch.no_grad():
        expected, actual = module(to_module_input(images)), GraphModule(graph).eval()(images)
    expected = expected.permute(0, 2, 3, 1) if expected.dim() == 4 else expected
    torch.testing.assert_close(actual, expected.reshape(actual.shape), rtol=1e-3, atol=1e-4)


def list_operator_kinds(graph):
    """Return the kind of each operator after the normalization, or its function if it is an activation."""
    return [getattr(node.operator, "function", node.operator.kind) for node in graph.nodes[2:]]
