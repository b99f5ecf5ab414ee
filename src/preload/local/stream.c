#include "preload/local/stream.h"

#include <string.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "buf/pool.h"
#include "os/clock.h"
#include "preload/local/holders.h"
#include "preload/local/sock_diag.h"

/* Each end publishes its progress this often, so that both copy at the same time. */
#define STEP_SIZE (64 * KIB)

#define TRIM_DELAY SECOND
#define BULK_MIN RING_SIZE

size_t transfer_describe(const struct transfer *transfer, size_t limit, struct msghdr *message,
                         struct iovec pieces[TRANSFER_PIECES_MAX])
{
    struct iov_cursor cursor = transfer->cursor;
    cursor.left = MIN(cursor.left, limit);
    *message = (struct msghdr){.msg_iov = pieces};
    while (cursor.left && message->msg_iovlen < TRANSFER_PIECES_MAX) {
        pieces[message->msg_iovlen] = iov_cursor_next(&cursor);
        iov_cursor_advance(&cursor, pieces[message->msg_iovlen++].iov_len);
    }
    return cursor.done - transfer->cursor.done;
}

void transfer_advance(struct transfer *transfer, size_t length)
{
    for (size_t step = 0; length; length -= step) {
        step = MIN(iov_cursor_next(&transfer->cursor).iov_len, length);
        iov_cursor_advance(&transfer->cursor, step);
    }
}

/* The bare system call is no cancellation point. */
static ssize_t call_kernel(long call, int fd, struct msghdr *message, int flags)
{
    const ssize_t result = REAL(syscall)(call, fd, message, flags | MSG_DONTWAIT | MSG_NOSIGNAL);
    return result < 0 ? -errno : result;
}

/* A signal ends a transfer that is longer than a ring, as it ends one that has to wait in Linux. */
static bool goes_on(const struct transfer *transfer)
{
    return transfer->cursor.left && !(this_thread.deferred && transfer->cursor.done > RING_SIZE);
}

/* ---- Reading ---- */

/* Returns how many bytes it took. */
static uint32_t read_ring(struct connection *connection, struct transfer *transfer, uint32_t head,
                          uint32_t queued)
{
    struct reader *reader = &connection->reader;
    const uint32_t offset = head - atomic_load_explicit(&reader->ring->base, memory_order_relaxed);
    const uint32_t length = (uint32_t)MIN(MIN(queued, STEP_SIZE), transfer->cursor.left);
    for (uint32_t done = 0; done < length;) {
        const struct iovec room = iov_cursor_next(&transfer->cursor);
        const struct iovec span =
            ring_span(reader->data, offset + done, MIN(length - done, room.iov_len));
        if (!(transfer->flags & MSG_TRUNC))
            copy_bytes(room.iov_base, span.iov_base, span.iov_len);
        iov_cursor_advance(&transfer->cursor, span.iov_len);
        done += (uint32_t)span.iov_len;
    }
    if (transfer->flags & MSG_PEEK)
        return length;
    if (offset + length > RING_SMALL_SIZE)
        atomic_store_explicit(&connection->trim_time, coarse_now() + TRIM_DELAY,
                              memory_order_relaxed);
    atomic_store_explicit(&reader->head, head + length, memory_order_release);
    if (queued - length > RING_SIZE - 2 * RING_ROOM_MIN) {
        atomic_store_explicit(&reader->ring->head, head + length, memory_order_release);
    } else {
        atomic_exchange(&reader->ring->head, head + length);
        sleepers_wake(&reader->ring->sleepers[WRITING]);
    }
    return length;
}

