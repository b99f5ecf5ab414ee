#include "preload/local/connection.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>

#include "preload/local/holders.h"
#include "preload/local/sock_diag.h"
#include "preload/thread/timeout.h"

static struct connection connections[CONNECTIONS_MAX];
static size_t used_count;
static struct list free_connections = {{&free_connections.ends, &free_connections.ends}};

uint64_t coarse_now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
    return nanoseconds_of(time);
}

static struct connection *take_connection(const struct mapping *mapping)
{
    const struct list_node *first = list_first(&free_connections);
    if (!first && used_count < CONNECTIONS_MAX) {
        connections[used_count].channel = (struct channel *)mapping->base;
        return &connections[used_count++];
    }
    if (!first || mremap(mapping->base, mapping->size, mapping->size, MREMAP_MAYMOVE | MREMAP_FIXED,
                         CONTAINER_OF(first, struct connection, free_node)->channel) == MAP_FAILED)
        return NULL;
    return CONTAINER_OF(list_pop(&free_connections), struct connection, free_node);
}

struct connection *connection_new(const struct mapping *mapping, bool has_offered)
{
    struct connection *connection = take_connection(mapping);
    if (!connection) {
        shared_memory_unmap(mapping->base, mapping->size);
        return NULL;
    }
    struct channel *channel = connection->channel;
    const struct connection blank = {
        .reader = {&channel->rings[has_offered], .data = channel->data[has_offered]},
        .writer = {&channel->rings[!has_offered], .data = channel->data[!has_offered],
                   .is_in_kernel = true},
        .fd = -1,
        .kernel_news = 1,
        .next_state = CONNECTION_PEER_PLAIN,
    };
    memcpy(connection, &blank, offsetof(struct connection, channel));
    /* A core dump would fill in both rings. */
    madvise(channel, sizeof *channel, MADV_DONTDUMP);
    return connection;
}

void connection_free(struct connection *connection)
{
    if (mmap(connection->channel, sizeof *connection->channel, PROT_READ | PROT_WRITE,
             MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) != MAP_FAILED)
        list_append(&free_connections, &connection->free_node);
}

void connections_shrink(void)
{
    unmap_unused(connections + used_count, connections + CONNECTIONS_MAX);
}

/* A thread of the parent may have held a lock, to find that its connection was gone. */
void connections_after_fork(void)
{
    for (size_t i = 0; i < used_count && !__libc_single_threaded; i++) {
        pthread_mutex_init(&connections[i].locks[READING], NULL);
        pthread_mutex_init(&connections[i].locks[WRITING], NULL);
    }
}

void connection_read_timeouts(struct connection *connection)
{
    static const int names[] = {[READING] = SO_RCVTIMEO, [WRITING] = SO_SNDTIMEO};
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++) {
        struct timeval time = {0};
        REAL(getsockopt)(connection->fd, SOL_SOCKET, names[i], &time, &(socklen_t){sizeof time});
        const struct timespec finer = {time.tv_sec, time.tv_usec * (long)MICROSECOND};
        timeout_from_timespec(timerisset(&time) ? &finer : NULL, &connection->timeouts[i]);
    }
}

static void set_tcp_option(int fd, int name, int value)
{
    REAL(setsockopt)(fd, IPPROTO_TCP, name, &value, sizeof value);
}

/* Replies in the ring carry no acknowledgement, so Nagle's algorithm would wait 40 ms for one. */
void connection_attach(struct connection *connection, int fd)
{
    connection->fd = fd;
    connection->nonblocking = (REAL(fcntl)(fd, F_GETFL) & O_NONBLOCK) != 0;
    connection->no_delay = socket_option(fd, IPPROTO_TCP, TCP_NODELAY, 0);
    connection->cork = socket_option(fd, IPPROTO_TCP, TCP_CORK, 0);
    connection_read_timeouts(connection);
    set_tcp_option(fd, TCP_NODELAY, 1);
    if (connection->cork)
        set_tcp_option(fd, TCP_CORK, 0);
    /* A wait for connect() says nothing of later ones. */
    descriptors[fd].tcp.is_polled[WRITING] = descriptors[fd].tcp.membership.set != NULL;
    descriptors[fd].connection = connection;
    descriptors[fd].kind = KIND_CHANNEL;
    socket_set_state(fd, CONNECTION_ACCELERATED);
}

void connection_detach(struct connection *connection)
{
    const int fd = connection->fd;
    set_tcp_option(fd, TCP_QUICKACK, 1);
    if (!connection->no_delay)
        set_tcp_option(fd, TCP_NODELAY, 0);
    if (connection->cork)
        set_tcp_option(fd, TCP_CORK, 1);
    descriptors[fd].kind = KIND_CANDIDATE;
    descriptors[fd].connection = NULL;
    connection->fd = -1;
}

void connection_end(struct connection *connection)
{
    struct ring *const rings[] = {connection->reader.ring, connection->writer.ring};
    if (connection->has_ended)
        return;
    for (size_t i = 0; i < ARRAY_LENGTH(rings); i++)
        atomic_fetch_or(&rings[i]->tail, TAIL_ENDED);
    connection->has_ended = true;
    connection->item.has_edge = true;
    for (size_t i = 0; i < ARRAY_LENGTH(rings); i++) {
        sleepers_wake(&rings[i]->sleepers[READING]);
        sleepers_wake(&rings[i]->sleepers[WRITING]);
    }
}

