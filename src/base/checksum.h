/*
 * This module computes the Internet checksum (RFC 1071), in plain C, AVX2 or NEON. It sums 16-bit
 * words as they lie in memory, so a folded sum is stored with memcpy() and never byte-swapped.
 */
#ifndef BASE_CHECKSUM_H
#define BASE_CHECKSUM_H

#include <stddef.h>
#include <stdint.h>

/* Returns the folded sum, not inverted. `data` may have any alignment. */
typedef uint16_t checksum_function(const void *data, size_t length);

uint16_t checksum_scalar(const void *data, size_t length);

/* The fastest one that this processor runs. */
checksum_function *checksum_select(void);

/* Folds any number of sums that were added together. */
static inline uint16_t checksum_fold(uint64_t sum)
{
    /* A number plus itself rotated by half has the sum of its halves, with the carry, on top. */
    const uint32_t half = (uint32_t)((sum + (sum << 32 | sum >> 32)) >> 32);
    return (uint16_t)((half + (half << 16 | half >> 16)) >> 16);
}

#endif
