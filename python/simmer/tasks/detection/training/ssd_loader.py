"""The loader of SSD300 for the data's classes."""

from dataclasses import replace
from typing import Any

import torch

from simmer.errors import InputError
from simmer.graph.model import Model
from simmer.importers.weights import load_weights, read_weights
from simmer.model_loader import load_source
from simmer.models.ssd import INPUT_SIZE, SSD300
from simmer.options import Options

SSD_SOURCES = ("simmer.models:ssd300", "simmer.models.ssd:ssd300", "simmer.models.ssd:SSD300")


def is_ssd_source(source: Any) -> bool:
    return isinstance(source, SSD300) or source in SSD_SOURCES


def load_ssd(source: Any, classes: tuple[str, ...], options: Options) -> Model:
    """Return SSD300. The weights must hold VGG-16's convolutions; other tensors are used if shapes match."""
    if options.size not in (None, (INPUT_SIZE, INPUT_SIZE)):
        raise InputError(f"SSD300 takes images of {INPUT_SIZE} x {INPUT_SIZE}; omit --size")
    with torch.random.fork_rng([]):
        torch.manual_seed(options.seed)
        module = SSD300(len(classes))
    if options.weights or isinstance(source, SSD300):
        weights = read_weights(options.weights) if options.weights else source.state_dict()
        load_weights(module.features, weights, f"{options.weights} does not fit SSD300's VGG-16")
        shapes = {key: tensor.shape for key, tensor in module.state_dict().items()}
        matching = {key: tensor for key, tensor in weights.items() if shapes.get(key) == tensor.shape}
        module.load_state_dict(matching, strict=False)
    model = load_source(module, replace(options, weights=None, size=(INPUT_SIZE, INPUT_SIZE)), channels=3)
    return replace(model, labels=classes, decoding=module.decoding)
