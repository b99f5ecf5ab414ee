/*
 * Sheaf's core: stacks, links and sockets. It makes no system call; time, entropy and memory come
 * from the caller. <sheaf/host.h> supplies them on Linux, with an event loop and real links.
 *
 * Conventions
 *  - A result is a count (or 0) on success and a negated errno on failure. No call blocks.
 *  - A struct that starts with `size` may grow: zero it, then set `size` to its sizeof. One that
 *    comes in arrays has `reserved` room instead, which must be zeros. A completion may grow at its
 *    end. Enums, flags and events may gain values: ignore those that you are given and do not know.
 *  - Calls that free or close something accept NULL. Others do only where they say so.
 *  - A stack, with its links and sockets, is used by one thread at a time.
 *  - Handlers and completions run only inside sheaf_stack_poll(), sheaf_link_input() and
 *    sheaf_stack_free(). They may call anything but the first two. A link, stack or loop that they
 *    close or free lasts until the call in which they run returns, and its handlers may run so
 * long.
 *  - Times are nanoseconds on the stack's clock.
 */
#ifndef SHEAF_CORE_H
#define SHEAF_CORE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SHEAF_VERSION "0.1.0"
#define SHEAF_NEVER UINT64_MAX

/* SHEAF_VERSION of the library that runs, which may be newer than this header. */
const char *sheaf_version(void);

struct sheaf_stack;
struct sheaf_link;
struct sheaf_socket;

/* Network byte order. IPv4 is written ::ffff:a.b.c.d. All zeros is any address of either family. */
struct sheaf_address {
    uint8_t bytes[16];
};

bool sheaf_address_is_ipv4(const struct sheaf_address *address);

struct sheaf_endpoint {
    struct sheaf_address address;
    uint16_t port; /* host byte order */
    uint16_t link; /* sheaf_link_index() of a link-local address's link; else 0 */
};

struct sheaf_span {
    const void *data;
    size_t length;
};

/* ---- Stacks ---- */

/* Audit chains and queues after every step and cache no memory. Slow: for tests. */
#define SHEAF_STACK_SELF_CHECK 0x1U
/* Leave posted buffers unwired, which spares a loop's stack the system calls of wiring. */
#define SHEAF_STACK_NO_WIRING 0x2U
/* A posted read's buffer may hold anything past its result, which spares TAP a copy. */
#define SHEAF_STACK_SCRATCH_READS 0x4U

struct sheaf_stack_options {
    size_t size;
    uint64_t (*clock)(void *context);              /* monotonic */
    void *(*allocate)(void *context, size_t size); /* aligned as by malloc; NULL on failure */
    void (*release)(void *context, void *memory, size_t size);
    void *context;
    uint8_t entropy[32]; /* secret and unpredictable */
    size_t memory_limit; /* bytes, at least 1 MiB; 0 for 256 MiB */
    uint64_t flags;
};

/* -EINVAL if a function is missing or the limit too low, -E2BIG for unknown options, -ENOMEM. */
int sheaf_stack_new(const struct sheaf_stack_options *options, struct sheaf_stack **stack);

/* Resets open connections, completes every posted request, and frees links, sockets and buffers. */
void sheaf_stack_free(struct sheaf_stack *stack);

/* Receives, runs timers and handlers, and sends. More than 0 if it found work; -EBUSY if nested. */
int sheaf_stack_poll(struct sheaf_stack *stack);

/* When the next poll is due if no frame arrives: possibly in the past, or SHEAF_NEVER. */
uint64_t sheaf_stack_deadline(const struct sheaf_stack *stack);

/* True while frames are queued or closed sockets still deliver. Poll until false before exit. */
bool sheaf_stack_lingering(const struct sheaf_stack *stack);

/* The first fault that SHEAF_STACK_SELF_CHECK found, or NULL. */
const char *sheaf_stack_fault(const struct sheaf_stack *stack);

struct sheaf_stats {
    size_t size;
    uint64_t bytes_sent;     /* payload taken from the caller */
    uint64_t bytes_received; /* payload given to the caller */
    uint64_t bytes_copied;   /* payload copied, for any reason */
    uint64_t bytes_placed;   /* payload that went from a link straight into a posted read */
    uint64_t frames_sent;
    uint64_t frames_received;
    uint64_t frames_dropped;
    uint64_t memory_used;
};

int sheaf_stack_stats(const struct sheaf_stack *stack, struct sheaf_stats *stats);

/*
 * The name of counter `index`, with its value; NULL past the last one. This is for diagnosis: which
 * counters there are, and their order, may change between versions.
 */
const char *sheaf_stack_counter(const struct sheaf_stack *stack, size_t index, uint64_t *value);

