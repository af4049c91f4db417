"""A trained float graph and its data: noisy stripes, in two directions and two widths."""

import functools
import tempfile
from pathlib import Path

import numpy as np
import torch

from simmer.data.sources import load_data
from simmer.graph import operators as ops
from simmer.nn.graph_module import GraphModule
from simmer.tasks.classification.training.supervision import ClassifierSupervision
from simmer.training.schedule import SCRATCH_LR, Schedule
from support.float_graphs import RELU, FloatNetwork

CPU = torch.device("cpu")
CLASSES = ("thin rows", "thin columns", "wide rows", "wide columns")
SIDE = 12


def build_dataset(images, labels, classes):
    half = len(labels) // 2
    parts = {"train": slice(half), "val": slice(half, half * 3 // 2), "test": slice(half * 3 // 2, None)}
    arrays = {
        f"{x}_{name}": rows[part]
        for name, part in parts.items()
        for x, rows in (("x", images), ("y", labels))
    }
    with tempfile.TemporaryDirectory() as directory:
        np.savez(Path(directory, "data.npz"), classes=np.array(classes), **arrays)
        return load_data(Path(directory, "data.npz"))


def generate_stripe_dataset(count=512, classes=CLASSES):
    """Return `count` images of `classes`, which are any of `CLASSES` in any order."""
    random = np.random.default_rng(0)
    labels = np.arange(count) % len(classes)
    kinds = np.array([CLASSES.index(name) for name in classes])[labels]
    waves = np.sin(
        np.arange(SIDE) * np.where(kinds < 2, 2.2, 0.9)[:, None] + random.uniform(0, 7, (count, 1))
    )
    planes = np.where(kinds[:, None, None] % 2, waves[:, None, :], waves[:, :, None])
    images = 128 + 60 * planes[..., None] + random.normal(0, 20, (count, SIDE, SIDE, 3))
    return build_dataset(images.clip(0, 255).astype(np.uint8), labels, classes)


def build_untrained_graph(class_count=4, seed=0):
    """Return a classifier whose legal cuts are 1 (6 x 6 x 8), 2 (6 x 6 x 8) and 3 (a vector of 12)."""
    network = FloatNetwork((SIDE, SIDE, 3), seed=seed)
    for filters in (8, 8, 12):
        network.add_conv(filters)
        network.add_layer(ops.BatchNorm(*np.float32([[1], [0], [0], [1]]).repeat(filters, axis=1)))
        network.add_layer(RELU)
        if network.builder[network.last].shape[0] == SIDE:
            network.add_layer(ops.MaxPool((2, 2), (2, 2)))
    network.add_layer(ops.Mean((0, 1)))
    return network.builder.finish(network.add_linear(class_count))


@functools.cache
def get_trained_teacher():
    module = GraphModule(build_untrained_graph())
    ClassifierSupervision(generate_stripe_dataset(), CPU, flip=True).train(module, Schedule(80, SCRATCH_LR))
    return module.to_graph()
