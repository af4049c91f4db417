"""The losses of the dense head, the multibox head and distillation, with static shapes for CUDA graphs."""

import torch
from torch import Tensor
from torch.nn import functional

from simmer.data.ground_truth import CORNERS, DIFFICULT, KIND, LABEL, PLAIN
from simmer.tasks.detection.training import boxes
from simmer.tasks.detection.training.boxes import EPSILON, Predictions, compute_iou

CELLS_PER_BOX = 25
BOX_WEIGHT = 2.0
MATCHING_IOU = 0.5
NEGATIVES_PER_POSITIVE = 3
_UNMATCHED_COST = 1e6


def compute_detection_loss(predictions: Predictions, ground_truth: Tensor) -> Tensor:
    compute_loss = compute_multibox_loss if predictions.decoding.background else compute_dense_loss
    return compute_loss(predictions, ground_truth)


def compute_dense_loss(predictions: Predictions, ground_truth: Tensor) -> Tensor:
    """Return the GIoU loss of the cells nearest to each box's center, plus the quality focal loss."""
    offsets, inside = _locate_priors(predictions.priors, ground_truth)
    distances = offsets.square().sum(dim=3)
    nearest = distances.topk(min(CELLS_PER_BOX, distances.shape[2]), dim=2, largest=False).values
    # Every box gets its nearest cell, however small it is, and before any larger box does.
    is_first = distances <= nearest[..., :1]
    is_near = inside & (distances <= nearest[..., -1:])
    is_eligible = (is_near | is_first) & (ground_truth[..., KIND, None] == PLAIN)
    costs = torch.where(is_first, -1 / (1 + distances), distances)
    costs, slots = costs.masked_fill(~is_eligible, _UNMATCHED_COST).min(dim=1)
    positive, matched = costs < _UNMATCHED_COST, _gather_boxes(ground_truth, slots)

    quality = compute_iou(predictions.corners.detach(), matched[..., CORNERS]) * positive
    labels = matched[..., LABEL, None].long()
    targets = torch.zeros_like(predictions.logits).scatter(2, labels, quality[..., None])
    is_counted = positive | ~_is_ignored(inside, ground_truth)
    box_loss = 1 - compute_iou(predictions.corners, matched[..., CORNERS], generalized=True)
    class_loss = (_compute_qfl(predictions, targets) * is_counted).sum()
    return (class_loss + BOX_WEIGHT * (box_loss * positive).sum() / 2) / positive.sum().clamp(min=1)


def compute_multibox_loss(predictions: Predictions, ground_truth: Tensor) -> Tensor:
    """Return SSD's loss: smooth L1 on matched priors, and cross-entropy with hard negative mining."""
    centers, sides = predictions.priors[:, :2], predictions.priors[:, 2:]
    ious = compute_iou(ground_truth[:, :, None, CORNERS], boxes.to_corners(centers, sides))
    ious = ious.scatter_add(2, ious.argmax(dim=2, keepdim=True), torch.ones_like(ious))
    best, slots = (ious * (ground_truth[..., KIND, None] == PLAIN)).max(dim=1)
    positive, matched = best >= MATCHING_IOU, _gather_boxes(ground_truth, slots)

    corners, decoding = matched[..., CORNERS], predictions.decoding
    shifts = (boxes.get_centers(corners) - centers) / sides / decoding.centre_step
    log_scales = (boxes.get_sizes(corners).clamp(min=EPSILON) / sides).log() / decoding.size_step
    offsets = torch.cat([shifts, log_scales], 2)
    box_loss = functional.smooth_l1_loss(predictions.offsets, offsets, reduction="none")

    labels = (matched[..., LABEL, None].long() + 1) * positive[..., None]
    cross_entropy = -predictions.logits.log_softmax(dim=2).gather(2, labels)[..., 0]
    negative = ~positive & ~_is_ignored(_locate_priors(predictions.priors, ground_truth)[1], ground_truth)
    hardest = (cross_entropy * negative).sort(dim=1, descending=True).values
    # An image without boxes still contributes negatives.
    negative_count = NEGATIVES_PER_POSITIVE * positive.sum(dim=1, keepdim=True).clamp(min=1)
    mined = hardest * (torch.arange(hardest.shape[1], device=hardest.device) < negative_count)
    positive_loss = ((box_loss.sum(dim=2) + cross_entropy) * positive).sum()
    return (positive_loss + mined.sum()) / positive.sum().clamp(min=1)


def compute_distillation_loss(student: Predictions, teacher: Predictions) -> Tensor:
    """Return the dense loss against the teacher's scores and boxes. Both have the same grid."""
    weights = teacher.scores.amax(dim=2).square()
    box_loss = 1 - compute_iou(student.corners, teacher.corners, generalized=True)
    total = _compute_qfl(student, teacher.scores).sum() + BOX_WEIGHT * (box_loss * weights).sum()
    return total / (2 * weights.sum()).clamp(min=1)


def compute_feature_loss(student: Tensor, teacher: Tensor) -> Tensor:
    """Return the student's mean squared error as a fraction of the variance of the teacher's map."""
    variance = teacher.float().var(dim=(0, 1, 2), correction=0).mean()
    return functional.mse_loss(student.float(), teacher.float()) / (variance + EPSILON)


def _compute_qfl(predictions: Predictions, targets: Tensor) -> Tensor:
    """Return the quality focal loss of each prior."""
    entropy = functional.binary_cross_entropy_with_logits(predictions.logits, targets, reduction="none")
    return (entropy * (predictions.scores - targets).square()).sum(dim=2)


def _locate_priors(priors: Tensor, ground_truth: Tensor) -> tuple[Tensor, Tensor]:
    """Return each prior's offset from each box center in half sides, and whether it is inside."""
    corners = ground_truth[:, :, None, CORNERS]
    offsets = (priors[:, :2] - boxes.get_centers(corners)) * (2 / boxes.get_sizes(corners).clamp(min=1e-3))
    return offsets, offsets.abs().amax(dim=3) < 1


def _is_ignored(inside: Tensor, ground_truth: Tensor) -> Tensor:
    """Return which priors lie on difficult boxes or crowds, where the loss ignores them."""
    return (inside & (ground_truth[..., KIND, None] >= DIFFICULT)).any(dim=1)


def _gather_boxes(ground_truth: Tensor, slots: Tensor) -> Tensor:
    return ground_truth.gather(1, slots[..., None].expand(-1, -1, ground_truth.shape[2]))
