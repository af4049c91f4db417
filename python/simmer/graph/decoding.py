"""The parameters that decode a detector's output feature maps into boxes."""

from dataclasses import dataclass

Size = tuple[float, float]
"""A width and a height, as fractions of the image's width and height."""


@dataclass(frozen=True)
class Decoding:
    """Outputs 2k and 2k + 1 of the graph are predictor k's offsets and logits, on one grid over the image.

    Each cell has one prior box of each size in `priors[k]`, centered on the cell. For every prior there are
    four offsets (x, y, log width, log height) and one logit for each class.
    """

    priors: tuple[tuple[Size, ...], ...]
    background: bool = False
    """Whether a background logit comes first and scores are a softmax. If not, each score is a sigmoid."""
    centre_step: float = 1.0
    """The shift of the center for an offset of 1, in units of the prior's width and height."""
    size_step: float = 1.0
    """The change in the logarithm of the width or height for an offset of 1."""
    min_score: float = 0.01
    max_overlap: float = 0.5
    """NMS suppresses a box if its IoU with a higher-scoring box of its class exceeds this threshold."""
