/* This header defines the state of one TCP connection: its transmission control block (TCB). */
#ifndef TCP_CONNECTION_H
#define TCP_CONNECTION_H

#include "api/tcp_proxy.h"
#include "sockbuf/bind_table.h"
#include "sockbuf/receive_queue.h"
#include "sockbuf/send_queue.h"
#include "tcp/congestion.h"
#include "tcp/extension.h"
#include "tcp/reassembly.h"
#include "tcp/scoreboard.h"
#include "tcp/segment.h"
#include "tcp/tcp.h"

#define BUFFER_INITIAL (256 * KIB)
#define BUFFER_TUNED_MAX (32 * MIB) /* or an eighth of the memory limit */
#define SEGMENT_MIN 88
#define BACKLOG_MAX 65535
#define DUPLICATE_THRESHOLD 3
#define DELIVERY_RATE_UNIT 16U /* bytes a second */
#define CONGESTION_RENO (SHEAF_BBR + 1)

#define DELAYED_ACK (40 * MILLISECOND)
#define RTO_MARGIN (200 * MILLISECOND) /* as on Linux; RFC 6298 would wait a second */
#define RTO_MAX (60 * SECOND)
#define CONNECT_TIMEOUT (127 * SECOND)
#define DURATION_MAX (SECOND * 60 * 60 * 24 * 365)
#define RETRY_DELAY (10 * MILLISECOND) /* after memory ran out */

/* The states up to STATE_LISTEN have had no peer. */
enum tcp_state {
    STATE_NEW,
    STATE_BOUND,
    STATE_LISTEN,
    STATE_SYN_HELD, /* intercepted; the application decides whether to answer */
    STATE_SYN_SENT,
    STATE_SYN_RECEIVED,
    STATE_ESTABLISHED,
    STATE_CLOSE_WAIT,
    STATE_FIN_WAIT_1,
    STATE_FIN_WAIT_2,
    STATE_CLOSING,
    STATE_LAST_ACK,
    STATE_TIME_WAIT, /* like CLOSED, since a small record in time_wait.c does the waiting */
    STATE_CLOSED,
};

/* Who owns a connection, which decides the list that `owner_node` is on. */
enum owner {
    OWNER_APPLICATION,
    OWNER_SYN_QUEUE,    /* half-open */
    OWNER_ACCEPT_QUEUE, /* waiting for sheaf_accept() */
    OWNER_ORPHAN_LIST,  /* closed by the application, with data or a FIN to deliver */
    OWNER_NONE,
};

/* Deadlines that pass together are handled in this order. */
enum deadline {
    DEADLINE_RACK_TLP,   /* RACK's reordering timer, or a tail loss probe */
    DEADLINE_RETRANSMIT, /* also repeats a SYN, and is the persist timer */
    DEADLINE_DELAYED_ACK,
    DEADLINE_OUTPUT,    /* pacing, or a retry */
    DEADLINE_KEEPALIVE, /* keepalive, or the end of an orphan's FIN-WAIT-2 */
    DEADLINE_COUNT,
};

struct tcp_sockopts {
    uint64_t keepalive;
    uint64_t keepalive_interval;
    uint64_t user_timeout;
    uint32_t send_buffer;
    uint32_t receive_buffer;
    uint32_t rto_margin; /* the least that the timeout adds to the RTT, in nanoseconds */
    uint32_t rto_max_milliseconds;
    uint16_t max_segment;
    uint8_t keepalive_probes;
    uint8_t congestion; /* enum sheaf_congestion, or CONGESTION_RENO */
    uint16_t defer_accept_seconds;
    uint8_t syn_retries;
    bool no_delay : 1;
    bool ecn : 1;
    bool peer_is_local : 1;
    bool defers_keepalives : 1; /* the application answers them */
    unsigned urgent_mode : 2;
};

