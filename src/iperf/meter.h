/* Measures a transfer, by intervals and as a whole, with the CPU time and copies that it cost. */
#ifndef IPERF_METER_H
#define IPERF_METER_H

#include "iperf/transfer.h"

#define COUNTERS_MAX 256

struct reading {
    uint64_t time;
    uint64_t user_time;
    uint64_t system_time;
    uint64_t copied;
    struct counts streams[STREAMS_MAX];
};

/* The extremes of a TCP sender's samples. */
struct path_summary {
    uint64_t max_congestion_window;
    uint64_t max_send_window;
    uint64_t max_rtt;
    uint64_t min_rtt;
    uint64_t rtt_sum;
    uint64_t samples;
};

struct interval {
    double start;
    double end;
    bool omitted;
    struct counts streams[STREAMS_MAX];
    struct sheaf_tcp_info paths[STREAMS_MAX];
    struct counts sum;
    struct cpu_share cpu;
    double copies_per_byte;
};

struct meter {
    const struct transfer *transfer;
    struct reading first; /* at the start, or the end of the omitted time */
    struct reading last;
    struct path_summary paths[STREAMS_MAX];
    uint64_t counters[COUNTERS_MAX]; /* the stack's: at `first`; once finished, since then */
};

void meter_start(struct meter *meter, const struct transfer *transfer, uint64_t now);

/* Closes the interval that ends now. */
void meter_sample(struct meter *meter, uint64_t now, struct interval *interval);

/* Leaves all up to the last sample out of the results. */
void meter_omit(struct meter *meter);

/* The results up to the last sample. */
void meter_finish(struct meter *meter, struct results *results);

#endif
