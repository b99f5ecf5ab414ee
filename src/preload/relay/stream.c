/*
 * Relays a TCP connection.
 *
 * The only way to reset a Unix socket is to close its other end with unread data. So the relay
 * peeks at what the programs write, and always leaves the last byte of it unread; at the start it
 * writes one itself. `kept` counts the bytes at the front that are no longer to be sent. While the
 * socket connects there are so many of them that the programs' end is not writable.
 */
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "preload/fd/holders.h"
#include "preload/relay/relay.h"
#include "preload/relay/resets.h"
#include "preload/sockets/stream.h"
#include "preload/thread/drive.h"

#define SPANS_MAX 64

/* Each byte may be a write of its own, which takes 1 KiB of the send buffer. */
#define KEPT_MAX 16

#define SEND_BUFFER_MIN ((int)(16 * KIB))
#define SMALL_WRITE (2 * KIB)   /* whose buffer is less than a quarter of that, doubled */
#define SHORT_MESSAGE (4 * KIB) /* one that a program may answer at once */

/* Returns how many there were. */
static size_t discard(const struct relay *relay, size_t length)
{
    size_t done = 0;
    while (done < length) {
        const size_t wanted = MIN(length - done, sizeof relay_buffer);
        const ssize_t got = REAL(recv)(relay->end, relay_buffer, wanted, MSG_DONTWAIT);
        if (got <= 0)
            break;
        done += (size_t)got;
    }
    return done;
}

static void keep_one_byte(struct relay *relay)
{
    if (relay->kept > 1)
        relay->kept -= discard(relay, relay->kept - 1);
}

/*
 * The byte keeps its whole buffer in the kernel, and a Unix socket is writable only while at most a
 * quarter of its send buffer is used. So with a small one, no byte of a long write is kept.
 */
static void trim_kept(struct relay *relay, size_t written, bool is_rest_left)
{
    const bool is_long = written > SMALL_WRITE || relay->is_amid_long_write;
    relay->is_amid_long_write = is_long && is_rest_left;
    if (relay->has_small_buffer && is_long)
        relay->kept -= discard(relay, relay->kept);
    else if (relay->has_small_buffer || relay->kept > KEPT_MAX)
        keep_one_byte(relay);
}

static int buffer_size(const struct socket *socket, enum option option)
{
    return options_include(&socket->options, option)
               ? MIN(socket_option(socket, option) / 2, (int)RELAY_BUFFER_SIZE)
               : (int)RELAY_BUFFER_SIZE;
}

void relay_size_buffers(struct relay *relay, int shared)
{
    if (relay->role != ROLE_CONNECTING && relay->role != ROLE_CONNECTED)
        return;
    relay_set_send_buffer(relay->end, buffer_size(relay->socket, OPTION_RECEIVE_BUFFER));
    relay_set_send_buffer(shared,
                          MAX(buffer_size(relay->socket, OPTION_SEND_BUFFER), SEND_BUFFER_MIN));
    relay->has_small_buffer = send_buffer_is_small(kernel_option(shared, SOL_SOCKET, SO_SNDBUF));
    if (relay->has_small_buffer && relay->role == ROLE_CONNECTED && relay->has_sent)
        relay->kept -= discard(relay, relay->kept);
}

static size_t unread_bytes(const struct relay *relay)
{
    int count = 0;
    REAL(ioctl)(relay->end, FIONREAD, &count);
    return (size_t)count;
}

size_t relay_stream_backlog(const struct relay *relay)
{
    const size_t unread = relay->role == ROLE_CONNECTED ? unread_bytes(relay) : 0;
    return unread - MIN(unread, relay->kept);
}

static void become_connected(struct relay *relay)
{
    relay->role = ROLE_CONNECTED;
    if (relay->connect_blocks)
        relay->socket->phase = SOCKET_CONNECTED;
    relay_label(relay, LABEL_CONNECTED, 0);
    keep_one_byte(relay);
}

