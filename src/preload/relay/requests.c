/* Carries out a program's request by making its call on the stack's socket. */
#include <fcntl.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "preload/fd/holders.h"
#include "preload/relay/relay.h"
#include "preload/relay/resets.h"
#include "preload/relay/server.h"

static struct sockaddr *name_of(struct message *message)
{
    return (struct sockaddr *)&message->envelope.name;
}

/* These calls may adopt a socket of the kernel's. */
static int change_state(struct message *message, int fd)
{
    const socklen_t length = message->envelope.name_length;
    switch (message->kind) {
    case REQUEST_ADOPT:
        if (length)
            return OUTSIDE(socket_adopt_to_send(fd, name_of(message), length, 0) ? 0 : -1);
        return OUTSIDE(socket_adopt_bound(fd));
    case REQUEST_BIND:
        return OUTSIDE(bind(fd, name_of(message), length));
    case REQUEST_LISTEN:
        return OUTSIDE(listen(fd, message->arguments[0]));
    case REQUEST_CONNECT:
        return OUTSIDE(connect(fd, name_of(message), length));
    default:
        return UNKNOWN_SOCKET;
    }
}

static int get_name(struct message *message, int fd)
{
    socklen_t length = sizeof message->envelope.name;
    const int result = OUTSIDE((message->kind == REQUEST_LOCAL_NAME ? getsockname : getpeername)(
        fd, name_of(message), &length));
    message->envelope.name_length = length;
    return result;
}

/* These values hold a pointer or a descriptor, which would mean one of this process's. */
static bool refers_to_process(int level, int name)
{
    return level == SOL_SOCKET &&
           (name == SO_ATTACH_FILTER || name == SO_ATTACH_BPF || name == SO_ATTACH_REUSEPORT_CBPF ||
            name == SO_ATTACH_REUSEPORT_EBPF);
}

static int use_option(struct message *message, int fd, socklen_t length)
{
    const int level = message->arguments[0];
    const int name = message->arguments[1];
    if (refers_to_process(level, name) || (level == IPPROTO_TCP && name == TCP_ZEROCOPY_RECEIVE))
        return -ENOPROTOOPT;
    if (message->kind != REQUEST_GET_OPTION)
        return OUTSIDE(setsockopt(fd, level, name, message->data, length));
    length = MIN((socklen_t)message->arguments[2], MESSAGE_DATA_MAX);
    memset(message->data, 0, length);
    const int result = OUTSIDE(getsockopt(fd, level, name, message->data, &length));
    message->data_length = MIN(length, MIN((socklen_t)message->arguments[2], MESSAGE_DATA_MAX));
    return result;
}

static int count_unsent(const struct relay *relay, int request)
{
    int count = 0;
    if (request != SIOCOUTQ && request != SIOCOUTQNSD)
        return -ENOTTY;
    const int error = OUTSIDE(ioctl(relay->fd, (unsigned long)request, &count));
    return error ? error : count + (int)relay_stream_backlog(relay);
}

static int transfer(struct message *message, int fd, size_t length)
{
    struct envelope *envelope = &message->envelope;
    const bool sends = message->kind == REQUEST_SEND;
    const int flags = message->arguments[0] | MSG_DONTWAIT;
    struct iovec piece = {message->data,
                          sends ? length : MIN((size_t)message->arguments[1], MESSAGE_DATA_MAX)};
    struct msghdr call = {.msg_name = sends && !envelope->name_length ? NULL : &envelope->name,
                          .msg_namelen = sends ? envelope->name_length : sizeof envelope->name,
                          .msg_iov = &piece,
                          .msg_iovlen = 1,
                          .msg_control = envelope->control,
                          .msg_controllen = sends ? envelope->control_length : CONTROL_MAX};
    if (sends)
        return OUTSIDE(sendmsg(fd, &call, flags | MSG_NOSIGNAL));
    if (!(flags & MSG_ERRQUEUE))
        return -EINVAL;
    const int result = OUTSIDE(recvmsg(fd, &call, flags));
    envelope->name_length = MIN(call.msg_namelen, (socklen_t)sizeof envelope->name);
    envelope->control_length = (uint32_t)call.msg_controllen;
    message->arguments[0] = call.msg_flags;
    message->data_length = (uint32_t)MIN((size_t)MAX(result, 0), piece.iov_len);
    return result;
}

