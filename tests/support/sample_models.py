"""Small int8 models for the firmware tests, and a function that runs build tools."""

import subprocess
from pathlib import Path

import numpy as np

from simmer.graph.decoding import Decoding
from simmer.graph.model import Model
from simmer.graph.operators import RELU
from simmer.quantize import reference
from support.graphs import RandomNetwork

ROOT = Path(__file__).resolve().parents[2]
LABELS = ("bread", "crème brûlée", 'a "pie"', "fish", "nothing")


def build_classifier(seed=0, shape=(18, 20, 3), pixels=True, has_add=False):
    """Return a classifier. `has_add` adds a layer that needs another runtime file."""
    network = RandomNetwork(shape, seed, pixels)
    first = network.conv(4, clamp=RELU)
    if has_add:
        network.add(first, network.conv(4))
    network.max_pool()
    return Model(int8_graph=network.finish(network.linear(len(LABELS), network.flatten())), labels=LABELS)


def build_detector():
    network = RandomNetwork((12, 12, 3), pixels=True)
    features = network.conv(8, stride=2)
    outputs = [network.conv(values, window=1, source=features) for values in (4, 2)]
    return Model(int8_graph=network.finish(*outputs), labels=LABELS[:2], decoding=Decoding((((0.2, 0.3),),)))


def compute_reference_scores(model, image):
    (output,) = model.graph.outputs
    return reference.run(model.graph, np.asarray(image)[None])[output][0]


def run_command(*command, status=0, **options):
    """Return the output of `command`, which must exit with `status`, or nonzero if that is None."""
    result = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8", check=False, **options
    )
    assert result.returncode != 0 if status is None else result.returncode == status, result.stdout
    return result.stdout
