/* Converts one pixel of a camera line to 8-bit values. Callers pass constant formats, so the compiler
 * removes the branches. */
#ifndef SIMMER_PIXELS_H
#define SIMMER_PIXELS_H

#include "simmer_frame.h"

#ifdef __OPTIMIZE__
#define SIMMER_SPECIALIZED __attribute__((always_inline)) static inline
#else
#define SIMMER_SPECIALIZED static inline /* Without constant folding, inlining only duplicates code. */
#endif

/* These are the BT.601 luma coefficients, with 16 fractional bits. */
#define SIMMER_LUMA_RED 19595u
#define SIMMER_LUMA_GREEN 38470u
#define SIMMER_LUMA_BLUE 7471u

/* One pixel, or two pixels packed in the halves of each word. */
typedef struct {
    uint32_t red;   /* Red, or the gray level if there is one channel. */
    uint32_t green; /* Green. */
    uint32_t blue;  /* Blue. */
} simmer_color;

/* The BT.601 coefficients, with 12 fractional bits. Each product keeps 5 of them, so that the sums fit
 * 16-bit vector lanes. */
typedef struct {
    int16_t black;   /* Y value of black, as an integer. */
    int16_t y;       /* Coefficient of Y in every channel. */
    int16_t red_v;   /* Coefficient of V in red. */
    int16_t green_u; /* Coefficient of U in green. */
    int16_t green_v; /* Coefficient of V in green. */
    int16_t blue_u;  /* Coefficient of U in blue. */
} simmer_yuv_matrix;

SIMMER_SPECIALIZED simmer_yuv_matrix simmer_get_yuv_matrix(simmer_format format)
{
    const simmer_yuv_matrix full = {0, 4096, 5743, -1410, -2925, 7258};
    const simmer_yuv_matrix limited = {16, 4769, 6537, -1605, -3330, 8263};
    return format >= SIMMER_YUYV_LIMITED ? limited : full;
}

SIMMER_SPECIALIZED int simmer_is_yuv(simmer_format format)
{
    return format >= SIMMER_YUYV;
}

/* Returns the index of Y among the two bytes of a YUV pixel. */
SIMMER_SPECIALIZED uint32_t simmer_get_luma_index(simmer_format format)
{
    return format == SIMMER_UYVY || format == SIMMER_UYVY_LIMITED;
}

/* Returns the number of channels to accumulate. A gray frame has one, regardless of `channels`. */
SIMMER_SPECIALIZED uint32_t simmer_get_plane_count(simmer_format format, uint32_t channels)
{
    return format == SIMMER_GREY8 ? 1 : channels;
}

SIMMER_SPECIALIZED uint32_t simmer_saturate_q5(int32_t value_q5)
{
#if defined(__ARM_FEATURE_SAT) && !defined(__aarch64__)
    __asm__("usat %0, #8, %0, asr #5" : "+r"(value_q5) : : "cc");
    return (uint32_t)value_q5;
#else
    const int32_t value = value_q5 >> 5;
    return (uint32_t)(value < 0 ? 0 : value > 255 ? 255 : value);
#endif
}

SIMMER_SPECIALIZED simmer_color simmer_convert_yuv_pixel(const uint8_t *line, const uint8_t *pixel,
                                                         simmer_format format, uint32_t plane_count)
{
    const simmer_yuv_matrix matrix = simmer_get_yuv_matrix(format);
    const uint8_t *const chroma = pixel - ((pixel - line) & 2) + 1 - simmer_get_luma_index(format);
    const int32_t y = ((pixel[simmer_get_luma_index(format)] - matrix.black) * matrix.y >> 7) + 16;
    const int32_t u = chroma[0] - 128;
    const int32_t v = chroma[2] - 128;
    simmer_color color = {0, 0, 0};

    if (plane_count == 1) {
        color.red = matrix.black ? simmer_saturate_q5(y) : pixel[simmer_get_luma_index(format)];
        return color;
    }
    color.red = simmer_saturate_q5(y + (v * matrix.red_v >> 7));
    color.green = simmer_saturate_q5(y + (u * matrix.green_u >> 7) + (v * matrix.green_v >> 7));
    color.blue = simmer_saturate_q5(y + (u * matrix.blue_u >> 7));
    return color;
}

