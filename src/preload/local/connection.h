/*
 * Keeps this process's end of a channel, and says what it is ready for.
 *
 * A connection's memory, and the address range of its channel, are never freed but only used again.
 * So a thread may look at one without a lock while another closes it.
 */
#ifndef PRELOAD_LOCAL_CONNECTION_H
#define PRELOAD_LOCAL_CONNECTION_H

#include <poll.h>

#include "base/list.h"
#include "os/shared_memory.h"
#include "preload/local/descriptors.h"
#include "preload/local/doorbell.h"

/* Each is one mapping, of which Linux allows a process 65,530. */
#define CONNECTIONS_MAX 16384

#define READABLE (POLLIN | POLLRDNORM)
#define WRITABLE (POLLOUT | POLLWRNORM)

/* A ring counts as writable with this much room. */
#define RING_ROOM_MIN (RING_SIZE / 4)

/* If a ring is full and its reader does nothing for this long, the writer uses the kernel's
 * buffers. */
#define RING_FULL_TIMEOUT (10 * MILLISECOND)

/* Only the holder of the lock changes the fields of these two. */
struct reader {
    struct ring *ring;
    _Atomic uint32_t head;
    atomic_bool is_counting; /* `kernel_read` is valid */
    _Atomic uint64_t kernel_read;
    uint8_t *data;
};

struct writer {
    struct ring *ring;
    _Atomic uint32_t tail;
    atomic_bool is_counting;
    atomic_bool is_in_kernel; /* the latest bytes went there */
    uint32_t base;
    uint64_t kernel_sent;
    uint64_t bulk_bytes; /* that did not fit in RING_SMALL_SIZE, without a long pause */
    uint64_t bulk_time;
    uint8_t *data;
};

/* A socket's entry in an epoll set, under that set's lock. */
struct epoll_item {
    struct list_node node;
    struct epoll_set *_Atomic set; /* the kernel's entry there is ours; NULL if there is none */
    bool is_member;                /* as the program sees it */
    uint32_t events;               /* 0 once a one-shot has fired */
    uint32_t reported_tail;
    atomic_bool has_edge; /* besides new bytes in the ring */
    atomic_bool was_used; /* bytes have moved through a ring since the set last looked */
    uint64_t idle_limit;  /* the set's count of waits at which it returns to the kernel */
    epoll_data_t data;
};

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): the fields are grouped by their use */
struct connection {
    struct epoll_item item;
    struct reader reader;
    struct writer writer;
    atomic_int fd; /* -1 unless it is attached */

    atomic_bool has_ended;
    atomic_int error;            /* negated, and not yet reported */
    atomic_bool was_blocked;     /* a write has stopped short since epoll last reported room */
    atomic_bool sleeps_long;     /* the latest blocking read did */
    atomic_uint kernel_sleepers; /* threads that need the ring to stay closed */
    _Atomic uint32_t peer_head;  /* as last seen */
    _Atomic uint64_t trim_time;  /* when to free the pages of the rings, or 0 while they are few */
    _Atomic uint64_t full_since; /* or 0 */
    _Atomic uint32_t full_progress; /* how far the reader was at that time */
    _Atomic uint64_t kernel_polled; /* by the coarse clock */

    /* Rises when the kernel's socket may have changed. The others: its value at the latest poll. */
    atomic_uint kernel_news;
    atomic_uint kernel_quiet_at; /* that found no input and no error */
    atomic_uint kernel_full_at;  /* that found no room */

    /* The program's settings. The kernel's socket has TCP_NODELAY and no cork meanwhile. */
    atomic_bool nonblocking;
    int no_delay;
    int cork;
    uint64_t timeouts[2]; /* by direction, or NEVER */

    int syn_count;
    uint64_t proof;                   /* see handshake.c */
    enum connection_state next_state; /* once the channel is gone */
    bool is_handed;                   /* sockets_hand_over() is at work on it */

    /* These outlast a connection. */
    struct channel *channel;
    pthread_mutex_t locks[2]; /* by direction */
    struct list_node free_node;
};

/* Returns NULL unless `fd` has a channel. */
static inline struct connection *connection_of(int fd)
{
    return descriptor_kind(fd) == KIND_CHANNEL ? descriptors[fd].connection : NULL;
}

