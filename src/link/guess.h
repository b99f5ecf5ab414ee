/*
 * Which stream the next frame probably belongs to, and whether to act on that. The guess is scored
 * on every frame, acted on or not, so streams that interleave pay nothing for it.
 */
#ifndef LINK_GUESS_H
#define LINK_GUESS_H

#include "link/stream.h"

/* So that a few stray bytes, such as the options of a SYN, do not stop it. */
#define GUESS_TOLERANCE 1024

/* A zeroed one has no guess. */
struct guess {
    struct stream_key key;
    size_t header_size; /* 0 until a stream was seen */
    size_t weight;      /* its latest payload, halved by each frame of another stream */
    size_t shortfall;   /* by how much its recent frames were shorter than the longest can be */
    ptrdiff_t score;    /* bytes of copying that acting has saved lately, or would have */
};

static inline bool guess_is_worth_acting_on(const struct guess *guess)
{
    return guess->header_size && guess->score >= -GUESS_TOLERANCE;
}

static inline bool guess_fits(const struct guess *guess, const struct stream_segment *segment)
{
    return segment->header_size == guess->header_size &&
           stream_key_equal(&segment->key, &guess->key);
}

/* How much payload to make room for. More than that still arrives, but the rest costs a copy. */
static inline size_t guess_reach(const struct guess *guess)
{
    return MIN(2 * (CLUSTER_MAX - guess->shortfall) + CLUSTER_MIN, CLUSTER_MAX);
}

/* Scores a frame of `length` bytes. */
void guess_score(struct guess *guess, size_t length, bool was_right);
void guess_learn(struct guess *guess, const struct stream_segment *segment);

#endif
