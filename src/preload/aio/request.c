/* The life of a request: how it is accepted, cancelled and reported. */
#include "preload/aio/request.h"

#include <limits.h>
#include <stdlib.h>

#include "preload/aio/control_block.h"
#include "preload/aio/notify.h"
#include "preload/aio/suspend.h"
#include "preload/ending.h"
#include "preload/fd/call.h"
#include "preload/sleep.h"

static struct list lines = {{&lines.ends, &lines.ends}};
static struct list all_writes = {{&all_writes.ends, &all_writes.ends}};

static struct request *request_at(struct list_node *node)
{
    return CONTAINER_OF(node, struct request, node);
}

static struct request_queue *queue_of(const struct request *request)
{
    return request->writes ? &request->line->writes : &request->line->reads;
}

static void leave_line(struct request *request)
{
    if (!request->line)
        return;
    queue_of(request)->count--;
    list_remove(&request->node);
    request->line = NULL;
}

static void report(struct request *request, ssize_t result)
{
    struct aiocb *block = request->block;
    request->block = NULL;
    if (!block || request->generation != block_generation())
        return;
    background_count_requests(-1);
    block_end(block, result);
    suspend_wake(block);
    notify(&request->event);
    if (request->group)
        group_leave(request->group, result < 0);
}

void request_end(struct request *request, ssize_t result)
{
    if (request->recall) {
        request->recall->pending--;
        request->recall->cancelled |= result == -ECANCELED;
    }
    leave_line(request);
    list_remove(&request->among_writes);
    report(request, result);
    free(request);
}

/* ---- Lines ---- */

static void serve_line(struct observer *observer, unsigned events)
{
    (void)events;
    struct line *line = CONTAINER_OF(observer, struct line, observer);
    if (!line->socket->is_stream)
        transfer_datagrams(line);
}

/* A stream's writes go on. Its reads are reported now, so that close() leaves none in progress. */
static void close_line(struct observer *observer)
{
    struct line *line = CONTAINER_OF(observer, struct line, observer);
    struct request_queue *const queues[] = {&line->reads, &line->writes};
    for (size_t i = 0; i < ARRAY_LENGTH(queues); i++) {
        LIST_EACH (node, &queues[i]->requests) {
            struct request *request = request_at(node);
            leave_line(request);
            if (!line->socket->is_stream)
                request_end(request, -ECANCELED);
            else if (!request->writes)
                report(request, -ECANCELED);
        }
    }
    list_remove(&line->node);
    free(line);
}

static struct line *find_line(struct file *file)
{
    LIST_EACH (node, &file->observers) {
        struct observer *observer = CONTAINER_OF(node, struct observer, node);
        if (observer->changed == serve_line)
            return CONTAINER_OF(observer, struct line, observer);
    }
    return NULL;
}

static struct line *need_line(struct file *file)
{
    struct line *line = find_line(file);
    if (line || !(line = calloc(1, sizeof *line)))
        return line;
    line->observer = (struct observer){.changed = serve_line, .gone = close_line};
    line->socket = socket_of(file);
    list_init(&line->reads.requests);
    list_init(&line->writes.requests);
    list_append(&lines, &line->node);
    list_append(&file->observers, &line->observer.node);
    return line;
}

/* ---- Starting ---- */

static struct request *request_new(struct line *line, struct aiocb *block, bool writes,
                                   struct group *group)
{
    struct request_queue *queue = writes ? &line->writes : &line->reads;
    struct request *request = queue->count < REQUESTS_MAX ? malloc(sizeof *request) : NULL;
    if (!request)
        return NULL;
    *request = (struct request){.line = line,
                                .block = block,
                                .group = group,
                                .event = block->aio_sigevent,
                                .bytes = {(void *)block->aio_buf, block->aio_nbytes},
                                .fd = block->aio_fildes,
                                .generation = block_generation(),
                                .writes = writes};
    list_append(&queue->requests, &request->node);
    queue->count++;
    if (writes)
        list_append(&all_writes, &request->among_writes);
    background_count_requests(1);
    if (group)
        group_join(group);
    return request;
}

