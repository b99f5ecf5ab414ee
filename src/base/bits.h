/* These functions find and count the set bits of a word. Only count_bits() accepts 0. */
#ifndef BASE_BITS_H
#define BASE_BITS_H

#include <stdint.h>

static inline unsigned highest_bit(uint64_t word)
{
#ifdef __GNUC__
    return 63U - (unsigned)__builtin_clzll(word);
#else
    unsigned bit = 0;
    while (word >>= 1)
        bit++;
    return bit;
#endif
}

/* Without -mpopcnt, the compiler's builtin is a function call. */
static inline unsigned count_bits(uint32_t word)
{
    word -= word >> 1 & 0x55555555U;
    word = (word & 0x33333333U) + (word >> 2 & 0x33333333U);
    return ((word + (word >> 4)) & 0x0f0f0f0fU) * 0x01010101U >> 24;
}

static inline unsigned lowest_bit(uint64_t word)
{
    return highest_bit(word & (~word + 1));
}

#endif
