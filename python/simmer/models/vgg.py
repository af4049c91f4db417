"""The paper's teacher: VGG-16's thirteen convolutions, without batch norm, and one linear layer."""

from torch import Tensor, nn

from simmer.data.normalization import IMAGENET

_STAGES = ((64, 64), (128, 128), (256, 256, 256), (512, 512, 512), (512, 512, 512))


class VGG16(nn.Module):
    """VGG-16 with torchvision's keys for `features`. Global average pooling allows inputs above 32 x 32."""

    input_size = (3, 32, 32)
    mean, std = IMAGENET.mean, IMAGENET.std

    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.features = nn.Sequential()
        channels = 3
        for stage in _STAGES:
            for width in stage:
                convolution = nn.Conv2d(channels, width, 3, padding=1)
                # With PyTorch's default, the activations vanish before the thirteenth layer.
                nn.init.kaiming_normal_(convolution.weight, nonlinearity="relu")
                self.features.extend([convolution, nn.ReLU(inplace=True)])
                channels = width
            self.features.append(nn.MaxPool2d(2))
        self.classifier = nn.Linear(channels, num_classes)

    def forward(self, images: Tensor) -> Tensor:
        return self.classifier(self.features(images).mean((2, 3)))


def vgg16(num_classes: int = 10) -> VGG16:
    return VGG16(num_classes)
