/* The result of every Simmer call that can fail. */
#ifndef SIMMER_STATUS_H
#define SIMMER_STATUS_H

/* This is an int, so that the interface does not depend on -fshort-enums. */
typedef int simmer_status;

enum {
    SIMMER_OK = 0,
    SIMMER_ERROR_NULL = -1,      /* A pointer is NULL. */
    SIMMER_ERROR_ALIGNMENT = -2, /* The arena is not aligned to 16 bytes. */
    SIMMER_ERROR_SIZE = -3,      /* The arena or a buffer is too small. */
    SIMMER_ERROR_ARGUMENT = -4,  /* An index, format or rectangle is out of range. */
    SIMMER_ERROR_CHECKSUM = -5,  /* The constants in flash have changed. */
    SIMMER_ERROR_ANSWER = -6     /* The known input did not produce the known output. */
};

#endif
