/* Relays what arrives in whole pieces: the connections of a listener, and datagrams. */
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "preload/relay/relay.h"
#include "preload/shared/rendezvous.h"
#include "preload/thread/drive.h"

#define DESCRIPTORS_SPARED 8U
#define BATCH 32        /* then the other relays have their turn */
#define QUEUED_MAX 1024 /* more datagrams than the programs' end holds */

/* Returns false if the message must wait. After SHUT_RD or a close it is dropped. */
static bool try_to_pass(struct relay *relay, const void *data, size_t length, int fd)
{
    const int error = packet_send(relay->end, data, length, fd, MSG_DONTWAIT);
    relay_set_full(relay, error == -EAGAIN);
    if (error == -ETOOMANYREFS || error == -ENOBUFS || error == -ENOMEM)
        relay_retry_later(relay);
    else if (error != -EAGAIN)
        return true;
    return false;
}

/* Takes `fd`, which may be -1. */
static void pass(struct relay *relay, const void *data, size_t length, int fd)
{
    loop_expect_answer(process_loop);
    if (!try_to_pass(relay, data, length, fd) && (relay->pending = malloc(length + 1))) {
        memcpy(relay->pending, data, length);
        relay->pending_length = length;
        relay->pending_fd = fd;
    } else if (fd >= 0) {
        close(fd);
    }
}

/* Returns whether there is a new message, and the last one has been passed on. */
static bool may_take_next(struct relay *relay)
{
    if (relay->pending) {
        if (relay->is_full ||
            !try_to_pass(relay, relay->pending, relay->pending_length, relay->pending_fd))
            return false;
        if (relay->pending_fd >= 0)
            close(relay->pending_fd);
        free(relay->pending);
        relay->pending = NULL;
        relay->pending_fd = -1;
    }
    return file_poll(&relay->socket->file, POLLIN | POLLERR) != 0;
}

/* Connections must not take the last descriptors, which requests need. */
static bool has_descriptors(const struct relay *relay)
{
    static struct rlimit limit;
    if (!limit.rlim_cur)
        getrlimit(RLIMIT_NOFILE, &limit);
    if (2 * (relay_count() + DESCRIPTORS_SPARED) < limit.rlim_cur / 2)
        return true;
    int fds[DESCRIPTORS_SPARED];
    size_t count = 0;
    while (count < DESCRIPTORS_SPARED && (fds[count] = REAL(dup)(relay->end)) >= 0)
        count++;
    for (size_t i = 0; i < count; i++)
        REAL(close)(fds[i]);
    return count == DESCRIPTORS_SPARED;
}

/*
 * The kernel's side may be lent to a program that cannot load the library. So connections are taken
 * from there only once a program has shown that it accepts here, and one at a time if it is lent.
 */
static bool may_accept(struct relay *relay)
{
    const bool may_take_any = relay->takes_from_kernel;
    relay->takes_from_kernel &= !relay->is_lent;
    if (!may_take_next(relay))
        return false;
    if (may_take_any)
        return true;
    if (!relay->sent_notice && file_poll_kernel(&relay->socket->file, false)) {
        pass(relay, &(struct accepted){0}, sizeof(struct accepted), -1);
        relay->sent_notice = true;
    }
    relay->socket->kernel_first = false;
    return !relay->pending && socket_status(relay->socket).readable;
}

bool relay_listener(struct relay *relay)
{
    if (relay->is_closed || socket_status(relay->socket).stage != STAGE_LISTENING)
        return false;
    for (unsigned i = 0; i < BATCH; i++) {
        struct accepted accepted = {0};
        struct relay *made = NULL;
        if (!may_accept(relay))
            return true;
        socklen_t length = sizeof accepted.peer;
        int fd = has_descriptors(relay) ? OUTSIDE(accept(relay->fd, &accepted.peer.any, &length))
                                        : -EMFILE;
        accepted.is_shared = descriptor_is_socket(fd);
        if (accepted.is_shared)
            fd = relay_open(fd, 0, &made);
        if (fd < 0) {
            if (fd != -EAGAIN)
                relay_retry_later(relay);
            return true;
        }
        /* The first request is then there when the program accepts. */
        if (made && !relay_stream(made))
            relay_free(made);
        pass(relay, &accepted, sizeof accepted, fd);
    }
    relay_schedule(relay);
    return true;
}