/* As in glibc, only a wrong priority and a lack of room fail the call itself. */
static int start(struct file *file, struct aiocb *block, int opcode, struct group *group)
{
    if (block->aio_reqprio < 0 || block->aio_reqprio > AIO_PRIO_DELTA_MAX)
        return -EINVAL;
    struct line *line = need_line(file);
    struct request *request = line ? request_new(line, block, opcode == LIO_WRITE, group) : NULL;
    if (!request)
        return -EAGAIN;
    block_begin(block);
    if (opcode != LIO_READ && opcode != LIO_WRITE) {
        request_end(request, -EINVAL);
    } else if (!request->bytes.iov_base && request->bytes.iov_len) {
        request_end(request, -EFAULT);
    } else if (!line->socket->is_stream) {
        transfer_datagrams(line);
    } else if (transfer_post(request) < 0) {
        request->event.sigev_notify = SIGEV_NONE;
        request_end(request, -EAGAIN);
        return -EAGAIN;
    }
    return 0;
}

static int start_if_ours(struct aiocb *block, int opcode, struct group *group)
{
    RETURN_IF_SOCKET(int, block->aio_fildes, CALL_PLAIN, start(file, block, opcode, group));
    return REQUEST_NOT_OURS;
}

int request_start(struct aiocb *block, int opcode, struct group *group)
{
    const int result = start_if_ours(block, opcode, group);
    if (result == -1) {
        block_begin(block);
        block_end(block, -errno);
    }
    return result;
}

/* ---- Cancelling ---- */

/* False if the job must go on. A read that holds data ends too, but reports it. */
static bool recall_job(struct request *request, struct recall *recall)
{
    const struct socket *socket = request->line->socket;
    if (socket->is_stream &&
        (request->copied || stack_cancel(socket->handle, request->bytes.iov_base, request) < 0))
        return false;
    request->recall = recall;
    if (recall)
        recall->pending++;
    if (!socket->is_stream)
        request_end(request, -ECANCELED);
    return true;
}

static int cancel(struct file *file, int fd, const struct aiocb *block)
{
    if (block && block->aio_fildes != fd)
        return -EINVAL;
    drive_stack();
    struct line *line = find_line(file);
    if (!line)
        return AIO_ALLDONE;
    struct recall recall = {0};
    bool some_go_on = false;
    struct request_queue *const queues[] = {&line->reads, &line->writes};
    for (size_t i = 0; i < ARRAY_LENGTH(queues); i++) {
        LIST_EACH (node, &queues[i]->requests) {
            struct request *request = request_at(node);
            if (block ? request->block == block : request->fd == fd)
                some_go_on |= !recall_job(request, &recall);
        }
    }
    while (recall.pending)
        drive_stack();
    if (some_go_on)
        return AIO_NOTCANCELED;
    return recall.cancelled ? AIO_CANCELED : AIO_ALLDONE;
}

int request_cancel(int fd, struct aiocb *block)
{
    RETURN_IF_SOCKET(int, fd, CALL_PLAIN, cancel(file, fd, block));
    return REQUEST_NOT_OURS;
}

/* ---- The process ---- */

void requests_abandon(void)
{
    block_next_generation();
    LIST_EACH (each, &lines) {
        struct line *line = CONTAINER_OF(each, struct line, node);
        LIST_EACH (node, &line->reads.requests)
            recall_job(request_at(node), NULL);
        list_remove(&line->observer.node);
        close_line(&line->observer);
    }
}

void requests_each_buffer(void (*visit)(const void *start, size_t length))
{
    LIST_EACH (node, &all_writes) {
        const struct request *request = CONTAINER_OF(node, struct request, among_writes);
        visit(request->bytes.iov_base, request->bytes.iov_len);
    }
}

void requests_after_fork(void)
{
    block_next_generation();
    list_init(&lines);
    list_init(&all_writes);
    suspend_forget_waiters();
}
