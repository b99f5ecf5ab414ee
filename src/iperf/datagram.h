/* Writes and reads the header of iperf3's datagrams, and computes loss, reordering and jitter. */
#ifndef IPERF_DATAGRAM_H
#define IPERF_DATAGRAM_H

#include "iperf/results.h"

/* A client opens a stream with one, and the server answers with the other. */
#define UDP_CONNECT_REQUEST "9876"
#define UDP_CONNECT_REPLY "6789"
#define UDP_CONNECT_SIZE 4

struct arrivals {
    struct counts counts;
    double transit; /* of the last datagram, by two clocks that need not agree */
};

size_t datagram_header_size(bool wide);

/* Sequence numbers start at 1. */
void datagram_stamp(uint8_t *datagram, bool wide, uint64_t sequence, uint64_t now);

/* Counts a datagram that holds at least a header. Returns its sequence number. */
uint64_t datagram_count(struct arrivals *arrivals, const uint8_t *datagram, size_t length,
                        bool wide, uint64_t now);

#endif