/* ---- Links ---- */

enum sheaf_checksum {
    SHEAF_CHECKSUM_COMPLETE, /* as on a wire: the receiver verifies it */
    SHEAF_CHECKSUM_PARTIAL,  /* the field holds the pseudo-header sum; whoever needs it finishes */
    SHEAF_CHECKSUM_VERIFIED, /* complete, and known to be right */
};

#define SHEAF_MAX_SPANS 64 /* in a frame that is given to `transmit` */

struct sheaf_frame {
    const struct sheaf_span *spans; /* lent for the call */
    size_t span_count;
    uint16_t checksum;        /* enum sheaf_checksum */
    uint16_t checksum_start;  /* if partial: the transport header's offset in the frame */
    uint16_t checksum_offset; /* if partial: the field's offset from there */
    uint16_t segment_size;    /* if not 0: a large TCP frame, to be cut into payloads this long */
    uint32_t reserved[2];
};

#define SHEAF_LINK_BARE_IP 0x1U      /* frames are IP packets, with no Ethernet header */
#define SHEAF_LINK_CHECKSUM 0x2U     /* `transmit` takes partial checksums */
#define SHEAF_LINK_SEGMENTATION 0x4U /* `transmit` takes large TCP frames; needs the above */

struct sheaf_link_options {
    size_t size;
    /*
     * Returns 0, or -EAGAIN to be offered the frame again after sheaf_link_resume(); any other
     * error drops it. It must not call into this stack.
     */
    int (*transmit)(void *context, const struct sheaf_frame *frame);
    void *context;
    uint32_t flags;
    uint32_t mtu;   /* 576 to 65521; 0 for 1500. IPv6 needs 1280. */
    uint8_t mac[8]; /* the first six; zeros for a random one */
};

/* Makes the caller a link of the stack. It starts up. -ENOSPC past 1,024 links. */
int sheaf_link_new(struct sheaf_stack *stack, const struct sheaf_link_options *options,
                   struct sheaf_link **link);

/* Hands frames to a link from sheaf_link_new(). Returns how many it took, or -EBUSY if nested. */
int sheaf_link_input(struct sheaf_link *link, const struct sheaf_frame *frames, size_t count);
int sheaf_link_resume(struct sheaf_link *link);

/* Takes such a link down, which drops its queue and holds senders back, or up again. */
int sheaf_link_set_carrier(struct sheaf_link *link, bool up);

/* The rest serves every kind of link. */

void sheaf_link_close(struct sheaf_link *link);
uint16_t sheaf_link_index(const struct sheaf_link *link);
bool sheaf_link_is_up(const struct sheaf_link *link);

struct sheaf_link_info {
    size_t size;
    const char *down_reason; /* NULL while it is up; valid until the next call on the stack */
    uint32_t flags;          /* as in sheaf_link_options */
    uint32_t mtu;            /* like the flags, it may change when a peer connects */
    uint8_t mac[8];          /* the first six; zeros on a link of bare IP */
};

int sheaf_link_info(const struct sheaf_link *link, struct sheaf_link_info *info);

/*
 * `reason` says why the link is down, is NULL when it came up, and is lent for the call. A link
 * that stays down is reported again when the reason changes. Only changes are reported.
 */
typedef void sheaf_link_handler(struct sheaf_link *link, const char *reason, void *context);
void sheaf_link_watch(struct sheaf_link *link, sheaf_link_handler *handler, void *context);

/* `prefix_length` counts in the address's own family: 24 for a usual IPv4 network. */
int sheaf_link_add_address(struct sheaf_link *link, const struct sheaf_address *address,
                           unsigned prefix_length);

/* Sets the default route of the gateway's family. -ENETUNREACH if it is not on this link. */
int sheaf_link_set_gateway(struct sheaf_link *link, const struct sheaf_address *gateway);

/* Routes a prefix through `gateway`, or for NULL straight onto the link. -EEXIST if it is so. */
int sheaf_link_add_route(struct sheaf_link *link, const struct sheaf_address *prefix,
                         unsigned prefix_length, const struct sheaf_address *gateway);

/*
 * Page-aligned, uninitialised memory that this link sends from without a copy; NULL past 1 GiB, or
 * past 192 MiB in all on a ring link. The link's peer can read it at any time. It stays valid until
 * it or the stack is freed. When the peer leaves it turns private, and sending from it costs a
 * copy.
 */
void *sheaf_buffer_new(struct sheaf_link *link, size_t size);

/* Every request on the buffer must have completed. */
void sheaf_buffer_free(struct sheaf_stack *stack, void *buffer);

