/*
 * This header declares what TCP's files share: the state of one stack's TCP, and their functions.
 *
 * A segment passes through one file for each step of RFC 9293, section 3.10.7. input.c finds its
 * connection. listen.c, intercept.c, handshake.c and time_wait.c handle the states that are not
 * synchronized. validate.c checks the sequence number, RST and SYN, ack.c processes the
 * acknowledgement (see recovery.h), and receive_data.c the data and FIN.
 *
 * No step sends data or frees a connection; it calls tcp_schedule(). At the end of the poll,
 * tcp_flush() has output.c send what is pending, or frees a connection that is closed and has no
 * owner. So a batch of ACKs yields one large frame, and a connection never vanishes in mid-step.
 */
#ifndef TCP_INTERNAL_H
#define TCP_INTERNAL_H

#include "tcp/connection.h"

#define PORT_COUNTERS 256

struct time_wait_table {
    struct table table;
    struct list oldest_first;
    struct slab records;
    struct timer timer;
};

struct used_ports {
    size_t hits;
    uint8_t bits[(UINT16_MAX + 1) / 8];
};

struct tcp {
    struct runtime *runtime;
    struct pool *pool;
    struct completion_queue *cq;
    struct net *net;
    struct table connections;
    struct connection *last_found; /* a cache of the latest lookup */
    struct bind_table bind_table;
    struct used_ports *used_ports;  /* or NULL */
    struct connection *interceptor; /* the listener for every address and port, or NULL */
    size_t held_syn_count;
    struct list due;
    struct owner_list owned;
    struct owner_list orphans;
    size_t half_open_count;
    struct time_wait_table time_waits;
    struct slab connection_slab;
    struct slab scoreboards;
    struct slab bursts;
    struct reassembly_pool reassembly;
    uint64_t poll_time;               /* how long the stack's polls take, smoothed */
    struct rare_counters lost_counts; /* of connections that had no memory for their own */
    bool stopped;
    uint16_t port_counters[PORT_COUNTERS];
};

/* Mixed into the hash, so that each use of the stack's one secret gets independent values. */
enum hash_purpose {
    HASH_TABLE,
    HASH_SEQUENCE,
    HASH_TIMESTAMP,
    HASH_PORT,
    HASH_COOKIE,
};

static inline uint64_t tcp_now(const struct connection *connection)
{
    return connection->tcp->runtime->now;
}

static inline uint32_t tcp_second(const struct connection *connection)
{
    return (uint32_t)(tcp_now(connection) / SECOND);
}

static inline uint32_t timestamp_at(uint64_t now, uint32_t offset)
{
    return (uint32_t)(now / MILLISECOND) + offset;
}

static inline uint32_t tcp_timestamp(const struct connection *connection)
{
    return timestamp_at(tcp_now(connection), connection->timestamp_offset);
}

static inline void tcp_count(const struct tcp *tcp, enum event event)
{
    tcp->runtime->counters.events[event]++;
}

static inline void tcp_count_drop(const struct tcp *tcp, enum drop_reason reason)
{
    tcp->runtime->counters.dropped[reason]++;
}

static inline void tcp_mark_port_used(const struct tcp *tcp, uint16_t port)
{
    if (tcp->used_ports)
        tcp->used_ports->bits[port / 8] |= (uint8_t)(1U << port % 8);
}

static inline size_t tcp_tuned_buffer_max(const struct tcp *tcp)
{
    return MIN(BUFFER_TUNED_MAX, tcp->runtime->memory.limit / 8);
}

/* The last eighth of the stack's memory is not spent on data that nobody is reading. */
static inline bool tcp_memory_is_short(const struct tcp *tcp)
{
    const struct memory *memory = &tcp->runtime->memory;
    return memory_in_use(memory) >= memory->limit - memory->limit / 8;
}

/* The largest size of the headers in front of a frame's payload. */
static inline size_t tcp_frame_headers(const struct net_path *path)
{
    return ETHERNET_HEADER_SIZE + ip_header_size(&path->remote) + TCP_HEADER_SIZE +
           TCP_TIMESTAMPS_SIZE;
}

/* Has the next tcp_flush() look at the connection. */
static inline void tcp_schedule(struct connection *connection)
{
    if (!list_is_linked(&connection->due))
        list_append(&connection->tcp->due, &connection->due);
}

static inline void tcp_schedule_ack(struct connection *connection)
{
    connection->receive.ack_pending = true;
    tcp_schedule(connection);
}

