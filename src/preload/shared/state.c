/* Reads and sets the names, options and errors of shared sockets. */
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "preload/fd/holders.h"
#include "preload/shared/client.h"
#include "preload/shared/datagram.h"
#include "preload/shared/shared.h"
#include "preload/thread/entry.h"

static bool is_stream(int fd)
{
    return descriptor_kind(fd) == DESCRIPTOR_SHARED_STREAM;
}

/*
 * Evaluates `call` on `substitute`, a new socket of the kernel's. That answers as one does whose
 * connection has ended.
 */
#define ON_SUBSTITUTE(fd, call)                                           \
    (__extension__({                                                      \
        const int substitute = shared_open_substitute(fd);                \
        const int result_ = substitute < 0 ? substitute : or_errno(call); \
        if (substitute >= 0)                                              \
            REAL(close)(substitute);                                      \
        result_;                                                          \
    }))

/* ---- Names ---- */

static int ask_name(int fd, enum request_kind kind, union inet_name *name)
{
    const struct message *message = client_begin(kind);
    const int result = client_call(fd, NULL);
    memcpy(name, &message->envelope.name, sizeof *name);
    return result;
}

static int export_name(const union inet_name *name, struct sockaddr *address, socklen_t *length)
{
    if (!length || (*length && !address))
        return (int)libc_result(-EFAULT);
    if (*length > INT32_MAX)
        return (int)libc_result(-EINVAL);
    inet_name_export(name, address, length);
    return 0;
}

int shared_getsockname(int fd, struct sockaddr *address, socklen_t *length)
{
    struct label label = label_read_peer(fd);
    const int result = label.kind ? 0 : RUN_INSIDE(ask_name(fd, REQUEST_LOCAL_NAME, &label.local));
    if (result == UNKNOWN_SOCKET)
        label = label_read(fd);
    else if (result < 0)
        return (int)libc_result(result);
    return export_name(&label.local, address, length);
}

int shared_getpeername(int fd, struct sockaddr *address, socklen_t *length)
{
    struct label label = label_read_peer(fd);
    struct pollfd polled = {.fd = fd};
    int result = 0;
    if (!is_stream(fd))
        result = RUN_INSIDE(ask_name(fd, REQUEST_PEER_NAME, &label.peer));
    else if (label.kind != LABEL_CONNECTED || REAL(poll)(&polled, 1, 0) > 0)
        result = -ENOTCONN;
    if (result < 0)
        return (int)libc_result(result == UNKNOWN_SOCKET ? -ENOTCONN : result);
    return export_name(&label.peer, address, length);
}

/* ---- Options ---- */

