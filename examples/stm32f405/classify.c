/* Runs the self test, captures a frame line by line with no frame buffer, and prints the prediction. */
#include "oven_camera.h"
#include "sensor.h"
#include "uart.h"

static uint8_t arena[OVEN_ARENA_BYTES] __attribute__((aligned(16)));
static oven_camera camera;

static simmer_status capture_frame(void)
{
    const simmer_frame frame = simmer_frame_of(SIMMER_RGB565_BE, SENSOR_WIDTH, SENSOR_HEIGHT);
    simmer_status status = oven_camera_begin(&camera, frame, arena);

    for (uint32_t y = 0; y < SENSOR_HEIGHT && status == SIMMER_OK; y++) {
        status = oven_camera_line(&camera, sensor_line(y));
    }
    return status;
}

static void print_result(size_t index, unsigned thousandths)
{
    uart_print("class ");
    uart_print_number(index);
#ifdef OVEN_LABELS
    uart_print(" (");
    uart_print(oven_label(index));
    uart_print(")");
#endif
    uart_print(", confidence ");
    uart_print_number(thousandths);
    uart_print(" of 1000\r\n");
}

#ifdef OVEN_MAX_DETECTIONS
static simmer_status run_inference(void)
{
    simmer_detection detections[8];
    size_t count;
    const simmer_status status =
        oven_detect(arena, sizeof arena, detections, sizeof detections / sizeof *detections, &count);

    for (size_t i = 0; i < count && detections[i].score >= 300; i++) {
        print_result(detections[i].label, detections[i].score);
    }
    return status;
}
#else
static simmer_status run_inference(void)
{
    const simmer_status status = oven_run(arena, sizeof arena);

    if (status == SIMMER_OK) {
        const size_t top = oven_top_class(arena);
        print_result(top, oven_confidence(arena, top));
    }
    return status;
}
#endif

static int check_status(const char *stage, simmer_status status)
{
    if (status != SIMMER_OK) {
        uart_print(stage);
        uart_print(" failed with status -");
        uart_print_number((uint32_t)-status);
        uart_print("\r\n");
    }
    return status == SIMMER_OK;
}

int main(void)
{
    uart_start();
    if (check_status("the self test", oven_self_test(arena, sizeof arena)) &&
        check_status("the frame", capture_frame()) && check_status("the run", run_inference())) {
        uart_print("done\r\n");
    }
    return 0;
}
