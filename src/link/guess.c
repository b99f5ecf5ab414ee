/* Follows the streams on a link to guess the next frame's. */
#include "link/guess.h"

#include "wire/tcp.h"

/* A right guess saves a copy. A wrong one costs two more, and gets a margin on top. */
#define WRONG_COST 3

/* How much a long run counts for, so that a change in the traffic tells within a few frames. */
#define SCORE_MAX ((ptrdiff_t)(512 * KIB))
#define SCORE_MIN (-SCORE_MAX)

void guess_score(struct guess *guess, size_t length, bool was_right)
{
    if (!guess->header_size || length <= guess->header_size)
        return;
    const ptrdiff_t stake = (ptrdiff_t)(length - guess->header_size);
    guess->score = was_right ? MIN(guess->score + stake, SCORE_MAX)
                             : MAX(guess->score - WRONG_COST * stake, SCORE_MIN);
}

/* Of a SYN's options only timestamps recur, and the usual others alone take no more room. */
static size_t next_header_size(const struct stream_segment *segment)
{
    const size_t bare = segment->tcp_start + TCP_HEADER_SIZE;
    if (!(segment->flags & TCP_SYN))
        return segment->header_size;
    return segment->header_size > bare + TCP_TIMESTAMPS_SIZE ? bare + TCP_TIMESTAMPS_SIZE : bare;
}

/* Acknowledgements and short messages of other streams do not displace a bulk stream. */
void guess_learn(struct guess *guess, const struct stream_segment *segment)
{
    if (!stream_key_equal(&segment->key, &guess->key)) {
        guess->weight /= 2;
        if (segment->payload_size < guess->weight)
            return;
        guess->key = segment->key;
    } else if (!segment->payload_size && guess->weight) {
        return;
    }
    if (segment->payload_size) {
        const size_t shortfall = CLUSTER_MAX - MIN(segment->payload_size, CLUSTER_MAX);
        guess->shortfall = MIN(shortfall, guess->shortfall + (CLUSTER_MAX - guess->shortfall) / 16);
    }
    guess->weight = segment->payload_size;
    guess->header_size = next_header_size(segment);
}
