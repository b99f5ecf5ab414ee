/*
 * The state that TCP's files share.
 *
 * A segment passes through one file for each step of RFC 9293, section 3.10.7: input.c finds its
 * connection; listen.c, intercept.c, handshake.c and time_wait.c take the states that are not
 * synchronized; screen.c checks the sequence number, RST and SYN; ack.c the acknowledgement, with
 * sack.c, rack.c, recovery.c and rtt.c; and receive.c the text and FIN.
 *
 * No step sends data or frees a connection. They schedule it, and tcp_flush() then has output.c
 * send what is due, or frees it if it is closed and nobody holds it. So a batch of acknowledgements
 * yields one large frame, and no step has to fear that its connection is gone.
 */
#ifndef TCP_CONNECTION_H
#define TCP_CONNECTION_H

#include "api/tcp_proxy.h"
#include "sockbuf/bind_table.h"
#include "sockbuf/receive_queue.h"
#include "sockbuf/send_queue.h"
#include "tcp/congestion.h"
#include "tcp/reassembly.h"
#include "tcp/scoreboard.h"
#include "tcp/sequence.h"
#include "tcp/tcp.h"

#define BUFFER_MIN (2 * KIB)
#define BUFFER_MAX (1024 * MIB - 64 * KIB) /* what a scaled window can say */
#define BUFFER_INITIAL (256 * KIB)
#define BUFFER_TUNED_MAX (32 * MIB) /* or an eighth of the memory limit */
#define SEGMENT_MIN 88
#define BACKLOG_MAX 65535
#define PORT_COUNTERS 256
#define DUPLICATE_THRESHOLD 3

#define DELAYED_ACK (40 * MILLISECOND)
#define CONNECT_TIMEOUT (127 * SECOND)
#define RETRY_DELAY (10 * MILLISECOND) /* after memory ran out */

/* The states up to STATE_BOUND have had no peer. */
enum tcp_state {
    STATE_NEW,
    STATE_BOUND,
    STATE_LISTEN,
    STATE_SYN_HELD, /* until the application says whether to answer it */
    STATE_SYN_SENT,
    STATE_SYN_RECEIVED,
    STATE_ESTABLISHED,
    STATE_CLOSE_WAIT,
    STATE_FIN_WAIT_1,
    STATE_FIN_WAIT_2,
    STATE_CLOSING,
    STATE_LAST_ACK,
    STATE_TIME_WAIT, /* like closed: a small record in time_wait.c does the waiting */
    STATE_CLOSED,
};

/* Who keeps a connection, and so which list it is on. */
enum owner {
    OWNER_APPLICATION,
    OWNER_SYN_QUEUE,    /* by its listener */
    OWNER_ACCEPT_QUEUE, /* likewise */
    OWNER_ORPHAN_LIST,  /* closed by the application, with data or a FIN to deliver */
    OWNER_NONE,
};

/* Those that pass together are served in this order. */
enum deadline {
    DEADLINE_RACK_TLP,   /* a tail probe, or the end of the wait for reordered data */
    DEADLINE_RETRANSMIT, /* with no flight: a SYN is repeated, or the persist timer */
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
    uint16_t max_segment;
    uint8_t keepalive_probes;
    uint8_t congestion; /* enum sheaf_congestion */
    bool no_delay;
    bool ecn;
    bool peer_is_local;
    bool defers_keepalives; /* the application answers them */
};

struct sender {
    uint32_t unacknowledged;
    uint32_t next;
    uint32_t window;
    uint32_t largest_window;
    uint32_t window_sequence; /* of the segment that last set the window */
    uint32_t small_end;       /* of the latest short segment, for Nagle's rule */
    uint32_t tail_probe_end;  /* `next` when a tail probe resent data */
    uint32_t peak_flight;     /* in this round trip or the last */
    uint32_t round_flight;    /* in this one */
    uint16_t peer_mss;
    uint8_t scale;
    uint8_t backoff;
    uint8_t retries;   /* time-outs or keepalive probes in a row */
    uint8_t overrides; /* of a silly window, in a row */
    bool syn_pending : 1;
    bool resent_syn : 1;
    bool shut : 1;       /* a FIN follows the queue */
    bool wrote_last : 1; /* when it was shut, no data of the peer's had followed ours */
    bool fin_sent : 1;
    bool fin_acknowledged : 1;
    bool wants_room : 1;         /* the application is owed SHEAF_WRITABLE */
    bool wants_window : 1;       /* likewise, once the peer's window has room */
    bool timed_out_in_pause : 1; /* a deadline has passed while the peer was paused */
    bool link_granted : 1;       /* at the link, ahead of those who wait */
    bool cwnd_limited_now : 1;   /* in this round trip */
    bool cwnd_limited_last_round : 1;
    bool tail_probe_pending : 1;
    bool cwr_pending : 1;
    bool corked : 1;
    bool overridden : 1; /* the wait for a larger window is over */
    uint64_t delivered;
    uint64_t round_ends;        /* once what left after this much was delivered is acknowledged */
    uint64_t app_limited_until; /* in `delivered`; 0 if not */
    uint64_t paced_until;
    uint64_t sent_at;       /* data, the latest time; or the SYN */
    uint64_t waiting_since; /* for the peer to acknowledge anything new */
};

