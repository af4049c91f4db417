/* Describes the memory layout of camera frames. */
#ifndef SIMMER_FRAME_H
#define SIMMER_FRAME_H

#include <stddef.h>
#include <stdint.h>

#define SIMMER_FRAME_MOST_SIDE 16384

/* This is an int, so that the interface does not depend on -fshort-enums. 0 is not a valid format. */
typedef int simmer_format;

enum {
    SIMMER_RGB565_LE = 1, /* Pure red is the bytes 00 F8, as a uint16_t is stored. */
    SIMMER_RGB565_BE,     /* Pure red is the bytes F8 00, as most sensors send it. */
    SIMMER_RGB888,        /* The byte order is red, green, blue. */
    SIMMER_GREY8,
    SIMMER_YUYV,         /* The byte order is Y0 U Y1 V, in full-range BT.601 as in JPEG. */
    SIMMER_UYVY,         /* The byte order is U Y0 V Y1, with the same range. */
    SIMMER_YUYV_LIMITED, /* Y ranges from 16 to 235, and U and V from 16 to 240. */
    SIMMER_UYVY_LIMITED
};

/* A rectangle in pixels. */
typedef struct {
    uint32_t left;   /* First column. */
    uint32_t top;    /* First row. */
    uint32_t width;  /* Number of columns. */
    uint32_t height; /* Number of rows. */
} simmer_rectangle;

/* The layout of one frame, and the part of it to convert. */
typedef struct {
    simmer_format format;    /* Pixel format. */
    uint32_t width;          /* Pixels in a line. It must be even for YUV formats. */
    uint32_t height;         /* Number of lines. */
    uint32_t stride;         /* Bytes from one line to the next. */
    simmer_rectangle region; /* Region of interest. */
} simmer_frame;

static inline uint32_t simmer_pixel_bytes(simmer_format format)
{
    return format == SIMMER_GREY8 ? 1u : format == SIMMER_RGB888 ? 3u : 2u;
}

/* Returns a frame with contiguous lines, whose region of interest is the whole frame. */
static inline simmer_frame simmer_frame_of(simmer_format format, uint32_t width, uint32_t height)
{
    const simmer_frame frame = {
        format, width, height, width * simmer_pixel_bytes(format), {0, 0, width, height}};
    return frame;
}

/* Returns the largest centered part of `region` that has the aspect ratio `width` : `height`. */
static inline simmer_rectangle simmer_center_crop(simmer_rectangle region, uint32_t width, uint32_t height)
{
    const uint32_t widest = region.height * width / height;
    const uint32_t tallest = region.width * height / width;
    simmer_rectangle crop;

    crop.width = widest > region.width ? region.width : widest ? widest : 1;
    crop.height = tallest > region.height ? region.height : tallest ? tallest : 1;
    crop.left = region.left + (region.width - crop.width) / 2;
    crop.top = region.top + (region.height - crop.height) / 2;
    return crop;
}

#endif
