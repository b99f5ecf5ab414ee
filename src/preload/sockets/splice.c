/*
 * Replaces splice() and sendfile(). The data is copied. Neither a pipe nor a socket takes bytes
 * back, so each step peeks at its source, and then consumes what the other side has accepted.
 */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "preload/sockets/datagram.h"
#include "preload/sockets/socket.h"
#include "preload/sockets/stream.h"
#include "preload/thread/timeout.h"
#include "preload/wait/poll_select.h"

/* This is a pipe's default capacity, and more than a datagram can hold. */
#define BLOCK_SIZE (64 * KIB)

/* The result of a step that the pipe is not ready for. EAGAIN is the socket's. */
#define PIPE_NOT_READY (-ENODATA)

struct splice_call {
    int from;
    int to;
    size_t length;
    unsigned flags;
    bool sends;     /* `to` is the socket; else `from` is */
    int scratch[2]; /* a pipe of our own, through which the program's is used without blocking */
    void *block;
};

static ssize_t send_block(struct socket *socket, int fd, struct iovec data, int flags)
{
    if (socket->is_stream)
        return stream_send(socket, &data, 1, flags);
    return datagram_send(socket, fd, &(struct msghdr){.msg_iov = &data, .msg_iovlen = 1}, flags);
}

static ssize_t receive_block(struct socket *socket, struct iovec room, int flags)
{
    if (socket->is_stream)
        return stream_receive(socket, &room, 1, flags);
    return datagram_receive(socket, &(struct msghdr){.msg_iov = &room, .msg_iovlen = 1}, flags);
}

static ssize_t pipe_error(void)
{
    return errno == EAGAIN || errno == EINTR ? PIPE_NOT_READY : -errno;
}

static ssize_t pipe_to_socket(struct socket *socket, const struct splice_call *call)
{
    ssize_t length = tee(call->from, call->scratch[1], call->length, SPLICE_F_NONBLOCK);
    if (length > 0)
        length = REAL(read)(call->scratch[0], call->block, (size_t)length);
    if (length <= 0)
        return length ? pipe_error() : 0;
    const ssize_t sent = send_block(socket, call->to, (struct iovec){call->block, (size_t)length},
                                    call->flags & SPLICE_F_MORE ? MSG_MORE : 0);
    if (sent > 0)
        REAL(splice)(call->from, NULL, call->scratch[1], NULL, (size_t)sent, SPLICE_F_NONBLOCK);
    return sent;
}

static ssize_t socket_to_pipe(struct socket *socket, const struct splice_call *call)
{
    /* Linux looks at the pipe before it waits for the socket. */
    struct pollfd pipe = {call->to, POLLOUT, 0};
    if (REAL(poll)(&pipe, 1, 0) <= 0)
        return PIPE_NOT_READY;
    if (pipe.revents & POLLERR) {
        raise(SIGPIPE);
        return -EPIPE;
    }
    ssize_t length = receive_block(socket, (struct iovec){call->block, call->length}, MSG_PEEK);
    if (length < 0 || (!length && socket->is_stream))
        return length;
    length = REAL(write)(call->scratch[1], call->block, (size_t)length);
    if (length > 0)
        length =
            REAL(splice)(call->scratch[0], NULL, call->to, NULL, (size_t)length, SPLICE_F_NONBLOCK);
    if (length < 0)
        return pipe_error();
    receive_block(socket, (struct iovec){call->block, (size_t)length}, MSG_TRUNC | MSG_DONTWAIT);
    return length;
}

static ssize_t step(struct socket *socket, struct splice_call *call)
{
    if (pipe2(call->scratch, O_CLOEXEC | O_NONBLOCK) < 0)
        return -errno;
    ssize_t result = -ENOMEM;
    if ((call->block = malloc(call->length)))
        result = call->sends ? pipe_to_socket(socket, call) : socket_to_pipe(socket, call);
    free(call->block);
    REAL(close)(call->scratch[0]);
    REAL(close)(call->scratch[1]);
    return result;
}

static ssize_t splice_once(struct splice_call *call)
{
    RETURN_IF_SOCKET(ssize_t, call->sends ? call->to : call->from, CALL_CANCELLABLE,
                     step(socket, call));
    return REAL(splice)(call->from, NULL, call->to, NULL, call->length, call->flags);
}

/* One of the two is a socket of ours, and the other a pipe. */
static ssize_t splice_with_pipe(int from, int to, size_t length, unsigned flags)
{
    struct splice_call call = {from, to, MIN(length, BLOCK_SIZE), flags,
                               .sends = descriptor_is_socket(to)};
    const int pipe = call.sends ? from : to;
    for (;;) {
        uint64_t timeout = NEVER;
        const ssize_t result = splice_once(&call);
        if (result >= 0 || -errno != PIPE_NOT_READY)
            return result;
        if ((flags & SPLICE_F_NONBLOCK) || (REAL(fcntl)(pipe, F_GETFL) & O_NONBLOCK))
            return libc_result(-EAGAIN);
        if (libc_result(poll_one(pipe, call.sends ? POLLIN : POLLOUT, &timeout)) < 0)
            return -1;
    }
}

/* Whether `fd` is a pipe that is not open in this mode alone. */
static bool is_pipe(int fd, int wrong_mode)
{
    return REAL(fcntl)(fd, F_GETPIPE_SZ) > 0 &&
           (REAL(fcntl)(fd, F_GETFL) & O_ACCMODE) != wrong_mode;
}

/* Any other use of a socket is an error, which the kernel reports for the placeholder. */
EXPORT ssize_t splice(int from, off64_t *from_offset, int to, off64_t *to_offset, size_t length,
                      unsigned flags)
{
    const unsigned known = SPLICE_F_MOVE | SPLICE_F_NONBLOCK | SPLICE_F_MORE | SPLICE_F_GIFT;
    if (length && !from_offset && !to_offset && !(flags & ~known) &&
        ((descriptor_is_socket(from) && is_pipe(to, O_RDONLY)) ||
         (descriptor_is_socket(to) && is_pipe(from, O_WRONLY))))
        return splice_with_pipe(from, to, length, flags);
    return REAL(splice)(from, from_offset, to, to_offset, length, flags);
}

static ssize_t send_file_as_datagram(struct socket *socket, int fd, int in_fd, off64_t *offset,
                                     size_t length)
{
    const off64_t start = offset ? *offset : lseek64(in_fd, 0, SEEK_CUR);
    if (start < 0)
        return !offset && errno == EBADF ? -EBADF : -EINVAL;
    void *block = malloc(BLOCK_SIZE);
    if (!block)
        return -ENOMEM;
    ssize_t result = or_errno((int)REAL(pread64)(in_fd, block, MIN(length, BLOCK_SIZE), start));
    if (result > 0)
        result = send_block(socket, fd, (struct iovec){block, (size_t)result}, 0);
    free(block);
    if (result > 0 && offset)
        *offset += result;
    else if (result > 0)
        lseek64(in_fd, result, SEEK_CUR);
    return result;
}

EXPORT ssize_t sendfile64(int fd, int in_fd, off64_t *offset, size_t length)
{
    if (descriptor_is_socket(in_fd) && length && !offset && is_pipe(fd, O_RDONLY))
        return splice_with_pipe(in_fd, fd, length, 0);
    RETURN_IF_SOCKET(ssize_t, fd, CALL_PLAIN,
                     socket->is_stream ? stream_send_file(socket, in_fd, offset, length)
                                       : send_file_as_datagram(socket, fd, in_fd, offset, length));
    return REAL(sendfile64)(fd, in_fd, offset, length);
}

EXPORT_ALIAS(sendfile, sendfile64);
