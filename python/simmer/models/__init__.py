"""Networks that come with Simmer, for MODEL: `simmer.models:vgg16` and `simmer.models:ssd300`."""

from simmer.models.ssd import ssd300
from simmer.models.vgg import vgg16

__all__ = ["ssd300", "vgg16"]
