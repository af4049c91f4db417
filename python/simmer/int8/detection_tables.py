"""The integer tables of box decoding, shared by the integer reference and the generated C."""

from dataclasses import dataclass

import numpy as np

from simmer import limits
from simmer.errors import InputError
from simmer.graph import Graph, Node
from simmer.graph.decoding import Decoding, Size

SCORE_ONE = 1000
BOX_ONE = 4096
SUBPIXEL_BITS = 8
SIZE_FACTOR_BITS = 10
MAX_CANDIDATES = 512
MAX_DETECTIONS = 100

_MAX_LOGIT_COUNT = 1 << 22
_MAX_CENTER_STEP = 1 << 22
"""255 center steps of this size plus half the largest box still fit in 31 bits."""
_MAX_PRIOR_SIZE = 8 * BOX_ONE
_EXPONENTIAL_ONE = 1 << 15


@dataclass(frozen=True, eq=False)
class PredictorTables:
    """The tables of one predictor, as in `simmer_predictor` in simmer_detect.h."""

    row_count: int
    column_count: int
    center_steps: np.ndarray
    prior_sizes: np.ndarray
    offset_zero_point: int
    size_scales: np.ndarray
    scores: np.ndarray

    @property
    def box_count(self) -> int:
        return self.row_count * self.column_count * len(self.prior_sizes)


@dataclass(frozen=True, eq=False)
class DecodingTables:
    """The tables of a detector, as in `simmer_detector` in simmer_detect.h."""

    predictors: tuple[PredictorTables, ...]
    class_count: int
    has_background: bool
    min_score: int
    nms_iou_threshold: int

    @property
    def box_count(self) -> int:
        return sum(predictor.box_count for predictor in self.predictors)


def build_decoding_tables(graph: Graph, decoding: Decoding) -> DecodingTables:
    outputs = [graph[name] for name in graph.outputs]
    class_count = get_class_count(graph, decoding)
    predictors = tuple(
        _build_predictor_tables(offsets, logits, priors, decoding)
        for offsets, logits, priors in zip(outputs[::2], outputs[1::2], decoding.priors, strict=True)
    )
    tables = DecodingTables(predictors, class_count, decoding.background, *quantize_thresholds(decoding))
    limits.check_limit(
        "the number of prior boxes times classes", tables.box_count * class_count, _MAX_LOGIT_COUNT
    )
    return tables


def quantize_thresholds(decoding: Decoding) -> tuple[int, int]:
    """Return the minimum score, in units of 1 / SCORE_ONE, and the NMS IoU threshold in percent."""
    min_score = int(np.clip(round(decoding.min_score * SCORE_ONE), 1, SCORE_ONE))
    nms_iou_threshold = int(np.clip(round(decoding.max_overlap * 100), 0, 100))
    return min_score, nms_iou_threshold


def get_class_count(graph: Graph, decoding: Decoding) -> int:
    """Return the number of foreground classes. Raise InputError if the outputs do not match `decoding`."""
    shapes = [graph[name].shape for name in graph.outputs]
    if decoding.priors and all(decoding.priors) and len(shapes) == 2 * len(decoding.priors):
        logit_count = shapes[1][-1] // len(decoding.priors[0])
        expected = [
            (*offsets[:2], len(priors) * values_per_prior)
            for offsets, priors in zip(shapes[::2], decoding.priors, strict=True)
            for values_per_prior in (4, logit_count)
        ]
        if shapes == expected and logit_count > decoding.background:
            return logit_count - decoding.background
    raise InputError(f"the detector's outputs, of shapes {shapes}, do not fit its priors; rebuild the model")


def _build_predictor_tables(
    offsets: Node, logits: Node, priors: tuple[Size, ...], decoding: Decoding
) -> PredictorTables:
    quantized = np.arange(-128, 128)
    prior_sizes = np.array(priors) * BOX_ONE
    scale, zero_point = offsets.qparams.scale, offsets.qparams.zero_point
    with np.errstate(over="ignore"):
        size_factors = np.exp((quantized - zero_point) * scale * decoding.size_step)
    if decoding.background:
        scores = _EXPONENTIAL_ONE * np.exp(-np.arange(256) * logits.qparams.scale)
    else:
        real_logits = (quantized - logits.qparams.zero_point) * logits.qparams.scale
        scores = SCORE_ONE * (1 + np.tanh(real_logits / 2)) / 2
    return PredictorTables(
        row_count=offsets.shape[0],
        column_count=offsets.shape[1],
        center_steps=_round_and_clip(
            prior_sizes * scale * decoding.centre_step * (1 << SUBPIXEL_BITS), _MAX_CENTER_STEP
        ),
        prior_sizes=_round_and_clip(prior_sizes, _MAX_PRIOR_SIZE),
        offset_zero_point=zero_point,
        size_scales=_round_and_clip(size_factors * (1 << SIZE_FACTOR_BITS), 0xFFFF),
        scores=_round_and_clip(scores, 0xFFFF),
    )


def _round_and_clip(values: np.ndarray, maximum: int) -> np.ndarray:
    return np.rint(np.clip(values, 0, maximum)).astype(np.int64)
