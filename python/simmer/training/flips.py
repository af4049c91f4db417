"""The test of whether a horizontal flip preserves classes. For digits, letters and arrows it does not."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from simmer.data.dataset import Split
from simmer.graph import Graph
from simmer.training.batches import iterate_batches
from simmer.training.inference import build_inference_module
from simmer.training.pretraining import has_random_weights

THUMBNAIL_SIZE = 8
MAX_FEATURE_COUNT = 1280
MIN_T_STATISTIC = 3.0
MAX_ORIENTATION_ACCURACY = 0.8
"""A single class counts as directional if a probe may detect flips with this accuracy or more."""


@torch.no_grad()
def is_flip_invariant(train: Split, validation: Split, backbone: Graph, device: torch.device) -> bool:
    """Return true only on evidence that flipping turns no class into another.

    Linear probes on thumbnails and on the features of `backbone` are fitted to unflipped images. For every
    pair of classes, some probe must still separate their flipped images, which none can do if the flip swaps
    the two. No probe may be significantly worse on flipped `validation` images. A single class, whose mirror
    image may be unlabeled background, must instead be symmetric or occur in both orientations.
    """
    extractors: list[Callable[[Tensor], Tensor]] = [_make_thumbnails]
    if not has_random_weights(backbone):
        module = build_inference_module(backbone, device)
        extractors.append(lambda images: _pool_features(module(images)))
    labels = torch.cat([torch.from_numpy(split.labels) for split in (train, validation)])
    labels = labels.unique(return_inverse=True)[1]
    targets = functional.one_hot(labels).double()
    is_separated = torch.eye(targets.shape[1], dtype=torch.bool)
    splits = [split for split in (train, validation) if split]
    for extract in extractors:
        batches = (batch for split in splits for batch in iterate_batches(split, device))
        parts = [torch.stack([extract(batch), extract(batch.flip(2))]).cpu() for batch in batches]
        features = torch.cat(parts, dim=1).double()
        if targets.shape[1] == 1 and _is_directional(features):
            return False
        scores = _predict_held_out(features, targets, len(train))
        plain, flipped = (scores.argmax(dim=2) == labels)[:, len(train) :]
        lost, gained = int((plain & ~flipped).sum()), int((flipped & ~plain).sum())
        # A sign test at two standard deviations, with a margin for a backbone trained on these images.
        if lost - gained > 2 * (lost + gained) ** 0.5 + 0.03 * int(plain.sum()):
            return False
        is_separated |= _compute_pairwise_t(scores[1], targets) > MIN_T_STATISTIC
    return bool(is_separated.all())


def _is_directional(features: Tensor) -> bool:
    """Return whether a probe may tell unflipped from flipped images, to within two standard errors."""
    indices = torch.arange(features.shape[1])
    is_flipped = indices % 2
    targets = functional.one_hot(is_flipped, 2).double()
    scores = _predict_held_out(features[is_flipped, indices][None], targets, len(indices))[0]
    accuracy = float((scores.argmax(dim=1) == is_flipped).double().mean())
    return accuracy + len(indices) ** -0.5 >= MAX_ORIENTATION_ACCURACY


def _make_thumbnails(images: Tensor) -> Tensor:
    return functional.adaptive_avg_pool2d(images.permute(0, 3, 1, 2) / 255, THUMBNAIL_SIZE).flatten(1)


def _pool_features(features: Tensor) -> Tensor:
    features = features.mean(dim=(1, 2)) if features.ndim == 4 else features.flatten(1)
    return functional.adaptive_avg_pool1d(features, min(features.shape[1], MAX_FEATURE_COUNT))


def _predict_held_out(features: Tensor, targets: Tensor, train_count: int) -> Tensor:
    """Return class scores for `features`, which are (unflipped, flipped) x images x values.

    Ridge regression is fitted to the first `train_count` unflipped images. Those get leave-one-out scores.
    """
    features = features - features[0].mean(dim=0)
    features = features / (features[0].square().mean().sqrt() + 1e-9)
    inputs, targets = features[0, :train_count], (targets - targets.mean(dim=0))[:train_count]
    ridge = torch.eye(inputs.shape[1]) * (0.01 * train_count + 0.1 * inputs.shape[1])
    projected = torch.linalg.solve(inputs.T @ inputs + ridge, inputs.T).T
    scores, leverages = features @ (projected.T @ targets), (features[:, :train_count] * projected).sum(dim=2)
    residuals = (targets - scores[0, :train_count]) / (1 - leverages[0, :, None])
    scores[:, :train_count] -= leverages[..., None] * residuals
    return scores


def _compute_pairwise_t(scores: Tensor, targets: Tensor) -> Tensor:
    """Return, at [c, d], Welch's t of score c minus score d between the images of classes c and d."""
    counts = targets.sum(dim=0)[:, None]
    margins = (scores * targets).sum(dim=1, keepdim=True) - scores
    means = targets.T @ margins / counts
    errors = (targets.T @ margins.square() / counts - means.square()).clamp(min=1e-12) / (counts - 1)
    return (means + means.T) / (errors + errors.T).sqrt()
