"""Boxes as float tensors. Corners are left, top, right and bottom, as fractions of the image."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from simmer.graph import Graph
from simmer.graph.decoding import Decoding
from simmer.int8.box_decoding import run_nms
from simmer.int8.detection_tables import BOX_ONE, SCORE_ONE, quantize_thresholds

EPSILON = 1e-9
MAX_LOG_SCALE = 4.0
"""A side may exceed its prior by at most this log factor, which keeps early training finite."""


def build_prior_boxes(graph: Graph, decoding: Decoding) -> Tensor:
    """Return center x and y, width and height of each prior, in the order of the graph's outputs."""
    boxes = []
    for name, sizes in zip(graph.outputs[::2], decoding.priors, strict=True):
        rows, columns, _ = graph[name].shape
        x, y = ((torch.arange(cells) + 0.5) / cells for cells in (columns, rows))
        centers = torch.stack(torch.meshgrid(x, y, indexing="xy"), dim=2)[:, :, None]
        boxes.append(torch.cat(torch.broadcast_tensors(centers, torch.tensor(sizes)), dim=3).flatten(0, 2))
    return torch.cat(boxes)


def to_corners(centers: Tensor, sides: Tensor) -> Tensor:
    return torch.cat([centers - sides / 2, centers + sides / 2], dim=-1)


def get_sizes(corners: Tensor) -> Tensor:
    return corners[..., 2:] - corners[..., :2]


def get_centers(corners: Tensor) -> Tensor:
    return (corners[..., 2:] + corners[..., :2]) / 2


def compute_area(sides: Tensor) -> Tensor:
    """Return width times height. The gradient of `prod` would make a GPU synchronize."""
    sides = sides.clamp(min=0)
    return sides[..., 0] * sides[..., 1]


def compute_iou(one: Tensor, other: Tensor, generalized: bool = False) -> Tensor:
    """Return the IoU, or generalized IoU, of boxes that broadcast against each other."""
    intersection = compute_area(one[..., 2:].minimum(other[..., 2:]) - one[..., :2].maximum(other[..., :2]))
    union = compute_area(get_sizes(one)) + compute_area(get_sizes(other)) - intersection + EPSILON
    if not generalized:
        return intersection / union
    hull = compute_area(one[..., 2:].maximum(other[..., 2:]) - one[..., :2].minimum(other[..., :2])) + EPSILON
    return intersection / union + union / hull - 1


@dataclass(eq=False)
class Predictions:
    """A batch of a detector's output maps, decoded into one row for each prior."""

    maps: Sequence[Tensor]
    priors: Tensor
    decoding: Decoding

    @cached_property
    def offsets(self) -> Tensor:
        return self._flatten_maps(self.maps[::2])

    @cached_property
    def logits(self) -> Tensor:
        return self._flatten_maps(self.maps[1::2])

    @cached_property
    def corners(self) -> Tensor:
        centers, sides = self.priors[:, :2], self.priors[:, 2:]
        scales = (self.offsets[..., 2:] * self.decoding.size_step).clamp(max=MAX_LOG_SCALE).exp()
        return to_corners(centers + self.offsets[..., :2] * self.decoding.centre_step * sides, sides * scales)

    @cached_property
    def scores(self) -> Tensor:
        return self.logits.softmax(dim=2)[..., 1:] if self.decoding.background else self.logits.sigmoid()

    def decode_detections(self) -> list[np.ndarray]:
        """Return each image's detections after NMS, in the firmware's units."""
        corners = (self.corners.clamp(0, 1) * BOX_ONE).round().long().cpu().numpy()
        scores = (self.scores * SCORE_ONE).round().long().cpu().numpy()
        return [
            run_nms(*pair, *quantize_thresholds(self.decoding)) for pair in zip(corners, scores, strict=True)
        ]

    def _flatten_maps(self, maps: Sequence[Tensor]) -> Tensor:
        pairs = zip(maps, self.decoding.priors, strict=True)
        rows = [each.reshape(len(each), -1, each.shape[3] // len(sizes)) for each, sizes in pairs]
        return torch.cat(rows, dim=1).float()
