/* Implements Reno's congestion control (RFC 5681), which every Linux has. */
#include "tcp/congestion.h"

struct reno {
    uint32_t acknowledged; /* since the window last grew */
};

/* It is not paced, as on Linux. */
static void start(struct congestion *congestion, struct runtime *runtime, uint64_t rtt)
{
    (void)runtime;
    (void)rtt;
    congestion->pacing_rate = 0;
}

static void acknowledged(struct congestion *congestion, struct runtime *runtime,
                         const struct ack_sample *sample)
{
    struct reno *reno = congestion->state;
    (void)runtime;
    if (sample->ca_state == CA_CWR || sample->ca_state == CA_RECOVERY || !sample->cwnd_limited)
        return;
    const uint32_t slow_start =
        MIN(sample->delivered, congestion->ssthresh - MIN(congestion->cwnd, congestion->ssthresh));
    congestion->cwnd += slow_start;
    reno->acknowledged += sample->delivered - slow_start;
    if (reno->acknowledged < congestion->cwnd)
        return;
    reno->acknowledged %= congestion->cwnd;
    congestion->cwnd = MIN(congestion->cwnd + congestion->segment_size, WINDOW_MAX);
}

static void undo(struct congestion *congestion)
{
    *(struct reno *)congestion->state = (struct reno){0};
}

static void congested(struct congestion *congestion, enum ca_state ca_state)
{
    (void)ca_state;
    undo(congestion);
    congestion->ssthresh = MAX(congestion->cwnd / 2, 2 * congestion->segment_size);
}

static void resume(struct congestion *congestion, uint64_t idle, uint64_t retransmit_timeout)
{
    congestion_decay(congestion, idle, retransmit_timeout);
}

const struct congestion_algorithm congestion_reno = {
    .state_size = sizeof(struct reno),
    .start = start,
    .acknowledged = acknowledged,
    .congested = congested,
    .undo = undo,
    .resume = resume,
};