/*
 * On a loop's stack, each socket keeps its two latest posted buffers wired: faulted in.
 * This says that memory was freed or mapped anew, so that a buffer is wired afresh when it is next
 * posted. The two calls above imply it. Leaving it out costs page faults, and never data.
 */
void sheaf_memory_changed(struct sheaf_stack *stack);

/* ---- Sockets ---- */

enum sheaf_protocol {
    SHEAF_TCP = 6,
    SHEAF_UDP = 17,
};

/* Events report changes. After one, repeat the call that it announces until -EAGAIN. */
#define SHEAF_READABLE 0x1U /* data, the end of the stream, or a connection to accept */
#define SHEAF_WRITABLE 0x2U /* connected, or there is room to send again */
#define SHEAF_FAILED 0x4U   /* sheaf_socket_error() says why */
#define SHEAF_FINISHED 0x8U /* both sides ended their stream, and the peer acknowledged ours */

typedef void sheaf_socket_handler(struct sheaf_socket *socket, unsigned events, void *context);

int sheaf_socket_new(struct sheaf_stack *stack, enum sheaf_protocol protocol,
                     struct sheaf_socket **socket);

/* Sets the handler, which first gets the events that hold already. NULL removes it. */
void sheaf_socket_watch(struct sheaf_socket *socket, sheaf_socket_handler *handler, void *context);

/* A negated errno, or 0. TCP: what ended the connection. UDP: the latest ICMP error, once. */
int sheaf_socket_error(struct sheaf_socket *socket);

/* Either pointer may be NULL. What is not known yet reads as zeros. */
void sheaf_socket_endpoints(const struct sheaf_socket *socket, struct sheaf_endpoint *local,
                            struct sheaf_endpoint *remote);

/* Port 0 picks a free one. -EADDRINUSE, -EADDRNOTAVAIL. */
int sheaf_bind(struct sheaf_socket *socket, const struct sheaf_endpoint *local);

/* At most `backlog` (1 to 65,535) connections wait. They inherit the listener's options. */
int sheaf_listen(struct sheaf_socket *socket, unsigned backlog);
int sheaf_accept(struct sheaf_socket *listener, struct sheaf_socket **socket);

/*
 * For a proxy: has a new socket take what no other one does, at any address and port. From then on
 * the stack stands in for every other host. -EADDRINUSE if the protocol has such a socket.
 *
 * TCP: sheaf_accept() gives these connections with their SYN unanswered, and the address that was
 * dialled as their local one. sheaf_admit() answers; closing refuses. At most `backlog` are
 * unanswered at once, accepted or not, and each fails with -ETIMEDOUT after 127 s.
 *
 * UDP: `backlog` is 0. Each datagram that is sent names its `local` end, which may be any host's.
 */
int sheaf_intercept(struct sheaf_socket *socket, unsigned backlog);

/* What follows is as after sheaf_connect(). The socket's error if it has failed meanwhile. */
int sheaf_admit(struct sheaf_socket *socket);

/*
 * TCP: starts to connect; SHEAF_WRITABLE or SHEAF_FAILED follows. Data may be sent and reads
 * posted at once. UDP: fixes the peer. -ENETUNREACH without a route.
 */
int sheaf_connect(struct sheaf_socket *socket, const struct sheaf_endpoint *remote);

/* Ends the outgoing stream after all that was sent or posted. */
int sheaf_shutdown(struct sheaf_socket *socket);

/*
 * Gives up the socket. Its handler is not called again and posted reads are cancelled. What was
 * sent or posted is still delivered, and posted writes complete as usual. As on other stacks,
 * incoming data that nobody will read resets the connection.
 */
void sheaf_close(struct sheaf_socket *socket);

/* Like sheaf_close(), but drops what is queued and resets the connection. */
void sheaf_abort(struct sheaf_socket *socket);

/* ---- Streams: plain calls ---- */

/* Copies as much as fits. -EAGAIN if nothing does, -EPIPE after shutdown. */
ptrdiff_t sheaf_send(struct sheaf_socket *socket, const void *data, size_t length);

/* 0 at the end of the stream. Data that arrived before an error is returned before it. */
ptrdiff_t sheaf_recv(struct sheaf_socket *socket, void *data, size_t length);

/*
 * Lends the stack's own buffers: fills up to `count` spans and returns how many, or what
 * sheaf_recv() would. They are valid until the handler returns, or until the next poll, input or
 * read of this socket. On a ring link a hostile peer can still change these bytes.
 */
int sheaf_peek(struct sheaf_socket *socket, struct sheaf_span *spans, size_t count);
int sheaf_consume(struct sheaf_socket *socket, size_t length);

/* ---- Streams: posted calls ---- */

