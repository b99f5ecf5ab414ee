/* This is a fast seeded generator (SplitMix64), for numbers that must replay and are not secret. */
#ifndef BASE_PRNG_H
#define BASE_PRNG_H

#include <stdint.h>

struct prng {
    uint64_t state; /* any seed will do */
};

static inline uint64_t prng_next(struct prng *prng)
{
    prng->state += UINT64_C(0x9e3779b97f4a7c15);
    uint64_t mixed = prng->state;
    mixed = (mixed ^ mixed >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    mixed = (mixed ^ mixed >> 27) * UINT64_C(0x94d049bb133111eb);
    return mixed ^ mixed >> 31;
}

/* From 0 to `bound` - 1. */
static inline uint64_t prng_below(struct prng *prng, uint64_t bound)
{
    /* The bias is bound / 2^64, far below what any use here can show. */
    return bound ? prng_next(prng) % bound : 0;
}

#endif