struct sender {
    uint32_t unacknowledged;
    uint32_t next;
    uint32_t window;
    uint32_t largest_window;
    uint32_t window_sequence; /* SND.WL1 */
    uint32_t small_end;       /* where the latest short segment ends, for Nagle's algorithm */
    uint32_t tail_probe_end;  /* TLP.end_seq (RFC 8985) */
    uint32_t peak_flight;     /* the most in flight, in this round trip or the last */
    uint32_t round_flight;    /* the most in flight in this round trip */
    uint16_t peer_mss;
    uint8_t scale;
    uint8_t backoff;
    uint8_t retries;   /* timeouts or keep-alive probes in a row */
    uint8_t overrides; /* of silly window avoidance, in a row */
    bool syn_pending : 1;
    bool resent_syn : 1;
    bool shut : 1;       /* a FIN follows the queue */
    bool wrote_last : 1; /* at the shutdown, no data of the peer's had followed ours */
    bool fin_sent : 1;
    bool fin_acknowledged : 1;
    bool wants_room : 1;         /* raise SHEAF_WRITABLE when the send buffer has room */
    bool wants_window : 1;       /* raise it when the peer's window has room */
    bool timed_out_in_pause : 1; /* a deadline has passed while the peer was paused */
    bool link_granted : 1;       /* it has waited for the link, and may send first */
    bool cwnd_limited_now : 1;   /* in this round trip */
    bool cwnd_limited_last_round : 1;
    bool tail_probe_pending : 1;
    bool cwr_pending : 1;
    bool corked : 1;
    bool overridden : 1; /* silly window avoidance has timed out */
    bool rate_is_app_limited : 1;
    unsigned limit : 2; /* enum send_limit */
    uint64_t delivered;
    uint64_t round_ends;        /* the value of `delivered` that marks this round trip's end */
    uint64_t app_limited_until; /* a value of `delivered`; 0 if not limited */
    uint64_t paced_until;
    uint64_t sent_at;       /* when data or the SYN was last sent */
    uint64_t waiting_since; /* for the peer to acknowledge anything new */
};

struct receiver {
    uint32_t next;
    uint32_t window_end;   /* RCV.NXT + RCV.WND: the furthest edge ever advertised */
    uint32_t acknowledged; /* the latest ACK that we sent */
    uint32_t buffer;
    uint32_t needed;    /* how much of the buffer the recent reading rate needs */
    uint32_t timestamp; /* TS.Recent (RFC 7323) */
    uint32_t timestamp_second;
    struct sack_block duplicate; /* a DSACK block to send once, unless it is empty */
    uint32_t autotune_sequence;  /* what the application had read at `autotune_at` */
    uint32_t autotune_echo;
    uint32_t fin_sequence;
    uint64_t autotune_at;
    uint64_t last_ack_at;
    uint64_t last_data_at;
    uint32_t rtt_milliseconds;
    uint32_t challenge_second;
    uint16_t segment_size; /* the largest seen from the peer */
    uint8_t scale;
    uint8_t quick_acks;
    uint8_t challenges;
    bool ack_pending : 1;  /* send an ACK at the next flush */
    bool sack_pending : 1; /* and send it apart from any data */
    bool ping_pong : 1;    /* replies are prompt, so ACKs wait to ride on them */
    bool fin_received : 1;
    bool fin_out_of_order : 1; /* a FIN has arrived at `fin_sequence`, behind a hole */
    bool ece_pending : 1;
    bool paused : 1;          /* `window_end` does not advance */
    bool has_urgent_mark : 1; /* or had one, which reading has passed */
};

/* Each is 0 until it is measured. */
struct rtt_estimate {
    uint64_t smoothed;
    uint64_t variance;
    uint64_t min;
};

/* What is needed to restore the window after a spurious loss. */
struct undo {
    uint32_t prior_cwnd; /* 0 if there is nothing to undo */
    uint32_t prior_ssthresh;
    uint32_t start;
    uint32_t end;
    uint32_t unconfirmed; /* retransmitted bytes that no DSACK has reported */
    uint32_t timestamp;   /* of the first retransmission */
    bool resent;
};

struct reordering {
    uint32_t widened_until;
    uint8_t extra_quarters; /* RACK.reo_wnd_mult - 1, in quarters of the minimum RTT */
    uint8_t recoveries_left;
    bool seen;
};

/* Path MTU discovery without ICMP (RFC 4821). Sizes are of whole IP packets. */
struct mtu_search {
    uint16_t works; /* 0 while no black hole is suspected */
    uint16_t fails; /* 0 if none is known */
    uint16_t probing;
    uint32_t resume_second;
};

/* Fields from the IP header of the peer's SYN. Only an intercepted one keeps its ID. */
struct held_syn {
    uint16_t ip_id;
    struct ip_params params;
};

/* The connections of one owner, oldest first. */
struct owner_list {
    struct list list;
    size_t count;
};

struct listener {
    struct owner_list syn_queue;
    struct owner_list accept_queue;
    uint32_t backlog;
    uint64_t cookies_until;
};

struct segment_counts {
    uint32_t all;
    uint32_t empty;
};