/* All deadlines share one timer. It may fire early, which saves moving it for every segment. */
static inline void tcp_set_deadline(struct connection *connection, enum deadline which,
                                    uint64_t when)
{
    struct timer *timer = &connection->timer;
    connection->deadlines[which] = when;
    if (when != NEVER && (!timer_is_armed(timer) || when < timer->deadline))
        timer_arm(&connection->tcp->runtime->timers, timer, when);
}

/* For when memory has run out. */
static inline void tcp_retry_output_later(struct connection *connection)
{
    tcp_set_deadline(connection, DEADLINE_OUTPUT, tcp_now(connection) + RETRY_DELAY);
}

/* connection.c */
struct connection *connection_find(struct tcp *tcp, const struct tuple *tuple);
uint64_t tuple_hash(const struct tcp *tcp, const struct tuple *tuple, uint64_t purpose);

/* The new connection has no owner, so give it one or close it. NULL without memory. */
struct connection *connection_new(struct tcp *tcp, const struct tcp_sockopts *options);
void connection_free(struct connection *connection);
void connection_set_owner(struct connection *connection, enum owner owner,
                          struct connection *parent);

/* Ends the connection and tells the application; `error` is 0 for an orderly end. */
void connection_close(struct connection *connection, int error);

/* Like connection_close(), but first sends a reset if the peer needs one. */
void connection_abort(struct connection *connection, int error);

void connection_free_scoreboard(struct connection *connection);
void connection_free_reassembly(struct connection *connection);

/* Changes the congestion control algorithm, in any state. */
int connection_use_algorithm(struct connection *connection, unsigned which);

/* sockopt.c */
void tcp_options_changed(struct connection *connection);

/* extension.c. Returns NULL without memory. */
struct extension *tcp_extend(struct connection *connection);

/* details.c */
struct rare_counters *tcp_rare_counters(struct connection *connection); /* never NULL */
void tcp_change_limit(struct connection *connection, enum send_limit limit);

/* urgent.c. The last is for data that is about to be delivered, while there is a mark. */
void tcp_add_urgent_pointer(const struct connection *connection, struct tcp_header *header);
void tcp_process_urgent_pointer(struct connection *connection, const struct segment *segment);
void tcp_find_urgent_byte(struct connection *connection, const struct chain *data);

/* input.c */
void tcp_input(void *context, const struct ip_info *ip_info, struct packet *packet);
void tcp_input_without_socket(struct tcp *tcp, const struct segment *segment);
void tcp_icmp_error(void *context, const struct net_error *error);

/* listen.c */
int tcp_start_listening(struct connection *connection, unsigned backlog);
struct connection *tcp_create_child(struct connection *parent, const struct net_path *path,
                                    const struct tcp_header *syn, uint32_t sequence);
void tcp_listener_input(struct connection *parent, const struct segment *segment,
                        const uint32_t *min_sequence);
void tcp_half_open_input(struct connection *child, struct segment *segment);
bool tcp_listener_admits(const struct connection *parent); /* or it counts a drop */
void tcp_listener_close(struct connection *parent);

/* intercept.c */
void tcp_hold_syn(struct connection *parent, const struct segment *segment,
                  const struct net_path *path, uint32_t sequence);
void tcp_syn_held_input(struct connection *connection, const struct segment *segment);

/* handshake.c */
uint32_t tcp_initial_sequence(const struct tcp *tcp, const struct tuple *tuple);
uint32_t tcp_timestamp_offset(const struct tcp *tcp, const struct tuple *tuple);
void tcp_begin_handshake(struct connection *connection, enum tcp_state state, uint32_t sequence);
void tcp_process_syn(struct connection *connection, const struct tcp_header *syn);
void tcp_syn_sent_input(struct connection *connection, struct segment *segment);
bool tcp_complete_handshake(struct connection *connection, const struct segment *segment);

/* time_wait.c */
int tcp_time_wait_init(struct tcp *tcp);
void tcp_time_wait_destroy(struct tcp *tcp);
void tcp_time_wait_mark_ports(const struct tcp *tcp);

/* Drops the records of a peer that is gone, so that its successor can use the same ports. */
void tcp_time_wait_purge(struct tcp *tcp, const struct net_peer *peer);
void tcp_close_after_fins(struct connection *connection); /* once both FINs are acknowledged */

/* Whether the tuple is free for a new connection. Raises `sequence` past an old one's. */
bool tcp_time_wait_allows_reuse(struct tcp *tcp, const struct tuple *tuple, uint32_t *sequence);

enum time_wait_verdict {
    TIME_WAIT_NONE,
    TIME_WAIT_HANDLED,
    TIME_WAIT_REOPENED, /* the listener may take this SYN; our new numbers start at `sequence` */
};

enum time_wait_verdict tcp_time_wait_input(struct tcp *tcp, const struct segment *segment,
                                           bool has_listener, uint32_t *sequence);

