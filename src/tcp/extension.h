/*
 * This header defines the state that few connections need, which is allocated at its first use: the
 * options of api/socket_options.h, urgent data, and counters of unusual events.
 */
#ifndef TCP_EXTENSION_H
#define TCP_EXTENSION_H

#include "api/socket_options.h"

/* Each is 0 for the default. */
struct rare_options {
    uint64_t max_pacing_rate;
    uint64_t fin_timeout;
    uint64_t delayed_ack_max;
    uint32_t receive_low_water;
    uint32_t unsent_low_water;
    uint32_t window_clamp;
    uint8_t min_hop_limit[2]; /* of IPv4 and IPv6 */
    bool linear_timeouts;
};

struct extension {
    struct rare_options options;
    /* Offsets in the streams. */
    uint64_t urgent_end;  /* just past our latest urgent byte */
    uint64_t urgent_mark; /* of the peer's, while `receive.has_urgent_mark` is set */
    uint8_t urgent_byte;
    bool urgent_arrived;
    bool urgent_taken;
    int16_t unreported_error;
};

/* What holds a sender back, other than the network. */
enum send_limit {
    LIMIT_NONE,
    LIMIT_BUFFER,
    LIMIT_WINDOW,
    LIMIT_CLOSED_WINDOW, /* with nothing in flight */
};

struct rare_counters {
    uint64_t limited_time[LIMIT_CLOSED_WINDOW]; /* from LIMIT_BUFFER on, less the current start */
    uint64_t bytes_retransmitted;
    uint32_t segments_out_of_order;
    uint32_t segments_marked;
    uint32_t dsacks;
    uint32_t reorderings;
};

#endif