struct connection {
    struct sheaf_socket socket;
    struct tcp *tcp;
    struct extension *extension; /* or NULL */
    uint8_t state;               /* enum tcp_state */
    uint8_t owner;               /* enum owner */
    bool uses_sack : 1;
    bool uses_timestamps : 1;
    bool uses_scaling : 1;
    bool uses_ecn : 1;
    bool was_established : 1;
    bool link_has_big_tcp : 1; /* when the path was last resolved; its link may be gone since */
    bool peer_is_gone : 1;
    int16_t soft_error; /* what to report if the connection times out */
    uint16_t mtu;       /* from which the segment size was derived */
    uint32_t timestamp_offset;
    uint32_t delivery_rate; /* in DELIVERY_RATE_UNIT */
    struct sender send;
    struct receiver receive;
    struct scoreboard *scoreboard;
    struct congestion congestion;
    struct rtt_estimate rtt;
    struct send_queue send_queue;
    struct receive_queue receive_queue;
    struct reassembly *reassembly; /* while there is a hole */
    struct list_node due;
    struct link_waiter waiter;
    struct timer timer;
    uint64_t deadlines[DEADLINE_COUNT];
    struct undo undo;
    struct reordering reordering;
    struct mtu_search mtu_search;
    struct tcp_sockopts options;
    struct list_node owner_node;
    struct connection *parent; /* while a listener owns it */
    struct listener *listener; /* in STATE_LISTEN */
    uint64_t bytes_acknowledged;
    uint64_t bytes_received;
    struct segment_counts segments_in;
    struct segment_counts segments_out;
    uint64_t busy_time;             /* with a scoreboard, less the start of the current one */
    struct rare_counters *counters; /* or NULL */
    uint32_t retransmits;
    uint32_t timeouts;
    uint32_t undos;
    struct held_syn held_syn;
};

static inline struct connection *connection_of(const struct sheaf_socket *socket)
{
    return CONTAINER_OF(socket, struct connection, socket);
}

/* A field of struct rare_options. */
#define RARE_OPTION(connection, field) \
    ((connection)->extension ? (connection)->extension->options.field : 0)

/* Whether an urgent byte of ours is not acknowledged yet. */
static inline bool tcp_is_urgent(const struct connection *connection)
{
    return connection->extension &&
           connection->extension->urgent_end > connection->bytes_acknowledged;
}

/* Counts a frame as the segments of `size` bytes that it stands for. */
static inline void count_segments(struct segment_counts *counts, uint32_t length, uint32_t size)
{
    counts->all++;
    if (length > size)
        counts->all += (length - 1) / size;
    else if (!length)
        counts->empty++;
}

static inline struct tuple connection_tuple(const struct connection *connection)
{
    const struct sheaf_socket *socket = &connection->socket;
    return (struct tuple){&socket->path.local, &socket->path.remote, socket->local_port,
                          socket->remote_port, socket->path.scope};
}

static inline bool has_had_peer(const struct connection *connection)
{
    return connection->state > STATE_LISTEN;
}

static inline bool is_synchronized(const struct connection *connection)
{
    return connection->state >= STATE_ESTABLISHED && connection->state <= STATE_LAST_ACK;
}

static inline bool is_handshaking(const struct connection *connection)
{
    return connection->state == STATE_SYN_SENT || connection->state == STATE_SYN_RECEIVED;
}

static inline bool is_closed(const struct connection *connection)
{
    return connection->state >= STATE_TIME_WAIT;
}

/* Whether data or a FIN waits to be sent for the first time. */
static inline bool tcp_has_unsent(const struct connection *connection)
{
    return send_queue_unsent(&connection->send_queue) ||
           (connection->send.shut && !connection->send.fin_sent);
}

/* Whether that is so, or the application keeps data until the peer's window opens. */
static inline bool tcp_waits_to_send(const struct connection *connection)
{
    return tcp_has_unsent(connection) || connection->send.wants_window;
}

/* The bytes that are estimated to be in the network: RFC 6675's pipe. */
static inline uint32_t tcp_in_flight(const struct connection *connection)
{
    const struct scoreboard *scoreboard = connection->scoreboard;
    if (!scoreboard)
        return 0;
    const uint64_t left =
        (uint64_t)scoreboard->duplicate_acks * connection->congestion.segment_size;
    return scoreboard->bytes[BURST_IN_FLIGHT] -
           (uint32_t)MIN(left, scoreboard->bytes[BURST_IN_FLIGHT]);
}

static inline size_t tcp_sacked_bytes(const struct connection *connection)
{
    return connection->scoreboard ? connection->scoreboard->bytes[BURST_SACKED] : 0;
}

/* RCV.WND: what is left of the window that we have advertised. */
static inline uint32_t tcp_receive_window(const struct connection *connection)
{
    return connection->receive.window_end - connection->receive.next;
}

static inline bool tcp_has_dsack(const struct connection *connection)
{
    return connection->receive.duplicate.start != connection->receive.duplicate.end;
}

/* How much the peer's window takes beyond what is outstanding. */
static inline uint32_t tcp_usable_window(const struct connection *connection)
{
    const struct sender *send = &connection->send;
    const uint32_t outstanding = send->next - send->unacknowledged;
    return send->window - MIN(outstanding, send->window);
}

#endif
