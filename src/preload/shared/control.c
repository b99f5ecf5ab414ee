/* Binds, connects, accepts on and shuts down shared sockets. */
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

#include "preload/fd/holders.h"
#include "preload/shared/client.h"
#include "preload/shared/shared.h"
#include "preload/thread/entry.h"
#include "preload/wait/registrations.h"

struct replacement {
    int with;
    int error;
};

static void replace_one(int fd, void *context)
{
    struct replacement *replacement = context;
    const int error = epoll_replace_descriptor(fd, replacement->with);
    if (error)
        replacement->error = error;
    else
        descriptor_set_foreign(fd, shared_kind_of(fd));
}

/* Inside. Puts `with`, which it closes, in the place of `fd` and the copies that were made of it.
 */
static int replace(int fd, int with)
{
    struct replacement replacement = {with, 0};
    descriptor_each_copy(fd, replace_one, &replacement);
    REAL(close)(with);
    wait_queue_wake(&descriptor_moves, 0);
    return replacement.error;
}

struct request {
    enum request_kind kind;
    int argument;
    const struct sockaddr *address;
    socklen_t length;
};

/* Inside. `shared` gets the socket that is to replace `fd`, or -1. */
static int ask(int fd, const struct request *request, int *shared)
{
    struct message *message = client_begin(request->kind);
    *shared = -1;
    if (request->length > sizeof message->envelope.name)
        return -EINVAL;
    if (request->length && !request->address)
        return -EFAULT;
    message->arguments[0] = request->argument;
    message->envelope.name_length = request->length;
    if (request->length)
        memcpy(&message->envelope.name, request->address, request->length);
    const int result = client_call(fd, shared);
    return result == UNKNOWN_SOCKET && !descriptor_is_shared(fd) ? -ENETDOWN : result;
}

static int ask_and_replace(int fd, const struct request *request)
{
    int shared = -1;
    const int result = ask(fd, request, &shared);
    const int error = shared >= 0 ? replace(fd, shared) : 0;
    return error ? error : result;
}

/* `if_ended` is the result for a socket whose relay has ended. */
static int perform(int fd, struct request request, int if_ended)
{
    const int result = RUN_INSIDE(ask_and_replace(fd, &request));
    return (int)libc_result(result == UNKNOWN_SOCKET ? if_ended : result);
}

static bool is_bound(const union inet_name *name)
{
    return name->v4.sin_port ||
           (name->any.sa_family == AF_INET ? name->v4.sin_addr.s_addr != 0
                                           : !IN6_IS_ADDR_UNSPECIFIED(&name->v6.sin6_addr));
}

/* A stream that has ended starts over, bound as it was. Returns 0 or -errno. */
static int renew(int fd)
{
    const struct label label = label_read_peer(fd);
    const int fresh = shared_open_substitute(fd);
    const int error = fresh < 0 ? fresh : RUN_INSIDE(replace(fd, fresh));
    if (error || label.kind == LABEL_CONNECTED || !is_bound(&label.local))
        return error;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    return or_errno(bind(fd, &label.local.any, inet_name_length(&label.local)));
}

int shared_bind(int fd, const struct sockaddr *address, socklen_t length)
{
    return perform(fd, (struct request){REQUEST_BIND, 0, address, length}, -EINVAL);
}

int shared_adopt(int fd, const struct sockaddr *address, socklen_t length)
{
    return perform(fd, (struct request){REQUEST_ADOPT, 0, address, length}, -ENETDOWN);
}

/* A listener that was shut down listens again on the same address. */
int shared_listen(int fd, int backlog)
{
    const struct label label = label_read_peer(fd);
    const int result = perform(fd, (struct request){REQUEST_LISTEN, backlog, NULL, 0},
                               label.kind == LABEL_LISTENING ? UNKNOWN_SOCKET : -EINVAL);
    if (result == 0 || errno != -UNKNOWN_SOCKET)
        return result;
    return libc_result(renew(fd)) < 0 ? -1 : listen(fd, backlog);
}

bool shared_call_restarts(void)
{
    const uint64_t handled = atomic_exchange(&this_thread.handled, 0);
    for (int number = 1; number <= (int)(CHAR_BIT * sizeof handled); number++) {
        struct sigaction action;
        if (handled >> (number - 1) & 1 && REAL(sigaction)(number, NULL, &action) == 0 &&
            !(action.sa_flags & SA_RESTART))
            return false;
    }
    return true;
}

/* Until it is connected, the relay keeps the socket's send buffer full. */
static int wait_until_connected(int fd, int unfinished)
{
    struct pollfd polled = {fd, POLLOUT, 0};
    struct timeval limit = {0};
    REAL(getsockopt)(fd, SOL_SOCKET, SO_SNDTIMEO, &limit, &(socklen_t){sizeof limit});
    const struct timespec time = {limit.tv_sec, limit.tv_usec * 1000};
    int ready = 0;
    this_thread.handled = 0;
    while ((ready = REAL(ppoll)(&polled, 1, timerisset(&limit) ? &time : NULL, NULL)) < 0) {
        if (errno != EINTR || timerisset(&limit) || !shared_call_restarts())
            return -errno;
    }
    if (!ready)
        return unfinished;
    if (label_read_peer(fd).kind == LABEL_CONNECTED)
        return 0;
    const int error = shared_take_error(fd);
    return error ? error : -ECONNABORTED;
}

