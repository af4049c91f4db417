/* The loops of simmer_resize.h for Helium, which gather the pixels of eight cells at a time.
 *
 * Each cell has its own sum rather than a prefix sum. The sums of eight cells are stored plane by plane,
 * with the even cells before the odd cells. */
#ifndef SIMMER_HELIUM_RESIZE_H
#define SIMMER_HELIUM_RESIZE_H

#include "simmer_isa.h"
#include "simmer_resize.h"

#ifdef SIMMER_HELIUM
#define SIMMER_HAS_HELIUM_RESIZE

#include <arm_mve.h>

/* Returns whether the Helium loops apply: one line's contribution to a cell must fit a 16-bit lane. */
SIMMER_SPECIALIZED int simmer_can_use_helium(const simmer_resizer *resizer)
{
    return resizer->x_axis.cell <= 257 && simmer_has_reciprocal(resizer);
}

/* Eight pixels, one in each lane. */
typedef struct {
    uint16x8_t red;   /* Red of eight pixels, or their gray levels if there is one channel. */
    uint16x8_t green; /* Green of eight pixels. */
    uint16x8_t blue;  /* Blue of eight pixels. */
} simmer_color_vectors;

SIMMER_SPECIALIZED uint16x8_t simmer_saturate_q5_vector(int16x8_t value_q5)
{
    return vshrq_n_u16(vqshluq_n_s16(value_q5, 3), 8);
}

/* Returns (U - 128) * 256 or (V - 128) * 256 for eight pixels. */
SIMMER_SPECIALIZED int16x8_t simmer_gather_chroma(const uint8_t *first, uint16x8_t pairs)
{
    return vreinterpretq_s16_u16(vaddq_n_u16(vshlq_n_u16(vldrbq_gather_offset_u16(first, pairs), 8), 0x8000));
}

SIMMER_SPECIALIZED simmer_color_vectors simmer_gather_yuv_pixels(const uint8_t *line, uint16x8_t offsets,
                                                                 simmer_format format, uint32_t plane_count)
{
    const simmer_yuv_matrix matrix = simmer_get_yuv_matrix(format);
    const uint8_t *const chroma = line + 1 - simmer_get_luma_index(format);
    const uint16x8_t stored = vldrbq_gather_offset_u16(line + simmer_get_luma_index(format), offsets);
    const int16x8_t above_black = vsubq_n_s16(vreinterpretq_s16_u16(stored), matrix.black);
    const int16x8_t y =
        vaddq_n_s16(matrix.black ? vqdmulhq_n_s16(vshlq_n_s16(above_black, 7), (int16_t)(2 * matrix.y))
                                 : vshlq_n_s16(vreinterpretq_s16_u16(stored), 5),
                    16);
    simmer_color_vectors colors = {stored, stored, stored};

    if (plane_count == 3) {
        const uint16x8_t pairs = vbicq_n_u16(offsets, 2);
        const int16x8_t u = simmer_gather_chroma(chroma, pairs);
        const int16x8_t v = simmer_gather_chroma(chroma + 2, pairs);

        colors.red = simmer_saturate_q5_vector(vaddq_s16(y, vqdmulhq_n_s16(v, matrix.red_v)));
        colors.green = simmer_saturate_q5_vector(
            vaddq_s16(vaddq_s16(y, vqdmulhq_n_s16(u, matrix.green_u)), vqdmulhq_n_s16(v, matrix.green_v)));
        colors.blue = simmer_saturate_q5_vector(vaddq_s16(y, vqdmulhq_n_s16(u, matrix.blue_u)));
    } else if (matrix.black) {
        colors.red = simmer_saturate_q5_vector(y);
    }
    return colors;
}

SIMMER_SPECIALIZED simmer_color_vectors simmer_gather_rgb565_pixels(const uint8_t *line, uint16x8_t offsets,
                                                                    simmer_format format, int is_aligned)
{
    const uint32_t low = format == SIMMER_RGB565_BE;
    uint16x8_t bits, green, blue;
    simmer_color_vectors colors;

    if (is_aligned) {
        bits = vldrhq_gather_offset_u16((const uint16_t *)(const void *)line, offsets);
        bits = low ? vreinterpretq_u16_u8(vrev16q_u8(vreinterpretq_u8_u16(bits))) : bits;
    } else {
        bits = vsliq_n_u16(vldrbq_gather_offset_u16(line + low, offsets),
                           vldrbq_gather_offset_u16(line + 1 - low, offsets), 8);
    }
    /* Each field moves to the top of its lane, where VSRI replicates its highest bits below it. */
    green = vmulq_n_u16(bits, 1 << 5);
    blue = vmulq_n_u16(bits, 1 << 11);
    colors.red = vshrq_n_u16(vsriq_n_u16(bits, bits, 5), 8);
    colors.green = vshrq_n_u16(vsriq_n_u16(green, green, 6), 8);
    colors.blue = vshrq_n_u16(vsriq_n_u16(blue, blue, 5), 8);
    return colors;
}

