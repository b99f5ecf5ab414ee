/*
 * This header declares the core of Sheaf, a user-space TCP/IP stack: stacks, links and sockets. The
 * core makes no system calls, and gets the time, entropy and memory from its caller. On Linux,
 * <sheaf/host.h> supplies them, with an event loop and real links. sheaf(7) is the manual.
 *
 * Conventions
 *  - A function returns a count or 0 on success, and a negated errno on failure. None blocks.
 *  - A struct that starts with `size` may grow: zero it, then set `size` to its sizeof. One that is
 *    passed in arrays has a `reserved` field instead, which must be zeros. A completion may grow at
 *    its end. Enums, flags and events may gain values, so ignore any that you do not know.
 *  - Functions that free or close something accept NULL. Others do only where they say so.
 *  - Only one thread at a time may use a stack, with its links and sockets.
 *  - Handlers and completions run only inside sheaf_stack_poll(), sheaf_link_input() and
 *    sheaf_stack_free(). They may call any function but the first two. If they close or free a
 *    link, a stack or a loop, it lasts until the call in which they run has returned, and its
 *    handlers may run until then.
 *  - Times are in nanoseconds on the stack's clock.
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

/* Returns the version of the running library, which may be newer than this header. */
const char *sheaf_version(void);

struct sheaf_stack;
struct sheaf_link;
struct sheaf_socket;

/*
 * An IP address, in network byte order. IPv4 is stored as ::ffff:a.b.c.d. All zeros is the
 * wildcard, which stands for any address of either family.
 */
struct sheaf_address {
    uint8_t bytes[16];
};

bool sheaf_address_is_ipv4(const struct sheaf_address *address);

struct sheaf_endpoint {
    struct sheaf_address address;
    uint16_t port; /* in host byte order */
    uint16_t link; /* the sheaf_link_index() for a link-local address; otherwise 0 */
};

struct sheaf_span {
    const void *data;
    size_t length;
};

/* ---- Stacks ---- */

/* Checks buffers and queues after every step, and caches no memory. It is slow, and for tests. */
#define SHEAF_STACK_SELF_CHECK 0x1U
/* Does not fault in posted buffers, which saves a loop's stack some system calls. */
#define SHEAF_STACK_NO_WIRING 0x2U
/* Lets the stack overwrite a posted read's buffer past its result, which saves a copy on TAP. */
#define SHEAF_STACK_SCRATCH_READS 0x4U

struct sheaf_stack_options {
    size_t size;
    uint64_t (*clock)(void *context);              /* monotonic */
    void *(*allocate)(void *context, size_t size); /* aligned as by malloc; NULL on failure */
    void (*release)(void *context, void *memory, size_t size);
    void *context;
    uint8_t entropy[32]; /* secret and unpredictable */
    size_t memory_limit; /* in bytes, at least 1 MiB; 0 for 256 MiB */
    uint64_t flags;
};

/*
 * Creates a stack. Fails with -EINVAL if a function is missing or the limit is too low, with -E2BIG
 * for an unknown option, or with -ENOMEM.
 */
int sheaf_stack_new(const struct sheaf_stack_options *options, struct sheaf_stack **stack);

/* Resets open connections, completes every posted request, and frees links, sockets and buffers. */
void sheaf_stack_free(struct sheaf_stack *stack);

/*
 * Receives frames, runs timers and handlers, and sends. Returns a positive number if it found work,
 * and -EBUSY if it is called from a handler.
 */
int sheaf_stack_poll(struct sheaf_stack *stack);

/*
 * Returns when the next poll is due if no frame arrives. That may be in the past, or SHEAF_NEVER.
 */
uint64_t sheaf_stack_deadline(const struct sheaf_stack *stack);

/*
 * Returns true while frames are queued or closed sockets are still delivering data. To drain the
 * stack before exit, poll it until this returns false.
 */
bool sheaf_stack_lingering(const struct sheaf_stack *stack);

/* Describes the first fault that SHEAF_STACK_SELF_CHECK has found, or returns NULL. */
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
 * Returns the name of counter `index` and stores its value, or returns NULL past the last counter.
 * The counters are for debugging: their set and their order may change between versions.
 */
const char *sheaf_stack_counter(const struct sheaf_stack *stack, size_t index, uint64_t *value);

/* ---- Links ---- */

