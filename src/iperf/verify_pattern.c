/*
 * The bytes of a verified stream. Little-endian word i is (i + 1) * STEP with its high half folded
 * into the low one: no two words of a stream are equal, and each costs an add, a shift and an xor.
 */
#include "iperf/verify_pattern.h"

#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "words are stored as the CPU holds them");

#define STEP UINT64_C(0x9e3779b97f4a7c15)
#define WORD sizeof(uint64_t)
#define LANES 4
#define BLOCK (4 * sizeof(lanes))

/* target_clones needs ifunc, which musl lacks, and which runs before ThreadSanitizer is ready. */
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__SANITIZE_THREAD__)
#define VECTORISED __attribute__((target_clones("avx2", "default")))
#else
#define VECTORISED
#endif

typedef uint64_t lanes __attribute__((vector_size(LANES * WORD)));

static uint64_t seed_at(uint64_t offset)
{
    return (offset / WORD + 1) * STEP;
}

static uint8_t byte_at(uint64_t offset)
{
    const uint64_t seed = seed_at(offset);
    return (uint8_t)((seed ^ (seed >> 32)) >> (offset % WORD * 8));
}

/* Both take a word-aligned offset, and return the bytes of the whole blocks that they passed. */

VECTORISED static size_t fill_blocks(uint8_t *bytes, size_t length, uint64_t offset)
{
    lanes seeds = (lanes){0, STEP, 2 * STEP, 3 * STEP} + seed_at(offset);
    size_t done = 0;
    for (; length - done >= BLOCK; done += BLOCK) {
#pragma GCC unroll 4
        for (size_t at = 0; at < BLOCK; at += sizeof(lanes)) {
            const lanes words = seeds ^ (seeds >> 32);
            memcpy(bytes + done + at, &words, sizeof words);
            seeds += LANES * STEP;
        }
    }
    return done;
}

VECTORISED static size_t check_blocks(const uint8_t *bytes, size_t length, uint64_t offset)
{
    lanes seeds = (lanes){0, STEP, 2 * STEP, 3 * STEP} + seed_at(offset);
    size_t done = 0;
    for (; length - done >= BLOCK; done += BLOCK) {
        lanes wrong = {0};
#pragma GCC unroll 4
        for (size_t at = 0; at < BLOCK; at += sizeof(lanes)) {
            lanes words;
            memcpy(&words, bytes + done + at, sizeof words);
            wrong |= words ^ seeds ^ (seeds >> 32);
            seeds += LANES * STEP;
        }
        if ((wrong[0] | wrong[1] | wrong[2] | wrong[3]) != 0)
            break;
    }
    return done;
}

void pattern_fill(void *buffer, size_t length, uint64_t stream_offset)
{
    uint8_t *bytes = buffer;
    size_t done = 0;
    for (; done < length && (stream_offset + done) % WORD != 0; done++)
        bytes[done] = byte_at(stream_offset + done);
    done += fill_blocks(bytes + done, length - done, stream_offset + done);
    for (; done < length; done++)
        bytes[done] = byte_at(stream_offset + done);
}

size_t pattern_check(const void *buffer, size_t length, uint64_t stream_offset)
{
    const uint8_t *bytes = buffer;
    size_t done = 0;
    for (; done < length && (stream_offset + done) % WORD != 0; done++) {
        if (bytes[done] != byte_at(stream_offset + done))
            return done;
    }
    done += check_blocks(bytes + done, length - done, stream_offset + done);
    while (done < length && bytes[done] == byte_at(stream_offset + done))
        done++;
    return done;
}
