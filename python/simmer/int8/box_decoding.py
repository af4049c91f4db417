"""Box decoding and non-maximum suppression (NMS) in integers. The generated C gives the same numbers.

An image's detections are rows of (label, score, left, top, right, bottom), in descending order of score.
"""

from collections.abc import Sequence

import numpy as np

from simmer.int8.detection_tables import (
    BOX_ONE,
    MAX_CANDIDATES,
    MAX_DETECTIONS,
    SCORE_ONE,
    SIZE_FACTOR_BITS,
    SUBPIXEL_BITS,
    DecodingTables,
    PredictorTables,
)


def decode_detections(tables: DecodingTables, outputs: Sequence[np.ndarray]) -> np.ndarray:
    """Return the detections in `outputs`, the int8 feature maps of one image."""
    corners, scores = [], []
    for predictor, offsets, logits in zip(tables.predictors, outputs[::2], outputs[1::2], strict=True):
        corners.append(_decode_corners(predictor, offsets.astype(np.int64)))
        scores.append(_decode_scores(predictor, logits.astype(np.int64), tables.has_background))
    return run_nms(
        np.concatenate(corners), np.concatenate(scores), tables.min_score, tables.nms_iou_threshold
    )


def run_nms(corners: np.ndarray, scores: np.ndarray, min_score: int, max_iou_percent: int) -> np.ndarray:
    """Return the detections after per-class NMS. `corners` is priors x 4, `scores` priors x classes."""
    flat_scores = scores.ravel()
    order = np.flatnonzero(flat_scores >= min_score)
    order = order[np.argsort(-flat_scores[order], kind="stable")[:MAX_CANDIDATES]]
    prior_indices, labels = np.divmod(order, scores.shape[1])
    boxes = corners[prior_indices]
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
    is_candidate = areas > 0
    selected: list[int] = []
    while is_candidate.any() and len(selected) < MAX_DETECTIONS:
        selected.append(best := int(is_candidate.argmax()))
        sizes = np.minimum(boxes[:, 2:], boxes[best, 2:]) - np.maximum(boxes[:, :2], boxes[best, :2])
        intersections = sizes.clip(min=0).prod(axis=1)
        unions = areas + areas[best] - intersections
        is_candidate &= (labels != labels[best]) | (100 * intersections <= max_iou_percent * unions)
        is_candidate[best] = False
    return np.column_stack([labels, flat_scores[order], boxes])[selected]


def _decode_scores(predictor: PredictorTables, logits: np.ndarray, has_background: bool) -> np.ndarray:
    logits = logits.reshape(predictor.box_count, -1)
    if not has_background:
        return predictor.scores[logits + 128]
    exponentials = predictor.scores[logits.max(axis=1, keepdims=True) - logits]
    total = exponentials.sum(axis=1, keepdims=True)
    return (exponentials[:, 1:] * SCORE_ONE + total // 2) // total


def _decode_corners(predictor: PredictorTables, offsets: np.ndarray) -> np.ndarray:
    offsets = offsets.reshape(predictor.row_count, predictor.column_count, -1, 4)
    center_x, center_y = (
        (2 * np.arange(cell_count) + 1) * (BOX_ONE << (SUBPIXEL_BITS - 1)) // cell_count
        for cell_count in (predictor.column_count, predictor.row_count)
    )
    cell_centers = np.stack(np.meshgrid(center_x, center_y), axis=-1)[:, :, None]
    centers = cell_centers + (offsets[..., :2] - predictor.offset_zero_point) * predictor.center_steps
    sizes = predictor.prior_sizes * predictor.size_scales[offsets[..., 2:] + 128]
    half_sizes = sizes >> (SIZE_FACTOR_BITS - SUBPIXEL_BITS + 1)
    corners = np.concatenate([centers - half_sizes, centers + half_sizes], axis=-1).reshape(-1, 4)
    return ((corners + (1 << (SUBPIXEL_BITS - 1))) >> SUBPIXEL_BITS).clip(0, BOX_ONE)