enum sheaf_checksum {
    SHEAF_CHECKSUM_COMPLETE, /* as on a wire: the receiver verifies it */
    SHEAF_CHECKSUM_PARTIAL,  /* the field holds only the pseudo-header sum */
    SHEAF_CHECKSUM_VERIFIED, /* complete, and known to be right */
};

#define SHEAF_MAX_SPANS 64 /* the most spans in a frame that `transmit` gets */

struct sheaf_frame {
    const struct sheaf_span *spans; /* valid only during the call */
    size_t span_count;
    uint16_t checksum;        /* enum sheaf_checksum */
    uint16_t checksum_start;  /* if partial: the transport header's offset in the frame */
    uint16_t checksum_offset; /* if partial: the field's offset from there */
    uint16_t segment_size;    /* if not 0: the payload size to split a TCP frame into (TSO) */
    uint32_t reserved[2];
};

#define SHEAF_LINK_BARE_IP 0x1U      /* frames are IP packets, with no Ethernet header */
#define SHEAF_LINK_CHECKSUM 0x2U     /* `transmit` takes partial checksums */
#define SHEAF_LINK_SEGMENTATION 0x4U /* `transmit` takes large TCP frames; needs the above */

struct sheaf_link_options {
    size_t size;
    /*
     * Sends a frame and returns 0. After -EAGAIN, the frame is offered again once the caller has
     * called sheaf_link_resume(). Any other error drops it. It must not call into this stack.
     */
    int (*transmit)(void *context, const struct sheaf_frame *frame);
    void *context;
    uint32_t flags;
    uint32_t mtu;   /* 576 to 65521; 0 for 1500. IPv6 needs 1280. */
    uint8_t mac[8]; /* the first six; zeros for a random one */
};

/* Adds a link whose driver is the caller. It is up at once. Fails with -ENOSPC past 1,024 links. */
int sheaf_link_new(struct sheaf_stack *stack, const struct sheaf_link_options *options,
                   struct sheaf_link **link);

/*
 * Passes received frames to a link from sheaf_link_new(). Returns how many it took, or -EBUSY if it
 * is called from a handler.
 */
int sheaf_link_input(struct sheaf_link *link, const struct sheaf_frame *frames, size_t count);
int sheaf_link_resume(struct sheaf_link *link);

/* Brings such a link up or down. Taking it down drops its queue, and makes senders wait. */
int sheaf_link_set_carrier(struct sheaf_link *link, bool up);

/* The remaining calls work on every kind of link. */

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
 * Is called when a link goes up or down, and again if it stays down for another reason. `reason`
 * says why it is down, or is NULL if it has come up. It is valid only during the call.
 */
typedef void sheaf_link_handler(struct sheaf_link *link, const char *reason, void *context);
void sheaf_link_watch(struct sheaf_link *link, sheaf_link_handler *handler, void *context);

/*
 * Adds an address and a route to its subnet. `prefix_length` counts in the address's own family, so
 * it is 24 for a usual IPv4 subnet.
 */
int sheaf_link_add_address(struct sheaf_link *link, const struct sheaf_address *address,
                           unsigned prefix_length);

/* Sets the default route of the gateway's family. Fails with -ENETUNREACH if it is not on-link. */
int sheaf_link_set_gateway(struct sheaf_link *link, const struct sheaf_address *gateway);

/*
 * Adds a route to a prefix through `gateway`, or directly on the link if that is NULL. Fails with
 * -EEXIST if the link has this route.
 */
int sheaf_link_add_route(struct sheaf_link *link, const struct sheaf_address *prefix,
                         unsigned prefix_length, const struct sheaf_address *gateway);

/*
 * Allocates page-aligned, uninitialised memory that this link can send from without a copy. Returns
 * NULL past 1 GiB, or past 192 MiB in total on a ring link. The link's peer can read the memory at
 * any time. When the peer disconnects, the memory becomes private, and sending from it costs a
 * copy. It stays valid until it or the stack is freed.
 */
void *sheaf_buffer_new(struct sheaf_link *link, size_t size);

/*
 * The same for the peer of a connected socket, which alone can read the memory. Use it on a
 * listening ring, whose own buffers become private when it has a second peer.
 */
void *sheaf_buffer_new_for(struct sheaf_socket *socket, size_t size);

/* Frees such memory. Every request that uses it must have completed. */
void sheaf_buffer_free(struct sheaf_stack *stack, void *buffer);

/*
 * On a loop's stack, each socket keeps its two most recently posted buffers wired (faulted in).
 * This call says that memory was freed or remapped, so that each buffer is wired again when it is
 * next posted. The calls above do it themselves. Leaving it out costs page faults, but no data.
 */
