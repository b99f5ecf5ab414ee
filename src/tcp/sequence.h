/* These functions compare sequence numbers and timestamps, which wrap around. */
#ifndef TCP_SEQUENCE_H
#define TCP_SEQUENCE_H

#include <stdbool.h>
#include <stdint.h>

static inline bool before(uint32_t a, uint32_t b)
{
    return (a - b) >> 31 != 0;
}

static inline bool after(uint32_t a, uint32_t b)
{
    return before(b, a);
}

/* From `low` to `high`, both included. */
static inline bool within(uint32_t a, uint32_t low, uint32_t high)
{
    return a - low <= high - low;
}

#endif
