#include "base/checksum.h"

#include <string.h>

/* Adds 32-bit words into 64 bits, which cannot overflow below 16 GiB. */
static uint64_t sum_words(const uint8_t *at, size_t length)
{
    uint64_t low = 0;
    uint64_t high = 0;
    for (; length >= 16; at += 16, length -= 16) {
        uint32_t words[4];
        memcpy(words, at, sizeof words);
        low += (uint64_t)words[0] + words[2];
        high += (uint64_t)words[1] + words[3];
    }
    for (; length >= 2; at += 2, length -= 2) {
        uint16_t word;
        memcpy(&word, at, sizeof word);
        low += word;
    }
    if (length) {
        uint16_t padded = 0;
        memcpy(&padded, at, 1);
        low += padded;
    }
    return low + high;
}

uint16_t checksum_scalar(const void *data, size_t length)
{
    return checksum_fold(sum_words(data, length));
}

#if defined(__x86_64__) && defined(__GNUC__)

#include <immintrin.h>

/*
 * Each lane adds whole 64-bit words, wrapping, and their upper halves apart. The difference gives
 * the lower halves back, which saves masking them in the loop.
 */
__attribute__((target("avx2"))) static uint16_t checksum_avx2(const void *data, size_t length)
{
    const uint8_t *at = data;
    if (length < 64)
        return checksum_scalar(data, length);
    __m256i whole = _mm256_setzero_si256();
    __m256i upper = whole;
    for (; length >= 64; at += 64, length -= 64) {
        const __m256i first = _mm256_loadu_si256((const void *)at);
        const __m256i second = _mm256_loadu_si256((const void *)(at + 32));
        whole = _mm256_add_epi64(whole, _mm256_add_epi64(first, second));
        upper = _mm256_add_epi64(
            upper, _mm256_add_epi64(_mm256_srli_epi64(first, 32), _mm256_srli_epi64(second, 32)));
    }
    const __m256i lower = _mm256_sub_epi64(whole, _mm256_slli_epi64(upper, 32));
    uint64_t lanes[4];
    _mm256_storeu_si256((void *)lanes, _mm256_add_epi64(lower, upper));
    /* The tail may be compiled to SSE, which stalls while the upper halves are in use. */
    _mm256_zeroupper();
    return checksum_fold(lanes[0] + lanes[1] + lanes[2] + lanes[3] + sum_words(at, length));
}

checksum_function *checksum_select(void)
{
    /* A stack may be made in a constructor, before the compiler's own has run. */
    __builtin_cpu_init();
    return __builtin_cpu_supports("avx2") ? checksum_avx2 : checksum_scalar;
}

#elif defined(__aarch64__) && defined(__ARM_NEON) && !defined(__ARM_BIG_ENDIAN)

#include <arm_neon.h>

static uint64x2_t add_block(uint64x2_t sum, const uint8_t *at)
{
    return vpadalq_u32(sum, vreinterpretq_u32_u8(vld1q_u8(at)));
}

static uint16_t checksum_neon(const void *data, size_t length)
{
    const uint8_t *at = data;
    uint64x2_t first = vdupq_n_u64(0);
    uint64x2_t second = first;
    uint64x2_t third = first;
    uint64x2_t fourth = first;
    for (; length >= 64; at += 64, length -= 64) {
        first = add_block(first, at);
        second = add_block(second, at + 16);
        third = add_block(third, at + 32);
        fourth = add_block(fourth, at + 48);
    }
    const uint64x2_t all = vaddq_u64(vaddq_u64(first, second), vaddq_u64(third, fourth));
    return checksum_fold(vaddvq_u64(all) + sum_words(at, length));
}

/* A program built for NEON runs only where there is NEON, so there is nothing to ask. */
checksum_function *checksum_select(void)
{
    return checksum_neon;
}

#else

checksum_function *checksum_select(void)
{
    return checksum_scalar;
}

#endif
