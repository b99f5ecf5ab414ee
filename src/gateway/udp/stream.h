/*
 * Recognises one-way streams of small datagrams.
 *
 * Waking for each datagram of a stream costs more than forwarding it, and forms no GSO batches, so
 * its source is polled at intervals. That must not delay an exchange. A socket therefore has a
 * stream only after a long run of datagrams with none in the other direction, and only while the
 * guest's datagrams in that direction, of all its sockets together, follow each other closely.
 */
#ifndef GATEWAY_UDP_STREAM_H
#define GATEWAY_UDP_STREAM_H

#include <stdbool.h>

#include "base/util.h"

#define STREAM_LENGTH_MAX (2 * KIB)
#define STREAM_GAP (50 * MICROSECOND)
#define STREAM_DATAGRAMS_MIN 32
#define STREAM_POLL_INTERVAL (100 * MICROSECOND)

/* The latest datagrams of a socket that all went the same way. */
struct stream_run {
    bool is_outgoing;
    uint32_t length; /* it stops counting at STREAM_DATAGRAMS_MIN */
};

/* The small datagrams of a guest in one direction. */
struct stream_meter {
    uint64_t total;
    uint64_t at_gap; /* the total at the latest gap */
    uint64_t latest;
};

static inline void stream_run_add(struct stream_run *run, bool is_outgoing, size_t count)
{
    const size_t before = run->is_outgoing == is_outgoing ? run->length : 0;
    *run = (struct stream_run){is_outgoing, (uint32_t)MIN(before + count, STREAM_DATAGRAMS_MIN)};
}

static inline bool stream_meter_has_stream(const struct stream_meter *meter,
                                           const struct stream_run *run)
{
    return run->length == STREAM_DATAGRAMS_MIN &&
           meter->total - meter->at_gap >= STREAM_DATAGRAMS_MIN;
}

/* Adds a socket's datagrams, which its run has counted. Returns whether they are of a stream. */
static inline bool stream_meter_add(struct stream_meter *meter, const struct stream_run *run,
                                    size_t count, uint64_t now)
{
    meter->total += count;
    if (now - meter->latest >= count * STREAM_GAP)
        meter->at_gap = meter->total;
    meter->latest = now;
    return stream_meter_has_stream(meter, run);
}

#endif