SIMMER_SPECIALIZED uint16x8_t simmer_compute_luma(simmer_color_vectors colors)
{
    const uint16x8_t red = vdupq_n_u16(SIMMER_LUMA_RED);
    const uint16x8_t green = vdupq_n_u16(SIMMER_LUMA_GREEN);
    const uint16x8_t blue = vdupq_n_u16(SIMMER_LUMA_BLUE);
    const uint32x4_t even =
        vaddq_u32(vaddq_u32(vmullbq_int_u16(colors.red, red), vmullbq_int_u16(colors.green, green)),
                  vmullbq_int_u16(colors.blue, blue));
    const uint32x4_t odd =
        vaddq_u32(vaddq_u32(vmulltq_int_u16(colors.red, red), vmulltq_int_u16(colors.green, green)),
                  vmulltq_int_u16(colors.blue, blue));

    return vrshrntq_n_u32(vrshrnbq_n_u32(colors.red, even, 16), odd, 16);
}

/* Applies simmer_convert_pixel to the eight pixels at the byte offsets `offsets`. */
SIMMER_SPECIALIZED simmer_color_vectors simmer_gather_pixels(const uint8_t *line, uint16x8_t offsets,
                                                             simmer_format format, uint32_t plane_count,
                                                             int is_aligned)
{
    simmer_color_vectors colors;

    if (simmer_is_yuv(format)) {
        return simmer_gather_yuv_pixels(line, offsets, format, plane_count);
    }
    if (format == SIMMER_GREY8) {
        colors.red = colors.green = colors.blue = vldrbq_gather_offset_u16(line, offsets);
        return colors;
    }
    if (format == SIMMER_RGB888) {
        colors.red = vldrbq_gather_offset_u16(line, offsets);
        colors.green = vldrbq_gather_offset_u16(line + 1, offsets);
        colors.blue = vldrbq_gather_offset_u16(line + 2, offsets);
    } else {
        colors = simmer_gather_rgb565_pixels(line, offsets, format, is_aligned);
    }
    if (plane_count == 1) {
        colors.red = simmer_compute_luma(colors);
    }
    return colors;
}

/* Adds `values` times `weight` to eight sums, and returns the address of the next eight. */
SIMMER_SPECIALIZED uint32_t *simmer_add_lanes(uint32_t *sum, uint16x8_t values, uint16x8_t weight)
{
    uint32x4_t even, odd, old;

    /* In this order adjacent instructions use different pipelines. GCC would also recompute each address. */
    __asm__ volatile("vmullb.u16 %q[even], %q[values], %q[weight]\n"
                     "vldrw.u32 %q[old], [%[sum]]\n"
                     "vadd.i32 %q[even], %q[even], %q[old]\n"
                     "vldrw.u32 %q[old], [%[sum], #16]\n"
                     "vmullt.u16 %q[odd], %q[values], %q[weight]\n"
                     "vstrw.32 %q[even], [%[sum]], #32\n"
                     "vadd.i32 %q[odd], %q[odd], %q[old]\n"
                     "vstrw.32 %q[odd], [%[sum], #-16]\n"
                     : [even] "=&w"(even), [odd] "=&w"(odd), [old] "=&w"(old), [sum] "+r"(sum)
                     : [values] "w"(values), [weight] "w"(weight)
                     : "memory");
    return sum;
}

