"""Color jitter for batches of NHWC pixels from 0 to 255."""

import torch


def jitter_color(images: torch.Tensor, random_params: torch.Tensor, strength: float) -> torch.Tensor:
    """Scale brightness, contrast and saturation by up to `strength`, from N x 3 uniform `random_params`."""
    brightness, contrast, saturation = (1 + strength * (2 * random_params - 1)).T[:, :, None, None, None]
    images = images.float()
    gray = images.mean(dim=3, keepdim=True)
    level = gray.mean(dim=(1, 2), keepdim=True)
    gain = brightness * contrast
    rest = torch.addcmul(level * (brightness - gain), gray, gain * (1 - saturation))
    return torch.addcmul(rest, images, gain * saturation).clamp_(0, 255)
