/* One object that a detector found. */
#ifndef SIMMER_DETECTION_H
#define SIMMER_DETECTION_H

#include <stdint.h>

#define SIMMER_SCORE_ONE 1000 /* The score of probability 1. */
#define SIMMER_BOX_ONE 4096   /* The coordinate of the image's right and bottom edges. */

typedef struct {
    uint16_t label;  /* Class index, from 0. */
    uint16_t score;  /* Confidence, from 0 to SIMMER_SCORE_ONE. */
    uint16_t left;   /* Left edge, from 0 to SIMMER_BOX_ONE for any image size. */
    uint16_t top;    /* Top edge, on the same scale. */
    uint16_t right;  /* Right edge, on the same scale. */
    uint16_t bottom; /* Bottom edge, on the same scale. */
} simmer_detection;

/* Converts `coordinate` to pixels of the image that was stretched into the input. `image_size` is that
 * image's width for left and right, and its height for top and bottom. */
static inline uint16_t simmer_box_pixels(uint16_t coordinate, uint16_t image_size)
{
    return (uint16_t)(((uint32_t)coordinate * image_size + SIMMER_BOX_ONE / 2) / SIMMER_BOX_ONE);
}

#endif
