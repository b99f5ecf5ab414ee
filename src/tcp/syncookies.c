/*
 * Makes and checks SYN cookies (RFC 4987). The low byte keeps the SYN's options: three bits for the
 * MSS, four for the window scale, and one for SACK. The rest is a keyed hash of those, the tuple
 * and the time, plus the peer's sequence number. So an ACK shows how far past its SYN it lies.
 */
#include "tcp/internal.h"

#define EPOCH (64 * SECOND)
#define SIZE_MASK 0x07U
#define SCALE_SHIFT 3
#define SCALE_MASK 0x0fU
#define NO_SCALE SCALE_MASK
#define SACK_BIT 0x80U
#define OPTIONS_BITS 8
#define OPTIONS_MASK 0xffU

static const uint16_t segment_sizes[SIZE_MASK + 1] = {SEGMENT_MIN, 536,  1220, 1360,
                                                      1440,        1460, 8940, 65460};

static uint32_t cookie_hash(const struct tcp *tcp, const struct segment *segment,
                            uint32_t peer_sequence, uint64_t epoch, uint32_t options)
{
    const struct tuple tuple = segment_tuple(segment);
    const uint64_t words[] = {tuple_hash(tcp, &tuple, HASH_COOKIE), epoch, options};
    const uint64_t hash = hash_words(&tcp->runtime->secret, words, ARRAY_LENGTH(words));
    return ((uint32_t)hash + peer_sequence) << OPTIONS_BITS | options;
}

uint32_t tcp_cookie_make(const struct tcp *tcp, const struct segment *syn)
{
    const struct tcp_header *header = &syn->header;
    const uint16_t mss = header->mss ? header->mss : segment_sizes[1];
    uint32_t options = SIZE_MASK;
    while (options && segment_sizes[options] > mss)
        options--;
    options |= (header->has_window_scale ? header->window_scale : NO_SCALE) << SCALE_SHIFT;
    options |= header->sack_permitted ? SACK_BIT : 0;
    return cookie_hash(tcp, syn, header->sequence, tcp->runtime->now / EPOCH, options);
}

enum cookie_verdict tcp_cookie_check(const struct tcp *tcp, const struct segment *ack,
                                     struct tcp_header *syn)
{
    const uint32_t cookie = ack->header.ack - 1;
    const uint32_t sequence = ack->header.sequence - 1;
    const uint32_t options = cookie & OPTIONS_MASK;
    const uint32_t scale = options >> SCALE_SHIFT & SCALE_MASK;
    const uint64_t epoch = tcp->runtime->now / EPOCH;
    const uint32_t lead = cookie_hash(tcp, ack, sequence, epoch, options) - cookie;
    const uint32_t older_lead = cookie_hash(tcp, ack, sequence, epoch - 1, options) - cookie;
    const uint32_t skipped = MIN(lead, older_lead) >> OPTIONS_BITS;
    if (skipped)
        return skipped <= UINT16_MAX ? COOKIE_EARLY : COOKIE_NONE;
    *syn = ack->header;
    syn->flags = TCP_SYN;
    syn->sequence = sequence;
    syn->mss = segment_sizes[options & SIZE_MASK];
    syn->has_window_scale = scale != NO_SCALE;
    syn->window_scale = syn->has_window_scale ? (uint8_t)scale : 0;
    syn->sack_permitted = (options & SACK_BIT) != 0;
    return COOKIE_GOOD;
}
