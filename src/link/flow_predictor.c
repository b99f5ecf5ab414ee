#include "link/flow_predictor.h"

#include "wire/tcp.h"

/* A right prediction saves one copy. A wrong one costs two more, and one is added as a margin. */
#define WRONG_COST 3

/* The score is bounded, so that a change in the traffic shows within a few frames. */
#define SCORE_MAX ((ptrdiff_t)(512 * KIB))
#define SCORE_MIN (-SCORE_MAX)

void predictor_score(struct predictor *predictor, size_t length, bool was_right)
{
    if (!predictor->header_size || length <= predictor->header_size)
        return;
    const ptrdiff_t payload = (ptrdiff_t)(length - predictor->header_size);
    predictor->score = was_right ? MIN(predictor->score + payload, SCORE_MAX)
                                 : MAX(predictor->score - WRONG_COST * payload, SCORE_MIN);
}

/* Of a SYN's options only timestamps recur, and the usual others together are no longer. */
static size_t next_header_size(const struct tcp_flow_segment *segment)
{
    const size_t bare = segment->tcp_start + TCP_HEADER_SIZE;
    if (!(segment->flags & TCP_SYN))
        return segment->header_size;
    return segment->header_size > bare + TCP_TIMESTAMPS_SIZE ? bare + TCP_TIMESTAMPS_SIZE : bare;
}

/* Acknowledgements and short messages of other flows do not displace a bulk flow. */
void predictor_learn(struct predictor *predictor, const struct tcp_flow_segment *segment)
{
    if (!tcp_flow_key_equal(&segment->key, &predictor->key)) {
        predictor->weight /= 2;
        if (segment->payload_size < predictor->weight)
            return;
        predictor->key = segment->key;
    } else if (!segment->payload_size && predictor->weight) {
        return;
    }
    if (segment->payload_size) {
        const size_t shortfall = CLUSTER_MAX - MIN(segment->payload_size, CLUSTER_MAX);
        predictor->shortfall =
            MIN(shortfall, predictor->shortfall + (CLUSTER_MAX - predictor->shortfall) / 16);
    }
    predictor->weight = segment->payload_size;
    predictor->header_size = next_header_size(segment);
}
