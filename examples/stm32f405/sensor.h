/* The camera: QVGA in RGB565, upper byte first. */
#ifndef SENSOR_H
#define SENSOR_H

#include <stdint.h>

#define SENSOR_WIDTH 320
#define SENSOR_HEIGHT 240

/* Waits for line `y` of the frame. The pointer is valid until the next call. */
const uint8_t *sensor_line(uint32_t y);

#endif