/* Returns 1 if there may be more, and else what stream_read() does. */
static int read_kernel(struct connection *connection, struct transfer *transfer,
                       const struct unread *unread, size_t limit)
{
    struct reader *reader = &connection->reader;
    struct iovec pieces[TRANSFER_PIECES_MAX];
    struct msghdr message;
    const size_t room = transfer_describe(transfer, limit, &message, pieces);
    const ssize_t got = call_kernel(SYS_recvmsg, connection->fd, &message,
                                    transfer->flags & (MSG_PEEK | MSG_TRUNC));
    if (got > 0) {
        transfer_advance(transfer, (size_t)got);
        if (!(transfer->flags & MSG_PEEK)) {
            reader->kernel_read += (size_t)got;
            reader->ring->kernel_read = (uint32_t)reader->kernel_read;
        }
        return (size_t)got == room ? 1 : -EAGAIN;
    }
    if (got == -EAGAIN)
        return -EAGAIN;
    connection_poll_kernel(connection);
    connection_end(connection);
    /* The bytes that came before the ring's are lost, so these must not follow. */
    if (unread->in_ring)
        reader->head = tail_position(reader->ring->tail);
    const int pending = atomic_exchange(&connection->error, 0);
    return got < 0 ? (int)got : pending ? pending : unread->in_ring ? -ECONNRESET : 0;
}

/* Whether the socket holds what the writer has not announced: its end, as a rule. */
static bool kernel_has_input(struct connection *connection, bool must_know)
{
    const uint64_t now = must_know ? coarse_now() : 0;
    if (connection->kernel_quiet_at == connection->kernel_news &&
        (!must_know || connection->kernel_polled == now))
        return false;
    atomic_store_explicit(&connection->kernel_polled, now, memory_order_relaxed);
    return (connection_poll_kernel(connection) & (POLLIN | POLLERR | POLLHUP)) != 0;
}

/* A peek cannot see past the bytes of the socket that it has already seen. */
int stream_read(struct connection *connection, struct transfer *transfer)
{
    struct reader *reader = &connection->reader;
    uint32_t head = reader->head;
    size_t peeked = 0; /* in the socket */
    int result = 1;
    while (result > 0 && goes_on(transfer)) {
        const bool has_ended = connection->has_ended;
        const struct unread unread = reader_unread(reader, head);
        if (unread.tail & TAIL_ENDED)
            connection_end(connection);
        if (unread.in_ring && unread.in_kernel <= peeked) {
            head += read_ring(connection, transfer, head, unread.in_ring);
            atomic_store_explicit(&connection->item.was_used, true, memory_order_relaxed);
        } else if (!peeked && (unread.in_kernel || !tail_is_open(unread.tail) || has_ended)) {
            const size_t before = transfer->cursor.done;
            /* Nothing enters a closed ring, so all that the socket holds is next. */
            const bool is_closed = !unread.in_ring && !tail_is_open(unread.tail);
            result = read_kernel(connection, transfer, &unread,
                                 is_closed || !unread.in_kernel ? SIZE_MAX : unread.in_kernel);
            peeked = transfer->flags & MSG_PEEK ? transfer->cursor.done - before : 0;
        } else if (!peeked && kernel_has_input(connection, !transfer->cursor.done)) {
            ring_close(reader->ring);
        } else {
            result = -EAGAIN;
        }
    }
    if (result > 0 && transfer->cursor.left)
        connection->item.has_edge = true;
    connection_open_ring(connection);
    return MIN(result, 0);
}

/* ---- Writing ---- */

static ssize_t read_file(const struct transfer *transfer, struct iovec room)
{
    const ssize_t got = REAL(syscall)(SYS_pread64, transfer->file->fd, room.iov_base, room.iov_len,
                                      transfer->file->start + (off64_t)transfer->cursor.done);
    return got < 0 ? -errno : got;
}

/* Copies without advancing the transfer, since the commit may fail. */
static ssize_t fill(const struct writer *writer, const struct transfer *transfer, uint32_t length)
{
    const uint32_t offset = writer->tail - writer->base;
    if (transfer->file)
        return read_file(transfer, ring_span(writer->data, offset, length));
    struct iov_cursor cursor = transfer->cursor;
    for (uint32_t done = 0; done < length;) {
        const struct iovec next = iov_cursor_next(&cursor);
        const struct iovec span =
            ring_span(writer->data, offset + done, MIN(length - done, next.iov_len));
        copy_bytes(span.iov_base, next.iov_base, span.iov_len);
        iov_cursor_advance(&cursor, span.iov_len);
        done += (uint32_t)span.iov_len;
    }
    return length;
}

