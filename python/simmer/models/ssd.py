"""SSD300 on VGG-16 (Liu et al., 2016), the detector that the paper reduces."""

import math
from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn
from torchvision.models.vgg import cfgs, make_layers

from simmer.graph.decoding import Decoding, Size

INPUT_SIZE = 300
_SCALES = (0.1, 0.2, 0.375, 0.55, 0.725, 0.9)
SHORT_ASPECT_RATIOS, FULL_ASPECT_RATIOS = (1.0, 2.0, 1 / 2), (1.0, 2.0, 3.0, 1 / 2, 1 / 3)
_ASPECT_RATIOS = (
    SHORT_ASPECT_RATIOS,
    FULL_ASPECT_RATIOS,
    FULL_ASPECT_RATIOS,
    FULL_ASPECT_RATIOS,
    SHORT_ASPECT_RATIOS,
    SHORT_ASPECT_RATIOS,
)
_CHANNELS = (512, 1024, 512, 256, 256, 256)
_POOL3_INDEX, _POOL4_INDEX, _POOL5_INDEX = 16, 23, 30


def build_multibox_decoding(scales: Sequence[float], aspect_ratios: Sequence[Sequence[float]]) -> Decoding:
    """Assign each feature map a prior for each aspect ratio, and a square prior at an intermediate scale."""

    priors: list[tuple[Size, ...]] = []
    extra_scales = [math.sqrt(scale * next_scale) for scale, next_scale in pairwise(scales)] + [1.0]
    for scale, extra_scale, ratios in zip(scales, extra_scales, aspect_ratios, strict=True):
        sizes = [(scale * math.sqrt(ratio), scale / math.sqrt(ratio)) for ratio in ratios]
        sizes.append((extra_scale, extra_scale))
        priors.append(tuple((min(width, 1.0), min(height, 1.0)) for width, height in sizes))
    return Decoding(tuple(priors), background=True, centre_step=0.1, size_step=0.2, max_overlap=0.45)


class SSD300(nn.Module):
    """SSD300, whose outputs alternate between the NHWC offsets and logits of six feature maps: 8,732 priors.

    `features` has torchvision's keys for VGG-16. Batch normalization replaces the original's L2 norm, because
    it folds into integer weights.
    """

    input_size = (3, INPUT_SIZE, INPUT_SIZE)
    decoding = build_multibox_decoding(_SCALES, _ASPECT_RATIOS)

    def __init__(self, num_classes: int = 20) -> None:
        super().__init__()
        self.features = make_layers(cfgs["D"])
        self.features[_POOL3_INDEX].ceil_mode = True
        self.features[_POOL5_INDEX] = nn.MaxPool2d(3, stride=1, padding=1)
        self.norm = nn.BatchNorm2d(_CHANNELS[0])
        self.extras = nn.ModuleList(
            [
                _build_extra_block(nn.Conv2d(512, 1024, 3, padding=6, dilation=6), nn.Conv2d(1024, 1024, 1)),
                _build_extra_block(nn.Conv2d(1024, 256, 1), nn.Conv2d(256, 512, 3, stride=2, padding=1)),
                _build_extra_block(nn.Conv2d(512, 128, 1), nn.Conv2d(128, 256, 3, stride=2, padding=1)),
                _build_extra_block(nn.Conv2d(256, 128, 1), nn.Conv2d(128, 256, 3)),
                _build_extra_block(nn.Conv2d(256, 128, 1), nn.Conv2d(128, 256, 3)),
            ]
        )
        head_shapes = list(zip(_CHANNELS, map(len, self.decoding.priors), strict=True))
        self.offsets, self.logits = (
            nn.ModuleList(
                nn.Conv2d(width, value_count * prior_count, 3, padding=1)
                for width, prior_count in head_shapes
            )
            for value_count in (4, num_classes + 1)
        )
        for layer in (*self.features, *self.extras.modules()):
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        x = self.features[:_POOL4_INDEX](images)
        feature_maps = [self.norm(x)]
        x = self.features[_POOL4_INDEX:](x)
        for extra in self.extras:
            x = extra(x)
            feature_maps.append(x)
        levels = zip(feature_maps, self.offsets, self.logits, strict=True)
        return tuple(head(features).permute(0, 2, 3, 1) for features, *heads in levels for head in heads)


def _build_extra_block(first: nn.Conv2d, second: nn.Conv2d) -> nn.Sequential:
    return nn.Sequential(first, nn.ReLU(), second, nn.ReLU())


def ssd300(num_classes: int = 20) -> SSD300:
    return SSD300(num_classes)
