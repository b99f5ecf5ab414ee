/*
 * Sizes the receive windows of one guest's connections, each by what its host socket takes.
 *
 * A TAP device drops what does not fit its queue, and a guest without TSO sends a frame for each
 * segment. So the connections that are sending share half of the queue, counted in segments. The
 * rest is for acknowledgements, datagrams, and the small window that every other connection has.
 * Slow senders grow only into half of what is shared, and fast senders always have a quarter of it.
 */
#ifndef GATEWAY_TCP_RECEIVE_WINDOW_H
#define GATEWAY_TCP_RECEIVE_WINDOW_H

#include "gateway/guest.h"

#define FAR_RTT (2 * MILLISECOND) /* from this RTT on, a link counts as a long path */

/* Zero it and set `socket`. */
struct window {
    struct list_node node; /* among the senders */
    struct sheaf_socket *socket;
    uint64_t used_at;
    uint64_t period_at;
    uint32_t passed_in_period;
    uint32_t passed; /* bytes since the start or the latest stall; it saturates */
    uint32_t size;
    uint32_t near_size_max; /* the limit, unless the link is a long path */
    uint32_t frames;        /* segments that were advertised, and may still come */
    bool is_fast;
    bool is_bulk; /* it has passed on more than a stalled receiver's kernel would take */
};

struct windows {
    struct list senders; /* the longest idle first */
    size_t fast_count;   /* of the senders */
    size_t frames_advertised;
    size_t frames_max;
    size_t least_size;
    uint64_t link_rtt; /* the least that any connection has seen */
};

void windows_init(struct windows *windows, const struct sheaf_link *link);

/* Call it before the connection's SYN or SYN-ACK leaves. */
void window_open(struct windows *windows, struct window *window, size_t near_size_max);

/* Resizes the window, after `passed` bytes were forwarded while `held` bytes still wait. */
void window_use(struct windows *windows, struct window *window, size_t passed, size_t held,
                uint64_t now);

/* The host's socket has stalled, so the window starts small again. */
void window_restart(struct windows *windows, struct window *window);

/* Removes the window from the senders. */
void window_close(struct windows *windows, struct window *window);

#endif