/* Looking at the reader's head costs a cache miss, so this does it once for each page. */
static void rewind_if_empty(struct connection *connection, size_t length)
{
    struct writer *writer = &connection->writer;
    const size_t offset = writer->tail - writer->base;
    if (offset + length <= RING_REWIND_OFFSET ||
        (offset % 4096 + length < 4096 && !writer->is_in_kernel))
        return;
    const uint32_t head = writer->ring->head;
    if (head != writer->tail)
        return;
    atomic_store_explicit(&connection->peer_head, head, memory_order_release);
    writer->base = head;
    atomic_store_explicit(&writer->ring->base, head, memory_order_relaxed);
}

/* Touching new pages costs more than the kernel's way, and pays only if they are used again. */
static bool is_worth_pages(struct connection *connection, size_t length, uint64_t now)
{
    struct writer *writer = &connection->writer;
    if ((uint32_t)(writer->tail - writer->base) + length <= RING_SMALL_SIZE)
        return true;
    if (now - writer->bulk_time > TRIM_DELAY)
        writer->bulk_bytes = 0;
    writer->bulk_time = now;
    writer->bulk_bytes += length;
    if (writer->bulk_bytes < BULK_MIN)
        return false;
    atomic_store_explicit(&connection->trim_time, now + TRIM_DELAY, memory_order_relaxed);
    return true;
}

/* These two return 1 if the transfer can go on, and else what stream_write() does. */
static int write_ring(struct connection *connection, struct transfer *transfer, uint64_t tail)
{
    struct writer *writer = &connection->writer;
    const uint32_t room = RING_SIZE - MIN(writer->tail - connection->peer_head, RING_SIZE);
    if (!room)
        return -EAGAIN;
    PREFETCH_TO_WRITE(&writer->ring->tail);
    const ssize_t length =
        fill(writer, transfer, (uint32_t)MIN(MIN(room, STEP_SIZE), transfer->cursor.left));
    if (length <= 0)
        return (int)length;
    if (writer->is_in_kernel)
        writer->ring->kernel_before = writer->kernel_sent;
    const uint32_t position = writer->tail + (uint32_t)length;
    if (!atomic_compare_exchange_strong(&writer->ring->tail, &tail,
                                        (uint64_t)position << 32 | (uint32_t)tail))
        return 1;
    atomic_store_explicit(&writer->tail, position, memory_order_release);
    atomic_store_explicit(&writer->is_in_kernel, false, memory_order_release);
    atomic_store_explicit(&connection->item.was_used, true, memory_order_relaxed);
    transfer_advance(transfer, (size_t)length);
    sleepers_wake(&writer->ring->sleepers[READING]);
    return 1;
}

/* sendfile() has no MSG_DONTWAIT, so a blocking socket gets only what is sure to fit. */
static ssize_t send_file(struct connection *connection, struct transfer *transfer, size_t *length)
{
    off64_t position = transfer->file->start + (off64_t)transfer->cursor.done;
    *length = transfer->cursor.left;
    if (!connection->nonblocking) {
        if (!(connection_poll_kernel(connection) & (POLLOUT | POLLERR | POLLHUP)))
            return -EAGAIN;
        const int buffer = socket_option(connection->fd, SOL_SOCKET, SO_SNDBUF, 0);
        *length = MIN(*length, (size_t)buffer / 8 + 1);
    }
    const ssize_t sent = REAL(sendfile64)(connection->fd, transfer->file->fd, &position, *length);
    if (sent < 0 && errno == EPIPE)
        transfer->flags |= MSG_NOSIGNAL; /* the kernel has raised it */
    return sent < 0 ? -errno : sent;
}