enum route connection_route(struct connection *connection, uint64_t tail, uint32_t room)
{
    const struct writer *writer = &connection->writer;
    if (!tail_is_open(tail) || !writer->is_counting || connection->has_ended)
        return ROUTE_KERNEL;
    const uint32_t most = writer->is_in_kernel ? 0 : RING_SIZE - room;
    if (writer->tail - connection->peer_head > most) {
        const uint32_t head = writer->ring->head;
        atomic_store_explicit(&connection->peer_head, head, memory_order_release);
    }
    if (writer->tail - connection->peer_head <= most) {
        atomic_store_explicit(&connection->full_since, 0, memory_order_relaxed);
        return ROUTE_RING;
    }
    if (writer->is_in_kernel)
        return ROUTE_KERNEL;
    const uint64_t now = sheaf_now();
    const uint32_t progress = connection->peer_head + writer->ring->kernel_read;
    if (!connection->full_since || connection->full_progress != progress) {
        connection->full_progress = progress;
        connection->full_since = now;
    }
    return now < connection->full_since + RING_FULL_TIMEOUT ? ROUTE_NONE : ROUTE_KERNEL;
}

/* A peer that dies with unread bytes in its socket sends a reset, so we report one for the ring. */
static void end_as_closing(struct connection *connection, unsigned events)
{
    const struct writer *writer = &connection->writer;
    if (!connection->has_ended && !(writer->ring->tail & TAIL_ENDED) &&
        !(events & (POLLERR | POLLHUP)) && writer->ring->head != writer->tail)
        connection->error = -ECONNRESET;
    connection->next_state = CONNECTION_CLOSING;
    connection_end(connection);
}

/* The bare system call is no cancellation point, so the caller may hold a lock. */
unsigned connection_poll_kernel(struct connection *connection)
{
    struct pollfd polled = {connection->fd, READABLE | WRITABLE | POLLPRI | POLLRDHUP, 0};
    const unsigned news = connection->kernel_news;
    while (REAL(syscall)(SYS_ppoll, &polled, 1, &(struct timespec){0}, NULL, 0) < 0 &&
           errno == EINTR)
        continue;
    const unsigned events = (unsigned short)polled.revents;
    connection->kernel_full_at = news - ((events & WRITABLE) != 0);
    connection->kernel_quiet_at = news - ((events & ~(unsigned)WRITABLE) != 0);
    if (events & (POLLRDHUP | POLLERR | POLLHUP))
        end_as_closing(connection, events);
    return events;
}

unsigned connection_poll(struct connection *connection, unsigned wanted)
{
    const struct unread unread = reader_unread(&connection->reader, connection->reader.head);
    if (unread.tail & TAIL_ENDED)
        connection_end(connection);
    unsigned events = unread.in_ring && !unread.in_kernel ? READABLE : 0;
    unsigned kernel_events = ~(unsigned)WRITABLE;
    const unsigned news = connection->kernel_news;
    bool asks_kernel =
        connection->kernel_quiet_at != news || (unread.in_kernel && wanted & READABLE);
    if (wanted & WRITABLE) {
        const enum route route =
            connection_route(connection, connection->writer.ring->tail, RING_ROOM_MIN);
        events |= route == ROUTE_RING ? WRITABLE : 0;
        kernel_events |= route == ROUTE_KERNEL ? WRITABLE : 0;
        asks_kernel |= route == ROUTE_KERNEL && connection->kernel_full_at != news;
    }
    if (asks_kernel)
        events |= connection_poll_kernel(connection) & kernel_events;
    return connection->error ? events | READABLE | WRITABLE | POLLERR | POLLHUP : events;
}

/* A program that waits in a way that we cannot see, such as io_uring, would miss the ring's bytes.
 */
static bool may_start_counting(const struct connection *connection)
{
    const struct descriptor *descriptor = &descriptors[connection->fd];
    return !descriptor->kernel_calls[READING] && !descriptor->kernel_calls[CONTROLLING] &&
           (descriptor->tcp.is_polled[READING] || !connection->nonblocking) &&
           (connection->item.set || !descriptor->tcp.membership.set) && !descriptor->tcp.second.set;
}

void connection_open_ring(struct connection *connection)
{
    struct reader *reader = &connection->reader;
    uint64_t tail = reader->ring->tail;
    if ((tail & (TAIL_COUNTED | TAIL_OPEN | TAIL_ENDED)) != TAIL_COUNTED ||
        connection->kernel_sleepers)
        return;
    if (!reader->is_counting) {
        const int64_t read =
            may_start_counting(connection) ? socket_bytes_read(connection->fd) : -1;
        if (read < 0)
            return;
        reader->kernel_read = (uint64_t)read;
        reader->is_counting = true;
    }
    atomic_compare_exchange_strong(&reader->ring->tail, &tail, tail | TAIL_OPEN);
}

static void free_pages(uint8_t *data)
{
    const size_t page = (size_t)getpagesize();
    const size_t lead = -(uintptr_t)data % page;
    madvise(data + lead, (RING_SIZE - lead) / page * page, MADV_REMOVE);
}

/* Either end may be asleep outside any call of ours, so each looks after both rings. */
void connection_trim(struct connection *connection)
{
    struct reader *reader = &connection->reader;
    const struct writer *writer = &connection->writer;
    const bool was_inside = local_lock(&connection->locks[READING]);
    pthread_mutex_lock(&connection->locks[WRITING]);
    connection->trim_time = 0;
    if (connection->fd >= 0) {
        ring_close(reader->ring);
        if (!reader_unread(reader, reader->head).in_ring)
            free_pages(reader->data);
        if (writer->ring->head == writer->tail)
            free_pages(writer->data);
        if (reader->is_counting)
            connection_open_ring(connection);
    }
    pthread_mutex_unlock(&connection->locks[WRITING]);
    local_unlock(&connection->locks[READING], was_inside);
}
