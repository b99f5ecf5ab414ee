/* The steps of TCP's processing, by the file that holds them. */
#ifndef TCP_INTERNAL_H
#define TCP_INTERNAL_H

#include "tcp/connection.h"

/* What one acknowledgement has turned out to say so far. */
struct ack_info {
    const struct segment *segment;
    uint32_t advanced; /* cumulatively */
    uint32_t delivered;
    uint32_t lost;
    bool covers_resent;
    bool has_newest;
    struct sent newest; /* the latest transmission that it covers */
    bool newest_is_original;
};

/* input.c */
void tcp_input(void *context, const struct ip_info *ip_info, struct packet *packet);

/* listen.c */
int tcp_start_listening(struct connection *connection, unsigned backlog);
struct connection *tcp_create_child(struct connection *parent, const struct net_path *path,
                                    const struct tcp_header *syn, uint32_t sequence);
void tcp_listener_input(struct connection *parent, const struct segment *segment,
                        const uint32_t *least_sequence);
void tcp_half_open_input(struct connection *child, struct segment *segment);
bool tcp_listener_has_room(const struct connection *parent);
void tcp_listener_close(struct connection *parent);

/* intercept.c */
void tcp_hold_syn(struct connection *parent, const struct segment *segment,
                  const struct net_path *path, uint32_t sequence);

/* False if the segment has ended the attempt, and starts another. */
bool tcp_syn_held_input(struct connection *connection, const struct segment *segment);

/* cookie.c: a SYN's options, folded into the sequence number of our answer. */
enum cookie_verdict {
    COOKIE_NONE,
    COOKIE_EARLY, /* a later segment of the first window, which has overtaken the first */
    COOKIE_GOOD,
};

uint32_t tcp_cookie_make(const struct tcp *tcp, const struct segment *syn);
enum cookie_verdict tcp_cookie_check(const struct tcp *tcp, const struct segment *ack,
                                     struct tcp_header *syn);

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

/* Of a peer that is gone, whose successor would be turned away at the same ports. */
void tcp_time_wait_purge(struct tcp *tcp, const struct net_peer *peer);
void tcp_close_after_fins(struct connection *connection); /* once both FINs are through */

/* Whether the tuple is free for a new connection. Raises `sequence` past an old one's. */
bool tcp_time_wait_allows_reuse(struct tcp *tcp, const struct tuple *tuple, uint32_t *sequence);

enum time_wait_verdict {
    TIME_WAIT_NONE,
    TIME_WAIT_HANDLED,
    TIME_WAIT_REOPENED, /* the listener may take this SYN; our new numbers start at `sequence` */
};

enum time_wait_verdict tcp_time_wait_input(struct tcp *tcp, const struct segment *segment,
                                           bool has_listener, uint32_t *sequence);

/* A record lasts until a SYN-ACK begins the tuple's next connection. */
void tcp_end_time_wait(struct tcp *tcp, const struct tuple *tuple);

/* screen.c: every state after SYN-SENT. */
void tcp_connection_input(struct connection *connection, struct segment *segment);

/* ack.c. False if the rest of the segment is to be ignored. */
bool tcp_process_ack(struct connection *connection, const struct segment *segment);
void tcp_mark_delivered(struct connection *connection, struct ack_info *report,
                        const struct burst *burst, uint32_t end);

/* sack.c */
void tcp_process_sacks(struct connection *connection, struct ack_info *report);
void tcp_process_dsack(struct connection *connection, const struct tcp_header *header);

/* rack.c. Those that mark losses return how many bytes. */
void tcp_rack_advance(struct connection *connection, const struct ack_info *report,
                      const struct burst *burst, uint32_t end);
void tcp_rack_widen_reorder_window(struct connection *connection);
uint32_t tcp_rack_detect_loss(struct connection *connection);
uint32_t tcp_newreno_detect_loss(struct connection *connection, struct ack_info *report,
                                 bool is_duplicate);
void tcp_schedule_loss_probe(struct connection *connection);

/* recovery.c */
void tcp_try_end_recovery(struct connection *connection, const struct ack_info *report);
void tcp_try_enter_recovery(struct connection *connection, const struct ack_info *report,
                            bool marked);
