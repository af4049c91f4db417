"""The contents of a `.simmer` file: a network and the metadata needed to use it."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from simmer.graph.decoding import Decoding
from simmer.graph.graph import Graph


@dataclass(frozen=True, eq=False)
class Provenance:
    """The images that a model and its teachers were trained, calibrated or selected on."""

    unrecorded: Literal["imported", "version1"] | None = "imported"
    """Why `images` may be incomplete, or None if it is complete."""
    split_seed: int | None = None
    """The seed of the data splits. Later commands reuse it, so that the same images stay held out."""
    images: np.ndarray | None = None
    """The rows of `simmer.data.duplicates.record_images`."""

    def __post_init__(self) -> None:
        if self.images is not None and (self.images.dtype, self.images.shape[1:]) != (np.uint8, (33,)):
            raise ValueError(f"images must be uint8 rows of 33, got {self.images.dtype}{self.images.shape}")


@dataclass(frozen=True, eq=False)
class Model:
    """A teacher has only `float_graph`, and an imported `.tflite` only `int8_graph`.

    `float_graph` takes pixels from 0 to 255: its normalization is an `Affine` node. The `int8_graph` derived
    from it takes the same pixels as uint8.
    """

    float_graph: Graph | None = None
    int8_graph: Graph | None = None
    labels: tuple[str, ...] = ()
    cut: str | None = None
    """In a reduced network, the node that ends the pre-model. Both graphs have it."""
    decoding: Decoding | None = None
    """The box decoding of a detector, or None for any other model."""
    provenance: Provenance = Provenance()
    input_mean: tuple[float, ...] | None = None
    """With `input_std`, the normalization of a model that has no `float_graph` to hold it."""
    input_std: tuple[float, ...] | None = None

    @property
    def graph(self) -> Graph:
        """The int8 graph if there is one, otherwise the float graph."""
        graph = self.int8_graph or self.float_graph
        assert graph is not None
        return graph