static int answer_for(struct relay *relay, struct message *message, int shared, socklen_t length)
{
    if (relay->role == ROLE_DATAGRAM && request_affects_sending(message->kind))
        relay_send_datagrams(relay, SEND_REGARDLESS);
    switch (message->kind) {
    case REQUEST_ACCEPT:
        relay->takes_from_kernel = true;
        relay->sent_notice = false;
        return 0;
    case REQUEST_SHUTDOWN:
        return OUTSIDE(shutdown(relay->fd, message->arguments[0]));
    case REQUEST_LOCAL_NAME:
    case REQUEST_PEER_NAME:
        return get_name(message, relay->fd);
    case REQUEST_SET_OPTION:
        message->result = use_option(message, relay->fd, length);
        relay_size_buffers(relay, shared);
        return message->result;
    case REQUEST_SET_QUIETLY:
    case REQUEST_GET_OPTION:
        return use_option(message, relay->fd, length);
    case REQUEST_TAKE_RESET:
        return relay->role == ROLE_CONNECTED ? socket_take_error(relay->socket) : 0;
    case REQUEST_IOCTL:
        return count_unsent(relay, message->arguments[0]);
    case REQUEST_SEND:
        if ((relay->role == ROLE_CONNECTED && !relay_stream_flush(relay)) ||
            (relay->role == ROLE_DATAGRAM && !relay_send_datagrams(relay, SEND_ALL)))
            return -EAGAIN;
        return transfer(message, relay->fd, length);
    case REQUEST_RECEIVE:
        return transfer(message, relay->fd, length);
    default:
        break;
    }
    const int result = change_state(message, relay->fd);
    relay->connect_blocks |= message->kind == REQUEST_CONNECT && message->arguments[0];
    relay_update_role(relay, shared);
    return result;
}

/* The call must not block here. The flag is the program's too, but that waits for the reply. */
static struct reply adopt(struct message *message, int fd)
{
    const int flags = REAL(fcntl)(fd, F_GETFL);
    const int family = kernel_option(fd, SOL_SOCKET, SO_DOMAIN);
    struct reply reply = {UNKNOWN_SOCKET, -1};
    struct relay *relay = NULL;
    if (family == AF_INET || family == AF_INET6) {
        REAL(fcntl)(fd, F_SETFL, flags | O_NONBLOCK);
        reply.result = change_state(message, fd);
        REAL(fcntl)(fd, F_SETFL, flags);
    }
    if (!descriptor_is_socket(fd) || (reply.result && reply.result != -EINPROGRESS)) {
        if (descriptor_is_socket(fd))
            descriptor_unmark(fd);
        close(fd);
        return reply;
    }
    reply.shared = relay_open(fd, flags, &relay);
    if (reply.shared < 0)
        return (struct reply){reply.shared, -1};
    relay->connect_blocks = message->kind == REQUEST_CONNECT && message->arguments[0];
    if (relay->connect_blocks && relay->role == ROLE_CONNECTED)
        relay->socket->phase = SOCKET_CONNECTED;
    return reply;
}

/* What the program wrote before its call goes first, and what its call causes precedes the reply.
 */
static struct relay *run_relay(uint64_t cookie, enum relay_key *key)
{
    struct relay *relay = relay_find(cookie, key);
    if (!relay || *key != KEY_SHARED)
        return relay;
    relay_run(relay);
    return relay_find(cookie, key);
}

struct reply request_answer(struct message *message, int fd)
{
    const socklen_t length = message->data_length;
    struct reply reply = {0, -1};
    enum relay_key key = KEY_COUNT;
    message->data_length = 0;
    if (message->kind <= REQUEST_CONNECT && message->kind != REQUEST_CLAIM)
        relays_catch_up();
    if (fd < 0)
        return reply;
    const uint64_t cookie = kernel_cookie(fd);
    struct relay *relay = run_relay(cookie, &key);
    if (!relay && message->kind == REQUEST_TAKE_RESET) {
        close(fd);
        return (struct reply){resets_take(cookie) ? -ECONNRESET : 0, -1};
    }
    if (!relay)
        return adopt(message, fd);
    if (key == KEY_SHARED && message->kind == REQUEST_KERNELS_SIDE) {
        relay->is_lent = true;
        relay->takes_from_kernel = false;
        if (relay->role == ROLE_LISTENING && relay->socket->file.kernel_fd >= 0)
            reply.shared = REAL(dup)(relay->fd);
    } else if (key == KEY_SHARED) {
        reply.result = answer_for(relay, message, fd, length);
        if (message->kind == REQUEST_SHUTDOWN || message->kind == REQUEST_CONNECT ||
            message->kind == REQUEST_ACCEPT)
            run_relay(cookie, &key);
    } else if (message->kind <= REQUEST_CONNECT) {
        const int shared = relay_claim(relay, key, fd);
        reply = (struct reply){MIN(shared, 0), MAX(shared, -1)};
    }
    close(fd);
    return reply;
}