void tcp_prr_update(struct connection *connection, const struct ack_info *report);
void tcp_enter_loss(struct connection *connection);
void tcp_undo_on_retransmit(struct connection *connection, uint32_t length);
void tcp_undo_on_dsack(struct connection *connection, struct sack_block block);

/* rtt.c */
void tcp_update_rtt(struct connection *connection, uint64_t rtt, bool precise);
void tcp_update_rtt_from_timestamp(struct connection *connection, const struct tcp_header *header);
uint64_t tcp_retransmit_timeout(const struct connection *connection); /* without back-off */

/* pressure.c. The sizes are SIZE_MAX while there is plenty of memory. */
size_t tcp_receive_buffer_limit(const struct connection *connection); /* for the buffer */
size_t tcp_send_buffer_limit(const struct connection *connection);
size_t tcp_receive_room(const struct connection *connection); /* whatever the window promised */
uint16_t tcp_syn_window(const struct connection *connection);

/* receive.c */
bool tcp_has_memory_for_data(const struct connection *connection);
void tcp_process_data(struct connection *connection, struct segment *segment, uint32_t sequence);

/* window.c */
void tcp_window_init(struct connection *connection);
uint16_t tcp_select_window(struct connection *connection);
void tcp_autotune_window(struct connection *connection, const struct segment *segment);
void tcp_window_after_read(struct connection *connection);
size_t tcp_send_room(const struct connection *connection);
void tcp_notify_send_room(struct connection *connection);
void tcp_notify_peer_window(struct connection *connection);

/* output.c */
void tcp_output(struct connection *connection);
uint32_t tcp_burst_size(const struct connection *connection);
void tcp_send_loss_probe(struct connection *connection);

/* silly_window.c: for a connection with nothing in flight. */
bool tcp_awaits_larger_window(const struct connection *connection);
void tcp_silly_window_update(struct connection *connection);
void tcp_override_silly_window(struct connection *connection);

/* transmit.c: these return how many numbers left, 0 if memory ran out. */
uint32_t tcp_send_new(struct connection *connection, uint32_t length, bool probes_mtu);
uint32_t tcp_retransmit(struct connection *connection, struct burst *burst, uint32_t length);

/* emit.c */
bool tcp_send_data_segment(struct connection *connection, const struct burst *burst,
                           uint32_t length, struct cursor *from);
void tcp_send_syn(struct connection *connection);
void tcp_send_ack(struct connection *connection);
void tcp_send_probe(struct connection *connection);
void tcp_send_challenge_ack(struct connection *connection);
void tcp_resend_syn_ack(struct connection *connection); /* within the limit on challenges */
void tcp_send_reset(struct connection *connection);
void tcp_send_reply(struct tcp *tcp, const struct segment *segment, struct tcp_header *header,
                    unsigned flags);
void tcp_send_reset_reply(struct tcp *tcp, const struct segment *segment);

/* path.c */
bool tcp_reply_path(struct tcp *tcp, const struct ip_info *ip_info, struct net_path *path);
bool tcp_resolve_path(struct connection *connection);
uint16_t tcp_advertised_mss(const struct net_path *path, const struct tcp_sockopts *options);
void tcp_update_segment_size(struct connection *connection);
void tcp_icmp_error(void *context, const struct net_error *error);
void tcp_suspect_black_hole(struct connection *connection);
uint32_t tcp_mtu_probe_length(struct connection *connection); /* 0 if none is due */
void tcp_mtu_probe_sent(struct connection *connection, uint32_t length);
void tcp_mtu_probe_ended(struct connection *connection, bool arrived);

/* peer.c */
void tcp_peer_changed(void *context, const struct net_peer *peer, enum peer_event event);

/* Sends nothing. False if the connection stays until the application writes or closes. */
bool tcp_close_for_lost_peer(struct connection *connection);

/* timer.c */
void tcp_timer_fire(struct timer *timer);
void tcp_restart_retransmit(struct connection *connection);
void tcp_restart_keepalive(struct connection *connection);

/* The one timer may be armed too early; that spares moving it for every segment. */
static inline void tcp_set_deadline(struct connection *connection, enum deadline which,
                                    uint64_t when)
{
    struct timer *timer = &connection->timer;
    connection->deadlines[which] = when;
    if (when != NEVER && (!timer_is_armed(timer) || when < timer->deadline))
        timer_arm(&connection->tcp->runtime->timers, timer, when);
}

#endif