/* Drops the tuple's record, when a SYN-ACK begins its next connection. */
void tcp_end_time_wait(struct tcp *tcp, const struct tuple *tuple);

/* validate.c: processes a segment in any state after SYN-SENT. */
void tcp_connection_input(struct connection *connection, struct segment *segment);

/* ack.c. Returns false if the rest of the segment is to be ignored. */
bool tcp_process_ack(struct connection *connection, const struct segment *segment);

/* rtt.c */
void tcp_update_rtt(struct connection *connection, uint64_t rtt, bool precise);
void tcp_update_rtt_from_timestamp(struct connection *connection, const struct tcp_header *header);
uint64_t tcp_retransmit_timeout(const struct connection *connection); /* without back-off */

/* memory_pressure.c. The first three return SIZE_MAX while there is plenty of memory. */
size_t tcp_receive_buffer_limit(const struct connection *connection);
size_t tcp_send_buffer_limit(const struct connection *connection);
size_t tcp_receive_room(const struct connection *connection); /* may be below the window */
uint16_t tcp_syn_window(const struct connection *connection);
bool tcp_has_memory_for_data(const struct connection *connection);
size_t tcp_memory_for_send(const struct connection *connection);

/* receive_data.c */
uint64_t tcp_ack_delay(const struct connection *connection);
void tcp_process_data(struct connection *connection, struct segment *segment, uint32_t sequence);

/* receive_window.c */
void tcp_window_init(struct connection *connection);
void tcp_window_fit_low_water(struct connection *connection);
uint16_t tcp_select_window(struct connection *connection);
void tcp_autotune_window(struct connection *connection, const struct segment *segment);
void tcp_window_after_read(struct connection *connection);

/* output.c */
void tcp_output(struct connection *connection);
bool tcp_uses_big_frames(const struct connection *connection);
uint32_t tcp_burst_size(const struct connection *connection);

/* send_window.c. The first three concern a connection with nothing in flight. */
bool tcp_awaits_larger_window(const struct connection *connection);
void tcp_silly_window_update(struct connection *connection);
void tcp_override_silly_window(struct connection *connection);
size_t tcp_send_room(const struct connection *connection);
void tcp_notify_send_room(struct connection *connection);
void tcp_notify_peer_window(struct connection *connection);

/* send_burst.c. All return how many sequence numbers they sent, or 0 without memory. */
uint32_t tcp_send_new(struct connection *connection, uint32_t length, bool probes_mtu);
uint32_t tcp_send_new_at_once(struct connection *connection, uint32_t length,
                              time_updater *update_time);
uint32_t tcp_retransmit(struct connection *connection, struct burst *burst, uint32_t length);

/* send_segment.c */
bool tcp_send_data_segment(struct connection *connection, const struct burst *burst,
                           uint32_t length, struct cursor *from);
void tcp_send_syn(struct connection *connection);
void tcp_send_ack(struct connection *connection);
void tcp_send_probe(struct connection *connection);
void tcp_send_challenge_ack(struct connection *connection);
void tcp_resend_syn_ack(struct connection *connection); /* rate-limited like challenge ACKs */
void tcp_send_reset(struct connection *connection);
bool tcp_reply_path(struct tcp *tcp, const struct ip_info *ip_info, struct net_path *path);
void tcp_send_reply(struct tcp *tcp, const struct segment *segment, struct tcp_header *header,
                    unsigned flags);
void tcp_send_reset_reply(struct tcp *tcp, const struct segment *segment);

/* path_mtu.c */
bool tcp_resolve_path(struct connection *connection);
uint16_t tcp_advertised_mss(const struct net_path *path, const struct tcp_sockopts *options);
void tcp_update_segment_size(struct connection *connection);
void tcp_handle_too_big(struct connection *connection, uint32_t mtu);
void tcp_suspect_black_hole(struct connection *connection);
uint32_t tcp_mtu_probe_length(struct connection *connection); /* 0 if none is due */
void tcp_mtu_probe_sent(struct connection *connection, uint32_t length);
void tcp_mtu_probe_ended(struct connection *connection, bool arrived);

/* peer_state.c */
void tcp_peer_changed(void *context, const struct net_peer *peer, enum peer_event event);

/* Sends nothing. Returns false if the connection stays until the application writes or closes. */
bool tcp_close_for_lost_peer(struct connection *connection);

/* timer.c. The first is for a half-open connection that its listener keeps back until then. */
uint64_t tcp_deferred_until(const struct connection *connection);
void tcp_timer_fire(struct timer *timer);
void tcp_restart_retransmit(struct connection *connection);
void tcp_restart_keepalive(struct connection *connection);

#endif
