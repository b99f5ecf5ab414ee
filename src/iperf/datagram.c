#include "iperf/datagram.h"

#include <endian.h>
#include <math.h>
#include <string.h>

size_t datagram_header_size(bool wide)
{
    return wide ? 16 : 12;
}

void datagram_stamp(uint8_t *datagram, bool wide, uint64_t sequence, uint64_t now)
{
    const uint32_t words[] = {
        htobe32((uint32_t)(now / SECOND)),
        htobe32((uint32_t)(now % SECOND / MICROSECOND)),
        htobe32((uint32_t)(wide ? sequence >> 32 : sequence)),
        htobe32((uint32_t)sequence),
    };
    memcpy(datagram, words, datagram_header_size(wide));
}

/* A 32-bit counter wraps, so it stands for the nearest number to the highest one seen. */
static int64_t widen(uint32_t counter, int64_t highest)
{
    const int64_t nearest = highest + (int32_t)(counter - (uint32_t)highest);
    return nearest < 0 ? counter : nearest;
}

uint64_t datagram_count(struct arrivals *arrivals, const uint8_t *datagram, size_t length,
                        bool wide, uint64_t now)
{
    struct counts *counts = &arrivals->counts;
    uint32_t words[4] = {0};
    memcpy(words, datagram, datagram_header_size(wide));
    const uint64_t claimed = wide ? (uint64_t)be32toh(words[2]) << 32 | be32toh(words[3])
                                  : (uint64_t)widen(be32toh(words[2]), counts->packets);
    const int64_t sequence = (int64_t)MIN(claimed, COUNT_MAX);
    if (sequence > counts->packets) {
        counts->lost += sequence - counts->packets - 1;
        counts->packets = sequence;
    } else {
        counts->out_of_order++;
        if (counts->lost > 0)
            counts->lost--;
    }

    /* RFC 3550, section 6.4.1. */
    const double sent = be32toh(words[0]) + be32toh(words[1]) / 1e6;
    const double transit = (double)now / (double)SECOND - sent;
    if (counts->bytes > 0)
        counts->jitter += (fabs(transit - arrivals->transit) - counts->jitter) / 16;
    arrivals->transit = transit;
    counts->bytes += (int64_t)length;
    return (uint64_t)sequence;
}
