"""Augmentation of whole batches of NHWC pixels, from 0 to 255, on any device.

Each image's transform follows from its row of uniform random parameters, so one view can be shown at two
input sizes, or be repeated later. No function here synchronizes with a GPU.
"""

from dataclasses import dataclass

import torch
from torch.nn import functional

from simmer.training.color import jitter_color

# The columns of a row of random_params.
_ZOOM, _SHIFT, _ERASE, _FLIP, _COLOR = slice(0, 2), slice(2, 4), slice(4, 8), 8, slice(9, 12)
RANDOM_PARAM_COUNT = 12


def warp(images: torch.Tensor, scale: torch.Tensor, offset: torch.Tensor) -> torch.Tensor:
    """Sample `images` at `scale * (x, y) + offset`, where an image spans -1 to 1, reflecting at the borders.

    `scale` and `offset` are N x 2. A negative scale flips.
    """
    _, height, width, _ = images.shape
    x = scale[:, :1] * _get_centers(width, images.device) + offset[:, :1]
    y = scale[:, 1:] * _get_centers(height, images.device) + offset[:, 1:]
    grid = torch.stack(torch.broadcast_tensors(x[:, None, :], y[:, :, None]), dim=3)
    planes = images.permute(0, 3, 1, 2).float()
    views = functional.grid_sample(planes, grid, padding_mode="reflection", align_corners=False)
    return views.permute(0, 2, 3, 1)


def erase_randomly(images: torch.Tensor, random_params: torch.Tensor, probability: float) -> torch.Tensor:
    """Fill a box of up to half of each side with gray, in each image with `probability`."""
    _, height, width, _ = images.shape
    radius = (0.2 + 0.3 * random_params[:, 2:3]) * (random_params[:, 3:] < probability)
    columns = (_get_centers(width, images.device) - (2 * random_params[:, :1] - 1)).abs() < radius
    rows = (_get_centers(height, images.device) - (2 * random_params[:, 1:2] - 1)).abs() < radius
    return images.masked_fill(rows[:, :, None, None] & columns[:, None, :, None], 127)


def _get_centers(size: int, device: torch.device) -> torch.Tensor:
    return torch.linspace(1 / size - 1, 1 - 1 / size, size, device=device)


@dataclass(frozen=True)
class Augmentation:
    """The maximum strength of each transform for a classifier."""

    zoom: float = 0.0
    """A view spans from 1 - zoom to 1 + zoom / 2 of each side."""
    shift: float = 0.0
    """The maximum translation as a fraction of the width and height."""
    flip: bool = False
    color: float = 0.0
    erase_probability: float = 0.0

    @classmethod
    def from_strength(cls, size: tuple[int, int], flip: bool, strength: float) -> Augmentation:
        """Scale all transforms by `strength`, from 0 to 1. Small images are not zoomed, which blurs them."""
        zoom = 0.4 if min(size) >= 64 else 0.0
        return cls(zoom * strength, 0.125 * strength, flip, 0.25 * strength, max(0.0, strength - 0.7))

    def __call__(self, images: torch.Tensor, random_params: torch.Tensor) -> torch.Tensor:
        """Return one view of each image, from N x `RANDOM_PARAM_COUNT` uniform parameters."""
        size, stretch = random_params[:, _ZOOM].T
        side, aspect = 1 + self.zoom * (0.5 - 1.5 * size), 1 + self.zoom * (stretch - 0.5) / 2
        scale = torch.stack([side * aspect, side / aspect], dim=1)
        shift = (2 * random_params[:, _SHIFT] - 1) * (self.shift + (1 - scale).clamp(min=0) / 2)
        # Shifts are whole pixels, so that a view that is not zoomed is not blurred.
        sides = images.shape[2], images.shape[1]
        offset = torch.stack([2 * (shift[:, i] * n).round() / n for i, n in enumerate(sides)], dim=1)
        if self.flip:
            scale[:, 0] *= 1 - 2 * (random_params[:, _FLIP] < 0.5).float()
        views = warp(images, scale, offset)
        if self.color:
            views = jitter_color(views, random_params[:, _COLOR], self.color)
        if self.erase_probability:
            views = erase_randomly(views, random_params[:, _ERASE], self.erase_probability)
        return views.contiguous()


def perturb_params(random_params: torch.Tensor) -> torch.Tensor:
    """Return parameters of views so similar that the teacher's cached logits still apply."""
    varied = torch.rand_like(random_params)
    varied[:, _ZOOM], varied[:, _ERASE] = random_params[:, _ZOOM], random_params[:, _ERASE]
    varied[:, _SHIFT] = (varied[:, _SHIFT] + random_params[:, _SHIFT] - 0.5).clamp(0, 1)
    return varied


def mix_up(rows: torch.Tensor, fractions: torch.Tensor) -> torch.Tensor:
    """Mixe `fractions` of the previous row into each row of images or class probabilities."""
    return torch.lerp(rows, rows.roll(1, dims=0), fractions.view(-1, *[1] * (rows.ndim - 1)))
