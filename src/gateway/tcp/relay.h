/*
 * A relay joins one TCP connection of a guest to one socket on the host.
 *
 * open.c creates a relay, in either direction. An event on either side only sets a flag and defers
 * the relay's work. In that work, to_host.c and to_guest.c move what they can, and close.c then
 * decides whether the relay is finished. So a batch of frames costs one system call, and no handler
 * frees an open relay. gateway/tcp_flow_control.h explains how much a relay takes from either side.
 *
 * The host's socket is set to reset on close until the guest has ended its stream. So whatever cuts
 * a stream short, even a crash of the gateway, never looks like its end.
 */
#ifndef GATEWAY_TCP_RELAY_H
#define GATEWAY_TCP_RELAY_H

#include "api/tcp_proxy.h"
#include "gateway/host_socket.h"
#include "gateway/policy/policy.h"

#define RELAYS_MAX 60000             /* of one guest */
#define MESSAGE_LENGTH_MAX (4 * KIB) /* anything longer counts as part of a stream */
#define REPLY_LENGTH_MAX (128 * KIB)

/* ---- buffer_pool.c ---- */

enum buffer_size {
    BUFFER_SMALL,
    BUFFER_MEDIUM,
    BUFFER_LARGE,
    BUFFER_SIZE_COUNT,
};

struct buffer {
    struct list_node node;
    struct block *block;
    uint8_t *bytes;
    size_t capacity;
    void *holder;
};

struct size_class {
    struct list idle;    /* the most recently used first */
    struct list waiters; /* deferred work */
    size_t block_count;
};

struct buffers {
    struct guest *guest;
    struct size_class classes[BUFFER_SIZE_COUNT];
    struct list blocks;
    struct deferred_work serve_waiters;
    struct timer trim;
    bool serving;
};

void buffers_init(struct buffers *buffers, struct guest *guest);

/* Call it after the stack is freed, which frees the buffers' bytes. */
void buffers_destroy(struct buffers *buffers);

/* NULL if there is none, or if others wait for one. */
struct buffer *buffers_take(struct buffers *buffers, enum buffer_size size);
void buffers_put(struct buffers *buffers, struct buffer *buffer);

/* Queues the work, to run when a buffer of this size is free. */
void buffers_await(struct buffers *buffers, enum buffer_size size, struct deferred_work *work);

/* ---- receive_window.c ---- */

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

/* ---- handshake.c ---- */

struct relay;
struct relays;

/* Of a guest's latest outbound connection. Zero it and set the timer's function. */
struct handshake {
    struct relay *relay; /* NULL once it has sent a request */
    uint64_t began_at;
    bool delays_ack;
    struct timer timer;
    struct sheaf_endpoint server; /* to which that request went, if it came at once; else zeros */
};

/* Call these before and after connect(). The second is true if the connection is open already. */
void handshake_begin(struct relay *relay);
bool handshake_is_answered(struct relay *relay);

/* The host's socket has taken bytes. */
void handshake_note_request(struct relay *relay);

/* Stops waiting for a request. */
void handshake_finish(struct relays *relays);
void handshake_timed_out(struct timer *timer);

/* ---- Relays ---- */

struct relays {
    struct guest *guest;
    struct gateway *gateway;
    struct sheaf_socket *listener;
    struct list all;
    size_t count;
    struct buffers buffers;
    size_t bytes_held; /* the sum over all relays */
    size_t bytes_held_for_readers;
    struct list read_queue; /* the work of relays that wait for room in the guest's share */
    struct deferred_work serve_read_queue;
    struct timer read_queue_timer;
    uint64_t read_queue_paused_until; /* until then no relay is queued */
    bool is_serving_read_queue;
    uint64_t bytes_flushed; /* into the host's kernel, since the caches were trimmed */
    struct windows windows;
    struct list batch; /* relays whose bytes wait for the end of the round */
    size_t batch_length;
    struct handshake handshake;
    struct sheaf_address latest_target;
    bool is_latest_target_local;
    uint64_t probing_since;
    struct timer probing_timer;
};

enum relay_phase {
    RELAY_CONNECTING_TO_HOST,
    RELAY_CONNECTING_TO_GUEST,
    RELAY_OPEN,
    RELAY_CLOSED, /* it waits for its buffers to come back */
};

