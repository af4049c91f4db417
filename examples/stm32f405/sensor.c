/* A stub for the image sensor, which QEMU lacks. A real driver returns the line that DMA has just filled. */
#include "sensor.h"

#ifdef SENSOR_HAS_PHOTO

/* photo_to_c.py writes it. */
extern const uint8_t sensor_photo[SENSOR_HEIGHT][2 * SENSOR_WIDTH];

const uint8_t *sensor_line(uint32_t y)
{
    return sensor_photo[y];
}

#else

/* The color bars of a sensor's test mode. */
const uint8_t *sensor_line(uint32_t y)
{
    static const uint16_t bars[8] = {0xFFFF, 0xFFE0, 0x07FF, 0x07E0, 0xF81F, 0xF800, 0x001F, 0x0000};
    static uint8_t line[2 * SENSOR_WIDTH];

    (void)y;
    for (uint32_t x = 0; x < SENSOR_WIDTH; x++) {
        const uint16_t color = bars[8 * x / SENSOR_WIDTH];

        line[2 * x] = (uint8_t)(color >> 8);
        line[2 * x + 1] = (uint8_t)color;
    }
    return line;
}

#endif
