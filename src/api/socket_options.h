/*
 * These calls add the options, error queue, urgent data and statistics of Linux's sockets to those
 * of <sheaf/core.h>. A socket pays for them, in memory and time, only once it uses them.
 */
#ifndef API_SOCKET_OPTIONS_H
#define API_SOCKET_OPTIONS_H

#include "api/sockets.h"

/*
 * Options beyond enum sheaf_option. Times are in nanoseconds, and 0 is always the default. An IPv6
 * option follows its IPv4 twin, and each concerns only the packets of its own family.
 */
enum stack_option {
    /* Both protocols */
    STACK_FRAGMENTATION_IPV4, /* enum fragmentation_flag */
    STACK_FRAGMENTATION_IPV6,
    STACK_ICMP_ERRORS_IPV4, /* enum icmp_errors */
    STACK_ICMP_ERRORS_IPV6,
    STACK_PRIORITY,        /* 1 to go before other sockets when a link is full */
    STACK_MAX_PACING_RATE, /* bytes a second */

    /* TCP. Connections inherit their listener's. */
    STACK_MIN_HOP_LIMIT_IPV4, /* segments that arrive with less are dropped (RFC 5082) */
    STACK_MIN_HOP_LIMIT_IPV6,
    STACK_RECEIVE_LOW_WATER, /* bytes, for stack_is_readable(); the receive buffer grows to fit */
    STACK_UNSENT_LOW_WATER,  /* the socket is not writable while this many bytes are unsent */
    STACK_WINDOW_CLAMP,      /* the largest window to advertise */
    STACK_SYN_RETRIES,
    STACK_DEFER_ACCEPT, /* how long a listener keeps a connection back until data arrives */
    STACK_FIN_TIMEOUT, /* how long a closed socket waits for the peer's FIN; NEVER resets at once */
    STACK_LINEAR_TIMEOUTS, /* 1 for no back-off at first while few segments are in flight */
    STACK_RTO_MIN,
    STACK_RTO_MAX,
    STACK_DELAYED_ACK_MAX,
    STACK_QUICK_ACK, /* 1 sends a delayed ACK now, and 0 delays the next; it is not lasting */
    STACK_RENO,      /* 1 for Reno's congestion control, until SHEAF_CONGESTION is set */
    STACK_URGENT,    /* enum urgent_mode */

    /* UDP */
    STACK_MTU_IPV6,         /* fragments are no larger */
    STACK_NO_CHECKSUM_IPV4, /* 1 to send none */
    STACK_NO_CHECKSUM_IPV6,
    STACK_ACCEPT_NO_CHECKSUM_IPV6,
};

/* The values of IP_MTU_DISCOVER are combinations of these. */
enum fragmentation_flag {
    FRAGMENTATION_NEVER = 0x1,       /* a datagram that does not fit fails with -EMSGSIZE */
    FRAGMENTATION_LINK_MTU = 0x2,    /* a datagram need only fit the link, and not the path */
    FRAGMENTATION_BY_ROUTERS = 0x4,  /* IPv4 packets go without DF */
    FRAGMENTATION_IGNORE_ICMP = 0x8, /* no ICMP error lowers the path MTU */
};

enum icmp_errors {
    ICMP_ERRORS_DEFAULT, /* as sheaf_socket_error() describes */
    ICMP_ERRORS_HARD,    /* a connected UDP socket gets only those that Linux takes as final */
    ICMP_ERRORS_ALL,     /* IP_RECVERR: see stack_peek_error() and stack_take_soft_error() */
};

enum urgent_mode {
    URGENT_IGNORED,     /* urgent data is like any other */
    URGENT_INLINE,      /* the mark is reported */
    URGENT_OUT_OF_BAND, /* and the application will skip the byte at the mark */
};

/* Returns 0, -ENOPROTOOPT for an option of the other protocol, or -ENOMEM. It clamps the value. */
int stack_set_option(struct sheaf_socket *socket, enum stack_option option, uint64_t value);

/* Events beside SHEAF_READABLE. */
#define SOCKET_SOFT_ERROR 0x20U /* an entry has joined the error queue, or TCP has a soft error */
#define SOCKET_URGENT 0x40U     /* the peer has announced a new urgent byte */