SIMMER_SPECIALIZED void simmer_gather_line(const simmer_resizer *resizer, const uint8_t *line,
                                           uint32_t weight, simmer_format format, uint32_t plane_count,
                                           int is_aligned)
{
    const uint32_t pixel = resizer->x_axis.pixel;
    const uint32_t cell = resizer->x_axis.cell;
    const uint32_t pixel_bytes = simmer_pixel_bytes(format);
    const uint32_t taps = (cell + pixel - 2) / pixel + 1;
    const uint16_t last =
        (uint16_t)((resizer->left + resizer->column_count * cell / pixel - 1) * pixel_bytes);
    const uint16_t block_bytes = (uint16_t)(8 * cell / pixel * pixel_bytes);
    const uint16_t block_units = (uint16_t)(8 * cell % pixel);
    uint32_t *sum = resizer->sums;
    uint32_t *const end = sum + (resizer->column_count + 7) / 8 * 8 * plane_count;
    uint16_t starts[2]
                   [8]; /* For each cell: its first pixel's offset, and that pixel's units before the cell. */

    for (uint32_t lane = 0; lane < 8; lane++) {
        starts[0][lane] = (uint16_t)((resizer->left + lane * cell / pixel) * pixel_bytes);
        starts[1][lane] = (uint16_t)(lane * cell % pixel);
    }
    do {
        const uint16x8_t before = vldrhq_u16(starts[1]);
        uint16x8_t offsets = vldrhq_u16(starts[0]);
        uint16x8_t remaining_units = vdupq_n_u16((uint16_t)cell);
        uint16x8_t part = vminq_u16(vsubq_u16(vdupq_n_u16((uint16_t)pixel), before), remaining_units);
        simmer_color_vectors total = {vdupq_n_u16(0), vdupq_n_u16(0), vdupq_n_u16(0)};
        uint16x8_t later = vaddq_n_u16(offsets, block_bytes);
        uint32_t tap = taps;

        if (block_units) {
            const uint16x8_t end_units = vaddq_n_u16(before, block_units);
            const mve_pred16_t carries = vcmpcsq_n_u16(end_units, (uint16_t)pixel);

            later = vaddq_m_n_u16(later, later, (uint16_t)pixel_bytes, carries);
            vstrhq_u16(starts[1], vsubq_m_n_u16(end_units, end_units, (uint16_t)pixel, carries));
        }
        vstrhq_u16(starts[0], later);
        do {
            /* Taps past the end of a cell have weight 0, but must not read past the line. */
            const simmer_color_vectors colors = simmer_gather_pixels(
                line, vminq_u16(offsets, vdupq_n_u16(last)), format, plane_count, is_aligned);

            total.red = vaddq_u16(total.red, vmulq_u16(colors.red, part));
            if (plane_count == 3) {
                total.green = vaddq_u16(total.green, vmulq_u16(colors.green, part));
                total.blue = vaddq_u16(total.blue, vmulq_u16(colors.blue, part));
            }
            offsets = vaddq_n_u16(offsets, (uint16_t)pixel_bytes);
            remaining_units = vsubq_u16(remaining_units, part);
            part = vminq_u16(remaining_units, vdupq_n_u16((uint16_t)pixel));
        } while (--tap);
        sum = simmer_add_lanes(sum, total.red, vdupq_n_u16((uint16_t)weight));
        if (plane_count == 3) {
            sum = simmer_add_lanes(sum, total.green, vdupq_n_u16((uint16_t)weight));
            sum = simmer_add_lanes(sum, total.blue, vdupq_n_u16((uint16_t)weight));
        }
    } while (sum != end);
}

SIMMER_SPECIALIZED void simmer_helium_accumulate_line(const simmer_resizer *resizer, const uint8_t *line,
                                                      uint32_t weight, simmer_format format,
                                                      uint32_t plane_count)
{
    if (format <= SIMMER_RGB565_BE && (uintptr_t)line % 2 == 0) {
        simmer_gather_line(resizer, line, weight, format, plane_count, 1);
    } else {
        simmer_gather_line(resizer, line, weight, format, plane_count, 0);
    }
}

/* Returns the means of four sums, and clears the sums. */
SIMMER_SPECIALIZED uint32x4_t simmer_take_means(uint32_t *sum, uint32_t bias, uint32x4_t reciprocal)
{
    const uint32x4_t means = vmulhq_u32(vaddq_n_u32(vldrwq_u32(sum), bias), reciprocal);

    vstrwq_u32(sum, vdupq_n_u32(0));
    return means;
}

static inline void simmer_helium_write_means(const simmer_resizer *resizer,
                                             const simmer_row_destination *destination, uint32_t plane_count)
{
    const uint32_t column_count = resizer->column_count;
    const uint32_t stride = destination->column_stride;
    const uint32_t bias = simmer_get_rounding_bias(resizer, destination);
    const uint32x4_t reciprocal = vdupq_n_u32(UINT32_MAX / resizer->area + 1);
    const uint16x8_t offsets = vmulq_n_u16(vidupq_n_u16(0, 1), (uint16_t)stride);

    for (uint32_t plane = 0; plane < plane_count; plane++) {
        uint8_t *const start = destination->start + plane * destination->channel_stride;
        uint32_t *sum = resizer->sums + 8 * plane;

        for (uint32_t column = 0; column < column_count; column += 8, sum += 8 * plane_count) {
            const uint16x8_t even = vreinterpretq_u16_u32(simmer_take_means(sum, bias, reciprocal));
            const uint16x8_t means = vmovntq_u32(even, simmer_take_means(sum + 4, bias, reciprocal));

            if (column_count - column >= 8) {
                vstrbq_scatter_offset_u16(start + column * stride, offsets, means);
            } else {
                vstrbq_scatter_offset_p_u16(start + column * stride, offsets, means,
                                            vctp16q(column_count - column));
            }
        }
    }
}

#endif
#endif