int shared_take_error(int fd)
{
    int error = 0;
    if (descriptor_kind(fd) == DESCRIPTOR_SHARED_DATAGRAM)
        return shared_datagram_take_error(fd);
    REAL(getsockopt)(fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
    return label_translate_error(fd, -error);
}

static int ask_for_reset(int fd)
{
    client_begin(REQUEST_TAKE_RESET);
    return client_call(fd, NULL);
}

int shared_take_reset(int fd)
{
    const int saved = errno;
    const bool may_ask = label_read_peer(fd).kind == LABEL_CONNECTED && !preload_is_inside() &&
                         !thread_is_vfork_child();
    const int result = may_ask ? RUN_INSIDE(ask_for_reset(fd)) : 0;
    errno = saved;
    return result == -ECONNRESET || result == -ETIMEDOUT ? -ECONNRESET : 0;
}

static int ask_to_set(int fd, int level, int name, const void *value, socklen_t length)
{
    /* Servers set these for each reply. */
    const bool is_switch = level == IPPROTO_TCP && is_stream(fd) && length >= sizeof(int) &&
                           (name == TCP_CORK || name == TCP_NODELAY || name == TCP_QUICKACK);
    struct message *message = client_begin(is_switch ? REQUEST_SET_QUIETLY : REQUEST_SET_OPTION);
    message->arguments[0] = level;
    message->arguments[1] = name;
    message->data_length = MIN(length, MESSAGE_DATA_MAX);
    if (length)
        memcpy(message->data, value, message->data_length);
    return client_call(fd, NULL);
}

int shared_setsockopt(int fd, int level, int name, const void *value, socklen_t length)
{
    if (length > INT32_MAX || (length && !value))
        return (int)libc_result(length > INT32_MAX ? -EINVAL : -EFAULT);
    int result = RUN_INSIDE(ask_to_set(fd, level, name, value, length));
    if (result == UNKNOWN_SOCKET)
        result = ON_SUBSTITUTE(fd, REAL(setsockopt)(substitute, level, name, value, length));
    if (result == 0 && level == SOL_SOCKET && option_concerns_waiting(name))
        return REAL(setsockopt)(fd, level, name, value, length);
    return (int)libc_result(result);
}

static int ask_to_get(int fd, int level, int name, void *value, socklen_t *length)
{
    struct message *message = client_begin(REQUEST_GET_OPTION);
    message->arguments[0] = level;
    message->arguments[1] = name;
    message->arguments[2] = (int32_t)*length;
    const int result = client_call(fd, NULL);
    if (result == 0 && (*length = MIN(*length, message->data_length)))
        memcpy(value, message->data, *length);
    return result;
}

/* Returns false for an option that only the stack's process knows. */
static bool answer_here(int fd, int name, int *answer)
{
    if (name == SO_ERROR)
        *answer = -shared_take_error(fd);
    else if (name == SO_TYPE)
        *answer = is_stream(fd) ? SOCK_STREAM : SOCK_DGRAM;
    else if (name == SO_PROTOCOL)
        *answer = is_stream(fd) ? IPPROTO_TCP : IPPROTO_UDP;
    else if (name == SO_PEEK_OFF)
        *answer = kernel_option(fd, SOL_SOCKET, name);
    else if (name == SO_DOMAIN)
        *answer = label_read(fd).local.any.sa_family;
    else
        return false;
    return true;
}

int shared_getsockopt(int fd, int level, int name, void *value, socklen_t *length)
{
    int answer = 0;
    if (!length || (*length && !value))
        return (int)libc_result(-EFAULT);
    if (*length > INT32_MAX)
        return (int)libc_result(-EINVAL);
    if (level == SOL_SOCKET && answer_here(fd, name, &answer)) {
        if ((*length = MIN(*length, (socklen_t)sizeof answer)))
            memcpy(value, &answer, *length);
        return 0;
    }
    int result = RUN_INSIDE(ask_to_get(fd, level, name, value, length));
    if (result == UNKNOWN_SOCKET)
        result = ON_SUBSTITUTE(fd, REAL(getsockopt)(substitute, level, name, value, length));
    return (int)libc_result(result);
}

/* ---- ioctl() ---- */

static int ask_for_count(int fd, unsigned long request)
{
    client_begin(REQUEST_IOCTL)->arguments[0] = (int32_t)request;
    const int result = client_call(fd, NULL);
    return result == UNKNOWN_SOCKET ? 0 : result;
}

/* Requests about interfaces, routes and neighbours need a socket of the right family. */
int shared_ioctl(int fd, unsigned long request, void *argument)
{
    int count = 0;
    if (request == SIOCOUTQ || request == SIOCOUTQNSD)
        count = RUN_INSIDE(ask_for_count(fd, request));
    else if (request == FIONREAD && !is_stream(fd))
        count = shared_datagram_next_length(fd);
    else if (request == FIONREAD && label_read_peer(fd).kind == LABEL_LISTENING)
        count = -EINVAL;
    else if (request >= SIOCADDRT && request < SIOCDEVPRIVATE)
        return (int)libc_result(ON_SUBSTITUTE(fd, REAL(ioctl)(substitute, request, argument)));
    else
        return REAL(ioctl)(fd, request, argument);
    if (count < 0 || !argument)
        return (int)libc_result(count < 0 ? count : -EFAULT);
    memcpy(argument, &count, sizeof count); /* it may be unaligned */
    return 0;
}
