/*
 * Replaces splice() and sendfile(). The data is copied. Neither a pipe nor a socket takes bytes
 * back, so each step peeks at its source, and then consumes what the other side has accepted. The
 * steps run outside, on our own entry points, so the socket may become a shared one meanwhile.
 */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/sendfile.h>
#include <unistd.h>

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

/* The kernel can splice a shared stream, but shared datagrams have a header. */
static bool needs_copying(int fd)
{
    return descriptor_is_socket(fd) || descriptor_kind(fd) == DESCRIPTOR_SHARED_DATAGRAM;
}

static ssize_t pipe_error(void)
{
    return errno == EAGAIN || errno == EINTR ? PIPE_NOT_READY : -errno;
}

static ssize_t pipe_to_socket(struct splice_call *call)
{
    if (pipe2(call->scratch, O_CLOEXEC | O_NONBLOCK) < 0)
        return -errno;
    ssize_t length = tee(call->from, call->scratch[1], call->length, SPLICE_F_NONBLOCK);
    if (length > 0)
        length = REAL(read)(call->scratch[0], call->block, (size_t)length);
    if (length <= 0)
        return length ? pipe_error() : 0;
    const ssize_t sent =
        send(call->to, call->block, (size_t)length, call->flags & SPLICE_F_MORE ? MSG_MORE : 0);
    if (sent < 0)
        return -errno;
    REAL(splice)(call->from, NULL, call->scratch[1], NULL, (size_t)sent, SPLICE_F_NONBLOCK);
    return sent;
}

static ssize_t socket_to_pipe(struct splice_call *call)
{
    /* Linux looks at the pipe before it waits for the socket. */
    struct pollfd pipe = {call->to, POLLOUT, 0};
    if (REAL(poll)(&pipe, 1, 0) <= 0)
        return PIPE_NOT_READY;
    if (pipe.revents & POLLERR) {
        raise(SIGPIPE);
        return -EPIPE;
    }
    ssize_t length = recv(call->from, call->block, call->length, MSG_PEEK);
    if (length < 0 || pipe2(call->scratch, O_CLOEXEC | O_NONBLOCK) < 0)
        return -errno;
    length = REAL(write)(call->scratch[1], call->block, (size_t)length);
    if (length > 0)
        length =
            REAL(splice)(call->scratch[0], NULL, call->to, NULL, (size_t)length, SPLICE_F_NONBLOCK);
    if (length < 0)
        return pipe_error();
    recv(call->from, call->block, (size_t)length, MSG_TRUNC | MSG_DONTWAIT);
    return length;
}

static void end_step(void *context)
{
    const struct splice_call *call = context;
    free(call->block);
    for (size_t i = 0; i < ARRAY_LENGTH(call->scratch) && call->scratch[i] >= 0; i++)
        REAL(close)(call->scratch[i]);
}

static ssize_t step(struct splice_call *call)
{
    volatile ssize_t result = -ENOMEM;
    call->scratch[0] = -1;
    call->block = malloc(call->length);
    pthread_cleanup_push(end_step, call);
    if (call->block)
        result = call->sends ? pipe_to_socket(call) : socket_to_pipe(call);
    pthread_cleanup_pop(true);
    return result;
}

/* One of the two is a socket of ours, and the other a pipe. */
static ssize_t splice_with_pipe(int from, int to, size_t length, unsigned flags)
{
    struct splice_call call = {from, to, MIN(length, BLOCK_SIZE), flags,
                               .sends = needs_copying(to)};
    const int pipe = call.sends ? from : to;
    for (;;) {
        uint64_t timeout = NEVER;
        const ssize_t result = step(&call);
        if (result != PIPE_NOT_READY)
            return libc_result(result);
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
        ((needs_copying(from) && is_pipe(to, O_RDONLY)) ||
         (needs_copying(to) && is_pipe(from, O_WRONLY))))
        return splice_with_pipe(from, to, length, flags);
    return REAL(splice)(from, from_offset, to, to_offset, length, flags);
}

static ssize_t send_file_as_datagram(int fd, int in_fd, off64_t *offset, size_t length)
{
    const off64_t start = offset ? *offset : lseek64(in_fd, 0, SEEK_CUR);
    if (start < 0)
        return !offset && errno == EBADF ? -EBADF : -EINVAL;
    void *block = malloc(BLOCK_SIZE);
    if (!block)
        return -ENOMEM;
    ssize_t result = or_errno((int)REAL(pread64)(in_fd, block, MIN(length, BLOCK_SIZE), start));
    if (result > 0)
        result = or_errno((int)send(fd, block, (size_t)result, 0));
    free(block);
    if (result > 0 && offset)
        *offset += result;
    else if (result > 0)
        lseek64(in_fd, result, SEEK_CUR);
    return result;
}

/* Fails with EPROTOTYPE for a socket of datagrams. */
static ssize_t send_file_as_stream(int fd, int in_fd, off64_t *offset, size_t length)
{
    RETURN_IF_SOCKET(ssize_t, fd, CALL_PLAIN,
                     socket->is_stream ? stream_send_file(socket, in_fd, offset, length)
                                       : -EPROTOTYPE);
    return needs_copying(fd) ? libc_result(-EPROTOTYPE)
                             : REAL(sendfile64)(fd, in_fd, offset, length);
}

EXPORT ssize_t sendfile64(int fd, int in_fd, off64_t *offset, size_t length)
{
    if (needs_copying(in_fd) && length && !offset && is_pipe(fd, O_RDONLY))
        return splice_with_pipe(in_fd, fd, length, 0);
    const ssize_t result = send_file_as_stream(fd, in_fd, offset, length);
    if (result < 0 && errno == EPROTOTYPE)
        return libc_result(send_file_as_datagram(fd, in_fd, offset, length));
    return result;
}

EXPORT_ALIAS(sendfile, sendfile64);
