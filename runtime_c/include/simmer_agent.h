/* The board's side of `simmer verify --port`. NAME_agent.h wraps it for one model, and
 * targets/serial_link.py is the host's side. All functions are inline, so they use no flash unless they
 * are called.
 *
 * A request is a command byte, a sequence byte, a session word, two argument words and optional data. Its
 * reply is a status byte, the same sequence byte and session word, and optional data. */
#ifndef SIMMER_AGENT_H
#define SIMMER_AGENT_H

#include <string.h>

#include "simmer_detection.h"
#include "simmer_link.h"
#include "simmer_status.h"

#define SIMMER_AGENT_VERSION 1
#define SIMMER_AGENT_TAG_BYTES 6
#define SIMMER_AGENT_HEADER_BYTES 14
#define SIMMER_AGENT_DATA_BYTES 256

enum {
    SIMMER_AGENT_HELLO = 1, /* Starts a session. Returns the version, fingerprint, arena size and name. */
    SIMMER_AGENT_WRITE,     /* Takes an arena offset, a size and data. */
    SIMMER_AGENT_READ,      /* Takes an arena offset and a size. */
    SIMMER_AGENT_CHECKSUM,  /* Takes an arena offset and a size. */
    SIMMER_AGENT_BOXES,     /* Takes a byte offset in the last run's detections and a size. */
    SIMMER_AGENT_RUN,       /* This and the next two return a status, cycles and a detection count. */
    SIMMER_AGENT_STEP,      /* Takes a step index. */
    SIMMER_AGENT_SELF_TEST
};

enum {
    SIMMER_AGENT_DONE = 0x80,
    SIMMER_AGENT_REJECTED, /* The command is unknown, or its range is out of bounds. */
    SIMMER_AGENT_CORRUPT,  /* The frame was corrupt. */
    SIMMER_AGENT_STARTED   /* Sent at startup, and in reply to a request from an earlier session. */
};

/* The entry points of the model that the agent serves. */
typedef struct {
    /* Name of the model. */
    const char *name;
    /* CRC-32 of NAME.c. */
    uint32_t fingerprint;
    /* NAME_run. */
    simmer_status (*run)(void *arena, size_t size);
    /* NAME_step. */
    simmer_status (*step)(void *arena, size_t size, size_t index);
    /* NAME_self_test. */
    simmer_status (*self_test)(void *arena, size_t size);
    /* NAME_detect, which replaces `run`, or NULL if the model is not a detector. */
    simmer_status (*detect)(void *arena, size_t size, simmer_detection *detections, size_t capacity,
                            size_t *count);
    /* Output buffer of `detect`, or NULL. */
    simmer_detection *detections;
    /* Length of `detections`. */
    size_t capacity;
} simmer_agent_model;

/* The state of the agent, which is local to simmer_agent_serve. */
typedef struct {
    /* Serial line. */
    const simmer_link *link;
    /* Model that is served. */
    const simmer_agent_model *model;
    /* Arena of the model. */
    uint8_t *arena;
    /* Size of the arena in bytes. */
    size_t size;
    /* Detections of the last run. */
    size_t detection_count;
    /* Session number, or 0 before the first session. */
    uint32_t session;
    /* Command, sequence number and session of the last request. */
    uint8_t last_tag[SIMMER_AGENT_TAG_BYTES];
    /* Status, cycles and detection count of the last call. */
    uint8_t last_result[12];
    /* Current frame, including its checksum. */
    uint8_t request[SIMMER_AGENT_HEADER_BYTES + SIMMER_AGENT_DATA_BYTES + 4];
} simmer_agent;

#if defined(__ARM_ARCH_PROFILE) && __ARM_ARCH_PROFILE == 'M' && __ARM_ARCH_ISA_THUMB == 2
/* Starts and reads the DWT cycle counter of Cortex-M3 and later, as the `cycles` function of a
 * simmer_link. It needs privileged mode, and returns 0 if the chip has no counter. */
static inline uint32_t simmer_dwt_cycles(void *context)
{
    volatile uint32_t *const debug_control = (volatile uint32_t *)0xE000EDFC;
    volatile uint32_t *const control = (volatile uint32_t *)0xE0001000;
    volatile uint32_t *const count = control + 1;
    volatile uint32_t *const lock = (volatile uint32_t *)0xE0001FB0;
    volatile uint32_t *const lock_status = lock + 1;

    (void)context;
    *debug_control |= 1u << 24; /* TRCENA */
    if (*lock_status & 2) {
        *lock = 0xC5ACCE55; /* Cortex-M7 locks the DWT at reset. */
    }
    *control |= 1; /* CYCCNTENA */
    return *count;
}
#endif

static inline void simmer_agent_reply(const simmer_agent *agent, uint8_t reply_status, const void *data,
                                      size_t size)
{
    uint8_t tag[SIMMER_AGENT_TAG_BYTES];

    memcpy(tag, agent->request, sizeof tag);
    tag[0] = reply_status;
    simmer_link_send(agent->link, tag, sizeof tag, (const uint8_t *)data, size);
}

static inline void simmer_agent_handle_hello(simmer_agent *agent)
{
    uint8_t *const data = agent->request + SIMMER_AGENT_HEADER_BYTES;
    size_t size = 12;

    agent->session = simmer_link_get_word(agent->request + 2);
    simmer_link_set_word(data, SIMMER_AGENT_VERSION);
    simmer_link_set_word(data + 4, agent->model->fingerprint);
    simmer_link_set_word(data + 8, (uint32_t)agent->size);
    for (const char *character = agent->model->name; *character && size < SIMMER_AGENT_DATA_BYTES;
         character++) {
        data[size++] = (uint8_t)*character;
    }
    simmer_agent_reply(agent, SIMMER_AGENT_DONE, data, size);
}