void sheaf_memory_changed(struct sheaf_stack *stack);

/* ---- Sockets ---- */

enum sheaf_protocol {
    SHEAF_TCP = 6,
    SHEAF_UDP = 17,
};

/* Events are edge-triggered. After one, repeat the call that it announces until -EAGAIN. */
#define SHEAF_READABLE 0x1U /* data, the end of the stream, or a connection to accept */
#define SHEAF_WRITABLE 0x2U /* connected, or there is room to send again */
#define SHEAF_FAILED 0x4U   /* sheaf_socket_error() says why */
#define SHEAF_FINISHED 0x8U /* both sides ended their stream, and the peer acknowledged ours */

typedef void sheaf_socket_handler(struct sheaf_socket *socket, unsigned events, void *context);

int sheaf_socket_new(struct sheaf_stack *stack, enum sheaf_protocol protocol,
                     struct sheaf_socket **socket);

/* Sets the handler, which first gets the events that are already true. NULL removes it. */
void sheaf_socket_watch(struct sheaf_socket *socket, sheaf_socket_handler *handler, void *context);

/*
 * Returns a negated errno, or 0. For TCP it is the error that ended the connection. For UDP it is
 * the latest ICMP error, which the call clears.
 */
int sheaf_socket_error(struct sheaf_socket *socket);

/* Gets the addresses and ports. Either pointer may be NULL. What is not known yet is zeros. */
void sheaf_socket_endpoints(const struct sheaf_socket *socket, struct sheaf_endpoint *local,
                            struct sheaf_endpoint *remote);

/* Binds a socket. Port 0 picks a free port. Fails with -EADDRINUSE or -EADDRNOTAVAIL. */
int sheaf_bind(struct sheaf_socket *socket, const struct sheaf_endpoint *local);

/* At most `backlog` connections (1 to 65,535) wait to be accepted. They inherit the options. */
int sheaf_listen(struct sheaf_socket *socket, unsigned backlog);
int sheaf_accept(struct sheaf_socket *listener, struct sheaf_socket **socket);

/*
 * Makes a new socket receive the traffic that no other socket takes, for any address and port, as a
 * transparent proxy does. From then on the stack answers in the name of every other host. Fails
 * with -EADDRINUSE if the protocol already has such a socket.
 *
 * For TCP, sheaf_accept() returns each connection with its SYN unanswered, and with the original
 * destination as its local endpoint. sheaf_admit() answers the SYN, and closing the socket refuses
 * it. At most `backlog` connections are unanswered at once, whether accepted or not, and each fails
 * with -ETIMEDOUT after 127 s.
 *
 * For UDP, `backlog` must be 0. Each datagram that is sent names its source in `local`, which may
 * be any host's.
 */
int sheaf_intercept(struct sheaf_socket *socket, unsigned backlog);

/*
 * Answers an intercepted SYN. The socket then behaves as after sheaf_connect(). Returns the
 * socket's error if it has failed meanwhile.
 */
int sheaf_admit(struct sheaf_socket *socket);

/*
 * For TCP, starts the handshake; SHEAF_WRITABLE or SHEAF_FAILED follows. The caller may send data
 * and post reads at once. For UDP, sets the peer. Fails with -ENETUNREACH without a route.
 */
int sheaf_connect(struct sheaf_socket *socket, const struct sheaf_endpoint *remote);

/* Half-closes the connection: sends a FIN after all the data that was sent or posted. */
int sheaf_shutdown(struct sheaf_socket *socket);

/*
 * Closes the socket. Its handler is not called again, and its posted reads are cancelled. Data that
 * was sent or posted is still delivered, and posted writes complete as usual. As on other stacks,
 * incoming data that nobody will read resets the connection.
 */
void sheaf_close(struct sheaf_socket *socket);

/* Like sheaf_close(), but drops what is queued and resets the connection. */
void sheaf_abort(struct sheaf_socket *socket);

/* ---- Streams: plain calls ---- */

/* Copies as much as fits. Fails with -EAGAIN if nothing fits, and with -EPIPE after a shutdown. */
ptrdiff_t sheaf_send(struct sheaf_socket *socket, const void *data, size_t length);

/* Returns 0 at the end of the stream. Data that arrived before an error is returned first. */
ptrdiff_t sheaf_recv(struct sheaf_socket *socket, void *data, size_t length);