struct receiver {
    uint32_t next;
    uint32_t window_end;   /* of the window, the furthest ever offered */
    uint32_t acknowledged; /* the latest ACK that we sent */
    uint32_t buffer;
    uint32_t needed;    /* of that, at the pace at which the application has read lately */
    uint32_t timestamp; /* the peer's, to echo */
    uint32_t timestamp_second;
    struct sack_block duplicate; /* to report once, if not empty */
    uint32_t autotune_sequence;  /* what the application had read at `autotune_at` */
    uint32_t autotune_echo;
    uint64_t autotune_at;
    uint64_t last_ack_at;
    uint64_t last_data_at;
    uint32_t rtt_milliseconds;
    uint32_t challenge_second;
    uint16_t segment_size; /* the peer's, as seen */
    uint8_t scale;
    uint8_t quick_acks;
    uint8_t challenges;
    bool ack_pending : 1;  /* at the next flush */
    bool sack_pending : 1; /* likewise, and data cannot carry it */
    bool ping_pong : 1;    /* replies are prompt, so acknowledgements wait for them */
    bool fin_received : 1;
    bool fin_out_of_order : 1; /* out of order, at `fin_sequence` */
    bool ece_pending : 1;
    bool paused : 1; /* the window's edge stays where it is */
    uint32_t fin_sequence;
};

/* 0 until measured. */
struct rtt_estimate {
    uint64_t smoothed;
    uint64_t variance;
    uint64_t least;
};

/* What it takes to take a needless reduction back. */
struct undo {
    uint32_t window; /* 0 if there is none */
    uint32_t ssthresh;
    uint32_t start;
    uint32_t end;
    uint32_t unconfirmed; /* bytes resent and not reported as duplicates */
    uint32_t timestamp;   /* of the first retransmission */
    bool resent;
};

struct reordering {
    uint32_t widened_until;
    uint8_t extra_quarters; /* of the least round trip */
    uint8_t recoveries_left;
    bool seen;
};

/* Finding the path's MTU without ICMP (RFC 4821). Sizes are whole IP packets. */
struct mtu_search {
    uint16_t works; /* 0 while no black hole is suspected */
    uint16_t fails; /* 0 if none is known */
    uint16_t probing;
    uint32_t resume_second;
};

/* From the IP header of a SYN that is held. */
struct held_syn {
    uint16_t ip_id;
    uint8_t hop_limit;
    uint8_t traffic_class;
};

struct listener {
    struct list syn_queue;
    struct list accept_queue;
    uint32_t half_open_count;
    uint32_t accept_count;
    uint32_t backlog;
    uint64_t cookies_until;
};

struct connection {
    struct sheaf_socket socket;
    struct tcp *tcp;
    uint8_t state; /* enum tcp_state */
    uint8_t owner; /* enum holder */
    bool uses_sack : 1;
    bool uses_timestamps : 1;
    bool uses_scaling : 1;
    bool uses_ecn : 1;
    bool was_established : 1;
    bool peer_is_gone : 1;
    int16_t soft_error; /* what to report if the connection times out */
    uint16_t mtu;       /* from which the segment size was derived */
    uint32_t timestamp_offset;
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
    struct connection *parent; /* while a listener holds it */
    struct listener *listener; /* in STATE_LISTEN */
    uint64_t bytes_acknowledged;
    uint64_t bytes_received;
    uint32_t retransmits;
    uint32_t timeouts;
    uint32_t undos;
    struct held_syn held_syn;
};

struct time_wait_table {
    struct table table;
    struct list oldest_first;
    struct slab records;
    struct timer timer;
};

struct tcp {
    struct runtime *runtime;
    struct pool *pool;
    struct completion_queue *completion_queue;
    struct net *net;
    struct table connections;
    struct connection *last_found; /* segments come in runs, so this mostly spares the hash */
    struct bind_table bind_table;
    struct connection *interceptor; /* the listener for every address and port, or NULL */
    size_t held_syn_count;
    struct list due;
    struct list owned;
    struct list orphans; /* oldest first */
    size_t orphan_count;
    size_t half_open_count;
    struct time_wait_table time_wait_table;
    struct slab connection_slab;
    struct slab scoreboards;
    struct slab bursts;
    struct reassembly_pool reassembly;
    uint64_t poll_time; /* how long the stack's polls take, smoothed */
    bool stopped;
    uint16_t port_counters[PORT_COUNTERS];
};