static int connect_after_end(int fd, const struct sockaddr *address, socklen_t length)
{
    if (descriptor_kind(fd) == DESCRIPTOR_SHARED_DATAGRAM)
        return -ENETDOWN;
    const enum label_kind kind = label_read_peer(fd).kind;
    const bool disconnects = length >= sizeof address->sa_family && address->sa_family == AF_UNSPEC;
    if (kind == LABEL_CONNECTED && !disconnects)
        return -EISCONN;
    const int error = kind == LABEL_FAILED && !disconnects ? shared_take_error(fd) : 0;
    const int renewed = renew(fd);
    if (error || renewed || disconnects)
        return error ? error : renewed;
    return or_errno(connect(fd, address, length));
}

/* If a blocking call fails, the kernel's socket stays as it was, so the program may try again. */
static int connect_to(int fd, const struct sockaddr *address, socklen_t length)
{
    const bool blocks = !(REAL(fcntl)(fd, F_GETFL) & O_NONBLOCK);
    const struct request request = {REQUEST_CONNECT, blocks, address, length};
    int shared = -1;
    if (blocks && descriptor_movability(fd) == MOVABLE_STREAM)
        descriptor_set_movability(fd, MOVABLE_CONNECTING);
    int result = RUN_INSIDE(ask(fd, &request, &shared));
    const bool has_disconnected = !result && address->sa_family == AF_UNSPEC &&
                                  descriptor_kind(fd) == DESCRIPTOR_SHARED_STREAM;
    if (result == UNKNOWN_SOCKET || has_disconnected)
        return connect_after_end(fd, address, length);
    if (blocks && (result == -EINPROGRESS || result == -EALREADY))
        result = wait_until_connected(shared >= 0 ? shared : fd, result);
    if (shared < 0)
        return result;
    if (result && result != -EINPROGRESS && result != -EINTR) {
        REAL(close)(shared);
        descriptor_unmark(fd);
        return result;
    }
    const int error = RUN_INSIDE(replace(fd, shared));
    return error ? error : result;
}

int shared_connect(int fd, const struct sockaddr *address, socklen_t length)
{
    const int result = connect_to(fd, address, length);
    /* It has failed, which other threads that wait for the socket must see. */
    if (descriptor_movability(fd) == MOVABLE_CONNECTING) {
        preload_enter();
        descriptor_set_movability(fd, MOVABLE_STREAM);
        wait_queue_wake(&descriptor_moves, 0);
        preload_leave();
    }
    return (int)libc_result(result);
}

/* The kernel would close a connection for which there is no descriptor, where it should wait. */
static int check_room(int fd)
{
    const int spare = REAL(fcntl)(fd, F_DUPFD_CLOEXEC, 0);
    return spare < 0 ? -errno : REAL(close)(spare);
}

static int accept_next(int fd, struct sockaddr *address, socklen_t *length, int flags)
{
    struct accepted accepted = {0};
    int connection = -1;
    if (flags & ~(SOCK_NONBLOCK | SOCK_CLOEXEC))
        return -EINVAL;
    if (label_read_peer(fd).kind != LABEL_LISTENING)
        return descriptor_kind(fd) == DESCRIPTOR_SHARED_STREAM ? -EINVAL : -EOPNOTSUPP;
    if (address && !length)
        return -EFAULT;
    ssize_t result = check_room(fd);
    while (result == 0 &&
           (result = packet_receive(fd, &accepted, sizeof accepted, &connection,
                                    flags & SOCK_CLOEXEC ? MSG_CMSG_CLOEXEC : 0)) > 0 &&
           connection < 0)
        result = or_errno(perform(fd, (struct request){REQUEST_ACCEPT, 0, NULL, 0}, -EINVAL));
    if (connection < 0)
        return result < 0 && result != -ECONNRESET ? (int)result : -EINVAL;
    if (flags & SOCK_NONBLOCK)
        REAL(fcntl)(connection, F_SETFL, O_NONBLOCK);
    if (accepted.is_shared)
        descriptor_set_foreign(connection, DESCRIPTOR_SHARED_STREAM);
    if (address)
        inet_name_export(&accepted.peer, address, length);
    return connection;
}

int shared_accept4(int fd, struct sockaddr *address, socklen_t *length, int flags)
{
    return (int)libc_result(accept_next(fd, address, length, flags));
}

/* A datagram socket stays open for writing, or its relay would take it for closed. */
int shared_shutdown(int fd, int how)
{
    const bool is_stream = descriptor_kind(fd) == DESCRIPTOR_SHARED_STREAM;
    if (is_stream && shared_has_filter)
        return REAL(shutdown)(fd, how);
    if (is_stream && label_read_peer(fd).kind == LABEL_CONNECTED) {
        struct pollfd polled = {.fd = fd};
        REAL(poll)(&polled, 1, 0);
        const int result = REAL(shutdown)(fd, how);
        return result == 0 && polled.revents ? (int)libc_result(-ENOTCONN) : result;
    }
    if (!is_stream && (how == SHUT_RD || how == SHUT_RDWR))
        REAL(shutdown)(fd, SHUT_RD);
    return perform(fd, (struct request){REQUEST_SHUTDOWN, how, NULL, 0}, -ENOTCONN);
}
