"""The mean and standard deviation with which images are normalized."""

from typing import NamedTuple

from simmer.errors import InputError
from simmer.options import ModelOptions


class Normalization(NamedTuple):
    """(pixel / 255 - mean) / std, where `mean` and `std` have one value or one for each channel."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

    @staticmethod
    def from_values(mean: tuple[float, ...], std: tuple[float, ...]) -> Normalization:
        """Accept `mean` and `std` on the scale of 0 to 1, or of 0 to 255 if they are too large for that."""
        scale = 255 if max(mean) > 1 or max(std) > 2 else 1
        return Normalization(tuple(value / scale for value in mean), tuple(value / scale for value in std))

    @staticmethod
    def from_options(options: ModelOptions) -> Normalization | None:
        if options.mean is None and options.std is None:
            return None
        return Normalization.from_values(options.mean or (0.0,), options.std or (1.0,))

    def require_channel_count(self, channels: int) -> None:
        if not {len(self.mean), len(self.std)} <= {1, channels} or min(self.std) <= 0:
            raise InputError(
                f"{self} does not fit images with {channels} channel(s): pass one number, or one for "
                "each channel, and a std above zero"
            )

    def __str__(self) -> str:
        """Return the equivalent command-line options."""
        mean, std = (",".join(f"{value:.6g}" for value in values) for values in (self.mean, self.std))
        return f"--mean {mean} --std {std}"


UNIT = Normalization((0.0,), (1.0,))
RAW = Normalization((0.0,), (1 / 255,))
IMAGENET = Normalization((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