/* Both ends of a connection. */
struct tuple {
    const struct ip_address *local;
    const struct ip_address *remote;
    uint16_t local_port;
    uint16_t remote_port;
    uint16_t scope;
};

/* A segment that passed its checksum. */
struct segment {
    const struct ip_info *ip_info;
    struct tcp_header header;
    struct chain *data;
    uint32_t length;    /* of the data, as it arrived */
    uint32_t wire_size; /* of the segments that it stands for */
};

/* Keeps apart the uses of the stack's one secret. */
enum hash_purpose {
    HASH_TABLE,
    HASH_SEQUENCE,
    HASH_TIMESTAMP,
    HASH_PORT,
    HASH_COOKIE,
};

static inline struct connection *connection_of(const struct sheaf_socket *socket)
{
    return CONTAINER_OF(socket, struct connection, socket);
}

static inline struct tuple connection_tuple(const struct connection *connection)
{
    const struct sheaf_socket *socket = &connection->socket;
    return (struct tuple){&socket->path.local, &socket->path.remote, socket->local_port,
                          socket->remote_port, socket->path.scope};
}

static inline struct tuple segment_tuple(const struct segment *segment)
{
    const struct ip_info *ip_info = segment->ip_info;
    return (struct tuple){&ip_info->destination, &ip_info->source, segment->header.destination_port,
                          segment->header.source_port, ip_info->scope};
}

/* A scope of 0 is one that was never needed. */
static inline bool tuple_equal(const struct tuple *a, const struct tuple *b)
{
    return a->local_port == b->local_port && a->remote_port == b->remote_port &&
           ip_equal(a->remote, b->remote) && ip_equal(a->local, b->local) &&
           (a->scope == b->scope || !a->scope || !b->scope);
}

static inline bool segment_has(const struct segment *segment, unsigned flags)
{
    return (segment->header.flags & flags) != 0;
}

static inline uint32_t segment_end(const struct segment *segment)
{
    return segment->header.sequence + segment->length + segment_has(segment, TCP_SYN) +
           segment_has(segment, TCP_FIN);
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

static inline size_t tcp_tuned_buffer_max(const struct tcp *tcp)
{
    return MIN(BUFFER_TUNED_MAX, tcp->runtime->memory.limit / 8);
}

/* The last eighth of the stack's memory is not for data that nobody is reading. */
static inline bool tcp_memory_is_short(const struct tcp *tcp)
{
    const struct memory *memory = &tcp->runtime->memory;
    return memory_in_use(memory) >= memory->limit - memory->limit / 8;
}

/* The most that precedes the payload of a frame with data. */
static inline size_t tcp_frame_headers(const struct net_path *path)
{
    return ETHERNET_HEADER_SIZE + ip_header_size(&path->remote) + TCP_HEADER_SIZE +
           TCP_TIMESTAMPS_SIZE;
}

/* Has the next flush look at the connection. */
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

/* Whether data or a FIN waits to be sent for the first time. */
static inline bool tcp_has_unsent(const struct connection *connection)
{
    return send_queue_unsent(&connection->send_queue) ||
           (connection->send.shut && !connection->send.fin_sent);
}

/* The same, or data that the application keeps until the peer's window opens. */
static inline bool tcp_waits_to_send(const struct connection *connection)
{
    return tcp_has_unsent(connection) || connection->send.wants_window;
}

/* The bytes that are taken to be in the network: RFC 6675's pipe. */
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

/* The connection is held by nobody, so it must be given a holder or be finished. NULL if short. */
struct connection *connection_new(struct tcp *tcp, const struct tcp_sockopts *options);
void connection_free(struct connection *connection);
void connection_set_owner(struct connection *connection, enum owner owner,
                          struct connection *parent);

/* Enters a connection in the table, once its addresses are set. */
void connection_register(struct connection *connection, enum tcp_state state);
struct connection *connection_find(struct tcp *tcp, const struct tuple *tuple);

/* Ends the connection and tells the application; `error` is 0 for an orderly end. */
void connection_close(struct connection *connection, int error);

/* The same, after sending a reset if the peer needs one. */
void connection_abort(struct connection *connection, int error);

void connection_free_scoreboard(struct connection *connection);
void connection_free_reassembly(struct connection *connection);

/* Changes the congestion control, at any time. */
int connection_use_algorithm(struct connection *connection, enum sheaf_congestion which);

uint64_t tuple_hash(const struct tcp *tcp, const struct tuple *tuple, uint64_t purpose);

#endif
