/*
 * Predicts which TCP flow the next frame belongs to, for direct placement. Every frame scores the
 * prediction, whether or not it was used, so flows that interleave cause no wrong placements.
 */
#ifndef LINK_FLOW_PREDICTOR_H
#define LINK_FLOW_PREDICTOR_H

#include "link/tcp_flow.h"

/* A few mispredicted bytes, such as the options of a SYN, do not stop placement. */
#define PREDICTOR_TOLERANCE 1024

/* A zeroed predictor has no prediction. */
struct predictor {
    struct tcp_flow_key key;
    size_t header_size; /* 0 until a flow was seen */
    size_t weight;      /* its latest payload, halved by each frame of another flow */
    size_t shortfall;   /* how much shorter than CLUSTER_MAX its recent frames were */
    ptrdiff_t score;    /* bytes of copying that placement saved lately, or would have */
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

/* How much payload to place. A longer frame still arrives, but the rest costs a copy. */
static inline size_t predictor_payload_max(const struct predictor *predictor)
{
    return MIN(2 * (CLUSTER_MAX - predictor->shortfall) + CLUSTER_MIN, CLUSTER_MAX);
}

/* Scores a frame of `length` bytes. */
void predictor_score(struct predictor *predictor, size_t length, bool was_right);
void predictor_learn(struct predictor *predictor, const struct tcp_flow_segment *segment);

#endif