static inline void descriptor_record_poll(int fd, unsigned events)
{
    if (events & READABLE)
        atomic_store_explicit(&descriptors[fd].tcp.is_polled[READING], true, memory_order_relaxed);
    if (events & WRITABLE)
        atomic_store_explicit(&descriptors[fd].tcp.is_polled[WRITING], true, memory_order_relaxed);
}

/* ---- These need the table's lock ---- */

/* Takes the mapping of a channel, also when it returns NULL because there are too many. */
struct connection *connection_new(const struct mapping *mapping, bool has_offered);
void connection_free(struct connection *connection);

/* Gives the candidate `fd` its channel, or takes it away. Detaching needs both of its locks. */
void connection_attach(struct connection *connection, int fd);
void connection_detach(struct connection *connection);

void connection_read_timeouts(struct connection *connection);
void connections_after_fork(void);

/* Call it once, when there will be no new connections. */
void connections_shrink(void);

/* ---- These need no lock ---- */

/* What the reader has to take next. */
struct unread {
    uint64_t tail;
    uint64_t in_kernel; /* bytes that are known to come first */
    uint32_t in_ring;
};

static inline struct unread reader_unread(const struct reader *reader, uint32_t head)
{
    const struct ring *ring = reader->ring;
    const uint64_t sent = atomic_load_explicit(&ring->kernel_sent, memory_order_acquire);
    struct unread unread = {.tail = atomic_load(&ring->tail)};
    if (!reader->is_counting)
        return unread;
    unread.in_ring = tail_position(unread.tail) - head;
    if (unread.in_ring > RING_SIZE)
        return (struct unread){.tail = TAIL_ENDED};
    const uint64_t first = unread.in_ring ? ring->kernel_before : sent;
    const uint64_t read = reader->kernel_read;
    unread.in_kernel = first - MIN(first, read);
    return unread;
}

/* Whether it has ended and has nothing left to deliver, so that the kernel can take over. */
static inline bool connection_is_finished(const struct connection *connection)
{
    return connection->has_ended && !connection->error &&
           !reader_unread(&connection->reader, connection->reader.head).in_ring;
}

/* Whether connection_settle() has work to do. */
static inline bool connection_is_unsettled(const struct connection *connection)
{
    return connection->has_ended &&
           (connection_is_finished(connection) || connection->writer.ring->resend == RESEND_ASKED);
}

/* No more bytes enter either ring, and the sleepers of both ends wake. */
void connection_end(struct connection *connection);

enum route {
    ROUTE_RING,
    ROUTE_KERNEL,
    ROUTE_NONE, /* the ring is full */
};

/* Where the next bytes go. `tail` is the outgoing ring's, which must have `room` bytes free. */
enum route connection_route(struct connection *connection, uint64_t tail, uint32_t room);

/* Polls the kernel's socket, and ends the channel if that is closing. Returns poll()'s bits. */
unsigned connection_poll_kernel(struct connection *connection);

/* Returns the events that hold. It may omit those that are not `wanted`. */
unsigned connection_poll(struct connection *connection, unsigned wanted);

/*
 * Returns when a sleep has to end, for RING_FULL_TIMEOUT or for connection_trim(); or NEVER. `now`
 * was read before the latest connection_poll().
 */
static inline uint64_t connection_deadline(const struct connection *connection, unsigned wanted,
                                           uint64_t now)
{
    const uint64_t trim_time = connection->trim_time;
    const uint64_t full_since = wanted & WRITABLE ? connection->full_since : 0;
    const uint64_t overflow = full_since + RING_FULL_TIMEOUT;
    return MIN(trim_time ? trim_time : NEVER, full_since && overflow > now ? overflow : NEVER);
}

static inline bool connection_needs_trim(const struct connection *connection, uint64_t now)
{
    return connection->trim_time && connection->trim_time <= now;
}

/* Frees the pages of the rings that are empty. Call it with no lock held. */
void connection_trim(struct connection *connection);

/* Lets the writer use the ring, if all is ready for that. It needs the lock for reading. */
void connection_open_ring(struct connection *connection);

/* The clock in steps of a few milliseconds, which is much cheaper to read. */
uint64_t coarse_now(void);

#endif
