/* Decodes boxes and applies non-maximum suppression, in integers and with a fixed amount of stack. */
#ifndef SIMMER_DETECT_H
#define SIMMER_DETECT_H

#include <stddef.h>
#include <stdint.h>

#include "simmer_abi.h"
#include "simmer_detection.h"

/* The host reads detections as six uint16 values, in the order of the fields. */
SIMMER_ASSERT_SIZE(simmer_detection, 12);

/* A grid of cells over the image. It reads two feature maps, each
 * [row_count][column_count][prior_count][offsets or logits]. */
typedef struct {
    /* Four values per prior: the center's x and y displacement per quantization step of an offset, in
     * 1/256 box units, then the width and height in box units. */
    const int32_t *priors;
    /* Indexed by offset + 128: the box size relative to the prior's, in 1/1024. */
    const uint16_t *size_scales;
    /* Indexed by logit + 128: the score. With a background class, indexed by the distance below the
     * maximum logit: the exponential of that distance, negated. */
    const uint16_t *scores;
    /* Rows of the grid. */
    uint32_t row_count;
    /* Columns of the grid. */
    uint32_t column_count;
    /* Priors in each grid cell. */
    uint32_t prior_count;
    /* Zero point of the offsets. */
    int32_t offset_zero_point;
} simmer_predictor;

typedef struct {
    const simmer_predictor *predictors; /* One predictor for each feature map. */
    uint32_t predictor_count;           /* Length of `predictors`. */
    uint32_t class_count;               /* Number of classes, without the background. */
    uint32_t has_background;            /* 1 if a background logit precedes the class logits, otherwise 0. */
    uint32_t min_score;                 /* Lowest reported score, at least 1. */
    uint32_t nms_iou_threshold;         /* Maximum IoU of two reported boxes of one class, in percent. */
} simmer_detector;

/* Writes at most `capacity` boxes to `detections` in descending order of score, and returns their number.
 * `feature_maps` holds the offsets and then the logits of each predictor. Only the 512 highest-scoring
 * pairs of prior and class are considered. */
size_t simmer_find_boxes(const simmer_detector *detector, const int8_t *const *feature_maps,
                         simmer_detection *detections, size_t capacity);

#endif
