/* This header defines the small macros, units and bit operations that every layer uses. */
#ifndef BASE_UTIL_H
#define BASE_UTIL_H

#include <stddef.h>
#include <stdint.h>

#define CONTAINER_OF(pointer, type, member) \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))
#define ARRAY_LENGTH(array) (sizeof(array) / sizeof((array)[0]))

/* Both evaluate an argument twice. */
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

/* The value of a macro as a string literal. */
#define TEXT_OF(macro) TEXT_AS_WRITTEN(macro)
#define TEXT_AS_WRITTEN(words) #words

#define CACHE_LINE ((size_t)64)

#ifdef __GNUC__
#define PREFETCH(address) __builtin_prefetch(address)
#define ALWAYS_INLINE inline __attribute__((always_inline))
#else
#define PREFETCH(address) ((void)(address))
#define ALWAYS_INLINE inline
#endif

/* Takes a line from another core's cache. On x86 the builtin would only share it. */
#if defined(__GNUC__) && defined(__x86_64__)
#define PREFETCH_TO_WRITE(address) __asm__("prefetchw (%0)" : : "r"(address))
#elif defined(__GNUC__)
#define PREFETCH_TO_WRITE(address) __builtin_prefetch(address, 1)
#else
#define PREFETCH_TO_WRITE(address) ((void)(address))
#endif

#define KIB ((size_t)1024)
#define MIB (1024 * KIB)

/* Times are nanoseconds. */
#define MICROSECOND UINT64_C(1000)
#define MILLISECOND UINT64_C(1000000)
#define SECOND UINT64_C(1000000000)
#define NEVER UINT64_MAX

/* Of these three, only count_bits() accepts 0. */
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
