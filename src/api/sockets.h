/* These calls extend <sheaf/core.h> with what an emulation of BSD sockets needs. */
#ifndef API_SOCKETS_H
#define API_SOCKETS_H

#include <sheaf/core.h>

/* ---- Both protocols ---- */

/* The kind of route to an address, like Linux's RTN_ values. */
enum stack_route_type {
    ROUTE_TYPE_UNREACHABLE,
    ROUTE_TYPE_LOCAL, /* one of the stack's own addresses, which is reached over a loopback link */
    ROUTE_TYPE_UNICAST,
    ROUTE_TYPE_NON_UNICAST, /* a broadcast or multicast address */
};

enum stack_route_type stack_route_type(struct sheaf_stack *stack,
                                       const struct sheaf_endpoint *endpoint);

bool stack_route_has_gateway(struct sheaf_stack *stack, const struct sheaf_endpoint *endpoint);

/* IPV6_V6ONLY: the address of all zeros stands for IPv6 alone. Call it before binding. */
void stack_set_ipv6_only(struct sheaf_socket *socket);

/*
 * SO_REUSEADDR: sockets that all ask for it may bind to one port. Call it before binding. Only one
 * of them may listen. A datagram goes to the socket that matches it most specifically, and a
 * broadcast to all that match.
 */
void stack_set_reuse_address(struct sheaf_socket *socket, bool reuses);

/*
 * SO_REUSEPORT: sockets that all ask for it may bind to one port, and may all listen. Call it
 * before binding. Each connection, and all datagrams of one sender, go to one of them, chosen by a
 * hash.
 */
void stack_set_reuse_port(struct sheaf_socket *socket, bool reuses);

/*
 * IP_TOS and IP_TTL, or their IPv6 equivalents. Connections that are accepted from now on inherit
 * them. A hop limit of 0 means the link's default.
 */
void stack_set_ip_fields(struct sheaf_socket *socket, bool ipv6, uint8_t traffic_class,
                         uint8_t hop_limit);

enum socket_stage {
    STAGE_IDLE, /* new, or only bound; a UDP socket stays so */
    STAGE_LISTENING,
    STAGE_CONNECTING,
    STAGE_CONNECTED,
    STAGE_CLOSED,
};

struct socket_status {
    size_t readable; /* bytes, connections to accept, or 1 if a datagram waits */
    size_t queued;   /* bytes that were accepted for sending and are not acknowledged */
    size_t unsent;
    enum socket_stage stage;
    int error;          /* what sheaf_socket_error() would return; reading it here clears nothing */
    bool was_connected; /* the handshake was completed, whatever happened later */
    bool peer_ended;    /* its FIN has arrived */
    bool reading_shut;
    bool writing_shut;
    bool may_have_mark; /* stack_urgent_mark() tells */
};

struct socket_status stack_status(const struct sheaf_socket *socket);

/* IP_MTU: the path MTU toward the peer, or 0 if there is no peer. */
unsigned stack_path_mtu(const struct sheaf_socket *socket);

/* Whether a send would take a useful amount. If not, SHEAF_WRITABLE reports when it will. */
bool stack_is_writable(struct sheaf_socket *socket);

/* MSG_PEEK: copies from the received bytes, or from the datagram at `offset`. Returns the count. */
size_t stack_copy_queued(const struct sheaf_socket *socket, size_t offset, void *to, size_t length);

/*
 * Whether a connected socket's peer is known to exist and to take no frames, like a stopped
 * process. The stack finds that out 0.2 s after it has sent the peer a frame.
 */
bool stack_peer_is_paused(struct sheaf_socket *socket);

/* ---- TCP ---- */

/*
 * SHUT_RD: from now on a read that finds no data reports the end of the stream, also a posted one.
 * Once both directions are shut, more data resets the connection.
 */
void stack_shut_reading(struct sheaf_socket *socket);

/*
 * sheaf_bind() takes no notice of connections. For a caller that wants to, the first call says
 * quickly whether one, or a TIME-WAIT, may have this local port. The second says whether an open
 * one has this address and port, and would not share them with `socket`.
 */
bool stack_port_may_be_used(struct sheaf_stack *stack, uint16_t port);
bool stack_connection_holds_port(const struct sheaf_socket *socket,
                                 const struct sheaf_endpoint *local);

/* TCP_CORK: holds a short segment back, for 200 ms at most. */
void stack_cork(struct sheaf_socket *socket, bool corked);

/* Like sheaf_cancel(), for the request with this context, where several may share a buffer. */
int stack_cancel(struct sheaf_socket *socket, const void *buffer, const void *context);

/* ---- UDP ---- */

/* The addresses and IP fields that a datagram arrived with. */
struct datagram_info {
    struct sheaf_endpoint source;
    struct sheaf_address destination;
    uint16_t destination_port;
    uint16_t link; /* its index */
    uint8_t hop_limit;
    uint8_t traffic_class;
    uint32_t drops; /* how many the socket had dropped before */
    uint64_t arrived_at;
};

/* Returns the oldest datagram's length, or -EAGAIN. It stays queued until it is consumed. */
ptrdiff_t stack_peek_datagram(const struct sheaf_socket *socket, struct datagram_info *info);

/*
 * The same for the datagram that `*offset` bytes into the queue lie in, which becomes the offset in
 * that datagram.
 */
ptrdiff_t stack_peek_datagram_at(const struct sheaf_socket *socket, size_t *offset,
                                 struct datagram_info *info);
void stack_consume_datagram(struct sheaf_socket *socket);

#define DATAGRAM_SEGMENTS_MAX 128

enum datagram_flag {
    DATAGRAM_HAS_CLASS = 0x1,
    DATAGRAM_NEVER_FRAGMENT = 0x2,
    DATAGRAM_IGNORE_ROOM = 0x4,     /* queue it at a link that is full, or drop it there */
    DATAGRAM_STAMP_SCHEDULED = 0x8, /* these two add an entry to the error queue */
    DATAGRAM_STAMP_SENT = 0x10,
};

/* A datagram to send, gathered from several spans. */
struct outgoing_datagram {
    const struct sheaf_span *spans;
    size_t span_count;
    struct sheaf_endpoint peer;         /* port 0 for the connected peer */
    const struct sheaf_address *source; /* NULL for the socket's own address */
    uint16_t source_port;               /* 0 for the socket's own port */
    uint16_t segment_size; /* unless it is 0, the bytes are cut into datagrams of this size */
    uint8_t hop_limit;     /* 0 for the socket's own */
    uint8_t traffic_class; /* with DATAGRAM_HAS_CLASS */
    uint8_t flags;         /* enum datagram_flag */
    uint32_t stamp_id;
};

/* Returns 0, or an error of sheaf_send_datagrams(). */
int stack_send_datagram(struct sheaf_socket *socket, const struct outgoing_datagram *outgoing);

/* Forgets the peer and the port, so that the socket can be bound anew. Queued datagrams stay. */
void stack_unbind_datagrams(struct sheaf_socket *socket);

#endif
