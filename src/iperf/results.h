/* Holds what one end measured, and converts that to and from iperf3's JSON. */
#ifndef IPERF_RESULTS_H
#define IPERF_RESULTS_H

#include "iperf/settings.h"

/* A stream's counts. They are signed because a late datagram takes back a loss. */
struct counts {
    int64_t bytes;
    int64_t retransmits;
    int64_t packets; /* sent; at the receiver, the highest sequence number */
    int64_t lost;
    int64_t out_of_order;
    double jitter; /* seconds */
};

/* Percent of one core. */
struct cpu_share {
    double user;
    double system;
};

struct results {
    size_t count;
    struct counts streams[STREAMS_MAX]; /* without what was omitted */
    struct counts omitted[STREAMS_MAX];
    double seconds;
    struct cpu_share cpu;
    bool has_retransmits;
    char congestion[16];    /* empty if unknown */
    double copies_per_byte; /* negative if unknown */
    int64_t verified_bytes;
};

/* The jitter of a difference is the later one's, and that of a sum is the mean. */
struct counts counts_subtract(const struct counts *later, const struct counts *earlier);
struct counts counts_sum(const struct counts *counts, size_t count);

double counts_bits_per_second(const struct counts *counts, double seconds);
double counts_lost_percent(const struct counts *counts);

/* NULL if memory ran out. */
json_t *results_encode(const struct results *results, bool sender);

/* Reads the peer's results. Our `own` fill in what an older iperf3 leaves out. */
bool results_decode(const json_t *json, const struct results *own, struct results *results,
                    struct sheaf_error *error);

#endif
