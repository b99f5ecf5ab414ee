/* Moves the bytes of an AIO request, and gives it the errors that read() or write() would get. */
#include <errno.h>

#include "api/stack.h"
#include "preload/aio/request.h"
#include "preload/sockets/datagram.h"
#include "preload/sockets/stream.h"
#include "preload/thread/drive.h"

/* A posted write completes with its ACK, which for a short one the peer may delay by 40 ms. */
#define POSTED_WRITE_MIN (16 * KIB)

/* After such a read the program may post again, before more data arrives and finds no buffer. */
#define BULK_READ_MIN (64 * KIB)

/* The stack fails every pending request, where Linux reports an error once. */
static ssize_t error_of(const struct request *request, ssize_t result)
{
    if (!request->queue || result == -ECANCELED)
        return result;
    struct socket *socket = request->queue->socket;
    const int error = request->writes ? stream_write_error(socket) : stream_empty_result(socket);
    return error == -EAGAIN || (request->writes && !error) ? result : error;
}

static void complete(const struct sheaf_completion *completion, void *context)
{
    struct request *request = context;
    const ssize_t result = completion->result;
    if (result == -EINTR && request->queue &&
        stream_post_read(request->queue->socket, request->bytes, complete, request) == 0)
        return;
    if (request->queue && !request->writes && result >= (ssize_t)BULK_READ_MIN)
        stack_stop_receiving(process_stack);
    request_end(request,
                result > 0 ? result + (ssize_t)request->copied : error_of(request, result));
}

static int post_read(struct request *request, struct socket *socket)
{
    const struct socket_status status = socket_status(socket);
    if (!request->bytes.iov_len || status.stage == STAGE_IDLE || status.stage == STAGE_LISTENING) {
        request_end(request, request->bytes.iov_len ? stream_empty_result(socket) : 0);
        return 0;
    }
    if (stream_post_read(socket, request->bytes, complete, request) < 0)
        return -EAGAIN;
    if (status.readable || status.reading_shut)
        drive_stack();
    return 0;
}

/* Returns 0 if all or part of it is left to be posted, or else the result. */
static ssize_t begin_write(struct request *request, struct socket *socket)
{
    if (request->bytes.iov_len >= POSTED_WRITE_MIN || request->queue->counts[DIRECTION_WRITE] > 1) {
        const int error = stream_write_error(socket);
        return error == -EAGAIN ? 0 : error;
    }
    const ssize_t sent = stream_send(socket, &request->bytes, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent < 0)
        return sent == -EAGAIN ? 0 : sent;
    request->copied = (size_t)sent;
    return request->copied == request->bytes.iov_len ? sent : 0;
}

static int post_write(struct request *request, struct socket *socket)
{
    const ssize_t result = begin_write(request, socket);
    if (result || !request->bytes.iov_len) {
        request_end(request, result);
        return 0;
    }
    const struct iovec rest = {(char *)request->bytes.iov_base + request->copied,
                               request->bytes.iov_len - request->copied};
    if (stream_post_write(socket, rest, complete, request) == 0)
        return 0;
    if (!request->copied)
        return -EAGAIN;
    request_end(request, (ssize_t)request->copied);
    return 0;
}

int transfer_post(struct request *request)
{
    return (request->writes ? post_write : post_read)(request, request->queue->socket);
}

void transfer_datagrams(struct request_queue *queue)
{
    for (size_t i = 0; i < DIRECTION_COUNT; i++) {
        LIST_EACH (node, &queue->requests[i]) {
            struct request *request = CONTAINER_OF(node, struct request, node);
            struct msghdr message = {.msg_iov = &request->bytes, .msg_iovlen = 1};
            const ssize_t result = request->writes ? datagram_try_send(queue->socket, &message)
                                                   : datagram_try_receive(queue->socket, &message);
            if (result == -EAGAIN)
                break;
            request_end(request, result);
        }
    }
}
