/*
 * This header is the interface of the congestion control algorithms. Windows are in bytes, and
 * rates in bytes a second.
 */
#ifndef TCP_CONGESTION_H
#define TCP_CONGESTION_H

#include "base/runtime.h"
#include "base/util.h"

#define INITIAL_SEGMENTS 10 /* RFC 6928 */
#define WINDOW_MAX (UINT32_C(1) << 30)

enum ca_state {
    CA_OPEN,
    CA_CWR,      /* reducing the window after an ECN echo */
    CA_RECOVERY, /* fast recovery */
    CA_LOSS,
};

/* What congestion control learns from one ACK. */
struct ack_sample {
    uint64_t rtt;  /* 0 if it measured none */
    uint64_t rate; /* the delivery rate; 0 if it measured none */
    uint64_t smoothed_rtt;
    uint32_t delivered; /* newly acknowledged, cumulatively or selectively */
    uint32_t lost;
    uint32_t in_flight; /* after this ACK */
    enum ca_state ca_state;
    bool starts_round;
    bool app_limited;  /* `rate` may understate the path */
    bool cwnd_limited; /* the window was in use, so it may grow */
};

struct congestion;

struct congestion_algorithm {
    size_t state_size; /* zeroed before `start` */
    /* The algorithm sets the window during recovery too, in place of PRR, and ignores ECN. */
    bool has_own_model;
    /* `rtt` is 0 if none is known. */
    void (*start)(struct congestion *congestion, struct runtime *runtime, uint64_t rtt);
    /* Sets the window and the pacing rate. */
    void (*acknowledged)(struct congestion *congestion, struct runtime *runtime,
                         const struct ack_sample *sample);
    /* Called when a reduction begins. It sets ssthresh. */
    void (*congested)(struct congestion *congestion, enum ca_state ca_state);
    /* The latest reduction was spurious. The window and ssthresh are restored already. */
    void (*undo)(struct congestion *congestion);
    /* Sending starts again, with nothing in flight. */
    void (*resume)(struct congestion *congestion, uint64_t idle, uint64_t retransmit_timeout);
};

struct congestion {
    const struct congestion_algorithm *algorithm;
    void *state;
    uint64_t pacing_rate; /* 0 for none */
    uint32_t cwnd;
    uint32_t ssthresh;
    uint32_t segment_size;
};

extern const struct congestion_algorithm congestion_cubic;
extern const struct congestion_algorithm congestion_bbr;
extern const struct congestion_algorithm congestion_reno;

/* The window halves for each timeout of idle time (RFC 2861). Returns whether it shrank. */
static inline bool congestion_decay(struct congestion *congestion, uint64_t idle,
                                    uint64_t retransmit_timeout)
{
    const uint32_t initial = INITIAL_SEGMENTS * congestion->segment_size;
    if (idle < retransmit_timeout || congestion->cwnd <= initial)
        return false;
    congestion->ssthresh = MAX(congestion->ssthresh, congestion->cwnd / 4 * 3);
    congestion->cwnd = MAX(congestion->cwnd >> MIN(idle / retransmit_timeout, 31), initial);
    return true;
}

/* The most to send at once: a millisecond's worth, and two segments at least. */
static inline uint32_t congestion_burst(const struct congestion *congestion, size_t largest)
{
    const uint64_t paced = congestion->pacing_rate ? congestion->pacing_rate / 1024 : largest;
    return (uint32_t)MAX(MIN(paced, largest), 2 * (uint64_t)congestion->segment_size);
}

#endif
