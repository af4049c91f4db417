"""The teacher of `simmer demo`."""

from torch import nn


class FashionNet(nn.Sequential):
    """A VGG-like network with batch norm, small enough to train in a minute or two on a laptop."""

    mean = (0.286,)
    std = (0.353,)

    def __init__(self, num_classes: int = 10) -> None:
        super().__init__(
            *_build_conv_block(1, 16),
            nn.MaxPool2d(2),
            *_build_conv_block(16, 32),
            *_build_conv_block(32, 32),
            nn.MaxPool2d(2),
            *_build_conv_block(32, 64),
            *_build_conv_block(64, 64),
            nn.MaxPool2d(2),
            nn.Flatten(),
            nn.Linear(64 * 3 * 3, 256),
            nn.ReLU(),
            nn.Linear(256, num_classes),
        )


def _build_conv_block(in_channels: int, out_channels: int) -> list[nn.Module]:
    conv = nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=False)
    return [conv, nn.BatchNorm2d(out_channels), nn.ReLU()]
