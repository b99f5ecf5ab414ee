/*
 * Which stream the next frame probably belongs to, and whether to act on that. The guess is scored
 * on every frame, acted on or not, so streams that interleave pay nothing for it.
 */
#ifndef LINK_FLOW_PREDICTOR_H
#define LINK_FLOW_PREDICTOR_H

#include "link/tcp_flow.h"

/* So that a few stray bytes, such as the options of a SYN, do not stop it. */
#define PREDICTOR_TOLERANCE 1024

/* A zeroed one has no guess. */
struct predictor {
    struct tcp_flow_key key;
    size_t header_size; /* 0 until a stream was seen */
    size_t weight;      /* its latest payload, halved by each frame of another stream */
    size_t shortfall;   /* by how much its recent frames were shorter than the longest can be */
    ptrdiff_t score;    /* bytes of copying that acting has saved lately, or would have */
};

static inline bool predictor_is_reliable(const struct predictor *predictor)
{
    return predictor->header_size && predictor->score >= -PREDICTOR_TOLERANCE;
}

static inline bool predictor_matches(const struct predictor *predictor,
                                     const struct tcp_flow_segment *segment)
{
    return segment->header_size == predictor->header_size &&
           tcp_flow_key_equal(&segment->key, &predictor->key);
}

/* How much payload to make room for. More than that still arrives, but the rest costs a copy. */
static inline size_t predictor_payload_max(const struct predictor *predictor)
{
    return MIN(2 * (CLUSTER_MAX - predictor->shortfall) + CLUSTER_MIN, CLUSTER_MAX);
}

/* Scores a frame of `length` bytes. */
void predictor_score(struct predictor *predictor, size_t length, bool was_right);
void predictor_learn(struct predictor *predictor, const struct tcp_flow_segment *segment);

#endif
