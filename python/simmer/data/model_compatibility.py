"""Matches the image size and the classes of a dataset with those of a trained model."""

from dataclasses import replace

from simmer.data.dataset import Dataset
from simmer.data.input_encoder import InputEncoder
from simmer.errors import InputError
from simmer.graph.model import Model


def assign_labels(model: Model, data: Dataset) -> Model:
    """Return `model` with the classes of `data` as labels, if it has none and one output for each class."""
    if model.labels or model.graph[model.graph.outputs[0]].size != len(data.classes):
        return model
    return replace(model, labels=data.classes)


def adapt_dataset_to_model(data: Dataset, model: Model) -> Dataset:
    """Return `data` at the input size of `model`, with the class indices of `model`."""
    encoder = InputEncoder(model.graph.input)
    data = data.resized(encoder.size, encoder.channels)
    if not model.labels or data.classes == model.labels:
        return data
    is_unnamed = data.classes == tuple(map(str, range(len(data.classes))))
    if is_unnamed and not set(data.classes) <= set(model.labels):
        if len(data.classes) > len(model.labels):
            raise InputError(f"the data has {len(data.classes)} classes, and the network {len(model.labels)}")
        return replace(data, classes=model.labels)
    return data.with_classes(model.labels)
