/* Moving a request's bytes, with the errors that a plain call would give. */
#include <errno.h>

#include "preload/aio/job.h"
#include "preload/mappings.h"
#include "preload/sleep.h"
#include "preload/sockets/datagram.h"
#include "preload/sockets/stream.h"

/* A posted write completes with its ACK, which for a short one the peer may delay by 40 ms. */
#define POSTED_WRITE_MIN (16 * KIB)

/* After such a read the program gets its turn to post again, before more data finds no buffer. */
#define BULK_READ_MIN (64 * KIB)

/* The stack fails every pending request, where Linux reports an error once. */
static ssize_t explain(const struct job *job, ssize_t result)
{
    if (!job->line || result == -ECANCELED)
        return result;
    struct socket *socket = job->line->socket;
    const int error = job->writes ? stream_write_obstacle(socket) : stream_empty_result(socket);
    return error == -EAGAIN || (job->writes && !error) ? result : error;
}

static void complete(const struct sheaf_completion *completion, void *context)
{
    struct job *job = context;
    const ssize_t result = completion->result;
    if (job->line && !job->writes && result >= (ssize_t)BULK_READ_MIN)
        stack_cut_batch(job->line->socket->stack);
    job_end(job, result > 0 ? result + (ssize_t)job->copied : explain(job, result));
}

static int post_read(struct job *job, struct socket *socket)
{
    const struct socket_status status = socket_status(socket);
    if (status.stage == STAGE_IDLE || status.stage == STAGE_LISTENING) {
        job_end(job, stream_empty_result(socket));
        return 0;
    }
    if (sheaf_post_read(socket->handle, job->bytes.iov_base, job->bytes.iov_len, complete, job) < 0)
        return -EAGAIN;
    if (status.readable || status.reading_shut)
        shim_drive();
    return 0;
}

/* Returns 0 if all or part of it is left to be posted, or else the result. */
static ssize_t begin_write(struct job *job, struct socket *socket)
{
    if (job->bytes.iov_len >= POSTED_WRITE_MIN || job->line->writes.count > 1) {
        const int obstacle = stream_write_obstacle(socket);
        return obstacle == -EAGAIN ? 0 : obstacle;
    }
    const ssize_t sent = stream_send(socket, &job->bytes, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent < 0)
        return sent == -EAGAIN ? 0 : sent;
    job->copied = (size_t)sent;
    return job->copied == job->bytes.iov_len ? sent : 0;
}

static int post_write(struct job *job, struct socket *socket)
{
    const ssize_t result = begin_write(job, socket);
    if (result) {
        job_end(job, result);
        return 0;
    }
    socket->corked = socket_option(socket, OPTION_CORK);
    stack_cork(socket->handle, socket->corked);
    if (sheaf_post_write(socket->handle, (const char *)job->bytes.iov_base + job->copied,
                         job->bytes.iov_len - job->copied, complete, job) == 0)
        return 0;
    if (!job->copied)
        return -EAGAIN;
    job_end(job, (ssize_t)job->copied);
    return 0;
}

int transfer_post(struct job *job)
{
    struct socket *socket = job->line->socket;
    if (!job->bytes.iov_len) {
        job_end(job, job->writes ? begin_write(job, socket) : 0);
        return 0;
    }
    job->bytes.iov_len = MIN(job->bytes.iov_len, POSTED_LENGTH_MAX);
    mappings_review();
    return job->writes ? post_write(job, socket) : post_read(job, socket);
}

static void serve(struct socket *socket, const struct job_queue *queue)
{
    LIST_EACH (node, &queue->jobs) {
        struct job *job = CONTAINER_OF(node, struct job, node);
        struct msghdr message = {.msg_iov = &job->bytes, .msg_iovlen = 1};
        const ssize_t result = job->writes ? datagram_try_send(socket, &message)
                                           : datagram_try_receive(socket, &message);
        if (result == -EAGAIN)
            return;
        job_end(job, result);
    }
}

void transfer_datagrams(struct line *line)
{
    serve(line->socket, &line->reads);
    serve(line->socket, &line->writes);
}