/* Expands five or six bits to eight by replicating the highest bits, so that 31 and 63 become 255. */
SIMMER_SPECIALIZED simmer_color simmer_convert_rgb565_pixel(const uint8_t *pixel, simmer_format format)
{
    const uint32_t low = format == SIMMER_RGB565_BE;
    const uint32_t bits = pixel[low] | (uint32_t)pixel[1 - low] << 8;
    const simmer_color color = {(bits >> 11) * 33 >> 2, (bits >> 5 & 63) * 65 >> 4, (bits & 31) * 33 >> 2};
    return color;
}

/* Returns the upper byte of each halfword, zero-extended to that halfword. */
SIMMER_SPECIALIZED uint32_t simmer_extract_upper_bytes(uint32_t halves)
{
#if defined(__ARM_FEATURE_SIMD32) && !defined(__aarch64__)
    __asm__("uxtb16 %0, %0, ror #8" : "+r"(halves));
    return halves;
#else
    return halves >> 8 & 0x00FF00FFu;
#endif
}

SIMMER_SPECIALIZED uint32_t simmer_swap_halfword_bytes(uint32_t halves)
{
#if defined(__ARM_FEATURE_SAT) && !defined(__aarch64__)
    __asm__("rev16 %0, %0" : "+r"(halves));
    return halves;
#else
    return (halves >> 8 & 0x00FF00FFu) | (halves << 8 & 0xFF00FF00u);
#endif
}

/* Converts two pixels at once, one in each half of a word. */
SIMMER_SPECIALIZED simmer_color simmer_convert_rgb565_pair(const uint8_t *first, const uint8_t *second,
                                                           simmer_format format)
{
    const uint32_t lower = first[0] | (uint32_t)first[1] << 8;
    const uint32_t upper = second[0] | (uint32_t)second[1] << 8;
    const uint32_t bits = format == SIMMER_RGB565_BE ? simmer_swap_halfword_bytes(lower + (upper << 16))
                                                     : lower + (upper << 16);
    const uint32_t red = bits & 0xF800F800u;
    const uint32_t green = bits << 5 & 0xFC00FC00u;
    const uint32_t blue = bits << 11 & 0xF800F800u;
    const simmer_color pair = {simmer_extract_upper_bytes(red | red >> 5),
                               simmer_extract_upper_bytes(green | green >> 6),
                               simmer_extract_upper_bytes(blue | blue >> 5)};
    return pair;
}

/* Converts the pixel at `pixel`, which points into `line`. */
SIMMER_SPECIALIZED simmer_color simmer_convert_pixel(const uint8_t *line, const uint8_t *pixel,
                                                     simmer_format format, uint32_t plane_count)
{
    simmer_color color = {pixel[0], 0, 0};

    if (simmer_is_yuv(format)) {
        return simmer_convert_yuv_pixel(line, pixel, format, plane_count);
    }
    if (format == SIMMER_GREY8) {
        return color;
    }
    if (format == SIMMER_RGB888) {
        color.green = pixel[1];
        color.blue = pixel[2];
    } else {
        color = simmer_convert_rgb565_pixel(pixel, format);
    }
    if (plane_count == 1) {
        color.red = (color.red * SIMMER_LUMA_RED + color.green * SIMMER_LUMA_GREEN +
                     color.blue * SIMMER_LUMA_BLUE + 0x8000u) >>
                    16;
    }
    return color;
}

/* Returns the pixel at `pixel` in the lower half of each word, and the pixel `distance` bytes later in the
 * upper half. */
SIMMER_SPECIALIZED simmer_color simmer_convert_pixel_pair(const uint8_t *line, const uint8_t *pixel,
                                                          uint32_t distance, simmer_format format,
                                                          uint32_t plane_count)
{
    if (format <= SIMMER_RGB565_BE && plane_count == 3) {
        return simmer_convert_rgb565_pair(pixel, pixel + distance, format);
    }
    const simmer_color first = simmer_convert_pixel(line, pixel, format, plane_count);
    const simmer_color second = simmer_convert_pixel(line, pixel + distance, format, plane_count);
    const simmer_color pair = {first.red + (second.red << 16), first.green + (second.green << 16),
                               first.blue + (second.blue << 16)};
    return pair;
}

#endif