/* Returns false if there was nothing, though the socket is ready, as it is after SHUT_RD. */
static bool pass_datagram(struct relay *relay)
{
    struct datagram_header header = {.signature = rendezvous_sign(SIGNED_DATAGRAM, 0)};
    struct envelope *envelope = &header.envelope;
    struct iovec piece = {relay_buffer + sizeof header, MESSAGE_DATA_MAX};
    struct msghdr message = {.msg_name = &envelope->name,
                             .msg_namelen = sizeof envelope->name,
                             .msg_iov = &piece,
                             .msg_iovlen = 1,
                             .msg_control = envelope->control,
                             .msg_controllen = sizeof envelope->control};
    const int result = OUTSIDE(recvmsg(relay->fd, &message, MSG_DONTWAIT));
    if (result == -EAGAIN)
        return false;
    const enum socket_phase phase = relay->socket->phase;
    const bool is_bare = result >= 0 && !message.msg_controllen &&
                         (phase == SOCKET_CONNECTED || phase == SOCKET_CONNECTED_IN_KERNEL);
    const size_t start = is_bare ? sizeof header : 0;
    header.error = MIN(result, 0);
    envelope->name_length = message.msg_namelen;
    envelope->control_length = (uint32_t)message.msg_controllen;
    memcpy(relay_buffer, &header, sizeof header);
    pass(relay, relay_buffer + start, sizeof header - start + (size_t)MAX(result, 0), -1);
    return true;
}

/* False if the datagram in `relay_buffer` has to wait. It may set `*pending` to an error. */
static bool send_datagram(const struct relay *relay, size_t length, int *pending)
{
    struct datagram_header header;
    struct envelope *envelope = &header.envelope;
    struct iovec piece = {relay_buffer, length};
    struct msghdr message = {.msg_iov = &piece, .msg_iovlen = 1};
    memcpy(&header, relay_buffer, sizeof header);
    if (length >= sizeof header && header.signature == rendezvous_sign(SIGNED_DATAGRAM, 0)) {
        piece = (struct iovec){relay_buffer + sizeof header, length - sizeof header};
        message.msg_name = envelope->name_length ? &envelope->name : NULL;
        message.msg_namelen = MIN(envelope->name_length, (socklen_t)sizeof envelope->name);
        message.msg_control = envelope->control;
        message.msg_controllen = MIN(envelope->control_length, CONTROL_MAX);
    }
    const int first = OUTSIDE(sendmsg(relay->fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL));
    if (first >= 0 || first == -EAGAIN)
        return first >= 0;
    /* An error that does not recur was about an earlier datagram, and is the program's to hear. */
    const int second = OUTSIDE(sendmsg(relay->fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL));
    *pending = second != first ? first : *pending;
    return second != -EAGAIN;
}

/* At the end, an empty datagram looks like none. */
bool relay_send_datagrams(struct relay *relay, enum send_extent extent)
{
    int pending = 0;
    bool has_room = true;
    relay->has_input |= extent != SEND_BATCH;
    relay->socket->ignores_room = extent == SEND_REGARDLESS;
    for (unsigned i = 0; relay->has_input && i < (extent == SEND_BATCH ? BATCH : QUEUED_MAX); i++) {
        const ssize_t length =
            REAL(recv)(relay->end, relay_buffer, sizeof relay_buffer, MSG_PEEK | MSG_DONTWAIT);
        if (length < 0 && errno == ECONNRESET)
            continue;
        struct pollfd polled = {relay->end, POLLRDHUP, 0};
        relay->has_input = length > 0 || (!length && REAL(poll)(&polled, 1, 0) == 0);
        if (!relay->has_input)
            break;
        has_room = send_datagram(relay, (size_t)length, &pending) || extent == SEND_REGARDLESS;
        if (!has_room)
            break;
        REAL(recv)(relay->end, NULL, 0, MSG_DONTWAIT);
    }
    relay->socket->ignores_room = false;
    if (pending)
        relay->socket->error = pending;
    if (pending || (relay->has_input && has_room))
        relay_schedule(relay);
    else if (!has_room && stack_is_writable(relay->socket->handle))
        relay_retry_later(relay); /* the kernel's side is full, which nothing announces */
    return has_room;
}

bool relay_datagrams(struct relay *relay)
{
    const bool is_closed = relay->is_closed; /* sending may run the loop, and so change it */
    relay_send_datagrams(relay, is_closed ? SEND_REGARDLESS : SEND_BATCH);
    for (unsigned i = 0; i < BATCH; i++) {
        if (is_closed || !may_take_next(relay) || !pass_datagram(relay))
            return !is_closed;
    }
    relay_schedule(relay);
    return true;
}