/* ---- TCP ---- */

/* Whether the low-water mark is reached, or cannot be because the window has closed. */
bool stack_is_readable(const struct sheaf_socket *socket);

/* With ICMP_ERRORS_ALL: returns, only once, the error that an open connection last got, or 0. */
int stack_take_soft_error(struct sheaf_socket *socket);

/* Makes the last byte that is queued urgent. Returns 0 or -ENOMEM. */
int stack_mark_urgent(struct sheaf_socket *socket);

/*
 * The urgent byte stays in the stream, at the mark. As it joins the stream, the posted reads
 * complete with what they hold, or else with -EINTR.
 */
struct urgent_mark {
    size_t distance;  /* how many bytes are to be read before the mark */
    bool has_arrived; /* perhaps ahead of other bytes */
    bool was_taken;
    uint8_t byte;
};

/* Returns false if there is no mark, or reading has passed it. `take` sets `was_taken` for later.
 */
bool stack_urgent_mark(struct sheaf_socket *socket, bool take, struct urgent_mark *mark);

/* What TCP_INFO has beyond struct sheaf_tcp_info. Times are in nanoseconds. */
struct tcp_details {
    uint64_t ack_delay;
    uint64_t receive_rtt;
    uint64_t since_data_sent;
    uint64_t since_data_received;
    uint64_t since_ack_received;
    uint64_t last_data_at; /* when the newest received byte arrived */
    uint64_t busy_time;    /* with data to send or in flight */
    uint64_t window_limited_time;
    uint64_t buffer_limited_time;
    uint64_t delivery_rate;
    uint64_t bytes_delivered;
    uint64_t bytes_sent;
    uint64_t bytes_retransmitted;
    uint32_t bytes_outstanding;
    uint32_t bytes_sacked;
    uint32_t bytes_lost;
    uint32_t bytes_resent; /* of those in flight */
    uint32_t segments_in;
    uint32_t segments_out;
    uint32_t data_segments_in;
    uint32_t data_segments_out;
    uint32_t segments_out_of_order;
    uint32_t segments_marked; /* delivered with an ECN echo */
    uint32_t dsacks;
    uint32_t reorderings;
    uint32_t receive_buffer;
    uint32_t backlog;
    uint16_t receive_mss;
    uint16_t advertised_mss;
    uint16_t link;         /* its index, or 0 without a route */
    uint8_t syn_hop_limit; /* this and the next are of the peer's SYN, if it connected */
    uint8_t syn_traffic_class;
    uint8_t ca_state; /* Linux's TCP_CA_ number */
    uint8_t retransmits;
    uint8_t probes;
    uint8_t backoff;
    uint8_t send_scale;
    uint8_t receive_scale;
    bool uses_timestamps;
    bool uses_sack;
    bool uses_scaling;
    bool uses_ecn;
    bool uses_reno;
    bool is_app_limited;
    bool delays_acks;
};

void stack_tcp_details(const struct sheaf_socket *socket, struct tcp_details *details);

/* ---- The error queue of a UDP socket ---- */

#define ERROR_QUEUE_MAX 128 /* entries; further ones are dropped */

enum error_origin {
    ORIGIN_LOCAL,
    ORIGIN_ICMP,
    ORIGIN_SCHEDULED, /* this and the next report a time of sending, with the whole frame */
    ORIGIN_SENT,
};

struct datagram_error {
    /* Its source is the peer that the datagram was for. The rest describes the report. */
    struct datagram_info envelope;
    struct sheaf_address reporter; /* of an ICMP error */
    const uint8_t *data;           /* what is known of the datagram; valid until it is consumed */
    size_t length;
    enum error_origin origin;
    int error;     /* negated */
    uint32_t info; /* the MTU, the ICMP pointer, or the `stamp_id` */
    uint8_t icmp_type;
    uint8_t icmp_code;
};

/* Returns the oldest entry, or NULL. */
const struct datagram_error *stack_peek_error(const struct sheaf_socket *socket);
void stack_consume_error(struct sheaf_socket *socket);

/* Returns the bytes of the receive buffer that are in use, and sets the count of dropped ones. */
size_t stack_datagram_memory(const struct sheaf_socket *socket, uint32_t *drops);

#endif
