"""ResNet-20 for CIFAR-10 (He et al., 2015, section 4.2), as an example of a user's own network.

    simmer inspect models/resnet20.py:ResNet20 --weights resnet20.th

The layers have the names that Yerlan Idelbayev's checkpoint of this network uses.
"""

from torch import Tensor, nn
from torch.nn import functional


class BasicBlock(nn.Module):
    """A residual block. If it adds channels, its stride is 2 and its shortcut subsamples and zero-pads."""

    def __init__(self, in_channels: int, channels: int) -> None:
        super().__init__()
        self.added_channels = channels - in_channels
        self.conv1 = nn.Conv2d(
            in_channels, channels, 3, stride=2 if self.added_channels else 1, padding=1, bias=False
        )
        self.bn1 = nn.BatchNorm2d(channels)
        self.conv2 = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(channels)

    def forward(self, source: Tensor) -> Tensor:
        residual = self.bn2(self.conv2(self.bn1(self.conv1(source)).relu()))
        if self.added_channels:
            source = functional.pad(
                source[:, :, ::2, ::2], (0, 0, 0, 0, self.added_channels // 2, self.added_channels // 2)
            )
        return (source + residual).relu()


class ResNet20(nn.Module):
    # Optional. Simmer reads these three in place of --size, --mean and --std.
    input_size = (3, 32, 32)
    mean = (0.485, 0.456, 0.406)
    std = (0.229, 0.224, 0.225)

    def __init__(self, num_classes: int = 10) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 16, 3, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(16)
        self.layer1, self.layer2, self.layer3 = (
            nn.Sequential(BasicBlock(in_channels, width), BasicBlock(width, width), BasicBlock(width, width))
            for in_channels, width in ((16, 16), (16, 32), (32, 64))
        )
        self.linear = nn.Linear(64, num_classes)

    def forward(self, images: Tensor) -> Tensor:
        features = self.layer3(self.layer2(self.layer1(self.bn1(self.conv1(images)).relu())))
        return self.linear(features.mean((2, 3)))
