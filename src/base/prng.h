/* This is a fast seeded generator (SplitMix64), for numbers that must replay and are not secret. */
#ifndef BASE_PRNG_H
#define BASE_PRNG_H

#include <stdint.h>

struct prng {
    uint64_t state; /* any seed will do */
};

uint64_t prng_next(struct prng *prng);

/* From 0 to `bound` - 1. */
uint64_t prng_below(struct prng *prng, uint64_t bound);

#endif