/* A Unix socket is writable while at most a quarter of its send buffer is used. */
void relay_stream_begin(struct relay *relay, int shared)
{
    const struct socket_status status = socket_status(relay->socket);
    relay->role = ROLE_CONNECTING;
    relay_size_buffers(relay, shared);
    const size_t quarter =
        status.was_connected ? 0 : (size_t)kernel_option(shared, SOL_SOCKET, SO_SNDBUF) / 4;
    const size_t lengths[] = {MIN(quarter, sizeof relay_buffer), 1};
    if (quarter) {
        discard(relay, SIZE_MAX);
        memset(relay_buffer, 0, lengths[0]);
    }
    for (size_t i = !quarter; i < ARRAY_LENGTH(lengths); i++) {
        const ssize_t sent = REAL(send)(shared, relay_buffer, lengths[i], MSG_DONTWAIT);
        relay->kept += (size_t)MAX(sent, 0);
    }
    if (status.was_connected)
        become_connected(relay);
    if (relay->socket->writing_shut)
        REAL(shutdown)(shared, SHUT_WR);
    if (relay->socket->reading_shut)
        REAL(shutdown)(shared, SHUT_RD);
}

/* ---- From the stack to the programs ---- */

/* Returns how many of the next bytes to pass at once, and adds MSG_OOB for the urgent byte. */
static size_t limit_to_mark(struct sheaf_socket *handle, int *flags)
{
    struct urgent_mark mark;
    if (!stack_urgent_mark(handle, false, &mark))
        return SIZE_MAX;
    *flags |= mark.distance ? 0 : MSG_OOB;
    return MAX(mark.distance, 1);
}

/* After SHUT_RD the programs' end takes no more, so the data is dropped. */
static void pass_received(struct relay *relay)
{
    struct sheaf_socket *handle = relay->socket->handle;
    struct sheaf_span spans[SPANS_MAX];
    struct iovec pieces[SPANS_MAX];
    while (!relay->is_full && stack_status(handle).readable) {
        const int count = sheaf_peek(handle, spans, SPANS_MAX);
        size_t length = 0;
        if (count <= 0)
            return;
        int flags = MSG_DONTWAIT | MSG_NOSIGNAL;
        const size_t limit = limit_to_mark(handle, &flags);
        for (int i = 0; i < count; i++) {
            pieces[i] = (struct iovec){(void *)spans[i].data, MIN(spans[i].length, limit - length)};
            length += pieces[i].iov_len;
        }
        const struct msghdr message = {.msg_iov = pieces, .msg_iovlen = (size_t)count};
        ssize_t sent = REAL(sendmsg)(relay->end, &message, flags);
        /* A Unix socket has urgent data only from Linux 5.15 on. */
        if (sent < 0 && errno == EOPNOTSUPP)
            sent = REAL(sendmsg)(relay->end, &message, flags & ~MSG_OOB);
        if (sent < 0 && errno != EAGAIN && errno != EPIPE) {
            relay_retry_later(relay);
            return;
        }
        const size_t done = sent < 0 && errno == EPIPE ? length : (size_t)MAX(sent, 0);
        sheaf_consume(handle, done);
        relay_set_full(relay, done < length);
        if (length <= SHORT_MESSAGE)
            loop_expect_answer(process_loop);
    }
}

/* ---- From the programs to the stack ---- */