struct relay {
    struct list_node node;
    struct relays *relays;
    struct sheaf_socket *socket;
    struct poller_watch watch;
    int fd;
    uint8_t phase; /* enum relay_phase */
    bool host_readable : 1;
    bool host_writable : 1;
    bool host_hung_up : 1;     /* and SO_ERROR has not been read yet */
    bool host_reads_short : 1; /* a FIN, an error or an urgent byte may cut a read short */
    bool host_drained : 1;     /* all that it sent was read, up to its end or its error */
    bool host_was_emptied : 1; /* by the latest read */
    bool guest_readable : 1;
    bool guest_ended : 1;         /* its whole stream, and the end, were passed on */
    bool streaming : 1;           /* the latest read from the host was long */
    bool has_reader : 1;          /* the guest has taken so much that a program must be reading */
    bool guest_missed_bytes : 1;  /* the guest did not take all that the host sent */
    bool queues_icmp_errors : 1;  /* the host's socket queues ICMP errors while it connects */
    bool has_unsent_limit : 1;    /* TCP_NOTSENT_LOWAT is set; a short exchange never needs it */
    bool window_paused : 1;       /* reading does not open the guest's window */
    bool window_released : 1;     /* that window no longer follows the host's socket */
    bool was_refused : 1;         /* by the guest, in one of its two families */
    bool sets_receive_buffer : 1; /* of the host's socket, in place of the kernel */
    bool has_low_water : 1;       /* SO_RCVLOWAT is raised, so only much data wakes the relay */
    bool passed_to_host_last : 1;
    int host_error; /* the first error of each side, negated */
    int guest_error;
    size_t bytes_held;        /* the capacity of its buffers */
    uint32_t backlog;         /* bytes from the guest that wait; they count in `for_hosts` */
    uint32_t backlog_refused; /* how many of them the host's kernel refused last time */
    uint64_t probed_at;       /* when a keep-alive was passed on; 0 once it is answered */
    struct timer probe_timer;
    struct timer stall_timer;
    uint32_t path_rtt;     /* in microseconds; 0 until the host's socket first seems stalled */
    uint32_t raised_size;  /* by how much its unsent limit is raised; counts in `in_kernel` */
    uint64_t raised_until; /* the value of `flow.bytes_out` at which that ends */
    struct timer raised_timer;
    uint64_t tuned_until; /* the `flow.bytes_in` at which the receive buffer is tuned next */
    uint64_t read_at;     /* the latest read from the host that was not empty */
    uint64_t small_until; /* before this time its receive buffer stays small */
    uint32_t host_drops;
    uint64_t low_water_reset_at; /* a value of `flow.bytes_in` */
    struct timer low_water_timer;
    struct list_node batch_node;
    struct deferred_work work;
    struct deferred_work queued_work;
    struct window window;
    struct timer timer;
    uint64_t progress; /* any figure that changes while a failed relay delivers */
    uint64_t progress_at;
    uint64_t drain_limit;     /* the `flow.bytes_in` that gateway_mark_received() has marked */
    struct lingering *linger; /* has the host's socket, while the guest's kernel sends the rest */
    struct flow flow;
};

static inline void relay_wake(struct relay *relay)
{
    guest_defer(relay->relays->guest, &relay->work);
}

/*
 * Has the loop busy-poll after a message, since a local program replies faster than a wake-up. That
 * is a short write, or a longer one that follows bytes in the other direction.
 */
static inline void relay_note_passed(struct relay *relay, bool to_host, size_t length,
                                     bool is_streaming)
{
    const bool is_reply = to_host != relay->passed_to_host_last;
    relay->passed_to_host_last = to_host;
    if (is_reply ? length <= REPLY_LENGTH_MAX : length <= MESSAGE_LENGTH_MAX && !is_streaming)
        loop_expect_answer(relay->relays->guest->loop);
}

static inline void relay_note_host_error(struct relay *relay, int error)
{
    if (!relay->host_error)
        relay->host_error = error;
}

/* relay_table.c: creates a socket with the options of every connection to a guest. */
int relays_new_socket(struct relays *relays, struct sheaf_socket **socket);

/* relay.c. A new relay has neither socket yet, and takes over the flow, which has started. */
int relay_new(struct relays *relays, const struct flow *flow, struct relay **relay);
void relay_take_guest(struct relay *relay, struct sheaf_socket *socket);
int relay_watch_host(struct relay *relay);

/* Closes the sockets that it still has and logs the flow. An error resets the guest's. */
void relay_close(struct relay *relay, int error);
void relay_free_if_unused(struct relay *relay);

/* open.c */
void relays_take_connections(struct sheaf_socket *listener, unsigned events, void *context);
void relay_host_connected(struct relay *relay);

/* For a relay that is connecting, after a refusal or on its timer. Each may close the relay. */
void relay_guest_refused(struct relay *relay);
void relay_check_family(struct relay *relay);

/* to_host.c */
void relay_guest_has_data(struct relay *relay);
void relay_to_host(struct relay *relay);
size_t relay_bytes_for_host(const struct relay *relay);
void relay_stalled(struct timer *timer);
void relay_check_raised_limit(struct timer *timer);

/* From now on the guest's window is an ordinary one of this size, and the caller empties it. */
void relay_release_window(struct relay *relay, size_t size);

/* socket_buffers.c */
bool relay_enlarge_send_buffer(const struct relay *relay, size_t length);

/* Call it after each read that was not empty. */
void relay_tune_receive_buffer(struct relay *relay, bool is_long);

/* Call the first when a read has emptied the host's socket. */
void relay_raise_low_water(struct relay *relay);
void relay_reset_low_water(struct relay *relay);
void relay_low_water_timed_out(struct timer *timer);

/* to_guest.c */
void relay_to_guest(struct relay *relay);
void relays_serve_read_queue(struct deferred_work *work);
void relays_stop_waiting(struct timer *timer);

/* close.c. It may close the relay. */
void relay_check_end(struct relay *relay);

/*
 * Closes it now, with a reset for the guest. What was acknowledged to the guest still reaches the
 * host's peer, and then the end of the stream if that had come, or else a reset.
 */
void relay_abandon(struct relay *relay, int error);

/* From now on an open relay takes all that the guest sends, whatever its peer takes. */
void relay_drain(struct relay *relay);

#endif