#define SHEAF_COPIED 0x1U /* the link could not send from this buffer, so it was copied */

struct sheaf_completion {
    void *buffer;
    /* A read: its bytes, 0 at the end of the stream. A write: its whole length. Or -errno. */
    ptrdiff_t result;
    unsigned flags;
};

/* Runs exactly once for each request that was accepted, possibly after the socket was closed. */
typedef void sheaf_completion_handler(const struct sheaf_completion *completion, void *context);

/*
 * Payload is placed straight in `buffer`. Reads fill and complete in order: when full, on a push
 * once the link has nothing more, at the end of the stream, on an error or on cancel. A read that
 * holds data always reports it. Lengths run from 1 byte to 1 GiB; -ENOBUFS past 65,536 requests.
 * Past the bytes that it reports, the buffer holds what it held when it was posted.
 */
int sheaf_post_read(struct sheaf_socket *socket, void *buffer, size_t length,
                    sheaf_completion_handler *handler, void *context);

/*
 * Sends from `buffer`, which must stay unchanged until the completion: that comes, in order, once
 * the peer has acknowledged every byte and no link refers to them. Limits are as for reads.
 */
int sheaf_post_write(struct sheaf_socket *socket, const void *buffer, size_t length,
                     sheaf_completion_handler *handler, void *context);

/*
 * Has the oldest pending request on `buffer` complete with -ECANCELED, or with the bytes that a
 * read holds, ahead of any earlier request. -EBUSY for a write that has begun, -ENOENT if there is
 * none.
 */
int sheaf_cancel(struct sheaf_socket *socket, const void *buffer);

/* ---- Datagrams ---- */

struct sheaf_datagram {
    void *data;
    size_t length;               /* receiving: the room in `data`, then the datagram's own length */
    struct sheaf_endpoint peer;  /* sending: port 0 for the connected peer */
    struct sheaf_endpoint local; /* where it came to, or leaves from: port 0 for the socket's own */
    uint32_t reserved[2];
};

/* Both return how many datagrams they moved, or the first one's error. */
int sheaf_send_datagrams(struct sheaf_socket *socket, const struct sheaf_datagram *datagrams,
                         size_t count);
int sheaf_recv_datagrams(struct sheaf_socket *socket, struct sheaf_datagram *datagrams,
                         size_t count);

/* ---- Options and figures ---- */

enum sheaf_congestion {
    SHEAF_CUBIC,
    SHEAF_BBR,
};

enum sheaf_option {
    SHEAF_NO_DELAY,       /* 1 turns Nagle's algorithm off */
    SHEAF_SEND_BUFFER,    /* bytes; 0, the default, follows the path */
    SHEAF_RECEIVE_BUFFER, /* likewise */
    SHEAF_CONGESTION,     /* enum sheaf_congestion */
    SHEAF_ECN,            /* 1 asks for ECN when connecting; a peer that asks always gets it */
    SHEAF_MAX_SEGMENT,    /* bytes, set before connecting; 0 follows the MTU */
    SHEAF_KEEPALIVE,      /* idle time before probes; 0, the default, for none */
    SHEAF_KEEPALIVE_INTERVAL,
    SHEAF_KEEPALIVE_PROBES,
    SHEAF_USER_TIMEOUT, /* how long data may stay unacknowledged; 0 for the default */
};

/* -ENOPROTOOPT if the socket has no such option, -EINVAL for a value out of range. */
int sheaf_set_option(struct sheaf_socket *socket, enum sheaf_option option, uint64_t value);
int sheaf_get_option(const struct sheaf_socket *socket, enum sheaf_option option, uint64_t *value);

struct sheaf_tcp_info {
    size_t size;
    const char *state; /* as RFC 9293 spells it */
    uint64_t rtt;
    uint64_t rtt_variance;
    uint64_t min_rtt;
    uint64_t retransmit_timeout;
    uint64_t segment_size;
    uint64_t path_mtu;
    uint64_t congestion_window; /* bytes, like the next five */
    uint64_t slow_start_threshold;
    uint64_t send_window;
    uint64_t receive_window;
    uint64_t bytes_in_flight;
    uint64_t bytes_queued; /* accepted and not yet acknowledged */
    uint64_t pacing_rate;  /* bytes a second */
    uint64_t bytes_acked;
    uint64_t bytes_received;
    uint64_t retransmits; /* wire-sized segments */
    uint64_t timeouts;
    uint64_t undos; /* window cuts that proved needless and were taken back */
};

int sheaf_tcp_info(const struct sheaf_socket *socket, struct sheaf_tcp_info *info);

#ifdef __cplusplus
}
#endif

#endif