static void pass_written(struct relay *relay)
{
    if (!relay->has_input || relay->sent_fin || !stack_is_writable(relay->socket->handle))
        return;
    /* Sending may run the loop, and what that reports is about later writes. */
    const bool is_last = relay->input_ended;
    relay->has_input = false;
    const ssize_t got =
        REAL(recv)(relay->end, relay_buffer, sizeof relay_buffer, MSG_PEEK | MSG_DONTWAIT);
    const size_t length = (size_t)MAX(got, 0) - MIN((size_t)MAX(got, 0), relay->kept);
    const struct iovec piece = {relay_buffer + relay->kept, length};
    const ssize_t sent =
        length ? stream_send(relay->socket, &piece, 1, MSG_DONTWAIT | MSG_NOSIGNAL) : 0;
    relay->kept += (size_t)MAX(sent, 0);
    relay->has_sent |= sent > 0;
    if (sent > 0)
        trim_kept(relay, length, sent < (ssize_t)length || got == sizeof relay_buffer);
    if (sent < (ssize_t)length) {
        relay->has_input = true;
    } else if (got == sizeof relay_buffer) {
        relay->has_input = true;
        relay_schedule(relay);
    } else if (is_last) {
        relay->sent_fin = true;
        OUTSIDE(shutdown(relay->fd, SHUT_WR));
    }
}

bool relay_stream_flush(struct relay *relay)
{
    relay->has_input = true;
    if (socket_status(relay->socket).stage != STAGE_CONNECTED)
        return true;
    pass_written(relay);
    return !relay_stream_backlog(relay);
}

static void free_rest(const struct sheaf_completion *completion, void *rest)
{
    (void)completion;
    free(rest);
}

/* The stack takes all that is left, so that its usual rules for a closed socket apply. */
static void finish(struct relay *relay)
{
    struct sheaf_socket *handle = relay->socket->handle;
    const bool left_data_unread = kernel_option(relay->end, SOL_SOCKET, SO_ERROR) == ECONNRESET;
    discard(relay, relay->kept);
    const size_t length = unread_bytes(relay);
    void *rest = length ? malloc(length) : NULL;
    const bool is_posted =
        rest && REAL(recv)(relay->end, rest, length, MSG_DONTWAIT) == (ssize_t)length &&
        stream_post_write(relay->socket, (struct iovec){rest, length}, free_rest, rest) == 0;
    if (!is_posted)
        free(rest);
    if ((left_data_unread || (length && !is_posted)) && stack_status(handle).stage != STAGE_CLOSED)
        socket_renew(relay->socket);
    else if (relay->unclaimed >= 0)
        sheaf_shutdown(handle);
}

/* Writes fail from now on, and reads once they have had what was received. */
static bool pass_failure(struct relay *relay, const struct socket_status *status)
{
    if (!status->readable) {
        /* After the peer's FIN, Linux reports the end of the stream and a broken pipe. */
        if (status->peer_ended) {
            REAL(shutdown)(relay->end, SHUT_RD);
            discard(relay, SIZE_MAX);
        } else if (!unread_bytes(relay) && relay->socket->error) {
            resets_add(relay->keys[KEY_SHARED].cookie);
        }
        return false;
    }
    REAL(shutdown)(relay->end, SHUT_RD);
    relay->kept = unread_bytes(relay);
    keep_one_byte(relay);
    return true;
}

bool relay_stream(struct relay *relay)
{
    struct socket_status status = socket_status(relay->socket);
    if (relay->role == ROLE_CONNECTING && status.was_connected)
        become_connected(relay);
    if (relay->role == ROLE_CONNECTING && status.stage != STAGE_CONNECTING) {
        const int error = socket_take_error(relay->socket);
        relay_label(relay, LABEL_FAILED, error ? error : -ECONNRESET);
        return false;
    }
    if (relay->role != ROLE_CONNECTED)
        return !relay->is_closed;
    if (relay->is_closed) {
        finish(relay);
        return false;
    }
    pass_received(relay);
    if (status.stage == STAGE_CONNECTED)
        pass_written(relay);
    status = socket_status(relay->socket);
    if (status.stage != STAGE_CONNECTED)
        return pass_failure(relay, &status);
    if (status.peer_ended && !status.readable && !relay->passed_fin)
        relay->passed_fin = REAL(shutdown)(relay->end, SHUT_WR) == 0;
    return true;
}