static int write_kernel(struct connection *connection, struct transfer *transfer, uint64_t tail)
{
    if (tail & TAIL_ENDED) {
        connection_end(connection);
        stream_answer_resend(connection);
    }
    struct writer *writer = &connection->writer;
    struct iovec pieces[TRANSFER_PIECES_MAX];
    struct msghdr message;
    size_t length = transfer_describe(transfer, SIZE_MAX, &message, pieces);
    const ssize_t sent = transfer->file ? send_file(connection, transfer, &length)
                                        : call_kernel(SYS_sendmsg, connection->fd, &message, 0);
    if (sent > 0) {
        transfer_advance(transfer, (size_t)sent);
        writer->is_in_kernel = true;
        writer->kernel_sent += (size_t)sent;
        atomic_exchange(&writer->ring->kernel_sent, writer->kernel_sent);
        /* The kernel wakes all other sleepers. */
        if (writer->ring->sleepers[READING].call == DOORBELL_FUTEX)
            doorbell_wake_sleepers(&writer->ring->sleepers[READING]);
    }
    if ((size_t)sent == length || (sent > 0 && transfer->file))
        return 1;
    /* poll() may have promised room in the ring. */
    writer->bulk_bytes = BULK_MIN;
    connection_poll_kernel(connection);
    return sent <= 0 ? (int)sent : -EAGAIN;
}

static void start_counting(struct connection *connection)
{
    struct writer *writer = &connection->writer;
    const int64_t written = descriptors[connection->fd].kernel_calls[WRITING]
                                ? -1
                                : socket_bytes_written(connection->fd);
    if (written < 0)
        return;
    writer->kernel_sent = (uint64_t)(written - connection->syn_count);
    writer->ring->kernel_sent = writer->kernel_sent;
    writer->bulk_bytes = writer->kernel_sent;
    writer->bulk_time = coarse_now();
    writer->is_counting = true;
    atomic_fetch_or(&writer->ring->tail, TAIL_COUNTED);
}

int stream_write(struct connection *connection, struct transfer *transfer)
{
    if (!connection->writer.is_counting)
        start_counting(connection);
    /* Without this, a program that only writes would not learn that its peer is gone. */
    const uint64_t now = coarse_now();
    if (connection->kernel_polled != now) {
        connection->kernel_polled = now;
        connection_poll_kernel(connection);
    }
    if (connection->error)
        return atomic_exchange(&connection->error, 0);
    int result = 1;
    while (result > 0 && goes_on(transfer)) {
        const uint64_t tail = connection->writer.ring->tail;
        enum route route =
            connection_route(connection, tail, (uint32_t)MIN(transfer->cursor.left, STEP_SIZE));
        /* A program that waits in a way that we cannot see must get its EAGAIN from the kernel. */
        if (route == ROUTE_NONE && !transfer_may_wait(transfer, connection) &&
            !descriptors[connection->fd].tcp.is_polled[WRITING])
            route = ROUTE_KERNEL;
        if (route == ROUTE_RING)
            rewind_if_empty(connection, transfer->cursor.left);
        if (route == ROUTE_RING && !is_worth_pages(connection, transfer->cursor.left, now))
            route = ROUTE_KERNEL;
        result = route == ROUTE_RING     ? write_ring(connection, transfer, tail)
                 : route == ROUTE_KERNEL ? write_kernel(connection, transfer, tail)
                                         : -EAGAIN;
    }
    if (result > 0 && transfer->cursor.left)
        connection->item.has_edge = true;
    if (result == -EAGAIN)
        connection->was_blocked = true;
    return MIN(result, 0);
}

/* After bytes that followed the ring's, it is too late. */
void stream_answer_resend(struct connection *connection)
{
    struct writer *writer = &connection->writer;
    uint32_t resend = RESEND_NONE;
    if (atomic_compare_exchange_strong(&writer->ring->resend, &resend, RESEND_DONE) ||
        resend != RESEND_ASKED ||
        !atomic_compare_exchange_strong(&writer->ring->resend, &resend, RESEND_RUNNING))
        return;
    const uint32_t head = writer->ring->head;
    const uint32_t unread = writer->tail - head;
    ssize_t sent = 0;
    if (!writer->is_in_kernel && unread && unread <= RING_SIZE) {
        struct iovec pieces[] = {ring_span(writer->data, head - writer->base, unread),
                                 {writer->data, 0}};
        pieces[1].iov_len = unread - pieces[0].iov_len;
        sent = call_kernel(SYS_sendmsg, connection->fd,
                           &(struct msghdr){.msg_iov = pieces, .msg_iovlen = 2}, 0);
    }
    writer->ring->resend = RESEND_DONE + RESEND_UNIT * (uint32_t)MAX(sent, 0);
}