static inline void simmer_agent_handle_access(simmer_agent *agent, uint32_t offset, uint32_t size,
                                              size_t data_size)
{
    const uint8_t command = agent->request[0];
    uint8_t *const data = agent->request + SIMMER_AGENT_HEADER_BYTES;
    uint8_t *const memory =
        command == SIMMER_AGENT_BOXES ? (uint8_t *)agent->model->detections : agent->arena;
    const size_t limit =
        command == SIMMER_AGENT_BOXES ? agent->detection_count * sizeof(simmer_detection) : agent->size;

    if (offset >= limit || size > limit - offset || (command == SIMMER_AGENT_WRITE && size != data_size)) {
        simmer_agent_reply(agent, SIMMER_AGENT_REJECTED, NULL, 0);
    } else if (command == SIMMER_AGENT_WRITE) {
        memcpy(memory + offset, data, size);
        simmer_agent_reply(agent, SIMMER_AGENT_DONE, NULL, 0);
    } else if (command == SIMMER_AGENT_CHECKSUM) {
        simmer_link_set_word(data, simmer_link_checksum(0, memory + offset, size));
        simmer_agent_reply(agent, SIMMER_AGENT_DONE, data, 4);
    } else {
        simmer_agent_reply(agent, SIMMER_AGENT_DONE, memory + offset, size);
    }
}

static inline uint32_t simmer_agent_read_cycles(const simmer_link *link)
{
    return link->cycles ? link->cycles(link->context) : 0;
}

static inline void simmer_agent_handle_call(simmer_agent *agent, uint32_t index)
{
    const simmer_agent_model *const model = agent->model;
    const uint32_t start = simmer_agent_read_cycles(agent->link);
    simmer_status status;

    if (agent->request[0] == SIMMER_AGENT_STEP) {
        status = model->step(agent->arena, agent->size, index);
    } else if (agent->request[0] == SIMMER_AGENT_SELF_TEST) {
        status = model->self_test(agent->arena, agent->size);
    } else if (model->detect) {
        status = model->detect(agent->arena, agent->size, model->detections, model->capacity,
                               &agent->detection_count);
    } else {
        status = model->run(agent->arena, agent->size);
    }
    simmer_link_set_word(agent->last_result + 4, simmer_agent_read_cycles(agent->link) - start);
    simmer_link_set_word(agent->last_result, (uint32_t)status);
    simmer_link_set_word(agent->last_result + 8, (uint32_t)agent->detection_count);
}

static inline void simmer_agent_handle_request(simmer_agent *agent, size_t data_size)
{
    const uint8_t *const request = agent->request;
    const uint8_t command = request[0];
    const uint32_t first = simmer_link_get_word(request + 6);
    const uint32_t second = simmer_link_get_word(request + 10);
    const int is_repeat = memcmp(agent->last_tag, request, sizeof agent->last_tag) == 0;

    memcpy(agent->last_tag, request, sizeof agent->last_tag);
    if (command == SIMMER_AGENT_HELLO) {
        simmer_agent_handle_hello(agent);
    } else if (!agent->session || simmer_link_get_word(request + 2) != agent->session) {
        simmer_agent_reply(agent, SIMMER_AGENT_STARTED, NULL, 0);
    } else if (command >= SIMMER_AGENT_WRITE && command <= SIMMER_AGENT_BOXES) {
        simmer_agent_handle_access(agent, first, second, data_size);
    } else if (command >= SIMMER_AGENT_RUN && command <= SIMMER_AGENT_SELF_TEST) {
        if (!is_repeat) { /* A run overwrites its input, so a retransmitted request must not repeat it. */
            simmer_agent_handle_call(agent, first);
        }
        simmer_agent_reply(agent, SIMMER_AGENT_DONE, agent->last_result, sizeof agent->last_result);
    } else {
        simmer_agent_reply(agent, SIMMER_AGENT_REJECTED, NULL, 0);
    }
}

/* Serves requests until `read_byte` returns a negative value, then returns SIMMER_OK and retains no state.
 * Requests overwrite the arena and the model's `detections`, and access no other memory. Returns
 * SIMMER_ERROR_NULL immediately if a required pointer is NULL. */
static inline simmer_status simmer_agent_serve(const simmer_link *link, const simmer_agent_model *model,
                                               void *arena, size_t size)
{
    simmer_agent agent;
    int received;

    if (!link || !link->read_byte || !link->write_byte || !model || !arena) {
        return SIMMER_ERROR_NULL;
    }
    memset(&agent, 0, sizeof agent);
    agent.link = link;
    agent.model = model;
    agent.arena = (uint8_t *)arena;
    agent.size = size;
    simmer_agent_reply(&agent, SIMMER_AGENT_STARTED, NULL, 0);
    while ((received = simmer_link_receive(link, agent.request, (int)sizeof agent.request)) !=
           SIMMER_LINK_CLOSED) {
        if (received < SIMMER_AGENT_HEADER_BYTES) {
            simmer_agent_reply(&agent, SIMMER_AGENT_CORRUPT, NULL, 0);
        } else {
            simmer_agent_handle_request(&agent, (size_t)received - SIMMER_AGENT_HEADER_BYTES);
        }
    }
    return SIMMER_OK;
}

#endif
