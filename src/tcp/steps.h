/* The steps of TCP's processing, by the file that holds them. */
#ifndef TCP_STEPS_H
#define TCP_STEPS_H

#include "tcp/connection.h"

/* What one acknowledgement has turned out to say so far. */
struct ack_report {
    const struct segment *segment;
    uint32_t advanced; /* cumulatively */
    uint32_t delivered;
    uint32_t lost;
    bool covers_resent;
    bool has_newest;
    struct departure newest; /* the latest transmission that it covers */
    bool newest_is_original;
};

/* input.c */
void tcp_input(void *context, const struct ip_info *ip_info, struct packet *packet);

/* listen.c */
int tcp_start_listening(struct connection *connection, unsigned backlog);
struct connection *tcp_spawn(struct connection *parent, const struct net_path *path,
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
void tcp_take_syn(struct connection *connection, const struct tcp_header *syn);
void tcp_syn_sent_input(struct connection *connection, struct segment *segment);
bool tcp_complete_handshake(struct connection *connection, const struct segment *segment);

/* time_wait.c */
int tcp_time_waits_init(struct tcp *tcp);
void tcp_time_waits_destroy(struct tcp *tcp);

/* Of a peer that is gone, whose successor would be turned away at the same ports. */
void tcp_time_waits_forget(struct tcp *tcp, const struct net_peer *peer);
void tcp_finish_in_order(struct connection *connection); /* once both FINs are through */

/* Whether the tuple is free for a new connection. Raises `sequence` past an old one's. */
bool tcp_time_wait_yields(struct tcp *tcp, const struct tuple *tuple, uint32_t *sequence);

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
bool tcp_take_ack(struct connection *connection, const struct segment *segment);
void tcp_note_delivery(struct connection *connection, struct ack_report *report,
                       const struct burst *burst, uint32_t end);

/* sack.c */
void tcp_take_sacks(struct connection *connection, struct ack_report *report);
void tcp_take_duplicate_sack(struct connection *connection, const struct tcp_header *header);

/* rack.c. Those that mark losses return how many bytes. */
void tcp_rack_note(struct connection *connection, const struct ack_report *report,
                   const struct burst *burst, uint32_t end);
void tcp_rack_widen(struct connection *connection);
uint32_t tcp_rack_detect(struct connection *connection);
uint32_t tcp_reno_detect(struct connection *connection, struct ack_report *report,
                         bool is_duplicate);
void tcp_plan_tail_probe(struct connection *connection);

/* recovery.c */
void tcp_review_recovery(struct connection *connection, const struct ack_report *report);
void tcp_react(struct connection *connection, const struct ack_report *report, bool marked);
void tcp_reduce_proportionally(struct connection *connection, const struct ack_report *report);
void tcp_react_to_timeout(struct connection *connection);
void tcp_note_retransmission(struct connection *connection, uint32_t length);
void tcp_note_duplicate_report(struct connection *connection, struct sack_block block);

/* rtt.c */
void tcp_measure_rtt(struct connection *connection, uint64_t rtt, bool precise);
void tcp_measure_echo(struct connection *connection, const struct tcp_header *header);
uint64_t tcp_retransmit_timeout(const struct connection *connection); /* without back-off */

/* pressure.c. The sizes are SIZE_MAX while there is plenty of memory. */
size_t tcp_receive_allowance(const struct connection *connection); /* for the buffer */
size_t tcp_send_allowance(const struct connection *connection);
size_t tcp_receive_room(const struct connection *connection); /* whatever the window promised */
uint16_t tcp_syn_window(const struct connection *connection);

/* receive.c */
bool tcp_can_afford_data(const struct connection *connection);
void tcp_take_text(struct connection *connection, struct segment *segment, uint32_t sequence);

/* window.c */
void tcp_window_init(struct connection *connection);
uint16_t tcp_window_offer(struct connection *connection);
void tcp_window_tune(struct connection *connection, const struct segment *segment);
void tcp_window_after_read(struct connection *connection);
size_t tcp_send_room(const struct connection *connection);
void tcp_offer_send_room(struct connection *connection);
void tcp_offer_peer_window(struct connection *connection);

/* output.c */
void tcp_output(struct connection *connection);
uint32_t tcp_burst_goal(const struct connection *connection);
void tcp_probe_tail(struct connection *connection);

/* silly_window.c: for a connection with nothing in flight. */
bool tcp_awaits_larger_window(const struct connection *connection);
void tcp_note_new_window(struct connection *connection);
void tcp_override_silly_window(struct connection *connection);

/* transmit.c: these return how many numbers left, 0 if memory ran out. */
uint32_t tcp_send_new(struct connection *connection, uint32_t length, bool probes_mtu);
uint32_t tcp_resend(struct connection *connection, struct burst *burst, uint32_t length);

/* emit.c */
bool tcp_emit_data(struct connection *connection, const struct burst *burst, uint32_t length,
                   struct cursor *from);
void tcp_emit_syn(struct connection *connection);
void tcp_emit_ack(struct connection *connection);
void tcp_emit_probe(struct connection *connection);
void tcp_challenge(struct connection *connection);
void tcp_repeat_syn_ack(struct connection *connection); /* within the limit on challenges */
void tcp_emit_reset(struct connection *connection);
void tcp_emit_reply(struct tcp *tcp, const struct segment *segment, struct tcp_header *header,
                    unsigned flags);
void tcp_refuse(struct tcp *tcp, const struct segment *segment);

/* path.c */
bool tcp_route_back(struct tcp *tcp, const struct ip_info *ip_info, struct net_path *path);
bool tcp_resolve_path(struct connection *connection);
uint16_t tcp_offered_mss(const struct net_path *path, const struct tcp_options *options);
void tcp_update_segment_size(struct connection *connection);
void tcp_take_error(void *context, const struct net_error *error);
void tcp_suspect_black_hole(struct connection *connection);
uint32_t tcp_mtu_probe_length(struct connection *connection); /* 0 if none is due */
void tcp_mtu_probe_sent(struct connection *connection, uint32_t length);
void tcp_mtu_probe_ended(struct connection *connection, bool arrived);

/* peer.c */
void tcp_peer_changed(void *context, const struct net_peer *peer, enum peer_event event);

/* Sends nothing. False if the connection stays until the application writes or closes. */
bool tcp_end_without_peer(struct connection *connection);

/* timer.c */
void tcp_timer_fire(struct timer *timer);
void tcp_restart_retransmit(struct connection *connection);
void tcp_plan_idle(struct connection *connection);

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