/*
 * Receives without a copy: points up to `count` spans at the stack's own buffers, and returns how
 * many, or else what sheaf_recv() would return. sheaf_consume() then removes the bytes. The spans
 * are valid until the handler returns, or until the next poll, input or read of this socket. On a
 * ring link, a hostile peer can still change these bytes.
 */
int sheaf_peek(struct sheaf_socket *socket, struct sheaf_span *spans, size_t count);
int sheaf_consume(struct sheaf_socket *socket, size_t length);

/* ---- Streams: posted calls ---- */

#define SHEAF_COPIED 0x1U /* the link could not send from this buffer, so it was copied */

struct sheaf_completion {
    void *buffer;
    /* The bytes read (0 at the end of the stream), a write's whole length, or a negated errno. */
    ptrdiff_t result;
    unsigned flags;
};

/* Runs exactly once for each request that was posted, possibly after the socket was closed. */
typedef void sheaf_completion_handler(const struct sheaf_completion *completion, void *context);

/*
 * Posts a read, so that payload is placed directly in `buffer`. Reads fill and complete in order.
 * One completes when it is full, when the peer has pushed and the link has no more frames, at the
 * end of the stream, on an error, or when it is cancelled. A read that holds data always reports
 * it, and the rest of its buffer is unchanged. `length` is from 1 byte to 1 GiB. Fails with
 * -ENOBUFS past 65,536 requests.
 */
int sheaf_post_read(struct sheaf_socket *socket, void *buffer, size_t length,
                    sheaf_completion_handler *handler, void *context);

/*
 * Posts a write, which sends directly from `buffer`. The buffer must stay unchanged until the
 * completion. Writes complete in order, each when the peer has acknowledged all of its bytes and no
 * link refers to them. The limits are the same as for reads.
 */
int sheaf_post_write(struct sheaf_socket *socket, const void *buffer, size_t length,
                     sheaf_completion_handler *handler, void *context);

/*
 * Cancels the oldest pending request on `buffer`. It completes without waiting for earlier
 * requests, with -ECANCELED or with the bytes that a read already holds. Fails with -EBUSY for a
 * write that has begun, and with -ENOENT if there is no such request.
 */
int sheaf_cancel(struct sheaf_socket *socket, const void *buffer);

/* ---- Datagrams ---- */

struct sheaf_datagram {
    void *data;
    size_t length;               /* receiving: the buffer's size, then the datagram's length */
    struct sheaf_endpoint peer;  /* sending: port 0 for the connected peer */
    struct sheaf_endpoint local; /* its destination; sending: its source, or port 0 */
    uint32_t reserved[2];
};

/* Both return how many datagrams they sent or received, or the first datagram's error. */
int sheaf_send_datagrams(struct sheaf_socket *socket, const struct sheaf_datagram *datagrams,
                         size_t count);
int sheaf_recv_datagrams(struct sheaf_socket *socket, struct sheaf_datagram *datagrams,
                         size_t count);

/* ---- Options and statistics ---- */

enum sheaf_congestion {
    SHEAF_CUBIC,
    SHEAF_BBR,
};

enum sheaf_option {
    SHEAF_NO_DELAY,       /* 1 turns Nagle's algorithm off */
    SHEAF_SEND_BUFFER,    /* in bytes; 0, the default, tunes it automatically */
    SHEAF_RECEIVE_BUFFER, /* the same for receiving */
    SHEAF_CONGESTION,     /* enum sheaf_congestion */
    SHEAF_ECN,            /* 1 asks for ECN when connecting; a peer that asks always gets it */
    SHEAF_MAX_SEGMENT,    /* bytes, set before connecting; 0 follows the MTU */
    SHEAF_KEEPALIVE,      /* idle time before probes; 0, the default, for none */
    SHEAF_KEEPALIVE_INTERVAL,
    SHEAF_KEEPALIVE_PROBES,
    SHEAF_USER_TIMEOUT, /* how long data may stay unacknowledged; 0 for the default */
};

/* Both fail with -ENOPROTOOPT if the socket has no such option. A value out of range is -EINVAL. */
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
    uint64_t retransmits; /* in segments of the wire's size */
    uint64_t timeouts;
    uint64_t undos; /* window reductions that proved spurious and were undone */
};

int sheaf_tcp_info(const struct sheaf_socket *socket, struct sheaf_tcp_info *info);

#ifdef __cplusplus
}
#endif

#endif
