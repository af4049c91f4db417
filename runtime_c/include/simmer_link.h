/* Sends and receives checksummed frames on a serial line. targets/serial_frames.py is the host's side.
 *
 * A frame is its payload and a little-endian CRC-32, escaped as in SLIP (RFC 1055) and enclosed in two END
 * bytes. A receiver therefore resynchronizes after any corruption, and needs no timer. */
#ifndef SIMMER_LINK_H
#define SIMMER_LINK_H

#include <stddef.h>
#include <stdint.h>

/* The functions that a board provides. */
typedef struct {
    /* Blocks until a byte arrives. A negative result stops the agent. */
    int (*read_byte)(void *context);
    /* Blocks until the byte can be sent. */
    void (*write_byte)(void *context, uint8_t byte);
    /* Reads a counter that runs at the core clock. It may be NULL. */
    uint32_t (*cycles)(void *context);
    /* Argument of the three functions. */
    void *context;
} simmer_link;

enum {
    SIMMER_LINK_END = 0xC0,
    SIMMER_LINK_ESCAPE = 0xDB,
    SIMMER_LINK_ESCAPED_END,
    SIMMER_LINK_ESCAPED_ESCAPE
};
enum {
    SIMMER_LINK_CLOSED = -1,
    SIMMER_LINK_CORRUPT = -2
};

static inline uint32_t simmer_link_get_word(const uint8_t *bytes)
{
    return bytes[0] | (uint32_t)bytes[1] << 8 | (uint32_t)bytes[2] << 16 | (uint32_t)bytes[3] << 24;
}

static inline void simmer_link_set_word(uint8_t *bytes, uint32_t word)
{
    for (int i = 0; i < 4; i++) {
        bytes[i] = (uint8_t)(word >> 8 * i);
    }
}

/* Computes zlib's crc32. `sum` is 0, or the checksum of the preceding bytes. */
static inline uint32_t simmer_link_checksum(uint32_t sum, const uint8_t *bytes, size_t size)
{
    sum = ~sum;
    for (size_t i = 0; i < size; i++) {
        sum ^= bytes[i];
        for (int bit = 0; bit < 8; bit++) {
            sum = sum >> 1 ^ (sum & 1 ? 0xEDB88320u : 0);
        }
    }
    return ~sum;
}

static inline void simmer_link_write(const simmer_link *link, const uint8_t *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        uint8_t byte = bytes[i];

        if (byte == SIMMER_LINK_END || byte == SIMMER_LINK_ESCAPE) {
            link->write_byte(link->context, SIMMER_LINK_ESCAPE);
            byte = byte == SIMMER_LINK_END ? SIMMER_LINK_ESCAPED_END : SIMMER_LINK_ESCAPED_ESCAPE;
        }
        link->write_byte(link->context, byte);
    }
}

/* Sends `header` and `body` as one frame. */
static inline void simmer_link_send(const simmer_link *link, const uint8_t *header, size_t header_size,
                                    const uint8_t *body, size_t body_size)
{
    uint8_t sum[4];

    simmer_link_set_word(sum,
                         simmer_link_checksum(simmer_link_checksum(0, header, header_size), body, body_size));
    link->write_byte(link->context, SIMMER_LINK_END);
    simmer_link_write(link, header, header_size);
    simmer_link_write(link, body, body_size);
    simmer_link_write(link, sum, sizeof sum);
    link->write_byte(link->context, SIMMER_LINK_END);
}

/* Blocks until a frame arrives. `capacity` includes the checksum. Returns the payload size,
 * SIMMER_LINK_CORRUPT or SIMMER_LINK_CLOSED. The checksum is computed after the last byte, so that a
 * polled UART does not overrun. */
static inline int simmer_link_receive(const simmer_link *link, uint8_t *frame, int capacity)
{
    int size = 0;
    int is_escaped = 0;
    int is_corrupt = 0;

    for (;;) {
        int byte = link->read_byte(link->context);

        if (byte < 0) {
            return SIMMER_LINK_CLOSED;
        }
        if (byte == SIMMER_LINK_END) {
            if (size || is_escaped) {
                break;
            }
        } else if (byte == SIMMER_LINK_ESCAPE && !is_escaped) {
            is_escaped = 1;
        } else {
            if (is_escaped) {
                is_corrupt |= byte != SIMMER_LINK_ESCAPED_END && byte != SIMMER_LINK_ESCAPED_ESCAPE;
                byte = byte == SIMMER_LINK_ESCAPED_END ? SIMMER_LINK_END : SIMMER_LINK_ESCAPE;
                is_escaped = 0;
            }
            if (size < capacity) {
                frame[size++] = (uint8_t)byte;
            } else {
                is_corrupt = 1;
            }
        }
    }
    size -= 4;
    if (is_corrupt || is_escaped || size < 0 ||
        simmer_link_checksum(0, frame, (size_t)size) != simmer_link_get_word(frame + size)) {
        return SIMMER_LINK_CORRUPT;
    }
    return size;
}

#endif
