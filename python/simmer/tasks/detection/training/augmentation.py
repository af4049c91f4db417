"""Random views of a batch of images and their boxes, made in one resampling on the batch's device."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from simmer.data.ground_truth import CORNERS, DIFFICULT, EMPTY, KIND, LABEL
from simmer.tasks.detection.training.boxes import EPSILON, compute_area, get_sizes
from simmer.training.color import jitter_color

TILE_COUNT = 4
GRAY = 128
MIN_VISIBLE_FRACTION = 0.4
"""A box with less than this fraction in view counts as difficult."""
MIN_KEPT_FRACTION = 0.1
"""A box with less than this fraction in view is dropped."""


@dataclass(frozen=True)
class DetectionAugmentation:
    """Each view is one image, or a mosaic of four, each zoomed, stretched, translated and flipped."""

    size: tuple[int, int]
    flip: bool = True
    mosaic: float = 0.5
    """The probability that a view is a mosaic."""
    zoom: float = 1.5
    """A view is zoomed in or out by at most this factor."""
    tile_zoom: float = 1.0
    """The tiles of a mosaic are also scaled by this factor."""
    stretch: float = 1.15
    shift: float = 0.1
    color: float = 0.3

    def __call__(self, images: Tensor, ground_truth: Tensor) -> tuple[Tensor, Tensor]:
        """Return float views from 0 to 255, and their boxes. `images` may have any size."""
        count, device = len(images), images.device
        is_mosaic = torch.rand(count, 1, 1, device=device) < self.mosaic
        cross = torch.where(is_mosaic, 0.3 + 0.4 * torch.rand(count, 1, 2, device=device), 1.0)
        tiles = torch.arange(TILE_COUNT, device=device)
        is_second_half = torch.stack([tiles % 2 == 1, tiles > 1], dim=1)
        low, high = torch.where(is_second_half, cross, 0.0), torch.where(is_second_half, 1.0, cross)

        # A tile shows the point u of its image at origin + span * u.
        zoom, stretch, position, shift, flip = 2 * torch.rand(5, count, TILE_COUNT, 2, device=device) - 1
        span = (zoom[..., :1] * math.log(self.zoom) + stretch * math.log(self.stretch)).exp()
        span = torch.where(is_mosaic, span * self.tile_zoom, span)
        origin = low + (high - low - span) * (position + 1) / 2 + shift * self.shift * (high - low)
        if self.flip:
            is_flipped = (flip < 0) & (torch.arange(2, device=device) == 0)
            origin = torch.where(is_flipped, origin + span, origin)
            span = torch.where(is_flipped, -span, span)
        sources = (torch.arange(count, device=device)[:, None] + tiles) % count

        views = self._resample(images, sources, cross, origin, span)
        views = jitter_color(views, torch.rand(count, 3, device=device), self.color)
        return views.contiguous(), _transform_boxes(ground_truth[sources], origin, span, low, high)

    def _resample(self, images: Tensor, tiles: Tensor, cross: Tensor, origin: Tensor, span: Tensor) -> Tensor:
        """Sample the views from the batch as one tall image. `tiles` has each tile's image index."""
        count, height, width, channels = images.shape
        rows, columns = ((torch.arange(n, device=images.device) + 0.5) / n for n in self.size)
        x = (columns - origin[..., :1]) / span[..., :1]
        y = (rows - origin[..., 1:]) / span[..., 1:]
        margin = 0.5 / height
        y = torch.where((y > 0) & (y < 1), (tiles[..., None] + y.clamp(margin, 1 - margin)) / count, -1.0)
        x = torch.where((x > 0) & (x < 1), x.clamp(0.5 / width, 1 - 0.5 / width), -1.0)
        is_right, is_below = columns > cross[..., :1], (rows > cross[..., 1:]).mT

        def select_tile(values: Tensor) -> Tensor:
            upper, lower = (torch.where(is_right, values[:, row + 1], values[:, row]) for row in (0, 2))
            return torch.where(is_below, lower, upper)

        grid = torch.stack([select_tile(2 * x[:, :, None] - 1), select_tile(2 * y[..., None] - 1)], dim=3)
        tall = (images.float() - GRAY).reshape(1, count * height, width, channels).permute(0, 3, 1, 2)
        views = functional.grid_sample(tall.expand(count, -1, -1, -1), grid, align_corners=False)
        return views.permute(0, 2, 3, 1) + GRAY


def _transform_boxes(ground_truth: Tensor, origin: Tensor, span: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """Map the boxes of views x tiles x slots into their views, as views x slots."""
    origin, span, low, high = (values[:, :, None] for values in (origin, span, low, high))
    one, other = (origin + span * corner for corner in ground_truth[..., CORNERS].chunk(2, dim=3))
    unclipped = torch.cat([one.minimum(other), one.maximum(other)], dim=3)
    clipped = unclipped.clamp(low.tile(2), high.tile(2))
    fraction = compute_area(get_sizes(clipped)) / (compute_area(get_sizes(unclipped)) + EPSILON)
    kinds = ground_truth[..., KIND]
    kinds = torch.where(fraction < MIN_VISIBLE_FRACTION, kinds.clamp(min=DIFFICULT), kinds)
    kinds = kinds.masked_fill(fraction < MIN_KEPT_FRACTION, EMPTY)
    boxes = torch.cat([ground_truth[..., LABEL, None], kinds[..., None], clipped], dim=3).flatten(1, 2)
    # The loss takes time for every slot, and most are empty: a mosaic shows about the boxes of two images.
    slot_count = min(boxes.shape[1], 2 * ground_truth.shape[2] + TILE_COUNT)
    order = (boxes[..., KIND] != EMPTY).float().topk(slot_count, dim=1).indices
    return boxes.gather(1, order[..., None].expand(-1, -1, boxes.shape[2]))
